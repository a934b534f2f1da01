"""Conversion of demonstrations between a user's labels and a model's indices."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.io import labels
from irl_envs.local_actions import get_action_set
from irl_envs.mdp import MDPProvider


class Encoder(ABC):
    """The part of the model protocol that converts demonstrations. ``ChoiceModel`` extends it."""

    state_names: Sequence[str]

    @property
    @abstractmethod
    def model(self) -> MDPProvider:
        """The ``TabularMDP`` or ``Tasks`` whose indices the encoded demonstrations use."""

    def encode(self, demos: Demonstrations) -> Demonstrations:
        """Return ``demos`` in the model's indices, validated against its dynamics.

        The result records the model, so encoding it again, or a selection from it, returns it unchanged.

        Raises:
            ValueError: For the first row that contradicts the model.
        """
        if isinstance(demos, Demonstrations) and len(demos) and demos.validated_for is self.model:
            return demos
        return self._validate_demonstrations(demos).mark_validated(self.model)

    @abstractmethod
    def convert_labels(self, demos: Demonstrations) -> Demonstrations:
        """Return ``demos`` in the model's indices, without validating them against its dynamics."""

    @abstractmethod
    def decode(self, demos: Demonstrations) -> Demonstrations:
        """Return ``demos``, which are in the model's indices, in the user's states and labels."""

    @abstractmethod
    def _validate_demonstrations(self, demos: Demonstrations) -> Demonstrations:
        """Convert and validate ``demos`` for ``encode``."""


def attach_labels(
    demos: Demonstrations, state_names: Sequence[str], action_names: Sequence[str]
) -> Demonstrations:
    """Decode ``demos``, which are indices into the names of a model that is not derived."""
    action_set = get_action_set(action_names)
    label_indices = action_set.get_label_indices(demos.states, demos.actions)
    action_labels = action_set.decoded_labels
    # Explicit names are stored as labels. Files of the built-in environments store indices.
    needs_labels = isinstance(state_names, tuple) or labels.has_ambiguous_integers(action_labels)
    return replace(
        demos,
        actions=np.where(demos.actions == NO_ACTION, NO_ACTION, label_indices),
        state_labels=state_names if isinstance(state_names, tuple) else None,
        action_labels=action_labels if needs_labels and isinstance(action_labels, tuple) else None,
        decoder=None,
    )
