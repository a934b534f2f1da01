"""The joint distribution of the next state and the reward of each state-action pair."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from irl_envs.sampling import Seed


class Outcomes(NamedTuple):
    """Parallel arrays (N,), with one entry per possible combination of pair, next state and reward.

    Attributes:
        pairs: The index ``s * A + a`` of the state-action pair.
        next_states: The next state.
        probabilities: The probability of the outcome, given the pair.
        rewards: The realized reward.
    """

    pairs: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray

    def select_outcomes(self, selection: np.ndarray) -> "Outcomes":
        """Return the entries at ``selection``, which is a mask or an array of indices."""
        return Outcomes(*(column[selection] for column in self))

    def build_transitions(self, n_states: int, n_actions: int) -> sparse.coo_array:
        """Return the transition matrix (S * A, S)."""
        return sparse.coo_array(
            (self.probabilities, (self.pairs, self.next_states)), shape=(n_states * n_actions, n_states)
        )

    def compute_expected_rewards(self, n_states: int, n_actions: int) -> np.ndarray:
        """Return the expected rewards (S, A)."""
        expected_rewards = np.bincount(self.pairs, self.probabilities * self.rewards, n_states * n_actions)
        return expected_rewards.reshape(n_states, -1)

    def sample_rewards(self, pairs: np.ndarray, next_states: np.ndarray, seed: Seed) -> np.ndarray:
        """Return the reward of each transition, or NaN for a transition that matches no outcome.

        Outcomes with the same pair and next state are indistinguishable, so one of them is sampled in
        proportion to its probability.
        """
        state_count = max(self.next_states.max(), next_states.max(initial=0)) + 1
        keys = self.pairs * state_count + self.next_states
        query_keys = pairs * state_count + next_states
        order = np.argsort(keys, kind="stable")
        sorted_keys = keys[order]
        starts = sorted_keys.searchsorted(query_keys, "left")
        stops = sorted_keys.searchsorted(query_keys, "right")
        cumulative_probabilities = np.append(0, self.probabilities[order].cumsum())
        rng = np.random.default_rng(seed)
        draws = rng.uniform(cumulative_probabilities[starts], cumulative_probabilities[stops])
        sampled_indices = np.minimum(cumulative_probabilities.searchsorted(draws, "right"), stops) - 1
        return np.where(starts < stops, self.rewards[order[sampled_indices]], np.nan)
