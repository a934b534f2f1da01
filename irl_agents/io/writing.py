"""Atomic file writes, file locks, and CSV output that escapes spreadsheet formulas."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar

if TYPE_CHECKING:
    import pandas as pd

Cell = TypeVar("Cell")

# Prefixes that a spreadsheet evaluates as a formula. A plain negative number needs no escaping.
_FORMULA = re.compile(r"'*(?:[=+@\t\r]|-(?![0-9.]+\Z))")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand a leading ``~`` or ``~user``. As in a shell, a name such as ``~draft.csv`` stays unchanged."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces ``path`` on success. On failure, ``path`` is unchanged."""
    check_writable(path)
    target = expand_home(path).resolve()
    temporary_path = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def lock_path(path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold an inter-process lock on the name ``path``. The system releases it if the process is killed.

    Raises:
        TimeoutError: If ``blocking`` is false and the lock is already held.
    """
    from filelock import FileLock

    lock_file = path.with_name(f".{path.name[:100]}.lock")
    with FileLock(lock_file, mode=0o666, blocking=blocking):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file
                lock_file.unlink()  # filelock retries if the file that it locked has been deleted


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise if ``replace_atomically(path)`` would fail. Call this before an expensive computation."""
    target = expand_home(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the directory {Path(path).parent} does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a directory or a device, not a file.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: permission denied.")


def write_csv(frame: "pd.DataFrame", path: str | os.PathLike[str]) -> None:
    """Write ``frame`` atomically with formulas escaped, compressed according to the suffix of ``path``."""
    escaped_frame = frame.copy()
    for name in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
        escaped_frame[name] = frame[name].astype("category").map(escape_formula, na_action="ignore")
    compression = {"method": _COMPRESSIONS.get(Path(path).suffix.lower())}
    if compression["method"] == "zip":
        compression["archive_name"] = Path(path).stem
    with replace_atomically(path) as file:
        escaped_frame.rename(columns=escape_formula).to_csv(
            file, index=False, lineterminator="\n", compression=compression
        )


def escape_formula(cell: Cell) -> Cell | str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Invert ``escape_formula``."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
