"""Indicator (dummy) features for a column of category names."""

from collections.abc import Iterable, Sequence
from typing import Self


class IndicatorName(str):
    """The feature name ``column=level``. It records the coding, so a changed table is coded the same way.

    Attributes:
        column: The name of the categorical column.
        level: The level for which the feature is 1.
        levels: All levels of the column, including a reference level that has no feature.
    """

    column: str
    level: str
    levels: tuple[str, ...]

    def __new__(cls, column: str, level: str, levels: Sequence[str]) -> Self:
        """Create the name of the indicator of ``level`` in ``column``."""
        name = super().__new__(cls, f"{column}={level}")
        name.column = column
        name.level = level
        name.levels = tuple(levels)
        return name

    def __getnewargs__(self) -> tuple[str, str, tuple[str, ...]]:  # type: ignore[override]
        return self.column, self.level, self.levels

    def __str__(self) -> str:
        return self  # models call str() on their names, which must preserve the subclass


def group_indicators(feature_names: Iterable[str]) -> dict[str, list[IndicatorName]]:
    """Return the indicator features among ``feature_names``, by the name of their column."""
    groups: dict[str, list[IndicatorName]] = {}
    for name in feature_names:
        if isinstance(name, IndicatorName):
            groups.setdefault(name.column, []).append(name)
    return groups
