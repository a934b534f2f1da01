"""The weights, if there are any, that add a constant to every value and so change no choice."""

import numpy as np
from scipy import sparse

from irl_agents.likelihood.feature_scales import compute_ranges
from irl_envs.features import compute_column_extremes
from irl_envs.mdp import TabularMDP

SOLVER_TOLERANCE = 1e-14
MAX_ITERATIONS = 200
RESIDUAL_TOLERANCE = 1e-9


def compute_shift_weights(mdp: TabularMDP, features: sparse.csr_array, episodic: bool) -> np.ndarray:
    """Return the minimum-norm weights (K,) of a constant step reward, with the remainder on termination.

    ``features`` has a row for each valid pair. The result is zero if they cannot express this reward.
    """
    target = np.ones(features.shape[0])
    if episodic:
        target = (
            1 - mdp.discount + mdp.discount * (mdp.transitions @ mdp.terminal)[mdp.valid_pair_mask.ravel()]
        )
    weights = _solve_weights(features, target, compute_ranges(compute_column_extremes(features)))
    return np.zeros(mdp.n_features) if weights is None else weights


def find_constant_weights(mdp: TabularMDP) -> np.ndarray | None:
    """Return the minimum-norm weights (K,) whose reward is 1 at every step, or None if there are none."""
    features = mdp.feature_map.valid_rows
    return _solve_weights(features, np.ones(features.shape[0]), mdp.feature_map.ranges)


def _solve_weights(features: sparse.csr_array, target: np.ndarray, ranges: np.ndarray) -> np.ndarray | None:
    from scipy.sparse.linalg import lsmr

    scaled = features @ sparse.diags_array(1 / ranges)
    weights = lsmr(scaled, target, atol=SOLVER_TOLERANCE, btol=SOLVER_TOLERANCE, maxiter=MAX_ITERATIONS)[0]
    return (
        weights / ranges if np.allclose(scaled @ weights, target, rtol=0, atol=RESIDUAL_TOLERANCE) else None
    )
