"""Estimators of the expert's feature expectations mu(s, a) (Klein et al. 2012, section 4.1).

Each estimate has an extra last column, the discounted number of steps, which is needed to center the
features.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.data.expectations import compute_row_weights, get_feature_rows
from irl_agents.data.rollout import simulate_episodes
from irl_agents.learners.cycle_constraints import find_admissible_features
from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.undiscounted import create_bounded_system
from irl_envs.compiled import compile_kernel
from irl_envs.features import FeatureMap
from irl_envs.limits import check_limit
from irl_envs.mdp import TabularMDP

DISCOUNT_CUTOFF = 1e-3  # a Monte Carlo rollout is truncated once discount**step is below this
MAX_ROLLOUT_STEPS = 10_000  # after the first action


@dataclass(frozen=True)
class Estimate:
    """Feature expectations in the V demonstrated states.

    Attributes:
        sums: Shape (V, J + 1) for the expert's action only, or (V, A, J + 1) for all actions.
        columns: Shape (J,), the indices of the features in ``sums``. All other features are zero.
    """

    sums: np.ndarray
    columns: np.ndarray


def estimate_by_single_rollout(
    features: FeatureMap, discount: float, demos: Demonstrations, states: np.ndarray, tail: bool
) -> Estimate:
    """Average the discounted feature sum of the remaining episode over the visits to a state (Eq. 5)."""
    action_mask = demos.actions != NO_ACTION
    if not has_second_steps(demos):
        raise ValueError(
            "estimator='heuristic' cannot learn from episodes of one step. Use estimator='exact' or "
            "'replanned', which use the model's transitions."
        )
    matrix, rows = get_feature_rows(features, demos)
    row_features, columns = _drop_zero_columns(matrix[rows])
    _check_size(states.size, columns.size)
    state_indices = np.where(action_mask, np.searchsorted(states, demos.states), -1)
    weights = compute_row_weights(demos, discount, tail) * (action_mask | tail)
    sums = np.zeros((states.size, columns.size + 1))
    _add_returns(
        row_features.indptr,
        row_features.indices,
        row_features.data,
        weights,
        demos.steps,
        state_indices,
        discount,
        sums,
    )
    sums /= np.bincount(state_indices[action_mask])[:, None]
    return Estimate(sums, columns)


def has_second_steps(demos: Demonstrations) -> bool:
    """Return whether any episode has an action after its first step."""
    return bool((demos.actions[demos.steps > 0] != NO_ACTION).any())


def estimate_exactly(mdp: TabularMDP, policy: np.ndarray, states: np.ndarray) -> Estimate:
    """Return ``mu_a = Phi + discount P_a (I - discount P_pi)^-1 Phi``, with a single factorization."""
    features = mdp.feature_map
    pairs = _list_pairs(states, mdp.n_actions)
    _check_size(pairs.size, mdp.n_features)
    counted_mask = None
    if mdp.discount == 1:
        counted_mask = abs(features.average_over_policy(policy)) @ find_admissible_features(mdp) > 0
    system = create_bounded_system(mdp, policy, counted_mask=counted_mask)
    transitions = get_dynamics(mdp).matrix[pairs]
    state_features = _append_time_column(features.average_over_policy(policy))
    sources = sparse.diags_array((~mdp.terminal).astype(float)) @ state_features
    sums = _append_time_column(features.matrix[features.get_rows(*np.divmod(pairs, mdp.n_actions))]).toarray()
    sums += mdp.discount * system.project_solution(transitions, sources)
    return Estimate(sums.reshape(states.size, mdp.n_actions, -1), np.arange(mdp.n_features))


def estimate_by_monte_carlo(
    mdp: TabularMDP, policy: np.ndarray, states: np.ndarray, rollouts: int, rng: np.random.Generator
) -> Estimate:
    """Average ``rollouts`` simulated episodes from each pair, truncated at ``DISCOUNT_CUTOFF``."""
    features = mdp.feature_map
    pairs = _list_pairs(states, mdp.n_actions)
    _check_size(pairs.size, mdp.n_features)
    horizon = MAX_ROLLOUT_STEPS + 1
    if mdp.discount**MAX_ROLLOUT_STEPS < DISCOUNT_CUTOFF:
        horizon = int(np.log(DISCOUNT_CUTOFF) / np.log(max(mdp.discount, DISCOUNT_CUTOFF))) + 1
    matrix = _append_time_column(features.matrix)
    discounts = mdp.discount ** np.arange(horizon + 1)
    sums = np.zeros((pairs.size, mdp.n_features + 1))
    allowed_indices = np.flatnonzero(mdp.allowed.ravel()[pairs])
    batch_count = min(1 + allowed_indices.size * rollouts * horizon // 2**21, allowed_indices.size)
    for batch in np.array_split(allowed_indices, batch_count):
        initial_states, first_actions = np.divmod(pairs[batch].repeat(rollouts), mdp.n_actions)
        visited_states, sampled_actions = simulate_episodes(
            mdp, policy, initial_states, horizon, rng, first_actions
        )
        episodes, steps = np.nonzero(sampled_actions != NO_ACTION)
        rows = features.get_rows(visited_states[episodes, steps], sampled_actions[episodes, steps])
        bounds = np.searchsorted(episodes, np.arange(batch.size + 1) * rollouts)
        visits = sparse.csr_array(
            (discounts[steps] / rollouts, rows, bounds), shape=(batch.size, matrix.shape[0])
        )
        sums[batch] = (visits @ matrix).toarray()
    return Estimate(sums.reshape(states.size, mdp.n_actions, -1), np.arange(mdp.n_features))


def estimate_by_lstd(
    features: FeatureMap,
    discount: float,
    samples: Demonstrations,
    policy: np.ndarray,
    states: np.ndarray,
    ridge: float,
    tail: bool,
) -> Estimate:
    """Estimate by least-squares temporal differences (LSTD-mu), with one indicator per state-action pair.

    The solution is ``(Psi'(Psi - discount Psi+) + ridge)^-1 Psi' Phi``, with the next action averaged over
    ``policy`` (S, A). The estimate of a pair that is not in ``samples`` is zero.
    """
    from scipy.sparse.linalg import splu

    n_actions = policy.shape[1]
    action_mask = samples.actions != NO_ACTION
    matrix, rows = get_feature_rows(features, samples)
    row_features, columns = _drop_zero_columns(matrix[rows])
    pairs, pair_indices = np.unique(
        (samples.states * n_actions + samples.actions)[action_mask], return_inverse=True
    )
    _check_size(max(pairs.size, states.size * n_actions), columns.size)
    psi = sparse.csr_array(
        (np.ones(pair_indices.size), (np.flatnonzero(action_mask), pair_indices)),
        shape=(action_mask.size, pairs.size),
    )
    policy_matrix = sparse.csr_array(
        (policy.ravel()[pairs], (pairs // n_actions, np.arange(pairs.size))), shape=(len(policy), pairs.size)
    )
    transition_rows = samples.transition_rows
    psi_transposed = psi[transition_rows].T
    next_psi = policy_matrix[samples.states[transition_rows + 1]]
    sources = psi.T @ _append_time_column(row_features)
    if tail:  # a truncated episode without sampled successors is assumed to stay in its last state
        next_rows = transition_rows + 1
        tail_weights = (next_psi.sum(axis=1) == 0) * compute_row_weights(samples, discount, tail)[next_rows]
        next_features = _append_time_column(row_features)[next_rows]
        sources += discount * psi_transposed @ sparse.diags_array(tail_weights) @ next_features
    system = psi.T @ psi - discount * psi_transposed @ next_psi + ridge * sparse.eye_array(pairs.size)
    sums = np.vstack([splu(system.tocsc()).solve(sources.toarray()), np.zeros(columns.size + 1)])
    requested_pairs = _list_pairs(states, n_actions)
    result_rows = np.where(np.isin(requested_pairs, pairs), np.searchsorted(pairs, requested_pairs), -1)
    return Estimate(sums[result_rows].reshape(states.size, n_actions, -1), columns)


def _list_pairs(states: np.ndarray, n_actions: int) -> np.ndarray:
    return (states[:, None] * n_actions + np.arange(n_actions)).ravel()


def _append_time_column(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.hstack([matrix, sparse.csr_array(np.ones((matrix.shape[0], 1)))], format="csr")


def _drop_zero_columns(matrix: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """Return ``matrix`` without its empty columns, and the indices of the remaining ones."""
    nonzero_mask = np.bincount(matrix.indices, minlength=matrix.shape[1]) > 0
    columns = np.flatnonzero(nonzero_mask)
    new_indices = (nonzero_mask.cumsum(dtype=np.int32) - 1)[matrix.indices]
    compressed = sparse.csr_array(
        (matrix.data, new_indices, matrix.indptr), shape=(matrix.shape[0], columns.size)
    )
    return compressed, columns


def _check_size(row_count: int, column_count: int) -> None:
    check_limit(
        "SCIRL's feature expectations (demonstrated states by features)",
        row_count * column_count,
        "array elements",
    )


@compile_kernel
def _add_returns(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    weights: np.ndarray,
    steps: np.ndarray,
    state_indices: np.ndarray,
    discount: float,
    sums: np.ndarray,
) -> None:
    """Add the discounted return from each row to ``sums[state_indices[row]]``, in one backward pass."""
    returns = np.zeros(sums.shape[1])
    for row in range(weights.size - 1, -1, -1):
        for entry in range(indptr[row], indptr[row + 1]):
            returns[indices[entry]] += weights[row] * data[entry]
        returns[-1] += weights[row]
        if state_indices[row] >= 0:
            for column in range(returns.size):
                sums[state_indices[row], column] += returns[column]
        factor = discount if steps[row] else 0.0
        for column in range(returns.size):
            returns[column] = factor * returns[column] if abs(returns[column]) > 1e-200 else 0.0
