"""Fits for the components of an EM run, with standard errors that include membership uncertainty."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.inference.estimation import Estimate
from irl_agents.inference.standard_errors import MAX_FEATURES
from irl_agents.learners.mixture.em import EMState, Latent
from irl_agents.results.soft import SoftFit
from irl_envs.mdp import Model

MIN_DRAWS = 30
MIN_UNIT_DRAWS = 2000  # the minimum product of the unit count and the draw count
EMPTY_ROW_WEIGHT = 1e-12  # for a reward without rows, whose errors are then those of the prior
MAX_MISSING_FRACTION = 0.98  # of the information; the draws are too few to resolve more


def create_components(
    learner: str,
    model: Model,
    demos: Demonstrations,
    state: EMState[Latent],
    row_units: np.ndarray,
    rng: np.random.Generator,
) -> list[SoftFit]:
    """Return a fit for each reward of ``state``.

    ``row_units`` (N,) labels the groups of rows whose memberships are mutually independent.
    """
    responsibilities = np.where(state.responsibilities.any(axis=0), state.responsibilities, EMPTY_ROW_WEIGHT)
    estimates = [
        replace(estimate, row_weights=row_weights)
        for estimate, row_weights in zip(state.estimates, responsibilities.T, strict=True)
    ]
    fits = [
        SoftFit.from_estimate(learner, model, demos, estimate, converged=state.converged)
        for estimate in estimates
    ]
    feature_count = estimates[0].weights.size
    if len(fits) * feature_count > MAX_FEATURES:
        return [fit.replace(covariance=None, standard_errors=None) for fit in fits]
    if len(fits) == 1:
        return fits
    added_covariance = _compute_membership_covariance(state, estimates, row_units, rng).reshape(
        len(fits), feature_count, -1, feature_count
    )
    return [
        fit.add_covariance(added_covariance[index, :, index], "uncertain membership")
        for index, fit in enumerate(fits)
    ]


def _compute_membership_covariance(
    state: EMState[Latent], estimates: list[Estimate], row_units: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the additive correction (n K, n K) to the components' stacked sandwich covariances.

    By Louis (1982), the observed information is the complete one less the posterior covariance of the scores.
    If that is a fraction f of it along some direction, the variance is 1 / (1 - f) times that for known
    memberships, whereas a sandwich of scores weighted by the responsibilities gives 1 - f times.
    """
    feature_count = estimates[0].weights.size
    choice_sets = estimates[0].solution.choice_sets
    scores = []
    information_matrices = []
    for estimate in estimates:
        evaluation = estimate.evaluation
        scores.append(evaluation.convert_scores(estimate.solution.compute_scores())[:, :feature_count])
        expected_counts = choice_sets.sum_within_sets(evaluation.term.counts) * np.exp(
            evaluation.log_probabilities
        )
        prior_precisions = estimate.prior.evaluate(estimate.weights).compute_curvature().semidefinite
        information_matrices.append((scores[-1].T * expected_counts) @ scores[-1] + prior_precisions)
    complete_information = linalg.block_diag(*information_matrices)

    sample_components = state.latent.create_sampler(state.log_emissions)
    unit_count = row_units.max() + 1
    draw_count = MIN_DRAWS + MIN_UNIT_DRAWS // max(unit_count, MIN_DRAWS)
    second_moment = np.zeros(complete_information.shape)
    mean = np.zeros((unit_count, len(complete_information)))
    for _ in range(draw_count):
        row_components = sample_components(rng)
        unit_scores = np.hstack(
            [
                choice_sets.count_by_group(row_units, (row_components == index).astype(float))
                @ component_scores
                for index, component_scores in enumerate(scores)
            ]
        )
        second_moment += unit_scores.T @ unit_scores
        mean += unit_scores / draw_count
    fractions, axes = linalg.eigh(
        (second_moment - draw_count * mean.T @ mean) / (draw_count - 1), complete_information
    )
    observed_fractions = 1 - fractions.clip(0, MAX_MISSING_FRACTION)
    return (axes * (1 / observed_fractions - observed_fractions)) @ axes.T
