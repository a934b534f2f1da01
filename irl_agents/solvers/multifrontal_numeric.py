"""Multifrontal LU factorization of ``I - discount * P``, for matrices that share a sparsity pattern.

SuperLU recomputes its ordering for each matrix and solves one right-hand side at a time. Here the ordering is
reused, and nearly all arithmetic is in dense matrix products. For a frontal matrix ``[[A, B], [C, D]]``, the
factors are ``upper = A^-1 [I, -B]`` and ``lower = -C A^-1``. The Schur complement ``D - C A^-1 B`` is added
to the parent front.
"""

from functools import partial

import numpy as np
from numba.typed import List

from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_agents.solvers.multifrontal_symbolic import ROOT_GROUP, SUBTREE_GROUP_COUNT, AssemblyTree
from irl_agents.solvers.parallel import map_in_threads
from irl_envs.compiled import compile_kernel

RHS_BLOCK_SIZE = 32  # right-hand sides solved together


class MultifrontalLU:
    """The factors of ``I - discount * P``, where ``probabilities`` is the CSR data array of ``P``."""

    @limit_blas_threads
    def __init__(self, tree: AssemblyTree, probabilities: np.ndarray, discount: float) -> None:
        self._tree = tuple(tree)
        self._factors = np.empty(tree.factor_offsets[-1])
        updates = _create_empty_matrices(tree.pivot_counts.size)
        factorize_group = partial(
            _factorize_group, self._tree, -discount * probabilities, self._factors, updates
        )
        if not (
            all(map_in_threads(factorize_group, range(SUBTREE_GROUP_COUNT))) and factorize_group(ROOT_GROUP)
        ):
            raise RuntimeError("Factor is exactly singular")  # the same error as SuperLU

    def solve(self, rhs: np.ndarray, transposed: bool) -> np.ndarray:
        return self.solve_in_place(np.array(rhs, float, order="C"), transposed)

    @limit_blas_threads
    def solve_in_place(self, rhs: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Overwrite ``rhs`` (S, K) with the solution, and return it."""
        map_in_threads(
            lambda first_column: _solve_block(self._tree, self._factors, rhs, first_column, transposed),
            range(0, rhs.shape[1], RHS_BLOCK_SIZE),
        )
        return rhs


@compile_kernel
def _create_empty_matrices(count: int) -> List:
    matrices = List()
    for _ in range(count):
        matrices.append(np.empty((0, 0)))
    return matrices


@compile_kernel
def _factorize_group(
    tree: tuple[np.ndarray, ...], data: np.ndarray, factors: np.ndarray, updates: List, group: int
) -> bool:
    """Write the factors of the fronts in one ``group`` to ``factors``. Return False if singular."""
    (
        states,
        state_offsets,
        pivot_counts,
        first_children,
        next_siblings,
        entries,
        entry_offsets,
        factor_offsets,
        groups,
    ) = tree
    local_indices = np.empty(pivot_counts.sum(), np.uint32)
    empty_matrix = np.empty((0, 0))
    child_indices = np.empty_like(local_indices)
    for front in np.flatnonzero(groups == group):
        pivot_count = pivot_counts[front]
        size = state_offsets[front + 1] - state_offsets[front]
        frontal_matrix = np.zeros((size, size))
        for local_index in range(size):
            local_indices[states[state_offsets[front] + local_index]] = local_index
            frontal_matrix[local_index, local_index] = local_index < pivot_count
        for entry in range(entry_offsets[front], entry_offsets[front + 1]):
            row = local_indices[entries[0, entry]]
            column = local_indices[entries[1, entry]]
            frontal_matrix[row, column] += data[entries[2, entry]]
        child = first_children[front]
        while child >= 0:
            boundary_size = state_offsets[child + 1] - state_offsets[child] - pivot_counts[child]
            for index in range(boundary_size):
                child_indices[index] = local_indices[states[state_offsets[child + 1] - boundary_size + index]]
            _extend_add(updates[child], child_indices[:boundary_size], frontal_matrix)
            updates[child] = empty_matrix
            child = next_siblings[child]
        storage = factors[factor_offsets[front] : factor_offsets[front + 1]]
        if not _eliminate_pivots(frontal_matrix, pivot_count, storage):
            return False
        updates[front] = frontal_matrix
    return True


@compile_kernel
def _extend_add(child: np.ndarray, indices: np.ndarray, frontal_matrix: np.ndarray) -> None:
    """Add the Schur complement in the trailing block of ``child`` to ``frontal_matrix`` at ``indices``."""
    pivot_count = np.uint64(len(child) - indices.size)
    for row in range(np.uint64(indices.size)):
        index = indices[row]
        for column in range(np.uint64(indices.size)):
            frontal_matrix[index, indices[column]] += child[pivot_count + row, pivot_count + column]


@compile_kernel
def _eliminate_pivots(frontal_matrix: np.ndarray, pivot_count: int, storage: np.ndarray) -> bool:
    """Eliminate ``pivot_count`` states, writing the factors to ``storage``. Return False if singular.

    Gauss-Jordan elimination without pivoting keeps structural zeros exact.
    """
    size = len(frontal_matrix)
    upper, lower = _split_factors(storage, pivot_count, size)
    for row in range(size):
        if row < pivot_count:
            for column in range(size):
                upper[row, column] = (
                    frontal_matrix[row, column] if column < pivot_count else -frontal_matrix[row, column]
                )
        else:
            for column in range(pivot_count):
                lower[row - pivot_count, column] = frontal_matrix[row, column]
    pivot_row = np.empty(size)
    for pivot in range(pivot_count):
        if upper[pivot, pivot] == 0:
            return False
        scale = 1 / upper[pivot, pivot]
        upper[pivot, pivot] = 1
        for column in range(size):
            upper[pivot, column] = pivot_row[column] = upper[pivot, column] * scale
        for row in range(pivot_count):
            multiplier = upper[row, pivot]
            if row != pivot and multiplier != 0:
                upper[row, pivot] = 0
                for column in range(size):
                    upper[row, column] -= multiplier * pivot_row[column]
    product = np.dot(lower, upper)
    boundary_start = np.uint64(pivot_count)
    for row in range(np.uint64(size - pivot_count)):
        for column in range(pivot_count):
            lower[row, column] = -product[row, column]
        for column in range(boundary_start, np.uint64(size)):
            frontal_matrix[boundary_start + row, column] += product[row, column]
    return True


@compile_kernel
def _split_factors(storage: np.ndarray, pivot_count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the ``upper`` and ``lower`` factors of one front."""
    upper = storage[: pivot_count * size].reshape(pivot_count, size)
    lower = storage[pivot_count * size :].reshape(size - pivot_count, pivot_count)
    return upper, lower


@compile_kernel
def _solve_block(
    tree: tuple[np.ndarray, ...], factors: np.ndarray, rhs: np.ndarray, first_column: int, transposed: bool
) -> None:
    """Solve one block of columns in place, by a forward and a backward pass over the fronts."""
    states, state_offsets, pivot_counts, _, _, _, _, factor_offsets, _ = tree
    n_columns = min(RHS_BLOCK_SIZE, rhs.shape[1] - first_column)
    offset = np.uint64(first_column)
    inputs = np.empty((np.diff(state_offsets).max(), n_columns))
    outputs = np.empty_like(inputs)
    for step in range(2 * pivot_counts.size):
        is_forward = step < pivot_counts.size
        front = step if is_forward else 2 * pivot_counts.size - 1 - step
        front_states = states[state_offsets[front] : state_offsets[front + 1]]
        pivot_count = pivot_counts[front]
        upper, lower = _split_factors(
            factors[factor_offsets[front] : factor_offsets[front + 1]], pivot_count, front_states.size
        )
        # The upper factor overwrites the rows of the pivot states, whereas the lower factor only accumulates.
        uses_upper = is_forward == transposed
        coupled_states, block = (front_states, upper) if uses_upper else (front_states[pivot_count:], lower)
        pivot_states = front_states[:pivot_count]
        sources = pivot_states if is_forward else coupled_states
        targets = coupled_states if is_forward else pivot_states
        for row, state in enumerate(sources):
            for column in range(np.uint64(n_columns)):
                inputs[row, column] = rhs[state, offset + column]
        if transposed:
            np.dot(block.T, inputs[: sources.size], outputs[: targets.size])
        else:
            np.dot(block, inputs[: sources.size], outputs[: targets.size])
        for row, state in enumerate(targets if coupled_states.size else coupled_states):
            accumulates = not (uses_upper and row < pivot_count)
            for column in range(np.uint64(n_columns)):
                rhs[state, offset + column] = outputs[row, column] + (
                    rhs[state, offset + column] if accumulates else 0
                )
