"""The fit file: a NumPy ``.npz`` archive of plain arrays and one JSON header, with no pickle."""

import io
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, TypeVar

import numpy as np

from irl_agents.io.writing import expand_home, replace_atomically
from irl_envs.limits import check_limit

FORMAT = "irl-suite fit"
VERSION = 3

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]
Result = TypeVar("Result")


def write_fit_file(path: str | PathLike[str], header: Header, arrays: Arrays) -> None:
    """Write ``header`` and ``arrays`` to ``path`` atomically."""
    header = {"format": FORMAT, "version": VERSION} | header | {"arrays": sorted([*arrays, "header"])}
    text = json.dumps(header, default=lambda value: value.tolist()).encode()
    members: dict[str, Any] = arrays | {"header": np.frombuffer(text, dtype=np.uint8)}
    with replace_atomically(path) as file:
        np.savez_compressed(file, **members)


def read_fit_file(path: str | PathLike[str], deserialize: Callable[[Header, Arrays], Result]) -> Result:
    """Return ``deserialize(header, arrays)``. Any exception that it raises is reported as an invalid file."""
    path = expand_home(path)
    if not path.is_file():
        raise FileNotFoundError(f"The file {path} does not exist.")
    with path.open("rb") as file:
        with _translate_read_errors(path):
            archive = zipfile.ZipFile(file)
        byte_count = sum(entry.file_size for entry in archive.infolist())
        check_limit(f"After decompression, {path}", byte_count, "bytes")
        with _translate_read_errors(path):
            header = json.loads(_read_array(archive, "header.npy").tobytes())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if not header["version"] > VERSION:
                arrays = {
                    name.removesuffix(".npy"): _read_array(archive, name) for name in archive.namelist()
                }
                if sorted(arrays) != header["arrays"]:
                    raise ValueError("its arrays do not match the list in its header")
                del arrays["header"]
                return deserialize(_upgrade_header(header, arrays), arrays)
    raise ValueError(
        f"{path} has format version {header['version']}, newer than this release reads ({VERSION}); "
        "upgrade irl-suite."
    )


def _upgrade_header(header: Header, arrays: Arrays) -> Header:
    """Return the header without its format keys. Version 1 stored no fit class, so the arrays decide it."""
    if header["version"] == 1:
        if "soft_policy" in arrays:
            class_name = "SoftFit"
        elif "nearest_policy" in arrays:
            class_name = "MatchingFit"
        else:
            class_name = "Fit"
        header = header | {"kind": class_name}
    return {name: value for name, value in header.items() if name not in ("format", "version", "arrays")}


@contextmanager
def _translate_read_errors(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, the decompressors, NumPy and json raise unrelated types
        raise ValueError(
            f"{path} is not a valid irl-suite fit: it is truncated, corrupted or in another format ({error})."
        ) from None


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    # zipfile verifies the checksum only if the member is read completely.
    return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
