from dataclasses import replace
from functools import reduce
from operator import add

import gymnasium as gym
import numpy as np
import pytest

import irl_agents as irl
from irl_envs import TabularMDP

SMALL_GRID = {"size": 32, "cell_size": 4}


def simulate_expert(env, count, seed, steps=200):
    return irl.rollout(env, irl.solve(env, env.true_reward).policy, episodes=count, steps=steps, seed=seed)


def create_two_goals(**options):
    return gym.make("irl_envs:TwoGoals-v0", **SMALL_GRID, **options).unwrapped


def create_gridworld(seed, **options):
    return gym.make("irl_envs:Gridworld-v0", world_seed=seed, **options).unwrapped


def create_river_crossing_env():
    rows = ["".join(row) for row in create_two_goals().terrain]
    return create_two_goals(text_map=[row.replace("~", ".").replace("=", "~") for row in rows])


def fit_unlabeled_weights(*arguments, **options):
    return irl.max_causal_entropy(*arguments, **options).unlabeled_weights.tolist()


@pytest.mark.parametrize(
    "create_other_env",
    [
        lambda: create_two_goals(performer="to B"),
        lambda: create_two_goals(performer="reverse"),
        create_river_crossing_env,
    ],
)
def test_pooling_selects_only_expert_episodes(create_other_env):
    env = create_two_goals()
    labeled = simulate_expert(env, 1, 0)
    unlabeled = simulate_expert(env, 10, 1) + simulate_expert(create_other_env(), 10, 2)
    fit = irl.max_causal_entropy(env, labeled, unlabeled)
    scorer = irl.Yardstick(env, env.true_reward)
    assert fit.unlabeled_weights.tolist() == [1] * 10 + [0] * 10
    assert fit.weights == pytest.approx(irl.max_causal_entropy(env, labeled + unlabeled[:10]).weights)
    assert scorer.value(fit.policy) > 0.99 * scorer.optimal


def test_pooling_without_experts_equals_labeled_fit():
    env = create_two_goals()
    labeled = simulate_expert(env, 1, 0)
    random_walks = irl.rollout(env, irl.uniform_policy(env.mdp), episodes=5, steps=200, seed=1)
    fit = irl.max_causal_entropy(
        env, labeled, random_walks + simulate_expert(create_two_goals(performer="to B"), 10, 2)
    )
    assert not fit.unlabeled_weights.any()
    assert fit.weights == pytest.approx(irl.max_causal_entropy(env, labeled).weights)


def test_by_performer_pools_all_or_none_of_a_demonstrators_episodes():
    env = create_two_goals()
    to_b = create_two_goals(performer="to B")
    unlabeled = simulate_expert(env, 4, 1) + simulate_expert(to_b, 4, 2)
    named = replace(unlabeled, performers=np.array(list("aaabbbbb"), object))
    assert fit_unlabeled_weights(env, simulate_expert(env, 1, 0), named) == [1] * 4 + [0] * 4
    assert (
        fit_unlabeled_weights(env, simulate_expert(env, 1, 0), named, by_performer=True) == [1] * 3 + [0] * 5
    )


def test_pooling_includes_expert_episodes_to_other_goals():
    env = create_gridworld(14, **SMALL_GRID)
    labeled = simulate_expert(env, 1, 0)
    unlabeled = simulate_expert(env, 20, 1)
    rewards = env.true_reward[unlabeled.states[unlabeled.last_rows]]
    other_goal_mask = (rewards > 0) & (rewards != env.true_reward[labeled.states[-1]])
    fit = irl.max_causal_entropy(
        env, labeled, unlabeled + simulate_expert(create_gridworld(15, **SMALL_GRID), 20, 2)
    )
    scorer = irl.Yardstick(env, env.true_reward)
    assert other_goal_mask.sum() >= 5
    assert fit.unlabeled_weights.tolist() == [1] * 20 + [0] * 20
    assert scorer.value(fit.policy) > 0.98 * scorer.optimal


def test_pooling_excludes_demonstrator_with_same_path_and_different_reward():
    env = create_gridworld(23)
    labeled = simulate_expert(env, 1, [23, 0], 500)
    other_demos = simulate_expert(create_gridworld(24039), 1, [23, 41], 500)
    assert fit_unlabeled_weights(env, labeled, other_demos) == [0]


def test_pooling_excludes_population_with_distinct_rewards():
    env = create_gridworld(3, **SMALL_GRID)
    labeled = simulate_expert(env, 1, 0)
    unlabeled = reduce(
        add, (simulate_expert(create_gridworld(100 + index, **SMALL_GRID), 1, index) for index in range(12))
    )
    assert not any(fit_unlabeled_weights(env, labeled, unlabeled))


def test_pooling_excludes_episodes_that_follow_expert_and_then_enter_hazard():
    goal = 12
    hole = 13
    forward_states = np.minimum(np.arange(14) + 1, goal)
    next_states = np.column_stack([forward_states, np.zeros(14, int), np.zeros(14, int)])
    next_states[goal - 1, 1] = hole
    features = np.eye(42).reshape(14, 3, 42)
    corridor = TabularMDP(
        np.eye(14)[next_states], discount=0.5, terminal=np.arange(14) >= goal, features=features
    )
    goal_episode = irl.Demonstrations.from_arrays([[*range(goal), goal]], [[0] * goal])
    hazard_episode = irl.Demonstrations.from_arrays([[*range(goal), hole]], [[0] * (goal - 1) + [1]])
    assert fit_unlabeled_weights(corridor, goal_episode, reduce(add, [hazard_episode] * 5)) == [0] * 5
    assert fit_unlabeled_weights(corridor, goal_episode, reduce(add, [goal_episode] * 5)) == [1] * 5
    assert (
        fit_unlabeled_weights(corridor, goal_episode, reduce(add, [goal_episode] * 5 + [hazard_episode] * 5))
        == [1] * 5 + [0] * 5
    )
