"""Input tables from files or DataFrames: column lookup by role, and parsing of labels and numbers."""

import math
import re
from collections.abc import Container, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from os import PathLike
from typing import TypeAlias

import numpy as np
import pandas as pd

from irl_agents.io.csv_grid import CsvGrid, create_missing_columns_error, has_columns, normalize_column_name
from irl_agents.io.formats import read_file
from irl_agents.io.labels import (
    MISSING_MARKERS,
    SPREADSHEET_ERRORS,
    as_text,
    format_truncated_list,
    normalize_label,
    to_python_values,
)
from irl_agents.io.writing import expand_home, unescape_formula

Source: TypeAlias = str | PathLike[str] | pd.DataFrame
ColumnNames = Mapping[str, str | None]

ROLES = (
    "episode",
    "step",
    "step_origin",
    "state",
    "action",
    "performer",
    "task",
    "labelled",
    "terminated",
    "truncated",
    "done",
    "split",
    "next_state",
    "probability",
    "origin",
    "destination",
    "trips",
)
_FLAG_VALUES = (
    dict.fromkeys(("true", "yes", "y", "t", "1"), 1)
    | dict.fromkeys(("false", "no", "n", "f", "0"), 0)
    | dict.fromkeys(("", "none", *map(str.lower, MISSING_MARKERS)), -1)
)
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
GROUPED_DIGITS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded column, so that each distinct text is parsed only once.

    Attributes:
        name: The column name in the header.
        codes: Shape (N,). The text of row ``i`` is ``texts[codes[i]]``.
        texts: The distinct cell values, as strings.
        cells: The source value of each text in its original dtype, or NA for an empty cell.
    """

    name: str
    codes: np.ndarray
    texts: list[str]
    cells: pd.Series

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.cells.dtype, pd.CategoricalDtype)

    @property
    def blank_mask(self) -> np.ndarray:
        return self.match_texts({""}) if "" in self.texts else np.zeros(self.codes.size, bool)

    def match_texts(self, texts: Container[str]) -> np.ndarray:
        """Return a mask of the rows whose text is in ``texts``."""
        return np.array([text in texts for text in self.texts], dtype=bool)[self.codes]

    def mask_texts(self, texts: Container[str]) -> "Column":
        """Return a copy in which ``texts`` are replaced by empty cells."""
        return replace(self, texts=["" if text in texts else text for text in self.texts])

    def select_rows(self, rows: np.ndarray) -> "Column":
        """Return these rows, with only the texts that occur in them."""
        codes, used_codes = pd.factorize(self.codes[rows])
        texts = [self.texts[code] for code in used_codes]
        return replace(self, codes=codes, texts=texts, cells=self.cells.iloc[used_codes])

    @cached_property
    def values(self) -> np.ndarray:
        """The numeric value of each text, or NaN."""
        return np.array([_parse_float(text) for text in self.texts])

    def __getitem__(self, row: int) -> str:
        return self.texts[self.codes[row]]


class Table:
    """The non-empty rows of a table. A role is the standard name of a column, such as "state".

    Args:
        source: A path or a DataFrame.
        required: The roles whose columns must be present.
        optional: The roles whose columns may be present.
        column_names: The column name of each role; by default the role itself. None omits the role.
        encoding: The encoding of a text file that is not Unicode.
        accept_role_names: Whether to fall back to the role if the mapped name is absent, so that one mapping
            applies to both a log and its accompanying tables.
        shared_roles: Roles that always have that fallback, since their mapping may refer to another table.
        substitute_roles: Maps a required role to another role whose presence makes it optional.

    Attributes:
        name: The name of the source, for error messages.
        separator: The field separator, or an empty string for a DataFrame or a Parquet file.
        lines: Shape (N,), the number of each row in the source, for error messages.
        roles: The columns that were found, by role.
        other_columns: The columns without a role.
    """

    def __init__(
        self,
        source: Source,
        required: Sequence[str],
        optional: Sequence[str],
        column_names: ColumnNames | None,
        *,
        encoding: str | None = None,
        accept_role_names: bool = False,
        shared_roles: Sequence[str] = (),
        substitute_roles: Mapping[str, str] | None = None,
    ) -> None:
        column_names = dict(column_names or {})
        if unknown_roles := [role for role in column_names if role not in ROLES]:
            raise ValueError(
                f"columns has the unknown role {unknown_roles[0]!r}; the roles are {', '.join(ROLES)}."
            )
        accepted_names = {
            role: [str(name), role] if accept_role_names or role in shared_roles else [str(name)]
            for role in (*required, *optional)
            if (name := column_names.get(role, role)) is not None
        }
        required_columns = [
            accepted_names[role] + accepted_names.get((substitute_roles or {}).get(role, ""), [])
            for role in accepted_names
            if role in required
        ]
        self.name = "The DataFrame" if isinstance(source, pd.DataFrame) else str(source)
        if isinstance(source, str | PathLike):
            content = read_file(expand_home(source), required_columns, encoding)
        else:
            content = source
        if isinstance(content, CsvGrid):
            frame, header, first_line, self.separator = content
        elif isinstance(content, pd.DataFrame):
            self.separator = ""
            first_line = 0
            frame = _reset_index_levels(content, list(chain.from_iterable(accepted_names.values())))
            header = [str(name) for name in frame.columns]
            if not has_columns(header, required_columns):
                raise create_missing_columns_error(self.name, header, required_columns)
        else:
            raise TypeError(f"Expected a path or a DataFrame, not {type(source).__name__}.")
        columns = [self._encode_column(name, frame.iloc[:, index]) for index, name in enumerate(header)]
        non_empty_mask = ~np.all([column.blank_mask for column in columns], axis=0)
        if not non_empty_mask.any():
            raise ValueError(f"{self.name} is empty: it has a header but no rows.")
        self.lines = first_line + np.flatnonzero(non_empty_mask)
        if not non_empty_mask.all():
            columns = [column.select_rows(non_empty_mask) for column in columns]
        self.roles = {
            role: column
            for role, names in accepted_names.items()
            if (column := self._find_column(columns, names))
        }
        self.other_columns = [
            column for column in columns if all(column is not other for other in self.roles.values())
        ]
        self._reject_repeated_header()

    def select_rows(self, rows: np.ndarray) -> "Table":
        """Return a table of ``rows``. Error messages keep the original row numbers."""
        table = copy(self)
        table.lines = self.lines[rows]
        table.other_columns = [column.select_rows(rows) for column in self.other_columns]
        table.roles = {role: column.select_rows(rows) for role, column in self.roles.items()}
        return table

    def get_column(self, name: str) -> Column:
        """Return the column ``name`` of ``other_columns``. An exact match has priority."""
        matches = [column for column in self.other_columns if column.name == name]
        if not matches:
            matches = _match_columns(self.other_columns, name)
        if len(matches) != 1:
            available = format_truncated_list([column.name for column in self.other_columns]) or "no others"
            raise ValueError(f"{self.name} needs one column named {name!r}; it has {available}.")
        return matches[0]

    def create_error(self, row: int, problem: str) -> ValueError:
        """Return an error whose message starts with the source and the row number."""
        return ValueError(f"{self.name}, row {self.lines[row]}: {problem}.")

    def read_labels(self, role: str, *, allow_blanks: bool = False) -> Column:
        """Return the column of ``role`` with normalized labels. By default, an empty cell is an error."""
        # In a comma-separated file, a quoted "3,0" is a pair of coordinates and not a number.
        return self._normalize_column(role, allow_blanks, decimal_comma=self.separator not in ("", ","))

    def has_flags(self, role: str) -> bool:
        """Return whether every cell in the column of ``role`` is a Boolean value or empty."""
        return all(
            normalize_label(text, decimal_comma=True).lower() in _FLAG_VALUES
            for text in self.roles[role].texts
        )

    def read_flags(self, role: str) -> np.ndarray:
        """Return 1 for true, 0 for false and -1 for an empty cell, shape (N,)."""
        column = self._normalize_column(role, allow_blanks=True, decimal_comma=True)
        invalid_mask = [text.lower() not in _FLAG_VALUES for text in column.texts]
        self.reject_texts(column, invalid_mask, "is neither true nor false (nor yes, no, 1 or 0)")
        return np.array([_FLAG_VALUES[text.lower()] for text in column.texts])[column.codes]

    def read_numbers(self, column: Column) -> np.ndarray:
        """Return finite numbers, shape (N,). The decimal mark may be a period or a comma."""
        self.reject_blanks(column)
        self.reject_texts(column, ~np.isfinite(column.values), "is not a finite number")
        return column.values[column.codes]

    def reject_grouped_digits(self, columns: Sequence[Column]) -> None:
        """Raise for a number such as 1,234 or 1.234 that may contain a thousands separator.

        The decimal mark is inferred from the other numbers, or else from the field separator.
        """
        ambiguous_masks = [
            [len(text) < 9 and bool(GROUPED_DIGITS.fullmatch(text)) for text in column.texts]
            for column in columns
        ]
        unambiguous_text = "".join(
            text
            for column, ambiguous_mask in zip(columns, ambiguous_masks, strict=True)
            for text, is_ambiguous in zip(column.texts, ambiguous_mask, strict=True)
            if not is_ambiguous
        )
        default_mark = "," if self.separator == ";" else "."
        decimal_marks = [mark for mark in ".," if mark in unambiguous_text] or [default_mark]
        for column, ambiguous_mask in zip(columns, ambiguous_masks, strict=True):
            invalid_mask = [
                is_ambiguous and decimal_marks != [text[-4]]
                for text, is_ambiguous in zip(column.texts, ambiguous_mask, strict=True)
            ]
            self.reject_texts(
                column,
                invalid_mask,
                "may be a decimal or contain a thousands separator; "
                "write it without the separator, or with a fourth decimal",
            )

    def _encode_column(self, name: str, cells: pd.Series) -> Column:
        try:
            codes, distinct = pd.factorize(cells)
        except (TypeError, NotImplementedError):  # lists, arrays or dictionaries
            codes, distinct = pd.factorize(cells.astype(object).map(as_text, na_action="ignore"))
        array = np.asarray(distinct)
        values = to_python_values(array) if array.dtype.kind == "f" else distinct.tolist()
        name = name.strip()
        texts = [str(value).strip() for value in values]
        if self.separator:  # formulas are escaped only in files
            name = unescape_formula(name)
            texts = list(map(unescape_formula, texts))
        if (codes < 0).any():
            codes = np.where(codes < 0, len(texts), codes)
            texts.append("")
            distinct = distinct.array.take([*range(len(distinct)), -1], allow_fill=True)
        return Column(name, codes, texts, pd.Series(distinct, dtype=distinct.dtype))

    def _find_column(self, columns: list[Column], accepted_names: list[str]) -> Column | None:
        for name in accepted_names:
            matches = _match_columns(columns, name)
            if len(matches) > 1:
                raise ValueError(f"{self.name} has {len(matches)} columns named {name!r}; keep one.")
            if matches:
                return matches[0]
        return None

    def _normalize_column(self, role: str, allow_blanks: bool, decimal_comma: bool) -> Column:
        column = self.roles[role]
        if not allow_blanks:
            self.reject_blanks(column)
        self.reject_spreadsheet_errors(column)
        return replace(
            column, texts=[normalize_label(text, decimal_comma=decimal_comma) for text in column.texts]
        )

    def _reject_repeated_header(self) -> None:
        """Raise for a second header row, as in concatenated files. Its names would be read as labels."""
        header_mask = np.full(self.lines.size, bool(self.roles))
        for column in self.roles.values():
            if column.name not in column.texts:
                return
            header_mask &= column.match_texts({column.name})
        if header_mask.any():
            raise self.create_error(int(header_mask.argmax()), "the header appears again; remove this row")

    def reject_spreadsheet_errors(self, column: Column) -> None:
        """Raise for a cell such as ``#N/A``, unless the column is categorical."""
        if not column.is_categorical:
            self.reject_texts(
                column, [text in SPREADSHEET_ERRORS for text in column.texts], "is a spreadsheet error"
            )

    def reject_blanks(self, column: Column) -> None:
        """Raise for the first empty cell."""
        if column.blank_mask.any():
            raise self.create_error(int(column.blank_mask.argmax()), f"the {column.name} cell is empty")

    def reject_texts(self, column: Column, invalid_mask: Sequence[bool] | np.ndarray, problem: str) -> None:
        """Raise for the first row with an invalid text. ``invalid_mask`` has one entry per distinct text."""
        row_mask = np.asarray(invalid_mask, dtype=bool)[column.codes]
        if row_mask.any():
            row = int(row_mask.argmax())
            raise self.create_error(row, f"{column[row][:80]!r} in column {column.name} {problem}")


def _match_columns(columns: list[Column], name: str) -> list[Column]:
    key = normalize_column_name(name)
    return [column for column in columns if normalize_column_name(column.name) == key]


def _reset_index_levels(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Convert the index levels that match ``names`` to columns, unless such columns exist."""
    missing_keys = set(map(normalize_column_name, names)) - set(map(normalize_column_name, frame.columns))
    levels = [
        name for name in frame.index.names if name is not None and normalize_column_name(name) in missing_keys
    ]
    return frame.reset_index(levels) if levels else frame


def _parse_float(text: str) -> float:
    try:
        return math.nan if "_" in text else float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return _BOOLEAN_VALUES.get(text.lower(), math.nan)
