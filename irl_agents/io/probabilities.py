"""Reading and validation of the probability column of a transition table."""

import numpy as np

from irl_agents.io.table import Table
from irl_envs.checks import SUM_TOLERANCE

MIN_DECIMALS = 2
MAX_DECIMALS = 7
MAX_ROUNDING_ERROR = 0.025


def read_probabilities(table: Table, pairs: np.ndarray) -> np.ndarray:
    """Return each row's probability, renormalized where rounding changed the sum of a state-action pair."""
    has_column = "probability" in table.roles
    probabilities = table.read_numbers(table.roles["probability"]) if has_column else np.ones(pairs.size)
    out_of_range_mask = (probabilities < 0) | (probabilities > 1 + SUM_TOLERANCE)
    if out_of_range_mask.any():
        row = int(out_of_range_mask.argmax())
        raise table.create_error(row, f"the probability {probabilities[row]:g} is not between 0 and 1")
    totals = np.bincount(pairs, probabilities)[pairs]
    # Half the tolerance, because the model validates the sums again in another summation order.
    inexact_mask = np.abs(totals - 1) > SUM_TOLERANCE / 2
    if not inexact_mask.any():
        return probabilities
    # Ties round up, so a sum can exceed 1 by the full error bound but cannot be that far below 1.
    error_bounds = _bound_rounding_errors(probabilities, pairs)
    invalid_mask = (np.abs(totals - 1) > SUM_TOLERANCE) & (np.abs(totals - 1 - 1e-7) > error_bounds)
    if invalid_mask.any():
        row = int(invalid_mask.argmax())
        pair = f"state {table.roles['state'][row]}, action {table.roles['action'][row]}"
        if has_column:
            raise table.create_error(
                row, f"the probabilities of {pair} sum to {totals[row]:.9g}; they must sum to 1"
            )
        raise table.create_error(
            row,
            f"{pair} has {totals[row]:g} rows; add a probability column, or map its name as in "
            "columns={'probability': 'p'} (--column probability=p). "
            "If the table is a log of episodes, pass it as the demonstrations",
        )
    return probabilities / np.where(inexact_mask, totals, 1)


def _bound_rounding_errors(probabilities: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return, for each row, the maximum error of its pair's sum, given the decimals that the pair uses."""
    half_units = np.zeros(pairs.max() + 1)
    for decimals in range(MAX_DECIMALS, MIN_DECIMALS - 1, -1):
        # The threshold exceeds the representation error of float32.
        more_decimals_mask = np.abs(probabilities - probabilities.round(decimals)) > 4e-8
        half_units[np.bincount(pairs, more_decimals_mask) == 0] = 0.5 * 10.0**-decimals
    return np.minimum(half_units * np.bincount(pairs), MAX_ROUNDING_ERROR)[pairs]
