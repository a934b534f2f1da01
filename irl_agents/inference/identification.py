"""The combinations of weights that the data do not identify."""

from functools import cached_property

import numpy as np
from scipy import linalg

from irl_agents.inference.estimation import Estimate
from irl_agents.likelihood.terms import WEIGHTS

MIN_EXPECTED_COUNT = 1e-5  # an unchosen option with a lower expected count is excluded by the fit
MIN_INFORMATION = 10.0  # about a scaled weight, for a feature that never occurs to count as identified
DIRECTION_TOLERANCE = 1e-4  # a smaller component of a unit vector counts as zero
SCORE_TOLERANCE = 1e-6  # relative


class Identification:
    """The identification analysis of an estimate.

    Bases are orthonormal columns over the free weights, each multiplied by its feature's scale.
    """

    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate
        self.free_mask = estimate.free_mask
        self.choice_sets = estimate.solution.choice_sets
        self.feature_scales = estimate.solution.likelihood.feature_scales[self.free_mask]
        self.counts = estimate.evaluation.policy_counts
        self.expected_counts = estimate.solution.compute_expected_counts(self.counts)
        self.excluded_mask = (self.expected_counts < MIN_EXPECTED_COUNT) & (self.counts == 0)

    @cached_property
    def prior_precisions(self) -> np.ndarray:
        """The positive semidefinite curvature of the log-prior, in the scaled free weights."""
        matrix = self.estimate.point.priors[WEIGHTS].compute_curvature().semidefinite
        return matrix[self.free_mask][:, self.free_mask] / np.outer(self.feature_scales, self.feature_scales)

    @cached_property
    def scores(self) -> np.ndarray:
        """Shape (C, free weights). They are zero in the choice sets that have no weight."""
        scores = self.estimate.solution.compute_scores()[:, self.free_mask] / self.feature_scales
        scores[self.choice_sets.sum_within_sets(self.estimate.evaluation.term.counts) == 0] = 0
        return scores

    @cached_property
    def null_basis(self) -> np.ndarray:
        """The directions that change no probability in any demonstrated choice set."""
        return _compute_null_space(self.scores)

    @cached_property
    def divergent_basis(self) -> np.ndarray:
        """The directions without a prior that change nothing but the probabilities of excluded options."""
        penalized_mask = self.estimate.prior.precisions[self.free_mask] > 0
        if penalized_mask.all():
            return np.empty((penalized_mask.size, 0))
        included_mask = ~self.excluded_mask
        uniform = included_mask / self.choice_sets.sum_within_sets(included_mask.astype(float)).clip(1)
        contrasts = self.choice_sets.center_within_sets(self.scores.copy(), uniform)[included_mask]
        return _compute_null_space(np.vstack([contrasts, np.eye(penalized_mask.size)[penalized_mask]]))

    @cached_property
    def unidentified_basis(self) -> np.ndarray:
        """The span of ``null_basis`` and ``divergent_basis``."""
        if not self.divergent_basis.size:
            return self.null_basis
        return linalg.orth(np.hstack([self.null_basis, self.divergent_basis]), rcond=DIRECTION_TOLERANCE)

    @cached_property
    def separating_mask(self) -> np.ndarray:
        """Shape (K,), the weights whose maximum likelihood estimate is infinite."""
        starts = self.choice_sets.bounds[:-1]
        maxima = np.maximum.reduceat(self.scores, starts)
        minima = np.minimum.reduceat(self.scores, starts)
        rounding = SCORE_TOLERANCE * np.abs(self.scores).max(axis=0).clip(1)
        chosen_mask = self.estimate.evaluation.term.counts > 0
        chosen_scores = self.scores[chosen_mask]
        chosen_sets = self.choice_sets.set_indices[chosen_mask]
        monotone_mask = (chosen_scores >= maxima[chosen_sets] - rounding).all(axis=0)
        monotone_mask |= (chosen_scores <= minima[chosen_sets] + rounding).all(axis=0)
        monotone_mask &= (maxima - minima > 10 * rounding).any(axis=0)
        divergence = (self.unidentified_basis**2).sum(axis=1) - (self.null_basis**2).sum(axis=1)
        return self.expand_values(monotone_mask | (divergence > DIRECTION_TOLERANCE), False)

    @cached_property
    def unobserved_mask(self) -> np.ndarray:
        """Shape (K,), the features that no chosen option has, unless anticipating them affects choices."""
        absent_mask = self.estimate.solution.likelihood.sum_absolute_features(self.counts) == 0
        return absent_mask & self.expand_values(
            self.expected_counts @ self.scores**2 < MIN_INFORMATION, False
        )

    @cached_property
    def unidentified_directions(self) -> np.ndarray:
        """Shape (M, K), ``unidentified_basis`` in the features' own units."""
        directions = np.zeros((self.unidentified_basis.shape[1], self.free_mask.size))
        directions[:, self.free_mask] = reduce_to_echelon_form(self.unidentified_basis.T, self.feature_scales)
        return directions

    def find_reward_shift(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the scaled direction that adds a constant to every value, and a mask of free weights.

        The mask selects the largest set of weights that shift equally and whose differences are identified.
        """
        shift = self.estimate.solution.likelihood.compute_shift_weights()
        is_feasible = not shift[~self.free_mask].any()  # the shift must leave the fixed weights unchanged
        shift = shift[self.free_mask] * is_feasible
        relative_shift = shift / (np.abs(shift).max(initial=0) or 1)
        candidates = np.flatnonzero(
            (np.abs(relative_shift) > SCORE_TOLERANCE) & ~self.unobserved_mask[self.free_mask]
        )
        scaled_shift = shift * self.feature_scales
        mask = np.zeros(shift.size, bool)
        if candidates.size > 1:
            # A random unidentified direction moves two weights equally only if all such directions do.
            random_direction = self.unidentified_basis @ np.random.default_rng(0).normal(
                size=self.unidentified_basis.shape[1]
            )
            relative_changes = (
                random_direction[candidates] / scaled_shift[candidates] * np.abs(scaled_shift).max()
            )
            groups = _label_equal_values(relative_shift[candidates]) * candidates.size
            groups += _label_equal_values(relative_changes)
            labels, sizes = np.unique(groups, return_counts=True)
            mask[candidates] = (groups == labels[sizes.argmax()]) & (sizes.max() > 1)
        return scaled_shift, mask

    def expand_values(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        """Return ``values`` of the free weights as an array (K,), with ``fill_value`` for fixed weights."""
        expanded = np.full(self.free_mask.size, fill_value)
        expanded[self.free_mask] = values
        return expanded


def reduce_to_echelon_form(directions: np.ndarray, feature_scales: np.ndarray) -> np.ndarray:
    """Return unscaled rows with the span of orthonormal ``directions``, each with its own pivot weight."""
    if not len(directions):
        return directions
    tie_breaker = 1 - DIRECTION_TOLERANCE * np.linspace(0, 1, feature_scales.size)  # prefers earlier features
    pivots = np.sort(linalg.qr(directions * tie_breaker, mode="r", pivoting=True)[1][: len(directions)])
    rows = np.linalg.solve(directions[:, pivots], directions)
    rows = np.where(np.abs(rows) > SCORE_TOLERANCE, rows, 0) / feature_scales
    return rows / rows[np.arange(len(rows)), pivots][:, None]


def _label_equal_values(values: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    labels = np.empty(values.size, int)
    labels[order] = np.append(0, np.cumsum(np.diff(values[order]) > DIRECTION_TOLERANCE))
    return labels


def _compute_null_space(scores: np.ndarray) -> np.ndarray:
    """Return a basis of the null space of ``scores``, by a pivoted Cholesky factorization.

    Rows are normalized, so that an outlier does not dominate the rank tolerance.
    """
    rows = scores / np.abs(scores).max(axis=1, keepdims=True, initial=1)
    gram = rows.T @ rows
    tolerance = SCORE_TOLERANCE**2 * gram.diagonal().max(initial=1)
    if not (gram.diagonal() > tolerance).any():
        return np.eye(len(gram))
    factor, order, rank, _ = linalg.lapack.dpstrf(gram, tol=tolerance)
    basis = np.empty((len(gram), len(gram) - rank))
    basis[order[:rank] - 1] = -linalg.solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    basis[order[rank:] - 1] = np.eye(len(gram) - rank)
    return np.linalg.qr(basis)[0]
