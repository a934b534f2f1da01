"""Detection and repair of improper policies, which never reach a terminal state from some states."""

import numpy as np
from scipy import sparse

from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.policies import uniform_policy
from irl_agents.solvers.policy_linear_system import PolicyLinearSystem
from irl_agents.solvers.undiscounted import MAX_EPISODE_LENGTH, compute_distances, find_recurrent_classes
from irl_envs.mdp import TabularMDP


def find_dead_ends(mdp: TabularMDP) -> np.ndarray:
    """Return a mask (S,) of the states from which no policy can reach a terminal state."""
    return np.isinf(compute_distances(get_dynamics(mdp).adjacency.T, mdp.terminal))


def find_improper_states(mdp: TabularMDP, policy: np.ndarray) -> np.ndarray:
    """Return a mask (S,) of the states from which ``policy`` cannot reach a terminal state."""
    return np.isinf(compute_distances(_build_policy_graph(mdp, policy).T, mdp.terminal))


def randomize_improper_states(mdp: TabularMDP, probabilities: np.ndarray) -> np.ndarray:
    """Return ``probabilities`` (S, A) with uniform rows for the states from which it cannot terminate."""
    return np.where(find_improper_states(mdp, probabilities)[:, None], uniform_policy(mdp), probabilities)


def plan_shortest_paths(
    mdp: TabularMDP, target_mask: np.ndarray, policy: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """Return actions (S,) along the shortest paths to the states in ``target_mask`` (S,).

    The length of a transition is its entry in ``costs`` (S, A), which must be positive, plus its negative
    log-probability, so likely paths are preferred. Targets, and states that cannot reach one, keep the action
    of ``policy``.
    """
    from scipy.sparse.csgraph import dijkstra

    if target_mask.all() or not target_mask.any():
        return policy
    transitions = get_dynamics(mdp).matrix.tocoo()
    lengths = costs.ravel()[transitions.row] - np.log(transitions.data)
    sources = transitions.row // mdp.n_actions
    # Keep only the shortest of the parallel edges between two states.
    order = np.argsort(lengths)
    edge_keys = sources.astype(np.int64) * mdp.n_states + transitions.col
    edges = order[np.unique(edge_keys[order], return_index=True)[1]]
    reversed_graph = sparse.csr_matrix(
        (lengths[edges], (transitions.col[edges], sources[edges])), (mdp.n_states,) * 2
    )
    distances = dijkstra(reversed_graph, indices=np.flatnonzero(target_mask), min_only=True)
    action_distances = np.full(costs.size, np.inf)
    np.minimum.at(action_distances, transitions.row, lengths + distances[transitions.col])
    return np.where(
        ~target_mask & np.isfinite(distances), action_distances.reshape(costs.shape).argmin(axis=1), policy
    )


def compute_recurrent_visits(mdp: TabularMDP, policy: np.ndarray) -> sparse.csr_array:
    """Return the stationary distribution of each of the L recurrent classes of ``policy``, as (L, S)."""
    from scipy.sparse.linalg import spsolve

    transitions = _build_policy_graph(mdp, policy)
    classes = find_recurrent_classes(mdp, transitions)
    states = np.flatnonzero(classes >= 0)
    if not states.size:
        return sparse.csr_array((0, mdp.n_states))
    _, first_indices, class_indices = np.unique(classes[states], return_index=True, return_inverse=True)
    first_state_indicator = np.bincount(first_indices, minlength=states.size).astype(float)
    balance = sparse.diags_array(1 - first_state_indicator) @ (
        sparse.eye_array(states.size) - transitions[states][:, states].T
    )
    # One balance equation per class is redundant, and is replaced by the normalization constraint.
    normalization = sparse.csr_array(
        (np.ones(states.size), (first_indices[class_indices], np.arange(states.size))), balance.shape
    )
    visits = spsolve(sparse.csc_matrix(balance + normalization), first_state_indicator)
    return sparse.csr_array((visits, (class_indices, states)), shape=(first_indices.size, mdp.n_states))


def compute_near_recurrent_visits(mdp: TabularMDP, policy: np.ndarray) -> sparse.csr_array:
    """Return the visit counts (1, S) summed over all initial states. Nearly closed cycles dominate them."""
    from scipy.sparse.linalg import spsolve

    system = (
        sparse.eye_array(mdp.n_states) - (1 - 1 / MAX_EPISODE_LENGTH) * _build_policy_graph(mdp, policy).T
    )
    return sparse.csr_array((spsolve(sparse.csc_matrix(system), np.ones(mdp.n_states)) * ~mdp.terminal)[None])


def _build_policy_graph(mdp: TabularMDP, policy: np.ndarray) -> sparse.csr_array:
    graph = PolicyLinearSystem.from_policy(get_dynamics(mdp), policy).get_transition_matrix().copy()
    graph.eliminate_zeros()
    return graph
