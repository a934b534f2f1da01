from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from random_models import create_random_model, seeds, to_dense

import irl_agents as irl
from irl_envs import TabularMDP

# Action 0 stays in the state and action 1 advances. State 2 is terminal.
CORRIDOR_MDP = TabularMDP(np.eye(3)[[[0, 1], [1, 2], [2, 2]]], discount=1, terminal=[False, False, True])


@pytest.mark.parametrize("planner", [irl.solve, irl.policy_iteration, irl.value_iteration])
def test_planner_converges_when_first_action_is_improper(planner):
    solution = planner(CORRIDOR_MDP, [-1, -1, 0])
    assert solution.values == pytest.approx([-2, -1, 0])
    assert solution.policy[:2].tolist() == [1, 1]


def test_tie_breaking_does_not_postpone_reward_indefinitely():
    reward = [[0, 0], [0, 5], [0, 0]]
    assert irl.evaluate(CORRIDOR_MDP, irl.solve(CORRIDOR_MDP, reward).policy, reward) == pytest.approx(
        [5, 5, 0]
    )


def test_zero_reward_cycle_is_preferred_to_costly_termination():
    assert irl.solve(CORRIDOR_MDP, [[0, -1], [-1, -1], [0, 0]]).values == pytest.approx([0, -1, 0])


def test_unbounded_values_raise_value_error():
    with pytest.raises(ValueError, match="unbounded in state 0"):
        irl.solve(CORRIDOR_MDP, [1, 0, 0])
    with pytest.raises(ValueError, match="unbounded in state 0"):
        irl.evaluate(CORRIDOR_MDP, [0, 1, 0], [-1, -1, 0])
    with pytest.raises(ValueError, match="soft values are unbounded"):
        irl.soft_solve(CORRIDOR_MDP, [0, 0, 0])


@given(seed=seeds)
def test_solve_matches_best_proper_policy(seed):
    mdp, reward = create_random_model(seed, discounts=(1,), max_states=4)
    cost = -1 - np.abs(reward)
    transitions, rewards = to_dense(mdp, cost)
    states = np.arange(mdp.n_states)
    expected = np.full(mdp.n_states, -np.inf)
    for policy in product(*map(np.flatnonzero, mdp.allowed)):
        system = np.eye(mdp.n_states) - transitions[states, policy]
        if np.linalg.cond(system) < 1e12:
            expected = np.maximum(expected, np.linalg.solve(system, rewards[states, policy]))
    if np.isinf(expected).any():
        with pytest.raises(ValueError, match="no policy can end the episode"):
            irl.solve(mdp, cost)
    else:
        assert irl.solve(mdp, cost).values == pytest.approx(expected, rel=1e-8, abs=1e-8)


def test_nearly_closed_positive_reward_cycle_is_unbounded():
    transitions = np.zeros((30, 2, 30))
    states = np.arange(30)
    transitions[states, 0, (states - 1).clip(0)] = 0.9
    transitions[:, 1, -1] = 1
    transitions[states, 0, (states + 1).clip(max=29)] += 0.1
    with pytest.raises(ValueError, match="unbounded"):
        irl.solve(TabularMDP(transitions, discount=1, terminal=states == 29), np.ones(30), max_iterations=100)


def create_large_grid(slip):
    grid = gym.make("irl_envs:Gridworld-v0", size=40, cell_size=5, slip=slip).unwrapped.mdp
    mdp = TabularMDP(grid.transitions, discount=1, terminal=np.arange(grid.n_states) == 820)
    return mdp, grid.reward(-np.exp(np.random.default_rng(0).normal(size=grid.n_features)))


@pytest.mark.parametrize("slip", [0, 0.3])
def test_large_grid_needs_few_exact_evaluations(slip):
    mdp, reward = create_large_grid(slip)
    solution = irl.solve(mdp, reward)
    expected = reward + (mdp.transitions @ solution.values).reshape(mdp.n_states, -1).max(axis=1)
    assert solution.values == pytest.approx(np.where(mdp.terminal, 0, expected), abs=1e-9)
    assert solution.iterations <= 6


def test_large_grid_policy_terminates_despite_low_cost_cycle():
    mdp, reward = create_large_grid(0)
    reward[0] = -1e-11  # a corner, where an action toward the wall is a self-loop
    assert irl.solve(mdp, reward).values[0] < -1
    reward[0] = 1e-3
    with pytest.raises(ValueError, match="unbounded"):
        irl.solve(mdp, reward)
