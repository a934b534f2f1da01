"""Log-likelihood terms of an objective, for demonstrated choices."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_expit

from irl_agents.likelihood.base import ChoiceProbabilities, Likelihood
from irl_agents.optimize.objective import Curvature, Evaluation, Parameters

WEIGHTS = "weights"
LAPSE_LOG_ODDS = "lapse_log_odds"


def add_lapses(probabilities: np.ndarray, action_mask: np.ndarray, lapse_rate: float) -> np.ndarray:
    """Mix ``probabilities`` (rows, A) with the uniform distribution on each row of ``action_mask``."""
    action_counts = action_mask.sum(axis=1, keepdims=True)
    uniform = np.where(action_counts > 0, action_mask / action_counts.clip(1), probabilities)
    return (1 - lapse_rate) * probabilities + lapse_rate * uniform


@dataclass(frozen=True, eq=False)
class ChoiceTerm:
    """The term ``sum(row_weights * log pi(a | s))``, where ``pi`` is the weights' soft-optimal policy."""

    likelihood: Likelihood
    row_weights: np.ndarray

    block_names: ClassVar[tuple[str, ...]] = (WEIGHTS,)

    @cached_property
    def counts(self) -> np.ndarray:
        return self.likelihood.choice_sets.count_choices(self.row_weights)

    def evaluate(self, parameters: Parameters, previous: Evaluation | None) -> "ChoiceEvaluation | None":
        weights = parameters[WEIGHTS]
        if isinstance(previous, ChoiceEvaluation):
            solution = previous.solution.solve_nearby(weights)
        else:
            solution = self.likelihood.solve(weights)
        return None if solution is None else self.evaluate_solution(solution, parameters)

    def evaluate_solution(self, solution: ChoiceProbabilities, parameters: Parameters) -> "ChoiceEvaluation":
        """Evaluate the term from an existing ``solution``."""
        return ChoiceEvaluation(self, solution, solution.log_probabilities)


class ChoiceEvaluation(Evaluation):
    """A ``ChoiceTerm`` at the weights of ``solution``. The options have ``log_probabilities`` (C,)."""

    lapse_rate = 0.0

    def __init__(
        self, term: ChoiceTerm, solution: ChoiceProbabilities, log_probabilities: np.ndarray
    ) -> None:
        self.term = term
        self.solution = solution
        self.log_probabilities = log_probabilities
        self.value = float(term.counts @ log_probabilities)

    @property
    def policy_counts(self) -> np.ndarray:
        """Shape (C,), the expected number of choices of each option that were not lapses."""
        return self.term.counts

    @cached_property
    def _weight_derivatives(self) -> Evaluation:
        return self.solution.sum_log_probabilities(self.term.counts)

    @property
    def gradient(self) -> np.ndarray:
        return self._weight_derivatives.gradient

    @property
    def curvature_cost(self) -> float:
        return self._weight_derivatives.curvature_cost

    @cached_property
    def _weight_curvature(self) -> Curvature:
        return self._weight_derivatives.compute_curvature()

    def compute_curvature(self) -> Curvature:
        return self._weight_curvature

    def multiply_curvature(self, vector: np.ndarray) -> np.ndarray:
        return self._weight_derivatives.multiply_curvature(vector)

    def convert_scores(self, policy_scores: np.ndarray) -> np.ndarray:
        """Return the gradients (C, P) of ``log_probabilities``, given the scores (C, K) of the policy."""
        return policy_scores


class LapseTerm(ChoiceTerm):
    """A ``ChoiceTerm`` in which ``pi(a | s)`` becomes ``(1 - rate) pi(a | s) + rate / |A(s)|``."""

    block_names = (WEIGHTS, LAPSE_LOG_ODDS)

    def evaluate_solution(self, solution: ChoiceProbabilities, parameters: Parameters) -> "LapseEvaluation":
        return LapseEvaluation(self, solution, float(parameters[LAPSE_LOG_ODDS][0]))


class LapseEvaluation(ChoiceEvaluation):
    """A ``LapseTerm`` at one point.

    Its negative Hessian is the complete-data information minus the missing information (Louis 1982).
    """

    def __init__(self, term: LapseTerm, solution: ChoiceProbabilities, log_odds: float) -> None:
        policy_log_joint = log_expit(-log_odds) + solution.log_probabilities
        lapse_log_joint = log_expit(log_odds) + np.log(solution.choice_sets.uniform_probabilities)
        super().__init__(term, solution, np.logaddexp(policy_log_joint, lapse_log_joint))
        self.lapse_rate = float(expit(log_odds))
        self._policy_responsibilities = expit(policy_log_joint - lapse_log_joint)
        self._variances = self.policy_counts * (1 - self._policy_responsibilities)

    @property
    def policy_counts(self) -> np.ndarray:
        return self.term.counts * self._policy_responsibilities

    @cached_property
    def _weight_derivatives(self) -> Evaluation:
        return self.solution.sum_log_probabilities(self.policy_counts, self._variances)

    @cached_property
    def _mixed_curvature(self) -> np.ndarray:
        return self.solution.sum_log_probabilities(self._variances).gradient

    @cached_property
    def _complete_curvature(self) -> float:
        return self.term.counts.sum() * self.lapse_rate * (1 - self.lapse_rate)

    @property
    def gradient(self) -> np.ndarray:
        excess_lapses = (1 - self.lapse_rate) * self.term.counts.sum() - self.policy_counts.sum()
        return np.append(super().gradient, excess_lapses)

    def compute_curvature(self) -> Curvature:
        exact, semidefinite = (np.pad(matrix, (0, 1)) for matrix in super().compute_curvature())
        lapse_row = np.append(self._mixed_curvature, -self._variances.sum())
        exact[-1] = lapse_row
        exact[:, -1] = lapse_row
        exact[-1, -1] += self._complete_curvature
        semidefinite[-1, -1] = self._complete_curvature
        return Curvature(exact, semidefinite)

    def multiply_curvature(self, vector: np.ndarray) -> np.ndarray:
        weight_product = super().multiply_curvature(vector[:-1]) + self._mixed_curvature * vector[-1]
        log_odds_product = (self._complete_curvature - self._variances.sum()) * vector[-1]
        return np.append(weight_product, log_odds_product + self._mixed_curvature @ vector[:-1])

    def convert_scores(self, policy_scores: np.ndarray) -> np.ndarray:
        responsibilities = self._policy_responsibilities[:, None]
        return np.hstack([responsibilities * policy_scores, 1 - self.lapse_rate - responsibilities])
