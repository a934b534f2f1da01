"""Plots and playback of fits with several rewards."""

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import irl_agents as irl
from irl_agents.playback import frames, watching
from irl_agents.plots.style import COMPONENT_COLORS
from irl_envs.drawing.overlay import LEGEND_HEIGHT

OPTIONS = {"text_map": "A...S...B", "cell_size": 1, "slip": 0, "discount": 0.8}
ENV = gym.make("irl_envs:TwoGoals-v0", **OPTIONS).unwrapped
WEST = 1
EAST = 3


def create_demos(*action_lists, performers=""):
    """Return episodes that start in column 4. Subtracting 2 maps WEST and EAST to offsets -1 and 1."""
    states = [4 + np.cumsum([0, *(np.array(actions) - 2)]) for actions in action_lists]
    return irl.Demonstrations.from_arrays(states, list(action_lists), performers=performers)


@pytest.fixture
def saved_figures(monkeypatch):
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: saved.append(figure))
    return saved


@pytest.fixture(scope="module")
def switching_result():
    demos = create_demos(*[[WEST] * 4 + [EAST] * 8 + [WEST] * 8] * 4)
    return demos, irl.switching_rewards(ENV, demos, by_state=False, restarts=2, max_iterations=20)


def get_trajectory_ends(axes):
    """Return the last column of each trajectory, by color."""
    return {
        to_hex(collection.get_color()[0]): [int(line[-1, 0]) for line in collection.get_segments()]
        for collection in axes.collections
        if isinstance(collection, LineCollection) and collection.get_alpha()
    }


def test_mixture_plot_draws_each_components_episodes_in_its_color(saved_figures, tmp_path):
    demos = create_demos(*[[WEST] * 4] * 3, *[[EAST] * 4] * 2, performers=["$ann$"] * 3 + ["ben"] * 2)
    irl.plot_fit(ENV, irl.reward_mixture(ENV, demos, 2), tmp_path / "fit.png", demos)
    true_axes, first_axes, second_axes = saved_figures[0].axes[:3]
    assert [get_trajectory_ends(axes) for axes in (true_axes, first_axes, second_axes)] == [
        {},
        {COMPONENT_COLORS[0]: [0, 0, 0]},
        {COMPONENT_COLORS[1]: [8, 8]},
    ]
    assert (
        first_axes.get_title() == "Reward 0: 3 of 5 episodes\n($ann$)"
        and not first_axes.title.get_parse_math()
    )


def test_timeline_shows_most_probable_reward(saved_figures, tmp_path, switching_result):
    demos, fit = switching_result
    irl.plot_fit(ENV, fit, tmp_path / "fit.png", demos)
    (timeline,) = (axes for axes in saved_figures[0].axes if axes.get_title() == "Most probable reward")
    assert timeline.images[0].get_array().tolist() == [[0] * 4 + [1] * 8 + [0] * 8] * 4


def test_compare_draws_unlabeled_episodes(saved_figures, tmp_path):
    irl.compare(
        ENV, create_demos([WEST] * 4), "bc", unlabeled=create_demos([EAST] * 4), picture=tmp_path / "all.png"
    )
    assert get_trajectory_ends(saved_figures[0].axes[0]) == {
        COMPONENT_COLORS[0]: [0],
        COMPONENT_COLORS[1]: [8],
    }


def test_watch_overlays_most_probable_reward(monkeypatch, tmp_path, switching_result):
    demos, fit = switching_result
    sequences = []
    monkeypatch.setattr(watching, "write_gif", lambda sequence, *_: sequences.append(sequence))
    monkeypatch.setattr(frames, "attach_panel", lambda image, title, fields, *_: (image, fields))
    irl.watch(ENV, fit, demos=demos, gif=tmp_path / "replay.gif")
    irl.watch(ENV, fit, steps=5, gif=tmp_path / "simulated.gif")
    west_image, west_fields = sequences[0].render_frame(1)
    east_image, east_fields = sequences[0].render_frame(8)
    assert west_fields["Active"].startswith("reward 0")
    assert east_fields["Active"].startswith("reward 1")
    assert (np.array(west_image)[-LEGEND_HEIGHT:] != np.array(east_image)[-LEGEND_HEIGHT:]).any()
    assert len(sequences[1]) == 6
