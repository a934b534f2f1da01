"""A life-cycle labor supply model, whose state is age, skill and savings."""

import numpy as np
from scipy import sparse

import irl_agents as irl
from irl_envs import TabularMDP

AGE_COUNT = 80
EPISODE_COUNT = 2000
# For each action (home, school, part time, full time): the mean change in skill and in savings.
STATE_INCREMENTS = np.array([(-1, -1), (2, -1), (0, 0), (1, 2)])
SAVINGS_SHOCKS = {-1: 0.2, 0: 0.6, 1: 0.2}  # the probability of each shock to savings


def generate_life_cycle_problem(level_count: int) -> tuple[TabularMDP, irl.Demonstrations, np.ndarray]:
    """Return a model with ``level_count`` skill and savings levels, its episodes, and its 21 weights."""
    shape = (AGE_COUNT, level_count, level_count)
    rng = np.random.default_rng(0)
    age, skill, savings = np.indices(shape).reshape(3, -1, 1, 1)
    next_coordinates = (
        age + 1,
        skill + STATE_INCREMENTS[:, :1],
        savings + STATE_INCREMENTS[:, 1:] + list(SAVINGS_SHOCKS),
    )
    next_states = np.ravel_multi_index(next_coordinates, shape, mode="clip").ravel()
    csr_arrays = (
        np.resize(list(SAVINGS_SHOCKS.values()), next_states.size),
        next_states,
        np.arange(0, next_states.size + 1, len(SAVINGS_SHOCKS)),
    )
    scaled_age = age.ravel() / AGE_COUNT
    scaled_skill = skill.ravel() / level_count
    scaled_savings = savings.ravel() / level_count
    state_features = np.column_stack(
        [
            scaled_age**0,
            scaled_age,
            scaled_age**2,
            scaled_skill,
            scaled_skill**2,
            scaled_savings,
            scaled_age * scaled_savings,
        ]
    )
    mdp = TabularMDP(
        sparse.csr_array(csr_arrays, shape=(age.size * len(STATE_INCREMENTS), age.size)),
        discount=0.95,
        features=_interact_with_actions(state_features),
        initial=(scaled_age == 0) / level_count**2,
        terminal=age.ravel() == AGE_COUNT - 1,
    )
    weights = rng.normal(size=mdp.n_features)
    policy = irl.soft_solve(mdp, mdp.reward(weights)).policy
    return mdp, irl.rollout(mdp, policy, episodes=EPISODE_COUNT, steps=AGE_COUNT, seed=0), weights


def _interact_with_actions(state_features: np.ndarray) -> sparse.csr_array:
    """Interact ``state_features`` with an indicator for each action except the reference action, home."""
    action_indicators = sparse.eye_array(len(STATE_INCREMENTS), len(STATE_INCREMENTS) - 1, k=-1)
    return sparse.csr_array(sparse.kron(state_features, action_indicators, format="csr"))
