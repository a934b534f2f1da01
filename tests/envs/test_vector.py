"""Compare ``TabularVectorEnv`` with Gymnasium's ``SyncVectorEnv``."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from irl_envs import WORLD_IDS, TabularEnv, TabularMDP, TabularVectorEnv

NUM_ENVS = 6


def create_cycle_env():
    """Return a cycle with masked actions and a terminal state, deterministic for exact comparisons."""
    transitions = np.eye(5)[(np.arange(5)[:, None] + [0, 1, -1]) % 5]
    allowed_mask = np.ones((5, 3), bool)
    allowed_mask[0, 2] = False
    allowed_mask[2, 0] = False
    mdp = TabularMDP(
        transitions, discount=0.9, initial=np.eye(5)[0], terminal=np.eye(5)[3], allowed=allowed_mask
    )
    return TabularEnv(mdp, np.arange(15).reshape(5, 3))


def create_vector_envs(step_limit):
    return (
        TabularVectorEnv(create_cycle_env(), NUM_ENVS, step_limit),
        SyncVectorEnv([lambda: gym.wrappers.TimeLimit(create_cycle_env(), step_limit)] * NUM_ENVS),
    )


def sample_states(envs, seed):
    initial_states = envs.reset(seed=seed)[0]
    return np.array([initial_states, *(envs.step(np.full(envs.num_envs, 3))[0] for _ in range(20))])


@pytest.mark.parametrize(("step_limit", "expected_flag_count"), [(1, 2), (3, 3), (6, 4)])
def test_autoreset_termination_truncation_and_masks_match_sync_vector_env(step_limit, expected_flag_count):
    native_envs, sync_envs = create_vector_envs(step_limit)
    rng = np.random.default_rng(0)
    observed_flags = set()  # of (terminated, truncated)
    result = native_envs.reset(seed=0)
    assert data_equivalence(result, sync_envs.reset(seed=0), exact=True)
    for _ in range(200):
        actions = (rng.random((NUM_ENVS, 3)) * result[-1]["action_mask"]).argmax(axis=1)
        result = native_envs.step(actions)
        assert data_equivalence(result, sync_envs.step(actions), exact=True)
        observed_flags |= set(zip(result[2], result[3], strict=True))
    assert len(observed_flags) == expected_flag_count


def test_reset_mask_resets_only_selected_sub_envs():
    native_envs, sync_envs = create_vector_envs(3)
    reset_mask = np.arange(NUM_ENVS) % 2 == 0
    forward_actions = np.ones(NUM_ENVS, int)
    for call in (
        lambda envs: envs.reset(seed=0),
        lambda envs: envs.step(forward_actions),
        lambda envs: envs.reset(options={"reset_mask": reset_mask})[0],
        *[lambda envs: envs.step(forward_actions)] * 5,
    ):
        assert data_equivalence(call(native_envs), call(sync_envs), exact=True)


@pytest.mark.parametrize("env_id", WORLD_IDS)
def test_make_vec_returns_tabular_vector_env_with_time_limit(env_id):
    envs = gym.make_vec(env_id, 2)
    sync_envs = gym.make_vec(env_id, 2, vectorization_mode="sync")
    assert isinstance(envs, TabularVectorEnv)
    assert envs.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    assert (envs.observation_space, envs.action_space) == (
        sync_envs.observation_space,
        sync_envs.action_space,
    )
    envs.reset(seed=0)
    step_limit = gym.spec(env_id).max_episode_steps
    truncated = [envs.step([0, 1])[3].all() for _ in range(2 * step_limit + 1)]
    assert np.flatnonzero(truncated).tolist() == [step_limit - 1, 2 * step_limit]


def test_sampled_states_match_initial_and_transition_probabilities():
    envs = gym.make_vec("TwoGoals-v0", 20_000, size=8, slip=0.45, max_episode_steps=-1)
    assert np.bincount(envs.reset(seed=0)[0], minlength=64) / 20_000 == pytest.approx(
        envs.mdp.initial, abs=0.015
    )
    envs.reset(options={"state": 12})
    next_states, rewards, *_ = envs.step(np.full(20_000, 3))
    expected = envs.mdp.transitions[[12 * 4 + 3]].toarray()[0]
    assert np.bincount(next_states, minlength=64) / 20_000 == pytest.approx(expected, abs=0.015)
    assert expected.max() == pytest.approx(0.55) and (rewards == -0.005).all()


@pytest.mark.parametrize(("seed", "other_seed"), [(1, 2), ([1, 2, 3], [1, 2, 4]), ([1, None, None], 1)])
def test_seed_is_reproducible_and_sub_envs_differ(seed, other_seed):
    envs = gym.make_vec("Gridworld-v0", 3)
    states = sample_states(envs, seed)
    assert np.array_equal(states, sample_states(envs, seed))
    assert not np.array_equal(states, sample_states(envs, other_seed))
    assert not np.array_equal(states[:, 0], states[:, 1])


def test_invalid_arguments_raise_without_changing_states():
    envs = TabularVectorEnv(create_cycle_env(), 2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([1, 1])
    with pytest.raises(ValueError, match="one integer or 2 values, not 3"):
        envs.reset(seed=[1, 2, 3])
    envs.reset(seed=0)
    for actions, message in [
        ([1, 2], "Sub-environment 1 cannot take action 2 in state 0"),
        ([1, 3], "Sub-environment 1 cannot take action 3"),
        ([1], "actions must be 2 integers"),
        ([1.0, 1.0], "actions must be 2 integers"),
    ]:
        with pytest.raises(ValueError, match=message):
            envs.step(actions)
    assert envs.step([1, 0])[0].tolist() == [1, 0]
    with pytest.raises(ValueError, match="max_episode_steps must be"):
        TabularVectorEnv(create_cycle_env(), 2, 0)
