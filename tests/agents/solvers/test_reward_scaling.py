"""Tests that a very large, avoidable penalty is equivalent to an action mask."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from random_models import create_random_policy, seeds

import irl_agents as irl
from irl_envs import TabularMDP

PLANNERS = [irl.solve, irl.policy_iteration, irl.value_iteration, irl.soft_solve]
SAFE_STATE_COUNT = 12
PENALTY_STATE_COUNT = 3


def create_penalty_model(seed):
    """Return a model whose action 3 can reach penalty states, a copy that masks it, and rewards."""
    rng = np.random.default_rng(seed)
    n_states = SAFE_STATE_COUNT + PENALTY_STATE_COUNT
    discount = rng.choice([0, 0.5, 0.95, 1])
    transitions = np.zeros((n_states, 4, n_states))
    transitions[:, :, :SAFE_STATE_COUNT] = rng.dirichlet(np.full(SAFE_STATE_COUNT, 0.3), (n_states, 4))
    transitions[:SAFE_STATE_COUNT, 3] = rng.dirichlet(np.ones(n_states), SAFE_STATE_COUNT)
    if discount < 1:
        transitions[-1] = np.eye(n_states)[-1]  # the last penalty state is absorbing
    terminal_mask = (np.arange(n_states) == 0) & (discount == 1 or rng.random() < 0.5)
    mdp = TabularMDP(transitions, discount=discount, terminal=terminal_mask)
    return mdp, mdp.replace(allowed=np.tile(np.arange(4) < 3, (n_states, 1))), -2 - rng.random((n_states, 4))


@pytest.mark.parametrize("planner", PLANNERS)
@settings(max_examples=30)
@given(seed=seeds)
def test_avoidable_penalty_matches_masked_model(planner, seed):
    mdp, masked_mdp, base_rewards = create_penalty_model(seed)
    rng = np.random.default_rng(seed)
    scale = 1 if planner is irl.soft_solve else rng.choice([1e-9, 1])
    penalty = rng.choice([1e9, 1e12, 1e30, 1e100])
    reward = scale * base_rewards
    expected = planner(masked_mdp, reward)
    reward[SAFE_STATE_COUNT:] -= penalty * rng.integers(2)
    reward[:, 3] -= penalty
    actual = planner(mdp, reward)
    assert actual.converged
    assert actual.values[:SAFE_STATE_COUNT] == pytest.approx(
        expected.values[:SAFE_STATE_COUNT], rel=0, abs=2e-6 if scale == 1 else 1e-14
    )
    assert actual.policy[1:SAFE_STATE_COUNT] == pytest.approx(expected.policy[1:SAFE_STATE_COUNT], abs=1e-5)


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("discount", [0.9, 1])
def test_policy_is_optimal_in_penalized_state(planner, discount):
    transitions = np.eye(4)[[[1, 2], [3, 3], [3, 3], [3, 3]]]
    mdp = TabularMDP(transitions, discount=discount, terminal=np.arange(4) == 3)
    actual = planner(mdp, [-1e18, 1, 1.01, 0])
    expected = planner(mdp, [0, 1, 1.01, 0])
    assert actual.policy[0] == pytest.approx(expected.policy[0])
    assert actual.values[0] == pytest.approx(-1e18)


@pytest.mark.parametrize("planner", PLANNERS)
def test_unavoidable_penalty_is_included_in_values(planner):
    mdp, _, reward = create_penalty_model(1)
    mdp = mdp.replace(discount=0.9)
    reward[SAFE_STATE_COUNT:] = -1e12
    reward[:, :3] = -1e12
    actual = planner(mdp, reward)
    assert actual.converged
    assert actual.values == pytest.approx(1e12 * irl.solve(mdp, reward / 1e12, tol=1e-12).values, rel=1e-9)


def test_evaluate_is_unaffected_by_unreachable_penalty():
    env = gym.make("irl_envs:Highway-v0").unwrapped
    n_states = env.mdp.n_states
    transitions = np.zeros((n_states + 1, env.mdp.n_actions, n_states + 1))
    transitions[:n_states, :, :n_states] = np.random.default_rng(0).dirichlet(
        np.full(n_states, 0.002), transitions[:n_states].shape[:2]
    )
    transitions[n_states] = 1 / (n_states + 1)
    mdp = TabularMDP(transitions, discount=0.9)
    policy = create_random_policy(mdp, 0)
    expected, actual = (
        irl.evaluate(mdp, policy, np.append(env.true_reward, penalty)) for penalty in (0, -1e12)
    )
    assert actual[:n_states] == pytest.approx(expected[:n_states], rel=0, abs=1e-9)
