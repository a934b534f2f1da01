"""The optimal policy subject to not terminating much earlier than a soft-optimal demonstrator."""

import numpy as np

from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.evaluation import evaluate
from irl_agents.solvers.planning import solve
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs.mdp import TabularMDP

# Minimum remaining episode length after an action, relative to that after the most likely action. It exceeds
# 2/3 because an action with stochastic outcomes may terminate only with some probability.
MIN_LENGTH_RATIO = 0.749


def constrain_termination(
    mdp: TabularMDP,
    reward: np.ndarray,
    optimal_policy: np.ndarray,
    soft_policy: np.ndarray,
    constrained_mask: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """Return constrained actions (S,), and whether they differ from ``optimal_policy`` for ``reward``.

    A soft-optimal demonstrator may continue only for the entropy bonus, which is not part of the reward. So
    in the states of ``constrained_mask`` (S,), an action is excluded if its expected remaining episode length
    is much shorter than that of the most likely action.
    """
    if not mdp.terminal.any():
        return optimal_policy, False
    states = np.arange(mdp.n_states)
    modal_actions = soft_policy.argmax(axis=1)
    state_lengths = evaluate(mdp, soft_policy, np.ones(mdp.n_states))
    pair_lengths = get_dynamics(mdp).compute_q_values(np.ones(mdp.allowed.shape), state_lengths)
    excluded_mask = (
        (pair_lengths < pair_lengths[states, modal_actions, None] * MIN_LENGTH_RATIO)
        & mdp.valid_pair_mask
        & constrained_mask[:, None]
    )
    if not excluded_mask[states, optimal_policy].any():
        return optimal_policy, False
    try:
        return solve(mdp.replace(allowed=mdp.allowed & ~excluded_mask), reward).policy, True
    except UnboundedError:  # at discount 1, only the excluded actions terminate
        return np.where(constrained_mask, modal_actions, optimal_policy), True
