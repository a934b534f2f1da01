import gymnasium as gym
import pytest

import irl_agents as irl
from irl_envs import from_gymnasium
from irl_envs.env import world_of


class RewardBonus(gym.Wrapper):
    def step(self, action):
        state, reward, *remaining_values = super().step(action)
        return state, reward + 1, *remaining_values


class TimeLimitSubclass(gym.wrappers.TimeLimit):
    pass


STEP_CHANGING_WRAPPERS = {
    "TransformAction": lambda env: gym.wrappers.TransformAction(
        env, lambda action: 3 - action, env.action_space
    ),
    "FlattenObservation": gym.wrappers.FlattenObservation,
    "StickyAction": lambda env: gym.wrappers.StickyAction(env, 0.25),
    "RewardBonus": RewardBonus,
}


@pytest.mark.parametrize("name", STEP_CHANGING_WRAPPERS)
def test_step_changing_wrapper_is_rejected_by_name(name):
    with pytest.raises(ValueError, match=name):
        from_gymnasium(STEP_CHANGING_WRAPPERS[name](gym.make("FrozenLake-v1")), discount=0.9)
    with pytest.raises(ValueError, match=name):
        irl.random_reward(
            gym.wrappers.TimeLimit(STEP_CHANGING_WRAPPERS[name](gym.make("irl_envs:Highway-v0")), 5)
        )


def test_history_dependent_reward_wrapper_is_rejected():
    with pytest.raises(ValueError, match="NormalizeReward"):
        from_gymnasium(gym.wrappers.NormalizeReward(gym.make("FrozenLake-v1")), discount=0.9)


def test_wrappers_that_preserve_transitions_are_accepted():
    env = gym.make("irl_envs:Highway-v0")
    wrapped_env = gym.Wrapper(
        TimeLimitSubclass(gym.wrappers.RecordEpisodeStatistics(gym.wrappers.ClipReward(env, 0, 1)), 5)
    )
    assert irl.random_reward(wrapped_env).policy.tolist() == irl.random_reward(env).policy.tolist()


def test_world_of_applies_reward_transforms():
    env = gym.make("irl_envs:TwoGoals-v0", size=8)
    assert world_of(env) is env.unwrapped
    assert world_of(env.unwrapped.mdp) is None
    transformed_env = world_of(
        gym.wrappers.ClipReward(gym.wrappers.TransformReward(env, lambda reward: -100 * reward), 0, 1)
    )
    assert sorted(set(transformed_env.true_reward)) == [0, 0.5]
    assert transformed_env.true_weights is None
    assert env.unwrapped.true_reward.max() == 0.01
    with pytest.raises(ValueError, match="NormalizeReward"):
        world_of(gym.wrappers.NormalizeReward(env))
