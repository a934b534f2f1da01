"""Confidence intervals for a mean."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

# The limits of a two-sided 95% interval.
LOWER_QUANTILE = 0.025
UPPER_QUANTILE = 0.975


def compute_half_width(samples: ArrayLike) -> float:
    """Return the half-width of Student's 95% confidence interval for the mean of ``samples``."""
    values = np.asarray(samples, dtype=float)
    return float(stdtrit(values.size - 1, UPPER_QUANTILE) * values.std(ddof=1) / np.sqrt(values.size))


def compute_clustered_half_width(values: np.ndarray, clusters: np.ndarray) -> float:
    """Return the cluster-robust half-width for the mean of ``values``, or infinity for a single cluster."""
    cluster_sums = np.bincount(np.unique(clusters, return_inverse=True)[1], values - values.mean())
    if cluster_sums.size <= 1:
        return np.inf
    return compute_half_width(cluster_sums) * cluster_sums.size / values.size
