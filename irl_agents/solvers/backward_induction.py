"""Backward induction, which solves an acyclic model exactly in one pass over the states.

``order`` is a reverse topological order: each state comes after all of its successors.
"""

import numpy as np

from irl_agents.solvers.kernels import Csr, compute_sparse_dot
from irl_envs.compiled import compile_kernel

UNVISITED = 0
ON_STACK = 1
FINISHED = 2


@compile_kernel
def find_backward_order(matrix: Csr, n_states: int) -> np.ndarray:
    """Return a reverse topological order by depth-first search, or an empty array if there is a cycle."""
    indptr, indices, _ = matrix
    n_actions = (indptr.size - 1) // n_states
    order = np.empty(n_states, np.uint32)
    stack = np.empty(n_states, np.uint32)
    status = np.zeros(n_states, np.uint8)
    next_entries = indptr[:-1:n_actions].copy()
    finished_count = 0
    for root in range(n_states - 1, -1, -1):  # models usually index their states in time order
        stack[0] = root
        depth = int(status[root] == UNVISITED)
        while depth:
            state = stack[depth - 1]
            status[state] = ON_STACK
            if next_entries[state] == indptr[(state + 1) * n_actions]:
                status[state] = FINISHED
                order[finished_count] = state
                depth = depth - 1
                finished_count = finished_count + 1
                continue
            next_state = indices[next_entries[state]]
            next_entries[state] += 1
            if status[next_state] == ON_STACK:
                return order[:0]
            if status[next_state] == UNVISITED:
                stack[depth] = next_state
                depth += 1
    return order


@compile_kernel
def compute_optimal_values(
    matrix: Csr, order: np.ndarray, rewards: np.ndarray, discount: float
) -> np.ndarray:
    """Return ``V(s) = max_a r(s, a) + discount * E V(s')`` for ``rewards`` of shape (S, A)."""
    indptr, indices, data = matrix
    values = np.zeros(order.size)
    n_actions = rewards.shape[1]
    for state in order:
        max_q = -np.inf
        for action in range(n_actions):
            row = state * n_actions + action
            expected_next_value = compute_sparse_dot(indices, data, indptr[row], indptr[row + 1], values)
            max_q = max(max_q, rewards[state, action] + discount * expected_next_value)
        values[state] = max_q
    return values


@compile_kernel
def propagate_backward(
    matrix: Csr, rows: np.ndarray, order: np.ndarray, discount: float, rhs: np.ndarray
) -> None:
    """Solve ``x = rhs + discount * matrix[rows] @ x``, overwriting ``rhs`` (S, K) with ``x``."""
    indptr, indices, data = matrix
    total = np.empty(rhs.shape[1])
    for state in order:
        for column in range(total.size):
            total[column] = rhs[state, column]
        for entry in range(indptr[rows[state]], indptr[rows[state] + 1]):
            next_state = indices[entry]
            weight = discount * data[entry]
            for column in range(total.size):
                total[column] += weight * rhs[next_state, column]
        for column in range(total.size):
            rhs[state, column] = total[column]


@compile_kernel
def propagate_forward(
    matrix: Csr, rows: np.ndarray, order: np.ndarray, discount: float, rhs: np.ndarray
) -> None:
    """Solve ``x = rhs + discount * matrix[rows].T @ x``, overwriting ``rhs`` (S, K) with ``x``."""
    indptr, indices, data = matrix
    for state in order[::-1]:
        for entry in range(indptr[rows[state]], indptr[rows[state] + 1]):
            next_state = indices[entry]
            weight = discount * data[entry]
            for column in range(rhs.shape[1]):
                rhs[next_state, column] += weight * rhs[state, column]
