"""The effect on a likelihood of transition probabilities that were estimated from counts.

In a finite-horizon or memory model, all copies of a state-action pair share one estimate and its error.
"""

import numpy as np
from scipy import sparse

from irl_agents.solvers.dynamics import get_dynamics
from irl_envs.mdp import TabularMDP

# The sample count of each original pair, and the original of each pair of the model.
SampleCounts = tuple[np.ndarray, np.ndarray]


def compute_gradient_covariance(
    mdp: TabularMDP,
    sample_counts: SampleCounts,
    entry_values: np.ndarray,
    policy: np.ndarray,
    adjoints: np.ndarray,
    option_pairs: np.ndarray,
    direct_effects: np.ndarray,
) -> np.ndarray:
    """Return the covariance (K, K) that the estimates add to the gradient, by the delta method.

    An error in a pair's expected next value acts like an error in its reward.

    Args:
        mdp: The model.
        sample_counts: The counts from which its transition probabilities were estimated.
        entry_values: Shape (S,), the value of entering each state.
        policy: Shape (S, A), the soft-optimal policy.
        adjoints: Shape (S, K), the effect on the gradient of a reward in each state.
        option_pairs: Shape (C,), the pair of each option.
        direct_effects: Shape (C, K), the further effect of a reward on each option.
    """
    transitions = get_dynamics(mdp).matrix.tocoo()
    original_counts, original_pairs = sample_counts
    counts = original_counts[original_pairs]
    deviations = entry_values[transitions.col] - (transitions @ entry_values)[transitions.row]
    outcome_variances = np.bincount(transitions.row, transitions.data * deviations**2, counts.size)
    # One sample has no variance, so such a pair gets the pooled variance of the others.
    pooled_variance = outcome_variances @ counts / max((counts - 1).clip(0).sum(), 1)
    variances = np.where(
        counts > 1, outcome_variances / (counts - 1).clip(1), pooled_variance * (counts == 1)
    )
    pairs = np.flatnonzero(variances * mdp.valid_pair_mask.ravel())
    effects = adjoints[pairs // mdp.n_actions] * policy.ravel()[pairs, None]
    _, pair_indices, option_indices = np.intersect1d(
        pairs, option_pairs, assume_unique=True, return_indices=True
    )
    effects[pair_indices] += direct_effects[option_indices]
    entries = np.sqrt(variances[pairs]), (original_pairs[pairs], np.arange(pairs.size))
    errors = sparse.csr_array(entries, (original_counts.size, pairs.size)) @ effects
    return errors.T @ errors


def compute_spurious_information(
    mdp: TabularMDP,
    sample_counts: SampleCounts,
    entry_jacobian: np.ndarray,
    option_pairs: np.ndarray,
    option_weights: np.ndarray,
) -> np.ndarray:
    """Return the information (K, K) that arises because sampling error makes equal options differ.

    It is the sampling covariance of each option's mean of ``entry_jacobian`` (S, K) over its next states,
    summed with ``option_weights`` (C,).
    """
    original_counts, original_pairs = sample_counts
    counts = original_counts[original_pairs[option_pairs]]
    transitions = get_dynamics(mdp).matrix[option_pairs]
    coefficients = option_weights * (counts > 1) / (counts - 1).clip(1)
    centered = entry_jacobian - entry_jacobian.mean(axis=0)
    means = transitions @ centered
    return (centered.T * (coefficients @ transitions)) @ centered - (means.T * coefficients) @ means
