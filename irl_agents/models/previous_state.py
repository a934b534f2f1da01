"""Models whose state is augmented with the previous state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import overload

import gymnasium as gym
import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.models.habits import HABITS, Habits
from irl_agents.models.state_augmentation import (
    AugmentedMDP,
    CopiedStates,
    copy_arrival_features,
    copy_features,
    create_augmented_mdp,
    get_pair_rows,
)
from irl_agents.models.tabular import wrap_model
from irl_agents.models.tasks import Tasks
from irl_agents.solvers.dynamics import get_dynamics
from irl_envs import checks
from irl_envs.limits import check_limit
from irl_envs.local_actions import get_action_set
from irl_envs.mdp import Model, TabularMDP


@overload
def with_memory(model: Tasks, *, habits: Sequence[str] = ...) -> Tasks: ...


@overload
def with_memory(model: TabularMDP | gym.Env, *, habits: Sequence[str] = ...) -> TabularMDP: ...


@overload
def with_memory(model: Model, *, habits: Sequence[str] = ...) -> Model: ...


def with_memory(model: Model, *, habits: Sequence[str] = HABITS) -> Model:
    """Augment the state of a model with the previous state, and add history-dependent features.

    The first S states of the result are the original states at the start of an episode. They are followed
    by one state for each possible pair of previous and current state. Demonstrations keep the original
    states.

    Args:
        model: A model with S states, an environment that has one, or ``Tasks``.
        habits: The history-dependent features to add. ``"turn_back"`` is the probability that an action
            leads back to the previous state. ``"repeat"`` is 1 for the action that most probably caused the
            last transition.

    Returns:
        The augmented MDP, or ``Tasks`` of such MDPs if ``model`` is ``Tasks``.

    Raises:
        ValueError: If a name in ``habits`` is unknown or already a feature, or the result exceeds a size
            limit.

    Example:
        >>> import numpy as np
        >>> from irl_agents import with_memory
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.full((2, 2, 2), 0.5), discount=0.9, state_names=["a", "b"])
        >>> with_memory(mdp).state_names[3]
        'b after a'
    """
    if isinstance(habits, str):
        habits = [habits]
    habits = [checks.validate_choice("habit", habit, HABITS) for habit in habits]
    return wrap_model(model).map(partial(_create_memory_mdp, habits=habits))


def _create_memory_mdp(model: Model, habits: Sequence[str]) -> TabularMDP:
    source = wrap_model(model)
    mdp = source.mdp
    dynamics = get_dynamics(mdp)
    (n_states, n_actions) = mdp.valid_pair_mask.shape
    edges = dynamics.adjacency.tocoo()
    check_limit("With memory, the model", n_states + edges.nnz, "states")
    entry_counts = np.diff(dynamics.matrix.indptr[::n_actions]).astype(np.int64)
    check_limit("With memory, the model", int(entry_counts[edges.col].sum()), "derived transitions")
    edge_keys = edges.row.astype(np.int64) * n_states + edges.col
    state_names = MemoryStates(mdp.state_names, mdp.action_names, mdp.can_end_early, edge_keys)
    entries = dynamics.matrix.tocoo()
    source_transitions = sparse.csr_array(
        (
            entries.data,
            (entries.row, state_names.find_augmented_states(entries.row // n_actions, entries.col)),
        ),
        shape=(mdp.valid_pair_mask.size, len(state_names)),
    )
    transitions = source_transitions[get_pair_rows(state_names.source_states, n_actions)]
    # With a finite horizon no state recurs, so turning back refers to the state without its step.
    habit_data = Habits(
        habits,
        np.append(np.full(n_states, -1), edges.row),
        source.get_source_states(state_names.source_states),
    )
    action_names = get_action_set(mdp.action_names).select_states(state_names.source_states)
    added_columns = habit_data.compute_features(
        transitions, mdp.valid_pair_mask[state_names.source_states], action_names
    )
    features = copy_features(mdp, state_names.source_states)
    arrival_features = copy_arrival_features(mdp, state_names.source_states)
    return create_augmented_mdp(
        MemoryMDP,
        source,
        state_names,
        transitions,
        features,
        arrival_features,
        added_columns,
        mdp.feature_names,
        habit_data,
    )


@dataclass(frozen=True, eq=False, repr=False)
class MemoryStates(CopiedStates):
    """The state names of a model with memory. Fit files store this class's name.

    Attributes:
        edge_keys: The sorted values of ``previous * S + state`` for all possible transitions.
    """

    edge_keys: np.ndarray

    @cached_property
    def source_states(self) -> np.ndarray:
        return np.append(np.arange(len(self.states)), self.edge_keys % len(self.states))

    def find_augmented_states(self, previous: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Return the augmented state of each pair of ``previous`` and ``states``, or -1 if none."""
        keys = previous.astype(np.int64) * len(self.states) + states
        positions = np.searchsorted(self.edge_keys, keys)
        return np.where(np.append(self.edge_keys, -1)[positions] == keys, len(self.states) + positions, -1)

    def format_name(self, index: int) -> str:
        if index < len(self.states):
            return f"{self.states[index]} at the start"
        previous, state = divmod(int(self.edge_keys[index - len(self.states)]), len(self.states))
        return f"{self.states[state]} after {self.states[previous]}"

    def __len__(self) -> int:
        return len(self.states) + self.edge_keys.size


class MemoryMDP(AugmentedMDP):
    """The result of ``with_memory``: a state is a state of ``source`` together with the previous one."""

    state_names: MemoryStates

    def _augment_states(self, demos: Demonstrations) -> Demonstrations:
        rows = demos.transition_rows
        states = demos.states.copy()
        states[rows + 1] = self.state_names.find_augmented_states(demos.states[rows], demos.states[rows + 1])
        if (states < 0).any():
            row = int(states.argmin()) - 1
            state = self.source.state_names[demos.states[row]]
            next_state = self.source.state_names[demos.states[row + 1]]
            raise ValueError(
                f"{demos.describe_row(row)}: the model has no transition "
                f"from state {state} to state {next_state}."
            )
        return replace(demos, states=states)
