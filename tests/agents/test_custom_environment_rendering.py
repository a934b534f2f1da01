"""Rendering, recording and playback of custom grids and third-party environments."""

import gymnasium as gym
import numpy as np
import pytest
from agents.scripted_window import create_idle_frames, create_key_taps, script_window_fixture  # noqa: F401

import irl_agents as irl
from irl_agents.recorder.episode import Episode
from irl_envs import Axes, TabularEnv, TabularMDP, from_gymnasium, grid_moves
from irl_envs.keys import assign_keys
from irl_envs.worlds.highway.rules import is_collision


def test_custom_grid_renders_walls_and_fences():
    transitions = grid_moves((2, 4), walls=[[0, 1, 0, 0], [0, 0, 0, 0]]).toarray().reshape(8, 4, 8)
    transitions[2, 3] = np.eye(8)[2]
    transitions[3, 1] = np.eye(8)[3]
    mdp = TabularMDP(transitions, discount=0.9, terminal=np.eye(8)[3], state_names=Axes(row=2, column=4))
    env = TabularEnv(mdp, np.zeros(8), render_mode="ansi")
    env.reset(options={"state": 4})
    assert env.render() == ".#.!\n@...\n"
    assert env.map_layout().get_fence_lines().tolist() == [[[0, 3], [1, 3]]]


def test_assign_keys_prefers_user_keys_then_env_keys_then_action_names():
    keys = assign_keys(["north", "wait", "dig", "fill", "left"], {"dig": "Space"}, {"fill": "f", "dig": "d"})
    assert keys == {"north": "up", "wait": "1", "dig": "space", "fill": "f", "left": "left"}
    with pytest.raises(ValueError, match="dig and fill both have the key e"):
        assign_keys(["dig", "fill"], {"dig": "e", "fill": "E"})


def test_highway_episode_starts_without_imminent_collision():
    env = gym.make("irl_envs:Highway-v0").unwrapped
    for seed in range(30):
        episode = Episode(env, seed, None)
        episode.step(0)
        assert not any(is_collision(*env.coordinates(state)[1:]) for state in episode.states)


def test_record_and_watch_accept_unconverted_frozen_lake(script_window, tmp_path):
    env = gym.make("FrozenLake-v1", is_slippery=False)
    images = script_window(create_key_taps("DOWN DOWN"), create_key_taps("RIGHT DOWN RIGHT RIGHT"))
    demos = irl.record(env, tmp_path / "recorded.csv")
    assert demos.states.tolist() == [0, 4, 8, 9, 13, 14, 15]
    assert images[0].crop((0, 0, 580, 580)) != images[1].crop((0, 0, 580, 580))
    fit = irl.max_causal_entropy(from_gymnasium(env, discount=0.9, arrival_features=False), demos)
    irl.watch(env, fit, gif=tmp_path / "lake.gif", steps=1)


def test_record_derives_minigrid_keys_from_action_names(script_window, tmp_path):
    pytest.importorskip("minigrid")
    script_window(create_key_taps("UP UP RIGHT UP UP 1"))
    demos = irl.record(gym.make("MiniGrid-Empty-5x5-v0"), tmp_path / "recorded.csv")
    assert [demos.episode(index)[1].tolist() for index in range(2)] == [[2, 2, 1, 2, 2], [3]]


def test_record_and_watch_run_estimated_model_in_original_environment(script_window, tmp_path):
    env = from_gymnasium(gym.make("MountainCar-v0"), discount=0.99, bins=2, samples=300)
    images = script_window(create_key_taps("RIGHT"), *create_idle_frames(2))
    assert irl.record(env, tmp_path / "recorded.csv", seed=0).actions.tolist() == [2, 1, 1, 1, -1]
    scene_box = (0, 0, 780, 500)
    # The four cells are too coarse to distinguish these two frames.
    assert images[0].crop(scene_box) != images[-1].crop(scene_box)
    irl.watch(env, gif=tmp_path / "car.gif", steps=2)
