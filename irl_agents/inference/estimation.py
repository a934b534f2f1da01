"""Maximum a posteriori estimation of reward weights and a lapse rate, for a fixed objective."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from irl_agents.io.labels import format_truncated_list
from irl_agents.likelihood.base import ChoiceProbabilities
from irl_agents.likelihood.terms import LAPSE_LOG_ODDS, WEIGHTS, ChoiceEvaluation, ChoiceTerm, LapseTerm
from irl_agents.optimize.newton import iterate_newton
from irl_agents.optimize.objective import Objective, ObjectiveEvaluation, ParameterBlock
from irl_agents.priors.defaults import LAPSE_PRIOR
from irl_agents.priors.distributions import WeightPrior
from irl_agents.solvers.convergence import IterationLimit, warn_unconverged
from irl_envs import checks

# Weights by feature name or index, or all of them in order.
WeightsByFeature: TypeAlias = Mapping[str, float] | Mapping[int, float] | Mapping[str | int, float]
WeightsLike: TypeAlias = WeightsByFeature | ArrayLike
# Receives each row of a fit's history.
Callback: TypeAlias = Callable[[dict[str, float]], None]

# The likelihood can have several maxima, and a long first step tends to reach a poor one.
COLD_START_DAMPING = 16.0
WARM_START_DAMPING = 0.01
# Tolerances on the squared Newton decrement, which is the squared distance in standard errors.
COARSE_TOLERANCE = 0.5
ROUNDING_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Estimate:
    """Values of the parameters, with the objective that they belong to.

    Attributes:
        solution: The choice probabilities at the weights.
        row_weights: Shape (N,), the weight of each row of the demonstrations.
        prior: The prior of the weights.
        free_mask: Shape (K,), the weights that are estimated.
        lapse_rate: The probability of a uniformly random action.
        estimates_lapse_rate: Whether ``lapse_rate`` is a free parameter.
    """

    solution: ChoiceProbabilities
    row_weights: np.ndarray
    prior: WeightPrior
    free_mask: np.ndarray
    lapse_rate: float = 0.0
    estimates_lapse_rate: bool = False

    @property
    def weights(self) -> np.ndarray:
        return self.solution.weights

    @cached_property
    def point(self) -> ObjectiveEvaluation:
        """The log-posterior at these parameters."""
        likelihood = self.solution.likelihood
        # A terminal weight changes on the scale of its prior, which is far larger than that of its feature.
        terminal_mask = (self.prior.locations != 0) & (self.prior.tail_indices == 0)
        scales = 1 / likelihood.feature_scales
        scales[terminal_mask] = self.prior.precisions[terminal_mask] ** -0.5 / 2
        blocks = {WEIGHTS: ParameterBlock(self.prior, scales, self.free_mask)}
        parameters = {WEIGHTS: self.weights}
        term = ChoiceTerm(likelihood, self.row_weights)
        if self.lapse_rate > 0:
            term = LapseTerm(likelihood, self.row_weights)
            blocks[LAPSE_LOG_ODDS] = ParameterBlock(
                LAPSE_PRIOR, np.ones(1), np.array([self.estimates_lapse_rate])
            )
            parameters[LAPSE_LOG_ODDS] = logit([self.lapse_rate])
        evaluation = term.evaluate_solution(self.solution, parameters)
        return ObjectiveEvaluation(Objective([term], blocks), parameters, [evaluation])

    @property
    def evaluation(self) -> ChoiceEvaluation:
        """The log-likelihood at these parameters."""
        return cast(ChoiceEvaluation, self.point.terms[0])

    def replace_point(self, point: ObjectiveEvaluation) -> "Estimate":
        """Return the estimate at another ``point`` of the same objective."""
        evaluation = cast(ChoiceEvaluation, point.terms[0])
        lapse_rate = evaluation.lapse_rate if self.estimates_lapse_rate else self.lapse_rate
        new_estimate = replace(self, solution=evaluation.solution, lapse_rate=lapse_rate)
        vars(new_estimate)["point"] = point
        return new_estimate

    def copy_without_caches(self) -> "Estimate":
        return replace(self, solution=self.solution.copy_without_caches())

    def compute_row_log_probabilities(self) -> np.ndarray:
        """Return the log-probability (N,) of each row's choice, whatever its weight, or 0 if it has none."""
        return self.solution.choice_sets.gather_rows(self.evaluation.log_probabilities)


class Maximizer:
    """Maximizes one objective after another, within a shared budget of iterations.

    Attributes:
        history: A row for each Newton iteration.
        planner_calls: The number of times that the model was solved.
        converged: Whether the last maximization converged.
        stop_reason: A sentence that states why it stopped.
    """

    def __init__(self, max_iterations: int | None = None, callback: Callback | None = None) -> None:
        self._iteration_limit = IterationLimit(max_iterations, default=500)
        self._callback = callback
        self._last_point: ObjectiveEvaluation | None = None
        self.history: list[dict[str, float]] = []
        self.planner_calls = 0
        self.converged = False
        self.stop_reason = ""

    def maximize(
        self,
        estimate: Estimate,
        tolerance: float = COARSE_TOLERANCE,
        damping: float = WARM_START_DAMPING,
        should_abandon: Callable[[Estimate], bool] | None = None,
    ) -> Estimate:
        """Return the local maximum that is reached from ``estimate``, or an abandoned iterate."""
        if len(self.history) == self._iteration_limit.limit:
            self.converged = False
            return estimate
        for iterate in iterate_newton(estimate.point, tolerance, damping):
            row = {
                "iteration": len(self.history) + 1,
                "log_likelihood": iterate.point.log_likelihood,
                "gap": iterate.decrement,
            }
            if iterate.point is self._last_point:  # an earlier maximization ended here
                continue
            self._last_point = iterate.point
            self.history.append(row)
            if self._callback:
                self._callback(row)
            if len(self.history) == self._iteration_limit.limit or (
                should_abandon and should_abandon(estimate.replace_point(iterate.point))
            ):
                break
        has_reached_limit = len(self.history) == self._iteration_limit.limit
        self.planner_calls += iterate.evaluation_count
        self.converged = iterate.decrement <= (
            tolerance if has_reached_limit else max(tolerance, ROUNDING_TOLERANCE)
        )
        if self.converged:
            cause = "converged"
        elif has_reached_limit:
            cause = "reached max_iterations"
        else:
            cause = "found no ascent step"
        self.stop_reason = (
            f"The search {cause} in iteration {len(self.history)}, "
            f"about {abs(iterate.decrement) ** 0.5:.2g} standard errors from the optimum."
        )
        return estimate.replace_point(iterate.point)

    def warn_if_unconverged(self) -> None:
        """Warn unless the last maximization converged or reached the caller's own ``max_iterations``."""
        if not self.converged and not (
            self._iteration_limit.is_user_defined and len(self.history) == self._iteration_limit.limit
        ):
            warn_unconverged(self.stop_reason)


def parse_weights(argument: str, weights: WeightsLike | None, feature_names: Sequence[str]) -> np.ndarray:
    """Return ``weights`` as an array (K,), with NaN for the features that they omit."""
    weight_array = np.full(len(feature_names), np.nan)
    if weights is None:
        return weight_array
    if not hasattr(weights, "items"):
        return checks.as_finite_array(argument, weights, weight_array.shape)
    indices: dict[object, int] = {name: index for index, name in enumerate(feature_names)}
    for key, value in cast(WeightsByFeature, weights).items():
        is_index = isinstance(key, int | np.integer) and 0 <= key < weight_array.size
        index = indices.get(str(key), int(key) if is_index else None)
        if index is None:
            raise ValueError(
                f"{argument} contains the unknown feature {key!r}; "
                f"the features are {format_truncated_list(feature_names)}."
            )
        weight_array[index] = checks.as_finite_array(f"{argument}[{key!r}]", value, ())
    return weight_array
