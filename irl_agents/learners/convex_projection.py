"""Projection onto the convex hull of the policies' feature expectations (Valko et al. 2012, Eq. 2)."""

import numpy as np

from irl_agents.learners.nnls import IncrementalNNLS


class ConvexHullProjection:
    """The projection of ``target`` (K,) onto the convex hull of points that are added incrementally.

    Non-negative least squares on the points' offsets from the target, with a row of ones appended, gives
    the exact mixing weights up to normalization.

    Attributes:
        mixing_weights: One for each point. They are non-negative and sum to 1.
        residual: Shape (K,), the target minus its projection, which is also the max-margin direction.
    """

    def __init__(self, target: np.ndarray) -> None:
        self.target = target
        self.points: list[np.ndarray] = []
        self.mixing_weights = np.empty(0)
        self.residual = target
        self._nnls = IncrementalNNLS(np.append(np.zeros(target.size), 1))
        self._point_columns: list[int] = []
        self._offset_scale = 1.0

    @property
    def margin(self) -> float:
        return float(np.linalg.norm(self.residual))

    def add_point(self, point: np.ndarray) -> None:
        offset = point - self.target
        if not self.points:
            self._offset_scale = float(np.linalg.norm(offset)) or 1
        self.points.append(point)
        self._point_columns.append(self._nnls.coefficients.size)
        self._add_columns(np.append(offset / self._offset_scale, 1)[None])

    def add_rays(self, rays: np.ndarray) -> None:
        """Add the recession directions ``rays`` (R, K) to the hull, which must already have a point."""
        self._add_columns(np.column_stack([rays, np.zeros(len(rays))]))

    def _add_columns(self, columns: np.ndarray) -> None:
        self._nnls.add_columns(columns)
        coefficients = self._nnls.coefficients[self._point_columns]
        self.mixing_weights = coefficients / coefficients.sum()
        self.residual = self._nnls.residual[:-1] * (self._offset_scale / coefficients.sum())
