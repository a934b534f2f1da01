"""Restriction of a model to its reachable states.

A learner that fits on the submodel cannot depend on the other states: not through feature statistics,
terminal states, cycles at discount 1, random draws or the tolerances of the solvers.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.solvers.planning import solve
from irl_agents.solvers.proper_policies import find_improper_states, plan_shortest_paths
from irl_agents.solvers.reachability import find_reachable_states
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs.features import FeatureMap
from irl_envs.mdp import TabularMDP
from irl_envs.names import LazyNames


def collect_source_states(mdp: TabularMDP, *datasets: Demonstrations | np.ndarray | None) -> np.ndarray:
    """Return the indices of the initial states of ``mdp`` and of the states in validated ``datasets``.

    Feature expectations and None contribute no states.
    """
    demonstrated_states = [dataset.states for dataset in datasets if isinstance(dataset, Demonstrations)]
    return np.concatenate([np.flatnonzero(mdp.initial), *demonstrated_states])


class ReachableSubmodel:
    """The states of a model that are reachable from ``source_states``, renumbered in ascending order.

    Args:
        full_mdp: The model to restrict.
        source_states: State indices. If they omit initial states, the initial distribution becomes uniform.

    Attributes:
        states: Shape (R,), the indices of the reachable states in ``full_mdp``.
        mdp: The model of these R states, with the same actions and features. It is ``full_mdp`` itself
            if every state is reachable.
    """

    def __init__(self, full_mdp: TabularMDP, source_states: np.ndarray) -> None:
        self.full_mdp = full_mdp
        self._reachable_mask = find_reachable_states(full_mdp, source_states)
        self.states = np.flatnonzero(self._reachable_mask)
        self.mdp = full_mdp if self._reachable_mask.all() else _select_states(full_mdp, self.states)

    def encode_demonstrations(self, demos: Demonstrations) -> Demonstrations:
        """Convert ``demos``, validated against the full model, to the state indices of the submodel."""
        if self.mdp is self.full_mdp:
            return demos
        return replace(demos, states=self.states.searchsorted(demos.states), state_labels=None, spaces=None)

    def compute_policy(self, weights: np.ndarray) -> np.ndarray:
        """Return optimal actions (S,) for ``weights`` (K,), solving the submodel separately first."""
        policy = solve(self.mdp, self.mdp.reward(weights)).policy
        return self.extend_policy(policy, self.full_mdp.reward(weights))

    def extend_policy(self, policy: np.ndarray, reward: np.ndarray) -> np.ndarray:
        """Extend a policy of the submodel to the full model.

        Args:
            policy: Shape (R,), the actions in the reachable states.
            reward: The reward of the full model for which ``policy`` was planned.

        Returns:
            Actions of shape (S,), optimal for ``reward`` in the unreachable states. At discount 1 their
            values may be unbounded or their optimal actions may cycle. The actions then follow a
            shortest path to a state from which the episode can terminate, or into the submodel.
        """
        full_mdp = self.full_mdp
        if self.mdp is full_mdp:
            return policy
        try:
            actions = solve(full_mdp, reward).policy
        except UnboundedError:
            actions = full_mdp.allowed.argmax(axis=1)
        actions[self.states] = policy
        if full_mdp.discount == 1:
            target_mask = self._reachable_mask | ~find_improper_states(full_mdp, actions)
            actions = plan_shortest_paths(full_mdp, target_mask, actions, np.ones(full_mdp.allowed.shape))
        return actions.astype(policy.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class _SelectedStateNames(LazyNames):
    """The names that ``states`` have in ``full_mdp``, for the error messages of the solvers."""

    full_mdp: TabularMDP
    states: np.ndarray

    def __len__(self) -> int:
        return self.states.size

    def format_name(self, index: int) -> str:
        return self.full_mdp.state_names[int(self.states[index])]


def _select_states(mdp: TabularMDP, states: np.ndarray) -> TabularMDP:
    """Return the model of ``states``, a sorted set of indices that is closed under the transitions."""
    if mdp.discount == 1 and not mdp.terminal[states].any():
        raise ValueError(
            "At discount=1 a terminal state must be reachable from the demonstrated states, "
            "but none is. Mark a reachable state as terminal or set discount < 1."
        )
    pairs = (states[:, None] * mdp.n_actions + np.arange(mdp.n_actions)).ravel()
    has_pair_rows = sparse.issparse(mdp.features) and not mdp.feature_map.has_state_features
    submodel = TabularMDP(
        mdp.transitions[pairs][:, states],
        discount=mdp.discount,
        features=mdp.features[pairs if has_pair_rows else states],
        initial=None if np.delete(mdp.initial, states).any() else mdp.initial[states],
        terminal=mdp.terminal[states],
        allowed=mdp.allowed[states],
        state_names=_SelectedStateNames(mdp, states),
        feature_names=mdp.feature_names,
    )
    # The constructor infers from all states which features count on entering a terminal state. The
    # submodel must inherit that from ``mdp``, or the same weights would define a different reward.
    feature_map = FeatureMap(submodel.features, submodel.valid_pair_mask)
    if mdp.feature_map.entry_features is not None:
        feature_map = feature_map.add_entry_features(
            mdp.feature_map.entry_features[states], submodel.transitions
        )
    vars(submodel).update(feature_map=feature_map)
    return submodel
