"""Features of terminal states.

No action is taken in a terminal state, so its features are added to the transitions that enter it.
"""

import numpy as np
from scipy import sparse

from irl_envs.features import FeatureMap, compute_column_extremes, create_averaging_matrix


def compute_entry_features(
    features: FeatureMap, terminal_mask: np.ndarray, allowed_mask: np.ndarray
) -> sparse.csr_array:
    """Return the features (S, K) added on entering each state. The rows of non-terminal states are zero.

    Constant features are excluded because they count steps. Action-dependent features are excluded
    because they are undefined where no action is taken.
    """
    state_features = features.matrix
    included_mask = np.ones(features.n_features, bool)
    if features.per_action:
        pair_mask = allowed_mask | terminal_mask[:, None]
        pairs = np.flatnonzero(pair_mask)
        first_action_policy = np.eye(features.n_actions)[pair_mask.argmax(axis=1)]
        state_features = create_averaging_matrix(first_action_policy) @ features.matrix
        differences = features.matrix[pairs] - state_features[pairs // features.n_actions]
        included_mask = abs(differences).sum(axis=0) == 0
    included_mask &= np.ptp(compute_column_extremes(state_features), axis=0) > 0
    row_selector = sparse.diags_array(terminal_mask.astype(float))
    column_selector = sparse.diags_array(included_mask.astype(float))
    return sparse.csr_array(row_selector @ state_features @ column_selector)
