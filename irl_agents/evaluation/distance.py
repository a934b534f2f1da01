"""The STARC distance between two reward functions (Skalse et al., 2024)."""

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.results.fit import Fit
from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.evaluation import evaluate
from irl_agents.solvers.policies import uniform_policy
from irl_agents.solvers.undiscounted import compute_distances
from irl_envs.mdp import Model, TabularMDP, as_mdp

ADVANTAGE_RELATIVE_TOLERANCE = 1e-10  # of the Q-values' norm; smaller advantages are rounding error


def reward_distance(model: Model, first: ArrayLike | Fit, second: ArrayLike | Fit) -> float:
    """Measure how differently two rewards rank policies, by the STARC metric of Skalse et al. (2024).

    Each reward is replaced by its advantage function under the uniform policy, scaled to unit norm. The
    result is half the Euclidean distance between the two. Unreachable states are ignored.

    Args:
        model: A model, or an environment that has one.
        first: A reward of shape (S,) or (S, A), or a fit that has one.
        second: The other reward or fit.

    Returns:
        A distance from 0, if the rewards differ only by potential shaping and a positive scale, to 1, if they
        are opposite. A reward under which all policies have the same value is at 0.5 from any other.

    Raises:
        ValueError: If a reward has the wrong shape.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP([[[1, 0], [0, 1]], [[1, 0], [0, 1]]], discount=0.9)
        >>> round(irl.reward_distance(mdp, [0, 1], [5, 8]), 6)
        0.0
        >>> round(irl.reward_distance(mdp, [0, 1], [1, 0]), 6)
        1.0
    """
    mdp = as_mdp(model)
    reachable_mask = np.isfinite(compute_distances(get_dynamics(mdp).adjacency, mdp.initial > 0))
    pair_mask = mdp.valid_pair_mask & reachable_mask[:, None]
    difference = _standardize_reward(mdp, first, pair_mask) - _standardize_reward(mdp, second, pair_mask)
    return float(np.linalg.norm(difference) / 2)


def _standardize_reward(mdp: TabularMDP, reward: ArrayLike | Fit, pair_mask: np.ndarray) -> np.ndarray:
    """Return the uniform policy's advantages, which are invariant to shaping, scaled to unit norm."""
    reward = mdp.validate_reward(reward.reward if isinstance(reward, Fit) else reward)
    dynamics = get_dynamics(mdp)
    values = evaluate(mdp, uniform_policy(mdp), reward)
    q_values = dynamics.compute_q_values(dynamics.expand_rewards(reward, masked_value=0), values)
    advantages = (q_values - values[:, None])[pair_mask]
    norm = np.linalg.norm(advantages)
    if norm > ADVANTAGE_RELATIVE_TOLERANCE * np.linalg.norm(q_values[pair_mask]):
        return advantages / norm
    return 0 * advantages
