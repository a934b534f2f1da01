"""Expectation maximization over several rewards, for any latent model that assigns rows to rewards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from irl_agents.inference.estimation import ROUNDING_TOLERANCE, Callback, Estimate, Maximizer
from irl_agents.inference.model_selection import estimate_weights
from irl_agents.solvers.blas_limits import limit_blas_threads

TRIAL_ITERATIONS = 30  # for every start, before the best one continues
CONVERGENCE_TOLERANCE = 1e-5  # nats per decision in one iteration
MIN_PARALLEL_WORK = 1e6  # rows times rewards times starts


class LatentModel(Protocol):
    """A model of each row's latent reward. ``log_emissions`` (N, n) are the choices' log-probabilities."""

    @property
    def warmup_iterations(self) -> int:
        """The iterations during which some of its parameters are constrained."""

    @property
    def log_prior(self) -> float: ...

    def update_parameters(self, log_emissions: np.ndarray, iteration: int) -> tuple[np.ndarray, float, Self]:
        """Return the responsibilities (N, n), the log-likelihood, and the model after its M-step."""

    def create_sampler(self, log_emissions: np.ndarray) -> Callable[[np.random.Generator], np.ndarray]:
        """Return a function that draws each row's reward (N,) from the posterior."""


Latent = TypeVar("Latent", bound=LatentModel)


@dataclass(frozen=True)
class EMState(Generic[Latent]):
    """An EM iterate. ``responsibilities`` (N, n) and both objectives are evaluated at its parameters."""

    estimates: Sequence[Estimate]
    latent: Latent
    responsibilities: np.ndarray
    log_likelihood: float = -np.inf
    log_posterior: float = -np.inf
    history: list[dict[str, float]] = field(default_factory=list)
    converged: bool = False
    planner_calls: int = 0

    @property
    def log_emissions(self) -> np.ndarray:
        return _compute_log_emissions(self.estimates)


def run_restarts(
    starts: Sequence[EMState[Latent]], max_iterations: int, workers: int, callback: Callback | None
) -> EMState[Latent]:
    """Run each start briefly and the best one to convergence. The result does not depend on ``workers``."""
    if len(starts) > 1:
        import joblib

        use_processes = starts[0].responsibilities.size * len(starts) > MIN_PARALLEL_WORK
        trials = (
            joblib.delayed(_run_trial)(start, min(max_iterations, TRIAL_ITERATIONS)) for start in starts
        )
        starts = joblib.Parallel(workers if use_processes else 1)(trials)
    best = max(starts, key=lambda start: start.log_posterior)
    return run_em(
        replace(best, planner_calls=sum(start.planner_calls for start in starts)), max_iterations, callback
    )


def select_objectives(state: EMState[Latent]) -> EMState[Latent]:
    """Fit each component to its own rows as ``max_causal_entropy`` would, which selects its objective.

    The components are interchangeable until the rows are assigned, so only now can each one have its own
    terminal hypothesis and lapse term. A component without rows keeps its prior.
    """
    estimates = []
    planner_calls = state.planner_calls
    for estimate, row_weights in zip(state.estimates, state.responsibilities.T, strict=True):
        if replace(estimate, row_weights=row_weights).evaluation.term.counts.any():
            maximizer = Maximizer()
            estimate = estimate_weights(
                estimate.solution.likelihood, row_weights, maximizer, tolerance=ROUNDING_TOLERANCE
            )
            planner_calls += maximizer.planner_calls
        estimates.append(estimate)
    return replace(
        state, estimates=estimates, log_posterior=-np.inf, converged=False, planner_calls=planner_calls
    )


def run_em(state: EMState[Latent], max_iterations: int, callback: Callback | None = None) -> EMState[Latent]:
    """Run generalized EM, in which each M-step is one Newton step for each reward."""
    latent = state.latent
    tolerance = CONVERGENCE_TOLERANCE * state.responsibilities.sum()
    while not state.converged and len(state.history) < max_iterations:
        maximizers = [Maximizer(max_iterations=2) for _ in state.estimates]
        estimates = [
            maximizer.maximize(replace(estimate, row_weights=row_weights), tolerance=0)
            for maximizer, estimate, row_weights in zip(
                maximizers, state.estimates, state.responsibilities.T, strict=True
            )
        ]
        iteration = len(state.history) + 1
        responsibilities, log_likelihood, updated_latent = latent.update_parameters(
            _compute_log_emissions(estimates), iteration
        )
        log_priors = [estimate.point.value - estimate.point.log_likelihood for estimate in estimates]
        log_posterior = log_likelihood + sum(log_priors) + latent.log_prior
        row = {"iteration": iteration, "log_likelihood": log_likelihood}
        state = EMState(
            estimates,
            latent,
            responsibilities,
            log_likelihood,
            log_posterior,
            [*state.history, row],
            converged=bool(abs(log_posterior - state.log_posterior) < tolerance)
            and iteration > latent.warmup_iterations,
            planner_calls=state.planner_calls + sum(maximizer.planner_calls for maximizer in maximizers),
        )
        latent = updated_latent
        if callback:
            callback(row)
    return state


def _compute_log_emissions(estimates: Sequence[Estimate]) -> np.ndarray:
    return np.column_stack([estimate.compute_row_log_probabilities() for estimate in estimates])


@limit_blas_threads
def _run_trial(start: EMState[Latent], max_iterations: int) -> EMState[Latent]:
    state = run_em(start, max_iterations)
    return replace(state, estimates=[estimate.copy_without_caches() for estimate in state.estimates])
