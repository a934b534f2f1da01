"""The uncertainty of an estimate, as the fields of a fit."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import get_clusters
from irl_agents.inference.covariance import CovarianceEstimators, compute_matrix_root
from irl_agents.inference.estimation import Estimate
from irl_agents.inference.identification import DIRECTION_TOLERANCE, Identification
from irl_agents.inference.sampling import calibrate_normal_approximation
from irl_agents.io.labels import format_truncated_list
from irl_agents.likelihood.choice_sets import NO_CHOICE
from irl_agents.solvers.blas_limits import limit_blas_threads

MAX_FEATURES = 2048
COVARIANCE_TYPES = ("robust", "information", "outer_product", "cluster", "bootstrap")
# Returns the weights (R, K) that were fitted to resamples of the clusters (N,).
Resampler = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Errors:
    """The fields of a ``SoftFit`` that have these names, and ``model_root``.

    ``model_root`` is a matrix square root of the model-based covariance.
    """

    covariance: np.ndarray
    standard_errors: np.ndarray
    degrees_of_freedom: float
    design_effects: np.ndarray
    parameters: int
    error_method: str
    from_level: np.ndarray
    model_root: np.ndarray


_ERROR_FIELDS = tuple(name for name in _Errors.__annotations__ if name != "model_root")
_IDENTIFICATION_FIELDS = {
    "unidentified": "unidentified_directions",
    "separating": "separating_mask",
    "unmet": "unobserved_mask",
}
UNCERTAINTY_FIELDS = (*_ERROR_FIELDS, *_IDENTIFICATION_FIELDS, "draw_scale")


class Uncertainty:
    """Computes each of the ``UNCERTAINTY_FIELDS`` on first use.

    Args:
        estimate: The maximum of the objective.
        demos: The demonstrations, which define the clusters.
        covariance_type: One of the ``COVARIANCE_TYPES``.
        resample: Needed for the bootstrap.
    """

    def __init__(
        self,
        estimate: Estimate,
        demos: Demonstrations,
        covariance_type: str = "robust",
        resample: Resampler | None = None,
    ) -> None:
        self._estimate = estimate.copy_without_caches()
        self._demos = demos
        self._covariance_type = covariance_type
        self._resample = resample

    @limit_blas_threads
    def compute_field(self, name: str) -> object:
        if name in _IDENTIFICATION_FIELDS:
            return getattr(self._identification, _IDENTIFICATION_FIELDS[name])
        if name in _ERROR_FIELDS:
            return getattr(self._errors, name)
        return self._draw_scale

    def report_problems(self, feature_names: Sequence[str]) -> None:
        """Raise now if the covariance type does not apply, and warn of weights that diverge."""
        if self._covariance_type != "robust":
            self.compute_field("covariance")
        unpenalized_mask = self._estimate.free_mask & (self._estimate.prior.precisions == 0)
        if not (unpenalized_mask.any() and self._identification.excluded_mask.any()):
            return
        divergent_indices = np.flatnonzero(unpenalized_mask & self._identification.separating_mask).tolist()
        if divergent_indices:
            names = format_truncated_list([feature_names[index] for index in divergent_indices])
            warnings.warn(
                f"The choices are separated by {names}: "
                "the likelihood increases without bound on the weight, so only its sign is meaningful. "
                'The default l2="auto" gives a finite weight.',
                stacklevel=5,
            )

    @cached_property
    def _identification(self) -> Identification:
        return Identification(self._estimate)

    @cached_property
    def _draw_scale(self) -> float:
        return calibrate_normal_approximation(self._estimate, self._errors.model_root)

    @cached_property
    def _errors(self) -> _Errors:
        identification = self._identification
        free_mask = identification.free_mask
        scales = identification.feature_scales
        estimators = CovarianceEstimators(identification)
        scaled_covariance, degrees_of_freedom, method = self._estimate_covariance(estimators)

        # If weights are identified only up to a constant reward shift, report errors net of that shift.
        shift, relative_mask = identification.find_reward_shift()
        projection = shift * relative_mask / (shift[relative_mask] @ shift[relative_mask] or 1)

        def remove_shift(matrix: np.ndarray) -> np.ndarray:
            matrix = matrix - np.outer(shift, projection @ matrix)
            return (matrix - np.outer(matrix @ projection, shift)) / np.outer(scales, scales)

        covariance = np.zeros((free_mask.size, free_mask.size))
        covariance[np.ix_(free_mask, free_mask)] = remove_shift(scaled_covariance)
        variances = covariance.diagonal()[free_mask].clip(0)
        model_variances = remove_shift(estimators.bread).diagonal()
        design_effects = np.divide(
            variances, model_variances, out=np.ones(scales.size), where=model_variances > 0
        )
        identified_mask = np.linalg.norm(identification.unidentified_basis, axis=1) < DIRECTION_TOLERANCE
        identified_mask = relative_mask | (identified_mask & ~identification.unobserved_mask[free_mask])
        model_root = np.zeros((free_mask.size, scales.size))
        model_root[free_mask] = (
            compute_matrix_root(estimators.model_based + estimators.prior_bias) / scales[:, None]
        )
        return _Errors(
            covariance=(covariance + covariance.T) / 2,
            standard_errors=identification.expand_values(
                np.where(identified_mask, np.sqrt(variances), np.inf), 0.0
            ),
            degrees_of_freedom=float(degrees_of_freedom),
            design_effects=identification.expand_values(design_effects.clip(1), 1.0),
            parameters=scales.size - identification.null_basis.shape[1],
            error_method=method,
            from_level=identification.expand_values(relative_mask, False),
            model_root=model_root,
        )

    def _estimate_covariance(self, estimators: CovarianceEstimators) -> tuple[np.ndarray, float, str]:
        """Return the covariance of the scaled free weights, its degrees of freedom and its description."""
        covariance_type = self._covariance_type
        if covariance_type == "information":
            return estimators.invert_information(), np.inf, "from the Fisher information"
        if covariance_type == "outer_product":
            return estimators.invert_outer_product(), np.inf, "from the outer product of the scores"

        estimate = self._estimate
        episode_clusters, unit = get_clusters(self._demos)
        labels = episode_clusters[self._demos.episode_indices]
        observed_clusters = np.unique(
            labels[(estimate.solution.choice_sets.chosen != NO_CHOICE) & (estimate.row_weights > 0)]
        )
        cluster_count = observed_clusters.size
        clusters = np.searchsorted(observed_clusters, labels).clip(max=cluster_count - 1)
        if cluster_count < 2 and covariance_type != "robust":
            raise ValueError(
                f"errors={covariance_type!r} needs at least two episodes or performers; got {cluster_count}."
            )
        memberships = np.zeros(labels.max() + 1)  # in a mixture, a cluster belongs to a component in part
        np.maximum.at(memberships, labels, estimate.row_weights)
        member_count = round(memberships[observed_clusters].sum())
        noun = "cluster" if member_count == 1 else "clusters"
        description = f"by {unit}, {member_count:,} {noun}"
        if covariance_type == "cluster":
            return (
                estimators.compute_cluster_sandwich(clusters),
                cluster_count - 1,
                f"clustered {description}",
            )

        dynamics_error = estimate.solution.compute_dynamics_error(estimate.evaluation.policy_counts)
        attenuation = (
            estimators.compute_attenuation(dynamics_error.spurious_information) if dynamics_error else 0
        )
        if covariance_type == "bootstrap" and self._resample:
            weights = self._resample(clusters)[:, estimate.free_mask] * self._identification.feature_scales
            covariance = (
                cluster_count / (cluster_count - 1) * np.atleast_2d(np.cov(weights.T)) + estimators.prior_bias
            )
            return (
                covariance + attenuation,
                cluster_count - 1,
                f"from {len(weights)} bootstrap resamples {description}",
            )

        covariance, degrees_of_freedom, effective_count = estimators.compute_robust_sandwich(clusters)
        method = f"robust, clustered {description}"
        if effective_count < 2:
            method = f"from the observed information, which comes from 1 {unit}"
        if dynamics_error:
            covariance = covariance + estimators.propagate_noise(dynamics_error.gradient_covariance)
            method += ", with the uncertainty of the estimated dynamics"
        return covariance + attenuation, degrees_of_freedom, method
