"""Normalization, sorting and matching of the labels of states, actions and episodes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from irl_envs.names import Axes, LazyNames

# The missing-value markers of R, NumPy, pandas and databases. Each can also be a valid label.
MISSING_MARKERS = frozenset({"NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "null"})
SPREADSHEET_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
# These are labels only after an apostrophe in a file, or in a categorical column of a DataFrame.
RESERVED_LABELS = MISSING_MARKERS | SPREADSHEET_ERRORS
# Exactly three zeros are excluded, since 3.000 may have a thousands separator.
_ZERO_DECIMALS = re.compile(r"(0|-?[1-9][0-9]{0,17})([.,])(?:0{1,2}|0{4,})")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMERIC = re.compile(r"\s*-?[0-9]+([.,][0-9]+)?\s*")
_DIGITS = re.compile(r"([0-9]{1,18})")
_NUMPY_SCALAR = re.compile(r"\bnp\.(?:\w+\(([^()]*)\)|(True|False)_)")


class TableLabel(str):
    """A state or action name read from a table. Its index results from sorting and has no meaning."""

    __slots__ = ()

    def __str__(self) -> str:
        return self  # models call str() on their names, which must preserve the subclass


def to_python_values(values: np.ndarray) -> list[object]:
    """Return ``values.tolist()``, with a float32 as its shortest decimal: 0.1, not 0.10000000149."""
    is_narrow_float = values.dtype.kind == "f" and values.itemsize < 8
    return (values.astype(str).astype(float) if is_narrow_float else values).tolist()


def as_text(cell: object) -> str:
    """Return ``str(cell)``. Lists and arrays become tuples, since Parquet and JSON store tuples as lists."""
    value = to_python_values(cell) if isinstance(cell, np.ndarray) else cell
    return str(tuple(value) if isinstance(value, list) else value)


def normalize_label(label: object, *, decimal_comma: bool = False) -> str:
    """Normalize the whitespace and Unicode form of a label. ``3.0`` becomes ``3``; ``007`` is unchanged."""
    text = str(label).strip()
    if text.isdigit():
        return text
    if "np." in text:  # inside a tuple, NumPy writes 3 as np.int64(3)
        text = _NUMPY_SCALAR.sub(r"\1\2", text)
    integer_match = _ZERO_DECIMALS.fullmatch(text)
    if integer_match and (decimal_comma or integer_match[2] == "."):
        return integer_match[1]
    if "\r" in text:  # reading a file converts its newlines, also within a cell
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def parse_integer(label: str) -> int | None:
    """Return the value of ``label`` if it is an integer in canonical form, and otherwise None."""
    return int(label) if _INTEGER.fullmatch(label) else None


def has_missing_numbers(texts: Sequence[str]) -> bool:
    """Return whether ``texts`` mixes missing-value markers with integers only, so the markers are missing."""
    if MISSING_MARKERS.isdisjoint(texts):
        return False
    other_texts = [text for text in texts if text and text not in MISSING_MARKERS]
    return bool(other_texts) and all(map(_INTEGER.fullmatch, other_texts))


def sort_naturally(labels: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct labels in natural order, with ``zone 2`` before ``zone 10``."""
    distinct = set(labels)
    if all(map(_INTEGER.fullmatch, distinct)):
        return tuple(sorted(distinct, key=int))

    def get_sort_key(label: str) -> tuple[list[int | str], str]:
        return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(label))], label

    return tuple(sorted(distinct, key=get_sort_key))


def encode_labels(codes: np.ndarray, texts: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Encode ``texts[codes]`` as integers, with -1 for an empty text.

    Returns:
        The integers and the labels that they index. If all texts are non-negative integers, they are
        encoded as their own values, and the labels are None.
    """
    if all(not text or (text[0] != "-" and _INTEGER.fullmatch(text)) for text in texts):
        return np.array([int(text or -1) for text in texts], dtype=np.int64)[codes], None
    labels = sort_naturally(filter(None, texts))
    return find_indices(texts, labels)[codes], labels


def decode_labels(values: np.ndarray, labels: Sequence[str] | None) -> tuple[np.ndarray, list[str]]:
    """Invert ``encode_labels``: return codes and the texts that they index."""
    distinct, codes = np.unique(values, return_inverse=True)
    format_value = labels.__getitem__ if labels else str
    return codes, ["" if value < 0 else format_value(value) for value in distinct.tolist()]


def find_indices(texts: Iterable[str], labels: Iterable[str]) -> np.ndarray:
    """Return the index in ``labels`` of each text, or -1."""
    index_by_label = {label: index for index, label in enumerate(labels)}
    return np.array([index_by_label.get(text, -1) for text in texts], dtype=np.int64)


def has_numeric_labels(names: Sequence[str]) -> bool:
    """Return whether any of ``names`` is a number."""
    return not isinstance(names, Axes | LazyNames) and any(map(_NUMERIC.fullmatch, names))


def has_arbitrary_order(names: Sequence[str]) -> bool:
    """Return whether ``names`` are non-numeric table labels, for which an integer code is ambiguous."""
    return len(names) > 1 and isinstance(names[0], TableLabel) and not has_numeric_labels(names)


def has_ambiguous_integers(names: Sequence[str]) -> bool:
    """Return whether an integer could be one of ``names`` or a code for one, and so is not a safe index."""
    return has_numeric_labels(names) or has_arbitrary_order(names)


def describe_unmatched_code(role: str, code: str, names: Sequence[str]) -> str:
    """Return the error text for an integer ``code`` in a column whose ``role`` has text labels."""
    return (
        f"{role} {code} is a code, but the model's {role}s are named ({format_truncated_list(names)}) and "
        f"the mapping from codes to names is unknown; use the same {role} labels in all tables"
    )


def format_truncated_list(names: Sequence[str]) -> str:
    """Join the first six names with commas, and append "and more" if any are omitted."""
    text = ", ".join(names[:6])
    return f"{text} and more" if len(names) > 6 else text


def match_labels(names: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """Return the index in a model's ``names`` of each text, or -1.

    An integer is read as an index unless the names include numbers. Formatting and case are ignored, unless
    two names differ only in those.
    """
    indices = np.full(len(texts), -1)
    if not has_numeric_labels(names):
        name_count = len(names)
        numbers = (parse_integer(_normalize_for_matching(text)) for text in texts)
        indices[:] = [number if number is not None and 0 <= number < name_count else -1 for number in numbers]
    for get_key in (str, _normalize_for_matching, lambda text: _normalize_for_matching(text).casefold()):
        if not any(texts[index] for index in np.flatnonzero(indices < 0).tolist()):
            break
        name_keys = [get_key(name) for name in names]
        if len(set(name_keys)) == len(name_keys):
            indices = np.where(indices < 0, find_indices(map(get_key, texts), name_keys), indices)
    return indices


def _normalize_for_matching(label: str) -> str:
    return normalize_label(label, decimal_comma=True)
