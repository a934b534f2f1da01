"""Dates whose field order or century is not explicit, such as 04/05/26."""

import re

import numpy as np
import pandas as pd

_NUMERIC_DATE = r"^([0-9]{1,2})[./-] ?([0-9]{1,2})[./-] ?([0-9]{4}|[0-9]{2})\b,?(.*)"
_YEAR_FIRST_DATE = r"[0-9]{2}-[0-9]{2}-[0-9]{2}\b"
# As in 30-Dec-99 and Dec 30, 99.
_NAMED_MONTH_DATE = r"^([0-9]{1,2}[ -][a-z]{3,9}[ -]|[a-z]{3,9} [0-9]{1,2}, )([0-9]{4}|[0-9]{2})\b(?!:)(.*)"
_HALF_CENTURY = 50


def expand_short_dates(texts: pd.Series) -> list[pd.Series]:
    """Return ``texts`` with four-digit years, once for each order that the numeric fields may have.

    Raises:
        ValueError: If the century of the two-digit years is ambiguous.
    """
    named_month_fields = texts.str.extract(_NAMED_MONTH_DATE, flags=re.IGNORECASE).dropna()
    if len(named_month_fields):
        texts = (
            named_month_fields[0] + _expand_years(named_month_fields[1]) + named_month_fields[2]
        ).combine_first(texts)
    fields = texts.str.extract(_NUMERIC_DATE).dropna()
    if fields.empty:
        return [texts]
    field_orders = [(2, 1, 0), (2, 0, 1)]
    if texts[fields.index].str.match(_YEAR_FIRST_DATE).all():
        field_orders.append((0, 1, 2))
    return [
        _expand_years(fields[year])
        .str.cat([fields[month].str.zfill(2), fields[day].str.zfill(2) + fields[3]], sep="-")
        .combine_first(texts)
        for year, month, day in field_orders
    ]


def _expand_years(texts: pd.Series) -> pd.Series:
    """Expand two-digit years, choosing centuries so that all years span less than 50 years."""
    years = texts.astype(int)
    short_mask = texts.str.len() == 2
    if not short_mask.any():
        return texts
    distinct_years = np.unique(years % 100)
    gaps = np.diff(distinct_years, prepend=distinct_years[-1] - 100)
    if gaps.max() <= _HALF_CENTURY:
        raise ValueError("the two-digit years span 50 years or more, so their centuries are ambiguous")
    # Only the order matters, so without a four-digit year the latest one is taken to be 20xx.
    reference_year = (
        2000 + distinct_years[gaps.argmax() - 1] if short_mask.all() else years[~short_mask].max()
    )
    nearest_years = reference_year + (years - reference_year + _HALF_CENTURY) % 100 - _HALF_CENTURY
    return nearest_years.astype(str).where(short_mask, texts)
