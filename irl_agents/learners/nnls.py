"""Non-negative least squares with incrementally added columns."""

import numpy as np

# A cosine, or a length relative to its operands, of at most this size is treated as rounding error.
ZERO_TOLERANCE = 1e-12


class IncrementalNNLS:
    """The non-negative ``coefficients`` whose combination of the columns is closest to ``target``.

    This is the active-set method of Lawson and Hanson. It stores the QR factors of the columns in use, so
    a new column costs one update, whereas SciPy's solver would restart.
    """

    def __init__(self, target: np.ndarray) -> None:
        self.target = target
        self.residual = target
        self.coefficients = np.empty(0)
        self._norms = np.empty(0)
        self._columns = np.empty((0, target.size))  # unit norm, with spare capacity
        self._passive_indices = np.empty(0, int)
        self._q = np.empty((target.size, 0))
        self._r = np.empty((0, 0))

    def add_columns(self, columns: np.ndarray) -> None:
        """Add each row of ``columns`` as a new column, and update the solution. No row may be zero."""
        norms = np.linalg.norm(columns, axis=1)
        previous_count = self.coefficients.size
        column_count = previous_count + len(columns)
        if column_count > len(self._columns):
            self._columns = np.vstack(
                [self._columns[:previous_count], np.empty((column_count, self.target.size))]
            )
        self._columns[previous_count:column_count] = columns / norms[:, None]
        self.coefficients = np.append(self.coefficients, np.zeros(len(columns)))
        self._norms = np.append(self._norms, norms)
        for _ in range(3 * column_count):  # without a limit, rounding error could swap two columns forever
            correlations = self._columns[:column_count] @ self.residual
            correlations[self._passive_indices] = 0
            distance = np.linalg.norm(self.residual)
            best_column = int(correlations.argmax())
            is_optimal = correlations[best_column] <= ZERO_TOLERANCE * distance
            if is_optimal or distance <= 1e-14 * np.linalg.norm(self.target):
                return
            self._add_passive_column(best_column)
            self._update_coefficients()

    def _decompose_vector(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates of ``vector`` in the basis Q, and its component orthogonal to Q."""
        coordinates = vector @ self._q
        remainder = vector - self._q @ coordinates
        correction = remainder @ self._q
        return coordinates + correction, remainder - self._q @ correction

    def _add_passive_column(self, column: int) -> None:
        coordinates, remainder = self._decompose_vector(self._columns[column])
        norm = np.linalg.norm(remainder)
        r = np.zeros((coordinates.size + 1, coordinates.size + 1), order="F")
        r[:-1, :-1] = self._r
        r[:-1, -1] = coordinates
        r[-1, -1] = norm
        self._q = np.vstack([self._q.T, remainder / norm]).T
        self._r = r
        self._passive_indices = np.append(self._passive_indices, column)

    def _update_coefficients(self) -> None:
        """Step toward the least-squares solution, and drop each column whose coefficient reaches zero."""
        from scipy.linalg import qr_delete
        from scipy.linalg.blas import dtrsv

        while True:
            coordinates, self.residual = self._decompose_vector(self.target)
            unconstrained = dtrsv(self._r, coordinates) / self._norms[self._passive_indices]
            current = self.coefficients[self._passive_indices]
            negative_indices = np.flatnonzero(unconstrained < 0)
            if not negative_indices.size:
                self.coefficients[self._passive_indices] = unconstrained
                return
            step_sizes = current[negative_indices] / (current - unconstrained)[negative_indices]
            dropped_index = negative_indices[step_sizes.argmin()]
            remaining_count = current.size - 1
            self.coefficients[self._passive_indices] = np.maximum(
                current + step_sizes.min() * (unconstrained - current), 0
            )
            self.coefficients[self._passive_indices[dropped_index]] = 0
            q, r = qr_delete(
                self._q, self._r, dropped_index, which="col", overwrite_qr=True, check_finite=False
            )
            self._passive_indices = np.delete(self._passive_indices, dropped_index)
            self._q = q[:, :remaining_count]
            self._r = r[:remaining_count]
