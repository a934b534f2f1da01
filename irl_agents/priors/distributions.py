"""Prior log-densities."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import betaln, expit, log_expit

from irl_agents.optimize.objective import Curvature, Evaluation


@dataclass(eq=False)
class PriorEvaluation(Evaluation):
    """A log-density whose negative Hessian is a diagonal plus the sparse matrix ``coupling``."""

    value: float
    derivatives: np.ndarray
    diagonals: Curvature
    coupling: sparse.csr_array

    @property
    def gradient(self) -> np.ndarray:
        return self.derivatives

    def compute_curvature(self) -> Curvature:
        coupling = self.coupling.toarray()
        return Curvature(*(coupling + np.diag(diagonal) for diagonal in self.diagonals))

    def multiply_curvature(self, vector: np.ndarray) -> np.ndarray:
        return self.diagonals.exact * vector + self.coupling @ vector


@dataclass(frozen=True, eq=False)
class WeightPrior:
    """Independent Student-t densities, times a multivariate normal one. It is not normalized.

    Attributes:
        locations: Shape (K,), the mode.
        precisions: Shape (K,), the inverse squared scale of each Student-t density. Zero makes it flat.
        tail_indices: Shape (K,), their inverse degrees of freedom. Zero makes a density normal.
        precision_matrix: Shape (K, K), that of the multivariate normal factor. It may be singular.
    """

    locations: np.ndarray
    precisions: np.ndarray
    tail_indices: np.ndarray
    precision_matrix: sparse.csr_array

    def evaluate(self, values: np.ndarray) -> PriorEvaluation:
        deviations = values - self.locations
        squares = self.precisions * deviations**2
        tails = self.tail_indices
        ratios = tails * squares
        penalties = np.divide(np.log1p(ratios), tails, out=squares, where=tails > 0)
        # The precisions of the normal densities that have the same gradient, as in reweighted least squares.
        precisions = self.precisions * (1 + tails) / (1 + ratios)
        normal_gradient = -(self.precision_matrix @ deviations)
        return PriorEvaluation(
            float(normal_gradient @ deviations - (1 + tails) @ penalties) / 2,
            normal_gradient - precisions * deviations,
            Curvature(precisions * (1 - ratios) / (1 + ratios), precisions),
            self.precision_matrix,
        )


@dataclass(frozen=True)
class LogitBeta:
    """The normalized density of the log-odds of a probability that is Beta(``alpha``, ``beta``)."""

    alpha: float
    beta: float

    def evaluate(self, values: np.ndarray) -> PriorEvaluation:
        densities = self.alpha * log_expit(values) + self.beta * log_expit(-values)
        total = self.alpha + self.beta
        curvature = total * expit(values) * expit(-values)
        return PriorEvaluation(
            float(np.sum(densities - betaln(self.alpha, self.beta))),
            self.alpha - total * expit(values),
            Curvature(curvature, curvature),
            sparse.csr_array((values.size, values.size)),
        )
