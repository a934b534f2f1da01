"""Posterior draws of the weights, where a normal approximation is not adequate."""

from dataclasses import replace

import numpy as np

from irl_agents.inference.estimation import Estimate
from irl_agents.likelihood.terms import WEIGHTS
from irl_agents.optimize.objective import ObjectiveEvaluation
from irl_agents.solvers.blas_limits import limit_blas_threads

PILOT_PAIRS = 4
MAX_HALVINGS = 12
WARMUP_ITERATIONS = 60
LEAPFROG_STEPS = 8
TARGET_ACCEPTANCE = 0.8
MAX_CHAIN_LENGTH = 1000  # more draws repeat states of the chain


def calibrate_normal_approximation(estimate: Estimate, covariance_factor: np.ndarray) -> float:
    """Return the largest factor in 1, 1/2, 1/4, ... on the standard deviations that gives plausible draws.

    Antithetic pilot draws lie two standard deviations from the mode. They are plausible if the log-posterior
    falls there by at most twice what the unscaled normal approximation predicts.

    Args:
        estimate: The posterior mode.
        covariance_factor: Shape (K, M), a matrix square root of the model-based covariance of the weights.
    """
    dimension = covariance_factor.shape[1]
    offsets = np.random.default_rng(0).choice([-2.0, 2.0], (PILOT_PAIRS, dimension)) @ covariance_factor.T
    predicted_loss = 2.0 * dimension
    for scale in 0.5 ** np.arange(MAX_HALVINGS):
        remaining_loss = 2 * PILOT_PAIRS * 2 * predicted_loss
        for offset in (*offsets, *-offsets):
            point = _evaluate_weights(estimate.point, estimate.weights + scale * offset)
            remaining_loss -= np.inf if point is None else estimate.point.value - point.value
            if remaining_loss < 0:
                break
        else:
            break
    return float(scale)


@limit_blas_threads
def sample_posterior(
    estimate: Estimate, covariance_factor: np.ndarray, step_size: float, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw weights (count, K) by Hamiltonian Monte Carlo (Neal 2011), given the lapse rate.

    Args:
        estimate: The posterior mode, where the chain starts.
        covariance_factor: Shape (K, M), a matrix square root of the inverse mass matrix. The chain stays in
            its column space.
        step_size: The initial leapfrog step size, which is adapted during the warmup.
        count: The number of draws.
        rng: The random number generator.
    """
    current = replace(estimate, estimates_lapse_rate=False).point
    step_sizes = [step_size]
    for iteration in range(WARMUP_ITERATIONS):
        current, acceptance = _apply_transition(current, covariance_factor, step_sizes[-1], rng)
        learning_rate = (1 + iteration / LEAPFROG_STEPS) ** -0.5
        step_sizes.append(step_sizes[-1] * np.exp(learning_rate * (acceptance - TARGET_ACCEPTANCE)))
    step_size = float(np.median(step_sizes[WARMUP_ITERATIONS // 2 :]))
    chain = []
    for _ in range(min(count, MAX_CHAIN_LENGTH)):
        current = _apply_transition(current, covariance_factor, step_size, rng)[0]
        chain.append(current.parameters[WEIGHTS])
    return np.resize(rng.permutation(chain), (count, len(covariance_factor)))


def _apply_transition(
    start: ObjectiveEvaluation, covariance_factor: np.ndarray, max_step_size: float, rng: np.random.Generator
) -> tuple[ObjectiveEvaluation, float]:
    """Return the chain's next state, and the Metropolis acceptance probability of the leapfrog trajectory."""
    step_size = max_step_size * rng.uniform(0.5, 1)
    momentum = rng.standard_normal(covariance_factor.shape[1:])

    def compute_impulse(point: ObjectiveEvaluation) -> np.ndarray:
        gradient = point.terms[0].gradient[: len(covariance_factor)] + point.priors[WEIGHTS].gradient
        return step_size / 2 * (gradient @ covariance_factor)

    initial_energy = momentum @ momentum / 2 - start.value
    point = start
    for _ in range(LEAPFROG_STEPS):
        momentum = momentum + compute_impulse(point)
        next_point = _evaluate_weights(
            point, point.parameters[WEIGHTS] + step_size * (covariance_factor @ momentum)
        )
        if next_point is None:
            return start, 0.0
        point = next_point
        momentum = momentum + compute_impulse(point)
        acceptance = float(np.exp(min(initial_energy - momentum @ momentum / 2 + point.value, 0)))
        if acceptance == 0:  # the trajectory has diverged
            break
    is_accepted = rng.random() < acceptance
    return (point if is_accepted else start), acceptance


def _evaluate_weights(point: ObjectiveEvaluation, weights: np.ndarray) -> ObjectiveEvaluation | None:
    return point.objective.evaluate({**point.parameters, WEIGHTS: weights}, point.terms)
