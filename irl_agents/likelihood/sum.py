"""The likelihood of several MDPs with shared weights: the sum of their log-likelihoods."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from irl_agents.likelihood.base import ChoiceProbabilities, DynamicsError, Likelihood, TerminalFeatures
from irl_agents.likelihood.choice_sets import NO_CHOICE, ChoiceSets
from irl_agents.likelihood.feasibility import solve_feasible
from irl_agents.likelihood.soft_optimal import SoftOptimalLikelihood, SoftProbabilities
from irl_agents.optimize.objective import Curvature, Evaluation
from irl_agents.solvers.parallel import map_in_threads

MAX_CACHE_SIZE = 2**22  # floats, up to which all parts keep their factorizations and Jacobians
FACTOR_SIZE = 16  # floats per state

Result = TypeVar("Result")


class SumLikelihood(Likelihood):
    """The sum of the log-likelihoods in ``parts``.

    Each part has at least one choice, and covers its entry of ``rows``, out of ``row_count`` rows in total.
    """

    def __init__(
        self, parts: Sequence[SoftOptimalLikelihood], rows: Sequence[np.ndarray], row_count: int
    ) -> None:
        self.parts = parts
        self.rows = rows
        self.episodic = any(part.episodic for part in parts)
        self.option_starts = np.cumsum([0, *(part.pairs.size for part in parts)])
        chosen = np.full(row_count, NO_CHOICE)
        bounds = [np.zeros(1, int)]
        for part, part_rows, start in zip(parts, rows, self.option_starts, strict=False):
            choice_sets = part.choice_sets
            chosen[part_rows] = np.where(
                choice_sets.chosen == NO_CHOICE, NO_CHOICE, start + choice_sets.chosen
            )
            bounds.append(start + choice_sets.bounds[1:])
        self.choice_sets = ChoiceSets(np.concatenate(bounds), chosen)
        cache_size = sum(part.mdp.n_states * (FACTOR_SIZE + part.mdp.n_features) for part in parts)
        self.keeps_caches = cache_size <= MAX_CACHE_SIZE

    def split_options(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self.option_starts[1:-1])

    @cached_property
    def feature_differences(self) -> sparse.csr_array:
        return sparse.vstack([part.feature_differences for part in self.parts], format="csr")

    @cached_property
    def feature_extremes(self) -> np.ndarray:
        extremes = np.vstack([part.feature_extremes for part in self.parts])
        return np.array([extremes.min(axis=0), extremes.max(axis=0)])

    def find_terminal_features(self, row_weights: np.ndarray) -> TerminalFeatures:
        """Return the features that are terminal, with the same sign, in every part that has them."""
        part_results = [
            part.find_terminal_features(row_weights[rows])
            for part, rows in zip(self.parts, self.rows, strict=True)
        ]
        values = np.array([result.entry_values for result in part_results])
        part_counts = np.sum([part.reachable_feature_mask for part in self.parts], axis=0)
        terminal_mask = np.abs(np.sign(values).sum(axis=0)) == part_counts
        return TerminalFeatures(
            values.sum(axis=0) / part_counts.clip(1) * terminal_mask,
            np.sum([result.arrival_counts for result in part_results], axis=0) * terminal_mask,
            sum(result.episode_count for result in part_results),
            max(result.entropy_bound for result in part_results),
        )

    def compute_shift_weights(self) -> np.ndarray:
        first_weights, *other_weights = (part.compute_shift_weights() for part in self.parts)
        is_shared = all(np.allclose(weights, first_weights) for weights in other_weights)
        return first_weights * is_shared  # zero unless all parts agree

    def sum_absolute_features(self, counts: np.ndarray) -> np.ndarray:
        parts = zip(self.parts, self.split_options(counts), strict=True)
        return np.sum([part.sum_absolute_features(part_counts) for part, part_counts in parts], axis=0)

    def solve(self, weights: np.ndarray) -> "SumProbabilities | None":
        return self.join_solutions(map_in_threads(lambda part: part.solve(weights), self.parts))

    def solve_feasible(self, weights: np.ndarray, free_mask: np.ndarray) -> ChoiceProbabilities:
        return solve_feasible(self.solve, [part.mdp for part in self.parts], weights, free_mask)

    def join_solutions(self, solutions: Sequence[SoftProbabilities | None]) -> "SumProbabilities | None":
        bounded_solutions = [solution for solution in solutions if solution is not None]
        return SumProbabilities(self, bounded_solutions) if len(bounded_solutions) == len(solutions) else None


class SumProbabilities(ChoiceProbabilities):
    """The concatenated choice probabilities of the parts of a ``SumLikelihood``."""

    likelihood: SumLikelihood

    def __init__(self, likelihood: SumLikelihood, parts: Sequence[SoftProbabilities]) -> None:
        log_probabilities = np.concatenate([part.log_probabilities for part in parts])
        super().__init__(likelihood, parts[0].weights, log_probabilities)
        self.parts = parts

    @property
    def max_value(self) -> float:
        return max(part.max_value for part in self.parts)

    def map_parts(self, function: Callable[[SoftProbabilities, int], Result]) -> list[Result]:
        """Call ``function(part, index)`` in parallel, on temporary copies if the caches would be large."""

        def call_function(index: int) -> Result:
            part = self.parts[index]
            return function(part if self.likelihood.keeps_caches else part.copy_without_caches(), index)

        return map_in_threads(call_function, range(len(self.parts)))

    def solve_nearby(self, weights: np.ndarray) -> "SumProbabilities | None":
        return self.likelihood.join_solutions(self.map_parts(lambda part, _: part.solve_nearby(weights)))

    def copy_without_caches(self) -> "SumProbabilities":
        return SumProbabilities(self.likelihood, [part.copy_without_caches() for part in self.parts])

    def compute_scores(self) -> np.ndarray:
        return np.vstack(self.map_parts(lambda part, _: part.compute_scores()))

    def sum_log_probabilities(self, counts: np.ndarray, offsets: np.ndarray | None = None) -> Evaluation:
        return SumEvaluation(self, counts, np.zeros(counts.size) if offsets is None else offsets)

    def compute_dynamics_error(self, counts: np.ndarray) -> DynamicsError | None:
        part_counts = self.likelihood.split_options(counts)
        errors = self.map_parts(lambda part, index: part.compute_dynamics_error(part_counts[index]))
        part_errors = [error for error in errors if error is not None]
        return DynamicsError(*np.sum(part_errors, axis=0)) if part_errors else None


class SumEvaluation(Evaluation):
    """The sum of the parts' log-likelihoods, with its derivatives."""

    def __init__(self, solution: SumProbabilities, counts: np.ndarray, offsets: np.ndarray) -> None:
        self._solution = solution
        self._counts = solution.likelihood.split_options(counts)
        self._offsets = solution.likelihood.split_options(offsets)
        self.value = float(counts @ solution.log_probabilities)

    def _map_parts(self, function: Callable[[Evaluation], Result]) -> list[Result]:
        return self._solution.map_parts(
            lambda part, index: function(
                part.sum_log_probabilities(self._counts[index], self._offsets[index])
            )
        )

    @cached_property
    def gradient(self) -> np.ndarray:
        return np.sum(self._map_parts(lambda part: part.gradient), axis=0)

    @property
    def curvature_cost(self) -> float:
        return max(self._map_parts(lambda part: part.curvature_cost))

    def compute_curvature(self) -> Curvature:
        return Curvature(*np.sum(self._map_parts(lambda part: part.compute_curvature()), axis=0))

    def multiply_curvature(self, vector: np.ndarray) -> np.ndarray:
        return np.sum(self._map_parts(lambda part: part.multiply_curvature(vector)), axis=0)
