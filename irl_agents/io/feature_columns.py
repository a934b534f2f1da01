"""The features of a table: numeric columns as they are, and categorical columns as indicators."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from irl_agents.io import labels
from irl_agents.io.csv_grid import normalize_column_name
from irl_agents.io.indicators import IndicatorName, group_indicators
from irl_agents.io.table import Column, Table
from irl_envs.limits import check_limit

MAX_INFERRED_LEVELS = 50  # a text column with more distinct values holds names, such as those of streets

_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
# A number with a sign, a currency, a unit or grouped digits. Dates and names such as "Zone 1" do not match.
_QUANTITY = re.compile(
    rf"(?!{_ISO_DATE.pattern})\W*(?:[^\W\d_]{{1,3}}\W+|[A-Z]{{3}})?\d\S*(?:\s+\S+){{0,3}}|[+-]?(?i:inf)"
)


def select_features(
    table: Table,
    *,
    needs_intercept: bool,
    column_names: Sequence[str] | None = None,
    previous_names: Sequence[str] = (),
) -> list[str]:
    """Return the names of the table's features, for ``read_features``.

    Each categorical column omits its first level as the reference. As in a regression formula, one column
    keeps all its levels if no other feature supplies the intercept; otherwise the fit would depend on which
    level is the reference.

    Args:
        table: A table of features or links.
        needs_intercept: Whether a constant reward per step affects the choices in the model.
        column_names: The columns to use. By default, all numeric and categorical columns.
        previous_names: The features that the table replaces. Their columns keep their coding.
    """
    previous_indicators = {
        normalize_column_name(column): names for column, names in group_indicators(previous_names).items()
    }
    if column_names is None:
        columns = _find_feature_columns(table, previous_keys=list(previous_indicators))
    else:
        columns = list(map(table.get_column, column_names))
    categorical_names = sorted(column.name for column in columns if not _is_numeric(column))
    has_intercept = any(map(_is_intercept, columns))
    full_rank_names = categorical_names[:1] if needs_intercept and not has_intercept else []
    names: list[str] = []
    for column in columns:
        if _is_numeric(column):
            names.append(column.name)
        elif normalize_column_name(column.name) in previous_indicators:
            names += _extend_indicators(
                table, column, previous_indicators[normalize_column_name(column.name)]
            )
        else:
            levels = _find_levels(table, column)
            coded_levels = levels if column.name in full_rank_names else levels[1:]
            names += [IndicatorName(column.name, level, levels) for level in coded_levels]
    if not names:
        raise ValueError(f"{table.name} has no column of numbers or categories to use as a feature.")
    duplicate_mask = pd.Index(names).duplicated()
    if duplicate_mask.any():
        raise ValueError(
            f"{table.name} has more than one column named {names[duplicate_mask.argmax()]!r}; keep one."
        )
    return names


def read_features(table: Table, names: Sequence[str]) -> np.ndarray:
    """Return the features ``names``, shape (rows, K). An indicator may also be given as a numeric column."""
    check_limit(table.name, table.lines.size * len(names), "array elements")
    column_names = {column.name for column in table.other_columns}
    groups = group_indicators(name for name in names if name not in column_names)
    values: dict[str, np.ndarray] = {}
    for column_name, indicators in groups.items():
        column = _normalize_levels(table, table.get_column(column_name))
        levels = indicators[0].levels
        level_indices = _match_levels(column, levels)
        table.reject_texts(
            column, level_indices < 0, f"is not a level of the model ({labels.format_truncated_list(levels)})"
        )
        row_levels = level_indices[column.codes]
        values |= {name: row_levels == levels.index(name.level) for name in indicators}
    numeric_columns = {name: table.get_column(name) for name in names if name not in values}
    values |= {name: table.read_numbers(column) for name, column in numeric_columns.items()}
    table.reject_grouped_digits(list(numeric_columns.values()))
    return np.column_stack([values[name] for name in names]).astype(float, copy=False)


def _find_feature_columns(table: Table, previous_keys: Sequence[str]) -> list[Column]:
    """Return the named numeric or categorical columns. An unnamed first column is ignored as an index."""
    feature_columns = []
    skipped_descriptions = []
    for column_index, column in enumerate(table.other_columns):
        is_named = column.name and not column.name.startswith("Unnamed: ")
        if is_named and (_is_numeric(column) or normalize_column_name(column.name) in previous_keys):
            feature_columns.append(column)
        elif is_named:
            _reject_quantities(table, column)
            if reason := _explain_non_categorical(table, column):
                skipped_descriptions.append(f"{column.name} ({reason})")
            else:
                feature_columns.append(column)
        elif column_index and _is_numeric(column):
            raise table.create_error(
                int(np.isfinite(column.values)[column.codes].argmax()),
                "a column without a name contains a number; name the column or remove it",
            )
    if skipped_descriptions:
        warnings.warn(f"{table.name}: not used as features: {', '.join(skipped_descriptions)}.", stacklevel=4)
    return feature_columns


def _is_numeric(column: Column) -> bool:
    """Return whether any cell is a number, so that a typo in a numeric column is an error, not a level."""
    return bool(np.isfinite(column.values).any())


def _is_intercept(column: Column) -> bool:
    if not _is_numeric(column):
        return False
    values = column.values[column.codes]
    return bool(values[0] != 0 and np.ptp(values) == 0)


def _explain_non_categorical(table: Table, column: Column) -> str | None:
    """Return why a text column is not a categorical feature, or None if it is one."""
    non_empty_mask = ~column.blank_mask
    cells = pd.Series(np.array(column.texts, dtype=object)[column.codes[non_empty_mask]])
    level_count = cells.nunique()
    if level_count == 0 or (level_count == 1 and non_empty_mask.all()):
        return "constant"
    if column.is_categorical:
        return None
    if all(map(_ISO_DATE.match, cells.unique())):
        return "dates"
    state_codes = table.roles["state"].codes[non_empty_mask]
    is_state_name = (
        "next_state" not in table.roles
        and level_count == np.unique(state_codes).size == cells.groupby(state_codes).nunique().sum()
    )
    if level_count == cells.size or is_state_name:
        return "an identifier or a note"
    return f"more than {MAX_INFERRED_LEVELS} distinct values" if level_count > MAX_INFERRED_LEVELS else None


def _normalize_levels(table: Table, column: Column) -> Column:
    if column.blank_mask.any():
        raise table.create_error(
            int(column.blank_mask.argmax()),
            f"the {column.name} cell is empty; give every row a category, "
            "or remove the column if it is not a feature",
        )
    table.reject_spreadsheet_errors(column)
    return replace(column, texts=list(map(labels.normalize_label, column.texts)))


def _find_levels(table: Table, column: Column) -> tuple[str, ...]:
    """Return the levels that occur, in the order of a categorical dtype or else in natural order."""
    _reject_quantities(table, column)
    texts = _normalize_levels(table, column).texts
    if column.is_categorical:
        return tuple(dict.fromkeys(texts[index] for index in column.cells.argsort()))
    levels = labels.sort_naturally(filter(None, texts))
    spellings: dict[str, str] = {}
    for text in filter(None, texts):
        spelling = spellings.setdefault(_fold_spelling(text), text)
        if spelling != text:
            problem = f"differs from {spelling!r} only in case, width or a final period; use one spelling"
            table.reject_texts(column, [candidate == text for candidate in texts], problem)
    return levels


def _fold_spelling(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def _match_levels(column: Column, levels: Sequence[str]) -> np.ndarray:
    """Return the index in ``levels`` of each of the column's texts, or -1. An exact match has priority."""
    exact_indices = labels.find_indices(column.texts, levels)
    folded_indices = labels.find_indices(map(_fold_spelling, column.texts), map(_fold_spelling, levels))
    return np.where(exact_indices < 0, folded_indices, exact_indices)


def _extend_indicators(
    table: Table, column: Column, previous_indicators: list[IndicatorName]
) -> list[IndicatorName]:
    """Return the ``previous_indicators``, followed by an indicator for each new level of ``column``."""
    column = _normalize_levels(table, column)
    unmatched_indices = np.flatnonzero(_match_levels(column, previous_indicators[0].levels) < 0)
    new_levels = labels.sort_naturally(filter(None, (column.texts[index] for index in unmatched_indices)))
    levels = (*previous_indicators[0].levels, *new_levels)
    coded_levels = (*(name.level for name in previous_indicators), *new_levels)
    return [IndicatorName(previous_indicators[0].column, level, levels) for level in coded_levels]


def _reject_quantities(table: Table, column: Column) -> None:
    """Raise for formatted numbers such as "5 km", since omitting the column would bias the other weights."""
    if column.is_categorical:
        return
    quantity_mask = np.array(
        [text in labels.SPREADSHEET_ERRORS or bool(_QUANTITY.fullmatch(text)) for text in column.texts]
    )
    # Free text can match by coincidence, so a quarter of the non-empty cells must match.
    if 4 * quantity_mask[column.codes].sum() >= (~column.blank_mask).sum():
        table.reject_texts(
            column,
            quantity_mask,
            "is not a plain number; write the numbers alone and put their unit in the header, "
            "or remove the column if it is not a feature",
        )
