"""The scale of each feature, which makes the prior and the optimizer independent of its units."""

import numpy as np
from scipy import sparse

from irl_agents.likelihood.choice_sets import ChoiceSets
from irl_agents.solvers.dynamics import get_dynamics
from irl_envs.mdp import TabularMDP

OUTLIER_RATIO = 3  # the maximum ratio of a scale to the median difference
MAX_SAMPLE_SIZE = 2**20  # larger sets of differences are subsampled, which preserves their quantiles
RELATIVE_ROUNDING_ERROR = 1e-14


def compute_feature_differences(
    mdp: TabularMDP, choice_sets: ChoiceSets, pairs: np.ndarray, extremes: np.ndarray
) -> sparse.csr_array:
    """Return differences (M, K) between the features of the modal option of each set and the others.

    A feature that is equal for all the options of each set is compared with the next states instead.
    """
    feature_map = mdp.feature_map
    rounding_errors = RELATIVE_ROUNDING_ERROR * np.abs(extremes).max(axis=0)

    def subtract_pairs(first: np.ndarray, second: np.ndarray) -> sparse.csr_array:
        stride = first.size * feature_map.matrix.nnz // feature_map.matrix.shape[0] // MAX_SAMPLE_SIZE + 1
        rows = [
            feature_map.get_rows(*np.divmod(pair_indices[::stride], mdp.n_actions))
            for pair_indices in (first, second)
        ]
        differences = feature_map.matrix[rows[0]] - feature_map.matrix[rows[1]]
        differences.data[np.abs(differences.data) <= rounding_errors[differences.indices]] = 0
        differences.eliminate_zeros()
        return differences

    modal_pairs = pairs[choice_sets.find_modal_options()]
    action_differences = subtract_pairs(pairs, modal_pairs)
    state_feature_mask = np.bincount(action_differences.indices, minlength=mdp.n_features) == 0
    if not state_feature_mask.any():
        return action_differences
    transitions = get_dynamics(mdp).matrix[pairs].tocoo()
    non_terminal_mask = ~mdp.terminal[transitions.col]
    origins = modal_pairs[transitions.row[non_terminal_mask]]
    links = origins // mdp.n_actions * mdp.n_states + transitions.col[non_terminal_mask]
    links, first_entries = np.unique(links, return_index=True)
    next_states = links % mdp.n_states
    next_pairs = next_states * mdp.n_actions + mdp.allowed[next_states].argmax(axis=1)
    state_differences = subtract_pairs(next_pairs, origins[first_entries])
    state_differences.data *= state_feature_mask[state_differences.indices]
    state_differences.eliminate_zeros()
    return sparse.vstack([action_differences, state_differences], format="csr")


def compute_ranges(extremes: np.ndarray) -> np.ndarray:
    """Return the ranges (K,) of ``extremes`` (2, K). A constant gets its magnitude, or 1 if that is zero."""
    ranges = np.ptp(extremes, axis=0)
    magnitudes = np.abs(extremes).max(axis=0)
    return np.where(
        ranges > RELATIVE_ROUNDING_ERROR * magnitudes, ranges, np.where(magnitudes > 0, magnitudes, 1.0)
    )


def compute_feature_scales(differences: sparse.csr_array, ranges: np.ndarray) -> np.ndarray:
    """Return the upper quartile (K,) of each column's non-zero absolute ``differences``.

    It is at most ``OUTLIER_RATIO`` times their median. A feature that never differs gets its range.
    """
    columns = differences.indices
    magnitudes = np.abs(differences.data)
    counts = np.bincount(columns, minlength=ranges.size)
    sorted_magnitudes = np.append(magnitudes[np.lexsort((magnitudes, columns))], np.inf)
    median, quartile = (
        sorted_magnitudes[np.where(counts > 0, counts.cumsum() - counts + rank, -1)]
        for rank in ((counts - 1) // 2, 3 * counts // 4)
    )
    return np.min([quartile, OUTLIER_RATIO * median, ranges], axis=0)
