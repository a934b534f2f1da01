"""Covariance estimators, from the scores and the observed Hessian."""

from functools import cached_property

import numpy as np
from scipy import linalg

from irl_agents.inference.identification import SCORE_TOLERANCE, Identification
from irl_agents.likelihood.terms import LAPSE_LOG_ODDS

MAX_DEVIATION = 10.0  # a larger scaled weight adds no information on the variance of the others
MAX_SPURIOUS_FRACTION = 0.9  # of the information along any direction


class CovarianceEstimators:
    """Covariances of the free weights, each multiplied by its feature's scale.

    H is the observed negative Hessian of the log-likelihood, P that of the log-prior, and B = (H + P)^-1.
    An estimated lapse rate is a nuisance parameter, which is eliminated from H and from the scores.
    """

    def __init__(self, identification: Identification) -> None:
        self._identification = identification
        self._estimate = identification.estimate
        self._evaluation = self._estimate.evaluation
        self._precisions = identification.prior_precisions
        counts = self._evaluation.term.counts
        self._counts = counts
        probabilities = np.exp(self._evaluation.log_probabilities)
        self._expected_counts = identification.choice_sets.sum_within_sets(counts) * probabilities
        self._probabilities = probabilities
        self._hessian, self._scores = self._eliminate_lapse_rate()
        try:
            self._bread_root = self._compute_inverse_root(self._hessian)
        except linalg.LinAlgError:  # the estimate is not at a maximum, so the Fisher information replaces H
            self._hessian = self._sum_outer_scores(self._expected_counts)
            self._bread_root = self._information_root

    @cached_property
    def bread(self) -> np.ndarray:
        return self._bread_root @ self._bread_root.T

    @cached_property
    def prior_bias(self) -> np.ndarray:
        """The expected squared bias that the prior causes, which is B P B if the weights follow the prior.

        If they are more dispersed, MacKay's (1992) empirical Bayes estimate of their variance is used.
        """
        estimate = self._estimate
        ordinary_weights = (estimate.weights * (estimate.prior.locations == 0))[estimate.free_mask]
        deviations = (ordinary_weights * self._identification.feature_scales).clip(
            -MAX_DEVIATION, MAX_DEVIATION
        )
        variance = deviations @ deviations / max(np.vdot(self.bread, self._hessian), 1)
        precisions = self._precisions.diagonal()
        excess = np.diag(precisions * (precisions * variance - 1).clip(0))
        return self.bread @ (self._precisions + excess) @ self.bread

    @cached_property
    def model_based(self) -> np.ndarray:
        """B H B, the sampling covariance if the model is correct."""
        return self.bread @ self._hessian @ self.bread

    def invert_information(self) -> np.ndarray:
        """Return (Fisher information + P)^-1."""
        return self._information_root @ self._information_root.T

    def invert_outer_product(self) -> np.ndarray:
        """Return the estimator of Berndt, Hall, Hall and Hausman (1974), with P added before inverting."""
        outer_product = self._sum_outer_scores(self._counts)
        root = self._information_root
        eigenvalues = np.linalg.eigvalsh(root.T @ (outer_product + self._precisions) @ root)
        if np.count_nonzero(eigenvalues <= SCORE_TOLERANCE) > self._identification.divergent_basis.shape[1]:
            raise ValueError(
                "The outer product of the scores is singular: too few different options were chosen. "
                "Use the default errors."
            )
        root = self._compute_inverse_root(outer_product)
        return root @ root.T

    def compute_cluster_sandwich(self, clusters: np.ndarray) -> np.ndarray:
        """Return the estimator of Liang and Zeger (1986) times G / (G - 1). ``clusters`` has shape (N,)."""
        cluster_count = clusters.max() + 1
        return (
            cluster_count
            / (cluster_count - 1)
            * self._compute_sandwich(clusters, np.full(cluster_count, 1 / cluster_count))
            + self.prior_bias
        )

    def compute_robust_sandwich(self, clusters: np.ndarray) -> tuple[np.ndarray, float, int]:
        """Return the sandwich with the correction of Morel, Bokossa and Neerchal (2003).

        Returns:
            The covariance, its Satterthwaite degrees of freedom, and the effective number of clusters
            (Carter, Schnepel and Steigerwald 2017). With fewer than two, the covariance is B.
        """
        choice_sets = self._identification.choice_sets
        whitened_scores = self._scores @ self._bread_root
        option_leverages = choice_sets.sum_within_sets(self._probabilities * (whitened_scores**2).sum(axis=1))
        leverages = choice_sets.count_by_group(clusters, self._estimate.row_weights) @ option_leverages
        if leverages.sum() < SCORE_TOLERANCE:
            return self.bread, np.inf, 0
        fractions = leverages / leverages.sum()
        effective_count = round(1 / (fractions @ fractions))
        if effective_count < 2:
            return self.bread, np.inf, effective_count
        sandwich = effective_count / (effective_count - 1) * self._compute_sandwich(clusters, fractions)
        inverse_bread = self._hessian + self._precisions
        parameter_count = max(np.vdot(self.model_based, inverse_bread), SCORE_TOLERANCE)
        design_effect = max(np.vdot(sandwich, inverse_bread) / parameter_count, SCORE_TOLERANCE)
        correction = (
            parameter_count
            / max(effective_count - parameter_count, 2 * parameter_count)
            * max(design_effect, 1)
        )
        degrees_of_freedom = (effective_count - 1) * (1 + correction / design_effect) ** 2
        return sandwich + correction * self.model_based + self.prior_bias, degrees_of_freedom, effective_count

    def propagate_noise(self, gradient_covariance: np.ndarray) -> np.ndarray:
        """Return the effect of further noise in the gradient (Murphy and Topel 1985). It has shape (K, K)."""
        return self.bread @ self._scale_matrix(gradient_covariance) @ self.bread

    def compute_attenuation(self, spurious_information: np.ndarray) -> np.ndarray:
        """Return the squared bias toward zero that ``spurious_information`` (K, K) causes.

        Along a direction in which it is a fraction f of the information, the weight is scaled by 1 - f.
        """
        scaled_information = self._scale_matrix(spurious_information)
        root = self._information_root
        fractions, eigenvectors = np.linalg.eigh(root.T @ scaled_information @ root)
        axes = root @ eigenvectors
        weights = self._estimate.weights[self._estimate.free_mask] * self._identification.feature_scales
        bias = axes @ (axes.T @ scaled_information @ weights / (1 - fractions.clip(0, MAX_SPURIOUS_FRACTION)))
        return np.outer(bias, bias)

    def _compute_sandwich(self, clusters: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """Return the sandwich, after subtracting ``fractions`` (G,) of the total score from the clusters."""
        counts = self._identification.choice_sets.count_by_group(clusters, self._estimate.row_weights)
        cluster_scores = counts @ self._scores
        influences = (cluster_scores - np.outer(fractions, cluster_scores.sum(axis=0))) @ self.bread
        return influences.T @ influences

    def _eliminate_lapse_rate(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the Schur complement of the lapse rate in H, and the corresponding efficient scores."""
        evaluation = self._evaluation
        if np.isfinite(evaluation.curvature_cost):
            joint_hessian = evaluation.compute_curvature().exact
        else:
            joint_hessian = np.array(
                [
                    evaluation.multiply_curvature(unit_vector)
                    for unit_vector in np.eye(evaluation.gradient.size)
                ]
            )
        free_mask = self._estimate.free_mask
        hessian = self._scale_matrix(joint_hessian[: free_mask.size, : free_mask.size])
        joint_scores = evaluation.convert_scores(self._identification.scores)
        scores = joint_scores[:, : len(hessian)]
        if self._estimate.estimates_lapse_rate:
            prior = self._estimate.point.priors[LAPSE_LOG_ODDS]
            lapse_curvature = joint_hessian[-1, -1] + prior.compute_curvature().exact.item()
            mixed_curvature = joint_hessian[-1, :-1][free_mask] / self._identification.feature_scales
            hessian = hessian - np.outer(mixed_curvature, mixed_curvature) / lapse_curvature
            scores = scores - np.outer(joint_scores[:, -1], mixed_curvature) / lapse_curvature
        return hessian, scores

    @cached_property
    def _information_root(self) -> np.ndarray:
        return self._compute_inverse_root(self._sum_outer_scores(self._expected_counts))

    def _sum_outer_scores(self, counts: np.ndarray) -> np.ndarray:
        rows = self._scores * np.sqrt(counts)[:, None]
        return rows.T @ rows

    def _scale_matrix(self, matrix: np.ndarray) -> np.ndarray:
        free_mask = self._estimate.free_mask
        scales = self._identification.feature_scales
        return matrix[free_mask][:, free_mask] / np.outer(scales, scales)

    def _compute_inverse_root(self, information: np.ndarray) -> np.ndarray:
        """Return R with ``R @ R.T`` the inverse of ``information`` + P, off the divergent directions."""
        divergent_basis = self._identification.divergent_basis
        system = information + self._precisions + divergent_basis @ divergent_basis.T
        if not system.size:
            return system
        system[np.diag_indices_from(system)] *= 1 + SCORE_TOLERANCE**2
        root = linalg.solve_triangular(linalg.cholesky(system), np.eye(len(system)))
        return root - divergent_basis @ (divergent_basis.T @ root)


def compute_matrix_root(covariance: np.ndarray) -> np.ndarray:
    """Return R with ``R @ R.T`` = ``covariance``, which may be singular and badly scaled."""
    deviations = np.sqrt(covariance.diagonal().clip(0))
    scales = np.where(deviations > 0, deviations, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    return deviations[:, None] * (eigenvectors * np.sqrt(eigenvalues.clip(0))) @ eigenvectors.T
