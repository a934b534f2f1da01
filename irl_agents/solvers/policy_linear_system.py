"""The linear system ``x = rhs + discount * P @ x``, where ``P`` is a policy's transition matrix."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from irl_agents.solvers import backward_induction, kernels
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_agents.solvers.dynamics import Dynamics, get_csr_arrays
from irl_agents.solvers.layouts import BandedLayout, CsrLayout, PackedLayout
from irl_agents.solvers.multifrontal_numeric import MultifrontalLU
from irl_agents.solvers.multifrontal_symbolic import build_assembly_tree
from irl_agents.solvers.parallel import map_in_threads
from irl_agents.solvers.sparse_lu import DenseLU, SparseLU

ROUNDING_ERROR = 4 * np.finfo(float).eps
MAX_DIRECTIONS = 8  # search directions that the iterative solver orthogonalizes against
TRANSPOSED_COST_RATIO = 8  # relative cost per column, because a transposed solve is not blocked
MAX_CALL_COST = 2e8  # nanoseconds per compiled call, which Ctrl-C cannot interrupt

Factorization = SparseLU | DenseLU | MultifrontalLU


class PolicyLinearSystem:
    """The linear system of a policy. ``P`` is ``matrix[rows]``, so a deterministic policy needs no copy.

    Solving it gives values, and solving its transpose gives occupancies. An iterative solver is used until
    its cumulative cost reaches that of an LU factorization. An acyclic model is solved by substitution.
    ``sign`` is -1 if ``matrix`` is transposed, which negates the offsets of its diagonals.
    """

    def __init__(self, dynamics: Dynamics, matrix: sparse.csr_array, rows: np.ndarray, sign: int = 1) -> None:
        self.dynamics = dynamics
        self.matrix = matrix
        self.rows = rows
        self._csr = dynamics.csr if matrix is dynamics.matrix else get_csr_arrays(matrix)
        self._sign = sign
        self._factors: Factorization | None = None
        self._cumulative_cost = 0.0
        mean_row_length = dynamics.mean_row_length if matrix is dynamics.matrix else matrix.nnz / rows.size
        self._iteration_cost = 30_000 + rows.size * (8 + 2 * mean_row_length)

    @classmethod
    def from_policy(cls, dynamics: Dynamics, policy: np.ndarray) -> "PolicyLinearSystem":
        """Create the system for actions (S,) or action probabilities (S, A)."""
        if policy.ndim == 1:
            return cls(dynamics, dynamics.matrix, dynamics.first_rows + policy.astype(np.uint32))
        return cls.from_matrix(dynamics, dynamics.average_transitions(policy))

    @classmethod
    def from_matrix(cls, dynamics: Dynamics, matrix: sparse.csr_array, sign: int = 1) -> "PolicyLinearSystem":
        return cls(dynamics, matrix, np.arange(dynamics.n_states, dtype=np.uint32), sign)

    def get_transition_matrix(self) -> sparse.csr_array:
        return self.matrix if self.matrix.shape[0] == self.rows.size else self.matrix[self.rows]

    def clear_caches(self) -> None:
        """Discard the factors and the transpose. Call this after modifying ``rows``."""
        self._factors = None
        self._cumulative_cost = 0.0
        vars(self).pop("_transpose", None)

    @cached_property
    def layout(self) -> BandedLayout | PackedLayout | CsrLayout:
        dynamics = self.dynamics
        arguments = self._csr, dynamics.n_states, dynamics.discount
        if dynamics.band_offsets.size:
            return BandedLayout(*arguments, self._sign * dynamics.band_offsets)
        if self.matrix is dynamics.matrix and dynamics.packed_width:
            return PackedLayout(*arguments, dynamics.packed_width)
        return CsrLayout(*arguments)

    def run_sweeps(self, rhs: np.ndarray, sweep_count: int, tolerance: float = 0.0) -> np.ndarray:
        """Return the discounted sum of ``rhs`` over ``sweep_count + 1`` steps, to float32 precision."""
        return self.layout.run_sweeps(self.rows, rhs, sweep_count, tolerance)

    def compute_next_values(self, values: np.ndarray) -> np.ndarray:
        """Return ``discount * P @ values``."""
        return kernels.multiply_add_rows(
            self._csr, self.rows, self.dynamics.discount, np.zeros(values.size), values
        )

    def solve(self, rhs: np.ndarray, *, transposed: bool = False, accuracy: float = 1e-12) -> np.ndarray:
        """Solve for ``rhs`` of shape (S,) or (S, K), to a relative residual of ``accuracy``."""
        columns = rhs.reshape(rhs.shape[0], -1)
        if self.dynamics.acyclic:
            return self._solve_acyclic(np.array(columns, float, order="C"), transposed).reshape(rhs.shape)
        solutions = [] if self._factors else self._solve_iteratively(columns, transposed, accuracy)
        remaining_count = columns.shape[1] - len(solutions)
        if remaining_count:
            solutions.append(self.get_factors().solve(columns[:, -remaining_count:], transposed))
        return (solutions[0] if len(solutions) == 1 else np.column_stack(solutions)).reshape(rhs.shape)

    def project_solution(
        self, projection: sparse.csr_array, rhs: sparse.csr_array, accuracy: float = 1e-12
    ) -> np.ndarray:
        """Return ``projection @ solve(rhs)``, in blocks of columns to avoid a dense (S, K) array."""
        n_states, n_columns = rhs.shape
        if TRANSPOSED_COST_RATIO * projection.shape[0] < n_columns:  # one transposed solve per row is cheaper
            block_size = max(2**22 // n_states, 1)
            blocks = (
                projection[start : start + block_size].T.toarray()
                for start in range(0, projection.shape[0], block_size)
            )
            return np.vstack(
                [self.solve(block, transposed=True, accuracy=accuracy).T @ rhs for block in blocks]
            )
        return np.hstack(
            [
                projection @ self.solve(block.toarray(), accuracy=accuracy)
                for _, block in self._iterate_blocks(rhs)
            ]
        )

    def solve_all(self, rhs: sparse.csr_array, accuracy: float = 1e-12) -> np.ndarray:
        """Solve for a sparse ``rhs`` (S, K), using little memory beyond that of the dense result."""
        if self.dynamics.acyclic:
            return self._solve_acyclic(rhs.toarray(), transposed=False)
        if self.dynamics.has_fill_in and self._should_factorize(rhs.shape[1]):
            jobs: list[Any] = [self.get_factors, rhs.toarray]
            factors, dense_rhs = map_in_threads(lambda job: job(), jobs)
            if isinstance(factors, MultifrontalLU):
                return factors.solve_in_place(dense_rhs)
        blocks = list(self._iterate_blocks(rhs))
        if len(blocks) == 1:
            return np.ascontiguousarray(self.solve(rhs.toarray(), accuracy=accuracy))
        result = np.empty(rhs.shape)
        for column_slice, block in blocks:
            result[:, column_slice] = self.solve(block.toarray(), accuracy=accuracy)
        return result

    def estimate_solve_cost(self, n_columns: int) -> float:
        """Estimate the nanoseconds to solve for ``n_columns`` right-hand sides, including factorization."""
        if self.dynamics.acyclic:
            return self._iteration_cost * (1 + n_columns / 8)
        return min(
            self.dynamics.factorization_cost * (1 + n_columns / 64), n_columns * self._min_iterative_cost
        )

    def get_factors(self) -> Factorization:
        if self._factors is None:
            self._factors = self._compute_factors()
        return self._factors

    def _compute_factors(self) -> Factorization:
        dynamics = self.dynamics
        n_states = self.rows.size
        if n_states <= DenseLU.MAX_STATES:
            return DenseLU(self._csr, self.rows, dynamics.discount)
        if dynamics.has_fill_in:
            transitions = self.get_transition_matrix()
            # All policies that use most of the model's transitions share one symbolic analysis.
            if 2 * transitions.nnz > dynamics.adjacency.nnz:
                probabilities = dynamics.average_transitions(
                    np.ones(n_states), get_csr_arrays(transitions)
                ).data
                return MultifrontalLU(dynamics.assembly_tree, probabilities, dynamics.discount)
        try:
            return SparseLU(self._csr, self.rows, dynamics.discount)
        except MemoryError:  # SuperLU's memory sizes are 32-bit integers
            transitions = self.get_transition_matrix()
            return MultifrontalLU(build_assembly_tree(transitions), transitions.data, dynamics.discount)

    def _should_factorize(self, n_columns: int) -> bool:
        return (
            not self.dynamics.acyclic
            and n_columns * self._min_iterative_cost > self.dynamics.factorization_cost
        )

    def _iterate_blocks(self, rhs: sparse.csr_array) -> Iterator[tuple[slice, sparse.csr_array]]:
        """Yield the slice and the columns of each block of ``rhs`` that is solved together."""
        n_states, n_columns = rhs.shape
        if self._should_factorize(n_columns):
            self.get_factors()
        block_size = max(2**22 // n_states, 16 if self._factors or self.dynamics.acyclic else 1)
        for start in range(0, n_columns, block_size):
            column_slice = slice(start, start + block_size)
            yield column_slice, rhs if n_columns <= block_size else rhs[:, column_slice]

    def _solve_iteratively(self, rhs: np.ndarray, transposed: bool, accuracy: float) -> list[np.ndarray]:
        """Solve the leading columns iteratively while that is cheaper than factorizing, and return them."""
        solutions: list[np.ndarray] = []
        # A tighter tolerance needs more iterations.
        min_cost = self._min_iterative_cost * (9 - np.log10(max(accuracy, ROUNDING_ERROR))) / 12
        for batch in (rhs.T[:1], rhs.T[1:]):  # the first column tests whether iterating is cheaper
            remaining_count = rhs.shape[1] - len(solutions)
            if not remaining_count:
                break
            max_cost = (self.dynamics.factorization_cost - self._cumulative_cost) / remaining_count
            if max_cost <= min_cost:
                break
            system = self._transpose if transposed else self
            if len(batch) > 1:
                system.run_sweeps(np.zeros(self.rows.size), 0)  # fill the layout before threads share it
            solve_column = partial(system._solve_column, accuracy=accuracy, max_cost=max_cost)
            for column, cost in limit_blas_threads(map_in_threads)(solve_column, list(batch)):
                self._cumulative_cost += cost
                if column is None:
                    return solutions
                solutions.append(column)
        return solutions

    def _solve_acyclic(self, rhs: np.ndarray, transposed: bool) -> np.ndarray:
        propagate = (
            backward_induction.propagate_forward if transposed else backward_induction.propagate_backward
        )
        propagate(self._csr, self.rows, self.dynamics.backward_order, self.dynamics.discount, rhs)
        return rhs

    def _solve_column(
        self, rhs: np.ndarray, accuracy: float, max_cost: float
    ) -> tuple[np.ndarray | None, float]:
        """Solve by the truncated generalized conjugate residual method, preconditioned by sweeps.

        Sweeps remove the fast modes. The few slow modes, one per nearly closed set of states, would each need
        ``1 / (1 - discount)`` sweeps; orthogonalizing the search directions removes them directly.

        Returns:
            The solution, or None on breakdown or if the cost exceeds ``max_cost``, and the cost incurred.
        """
        from scipy.linalg.blas import daxpy

        rhs_scale = np.abs(rhs).max()
        solution = np.zeros(rhs.size)
        if rhs_scale == 0:
            return solution, 0.0
        rhs = rhs / rhs_scale
        residual = rhs
        overhead = self._iteration_cost
        sweep_count = self._initial_sweep_count
        cost = 0.0
        residual_norm = 1.0
        directions: list[tuple[np.ndarray, np.ndarray, float]] = []
        # Without terminal states, the slowest mode is the constant vector, which the inverse of the system
        # scales by 1 / (1 - discount). It is deflated explicitly.
        has_constant_mode = self._sign > 0 and not self.dynamics.episodic and self.dynamics.discount < 1
        constant_gain = 1 / (1 - self.dynamics.discount) if has_constant_mode else 0
        if constant_gain:
            solution += constant_gain * rhs.mean()
            residual = rhs - self._multiply_system(solution)
            residual_norm = np.abs(residual).max()
        while residual_norm > max(accuracy, ROUNDING_ERROR * np.abs(solution).max()):
            cost += overhead + sweep_count * self.layout.cost
            if cost > max_cost:
                return None, cost
            direction = self.run_sweeps(residual, sweep_count)
            product = self._multiply_system(direction)
            if constant_gain:
                mean = product.mean()
                direction -= mean * constant_gain
                product -= mean
            for old_direction, old_product, old_squared_norm in directions:
                coefficient = product @ old_product / old_squared_norm
                daxpy(old_direction, direction, a=-coefficient)
                daxpy(old_product, product, a=-coefficient)
            squared_norm = product @ product
            if not squared_norm > 0:
                return None, cost
            directions = [*directions[1 - MAX_DIRECTIONS :], (direction, product, squared_norm)]
            daxpy(direction, solution, a=residual @ product / squared_norm)
            if constant_gain:
                solution += constant_gain * residual.mean()
            residual = rhs - self._multiply_system(solution)
            previous_norm = residual_norm
            residual_norm = np.abs(residual).max()
            if residual_norm > previous_norm / 4:
                if residual_norm < 16 * ROUNDING_ERROR * np.abs(solution).max():
                    break
                sweep_count = int(min(1.5 * sweep_count + 1, max(MAX_CALL_COST / self.layout.cost, 200)))
        return solution * rhs_scale, cost

    def _multiply_system(self, vector: np.ndarray) -> np.ndarray:
        """Return ``(I - discount * P) @ vector``."""
        return kernels.multiply_add_rows(self._csr, self.rows, -self.dynamics.discount, vector, vector)

    @cached_property
    def _transpose(self) -> "PolicyLinearSystem":
        return PolicyLinearSystem.from_matrix(self.dynamics, self.get_transition_matrix().T.tocsr(), sign=-1)

    @property
    def _initial_sweep_count(self) -> int:
        return int(min(max(3 * self._iteration_cost / self.layout.cost, 1), 100))

    @property
    def _min_iterative_cost(self) -> float:
        return 4 * (self._iteration_cost + self._initial_sweep_count * self.layout.cost)
