"""Rounding error control for rewards that include a very large penalty.

By default the solvers bound the rounding error by the largest absolute value, which is fast. With a very
large penalty, they bound each state's error by the magnitudes of the terms of its own value.
"""

from typing import NamedTuple

import numpy as np

from irl_agents.solvers import kernels
from irl_agents.solvers.dynamics import Dynamics
from irl_agents.solvers.policy_linear_system import ROUNDING_ERROR, PolicyLinearSystem

LARGE_PENALTY_RATIO = 1000  # relative to the magnitude of the highest non-zero reward


class RewardMagnitudes(NamedTuple):
    """The ``maximum`` absolute reward, and the ``scale`` of the rounding error allowed in every state."""

    maximum: float
    scale: float

    @classmethod
    def from_rewards(cls, rewards: np.ndarray, minimum: float = 0.0) -> "RewardMagnitudes":
        """Measure ``rewards``, ignoring -inf (masked). ``minimum`` is a floor on the highest magnitude."""
        maximum, highest_magnitude = kernels.compute_reward_magnitudes(rewards.ravel())
        if maximum > 1e290:
            raise ValueError(f"A reward of magnitude {maximum:g} would overflow the values; scale it down.")
        return cls(maximum, min(maximum, LARGE_PENALTY_RATIO * max(highest_magnitude, minimum)))

    @property
    def has_large_penalty(self) -> bool:
        return self.maximum > self.scale

    @property
    def reference(self) -> float:
        """The scale of relative tolerances: ``maximum`` or, with a large penalty, the highest reward."""
        return self.scale / LARGE_PENALTY_RATIO if self.has_large_penalty else self.maximum


def zero_rounding_residuals(
    residual: np.ndarray, values: np.ndarray, next_magnitudes: np.ndarray
) -> tuple[float, float]:
    """Zero each residual that is within its state's rounding error, in place.

    ``next_magnitudes`` (S,) is the discounted expected absolute value of the next state.

    Returns:
        The bounds of the smallest interval that contains 0 and all remaining residuals.
    """
    residual[np.abs(residual) <= 8 * ROUNDING_ERROR * (np.abs(values) + next_magnitudes)] = 0
    return min(residual.min(), 0), max(residual.max(), 0)


def solve_with_refinement(
    system: PolicyLinearSystem, rewards: np.ndarray, accuracy: float = 1e-12
) -> np.ndarray:
    """Solve ``system`` with iterative refinement, so a large penalty adds no error to unrelated states."""
    values = system.solve(rewards, accuracy=accuracy)
    magnitudes = RewardMagnitudes.from_rewards(rewards)
    tolerance = max(accuracy, ROUNDING_ERROR) * magnitudes.reference
    previous_span = np.inf
    while magnitudes.has_large_penalty:
        residual = rewards + system.compute_next_values(values) - values
        low, high = zero_rounding_residuals(residual, values, system.compute_next_values(np.abs(values)))
        if not tolerance < high - low < previous_span:
            break
        values = values + system.solve(residual)
        previous_span = high - low
    return values


def find_best_actions(
    dynamics: Dynamics,
    rewards: np.ndarray,
    values: np.ndarray,
    absolute_tolerance: float,
    relative_tolerance: float,
) -> np.ndarray:
    """Return a mask (S, A) of the actions that are optimal within an absolute or relative tolerance."""
    # Subtracting the maximum removes any state penalty, which does not affect the choice of action.
    relative_rewards = rewards - rewards.max(axis=1, keepdims=True)
    q_values = dynamics.compute_q_values(relative_rewards, values)
    q_magnitudes = dynamics.compute_q_values(
        np.where(dynamics.valid_pair_mask, -relative_rewards, 0), np.abs(values)
    )
    error_bounds = relative_tolerance / 2 * q_magnitudes
    return (
        q_values + error_bounds >= (q_values - error_bounds).max(axis=1, keepdims=True) - absolute_tolerance
    )
