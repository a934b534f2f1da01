"""Find weights whose soft values are bounded at discount 1."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import sparse

from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.planning import solve
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs.mdp import TabularMDP

MAX_INITIAL_VALUE = 1e4  # nats; larger soft values are nearly unbounded
MARGIN = 1.0  # nats per step by which the cost should exceed the entropy
MARGIN_COEFFICIENT = 1e6  # in the linear program, relative to the 1-norm of the scaled weights


class _Solved(Protocol):
    @property
    def max_value(self) -> float: ...


Solved = TypeVar("Solved", bound=_Solved)


class _Steps(NamedTuple):
    """The features, potential changes and maximum entropies of a set of state-action pairs."""

    features: sparse.csr_array
    potential_changes: sparse.csr_array
    entropies: np.ndarray


def solve_feasible(
    solve_at: Callable[[np.ndarray], Solved | None],
    models: Sequence[TabularMDP],
    weights: np.ndarray,
    free_mask: np.ndarray,
) -> Solved:
    """Solve at ``weights``, or at bounded weights if the soft values are unbounded or nearly so."""
    undiscounted_mdps = [mdp for mdp in models if mdp.discount == 1]
    solution = solve_at(weights)
    if undiscounted_mdps and (solution is None or solution.max_value > MAX_INITIAL_VALUE):
        solution = solve_at(find_bounded_weights(undiscounted_mdps, weights, free_mask)) or solution
    if solution is None:
        for mdp in undiscounted_mdps:
            solve(mdp, np.full(mdp.n_states, -1.0))  # raises for a state from which no episode terminates
        raise UnboundedError(
            "Soft values are unbounded at discount=1: no weights on these features give every cycle a "
            "negative mean reward plus entropy. Add a constant feature (a step cost) or set discount < 1."
        )
    return solution


def find_bounded_weights(
    models: Sequence[TabularMDP], weights: np.ndarray, free_mask: np.ndarray
) -> np.ndarray:
    """Return weights near ``weights``, changed only in ``free_mask``, that give every cycle a positive cost.

    Every cycle has a negative mean reward if and only if a potential h satisfies
    ``r(s, a) + E h(s') - h(s) < 0`` on each of its steps, which is a linear program. With stochastic
    transitions, episodes can still be extremely long. The first attempt is therefore stricter: it puts a
    cost on every step that cannot terminate.
    """
    ranges = np.max([mdp.feature_map.ranges for mdp in models], axis=0)[free_mask]
    bounded_weights = weights.copy()
    for find_steps in (_find_non_terminating_steps, _find_recurrent_steps):
        feature_blocks, potential_changes, entropies = zip(*map(find_steps, models), strict=True)
        features = sparse.vstack(feature_blocks, format="csr")
        if not features.shape[0] or not free_mask.any():
            return weights
        change, margin = _solve_linear_program(
            features[:, free_mask] @ sparse.diags_array(1 / ranges),
            sparse.block_diag(potential_changes, format="csr"),
            np.concatenate(entropies) + features @ weights,
        )
        bounded_weights[free_mask] = weights[free_mask] + change / ranges
        if margin > MARGIN / 2:
            break
    return bounded_weights


def _solve_linear_program(
    features: sparse.csr_array, potential_changes: sparse.csr_array, gains: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the smallest change of weights that makes all ``gains`` negative, and the margin attained."""
    from scipy.optimize import linprog

    weight_count = features.shape[1]
    potential_count = potential_changes.shape[1]
    constraints = sparse.hstack(
        [features, -features, potential_changes, np.ones((gains.size, 1))], format="csr"
    )
    # A random projection finds duplicate constraints, which are the majority on a large map.
    hashes = constraints @ np.random.default_rng(0).random(constraints.shape[1]) + gains
    distinct_rows = np.sort(np.unique(hashes, return_index=True)[1])
    solution = linprog(
        np.r_[np.ones(2 * weight_count), np.zeros(potential_count), -MARGIN_COEFFICIENT],
        A_ub=constraints[distinct_rows],
        b_ub=-gains[distinct_rows],
        bounds=[(0, None)] * (2 * weight_count + potential_count) + [(None, MARGIN)],
    ).x
    if solution is None:
        return np.zeros(weight_count), -np.inf
    return solution[:weight_count] - solution[weight_count : 2 * weight_count], solution[-1]


def _find_non_terminating_steps(mdp: TabularMDP) -> _Steps:
    pairs = np.flatnonzero(mdp.valid_pair_mask.ravel() & (get_dynamics(mdp).matrix @ mdp.terminal == 0))
    states, actions = np.divmod(pairs, mdp.n_actions)
    features = mdp.feature_map.matrix[mdp.feature_map.get_rows(states, actions)]
    return _Steps(
        features, sparse.csr_array((pairs.size, 1)), np.log(mdp.valid_pair_mask.sum(axis=1)[states])
    )


def _find_recurrent_steps(mdp: TabularMDP) -> _Steps:
    """Return the steps in the maximal end components, which a policy can repeat forever."""
    from scipy.sparse.csgraph import connected_components

    matrix = get_dynamics(mdp).matrix
    entries = matrix.tocoo()
    origins = entries.row // mdp.n_actions
    recurrent_mask = mdp.valid_pair_mask.ravel().copy()
    while True:
        kept_mask = recurrent_mask[entries.row]
        graph = sparse.csr_matrix(
            (entries.data[kept_mask], (origins[kept_mask], entries.col[kept_mask])), (mdp.n_states,) * 2
        )
        _, components = connected_components(graph, connection="strong")
        exiting_pairs = entries.row[kept_mask & (components[origins] != components[entries.col])]
        if not exiting_pairs.size:
            break
        recurrent_mask[exiting_pairs] = False
    pairs = np.flatnonzero(recurrent_mask)
    states, actions = np.divmod(pairs, mdp.n_actions)
    potential_changes = matrix[pairs] - sparse.eye_array(mdp.n_states, format="csr")[states]
    features = mdp.feature_map.matrix[mdp.feature_map.get_rows(states, actions)]
    return _Steps(features, potential_changes, np.log(np.bincount(states)[states]))
