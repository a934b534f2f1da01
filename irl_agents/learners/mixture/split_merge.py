"""Local search over partitions by merges, splits and reassignments (Ueda et al. 2000).

Each proposal is a whole partition, and it is accepted only if its score is higher. Units that are in no
cluster remain unassigned, and so add a constant to every score.
"""

from collections.abc import Iterator
from itertools import chain, combinations, islice, product

import numpy as np

from irl_agents.learners.mixture.annealing import anneal_labels
from irl_agents.learners.mixture.initialization import initialize_partition
from irl_agents.learners.mixture.partition import Cluster, ClusterScorer, Partition, sum_scores

CANDIDATES_PER_CLUSTER = 2  # merges or transfers that are fitted even if no gain is predicted
CROSSOVER_ATTEMPTS = 3


def search_partitions(scorer: ClusterScorer, cluster_count: int | None) -> Partition:
    """Return the best partition found, with the anchors' cluster first and then by size.

    Given ``cluster_count``, it is then merged or split to that many clusters, as far as that is possible.
    """
    single_cluster = scorer.fit_cluster(np.ones(scorer.anchor_mask.size, bool), scorer.initial)
    parts = split_clusters(scorer, initialize_partition(scorer))
    starts = (
        refine_partition(scorer, [single_cluster]),
        refine_partition(scorer, merge_clusters(scorer, parts, exhaustive=True)),
    )
    clusters = max(starts, key=sum_scores)
    rng = np.random.default_rng(0)
    while True:
        proposals = chain(
            _propose_splits(scorer, clusters),
            _propose_merges(scorer, clusters),
            _propose_transfers(scorer, clusters, parts),
            _propose_crossovers(scorer, clusters, rng) if 1 < len(clusters) < len(parts) else (),
        )
        accepted_proposal = next(
            (proposal for proposal in proposals if _has_higher_score(proposal, clusters)), None
        )
        if accepted_proposal is None:
            break
        clusters = refine_partition(scorer, accepted_proposal)
    while cluster_count and len(clusters) > cluster_count:
        clusters = reassign_units(scorer, max(_propose_merges(scorer, clusters), key=sum_scores))
    while cluster_count and len(clusters) < cluster_count:
        split_proposals = list(_propose_splits(scorer, clusters))
        if not split_proposals:
            break
        clusters = max(split_proposals, key=sum_scores)
    return sorted(
        clusters,
        key=lambda cluster: (-cluster.member_mask[scorer.anchor_mask].sum(), -cluster.member_mask.sum()),
    )


def refine_partition(scorer: ClusterScorer, clusters: Partition) -> Partition:
    """Repeat the merge, reassign and split operators until the score stops increasing."""
    while True:
        refined_clusters = split_clusters(scorer, reassign_units(scorer, merge_clusters(scorer, clusters)))
        if not _has_higher_score(refined_clusters, clusters):
            return clusters
        clusters = refined_clusters


def merge_clusters(scorer: ClusterScorer, clusters: Partition, exhaustive: bool = False) -> Partition:
    """Agglomerate while the score rises, in order of priority, or of evidence if ``exhaustive``."""
    while True:
        pairs = _order_pairs(scorer, clusters)
        merges = ((merged, pair) for pair in pairs if (merged := try_merge(scorer, *pair)))
        candidates = list(islice(merges, None if exhaustive else 1))
        if not candidates:
            return clusters
        merged, pair = max(candidates, key=lambda candidate: scorer.log_bayes_factors[candidate[1]])
        clusters = [*_exclude_clusters(clusters, *pair), merged]


def _order_pairs(scorer: ClusterScorer, clusters: Partition) -> list[tuple[Cluster, Cluster]]:
    """Return the pairs by decreasing priority, plus the conflicts with other clusters that both have.

    Clusters that never visit the same states always merge, even if their rewards differ. As in the graph
    coloring of Dutton and Brigham (1981), pairs with common neighbors therefore come first.
    """
    losses = np.array(
        [scorer.initial_log_likelihoods - cluster.log_likelihoods for cluster in clusters]
    ).clip(0)
    conflicts = losses @ np.transpose([cluster.member_mask for cluster in clusters])
    conflicts = np.minimum(conflicts, conflicts.T) * (1 - np.eye(len(clusters)))
    priorities = {
        (first, second): compute_merge_priority(scorer, first, second) + np.minimum(row, other_row).sum()
        for (first, row), (second, other_row) in combinations(zip(clusters, conflicts, strict=True), 2)
    }
    return sorted(priorities, key=lambda pair: -priorities[pair])


def compute_merge_priority(scorer: ClusterScorer, first: Cluster, second: Cluster) -> float:
    """Return the prior's gain from a merge, plus one cluster's log-likelihood gain on the other.

    It is zero if subsets of the two are known to conflict by more than the prior's gain.
    """
    prior_gain = _compute_prior_gain(scorer, first, second)
    orders = (first, second), (second, first)
    for subsets, log_bayes_factor in scorer.log_bayes_factors.items():
        if log_bayes_factor + prior_gain < 0 and any(
            all(map(Cluster.contains_cluster, order, subsets)) for order in orders
        ):
            return 0.0
    similarity = max(
        (source.log_likelihoods - scorer.initial_log_likelihoods)[target.member_mask].sum()
        for source, target in orders
    )
    return max(prior_gain, 0) + max(similarity, 0)


def try_merge(scorer: ClusterScorer, first: Cluster, second: Cluster, margin: float = 0.0) -> Cluster | None:
    """Return the union of two clusters, if its score exceeds theirs by ``margin``."""
    if not compute_merge_priority(scorer, first, second):
        return None
    member_mask = first.member_mask | second.member_mask
    min_evidence = first.score + second.score - scorer.compute_log_prior(member_mask)
    start = scorer.select_initial_estimate(member_mask, first, second)
    merged = scorer.fit_cluster(
        member_mask, start, min_evidence + max(first.occam_penalty, second.occam_penalty)
    )
    gain = merged.score - first.score - second.score
    scorer.log_bayes_factors[first, second] = gain - _compute_prior_gain(scorer, first, second)
    return merged if gain > margin else None


def reassign_units(scorer: ClusterScorer, clusters: Partition) -> Partition:
    """Run classification EM: move each unit to its best cluster and refit, while the score rises."""
    assigned_mask = np.any([cluster.member_mask for cluster in clusters], axis=0)
    while True:
        labels = np.where(assigned_mask, scorer.compute_affinities(clusters).argmax(axis=0), -1)
        reassigned = [
            scorer.fit_cluster(labels == label, clusters[label].estimate)
            for label in np.unique(labels[assigned_mask])
        ]
        if not _has_higher_score(reassigned, clusters):
            return clusters
        clusters = reassigned


def split_clusters(scorer: ClusterScorer, clusters: Partition) -> Partition:
    """Bisect each cluster recursively along its principal direction, while the score rises."""
    result = []
    for cluster in clusters:
        halves = _bisect_cluster(scorer, cluster, _find_principal_half(cluster))
        result += (
            split_clusters(scorer, halves) if halves and _has_higher_score(halves, [cluster]) else [cluster]
        )
    return result


def _find_principal_half(cluster: Cluster) -> np.ndarray:
    """Return the members on one side of the first principal component of the members' scores."""
    centered = cluster.whitened_scores - cluster.whitened_scores.mean(axis=0)
    half_mask = np.zeros_like(cluster.member_mask)
    if centered.size:
        half_mask[cluster.member_mask] = np.linalg.svd(centered, full_matrices=False)[0][:, 0] > 0
    return half_mask


def _bisect_cluster(scorer: ClusterScorer, cluster: Cluster, half_mask: np.ndarray) -> Partition:
    masks = half_mask, cluster.member_mask & ~half_mask
    if not all(mask.any() for mask in masks):
        return []
    halves = [scorer.fit_cluster(mask, cluster.estimate) for mask in masks]
    reassigned = reassign_units(scorer, halves)
    return reassigned if len(reassigned) == 2 else halves


def _propose_splits(scorer: ClusterScorer, clusters: Partition) -> Iterator[Partition]:
    """Yield bisections of each cluster: by principal direction, by loss, and by removing one outlier."""
    for cluster in clusters:
        baselines = scorer.initial_log_likelihoods
        losses = np.divide(
            cluster.log_likelihoods, baselines, out=np.zeros(baselines.size), where=baselines < 0
        )
        excess = (losses - np.median(losses[cluster.member_mask])) * cluster.member_mask
        outlier_mask = cluster.member_mask & (np.arange(excess.size) == np.abs(excess).argmax())
        for half_mask in _find_principal_half(cluster), excess > 0, outlier_mask:
            if halves := _bisect_cluster(scorer, cluster, half_mask):
                yield _exclude_clusters(clusters, cluster) + halves


def _propose_merges(scorer: ClusterScorer, clusters: Partition) -> Iterator[Partition]:
    """Yield pairwise merges, even of dissimilar clusters, since those may start near different goals."""

    def compute_loss(pair: tuple[Cluster, Cluster]) -> float:
        return min(
            (source.log_likelihoods - target.log_likelihoods)[source.member_mask].sum()
            for source, target in (pair, pair[::-1])
        )

    pairs = sorted(combinations(clusters, 2), key=compute_loss)
    for first, second in pairs[: CANDIDATES_PER_CLUSTER * len(clusters)]:
        merged = scorer.fit_cluster(first.member_mask | second.member_mask, scorer.initial)
        yield [*_exclude_clusters(clusters, first, second), merged]


def _propose_transfers(scorer: ClusterScorer, clusters: Partition, parts: Partition) -> Iterator[Partition]:
    """Yield partitions with one of ``parts`` reassigned as a block.

    Reassigning single units fails here, because the weights of their current cluster are fitted to them.
    """
    for part, source in product(parts, clusters):
        moved_mask = part.member_mask & source.member_mask
        remaining_mask = source.member_mask & ~moved_mask
        if moved_mask.any() and remaining_mask.any():
            targets = sorted(
                _exclude_clusters(clusters, source),
                key=lambda cluster: -cluster.log_likelihoods[moved_mask].sum(),
            )
            for target in targets[:CANDIDATES_PER_CLUSTER]:
                remaining = scorer.fit_cluster(remaining_mask, source.estimate)
                extended_cluster = scorer.fit_cluster(target.member_mask | moved_mask, target.estimate)
                yield [*_exclude_clusters(clusters, source, target), remaining, extended_cluster]


def _propose_crossovers(
    scorer: ClusterScorer, clusters: Partition, rng: np.random.Generator
) -> Iterator[Partition]:
    """Agglomerate the intersections of ``clusters`` with an annealed partition.

    The annealed partition usually has a lower score, but it misassigns different units.
    """
    for _ in range(CROSSOVER_ATTEMPTS):
        labels = anneal_labels(scorer, len(clusters), rng)
        intersections = [
            scorer.fit_cluster(cluster.member_mask & (labels == label), cluster.estimate)
            for cluster in clusters
            for label in np.unique(labels[cluster.member_mask])
        ]
        yield refine_partition(scorer, merge_clusters(scorer, intersections, exhaustive=True))


def _compute_prior_gain(scorer: ClusterScorer, first: Cluster, second: Cluster) -> float:
    separate_log_prior = scorer.compute_log_prior(first.member_mask) + scorer.compute_log_prior(
        second.member_mask
    )
    return scorer.compute_log_prior(first.member_mask | second.member_mask) - separate_log_prior


def _has_higher_score(proposal: Partition, clusters: Partition) -> bool:
    return set(proposal) != set(clusters) and sum_scores(proposal) > sum_scores(clusters)


def _exclude_clusters(clusters: Partition, *excluded: Cluster) -> Partition:
    return [cluster for cluster in clusters if cluster not in excluded]
