"""Parsing of text maps, which have one character per grid cell."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from irl_envs.layout import FLOOR, WALL
from irl_envs.limits import check_limit

TextMap = str | os.PathLike[str] | Sequence[str]
# Single characters separated by commas, semicolons or whitespace, as a spreadsheet exports a grid.
_DELIMITED_ROW = re.compile(r"[^\s,;](?:(?:\s*[,;]\s*|\s+)[^\s,;])+[,;]*")


def read_map(text_map: TextMap, valid_characters: Collection[str]) -> np.ndarray:
    """Parse a text map into a character array of shape (rows, columns).

    Args:
        text_map: A file path, a list of rows, or a string with one row per line. In a single line, slashes
            or spaces separate the rows. Blank lines are ignored. If walls are valid, a space within a row
            of a multi-line map is floor.
        valid_characters: The characters that the map may contain.
    """
    source_name, line_label, lines = _read_lines(text_map)
    numbered_rows = [
        (number, line.strip()) for number, line in enumerate(lines, 1) if re.search(r"[^\s,;]", line)
    ]
    if not numbered_rows:
        raise ValueError(f"{source_name} is empty; expected rows of map characters.")
    if all(_DELIMITED_ROW.fullmatch(line) for _, line in numbered_rows):
        numbered_rows = [(number, re.sub(r"[\s,;]", "", line)) for number, line in numbered_rows]
    elif WALL in valid_characters:
        numbered_rows = [(number, re.sub("[ \xa0]", FLOOR, line)) for number, line in numbered_rows]
    else:
        numbered_rows = [(number, row) for number, line in numbered_rows for row in line.split()]
    line_numbers, rows = zip(*numbered_rows, strict=True)
    check_limit(source_name, sum(map(len, rows)), "states")
    for number, row in numbered_rows:
        if unknown_characters := set(row).difference(valid_characters):
            column = min(map(row.index, unknown_characters))
            raise ValueError(
                f"{source_name} {line_label} {number} contains {row[column]!r} in column {column + 1}; "
                f"use only {' '.join(valid_characters)}."
            )
    for number, row in numbered_rows:
        if len(row) != len(rows[0]):
            raise ValueError(
                f"{source_name} {line_label} {number} has {len(row)} characters, "
                f"but {line_label} {line_numbers[0]} has {len(rows[0])}."
            )
    return np.array(rows).view("U1").reshape(len(rows), -1)


def as_rows(terrain: np.ndarray) -> list[str]:
    """Convert a character array (rows, columns) to one string per row."""
    return ["".join(row) for row in terrain.tolist()]


def _read_lines(text_map: TextMap) -> tuple[str, str, Sequence[str]]:
    """Return the map's name in error messages, their word for a line ("line" or "row"), and the lines."""
    if isinstance(text_map, os.PathLike) or (isinstance(text_map, str) and _is_file_path(text_map)):
        return os.fspath(text_map), "line", _split_rows(_read_map_file(Path(text_map).expanduser()))
    if isinstance(text_map, str):
        return "text_map", "row", _split_rows(text_map.removeprefix("\ufeff").lstrip("\r\n"))
    if (
        not isinstance(text_map, Sequence)
        or not text_map
        or not all(isinstance(row, str) for row in text_map)
    ):
        raise ValueError(f"text_map must be rows of text or a file path, not {text_map!r}.")
    return "text_map", "row", text_map


def _split_rows(text: str) -> list[str]:
    if len(text.strip().splitlines()) > 1:
        return [row for line in text.splitlines() for row in line.strip("/").split("/")]
    if "/" not in text and _DELIMITED_ROW.fullmatch(text.strip()):
        return [text.strip()]
    return text.replace("/", " ").split()


def _is_file_path(text: str) -> bool:
    suffix_match = re.fullmatch(r".*\w\.(txt|map|maze|csv|tsv)", text, re.IGNORECASE)
    # Path.is_file raises if the text exceeds the maximum length of a file name.
    return bool(suffix_match) or os.path.isfile(text)  # noqa: PTH113


def _read_map_file(path: Path) -> str:
    from bs4 import UnicodeDammit  # slow to import

    if not path.is_file():
        raise FileNotFoundError(f"There is no map file {path}.")
    check_limit(str(path), path.stat().st_size, "cells")
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
