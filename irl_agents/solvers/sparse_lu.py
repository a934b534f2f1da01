"""Sparse and dense LU factorizations of ``I - discount * P``."""

from functools import cached_property, partial

import numpy as np
from scipy import sparse

from irl_agents.solvers.kernels import Csr
from irl_agents.solvers.multifrontal_symbolic import get_superlu_options
from irl_envs.compiled import compile_kernel

MIN_BLOCKED_COLUMNS = 12  # right-hand sides from which blocked substitution is faster than SuperLU
MIN_PIVOT = 1e-12  # the sign of a smaller pivot is dominated by rounding error


class SparseLU:
    """The SuperLU factors of ``I - discount * P``, where ``P`` is ``matrix[rows]``."""

    def __init__(self, matrix: Csr, rows: np.ndarray, discount: float) -> None:
        from scipy.sparse.linalg import splu

        indptr = matrix[0]
        n_states = rows.size
        nonzero_count = n_states + int((indptr[rows + 1] - indptr[rows]).sum())
        values = np.empty(nonzero_count)
        row_indices = np.empty(nonzero_count, np.int32)
        column_offsets = np.zeros(n_states + 2, np.int32)
        _build_csc_system(matrix, rows, discount, values, row_indices, column_offsets)
        system = sparse.csc_array((values, row_indices, column_offsets[:-1]), shape=(n_states, n_states))
        self._lu = splu(system, **get_superlu_options(system))

    def solve(self, rhs: np.ndarray, transposed: bool) -> np.ndarray:
        """Solve for ``rhs`` (S, K). SuperLU solves column by column, so large K uses a blocked kernel."""
        if transposed or rhs.shape[1] < MIN_BLOCKED_COLUMNS:
            return self._lu.solve(rhs, "T" if transposed else "N")
        permuted = np.empty(rhs.shape)
        permuted[self._lu.perm_r] = rhs
        self.solve_permuted(permuted)
        return permuted[self.permutation]

    @cached_property
    def permutation(self) -> np.ndarray:
        """The row index (S,) of each state in the factors."""
        return self._lu.perm_c.copy()

    @property
    def series_converges(self) -> bool:
        """Whether the Neumann series of ``discount * P`` converges, that is, all pivots are positive."""
        if not np.array_equal(self._lu.perm_r, self.permutation):
            return False
        *_, pivots = self._triangular_factors[1]
        return bool((pivots > MIN_PIVOT).all())

    def solve_permuted(self, rhs: np.ndarray, transposed: bool = False) -> None:
        """Solve in place for ``rhs`` (S, K), in which state ``s`` has row ``permutation[s]``."""
        for triangle, step in zip(
            self._transposed_factors if transposed else self._triangular_factors, (1, -1), strict=True
        ):
            indptr, indices, data, diagonal = triangle
            _solve_triangular(indptr, indices, data, diagonal, step, rhs)

    @cached_property
    def _triangular_factors(self) -> list[tuple[np.ndarray, ...]]:
        return list(map(_unpack_triangle, (self._lu.L, self._lu.U)))

    @cached_property
    def _transposed_factors(self) -> list[tuple[np.ndarray, ...]]:
        return list(map(_unpack_triangle, (self._lu.U.tocsr(), self._lu.L.tocsr())))


class DenseLU:
    """The LAPACK factors of the same system, for models so small that SuperLU's setup would dominate."""

    MAX_STATES = 150

    def __init__(self, matrix: Csr, rows: np.ndarray, discount: float) -> None:
        from scipy.linalg.lapack import dgetrf, dgetrs

        system = np.eye(rows.size)
        _subtract_rows(matrix, rows, discount, system)
        # The transpose is column diagonally dominant, so LAPACK swaps no rows and the rounding error of a
        # large value does not spread to unrelated states.
        factors, pivots, is_singular = dgetrf(system.T, overwrite_a=True)
        if is_singular:
            raise RuntimeError("Factor is exactly singular")  # the same error as SuperLU
        self._solve = partial(dgetrs, factors, pivots)

    def solve(self, rhs: np.ndarray, transposed: bool) -> np.ndarray:
        return self._solve(rhs, trans=not transposed)[0]


@compile_kernel
def _subtract_rows(matrix: Csr, rows: np.ndarray, discount: float, system: np.ndarray) -> None:
    indptr, indices, data = matrix
    for state, row in enumerate(rows):
        for entry in range(indptr[row], indptr[row + 1]):
            system[state, indices[entry]] -= discount * data[entry]


def _unpack_triangle(triangle: sparse.sparray) -> tuple[np.ndarray, ...]:
    return triangle.indptr, triangle.indices, triangle.data, triangle.diagonal()


@compile_kernel
def _build_csc_system(
    matrix: Csr,
    rows: np.ndarray,
    discount: float,
    values: np.ndarray,
    row_indices: np.ndarray,
    column_offsets: np.ndarray,
) -> None:
    """Write ``I - discount * matrix[rows]`` in CSC format, possibly with duplicate diagonal entries.

    ``column_offsets`` has one spare element. On small models, SciPy's sparse arithmetic would take longer
    than the factorization.
    """
    indptr, indices, data = matrix
    for state, row in enumerate(rows):
        column_offsets[state + 2] += 1
        for entry in range(indptr[row], indptr[row + 1]):
            column_offsets[indices[entry] + 2] += data[entry] != 0
    column_offsets[:] = np.cumsum(column_offsets)
    next_entries = column_offsets[1:]
    for state, row in enumerate(rows):
        values[next_entries[state]] = 1
        row_indices[next_entries[state]] = state
        next_entries[state] += 1
        for entry in range(indptr[row], indptr[row + 1]):
            if data[entry] != 0:
                column = indices[entry]
                values[next_entries[column]] = -discount * data[entry]
                row_indices[next_entries[column]] = state
                next_entries[column] += 1


@compile_kernel
def _solve_triangular(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    diagonal: np.ndarray,
    step: int,
    rhs: np.ndarray,
) -> None:
    """Solve a CSC triangular system for ``rhs`` (S, K) in place: lower if ``step`` is 1, upper if -1."""
    n_states, n_columns = rhs.shape
    solved_row = np.empty(n_columns)
    for index in range(n_states):
        state = index if step > 0 else n_states - 1 - index
        scale = 1 / diagonal[state]
        nonzero_count = 0
        for column in range(n_columns):
            solved_row[column] = rhs[state, column] * scale
            nonzero_count += solved_row[column] != 0
        if not nonzero_count:  # most rows are zero if the right-hand side is sparse
            continue
        for entry in range(indptr[state], indptr[state + 1]):
            row = np.uint64(indices[entry])
            weight = data[entry]
            for column in range(n_columns):
                rhs[row, column] -= weight * solved_row[column]
        for column in range(n_columns):
            rhs[state, column] = solved_row[column]
