"""Select the unlabeled episodes that come from the expert.

The episodes are partitioned into clusters that each follow one reward, and the labeled ones identify the
expert's. Pooling a non-expert costs more than omitting an expert, so only clear cases are pooled.
"""

from itertools import islice
from math import log

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.inference.estimation import Callback
from irl_agents.learners.mixture.initialization import grow_clusters
from irl_agents.learners.mixture.partition import Cluster, ClusterScorer, Partition, compute_visit_weights
from irl_agents.learners.mixture.split_merge import (
    compute_merge_priority,
    refine_partition,
    split_clusters,
    try_merge,
)
from irl_agents.models.protocol import ChoiceModel

CONCENTRATION = 4.0
MIN_LOG_ODDS = log(20)


def select_expert_episodes(
    model: ChoiceModel,
    labeled: Demonstrations,
    unlabeled: Demonstrations,
    units: np.ndarray,
    callback: Callback | None,
) -> tuple[np.ndarray, int]:
    """Return a mask (U,) of the unlabeled episodes to pool, and the number of planner calls.

    Episodes with the same label in ``units`` (U,) are pooled together or not at all.
    """
    demos = labeled + unlabeled
    scorer = ClusterScorer(
        model.create_likelihood(demos),
        compute_visit_weights(demos),
        row_units=np.append(np.zeros(len(labeled), int), 1 + units)[demos.episode_indices],
        anchor_mask=np.arange(units.max() + 2) == 0,
        concentration=CONCENTRATION,
        callback=(lambda count: callback({"groups_fitted": count})) if callback else None,
    )
    pooled_mask = _find_expert_cluster(scorer).member_mask[1 + units]
    pooled_mask[pooled_mask] = _match_terminal_states(labeled, unlabeled[pooled_mask], units[pooled_mask])
    return pooled_mask, scorer.planner_calls


def _find_expert_cluster(scorer: ClusterScorer) -> Cluster:
    pool = scorer.fit_cluster(scorer.anchor_mask, scorer.initial)
    grown_clusters = grow_clusters(scorer, seed_estimate=pool.estimate)
    parts = split_clusters(scorer, list(islice(grown_clusters, 1)))
    if not any(try_merge(scorer, pool, part) for part in parts):
        return pool  # even the units most similar to the labeled episodes fail the merge test
    parts += split_clusters(scorer, list(grown_clusters))
    expert, *competitors = sorted(
        refine_partition(scorer, [pool, *parts]), key=lambda cluster: not cluster.member_mask[0]
    )
    affinities = scorer.compute_affinities([expert, *competitors])
    confident_mask = expert.member_mask & (
        affinities[0] > affinities[1:].max(axis=0, initial=-np.inf) + MIN_LOG_ODDS
    )
    parts = [
        scorer.fit_cluster(part.member_mask & confident_mask, part.estimate)
        for part in parts
        if confident_mask[part.member_mask].any()
    ]
    return _extend_pool(scorer, pool, parts, competitors)


def _extend_pool(scorer: ClusterScorer, pool: Cluster, parts: Partition, competitors: Partition) -> Cluster:
    """Merge parts into ``pool`` while the evidence is decisive and no competing cluster fits as well.

    The first needs evidence that it shares the labeled episodes' reward. Later ones, which may end at the
    expert's other goals, are favored by the prior if they and the pool are large.
    """
    for part in sorted(parts, key=lambda cluster: -compute_merge_priority(scorer, pool, cluster)):
        merged = try_merge(scorer, pool, part, MIN_LOG_ODDS)
        if merged is None:
            continue
        margin = merged.score - pool.score - part.score - MIN_LOG_ODDS
        is_ambiguous = any(
            (alternative := try_merge(scorer, competitor, candidate, margin))
            and not try_merge(scorer, alternative, other)
            for competitor in competitors
            for candidate, other in ((pool, part), (part, pool))
        )
        if not is_ambiguous:
            return _extend_pool(
                scorer, merged, [other_part for other_part in parts if other_part is not part], competitors
            )
    return pool


def _match_terminal_states(labeled: Demonstrations, pooled: Demonstrations, units: np.ndarray) -> np.ndarray:
    """Return a mask of the episodes whose unit reaches a labeled terminal state, if that is common.

    An episode that follows the expert and then enters a hazard differs in one choice, which is weak evidence.
    """
    if not labeled.terminated.any() or not len(pooled):
        return np.ones(len(pooled), bool)
    labeled_outcomes, outcomes = (
        np.where(demos.terminated, demos.states[demos.last_rows] + 1, 0) for demos in (labeled, pooled)
    )
    counts = np.bincount(outcomes, minlength=labeled_outcomes.max() + 1)
    is_common = counts[labeled_outcomes].max() >= counts.max() / 2
    return np.isin(units, units[np.isin(outcomes, labeled_outcomes)]) & is_common
