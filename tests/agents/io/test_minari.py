import re

import gymnasium as gym
import numpy as np
import pytest
from gym_ids import CLIFF_WALKING_ID

import irl_agents as irl
from irl_agents.data.validation import encode_demonstrations
from irl_envs import TabularEnv, TabularMDP, from_gymnasium

minari = pytest.importorskip("minari")
# Minari warns about missing metadata, such as the author and the code link.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def local_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


@pytest.fixture
def env():
    """Return a corridor whose state names are its indices in reverse order."""
    mdp = TabularMDP(
        np.stack([np.eye(3), np.eye(3, k=1)], axis=1),
        discount=0.9,
        terminal=[0, 0, 1],
        state_names=["2", "1", "0"],
        action_names=["wait", "go"],
    )
    return TabularEnv(mdp, [[1, 2], [3, 4], [0, 0]])


def test_built_in_environment_round_trips_and_is_recoverable():
    env = gym.make("irl_envs:Gridworld-v0", size=16)
    policy = irl.uniform_policy(env.unwrapped.mdp)
    demos = irl.rollout(env, policy, episodes=12, steps=3, seed=0)
    dataset = irl.to_minari(demos, "grid/random-v0", env, algorithm_name="uniform")
    assert irl.from_minari("grid/random-v0") == demos
    assert irl.from_minari(dataset.filter_episodes(lambda episode: episode.id >= 10)) == demos[10:]
    assert dataset.recover_environment().unwrapped.mdp.n_states == 256
    assert np.array_equal(dataset[0].rewards, env.unwrapped.true_reward[demos.states[:3]])


def test_labels_performers_and_termination_flags_round_trip(env):
    demos = irl.Demonstrations.from_arrays(
        [[2, 1, 0], [1, 1]],
        [["go", "go"], ["wait"]],
        performers=["Zoë", ""],
        labelled=[True, False],
        terminated=[True, False],
    )
    terminated_episode, truncated_episode = irl.to_minari(demos, "corridor-v0", env)
    assert (terminated_episode.observations.tolist(), terminated_episode.rewards.tolist()) == (
        [0, 1, 2],
        [2, 4],
    )
    assert (terminated_episode.terminations.tolist(), terminated_episode.truncations.tolist()) == (
        [False, True],
        [False, False],
    )
    assert (truncated_episode.terminations.tolist(), truncated_episode.truncations.tolist()) == (
        [False],
        [True],
    )
    assert irl.from_minari("corridor-v0") == demos


def test_native_minari_dataset_matches_converted_environment():
    source = gym.make("FrozenLake-v1")
    buffers = []
    for seed in range(3):
        states = [source.reset(seed=seed)[0]]
        done = False
        while not done:
            state, _, done, _, _ = source.step(1)
            states.append(state)
        last_step_mask = np.arange(len(states) - 1) == len(states) - 2
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                observations=states,
                actions=[1] * last_step_mask.size,
                rewards=np.zeros(last_step_mask.size),
                terminations=last_step_mask,
                truncations=np.zeros_like(last_step_mask),
            )
        )
    demos = irl.from_minari(minari.create_dataset_from_buffers("lake-v0", buffers, env=source))
    assert demos.terminated.all() and demos.labelled.all()
    mdp = from_gymnasium(source, discount=0.9).mdp
    assert encode_demonstrations(mdp, demos).episode(2)[0].tolist() == states


def test_to_minari_rejects_invalid_arguments_before_writing(env, tmp_path):
    valid_demos = irl.Demonstrations.from_arrays([[2, 1]], [["go"]])
    with pytest.raises(ValueError, match="Episode 0, step 0: Minari requires T actions with T \\+ 1 states"):
        irl.to_minari(irl.Demonstrations.from_arrays([[2]], [["go"]]), "short-v0", env)
    with pytest.raises(ValueError, match="must end in a version, as in 'corridor-v0'"):
        irl.to_minari(valid_demos, "corridor", env)
    with pytest.raises(TypeError, match="env must be a Gymnasium environment"):
        irl.to_minari(valid_demos, "corridor-v0", env.mdp)
    assert not list(tmp_path.iterdir())


def test_combined_dataset_keeps_labels_after_sources_are_deleted(env):
    demos = irl.Demonstrations.from_arrays([[2, 1, 0], [2, 2]], [["go", "go"], ["wait"]], terminated=[1, 0])
    parts = [irl.to_minari(demos[index], f"part-v{index}", env) for index in range(2)]
    minari.combine_datasets(parts, "both-v0")
    minari.delete_dataset("part-v0")
    minari.delete_dataset("part-v1")
    assert irl.from_minari("both-v0") == demos
    assert encode_demonstrations(env.mdp, irl.from_minari("both-v0")).states.tolist() == [0, 1, 2, 0, 0]


def test_from_minari_keeps_indices_or_uses_labels_of_source_dataset(env):
    episode = minari.data_collector.EpisodeBuffer(
        observations=[0, 1], actions=[1], rewards=[2.0], terminations=[False], truncations=[True]
    )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    part = minari.create_dataset_from_buffers("part-v0", [episode], **spaces)
    assert encode_demonstrations(
        env.mdp, encode_demonstrations(env.mdp, irl.from_minari(part))
    ).states.tolist() == [0, 1]
    part.storage.update_metadata({"state_labels": ["2", "1", "0"]})
    combined = irl.from_minari(minari.combine_datasets([part, part], "twice-v0"))
    assert combined == irl.Demonstrations.from_arrays([[2, 1]] * 2, [[1]] * 2)


@pytest.mark.parametrize("arrival_features", [None, False])
def test_to_minari_stores_frozen_lake_reward_only_on_entering_goal(arrival_features):
    lake = from_gymnasium(gym.make("FrozenLake-v1"), discount=0.99, arrival_features=arrival_features)
    demos = irl.rollout(lake, irl.solve(lake, lake.true_reward).policy, episodes=12, steps=40, seed=0)
    dataset = irl.to_minari(demos, "lake-v0", gym.wrappers.TransformReward(lake, lambda reward: 2 * reward))
    assert {episode.rewards.sum() for episode in dataset} == {0, 2}
    assert all(np.array_equal(episode.rewards, 2 * (episode.observations[1:] == 15)) for episode in dataset)


def test_to_minari_stores_realized_not_expected_cliff_rewards():
    cliff = from_gymnasium(gym.make(CLIFF_WALKING_ID, is_slippery=True), discount=0.99)
    demos = irl.rollout(cliff, irl.uniform_policy(cliff.mdp), episodes=1, steps=3000, seed=0)
    (episode,) = irl.to_minari(demos, "cliff-v0", cliff)
    states = episode.observations[:-1]
    next_states = episode.observations[1:]
    assert set(episode.rewards[next_states != 36]) == {-1}
    assert set(episode.rewards[(next_states == 36) & (states > 24) & (states < 36)]) == {-100}
    assert set(episode.rewards[(next_states == 36) & (states == 36)]) == {-1, -100}  # a wall or the cliff
    assert episode.rewards.mean() == pytest.approx(cliff.true_reward[states, episode.actions].mean(), rel=0.1)


def test_to_minari_accepts_environment_with_callable_entry_point(env, monkeypatch):
    monkeypatch.setitem(gym.registry, "Custom-v0", gym.envs.registration.EnvSpec("Custom-v0", lambda: env))
    demos = irl.Demonstrations.from_arrays([[2, 1]], [["go"]])
    assert irl.from_minari(irl.to_minari(demos, "custom-v0", gym.make("Custom-v0"))) == demos


def test_failed_export_removes_partial_dataset_and_keeps_existing_one(env):
    demos = irl.Demonstrations.from_arrays([[2, 1]], [["go"]])
    with pytest.raises(TypeError):
        irl.to_minari(demos, "corridor-v0", env, description=object())
    assert minari.list_local_datasets() == {}
    irl.to_minari(demos, "corridor-v0", env)
    with pytest.raises(ValueError, match="already exists"):
        irl.to_minari(demos, "corridor-v0", env)
    assert irl.from_minari("corridor-v0") == demos


def test_from_minari_rejects_continuous_spaces():
    minari.create_dataset_from_buffers("pole-v0", [], env="CartPole-v1")
    with pytest.raises(ValueError, match="pole-v0 has the observation space Box"):
        irl.from_minari("pole-v0")


def test_tuple_observations_get_the_state_indices_of_from_gymnasium():
    source = gym.make("Blackjack-v1")
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=([13, 18, 18], [10, 10, 10], [0, 0, 0]),
            actions=[1, 0],
            rewards=[0.0, 1.0],
            terminations=[False, True],
            truncations=[False, False],
        )
    ]
    demos = irl.from_minari(minari.create_dataset_from_buffers("blackjack-v0", buffers, env=source))
    mdp = from_gymnasium(source, discount=1, samples=2000).mdp
    names = [mdp.state_names[state] for state in encode_demonstrations(mdp, demos).states]
    assert [re.findall("=([0-9]+)", name) for name in names[:2]] == [["13", "10", "0"], ["18", "10", "0"]]
    assert names[2] == "ended"


def test_tasks_and_entry_steps_round_trip(env):
    demos = irl.Demonstrations.from_arrays([[2, 2, 1]], [["wait", "go"]], tasks="north")
    loaded = irl.from_minari(irl.to_minari(demos.where(demos.steps > 0), "late-v0", env))
    assert (loaded.tasks.tolist(), loaded.elapsed.tolist()) == (["north"], [1])


def test_dataset_of_derived_model_matches_that_model(env):
    model = irl.with_clock(env.mdp, horizon=2)
    demos = irl.Demonstrations.from_arrays([[2, 2, 1]], [["wait", "go"]])
    dataset = irl.to_minari(demos, "clock-v0", TabularEnv(model, np.zeros(model.n_states)))
    assert encode_demonstrations(model, irl.from_minari(dataset)) == encode_demonstrations(model, demos)
