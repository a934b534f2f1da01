"""The contents of reward maps and bar charts."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gym_ids import CLIFF_WALKING_ID
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from PIL import Image

import irl_agents as irl
from irl_agents.plots.bars import draw_bars
from irl_agents.plots.maps import draw_map
from irl_agents.plots.panel import Panel
from irl_envs import Axes, TabularMDP, from_gymnasium


def draw_true_reward(env, shift=0):
    env = env.unwrapped
    axes = Figure().subplots()
    policy = irl.solve(env, env.true_reward).policy
    panel = Panel("", policy, env.true_reward + shift, env.true_weights)
    draw_map(axes, env.mdp, env.map_layout(), panel, None)
    return axes


def get_arrow_directions(axes):
    """Return the signs (dy, dx) of each arrow, by (row, column)."""
    (quiver,) = (collection for collection in axes.collections if isinstance(collection, Quiver))
    signs = np.sign([quiver.U, quiver.V])
    return {(y, x): (dy, dx) for x, y, dx, dy in zip(quiver.X, quiver.Y, *signs, strict=True)}


def create_self_loop_mdp(names):
    return TabularMDP(np.eye(len(names))[:, None], discount=0.9, state_names=names)


def test_map_has_row_zero_on_top_and_arrows_toward_goal():
    axes = draw_true_reward(gym.make("TwoGoals-v0", text_map="S.A/~~.", cell_size=1, slip=0))
    assert axes.images[0].get_array().tolist() == [[0, 0, 0.01], [-0.005, -0.005, 0]]
    assert axes.yaxis_inverted() and [text.get_text() for text in axes.texts] == list("SA~~")
    assert (get_arrow_directions(axes)[0, 0], get_arrow_directions(axes)[1, 2]) == ((0, 1), (-1, 0))


def test_map_of_single_row_grid_has_arrows():
    assert get_arrow_directions(
        draw_true_reward(gym.make("TwoGoals-v0", text_map="S" + "." * 62 + "A", cell_size=1))
    )


def test_highway_map_has_block_per_speed_and_lane_and_is_neutral_at_zero():
    env = gym.make("Highway-v0")
    image = draw_true_reward(env).images[0]
    for speed, column, row, lane in [(2, 4, 0, 0), (2, 4, 7, 1), (0, 0, 3, 2), (1, 6, 8, 2)]:
        reward = env.unwrapped.true_reward[env.unwrapped.state_at(speed, column, row, lane)]
        assert image.get_array()[9 * (2 - speed) + row, 9 * lane + column] == reward
    assert image.norm([-1, 0, 1]).tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("shift", [-100, 100])
def test_map_colors_are_invariant_to_reward_shift(shift):
    env = gym.make("TwoGoals-v0", size=8)
    original = draw_true_reward(env).images[0]
    shifted = draw_true_reward(env, shift).images[0]
    assert np.allclose(original.norm(original.get_array()), shifted.norm(shifted.get_array()))


def test_frozen_lake_map_shows_goal_and_omits_arrows_in_holes():
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    axes = draw_true_reward(from_gymnasium(lake, discount=0.9, arrival_features=True))
    assert np.flatnonzero(axes.images[0].get_array()).tolist() == [15]
    assert get_arrow_directions(axes)[3, 2] == (0, 1) and len(get_arrow_directions(axes)) == 11
    assert "".join(text.get_text() for text in axes.texts) == "SHHHHG"


def test_map_masks_cells_that_are_never_entered():
    values = draw_true_reward(from_gymnasium(gym.make(CLIFF_WALKING_ID), discount=0.9)).images[0].get_array()
    assert values.mask[3, 1:].all() and values[2, 5] == (-100 - 3) / 4


def test_draw_bars_keeps_extreme_values_with_their_labels():
    mdp = create_self_loop_mdp([f"s{index}" for index in range(40)])
    axes = Figure().subplots()
    weights = np.arange(40.0)[::-1] - 20
    draw_bars(axes, mdp, Panel("", np.zeros(40, int), weights, weights, np.full(40, np.inf)))
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert [bar.get_width() for bar in axes.patches] == [weights[int(label[1:])] for label in labels]
    assert (labels[0], labels[-1], len(labels)) == ("s39", "s0", 16)
    assert "of 40" in axes.get_xlabel() and "intervals" not in axes.get_xlabel()


def test_plot_fit_does_not_parse_labels_as_mathtext(tmp_path):
    mdp = create_self_loop_mdp([r"$\frac{$", "a_b^2 <b>", "x" * 200 + "1"])
    irl.plot_fit(mdp, irl.Fit.from_weights("custom", mdp, np.arange(3.0)), tmp_path / "fit.svg")
    svg_text = (tmp_path / "fit.svg").read_text(encoding="utf-8")
    assert all(
        f"{label}</text>" in svg_text for label in (r">$\frac{$", ">a_b^2 &lt;b&gt;", "…" + "x" * 21 + "1")
    )


def test_plot_fit_warns_once_about_missing_glyphs(tmp_path):
    mdp = create_self_loop_mdp(["\U000f0001\U000f0002", "\U000f0003"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        irl.plot_fit(mdp, irl.Fit.from_weights("custom", mdp, np.ones(2)), tmp_path / "fit.png")
    assert ["no installed font" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("learner", [irl.max_causal_entropy, irl.max_margin, irl.scirl, irl.behavior_cloning])
@pytest.mark.parametrize("names", [None, Axes(row=1, column=2)])
def test_plot_fit_draws_every_learner_as_bars_and_as_map(learner, names, tmp_path):
    mdp = TabularMDP([[[1, 0], [0, 1]]] * 2, discount=0.9, state_names=names)
    demos = irl.Demonstrations.from_arrays([[0, 1, 1, 0, 1]], [[1, 1, 0, 1]])
    irl.plot_fit(mdp, learner(mdp, demos), tmp_path / "fit.png", demos)
    with Image.open(tmp_path / "fit.png") as image:
        assert np.array(image.convert("L")).std() > 10


def test_plot_fit_rejects_fit_of_another_model(tmp_path):
    fit = irl.Fit.from_weights("custom", create_self_loop_mdp("ab"), np.ones(2))
    with pytest.raises(ValueError, match="no policy for this model"):
        irl.plot_fit(create_self_loop_mdp("abc"), fit, tmp_path / "fit.png")


def test_draw_bars_sorts_by_sort_keys():
    axes = Figure().subplots()
    weights = np.array([3.0, 1, 2])
    draw_bars(
        axes,
        create_self_loop_mdp(list("abc")),
        Panel("", np.zeros(3, int), weights, weights),
        np.array([0, 2, 1]),
    )
    assert [label.get_text() for label in axes.get_yticklabels()] == list("acb")
    assert [bar.get_width() for bar in axes.patches] == [3, 2, 1]


def test_color_limits_of_estimated_model_exclude_outlier():
    env = gym.make("Gridworld-v0", size=16).unwrapped
    axes = Figure().subplots()
    mdp = env.mdp.replace(samples=np.ones((256, 4), int))
    reward = np.append(np.linspace(-1, 1, 255), 500)
    draw_map(axes, mdp, env.map_layout(), Panel("", np.zeros(256, int), reward), None)
    assert axes.images[0].get_clim() == pytest.approx((-1, 1), abs=0.05)


def test_compare_shows_transfer_score_in_panel_title(tmp_path, monkeypatch):
    titles = []
    monkeypatch.setattr(
        "irl_agents.evaluation.figures.plot_panels", lambda _, panels, *args: titles.append(panels[0].title)
    )
    train_env, transfer_env = (gym.make("Maze-v0", text_map=rows) for rows in ("S~G/...", "S~~G/...."))
    table = irl.compare(
        train_env, learners=["maxent"], transfer={"a longer maze": transfer_env}, picture=tmp_path / "a.png"
    )
    assert titles[0].endswith(f"in a longer maze: {table['share in a longer maze'][0]:.1%}")
