"""Three storage formats for the transition matrix of one policy, from the fastest to the most general.

``run_sweeps(rows, rhs, sweep_count, tolerance)`` iterates ``x = rhs + discount * matrix[rows] @ x``, starting
from ``x = rhs``. It may stop early once the span of a sweep's changes is below ``tolerance``. ``cost`` is the
estimated time of one sweep in nanoseconds.
"""

from collections import defaultdict
from functools import partial
from threading import get_ident

import numpy as np

from irl_agents.solvers import kernels
from irl_agents.solvers.parallel import run_partitioned

CACHE_LINE_SIZE = 16  # float32 elements
MAX_STATES_IN_CACHE = 2**19  # larger models do not fit in the CPU cache


class BandedLayout:
    """Diagonal (DIA) storage for a banded matrix, such as that of a grid. Its loops vectorize."""

    def __init__(self, matrix: kernels.Csr, n_states: int, discount: float, offsets: np.ndarray) -> None:
        self._matrix = matrix
        self._discount = discount
        self._stored_rows = np.full(n_states, -1, np.int32)
        n_bands = _round_up(offsets.size, kernels.BANDS_PER_PASS)
        bandwidth = int(np.abs(offsets).max())
        self._offsets = np.zeros(n_bands, np.int64)
        self._band_indices = np.zeros(2 * bandwidth + 1, np.uint8)
        self._offsets[: offsets.size] = offsets
        self._band_indices[bandwidth + offsets] = np.arange(offsets.size)
        self._padding = _round_up(bandwidth, CACHE_LINE_SIZE)
        self._bands = _allocate_aligned_rows(n_bands, n_states + 2 * self._padding)
        self._workspaces = defaultdict[int, np.ndarray](
            partial(_allocate_aligned_rows, 3, self._bands.shape[1])
        )
        self.cost = 100 + n_states * n_bands * (0.05 if n_states <= MAX_STATES_IN_CACHE else 0.08)

    def run_sweeps(self, rows: np.ndarray, rhs: np.ndarray, sweep_count: int, tolerance: float) -> np.ndarray:
        arguments = self._matrix, rows, self._discount, self._band_indices, self._bands, self._stored_rows
        run_partitioned(kernels.fill_bands, rows.size, 5 * rows.size, *arguments)
        rhs_scale = float(max(rhs.max(), -rhs.min(), 1e-300))
        correction = np.empty(rows.size)
        # Threads duplicate the work in the overlap of their partitions.
        parallel_fraction = max(1 - sweep_count * self._padding / rows.size, 0)
        run_partitioned(
            self._sweep_partition,
            rows.size,
            parallel_fraction * sweep_count * self.cost,
            rhs,
            rhs_scale,
            sweep_count,
            correction,
        )
        return correction

    def _sweep_partition(
        self,
        rhs: np.ndarray,
        rhs_scale: float,
        sweep_count: int,
        correction: np.ndarray,
        start: int,
        end: int,
    ) -> None:
        workspace = self._workspaces[get_ident()]
        kernels.sweep_bands(
            self._bands,
            self._offsets,
            workspace,
            self._padding,
            rhs,
            rhs_scale,
            sweep_count,
            correction,
            start,
            end,
        )


class PackedLayout:
    """Fixed-width (ELLPACK) storage for rows of similar length, which avoids cache and branch misses."""

    def __init__(self, matrix: kernels.Csr, n_states: int, discount: float, width: int) -> None:
        self._matrix = matrix
        self._discount = discount
        self._stored_rows = np.full(n_states, -1, np.int32)
        self._packed = np.empty((n_states, width), np.uint32), np.empty((n_states, width), np.float32)
        self.cost = 100 + n_states * 0.3 * width

    def run_sweeps(self, rows: np.ndarray, rhs: np.ndarray, sweep_count: int, tolerance: float) -> np.ndarray:
        kernels.pack_rows(self._matrix, rows, self._discount, *self._packed, self._stored_rows)
        return kernels.sweep_packed(*self._packed, rhs, sweep_count, tolerance)


class CsrLayout:
    """A view of the selected rows of a CSR matrix, without a copy."""

    def __init__(self, matrix: kernels.Csr, n_states: int, discount: float) -> None:
        self._matrix = matrix
        self._discount = discount
        indptr, indices, _ = matrix
        self.cost = 100 + n_states * (1 + 0.5 * indices.size / (indptr.size - 1))

    def run_sweeps(self, rows: np.ndarray, rhs: np.ndarray, sweep_count: int, tolerance: float) -> np.ndarray:
        return kernels.sweep_rows(self._matrix, rows, self._discount, rhs, sweep_count)


def _allocate_aligned_rows(row_count: int, row_size: int) -> np.ndarray:
    """Return zeros with rows aligned to cache lines, an odd number of lines apart to avoid set conflicts."""
    stride = _round_up(row_size, 2 * CACHE_LINE_SIZE) + CACHE_LINE_SIZE
    buffer = np.zeros(row_count * stride + CACHE_LINE_SIZE, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % CACHE_LINE_SIZE
    return buffer[start : start + row_count * stride].reshape(row_count, stride)


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple  # ceiling division
