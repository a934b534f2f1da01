"""Greedy initialization: grow clusters whose members predict each other's choices."""

from collections.abc import Iterator

import numpy as np

from irl_agents.inference.estimation import Estimate
from irl_agents.learners.mixture.partition import Cluster, ClusterScorer, Partition
from irl_agents.likelihood.choice_sets import NO_CHOICE

MAX_CLUSTERS = 16
MIN_GAIN = 0.05  # nats per decision over the uniform policy, for a unit to seed a cluster
JOIN_FRACTION = 1 / 3  # of the members' mean gain
GROWTH_ITERATIONS = 3
MAX_SEEDS = 32


def grow_clusters(scorer: ClusterScorer, seed_estimate: Estimate | None = None) -> Iterator[Cluster]:
    """Yield disjoint clusters, each grown from a random unassigned unit, so large ones tend to be first.

    The first grows from the unit that ``seed_estimate`` predicts best, if one is given.
    """
    unassigned_mask = ~scorer.anchor_mask
    seeds = [(unit, scorer.initial) for unit in np.random.default_rng(0).permutation(unassigned_mask.size)]
    if seed_estimate is not None:
        seeds.insert(
            0,
            (
                np.where(unassigned_mask, _compute_gains(scorer, seed_estimate), -np.inf).argmax(),
                seed_estimate,
            ),
        )
    cluster_count = 0
    seed_count = 0
    for unit, start in seeds:
        if not unassigned_mask[unit]:
            continue
        member_mask = np.arange(unassigned_mask.size) == unit
        estimate = scorer.fit_members(member_mask, start, GROWTH_ITERATIONS)
        seed_count += 1
        if _compute_gains(scorer, estimate)[unit] >= MIN_GAIN:  # otherwise the cluster would accept any unit
            cluster = _grow_cluster(scorer, member_mask, estimate, unassigned_mask)
            unassigned_mask &= ~cluster.member_mask
            cluster_count += 1
            yield cluster
        if cluster_count == MAX_CLUSTERS or seed_count == MAX_SEEDS:
            return


def initialize_partition(scorer: ClusterScorer) -> Partition:
    """Assign each unit to the best grown cluster. The units that none predicts form one more."""
    clusters = list(grow_clusters(scorer))
    if scorer.anchor_mask.any():
        clusters.append(scorer.fit_cluster(scorer.anchor_mask, scorer.initial))
    if not clusters:
        return [scorer.fit_cluster(~scorer.anchor_mask, scorer.initial)]
    predicted_mask = (
        np.max([_compute_gains(scorer, cluster.estimate) for cluster in clusters], axis=0) >= MIN_GAIN
    )
    labels = np.where(predicted_mask, scorer.compute_affinities(clusters).argmax(axis=0), len(clusters))
    starts = [*(cluster.estimate for cluster in clusters), scorer.initial]
    return [scorer.fit_cluster(labels == label, starts[label]) for label in np.unique(labels)]


def _grow_cluster(
    scorer: ClusterScorer, member_mask: np.ndarray, estimate: Estimate, unassigned_mask: np.ndarray
) -> Cluster:
    while True:
        gains = _compute_gains(scorer, estimate)
        joining_mask = (
            unassigned_mask & ~member_mask & (gains > max(JOIN_FRACTION * gains[member_mask].mean(), 0))
        )
        if not joining_mask.any():
            return scorer.fit_cluster(member_mask, estimate)
        member_mask = member_mask | joining_mask
        estimate = scorer.fit_members(member_mask, estimate, GROWTH_ITERATIONS)


def _compute_gains(scorer: ClusterScorer, estimate: Estimate) -> np.ndarray:
    """Return each unit's mean log-likelihood ratio (units,) against the uniform policy.

    Every row has weight 1, which separates units that share a route and then stay in different states.
    """
    choice_sets = estimate.solution.choice_sets
    ratios = choice_sets.gather_rows(
        estimate.solution.log_probabilities - np.log(choice_sets.uniform_probabilities)
    )
    decision_counts = np.bincount(scorer.row_units, choice_sets.chosen != NO_CHOICE)
    return np.bincount(scorer.row_units, ratios) / decision_counts.clip(1)
