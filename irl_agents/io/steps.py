"""Parsing of the step column: consecutive integers, or times that only determine the order of the rows."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from irl_agents.io.labels import normalize_label
from irl_agents.io.short_dates import expand_short_dates
from irl_agents.io.table import GROUPED_DIGITS, Column, Table

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_TIME_OF_DAY = re.compile(r"[0-9]+:[0-9]{2}(:[0-9]{2})?([.,][0-9]+)?( ?[ap]m)?", re.IGNORECASE)
_DURATION = re.compile(r"-?[0-9]+ days?\b.*")
_DATE_WITH_YEAR = re.compile(r"(?=.*[0-9]{4}).*[0-9a-z][ ./-]+[0-9a-z].*", re.IGNORECASE)
_HALF_DAY_SECONDS = 12 * 3600
_OMIT_STEP_ADVICE = "sort the rows and omit the column with columns={'step': None} (--column step=)"


class StepColumn:
    """The parsed step column of a table.

    Attributes:
        sort_keys: One array of shape (N,) per valid interpretation, such as day-first and month-first dates.
        is_integer: Whether the steps are integers, which must be consecutive within an episode.
        is_time_of_day: Whether the steps are times without dates. Their sort keys are in seconds.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.column = table.roles["step"]
        table.reject_blanks(self.column)
        texts = [normalize_label(text, decimal_comma=True) or "0" for text in self.column.texts]
        self.is_integer = all(map(_INTEGER.fullmatch, texts))
        self.is_time_of_day = False
        text_keys = [np.array(list(map(int, texts)))] if self.is_integer else self._parse_times(self.column)
        self.sort_keys = [keys[self.column.codes] for keys in text_keys]

    def sort_rows(self, episodes: np.ndarray, episode_names: Sequence[str]) -> np.ndarray:
        """Return the row indices sorted by episode and step. Raise for ambiguous, tied or missing steps."""
        keys = self.sort_keys[0]
        episode_changes = np.diff(episodes)
        is_sorted = ((episode_changes > 0) | ((episode_changes == 0) & (keys[1:] >= keys[:-1]))).all()
        order = np.arange(keys.size) if is_sorted else np.lexsort((keys, episodes))
        for alternative_keys in self.sort_keys[1:]:
            mismatch_mask = np.lexsort((alternative_keys, episodes)) != order
            if mismatch_mask.any():
                row = order[mismatch_mask.argmax()]
                year_clause = ", or the year" if "-" in self.column[row] else ""
                raise self.table.create_error(
                    row,
                    f"the date {self.column[row]!r} is ambiguous: the day or the month may come first"
                    f"{year_clause}; write dates as 2026-05-31",
                )
        same_episode_mask = np.diff(episodes[order]) == 0
        increments = np.diff(keys[order])
        invalid_mask = same_episode_mask & (increments != 1 if self.is_integer else increments == 0)
        if invalid_mask.any():
            position = invalid_mask.argmax()
            previous_row = order[position]
            row = order[position + 1]
            if keys[row] == keys[previous_row]:
                problem = f"repeats step {self.column[row]} of row {self.table.lines[previous_row]}"
            else:
                problem = (
                    f"is missing step {int(keys[previous_row]) + 1}. If rows were lost, start a new episode "
                    f"after the gap; if the steps are times, {_OMIT_STEP_ADVICE}"
                )
            raise self.table.create_error(row, f"episode {episode_names[episodes[row]]} {problem}")
        if self.is_time_of_day and keys.max() <= 2 * _HALF_DAY_SECONDS:  # 25:00 is a duration
            self._reject_midnight_crossing(order, episodes)
        return order

    def _parse_times(self, column: Column) -> list[np.ndarray]:
        """Return the sort keys of ``column.texts`` under each valid interpretation."""
        blank_mask = np.array([not text for text in column.texts])
        if np.isfinite(column.values[column.codes[0]]):
            self.table.read_numbers(column)
            # In a column that also contains 999, the period in 1.000 is a thousands separator.
            if any(re.fullmatch("[0-9]{3}", text) for text in column.texts) and all(
                _INTEGER.fullmatch(text) or GROUPED_DIGITS.fullmatch(text)
                for text in filter(None, column.texts)
            ):
                grouped_mask = [bool(GROUPED_DIGITS.fullmatch(text)) for text in column.texts]
                self.table.reject_texts(column, grouped_mask, "must be an integer without a separator")
            self.is_integer = bool((column.values[~blank_mask] % 1 == 0).all())
            return [column.values]
        texts = pd.Series(column.texts, dtype=object)
        has_days = any(map(_DURATION.fullmatch, column.texts))  # Python omits the days of a shorter duration
        self.is_time_of_day = not has_days and bool(_TIME_OF_DAY.fullmatch(column[0]))
        if self.is_time_of_day:
            interpretations = [texts.map(_parse_seconds)]
        elif has_days and (_DURATION.fullmatch(column[0]) or _TIME_OF_DAY.fullmatch(column[0])):
            interpretations = [pd.to_timedelta(texts.where(texts.str.contains(":|day")), errors="coerce")]
        else:
            try:
                candidates = expand_short_dates(texts)
            except ValueError as error:
                raise ValueError(
                    f"{self.table.name}, column {column.name}: {error}; write dates as 2026-05-31."
                ) from None
            interpretations = list(map(_parse_dates, candidates))
        invalid_masks = [times.isna().to_numpy() & ~blank_mask for times in interpretations]
        self.table.reject_texts(
            column,
            min(invalid_masks, key=np.sum),
            "is not a number, a date or a time in the format of the other rows",
        )
        return [
            (times if self.is_time_of_day else times.rank(method="dense")).to_numpy(float)
            for times, invalid_mask in zip(interpretations, invalid_masks, strict=True)
            if not invalid_mask.any()
        ]

    def _reject_midnight_crossing(self, order: np.ndarray, episodes: np.ndarray) -> None:
        """Raise if sorting reorders an episode that spans over 12 hours: 00:10 may follow 23:50."""
        episodes = episodes[order]
        seconds_by_episode = pd.Series(self.sort_keys[0][order]).groupby(episodes)
        spans = (seconds_by_episode.transform("max") - seconds_by_episode.transform("min")).to_numpy()
        reordered_mask = (spans[1:] > _HALF_DAY_SECONDS) & (np.diff(episodes) == 0) & (np.diff(order) < 0)
        if reordered_mask.any():
            raise self.table.create_error(
                order[reordered_mask.argmax()],
                f"this episode may run past midnight; include dates with the times, or {_OMIT_STEP_ADVICE}",
            )


def _parse_seconds(text: str) -> float:
    """Return a time of day in seconds since midnight, or NaN."""
    match = _TIME_OF_DAY.fullmatch(text)
    if not match:
        return np.nan
    suffix = match[3] or ""
    hours, minutes, *seconds = map(float, text.removesuffix(suffix).replace(",", ".").split(":"))
    if suffix:
        hours = hours % 12 + (12 if suffix.strip().lower() == "pm" else 0)
    return 3600 * hours + 60 * minutes + sum(seconds)


def _parse_dates(texts: pd.Series) -> pd.Series:
    texts = texts.where(texts.str.fullmatch(_DATE_WITH_YEAR))
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    if (dates.isna() & texts.notna()).any():
        # The slower mixed-format parser accepts "May" and "PM", but would read month 13 as day 13.
        valid_month_mask = ~texts.str.match("[0-9]{4}-(1[3-9]|[23])", na=True)
        dates = pd.to_datetime(texts.where(valid_month_mask), format="mixed", errors="coerce", utc=True)
    return dates
