"""The posterior probability of a partition of the units, which are performers or episodes.

Up to a constant, its logarithm is a sum over the clusters. Each adds the evidence that one reward explains
its choices, by Laplace's approximation, and ``log(concentration * (size - 1)!)``, the Chinese restaurant
process prior.

No reward is exactly right, so with enough data the evidence would split any cluster. The likelihood of a
large population is therefore tempered, as in the coarsened posterior of Miller and Dunson (2019). So is the
prior's term in the size, which also grows with the population.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import lgamma, log

import numpy as np
from scipy import linalg

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.inference.estimation import Estimate, Maximizer
from irl_agents.likelihood.base import Likelihood
from irl_agents.priors.defaults import create_exchangeable_prior

MAX_FIT_ITERATIONS = 30
MAX_EFFECTIVE_ROWS = 40_000
MIN_EFFECTIVE_ROWS_PER_UNIT = 50


@dataclass(frozen=True, eq=False)
class Cluster:
    """Units that follow one reward.

    Attributes:
        member_mask: Shape (units,), the units in the cluster.
        estimate: Their weights.
        log_likelihoods: Shape (units,), the log-likelihood of every unit, member or not, at these weights.
        occam_penalty: The log-posterior at the estimate minus the log-evidence.
        score: The cluster's term of the partition's log-posterior.
        whitened_scores: Shape (members, M), each member's gradient in the metric of the posterior.
    """

    member_mask: np.ndarray
    estimate: Estimate
    log_likelihoods: np.ndarray
    occam_penalty: float
    score: float
    whitened_scores: np.ndarray

    def contains_cluster(self, other: "Cluster") -> bool:
        return bool(self.member_mask[other.member_mask].all())


Partition = list[Cluster]


def sum_scores(clusters: Iterable[Cluster]) -> float:
    """Return the log-posterior of a partition, up to a constant."""
    return sum(cluster.score for cluster in clusters)


class ClusterScorer:
    """Fits and scores clusters, and caches them by their members.

    Args:
        likelihood: The likelihood of all the rows.
        row_weights: Shape (N,), the weight of each row of the demonstrations.
        row_units: Shape (N,), the unit of each row.
        anchor_mask: Shape (units,), the units that were not sampled from the population. They add to no
            cluster's size, so only the evidence links them to one.
        concentration: The prior odds of one more cluster.
        callback: Receives the number of clusters fitted so far.

    Attributes:
        initial: The estimate at the prior's mean, for all the rows.
        log_bayes_factors: The evidence for one reward against two, for each merge that was tried.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        row_weights: np.ndarray,
        row_units: np.ndarray,
        anchor_mask: np.ndarray,
        concentration: float,
        callback: Callable[[int], None] | None = None,
    ) -> None:
        population_mask = ~anchor_mask[row_units]
        max_weight = max(MAX_EFFECTIVE_ROWS, MIN_EFFECTIVE_ROWS_PER_UNIT * anchor_mask.size)
        tempering_exponent = max_weight / max(row_weights[population_mask].sum(), max_weight)
        row_weights = np.where(population_mask, tempering_exponent, 1) * row_weights
        self.initial = create_initial_estimate(likelihood, row_weights)
        self.row_units = row_units
        self.anchor_mask = anchor_mask
        self.planner_calls = 1
        self.log_bayes_factors: dict[tuple[Cluster, Cluster], float] = {}
        self._concentration = concentration
        self._tempering_exponent = tempering_exponent
        self._callback = callback
        self._unit_counts = likelihood.choice_sets.count_by_group(row_units, row_weights)
        self.initial_log_likelihoods = self.compute_log_likelihoods(self.initial)
        self._cache: dict[bytes, Cluster] = {}

    def fit_cluster(self, member_mask: np.ndarray, start: Estimate, min_value: float = -np.inf) -> Cluster:
        """Fit and score the units. Stop early if the log-posterior is unlikely to reach ``min_value``."""
        key = member_mask.tobytes()
        if key not in self._cache:
            estimate = self.fit_members(member_mask, start, min_value=min_value)
            occam_penalty, whitened_scores = self.compute_laplace_approximation(estimate, member_mask)
            self._cache[key] = Cluster(
                member_mask,
                estimate.copy_without_caches(),
                self.compute_log_likelihoods(estimate),
                occam_penalty,
                estimate.point.value - occam_penalty + self.compute_log_prior(member_mask),
                whitened_scores,
            )
            if self._callback:
                self._callback(len(self._cache))
        return self._cache[key]

    def fit_members(
        self,
        memberships: np.ndarray,
        start: Estimate,
        iterations: int = MAX_FIT_ITERATIONS,
        min_value: float = -np.inf,
    ) -> Estimate:
        """Return a coarse maximum for the units, weighted by ``memberships`` (units,)."""
        maximizer = Maximizer(iterations)
        row_weights = self.initial.row_weights * memberships[self.row_units]

        def should_abandon(current: Estimate) -> bool:
            recent_decrement = max(row["gap"] for row in maximizer.history[-2:])
            return current.point.value + 2 * recent_decrement < min_value

        if start in (cluster.estimate for cluster in self._cache.values()):
            start = start.copy_without_caches()  # or the cache would retain every factorization
        estimate = maximizer.maximize(replace(start, row_weights=row_weights), should_abandon=should_abandon)
        self.planner_calls += maximizer.planner_calls
        return estimate

    def select_initial_estimate(self, member_mask: np.ndarray, first: Cluster, second: Cluster) -> Estimate:
        """Return the better start for the union of two clusters: their mean, or the best weights so far."""
        best_cluster = max(
            self._cache.values(), key=lambda cluster: cluster.log_likelihoods[member_mask].sum()
        )
        starts = [best_cluster.estimate]
        if member_mask.tobytes() not in self._cache:
            self.planner_calls += 1
            solution = best_cluster.estimate.solution.likelihood.solve(
                (first.estimate.weights + second.estimate.weights) / 2
            )
            starts += [replace(self.initial, solution=solution)] if solution else []
        return max(starts, key=lambda start: self.compute_log_likelihoods(start)[member_mask].sum())

    def compute_log_prior(self, member_mask: np.ndarray) -> float:
        return log(self._concentration) + self._tempering_exponent * lgamma(self._count_members(member_mask))

    def compute_affinities(self, clusters: Partition) -> np.ndarray:
        """Return the log-odds (clusters, units) of each membership, given the clusters' weights."""
        log_sizes = np.log([[self._count_members(cluster.member_mask)] for cluster in clusters])
        return (
            np.array([cluster.log_likelihoods for cluster in clusters]) + self._tempering_exponent * log_sizes
        )

    def compute_log_likelihoods(self, estimate: Estimate) -> np.ndarray:
        return self._unit_counts @ estimate.solution.log_probabilities

    def _count_members(self, member_mask: np.ndarray) -> int:
        return max(int(np.count_nonzero(member_mask & ~self.anchor_mask)), 1)

    def compute_laplace_approximation(
        self, estimate: Estimate, member_mask: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Return the Occam penalty and the members' whitened scores, from the Fisher information."""
        expected_counts = estimate.solution.compute_expected_counts(estimate.evaluation.term.counts)
        counts = self._unit_counts[np.flatnonzero(member_mask)]
        options = np.union1d(np.flatnonzero(expected_counts), counts.indices)
        scores = estimate.solution.compute_scores()[options] / np.sqrt(estimate.prior.precisions)
        if scores.shape[0] < scores.shape[1]:  # the data span fewer directions than there are weights
            scores = linalg.qr(scores.T, mode="r")[0][: len(scores)].T
        information = (scores.T * expected_counts[options]) @ scores
        factor = linalg.cholesky(information + np.eye(len(information)), lower=True)
        whitened_scores = linalg.solve_triangular(factor, (counts[:, options] @ scores).T, lower=True).T
        return np.log(factor.diagonal()).sum(), whitened_scores


def create_initial_estimate(likelihood: Likelihood, row_weights: np.ndarray) -> Estimate:
    """Return the estimate at the mean of a prior that suits any component."""
    prior = create_exchangeable_prior(likelihood, row_weights)
    free_mask = np.ones(prior.locations.size, bool)
    return Estimate(likelihood.solve_feasible(prior.locations, free_mask), row_weights, prior, free_mask)


def compute_visit_weights(demos: Demonstrations) -> np.ndarray:
    """Return row weights (N,) by which a state counts once in an episode, however often it is revisited."""
    choice_mask = demos.actions != NO_ACTION
    keys = (demos.episode_indices * (demos.states.max() + 1) + demos.states)[choice_mask]
    _, key_indices, visit_counts = np.unique(keys, return_inverse=True, return_counts=True)
    weights = np.zeros(demos.states.size)
    weights[choice_mask] = 1 / visit_counts[key_indices]
    return weights
