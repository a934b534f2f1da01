"""The standardized feature space in which max-margin, projection and SSIRL measure distances."""

import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.expectations import compute_group_expectations, compute_row_weights
from irl_agents.learners.cycle_constraints import find_admissible_features
from irl_agents.solvers.policies import as_probabilities
from irl_agents.solvers.undiscounted import create_bounded_system
from irl_envs.mdp import TabularMDP


class FeatureSpace:
    """Feature expectations, with each feature centered on its median and divided by its range.

    If the model has terminal states, an offset acts as a step cost, so the features are not centered.
    """

    def __init__(self, mdp: TabularMDP, standardize: bool) -> None:
        self.mdp = mdp
        features = mdp.feature_map
        self.scales = find_admissible_features(mdp) / (features.ranges if standardize else 1.0)
        should_center = standardize and not mdp.terminal.any()
        self.origin = _compute_medians(features.valid_rows) if should_center else np.zeros(mdp.n_features)

    def embed_policy(self, policy: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the policy's point (K,) and its expected discounted episode length.

        At discount 1, the policy may stay forever in states whose scaled features are all zero.
        """
        mdp = self.mdp
        probabilities = as_probabilities(policy, mdp.n_actions)
        counted_mask = None
        if mdp.discount == 1:
            counted_mask = abs(mdp.feature_map.average_over_policy(probabilities)) @ self.scales > 0
        system = create_bounded_system(mdp, policy, counted_mask=counted_mask, initial_mask=mdp.initial > 0)
        occupancy = np.maximum(system.solve(mdp.initial, transposed=True, accuracy=1e-8), 0) * ~mdp.terminal
        discounted_time = float(occupancy.sum())
        sums = mdp.feature_map.sum_features(probabilities * occupancy[:, None])
        return self._standardize_sums(sums, discounted_time), discounted_time

    def embed_groups(self, demos: Demonstrations, groups: np.ndarray, tail: bool) -> np.ndarray:
        """Return the mean point (G, K) of each group of episodes. ``groups`` has shape (E,)."""
        sums = compute_group_expectations(self.mdp, demos, groups, tail)
        if not self.origin.any():
            return sums * self.scales
        row_times = self.mdp.discount**demos.steps * compute_row_weights(demos, self.mdp.discount, tail)
        group_times = np.bincount(groups[demos.episode_indices], row_times) / np.bincount(groups)
        return self._standardize_sums(sums, group_times[:, None])

    def embed_expectations(self, expectations: np.ndarray) -> np.ndarray:
        return self._standardize_sums(expectations, 1 / (1 - self.mdp.discount) if self.origin.any() else 0)

    def _standardize_sums(self, sums: np.ndarray, discounted_time: np.ndarray | float) -> np.ndarray:
        return (sums - discounted_time * self.origin) * self.scales


def _compute_medians(matrix: sparse.csr_array) -> np.ndarray:
    """Return the column medians (K,). Unlike the mean, subtracting one keeps an indicator sparse."""
    medians = np.zeros(matrix.shape[1])
    dense_columns = np.flatnonzero(2 * np.bincount(matrix.indices, minlength=medians.size) >= matrix.shape[0])
    if dense_columns.size:
        medians[dense_columns] = np.median(matrix[:, dense_columns].toarray(), axis=0)
    return medians
