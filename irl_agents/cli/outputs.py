"""Choose and validate output paths before the work starts, so that no file is overwritten by accident."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from irl_agents.cli.interrupts import unwrap_interrupts
from irl_agents.io.writing import check_writable, lock_path

DEFAULT_DIRECTORY = Path("runs")
IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
CHECKPOINT_SUFFIX = ".jsonl"


@contextmanager
def reserve_output_path(output: Path | None, name: str, suffix: str) -> Iterator[Path]:
    """Yield ``output``, or else a new name under ``runs/``, locked against other commands.

    The lock is on the path without its suffix, from which the names of all of a command's files derive.
    """
    if output is not None:
        check_writable(output)
        with ExitStack() as stack:
            if not _try_lock(stack, output.with_suffix("")):
                raise OSError(
                    f"Another irl command is writing {output.with_suffix('')}.*; "
                    "wait until it exits or choose another --output."
                )
            yield output
        return
    if not DEFAULT_DIRECTORY.is_dir():
        check_writable(DEFAULT_DIRECTORY)
        if DEFAULT_DIRECTORY.exists():
            raise OSError(f"{DEFAULT_DIRECTORY} is a file, not a directory for results; give --output.")
        DEFAULT_DIRECTORY.mkdir(exist_ok=True)
    prefix = re.sub(r"[^\w-]+", "_", name)[:60]
    for stem in (f"{prefix}-{number}" for number in count(1)):
        with ExitStack() as stack:
            is_locked = _try_lock(stack, DEFAULT_DIRECTORY / stem)
            if is_locked and not any(DEFAULT_DIRECTORY.glob(f"{stem}[.-]*")):
                yield DEFAULT_DIRECTORY / f"{stem}{suffix}"
                return


def _try_lock(stack: ExitStack, path: Path) -> bool:
    """Lock ``path`` until ``stack`` closes. Return False if another command holds the lock."""
    try:
        stack.enter_context(lock_path(path, blocking=False))
    except TimeoutError:
        return False
    return True


@contextmanager
def warn_on_plot_failure(image_path: Path) -> Iterator[dict[str, str]]:
    """Convert an exception to a warning. On success, add ``image_path`` to the yielded dictionary."""
    saved_paths: dict[str, str] = {}
    try:
        with unwrap_interrupts():
            yield saved_paths
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".rstrip(". :")
        message = f"The figure {image_path} could not be saved ({reason})."
        if image_path.exists():
            message += " The existing file is from an earlier run."
        warnings.warn(message, stacklevel=1)
    else:
        saved_paths["picture"] = str(image_path)


def check_image_path(path: Path, inputs: Sequence[Path], *, owner_suffixes: Sequence[str]) -> None:
    """Raise unless ``path`` is a valid output path for an image.

    An existing image belongs to another command if a file with its stem and one of ``owner_suffixes`` exists.
    """
    check_output(path, inputs)
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise ValueError(f"--output names an image, so {path} must end in {', '.join(IMAGE_SUFFIXES)}.")
    for owner in map(path.with_suffix, owner_suffixes):
        if path.exists() and owner.exists() and path.suffix == ".png":
            raise FileExistsError(f"{path} is the figure of {owner}; choose another --output.")


def check_output(path: Path, inputs: Sequence[Path]) -> None:
    """Raise unless ``path`` is writable and is none of ``inputs``."""
    check_writable(path)
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"Writing {path} would overwrite an input; choose another name for the output.")
