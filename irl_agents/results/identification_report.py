"""Text that describes which weights the data do not identify."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from irl_agents.inference.identification import DIRECTION_TOLERANCE, reduce_to_echelon_form
from irl_agents.results.model_record import ModelRecord
from irl_envs.mdp import TabularMDP

MAX_NOTES = 3
MAX_NAMES = 4


def describe_identification(
    record: ModelRecord,
    standard_errors: np.ndarray,
    directions: np.ndarray | None,
    *masks: np.ndarray | None,
) -> tuple[list[str], list[str], list[str]]:
    """Return a note on each weight, a list of what is not identified, and notes for the summary.

    Args:
        record: The fit's ``model``.
        standard_errors: Shape (K,), the standard error of each weight.
        directions: The fit's ``unidentified``.
        masks: The fit's ``unmet``, ``from_level`` and ``separating``.
    """
    names = list(record.feature_names)
    unobserved_mask, relative_mask, separating_mask = (
        np.zeros(len(names), bool) if mask is None else mask for mask in masks
    )
    directions = np.empty((0, len(names))) if directions is None else directions
    unobserved_mask = unobserved_mask & np.isinf(standard_errors)
    separating_mask = separating_mask & ~unobserved_mask
    weight_notes = np.full(len(names), "", object)
    unidentified = []
    should_group_unobserved = unobserved_mask.sum() > 1
    if should_group_unobserved:
        states = getattr(record.state_names, "states", record.state_names)  # a derived model's source
        by_state = len(states) <= len(names) and names[: len(states)] == list(states)
        reason = "states were never visited" if by_state else "features never occur in the demonstrations"
        weight_notes[unobserved_mask] = "never visited" if by_state else "never occurs"
        unidentified.append(
            f"the weights of {_format_names(names, unobserved_mask)}, "
            f"as these {unobserved_mask.sum():,} {reason}"
        )
        directions = _restrict_directions(directions, ~unobserved_mask)
    for direction in directions:
        support_mask = direction != 0
        if (
            should_group_unobserved
            and relative_mask[support_mask].all()
            and np.allclose(direction[support_mask], 1)
        ):
            continue  # covered by the note on the constant shift
        unidentified.append(_describe_direction(direction, names))
        weight_notes[support_mask & (weight_notes == "")] = unidentified[-1]
    weight_notes[separating_mask] = "separates the choices"

    notes = [f"The data cannot identify {description}." for description in unidentified[:MAX_NOTES]]
    if len(unidentified) > MAX_NOTES:
        notes.append(
            f"The column 'unidentified' lists {len(unidentified) - MAX_NOTES} more such combinations."
        )
    if relative_mask.any():
        subject = "the weights" if relative_mask.all() else f"{relative_mask.sum():,} weights"
        notes.append(f"The errors of {subject} refer to their deviations from their common level.")
    if separating_mask.any():
        notes.append(
            f"The choices are separated by {_format_names(names, separating_mask)}: "
            "the data determine the sign of such a weight, but not its magnitude."
        )
    return weight_notes.tolist(), unidentified, notes


def warn_of_unobserved_features(mdp: TabularMDP, unobserved_mask: np.ndarray) -> None:
    """Warn if a fit is transferred to an ``mdp`` with features that its data never contained."""
    if not unobserved_mask.any() or mdp.feature_names == mdp.state_names:
        return
    needed_mask = unobserved_mask & (abs(mdp.feature_map.valid_rows).sum(axis=0) > 0)
    if needed_mask.any():
        warnings.warn(
            f"The demonstrations contain no information on {_format_names(mdp.feature_names, needed_mask)}, "
            "which this model has. Such a weight stays at 0, so the policy may prefer that feature to those "
            "with a known cost.",
            stacklevel=3,
        )


def _restrict_directions(directions: np.ndarray, kept_mask: np.ndarray) -> np.ndarray:
    """Return a basis for the effect of ``directions`` (M, K) on the weights in ``kept_mask``."""
    if not (len(directions) and kept_mask.any()):
        return directions[:0]
    magnitudes = np.abs(directions).max(axis=0)[kept_mask]
    scales = 1 / np.where(magnitudes > 0, magnitudes, 1)
    basis = linalg.orth((directions[:, kept_mask] * scales).T, rcond=DIRECTION_TOLERANCE).T
    restricted = np.zeros((len(basis), kept_mask.size))
    restricted[:, kept_mask] = reduce_to_echelon_form(basis, scales)
    return restricted


def _describe_direction(direction: np.ndarray, names: Sequence[str]) -> str:
    support = np.flatnonzero(direction)
    if support.size == 1:
        return f"the weight of {names[support[0]]}"
    if support.size == len(names) > 2 and np.allclose(direction, 1):
        return "a constant added to all weights"
    terms = [f"{direction[index]:+.3g} on {name}" for index, name in enumerate(names)]
    return f"any multiple of {_format_names(terms, direction != 0)}"


def _format_names(names: Sequence[str], mask: np.ndarray) -> str:
    indices = np.flatnonzero(mask).tolist()
    remainder = f" and {len(indices) - MAX_NAMES:,} more" if len(indices) > MAX_NAMES else ""
    return ", ".join(names[index] for index in indices[:MAX_NAMES]) + remainder
