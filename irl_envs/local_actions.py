"""Action labels, which may depend on the state, as when an action is named after the next node."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from irl_envs.limits import check_limit
from irl_envs.names import LazyNames


class ActionSet(ABC):
    """The mapping between a model's action indices and the action labels in a user's data."""

    labels: Sequence[str]

    @property
    @abstractmethod
    def decoded_labels(self) -> Sequence[str]:
        """The ``labels`` in the form in which decoded demonstrations store them."""

    @abstractmethod
    def find_actions(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the action index of label ``codes`` in each of the ``states``, or -1 if it has none."""

    @abstractmethod
    def get_label_indices(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the index into ``labels`` of each state-action pair, or -1 if the state lacks the action."""

    @abstractmethod
    def get_encoded_labels(self, matched_labels: Sequence[str] | None) -> Sequence[str] | None:
        """Return the ``action_labels`` of demonstrations that were encoded with ``find_actions``."""

    @abstractmethod
    def select_states(self, states: np.ndarray) -> Sequence[str]:
        """Return the action names of a model whose state ``i`` is a copy of ``states[i]``."""

    @abstractmethod
    def repeat_states(self, count: int) -> Sequence[str]:
        """Return the action names of ``count`` stacked copies of the model."""

    @abstractmethod
    def transfer_mask(self, mask: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Convert a mask (N, A) of actions in states ``sources`` to the same labels in states ``targets``."""

    @abstractmethod
    def sum_by_label(self, values: np.ndarray) -> np.ndarray:
        """Sum ``values`` (S, A) over the state-action pairs of each label."""

    @abstractmethod
    def get_label_columns(self) -> dict[str, np.ndarray]:
        """Return the labels (S,) of each action whose label depends on the state, by action name."""


@dataclass(frozen=True, eq=False)
class GlobalActions(ActionSet):
    """Actions that have the same label in every state."""

    labels: Sequence[str]

    @property
    def decoded_labels(self) -> Sequence[str]:
        return self.labels

    def find_actions(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return codes

    def get_label_indices(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return actions

    def get_encoded_labels(self, matched_labels: Sequence[str] | None) -> Sequence[str] | None:
        return matched_labels

    def select_states(self, states: np.ndarray) -> Sequence[str]:
        return self.labels

    def repeat_states(self, count: int) -> Sequence[str]:
        return self.labels

    def transfer_mask(self, mask: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return mask

    def sum_by_label(self, values: np.ndarray) -> np.ndarray:
        return values.sum(axis=0)

    def get_label_columns(self) -> dict[str, np.ndarray]:
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class LocalActions(LazyNames, ActionSet):
    """Actions whose labels depend on the state. Action ``a`` is the ``a``-th one available in a state.

    Attributes:
        labels: All action labels in the user's data.
        label_indices: Shape (S, A), the index into ``labels`` of each pair, or -1 for padding.
    """

    labels: Sequence[str]
    label_indices: np.ndarray

    @classmethod
    def from_pairs(
        cls, n_states: int, labels: Sequence[str], states: np.ndarray, codes: np.ndarray
    ) -> "LocalActions":
        """Create the action set in which ``labels[codes[i]]`` is available in ``states[i]``."""
        pair_keys = np.unique(states.astype(np.int64) * len(labels) + codes)
        states, codes = np.divmod(pair_keys, len(labels))
        actions = np.arange(states.size) - np.searchsorted(states, states)
        n_actions = int(actions.max()) + 1
        check_limit("The model", n_states * n_actions, "state-action pairs")
        label_indices = np.full((n_states, n_actions), -1, np.int32)
        label_indices[states, actions] = codes
        return cls(labels, label_indices)

    @property
    def decoded_labels(self) -> Sequence[str]:
        return tuple(self.labels)

    def find_actions(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        actions = np.full(states.size, -1)
        for action, column in enumerate(self.label_indices.T):
            actions[(column[states] == codes) & (codes >= 0)] = action
        return actions

    def get_label_indices(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.label_indices[states, actions]

    def get_encoded_labels(self, matched_labels: Sequence[str] | None) -> Sequence[str] | None:
        return self

    def select_states(self, states: np.ndarray) -> Sequence[str]:
        return LocalActions(self.labels, self.label_indices[states])

    def repeat_states(self, count: int) -> Sequence[str]:
        return LocalActions(tuple(self.labels), np.tile(self.label_indices, (count, 1)))

    def transfer_mask(self, mask: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        selected_labels = np.where(mask, self.label_indices[sources], -2)  # -2 matches no label index
        return (selected_labels[:, None] == self.label_indices[targets][:, :, None]).any(axis=2)

    def sum_by_label(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.label_indices.ravel() + 1, values.ravel(), len(self.labels) + 1)[1:]

    def get_label_columns(self) -> dict[str, np.ndarray]:
        states = np.arange(len(self.label_indices))
        return {name: get_action_labels(self, states, np.array(index)) for index, name in enumerate(self)}

    def format_name(self, index: int) -> str:
        return f"option {index + 1}"

    def __len__(self) -> int:
        return self.label_indices.shape[1]


def get_action_set(names: Sequence[str]) -> ActionSet:
    """Return the ``ActionSet`` of a model's ``action_names``."""
    return names if isinstance(names, LocalActions) else GlobalActions(names)


def get_action_labels(names: Sequence[str], states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return the label of each state-action pair, or an empty string if the state lacks the action."""
    action_set = get_action_set(names)
    return np.array([*action_set.labels, ""], dtype=object)[action_set.get_label_indices(states, actions)]
