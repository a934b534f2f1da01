"""The cluster bootstrap."""

from dataclasses import replace

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.inference.estimation import ROUNDING_TOLERANCE, Estimate, Maximizer
from irl_agents.models.protocol import ChoiceModel
from irl_agents.models.tabular import get_choice_model
from irl_agents.models.transition_estimation import resample_model
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_envs.sampling import Seed

BATCH_SIZE = 25


def bootstrap_weights(
    model: ChoiceModel,
    demos: Demonstrations,
    estimate: Estimate,
    resample_count: int,
    seed: Seed,
    workers: int,
    clusters: np.ndarray,
) -> np.ndarray:
    """Maximize the objective of ``estimate`` on resampled ``clusters`` (N,), with re-estimated dynamics.

    Returns:
        Weights of shape (resample_count, K), which do not depend on the number of ``workers``.
    """
    import joblib

    generators = np.random.default_rng(seed).spawn(resample_count)
    jobs = (
        joblib.delayed(_refit_batch)(model, demos, estimate, clusters, generators[start : start + BATCH_SIZE])
        for start in range(0, resample_count, BATCH_SIZE)
    )
    return np.vstack(joblib.Parallel(workers)(jobs))


@limit_blas_threads
def _refit_batch(
    model: ChoiceModel,
    demos: Demonstrations,
    estimate: Estimate,
    clusters: np.ndarray,
    generators: list[np.random.Generator],
) -> list[np.ndarray]:
    cluster_count = clusters.max() + 1
    weights = []
    for rng in generators:
        row_weights = rng.multinomial(cluster_count, np.full(cluster_count, 1 / cluster_count))[
            clusters
        ].astype(float)
        likelihood = get_choice_model(resample_model(model, demos, row_weights)).create_likelihood(demos)
        solution = likelihood.solve_feasible(estimate.weights, estimate.free_mask)
        start = replace(estimate, solution=solution, row_weights=row_weights)
        weights.append(Maximizer().maximize(start, ROUNDING_TOLERANCE).weights)
    return weights
