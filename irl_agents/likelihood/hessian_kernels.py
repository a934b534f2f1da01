"""Weighted sums of the scores' outer products over a whole model, computed in blocks of states."""

import numpy as np

from irl_agents.solvers.dynamics import get_csr_arrays, get_dynamics
from irl_agents.solvers.kernels import Csr
from irl_agents.solvers.parallel import map_in_threads
from irl_envs.compiled import compile_kernel
from irl_envs.mdp import TabularMDP

BLOCK_SIZE = 2**16  # floats that fit in the CPU cache
MAX_PARTITIONS = 8  # independent of the core count, so that rounding is too


def sum_outer_scores(
    mdp: TabularMDP, policy: np.ndarray, value_jacobian: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Return ``sum(coefficients * score score')`` (K, K) over the pairs with a positive coefficient.

    Args:
        mdp: The model.
        policy: Shape (S, A), the soft-optimal policy.
        value_jacobian: Shape (S, K), the gradient of each soft value.
        coefficients: Shape (S, A).
    """
    states = np.flatnonzero((coefficients > 0).any(axis=1))
    feature_count = mdp.n_features
    model = get_dynamics(mdp).csr, mdp.discount, get_csr_arrays(mdp.feature_map.matrix)
    block_length = max(BLOCK_SIZE // feature_count // mdp.n_actions, feature_count)

    def sum_partition(partition: np.ndarray) -> np.ndarray:
        buffer = np.empty((min(block_length, partition.size) * mdp.n_actions, feature_count))
        total = np.zeros((feature_count, feature_count))
        for start in range(0, partition.size, block_length):
            block = partition[start : start + block_length]
            rows = buffer[: _write_scaled_scores(*model, policy, value_jacobian, coefficients, block, buffer)]
            total += rows.T @ rows
        return total

    partition_count = min(states.size // (MAX_PARTITIONS * block_length) + 1, MAX_PARTITIONS)
    return np.sum(map_in_threads(sum_partition, np.array_split(states, partition_count)), axis=0)


@compile_kernel
def _write_scaled_scores(
    transitions: Csr,
    discount: float,
    features: Csr,
    policy: np.ndarray,
    value_jacobian: np.ndarray,
    coefficients: np.ndarray,
    states: np.ndarray,
    output: np.ndarray,
) -> int:
    """Write ``sqrt(coefficient) * score`` for each positive coefficient, and return the row count."""
    state_count, action_count = policy.shape
    feature_count = value_jacobian.shape[1]
    q_jacobian = np.empty((action_count, feature_count))
    mean = np.empty(feature_count)
    per_action = features[0].size > state_count + 1  # otherwise a state's own features cancel
    row_count = 0
    for state in states:
        q_jacobian[:] = 0
        mean[:] = 0
        for action in range(action_count):
            pair = state * action_count + action
            gradient = q_jacobian[action]
            for entry in range(transitions[0][pair], transitions[0][pair + 1]):
                next_gradient = value_jacobian[transitions[1][entry]]
                probability = discount * transitions[2][entry]
                for column in range(feature_count):
                    gradient[column] += probability * next_gradient[column]
            if per_action:
                for entry in range(features[0][pair], features[0][pair + 1]):
                    gradient[features[1][entry]] += features[2][entry]
            probability = policy[state, action]
            for column in range(feature_count):
                mean[column] += probability * gradient[column]
        for action in range(action_count):
            if coefficients[state, action] > 0:
                factor = np.sqrt(coefficients[state, action])
                gradient = q_jacobian[action]
                row = output[row_count]
                for column in range(feature_count):
                    row[column] = factor * (gradient[column] - mean[column])
                row_count += 1
    return row_count
