"""CSV parsing, with detection of the separator and of the header row."""

import csv
import io
import re
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import pandas as pd

from irl_envs.limits import check_limit

SEPARATORS = ",;\t|"
MAX_HEADER_SEARCH_LINES = 100


class CsvGrid(NamedTuple):
    """The cells of a CSV file as strings. ``first_line`` is the 1-based row number of the first data row."""

    rows: pd.DataFrame
    header: list[str]
    first_line: int
    separator: str


class NoHeaderError(ValueError):
    """No row of a table contains the required column names."""


def parse_text(source_name: str, text: str, required_columns: list[list[str]]) -> CsvGrid:
    """Parse CSV text. ``required_columns`` lists the accepted names of each required column."""
    content = text.replace("\r\n", "\n").replace("\r", "\n").encode()
    stream = io.BytesIO(content)
    header_index, separator, max_column_count = _find_header(source_name, stream, required_columns)
    check_limit(source_name, max_column_count * (content.count(b"\n") - header_index), "cells")
    try:
        frame = pd.read_csv(
            stream,
            sep=separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        # pandas counts from the header: lines from 1 and rows from 0.
        message = re.sub(
            r"(line|row) (\d+)",
            lambda match: f"row {int(match[2]) + header_index + (match[1] == 'row')}",
            str(error),
        )
        raise ValueError(
            f"{source_name} cannot be parsed as CSV: {message.rpartition('error: ')[2].strip()}. "
            "Check for an extra separator or an unmatched quote."
        ) from None
    line_count = content.count(b"\n")
    if not content.endswith(b"\n"):
        line_count += 1
    if header_index + len(frame) < line_count:
        _reject_quoted_rows(source_name, frame, header_index, separator)
    header = list(frame.iloc[0])
    _warn_if_data_above_header(source_name, islice(io.BytesIO(content), header_index), header, separator)
    return CsvGrid(frame.iloc[1:], header, header_index + 2, separator)


def normalize_column_name(name: object) -> str:
    """Return a comparison key that ignores case, word separators and the spelling of "labeled"."""
    return re.sub(r"[\s_\-\ufeff]+", "", str(name)).casefold().replace("labeled", "labelled")


def has_columns(header: Iterable[object], required_columns: list[list[str]]) -> bool:
    """Return whether ``header`` contains one of the accepted names of each required column."""
    header_keys = {normalize_column_name(name) for name in header}
    return all(
        any(normalize_column_name(name) in header_keys for name in accepted_names)
        for accepted_names in required_columns
    )


def create_missing_columns_error(
    source_name: str, header: list[str], required_columns: list[list[str]]
) -> ValueError:
    """Return an error that lists the required columns that are missing from ``header``."""
    missing_names = [names[0] for names in required_columns if not has_columns(header, [names])]
    message = (
        f"{source_name} has no column {', '.join(missing_names) or 'besides the first'}; "
        f"the detected header is {', '.join(header)[:200]!r}. "
        "Map a column name as in columns={'state': 'zone'} (--column state=zone)."
    )
    if "step" in missing_names:
        message += " If the rows are sorted and have no step, pass columns={'step': None} (--column step=)."
    if "episode" in missing_names:
        message += (
            " If only done or terminated separates the episodes, "
            "pass columns={'episode': None} (--column episode=)."
        )
    return NoHeaderError(message)


def _find_header(
    source_name: str, stream: io.BytesIO, required_columns: list[list[str]]
) -> tuple[int, str, int]:
    """Find the first line that contains the required columns, and seek ``stream`` to its start.

    Returns:
        The 0-based index of the line, its separator, and an upper bound on its number of columns.
    """

    def score_header(cells: list[str]) -> tuple[int, int]:
        return sum(has_columns(cells, [names]) for names in required_columns), len(cells)

    best_candidate: list[str] = []
    for line_index, line in enumerate(islice(stream, MAX_HEADER_SEARCH_LINES)):
        for separator in SEPARATORS:
            cells = _split_line(line, separator)
            if len(cells) > 1 and has_columns(cells, required_columns):
                stream.seek(-len(line), io.SEEK_CUR)
                return line_index, separator, line.count(separator.encode()) + 1
            best_candidate = max(best_candidate, cells, key=score_header)
    if not any(cell.strip() for cell in best_candidate):
        raise NoHeaderError(f"{source_name} is empty.")
    raise create_missing_columns_error(source_name, best_candidate, required_columns)


def _split_line(line: bytes, separator: str) -> list[str]:
    prefix = line.decode()[:100_000]  # stay below the field size limit of the csv module
    return next(csv.reader([prefix], delimiter=separator, skipinitialspace=True), [])


def _warn_if_data_above_header(
    source_name: str, lines: Iterable[bytes], header: list[str], separator: str
) -> None:
    """Warn if one of ``lines`` resembles a data row, as when a sheet was sorted together with its header."""
    min_filled_count = max(sum(map(bool, header)) - 1, 2)
    for row_number, line in enumerate(lines, start=1):
        cells = _split_line(line, separator)
        if len(cells) == len(header) and sum(map(bool, cells)) >= min_filled_count:
            warnings.warn(
                f"{source_name}, row {row_number} looks like data, but rows above the header are ignored.",
                stacklevel=2,
            )
            return


def _reject_quoted_rows(source_name: str, frame: pd.DataFrame, header_index: int, separator: str) -> None:
    """Raise if two unintended quotes merged several rows into one cell, which would silently drop them."""
    column_count = frame.shape[1]
    for column_index in range(column_count):
        for row, cell in enumerate(frame[column_index].tolist()):
            if "\n" not in cell:
                continue
            first_line, second_line = cell.strip(" ").split("\n")[:2]
            completes_row = first_line.count(separator) == column_count - 1 - column_index
            if completes_row and second_line.count(separator) >= column_index:
                raise ValueError(
                    f"{source_name}, row {header_index + row + 1}: a quoted cell starts here and includes "
                    "the following rows. Remove the quote, or close it on the same line."
                )
