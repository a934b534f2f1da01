"""Transformations of the features for SCIRL's classifier, and their inverses for the weights."""

import numpy as np

from irl_agents.learners.cycle_constraints import find_admissible_features
from irl_agents.likelihood.reward_shift import find_constant_weights
from irl_envs.features import FeatureMap
from irl_envs.mdp import TabularMDP

TERMINAL_SCALE = 100  # factor on a terminal feature, relative to a per-step feature
TERMINAL_MARGIN = 10  # added to a margin of 1 if an action always leads to another terminal state


class StandardizedSpace:
    """Features divided by their ranges and centered, for estimates that contain only ``columns``.

    After centering, each feature outside ``columns`` is a multiple of the discounted time, so a single
    column represents all of them.
    """

    def __init__(self, features: FeatureMap, columns: np.ndarray, *, scale: bool, center: bool) -> None:
        self.columns = columns
        self.ranges = features.ranges if scale else np.ones(features.n_features)
        self.offsets = features.means / self.ranges if center else np.zeros(features.n_features)
        self.unobserved_norm = float(np.linalg.norm(np.delete(self.offsets, columns)))

    def transform_estimates(self, sums: np.ndarray) -> np.ndarray:
        """Transform the ``sums`` of an estimate in place, and return them."""
        sums[..., :-1] /= self.ranges[self.columns]
        sums[..., :-1] -= sums[..., -1:] * self.offsets[self.columns]
        sums[..., -1] *= -self.unobserved_norm
        return sums

    def restore_weights(self, theta: np.ndarray) -> np.ndarray:
        weights = theta[-1] * self.offsets / (self.unobserved_norm or 1)
        weights[self.columns] = theta[:-1]
        return weights / self.ranges


class TerminationIndicatorSpace(StandardizedSpace):
    """A standardized space with an extra feature for the discounted time after termination.

    The heuristic estimator rewards the states that the expert visits, so without this feature the policy
    would avoid termination. Terminal states have value 0, so its weight is converted to a step cost with
    ``constant_weights``, whose reward is 1 at every step.
    """

    def __init__(
        self, features: FeatureMap, columns: np.ndarray, constant_weights: np.ndarray, discount: float
    ) -> None:
        super().__init__(features, columns, scale=True, center=False)
        self.constant_weights = constant_weights
        self.horizon = 1 / (1 - discount)

    def transform_estimates(self, sums: np.ndarray) -> np.ndarray:
        time_after_termination = self.horizon - sums[..., -1]
        super().transform_estimates(sums)
        sums[..., -1] = time_after_termination
        return sums

    def restore_weights(self, theta: np.ndarray) -> np.ndarray:
        return super().restore_weights(theta) - theta[-1] * self.constant_weights


class TerminalPrioritySpace:
    """Features divided by their ranges, for estimates that contain every feature and action.

    A terminal reward is received once, and must outweigh the many steps before it. A feature that occurs
    only on steps that can terminate is therefore multiplied by ``TERMINAL_SCALE``, and the discounted time is
    a feature if the weights can express a constant reward. Otherwise, the classifier would reward each state
    on the demonstrated path, and its policy would stay there.
    """

    def __init__(self, mdp: TabularMDP) -> None:
        features = mdp.feature_map
        admissible_mask = find_admissible_features(mdp)
        self.scales = admissible_mask / features.ranges
        self.constant_weights = np.zeros(mdp.n_features)
        self.terminal_features = np.empty(0, int)
        if not mdp.terminal.any():
            return
        termination_probabilities = (mdp.transitions @ mdp.terminal).reshape(mdp.valid_pair_mask.shape)
        non_terminating_mask = mdp.valid_pair_mask & (termination_probabilities == 0)
        row_mask = non_terminating_mask.ravel() if features.per_action else non_terminating_mask.any(axis=1)
        non_terminal_magnitudes = abs(features.matrix).T @ row_mask
        if non_terminal_magnitudes.any():
            self.terminal_features = np.flatnonzero(non_terminal_magnitudes == 0)
            self.scales[self.terminal_features] *= TERMINAL_SCALE
        constant_weights = find_constant_weights(mdp) if admissible_mask.all() else None
        if constant_weights is not None:
            self.constant_weights = constant_weights

    def transform_estimates(self, sums: np.ndarray) -> np.ndarray:
        """Transform the ``sums`` of an estimate in place, and return them."""
        sums *= np.append(self.scales, self.constant_weights.any())
        return sums

    def compute_margin_scales(self, feature_differences: np.ndarray) -> np.ndarray:
        """Return factors (G, A) that increase the margin of actions that change the terminal features."""
        return 1 + TERMINAL_MARGIN / TERMINAL_SCALE * np.linalg.norm(
            feature_differences[..., self.terminal_features], axis=2
        )

    def restore_weights(self, theta: np.ndarray) -> np.ndarray:
        return theta[:-1] * self.scales + theta[-1] * self.constant_weights
