"""The structured large-margin classifier of Klein et al. (2012), section 4.2.

It minimizes ``l2 / 2 |theta|^2 + sum_g frequency_g max(0, max_b margin_gb - theta . difference_gb)``. For
example ``g``, ``difference_gb`` is the feature expectation of the expert's action minus that of the competing
action ``b``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from irl_envs.compiled import compile_kernel

# The settings of the paper's experiments.
SUBGRADIENT_ITERATIONS = 400
SUBGRADIENT_STEP_SIZE = 3.0
SUBGRADIENT_TOLERANCE = 0.038
MAX_ROUNDS = 2000  # default iteration limit of a solver
MAX_RELATIVE_GAP = 1e-6  # bound on duality gap / objective at which dual ascent has converged

# The current weights, metrics for the history, and whether the solver has converged.
Progress = tuple[np.ndarray, dict[str, float], bool]


@dataclass(frozen=True)
class MarginExamples:
    """G training examples, each with B competing actions and J features.

    Attributes:
        feature_differences: Shape (G, B, J), the expert's action minus each competing action.
        margins: Shape (G, B), the required margins. Minus infinity excludes an action.
        frequencies: Shape (G,), the weight of each example.
    """

    feature_differences: np.ndarray
    margins: np.ndarray
    frequencies: np.ndarray

    def compute_violations(self, theta: np.ndarray) -> np.ndarray:
        """Return the margin violations (G, B + 1). The last column, the expert's action, is zero."""
        scores = (self.feature_differences.reshape(-1, theta.size) @ theta).reshape(self.margins.shape)
        return np.column_stack([self.margins - scores, np.zeros(len(scores))])

    def compute_objective(self, theta: np.ndarray, violations: np.ndarray, l2: float) -> float:
        return float(l2 / 2 * theta @ theta + self.frequencies @ violations.max(axis=1))


def iterate_dual_ascent(examples: MarginExamples, l2: float) -> Iterator[Progress]:
    """Yield iterates of dual coordinate ascent, which has converged once the duality gap is small.

    The dual variables of an example distribute its frequency over all actions. A round updates only the
    examples that have a positive gap or lie on the margin, which soon are few.
    """
    example_count, competitor_count, column_count = examples.feature_differences.shape
    duals = np.zeros((example_count, competitor_count + 1))
    theta = np.zeros(column_count)
    duals[:, -1] = examples.frequencies
    for round_index in count():
        violations = examples.compute_violations(theta)
        violation_gaps = violations.max(axis=1, keepdims=True) - np.where(duals > 0, violations, 0)
        gaps = (duals * violation_gaps).sum(axis=1)
        objective = examples.compute_objective(theta, violations, l2)
        gap = float(gaps.sum())
        relative_gap = 1e-9 if round_index < 15 else MAX_RELATIVE_GAP  # degenerate optima converge slowly
        yield theta, {"objective": objective, "gap": gap}, gap <= relative_gap * objective
        active_indices = np.flatnonzero((gaps > 0) | (np.count_nonzero(duals, axis=1) > 1))
        max_passes = int(
            np.clip(5e7 / (active_indices.size * competitor_count * (column_count + 20)), 1, 100_000)
        )
        # Near-duplicate examples can make the gap of one pass small by accident, so the tolerance decreases.
        gap_tolerance = gap / 30 * 0.3 ** max(round_index - 10, 0)
        _run_coordinate_passes(
            examples.feature_differences,
            examples.margins,
            l2,
            active_indices,
            max_passes,
            gap_tolerance,
            round_index,
            duals,
            theta,
        )


def iterate_subgradient_descent(examples: MarginExamples, l2: float) -> Iterator[Progress]:
    """Yield the best iterate so far, by subgradient norm, with the paper's step length 3 / (t + 1)."""
    theta = best_theta = np.zeros(examples.feature_differences.shape[2])
    min_norm = np.inf
    for step in range(SUBGRADIENT_ITERATIONS):
        violations = examples.compute_violations(theta)
        most_violated_actions = violations.argmax(axis=1)
        most_violated_mask = most_violated_actions[:, None] == np.arange(
            examples.feature_differences.shape[1]
        )
        coefficients = most_violated_mask * examples.frequencies[:, None]
        subgradient = l2 * theta - coefficients.ravel() @ examples.feature_differences.reshape(-1, theta.size)
        norm = float(np.linalg.norm(subgradient))
        objective = examples.compute_objective(theta, violations, l2)
        theta = theta - SUBGRADIENT_STEP_SIZE / (step + 1) * subgradient / (norm or 1)
        if norm < min_norm:
            min_norm = norm
            best_theta = theta
        yield best_theta, {"objective": objective, "subgradient": norm}, norm < SUBGRADIENT_TOLERANCE


@compile_kernel
def _run_coordinate_passes(
    differences: np.ndarray,
    margins: np.ndarray,
    l2: float,
    active_indices: np.ndarray,
    max_passes: int,
    gap_tolerance: float,
    seed: int,
    duals: np.ndarray,
    theta: np.ndarray,
) -> None:
    """Move dual weight from each active example's least violated action to its most violated, in place."""
    competitor_count, column_count = differences.shape[1:]
    rng_state = np.uint64(seed)
    for _ in range(max_passes):
        gap = 0.0
        for position in range(active_indices.size):
            # A fresh random order in each pass converges far faster than a fixed one.
            rng_state = rng_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            swap_index = position + np.int64(
                (rng_state >> np.uint64(32)) * np.uint64(active_indices.size - position) >> np.uint64(32)
            )
            active_indices[position], active_indices[swap_index] = (
                active_indices[swap_index],
                active_indices[position],
            )
            example = active_indices[position]
            target_action = competitor_count
            max_violation = 0.0
            source_action = competitor_count
            min_violation = 0.0 if duals[example, competitor_count] > 0 else np.inf
            for action in range(competitor_count):
                score = 0.0
                for column in range(column_count):
                    score += theta[column] * differences[example, action, column]
                violation = margins[example, action] - score
                if violation > max_violation:
                    target_action = action
                    max_violation = violation
                if violation < min_violation and duals[example, action] > 0:
                    source_action = action
                    min_violation = violation
            if max_violation <= min_violation:
                continue
            gap += duals[example, source_action] * (max_violation - min_violation)
            # The feature difference of the expert's action is zero, so its factor is zero.
            target_factor = 1.0 * (target_action < competitor_count)
            source_factor = 1.0 * (source_action < competitor_count)
            target_row = min(target_action, competitor_count - 1)
            source_row = min(source_action, competitor_count - 1)
            squared_norm = 0.0
            for column in range(column_count):
                squared_norm += (
                    target_factor * differences[example, target_row, column]
                    - source_factor * differences[example, source_row, column]
                ) ** 2
            step_size = min(
                duals[example, source_action], l2 * (max_violation - min_violation) / squared_norm
            )
            duals[example, target_action] += step_size
            duals[example, source_action] -= step_size
            target_factor = target_factor * step_size / l2
            source_factor = source_factor * step_size / l2
            for column in range(column_count):
                theta[column] += (
                    target_factor * differences[example, target_row, column]
                    - source_factor * differences[example, source_row, column]
                )
        if gap <= gap_tolerance:
            return
