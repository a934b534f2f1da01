"""The features of a model with a previous-state memory, which are computed from its transitions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irl_envs.local_actions import get_action_set

HABITS = ("turn_back", "repeat")
TIE_RELATIVE_TOLERANCE = 1e-9  # between the transition probabilities of two actions


@dataclass(frozen=True, eq=False)
class Habits:
    """The data from which the history-dependent features ("habits") of ``with_memory`` are computed.

    Attributes:
        names: The ``HABITS`` that are features of the model.
        previous_states: Shape (S,), a predecessor of each state, or -1 if it has no previous state.
        locations: Shape (S,), the index of each state without its previous state and its time step.
    """

    names: Sequence[str]
    previous_states: np.ndarray
    locations: np.ndarray

    def compute_features(
        self, transitions: sparse.csr_array, valid_mask: np.ndarray, action_names: Sequence[str]
    ) -> dict[str, sparse.csr_array]:
        """Return a column (S * A, 1) for each habit. ``valid_mask`` (S, A) marks the pairs that can occur."""
        action_count = valid_mask.shape[1]
        states = np.flatnonzero(self.previous_states >= 0)
        previous = self.previous_states[states]

        def get_probabilities(
            matrix: sparse.csr_array, origins: np.ndarray, targets: np.ndarray
        ) -> np.ndarray:
            pairs = (origins[:, None] * action_count + np.arange(action_count)).ravel()
            return matrix[pairs, targets.repeat(action_count)].reshape(-1, action_count) * valid_mask[origins]

        arrival_probabilities = get_probabilities(transitions, previous, states)
        maximum = arrival_probabilities.max(axis=1, keepdims=True)
        most_probable_mask = arrival_probabilities > maximum * (1 - TIE_RELATIVE_TOLERANCE)
        locations = self.locations
        location_transitions = transitions @ sparse.eye_array(locations.max() + 1, format="csr")[locations]
        moved_mask = locations[previous] != locations[states]
        features = {name: np.zeros(valid_mask.shape) for name in HABITS}
        features["turn_back"][states] = (
            get_probabilities(location_transitions, states, locations[previous]) * moved_mask[:, None]
        )
        features["repeat"][states] = get_action_set(action_names).transfer_mask(
            most_probable_mask, previous, states
        )
        return {name: sparse.csr_array((features[name] * valid_mask).reshape(-1, 1)) for name in self.names}

    def repeat_over_steps(self, horizon: int) -> "Habits":
        """Return the habits of the model that has a copy of each state at each step from 0 to ``horizon``."""
        previous = self.previous_states + self.locations.size * np.arange(-1, horizon)[:, None]
        previous = np.where(self.previous_states >= 0, previous, -1).clip(-1)
        return Habits(self.names, previous.ravel(), np.tile(self.locations, horizon + 1))
