"""Table file formats: text, compressed text, Excel workbooks and Parquet."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from irl_agents.io.csv_grid import CsvGrid, NoHeaderError, parse_text
from irl_agents.io.text import decode_text
from irl_envs.limits import check_limit

_ZIP_MAGIC_BYTES = b"PK\3\4"
# The format and the magic bytes of each suffix. A file without those bytes is read as text.
_FORMATS_BY_SUFFIX = {
    ".gz": ("compressed", b"\x1f\x8b"),
    ".bz2": ("compressed", b"BZh"),
    ".xz": ("compressed", b"\xfd7zXZ"),
    ".zip": ("compressed", _ZIP_MAGIC_BYTES),
    ".xlsx": ("excel", _ZIP_MAGIC_BYTES),
    ".xlsm": ("excel", _ZIP_MAGIC_BYTES),
    ".xls": ("excel", b"\xd0\xcf\x11\xe0"),
    ".parquet": ("parquet", b"PAR1"),
    ".pq": ("parquet", b"PAR1"),
}


def get_file_format(path: Path) -> str:
    """Return "text", "compressed", "excel" or "parquet"."""
    if path.is_dir() and any(map(_is_parquet_name, chain([path], path.glob("*")))):
        return "parquet"
    if not path.is_file():
        raise FileNotFoundError(f"The file {path} does not exist.")
    check_limit(str(path), path.stat().st_size, "bytes")
    file_format, magic_bytes = _FORMATS_BY_SUFFIX.get(path.suffix.lower(), ("text", b""))
    with path.open("rb") as file:
        return file_format if file.read(len(magic_bytes)) == magic_bytes else "text"


def _is_parquet_name(path: Path) -> bool:
    """Return whether ``path`` is named like a Parquet file or dataset, or a partition (``year=2026``)."""
    return path.suffix.lower() in (".parquet", ".pq") or ("=" in path.name and path.is_dir())


def read_file(path: Path, required_columns: list[list[str]], encoding: str | None) -> CsvGrid | pd.DataFrame:
    """Read a table file. ``required_columns`` lists the accepted names of each required column."""
    file_format = get_file_format(path)
    if file_format == "parquet":
        with _translate_open_errors(path, file_format):
            from irl_agents.io.parquet import read_parquet  # pyarrow is optional

            return read_parquet(path)
    if file_format == "excel":
        return _read_matching_sheet(path, required_columns)
    content = _decompress_file(path) if file_format == "compressed" else path.read_bytes()
    return parse_text(str(path), decode_text(path, content, encoding)[0], required_columns)


def _decompress_file(path: Path) -> bytes:
    chunks = []
    byte_count = 0
    with _translate_open_errors(path, "compressed"), _open_compressed(path) as file:
        while chunk := file.read(2**24):
            chunks.append(chunk)
            byte_count += len(chunk)
            check_limit("The decompressed content", byte_count, "bytes")
    return b"".join(chunks)


@contextmanager
def _open_compressed(path: Path) -> Iterator[IO[bytes]]:
    """Open the only file in an archive. Hidden files, such as the metadata that macOS adds, are ignored."""
    if path.suffix.lower() != ".zip":
        with get_handle(path, "rb", compression="infer", is_text=False) as handles:
            yield handles.handle
        return
    with zipfile.ZipFile(path) as archive:
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(names) != 1:
            raise ValueError(f"expected one file in the archive, but found {len(names)}: {names}")
        with archive.open(names[0]) as file:
            yield file


def _format_duration(cell: object) -> object:
    """Format a duration with its day count, so that it is not parsed as a time of day."""
    return str(pd.Timedelta(cell)) if isinstance(cell, timedelta) else cell


def _read_matching_sheet(path: Path, required_columns: list[list[str]]) -> CsvGrid:
    """Find the only sheet that has the required columns, and parse it as CSV text."""
    with _translate_open_errors(path, "excel"):
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    grids = {}
    header_errors = []
    for sheet_name, sheet in sheets.items():
        cells = pd.DataFrame(np.frompyfunc(_format_duration, 1, 1)(sheet.to_numpy()), dtype=object)
        text = cells.to_csv(header=False, index=False, na_rep="#N/A")  # only error cells are NaN
        try:
            grids[sheet_name] = parse_text(str(path), text, required_columns)
        except NoHeaderError as error:
            header_errors.append(error)
    if len(grids) > 1:
        raise ValueError(
            f"{path} has the required columns on several sheets: {', '.join(grids)}. Save one sheet "
            "as a separate file, or pass pd.read_excel(path, sheet_name=...)."
        )
    if not grids:
        raise header_errors[0] if header_errors else ValueError(f"{path} is empty.")
    return grids.popitem()[1]


@contextmanager
def _translate_open_errors(path: Path, file_format: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise ModuleNotFoundError(
            f'Reading {path} requires the {file_format} extra: pip install ".[{file_format}]".'
        ) from None
    except Exception as error:  # the decompressors and engines raise unrelated types
        reason = str(error).partition("\n")[0][:200].rstrip(".") or "it is corrupted"
        raise ValueError(f"{path} cannot be opened: {reason}.") from None
