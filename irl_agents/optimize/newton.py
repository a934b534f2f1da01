"""A damped Newton method (Nocedal and Wright, "Numerical Optimization", sections 3.1, 3.4 and 7.1)."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from irl_agents.optimize.objective import Curvature, ObjectiveEvaluation

MIN_DAMPING = 1e-9
DAMPING_FACTOR = 4
ARMIJO_FRACTION = 0.1
EXTRAPOLATION_FRACTION = 0.6  # a quadratic gains half of the linear prediction, an exponential tail 0.63
MAX_EXTRAPOLATED_GAIN = 0.01
MAX_LINE_SEARCH_STEPS = 40
VALUE_ROUNDING_ERROR = 1e-11  # relative
MAX_CHOLESKY_COST = 12  # in Hessian-vector products
CG_TOLERANCE = 0.05
MAX_BLEND_DECREMENT = 1e-4  # relative to the objective
BLEND_FRACTIONS = 0.25 ** np.arange(3, 0, -1)


@dataclass(frozen=True)
class Iterate:
    """One iterate of the optimizer.

    Attributes:
        point: The evaluation of the objective at the iterate.
        decrement: The squared Newton decrement, which estimates twice the remaining gain.
        evaluation_count: The cumulative number of objective evaluations.
    """

    point: ObjectiveEvaluation
    decrement: float
    evaluation_count: int


def iterate_newton(point: ObjectiveEvaluation, tolerance: float, damping: float) -> Iterator[Iterate]:
    """Yield ``point`` and each later iterate, until the decrement is within ``tolerance``.

    The iteration also stops if the line search fails.

    The Levenberg-Marquardt ``damping`` falls after a full step and rises after a shortened one.
    """
    evaluation_count = 0
    while True:
        curvature = _compute_curvature(point)
        step = _compute_step(point, curvature, damping)
        if step @ point.gradient <= tolerance:  # damping and truncation both understate the decrement
            undamped = _compute_step(point, curvature, MIN_DAMPING, CG_TOLERANCE**2)
            if undamped @ point.gradient > tolerance:
                step = undamped
                damping = MIN_DAMPING
        decrement = float(step @ point.gradient)
        yield Iterate(point, decrement, evaluation_count)
        if decrement <= tolerance:
            return
        next_point, step_size, trial_count = _search_line(point, step, decrement)
        if next_point is None:
            return
        if step_size >= 1:
            damping = max(damping / DAMPING_FACTOR, MIN_DAMPING)
        else:
            missing_curvature = decrement / (step @ step) * (1 / step_size - 1)
            damping = max(damping, ARMIJO_FRACTION * missing_curvature)
        point = next_point
        evaluation_count += trial_count


def compute_newton_step(point: ObjectiveEvaluation) -> np.ndarray:
    """Return the undamped step from ``point``."""
    return _compute_step(point, _compute_curvature(point), MIN_DAMPING)


def _compute_curvature(point: ObjectiveEvaluation) -> Curvature | None:
    """Return the negative Hessian, or None if conjugate gradients cost less than forming it."""
    return point.compute_curvature() if point.curvature_cost <= MAX_CHOLESKY_COST else None


def _compute_step(
    point: ObjectiveEvaluation,
    curvature: Curvature | None,
    damping: float,
    cg_tolerance: float = CG_TOLERANCE,
) -> np.ndarray:
    if curvature is None:
        return _solve_conjugate_gradient(point, damping, cg_tolerance)
    with suppress(linalg.LinAlgError):
        return _solve_cholesky(curvature.exact, point.gradient, damping)
    step = _solve_cholesky(curvature.semidefinite, point.gradient, damping)
    # Along a ridge, the approximation overstates the curvature, and steps are as short as those of EM.
    if step @ point.gradient < MAX_BLEND_DECREMENT * abs(point.value):
        for fraction in BLEND_FRACTIONS:
            with suppress(linalg.LinAlgError):
                blend = curvature.exact + fraction * (curvature.semidefinite - curvature.exact)
                return _solve_cholesky(blend, point.gradient, damping)
    return step


def _solve_cholesky(matrix: np.ndarray, gradient: np.ndarray, damping: float) -> np.ndarray:
    system = matrix + np.diag(damping + VALUE_ROUNDING_ERROR * np.abs(matrix.diagonal()))
    factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, gradient, check_finite=False)


def _solve_conjugate_gradient(point: ObjectiveEvaluation, damping: float, tolerance: float) -> np.ndarray:
    """Return a truncated Newton step. Stop at negative curvature, or by Nash and Sofer's test."""
    residual = point.gradient
    direction = residual
    step = np.zeros(residual.size)
    squared_norm = residual @ residual
    total_gain = 0.0
    for iteration in range(1, residual.size + 1):
        product = point.multiply_curvature(direction) + damping * direction
        curvature = direction @ product
        if curvature == 0:
            break
        step_size = squared_norm / abs(curvature)
        step = step + step_size * direction
        gain = step_size * squared_norm
        total_gain += gain
        if curvature < 0 or iteration * gain <= tolerance * total_gain:
            break
        residual = residual - step_size * product
        previous_norm = squared_norm
        squared_norm = residual @ residual
        direction = residual + squared_norm / previous_norm * direction
    return step


def _search_line(
    point: ObjectiveEvaluation, step: np.ndarray, decrement: float
) -> tuple[ObjectiveEvaluation | None, float, int]:
    """Return a point that meets the Armijo condition (or None), its step size and the number of trials."""
    step_size = 1.0
    rounding_error = VALUE_ROUNDING_ERROR * abs(point.value)
    for trial_count in range(1, MAX_LINE_SEARCH_STEPS):  # noqa: B007
        trial = point.apply_step(step_size * step)
        gain = -np.inf if trial is None else trial.value - point.value
        if trial is not None and gain >= ARMIJO_FRACTION * step_size * decrement - rounding_error:
            break
        linear_gain = step_size * decrement
        step_size *= max(linear_gain / (2 * (linear_gain - gain)), ARMIJO_FRACTION)  # a parabola's vertex
    else:
        return None, 0.0, trial_count
    # In an exponential tail, Newton steps have a constant length while the decrement vanishes.
    if step_size == 1 and EXTRAPOLATION_FRACTION * decrement + rounding_error < gain < MAX_EXTRAPOLATED_GAIN:
        while trial_count < MAX_LINE_SEARCH_STEPS:
            extrapolated_trial = trial.apply_step(step_size * step)
            trial_count += 1
            if extrapolated_trial is None or extrapolated_trial.value <= trial.value:
                break
            trial = extrapolated_trial
            step_size *= 2
    return trial, step_size, trial_count
