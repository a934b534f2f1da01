"""Base classes and helpers for models with an augmented state: a time step or the previous state."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.derived import DerivedStates
from irl_agents.data.validation import encode_derived
from irl_agents.models.habits import Habits
from irl_agents.models.protocol import ChoiceModel
from irl_agents.models.tabular import DerivedMDP
from irl_envs.local_actions import get_action_set
from irl_envs.mdp import Model, TabularMDP


@dataclass(frozen=True, eq=False, repr=False)
class CopiedStates(DerivedStates):
    """The names of augmented states, each of which is a copy of a state of the source model.

    The first copies are the source states in their original order, because episodes start in them.

    Attributes:
        states: The state names of the source model.
        actions: The action names of the source model.
        episodic: Whether the actions can affect when an episode terminates in the source model.
    """

    states: Sequence[str]
    actions: Sequence[str]
    episodic: bool

    @property
    def source_states(self) -> np.ndarray:
        """Shape (S,), the source state of each augmented state."""
        raise NotImplementedError


class AugmentedMDP(DerivedMDP):
    """An MDP whose state is a state of ``source`` together with further information."""

    state_names: CopiedStates
    _has_source_transitions = True

    def __init__(self, source: ChoiceModel, habits: Habits | None = None, **arguments: Any) -> None:
        super().__init__(source, **arguments)
        vars(self).update(habits=habits, has_default_initial=source.mdp.has_default_initial)

    def replace(self, **changes: object) -> TabularMDP:
        new_mdp = super().replace(**({"initial": self.initial} | changes))
        if isinstance(new_mdp, AugmentedMDP):
            vars(new_mdp).update(
                habits=self.habits,
                has_default_initial=self.has_default_initial and "initial" not in changes,
                _has_source_transitions=self._has_source_transitions and "transitions" not in changes,
            )
        return new_mdp

    def convert_labels(self, demos: Demonstrations) -> Demonstrations:
        return encode_derived(
            self, demos, lambda decoded: self._augment_states(self.source.convert_labels(decoded))
        )

    def decode(self, demos: Demonstrations) -> Demonstrations:
        return self.source.decode(self._project_states(demos))

    def get_base_model(self) -> Model:
        return self.source.get_base_model()

    def get_source_states(self, states: np.ndarray) -> np.ndarray:
        return self.state_names.source_states[states]

    def get_termination_data(self, demos: Demonstrations) -> tuple[TabularMDP, Demonstrations] | None:
        if not self.can_end_early:
            return None
        source_demos = self._project_states(demos)
        terminal_mask = self.source.mdp.terminal[source_demos.states[source_demos.last_rows]]
        source_demos = replace(source_demos, terminated=source_demos.terminated | terminal_mask)
        return self.source.get_unstacked_model().get_termination_data(source_demos)

    def get_sample_counts(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not self._has_source_transitions:
            return super().get_sample_counts()
        source_counts = self.source.mdp.get_sample_counts()
        if source_counts is None:
            return None
        counts, source_rows = source_counts
        return counts, source_rows[get_pair_rows(self.state_names.source_states, self.n_actions)]

    def _recompute_features(self, new_mdp: TabularMDP) -> sparse.csr_array | None:
        features = super()._recompute_features(new_mdp)
        if self.habits is None:
            return features
        columns = self.habits.compute_features(
            new_mdp.transitions, new_mdp.valid_pair_mask, self.action_names
        )
        for name in columns.keys() & self.feature_names:
            features = expand_to_pairs(
                self.feature_map.input_matrix if features is None else features, *self.valid_pair_mask.shape
            )
            selector = sparse.eye_array(1, self.n_features, k=self.feature_names.index(name))
            features = features - features @ selector.T @ selector + columns[name] @ selector
        return features

    @abstractmethod
    def _augment_states(self, demos: Demonstrations) -> Demonstrations:
        """Map ``demos`` from the state indices of ``source`` to those of this model."""

    def _project_states(self, demos: Demonstrations) -> Demonstrations:
        """Invert ``_augment_states``."""
        return replace(demos, states=self.get_source_states(demos.states), state_labels=None, decoder=None)


def get_pair_rows(states: np.ndarray, n_actions: int) -> np.ndarray:
    """Return the row indices ``s * A + a`` of all actions in ``states``."""
    return (states[:, None] * n_actions + np.arange(n_actions)).ravel()


def get_effective_features(mdp: TabularMDP) -> sparse.csr_array:
    """Return the input features by state or by pair, with only the entry features in terminal states.

    Unlike the input matrix, the result defines the same reward when it is part of a larger model.
    """
    feature_map = mdp.feature_map
    if not mdp.terminal.any():
        return feature_map.input_matrix
    states = np.arange(mdp.n_states).repeat(feature_map.input_matrix.shape[0] // mdp.n_states)
    non_terminal_features = (
        sparse.diags_array((~mdp.terminal[states]).astype(float), format="csr") @ feature_map.input_matrix
    )
    return (
        non_terminal_features
        if feature_map.entry_features is None
        else non_terminal_features + feature_map.entry_features[states]
    )


def get_stackable_features(models: Sequence[TabularMDP]) -> list[sparse.csr_array]:
    """Return the feature matrices of ``models``, all by state or all by pair, for vertical stacking."""
    if all(mdp.feature_map.has_state_features for mdp in models):
        return list(map(get_effective_features, models))
    # A feature that depends on the action in one model would count as an entry feature in none of them,
    # so the entry features are folded into the pairs.
    return [
        sparse.diags_array(mdp.valid_pair_mask.ravel().astype(float), format="csr")
        @ expand_to_pairs(mdp.feature_map.matrix, *mdp.valid_pair_mask.shape)
        for mdp in models
    ]


def expand_to_pairs(matrix: sparse.csr_array, n_states: int, n_actions: int) -> sparse.csr_array:
    """Expand ``matrix``, with a row per state or per pair, to shape (S * A, K)."""
    return matrix[np.arange(n_states).repeat(n_actions)] if matrix.shape[0] == n_states else matrix


def copy_features(mdp: TabularMDP, source_states: np.ndarray) -> sparse.csr_array:
    """Return the feature rows of ``source_states``, by state or by pair as in ``mdp``."""
    matrix = get_effective_features(mdp)
    return matrix[get_pair_rows(source_states, matrix.shape[0] // mdp.n_states)]


def copy_arrival_features(mdp: TabularMDP, source_states: np.ndarray) -> sparse.csr_array | None:
    """Return the arrival features of ``source_states``, or None if ``mdp`` has none."""
    return None if mdp.arrival_features is None else mdp.arrival_features[source_states]


def create_augmented_mdp(
    cls: type[AugmentedMDP],
    source: ChoiceModel,
    names: CopiedStates,
    transitions: sparse.csr_array,
    features: sparse.csr_array,
    arrival_features: sparse.csr_array | None,
    added_columns: Mapping[str, sparse.csr_array],
    feature_names: Sequence[str] | None,
    habits: Habits | None,
    **changes: object,
) -> TabularMDP:
    """Create the MDP of the states in ``names``, with ``added_columns`` appended to ``features``."""
    mdp = source.mdp
    source_states = names.source_states
    if added_columns:
        existing_names = list(feature_names or mdp.feature_names)
        if duplicates := set(existing_names) & set(added_columns):
            raise ValueError(f"The model already has a feature named {duplicates.pop()!r}.")
        matrices = [features, *added_columns.values()]
        if len({matrix.shape[0] for matrix in matrices}) > 1:
            matrices = [expand_to_pairs(matrix, source_states.size, mdp.n_actions) for matrix in matrices]
        features = sparse.hstack(matrices, format="csr")
        feature_names = [*existing_names, *added_columns]
        if arrival_features is not None:
            arrival_features = sparse.hstack(
                [arrival_features, sparse.csr_array((source_states.size, len(added_columns)))]
            )
    action_names = get_action_set(mdp.action_names).select_states(source_states)
    inherited_arguments: dict[str, object] = {
        "discount": mdp.discount,
        "initial": np.pad(mdp.initial, (0, source_states.size - mdp.n_states)),
        "terminal": mdp.terminal[source_states],
        "allowed": mdp.allowed[source_states],
        "feature_names": feature_names,
    }
    return cls(
        source,
        habits,
        transitions=transitions,
        features=features,
        arrival_features=arrival_features,
        state_names=names,
        action_names=action_names,
        **(inherited_arguments | changes),
    )
