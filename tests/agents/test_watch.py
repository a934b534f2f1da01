"""``watch`` and the ``irl watch`` command."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from agents.scripted_window import create_idle_frames, create_key_taps, script_window_fixture  # noqa: F401
from PIL import Image, ImageSequence

import irl_agents as irl
from irl_agents.cli import main
from irl_agents.playback import frames, gif
from irl_agents.results.model_record import ModelRecord
from irl_envs.drawing.window import pygame

ENV_ARGUMENTS = "TwoGoals-v0 --env-arg size=8"


@pytest.fixture(autouse=True)
def env(tmp_path, monkeypatch):
    """Return a small environment, and change to a directory that contains recorded.csv and fit.npz."""
    monkeypatch.chdir(tmp_path)
    env = gym.make("TwoGoals-v0", size=8)
    demos = irl.Demonstrations.from_arrays([[6, 7, 7, 7], [24, 25]], [[3, 3, 3], [3]])
    demos.to_csv("recorded.csv")
    irl.Fit.from_weights("true reward", env, env.unwrapped.true_weights).save("fit.npz")
    return env


@pytest.fixture
def panels(monkeypatch):
    """Return a list that collects the side panel's title and field values for each rendered frame."""
    rendered_panels = []
    attach_panel = frames.attach_panel

    def record_panel(image, title, fields, *args):
        rendered_panels.append((title, *fields.values()))
        return attach_panel(image, title, fields, *args)

    monkeypatch.setattr(frames, "attach_panel", record_panel)
    return rendered_panels


def run_watch_command(arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(["watch", *arguments.split()])
    return exit_info.value.code


def read_frame_durations(path):
    with Image.open(path) as image:
        return [frame.info["duration"] for frame in ImageSequence.Iterator(image)]


def test_replay_shows_every_step_with_true_return_and_exits(script_window, panels):
    images = script_window(*create_idle_frames(100))
    assert run_watch_command(f"{ENV_ARGUMENTS} --demos recorded.csv --rate 5") == 0
    assert len(images) < 100
    assert [fields[1:] for fields in dict.fromkeys(panels)] == [
        ("0", "0 / 3", "0.000"),
        ("0", "1 / 3", "0.000"),
        ("0", "2 / 3", "0.010"),
        ("0", "3 / 3", "0.020"),
        ("1", "0 / 1", "0.000"),
        ("1", "1 / 1", "0.000"),
    ]


def test_player_keys_pause_step_skip_and_hide_reward(script_window, panels):
    images = script_window(
        create_key_taps("SPACE"),
        [],
        create_key_taps("r"),
        create_key_taps("RIGHT RIGHT LEFT"),
        create_key_taps("RETURN"),
        create_key_taps("ESCAPE"),
        [],
    )
    assert run_watch_command("fit.npz --demos recorded.csv") == 0
    assert [fields[1:3] for fields in panels[-3:]] == [("0", "0 / 3"), ("0", "1 / 3"), ("1", "0 / 1")]
    assert images[1] == images[2] != images[3] and images[2].size == images[3].size
    assert len(images) == 6


@pytest.mark.parametrize(
    ("arguments", "title"),
    [
        ("fit.npz", "Learned policy"),
        ("TwoGoals-v0 --fit fit.npz", "Learned policy"),
        (f"{ENV_ARGUMENTS} --demos recorded.csv --episodes 1", "Replay"),
        ("Highway-v0", "Optimal policy"),
    ],
)
def test_watch_writes_gif_without_display(arguments, title, panels):
    assert run_watch_command(f"{arguments} --gif out.gif --steps 2 --rate 10") == 0
    assert read_frame_durations("out.gif") == [100, 100, 1000]
    assert panels[-1][:3] == (title, "0", "2 / 2")
    assert not pygame.display.get_init()


def test_long_gif_is_subsampled_with_same_speed_and_last_frame(env, panels, monkeypatch):
    monkeypatch.setattr(gif, "MAX_FRAMES", 4)
    irl.watch(env, gif="out.gif", steps=11, rate=10)
    assert read_frame_durations("out.gif") == [300] * 4 + [1000]
    assert panels[-1][2] == "11 / 11"


def test_watch_simulates_policy_and_overlays_reward_of_fit(script_window):
    env = gym.make("TwoGoals-v0", text_map="SA", cell_size=1, slip=0)
    west = np.full(2, 1)
    east = np.full(2, 3)

    def render_last_frame(policy, reward=None):
        images = script_window(create_key_taps("RIGHT"))
        irl.watch(
            env, irl.Fit(learner="test", policy=policy, reward=reward, model=ModelRecord.from_model(env))
        )
        return images[-1]

    assert (
        render_last_frame(irl.Mixture([west, east], [0, 1]))
        == render_last_frame(east)
        != render_last_frame(west)
    )
    assert render_last_frame(east, np.eye(2, 4)) != render_last_frame(east)


def test_watch_rejects_fit_of_another_environment():
    with pytest.raises(ValueError, match="does not match"):
        irl.watch(gym.make("Highway-v0"), irl.Fit.load("fit.npz"), gif="out.gif")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("TwoGoals-v0 --env-arg slip=0 --fit fit.npz", "does not match"),
        ("Highway-v0 --demos recorded.csv", "another environment"),
        ("recorded.csv", "irl watch WORLD --demos recorded.csv"),
        ("TwoGoal-v0", "neither a file nor an environment"),
        ("tables.npz", "records no environment"),
        ("fit.npz --rate -1", "rate must be"),
        ("fit.npz --gif missing/out.gif", "does not exist"),
    ],
)
def test_watch_command_reports_invalid_arguments(env, arguments, message, capsys):
    irl.Fit.from_weights("true reward", env.unwrapped.mdp, env.unwrapped.true_weights).save("tables.npz")
    assert run_watch_command(f"--gif out.gif {arguments}") == 1
    assert message in capsys.readouterr().err
    assert not Path("out.gif").exists()
