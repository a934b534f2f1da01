"""The data of one reward subplot."""

from dataclasses import dataclass

import numpy as np

from irl_agents.results.fit import Fit


@dataclass(frozen=True)
class Panel:
    """A reward and its policy, to be drawn in one subplot.

    Attributes:
        title: The title of the subplot.
        policy: Shape (S,), the action in each state.
        reward: Shape (S,) or (S, A), or None for behavior cloning.
        weights: Shape (K,), if the reward is linear in the features.
        standard_errors: Shape (K,), those of the weights.
        row_mask: Shape (N,), for one of several rewards: the demonstration rows that are assigned to it.
        color: For one of several rewards: the color of its title and its trajectories.
    """

    title: str
    policy: np.ndarray
    reward: np.ndarray | None
    weights: np.ndarray | None = None
    standard_errors: np.ndarray | None = None
    row_mask: np.ndarray | None = None
    color: str | None = None

    @classmethod
    def from_fit(cls, fit: Fit, title: str) -> "Panel":
        return cls(title, fit.single_policy, fit.reward, fit.weights, fit.standard_errors)
