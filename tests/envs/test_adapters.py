"""Conversion by reading matrices, exploring or sampling, and evaluation in the original environment."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gym_ids import CLIFF_WALKING_ID
from score_real_environments import choose_blackjack_action, choose_mountain_car_action

import irl_agents as irl
from irl_envs import LearnedReward, from_gymnasium
from irl_envs.adapters.discretization import Discretization


class CombinationLock(gym.Env):
    """Terminates after the actions 2, 1, 2. The observation is whether the last action was correct."""

    action_space = gym.spaces.Discrete(2, start=1)
    observation_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.progress = 0
        return 0, {}

    def step(self, action):
        self.progress = self.progress + 1 if action == (2, 1, 2)[self.progress] else 0
        return int(self.progress > 0), float(self.progress == 3), self.progress == 3, False, {}


def get_progress(env):
    return env.progress


def compute_optimal_policy(tabular_env):
    return irl.solve(tabular_env, tabular_env.true_reward).policy


def compute_normalized_return(tabular_env, demonstrator, episodes, test_episodes):
    """Return the learner's real return, scaled so that a random policy has 0 and the demonstrator 1."""
    fit = irl.max_causal_entropy(
        tabular_env, irl.collect(tabular_env, demonstrator, episodes=episodes, seed=0)
    )
    learned, demonstrated, random = (
        irl.real_returns(tabular_env, agent, episodes=test_episodes, seed=1).mean()
        for agent in (fit, demonstrator, irl.uniform_policy(tabular_env.mdp))
    )
    return (learned - random) / (demonstrated - random)


def test_exploration_gives_exact_model():
    tabular_env = from_gymnasium(CombinationLock(), discount=0.5, explore=get_progress)
    assert tabular_env.mdp.samples is None
    assert irl.solve(tabular_env, tabular_env.true_reward).values.tolist() == pytest.approx([0.25, 0.5, 1, 0])
    demos = irl.collect(
        pickle.loads(pickle.dumps(tabular_env)), compute_optimal_policy(tabular_env), episodes=1, seed=0
    )
    assert (demos.states.tolist(), demos.actions[:-1].tolist()) == ([0, 1, 2, 3], [1, 0, 1])


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (CombinationLock(), {"explore": True}, "state description is incomplete"),
        (CombinationLock(), {"explore": get_progress, "max_states": 3}, "more than max_states=3 states"),
        (gym.make("FrozenLake-v1"), {"explore": True}, "it is stochastic"),
        (gym.make("FrozenLake-v1"), {"bins": 5}, "bins=5 does not apply"),
        (gym.make("Blackjack-v1"), {"bins": 5}, "bins=5 requires real-valued"),
        (gym.make("CartPole-v1"), {"bins": 50}, "6,250,000 states"),
        (gym.make("CartPole-v1"), {"bins": [5, 5]}, "has 4 real-valued components"),
    ],
)
def test_from_gymnasium_explains_why_conversion_fails(env, options, message):
    with pytest.raises(ValueError, match=message):
        from_gymnasium(env, discount=0.9, **options)


def test_estimated_model_reports_sample_count_and_matches_published_table():
    exact = from_gymnasium(gym.make("FrozenLake-v1"), discount=0.9)
    tabular_env = from_gymnasium(gym.make("FrozenLake-v1"), discount=0.9, samples=8000)
    assert "estimated from 8,000 transitions" in repr(tabular_env.mdp)
    frequent_pairs = np.flatnonzero(tabular_env.mdp.samples.ravel() > 200)
    non_terminal_states = np.flatnonzero(~exact.mdp.terminal)
    estimated = tabular_env.mdp.transitions[frequent_pairs][:, non_terminal_states].toarray()
    published = exact.mdp.transitions[frequent_pairs][:, non_terminal_states].toarray()
    assert frequent_pairs.size >= 8 and estimated == pytest.approx(published, abs=0.09)


def test_blackjack_is_learned_from_function_of_observations():
    tabular_env = from_gymnasium(gym.make("Blackjack-v1"), discount=1, samples=6000)
    assert tabular_env.mdp.state_names[-2:] == ("hand=31 dealer=10 ace=1", "ended")
    assert (
        compute_normalized_return(tabular_env, choose_blackjack_action, episodes=600, test_episodes=500) > 0.9
    )


def test_mountain_car_is_learned_from_transitions_missing_in_model():
    tabular_env = from_gymnasium(gym.make("MountainCar-v0"), discount=0.99, bins=24, samples=40_000)
    assert (
        compute_normalized_return(tabular_env, choose_mountain_car_action, episodes=10, test_episodes=5) > 0.8
    )


def test_mountain_car_reaches_95_percent_of_continuous_demonstrator():
    tabular_env = from_gymnasium(gym.make("MountainCar-v0"), discount=0.99, world_seed=1)
    assert (
        compute_normalized_return(tabular_env, choose_mountain_car_action, episodes=30, test_episodes=50)
        > 0.95
    )


class Chain(gym.Env):
    """A chain in which one action per state advances, and the others return to state 0."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Discrete(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position = self.position + 1 if action == self.position % 3 else 0
        return self.position, float(self.position == 9), self.position == 9, False, {}


def test_count_based_exploration_samples_pairs_that_random_actions_miss():
    # A uniform policy reaches the end in one of 3 ** 9 attempts.
    tabular_env = from_gymnasium(Chain(), discount=0.9, samples=20_000)
    assert tabular_env.mdp.samples[:9].min() >= 5
    assert irl.real_returns(
        tabular_env, compute_optimal_policy(tabular_env), episodes=1, seed=0, steps=9
    ).tolist() == [1]


def test_find_cell_matches_find_cells():
    discretization = Discretization(
        gym.spaces.Box(np.float32([-1, -np.inf]), np.float32([2, np.inf])), [7, 5]
    )
    points = np.random.default_rng(0).normal(0, 2, (300, 2))
    discretization.fill_missing_bounds(points[:50])
    assert [discretization.find_cell(point) for point in points] == discretization.find_cells(points).tolist()


def test_coarse_default_bins_cause_warning():
    with pytest.warns(UserWarning, match="only 7 bins"):
        from_gymnasium(gym.make("CartPole-v1"), discount=0.9, samples=500)


def test_seals_matrices_are_read_and_horizon_truncates():
    pytest.importorskip("seals")
    env = gym.make("seals/CliffWorld7x4XY-v0")
    tabular_env = from_gymnasium(env, discount=0.99)
    assert tabular_env.mdp.transitions.toarray() == pytest.approx(
        env.unwrapped.transition_matrix.reshape(-1, 28)
    )
    assert np.array_equal(tabular_env.true_reward, env.unwrapped.reward_matrix)
    demos = irl.collect(tabular_env, compute_optimal_policy(tabular_env), episodes=2, seed=0)
    assert demos.lengths.tolist() == [10, 10] and not demos.terminated.any()
    assert (
        compute_normalized_return(
            tabular_env, compute_optimal_policy(tabular_env), episodes=10, test_episodes=50
        )
        > 0.95
    )


def test_minigrid_reward_transfers_to_another_layout():
    pytest.importorskip("minigrid")
    env = gym.make("MiniGrid-LavaCrossingS9N1-v0")
    train_env, transfer_env = (from_gymnasium(env, discount=0.99, world_seed=seed) for seed in (0, 3))
    assert train_env.mdp.state_names[0] == "row=1 column=1 facing=east"
    assert train_env.mdp.state_names != transfer_env.mdp.state_names
    fit = irl.max_causal_entropy(
        train_env, irl.collect(train_env, compute_optimal_policy(train_env), episodes=1, seed=0)
    )
    optimal, learned = (
        irl.real_returns(transfer_env, agent, episodes=1, seed=0)
        for agent in (compute_optimal_policy(transfer_env), fit.transfer(transfer_env))
    )
    assert learned == optimal > 0.9


def test_collect_accepts_predict_method_and_rejects_invalid_arguments():
    class Agent:
        def predict(self, observation):
            return np.array(1), None

    tabular_env = from_gymnasium(gym.make(CLIFF_WALKING_ID), discount=0.9)
    assert irl.real_returns(tabular_env, Agent(), episodes=1, seed=0, steps=3).tolist() == [-300]
    with pytest.raises(ValueError, match="In episode 0, step 0, the agent chose 7"):
        irl.collect(tabular_env, lambda observation: 7, episodes=1, seed=0)
    with pytest.raises(TypeError, match="from_gymnasium converts"):
        irl.collect(gym.make(CLIFF_WALKING_ID), Agent(), episodes=1, seed=0)


def test_learned_reward_replaces_only_reward():
    tabular_env = from_gymnasium(CombinationLock(), discount=0.5, explore=get_progress)
    fit = irl.Fit.from_reward("test", tabular_env, np.arange(8).reshape(4, 2))
    env = LearnedReward(CombinationLock(), tabular_env, fit, shaping=False)
    env.reset()
    assert [env.step(action) for action in (2, 1, 2)] == [
        (1, 1, False, False, {"true_reward": 0}),
        (1, 2, False, False, {"true_reward": 0}),
        (1, 5, True, False, {"true_reward": 1}),
    ]
