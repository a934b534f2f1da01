"""Argument validation. Each error names the argument and, for an array, the invalid index."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

SUM_TOLERANCE = 1e-6  # accepts probabilities that were stored in single precision


def validate_integer(name: str, value: object, *, minimum: int = 1) -> int:
    """Return ``value`` as an int of at least ``minimum``. Booleans are rejected."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def validate_number(name: str, value: object, *, maximum: float = np.inf) -> float:
    """Return ``value`` as a finite float from 0 to ``maximum``. Booleans are rejected."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if 0 <= number <= maximum and np.isfinite(number):
            return number
    valid_range = "of at least 0" if np.isinf(maximum) else f"from 0 to {maximum:g}"
    raise ValueError(f"{name} must be a number {valid_range}, not {value!r}.")


def validate_choice(name: str, value: object, choices: Sequence[str]) -> str:
    """Return ``value`` as a string, which must be one of ``choices``."""
    if value not in choices:
        raise ValueError(f"Unknown {name} {value!r}; choose from {', '.join(choices)}.")
    return str(value)


def as_float_array(name: str, values: ArrayLike, *shapes: tuple[int, ...]) -> np.ndarray:
    """Convert ``values`` to a float array, which must have one of ``shapes`` if any are given."""
    if values is None:
        raise ValueError(f"{name} is None; expected an array of numbers.")
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers ({error}).") from None
    if shapes and array.shape not in shapes:
        raise ValueError(f"{name} has shape {array.shape}; expected {' or '.join(map(str, shapes))}.")
    return array


def as_finite_array(name: str, values: ArrayLike, *shapes: tuple[int, ...]) -> np.ndarray:
    """Convert ``values`` as ``as_float_array`` does, and reject NaN and infinity."""
    array = as_float_array(name, values, *shapes)
    if not np.isfinite(array).all():
        _raise_invalid_entry(name, array, ~np.isfinite(array), "it must be finite")
    return array


def as_distribution(name: str, values: ArrayLike, *shapes: tuple[int, ...]) -> np.ndarray:
    """Validate ``values`` as probability distributions along the last axis, and normalize them."""
    array = as_finite_array(name, values, *shapes)
    if (array < 0).any():
        _raise_invalid_entry(name, array, array < 0, "a probability cannot be negative")
    totals = array.sum(axis=-1, keepdims=True)
    invalid_rows = np.flatnonzero(np.abs(totals - 1) > SUM_TOLERANCE)
    if invalid_rows.size:
        row = invalid_rows[0]
        location = name if array.ndim == 1 else f"{name}[{row}]"
        raise ValueError(f"{location} sums to {totals.flat[row]:.9g}; it must sum to 1.")
    return array / totals


def as_mask(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Convert ``values``, which must all be 0 or 1, to a boolean array of the given ``shape``."""
    array = as_finite_array(name, values, shape)
    invalid_mask = (array != 0) & (array != 1)
    if invalid_mask.any():
        _raise_invalid_entry(name, array, invalid_mask, "it must be True or False")
    return array.astype(bool)


def _raise_invalid_entry(name: str, array: np.ndarray, invalid_mask: np.ndarray, requirement: str) -> None:
    index = tuple(np.argwhere(invalid_mask)[0])
    raise ValueError(f"{name}[{', '.join(map(str, index))}] is {array[index]}; {requirement}.")
