"""Deterministic annealing EM (Ueda and Nakano 1998), as a source of alternative partitions."""

import numpy as np
from scipy.special import softmax

from irl_agents.learners.mixture.partition import ClusterScorer

TEMPERATURES = np.geomspace(4, 1, 16)


def anneal_labels(scorer: ClusterScorer, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a label (units,) below ``cluster_count`` for each unit, from random memberships.

    A cluster's weights overfit its members, which would then never leave. So each log-likelihood is reduced
    by twice its first-order optimism, which is too small where a few members determine a weight.
    """
    all_units_mask = np.ones(scorer.anchor_mask.size, bool)
    estimates = [scorer.initial] * cluster_count
    memberships = rng.dirichlet(np.ones(cluster_count), all_units_mask.size).T
    for temperature in TEMPERATURES:
        log_odds = np.empty(memberships.shape)
        for index, weights in enumerate(memberships + np.finfo(float).eps):
            estimate = scorer.fit_members(weights, estimates[index], iterations=2)
            estimates[index] = estimate
            _, whitened_scores = scorer.compute_laplace_approximation(estimate, all_units_mask)
            optimism = weights * (whitened_scores**2).sum(axis=1)
            log_odds[index] = (scorer.compute_log_likelihoods(estimate) - 2 * optimism) / temperature
            log_odds[index] += np.log(weights.sum())
        memberships = softmax(log_odds, axis=0)
    return memberships.argmax(axis=0)
