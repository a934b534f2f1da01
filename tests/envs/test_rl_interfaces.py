"""``LearnedReward``, and the agents that ``collect`` accepts."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gym_ids import CLIFF_WALKING_ID
from score_shaping import run_q_learning
from sklearn.tree import DecisionTreeClassifier

import irl_agents as irl
from irl_envs import LearnedReward, from_gymnasium

LAKE_OPTIMAL_ACTIONS = [1, 1, 2, 1, 2, 2]


@pytest.fixture(scope="module")
def lake():
    return from_gymnasium(gym.make("FrozenLake-v1", is_slippery=False), discount=0.9)


@pytest.fixture(scope="module")
def lava_crossing_env():
    pytest.importorskip("minigrid")
    return from_gymnasium(gym.make("MiniGrid-LavaCrossingS9N1-v0"), discount=0.9)


def test_q_learning_solves_cliff_walking_with_default_export():
    tabular_env = from_gymnasium(gym.make(CLIFF_WALKING_ID), discount=0.99)
    demos = irl.collect(
        tabular_env, irl.solve(tabular_env, tabular_env.true_reward).policy, episodes=1, seed=0
    )
    env = LearnedReward(
        gym.make(CLIFF_WALKING_ID, max_episode_steps=100),
        tabular_env,
        irl.max_causal_entropy(tabular_env, demos),
    )
    for seed in range(3):
        policy = run_q_learning(env, 0.99, seed, episodes=60)
        assert irl.real_returns(tabular_env, policy, episodes=1, seed=0, steps=50).tolist() == [-13]


@pytest.mark.parametrize("actions", [LAKE_OPTIMAL_ACTIONS, [0, 2, 1]])
def test_shaping_subtracts_initial_value_from_every_return(lake, actions):
    fit = irl.Fit.from_reward("test", lake, np.random.default_rng(0).normal(size=(16, 4)))
    returns = []
    for shaping in (False, None):
        env = LearnedReward(gym.make("FrozenLake-v1", is_slippery=False), lake, fit, shaping=shaping)
        env.reset(seed=0)
        returns.append(sum(0.9**step * env.step(action)[1] for step, action in enumerate(actions)))
    assert returns[0] - returns[1] == pytest.approx(irl.solve(lake, fit.reward, tol=1e-9).values[0])


def test_autoreset_step_has_zero_reward(lake):
    autoreset_env = gym.wrappers.Autoreset(gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=2))
    env = LearnedReward(autoreset_env, lake, np.arange(1, 17))
    env.reset(seed=0)
    steps = [env.step(2) for _ in range(4)]
    assert [step[1] for step in steps] == [1, 2, 0, 1]
    assert {type(step[4]["true_reward"]) for step in steps} == {float}


def test_minigrid_weights_apply_to_layout_of_reset_seed(lava_crossing_env):
    fit = irl.Fit.from_weights("test", lava_crossing_env, [-1, 5, -7])
    env = LearnedReward(gym.make(lava_crossing_env.source_spec[0]), lava_crossing_env, fit)
    reference = gym.make(lava_crossing_env.source_spec[0])
    env.reset(seed=3)
    reference.reset(seed=3)
    assert env.unwrapped.grid == reference.unwrapped.grid
    reseeded_env = from_gymnasium(reference, discount=0.9, world_seed=3)
    for weights, expected in (([0, 1, 0], 5), ([0, 0, 1], -7)):
        policy = irl.solve(reseeded_env, reseeded_env.mdp.reward(weights)).policy
        env.reset(seed=3)
        rewards = [
            env.step(action)[1]
            for action in irl.collect(reseeded_env, policy, episodes=1, seed=0).actions[:-1]
        ]
        assert rewards == [-1] * (len(rewards) - 1) + [expected]


def test_minigrid_reward_table_rejects_other_layout(lava_crossing_env):
    env = LearnedReward(
        gym.make(lava_crossing_env.source_spec[0]), lava_crossing_env, lava_crossing_env.true_reward
    )
    env.reset(seed=0)
    with pytest.raises(ValueError, match="differs from that of world_seed=0"):
        env.reset(seed=3)


@pytest.mark.parametrize("deterministic", [None, True, False])
def test_predict_receives_state_and_episode_start(lake, deterministic):
    calls = []

    class RecurrentAgent:
        def predict(self, observation, state=None, episode_start=None, deterministic="default"):
            calls.append((state, episode_start.tolist(), deterministic))
            return np.array(LAKE_OPTIMAL_ACTIONS[state or 0]), (state or 0) + 1

    returns = irl.real_returns(lake, RecurrentAgent(), episodes=2, seed=0, deterministic=deterministic)
    expected = "default" if deterministic is None else deterministic
    assert returns.tolist() == [1, 1]
    assert calls == [(step or None, [step == 0], expected) for step in range(6)] * 2


def test_deterministic_selects_most_probable_action_of_policy(lake):
    policy = 0.2 + 0.2 * np.eye(4)[irl.solve(lake, lake.true_reward).policy]
    assert irl.real_returns(lake, policy, episodes=5, seed=0, deterministic=True).tolist() == [1] * 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("create_samples", [np.array, lambda rows: pd.DataFrame(rows, columns=["cell"])])
def test_classifier_acts_on_observations(lake, create_samples):
    classifier = DecisionTreeClassifier().fit(
        create_samples([[0], [4], [8], [9], [13], [14]]), LAKE_OPTIMAL_ACTIONS
    )
    assert irl.collect(lake, classifier, episodes=1, seed=0).actions[:-1].tolist() == LAKE_OPTIMAL_ACTIONS


def test_classifier_is_sampled_only_on_request(lake):
    classifier = DecisionTreeClassifier().fit([[0]] * 3, [1, 2, 2])
    for deterministic, expected in ((None, {2}), (False, {1, 2})):
        demos = irl.collect(lake, classifier, episodes=20, seed=0, steps=1, deterministic=deterministic)
        assert set(demos.actions[::2].tolist()) == expected
