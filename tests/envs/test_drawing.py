import os
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import ImageColor

from irl_envs import WORLD_IDS, TabularEnv
from irl_envs.drawing import palette
from irl_envs.drawing.overlay import Overlay
from irl_envs.drawing.window import Window, pygame
from irl_envs.worlds.highway import Highway
from irl_envs.worlds.highway.rules import is_collision
from irl_envs.worlds.two_goals import TwoGoals


@pytest.fixture(autouse=True)
def shown_images(monkeypatch):
    """Make windows headless and non-blocking, and yield the list of the images that they show."""
    images = []
    show_image = Window.show_image

    def record_image(window, image):
        images.append(image)
        show_image(window, image)

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(Window, "wait_for_frame", lambda self, fps: 0.0)
    monkeypatch.setattr(Window, "show_image", record_image)
    yield images
    pygame.display.quit()


def find_pixels(image, color):
    """Return the (row, column) of each pixel that has exactly this color, with shape (N, 2)."""
    return np.argwhere((np.asarray(image) == ImageColor.getrgb(color)).all(axis=2))


def run_without_display(code):
    removed_variables = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "PYGAME_HIDE_SUPPORT_PROMPT")
    variables = {name: value for name, value in os.environ.items() if name not in removed_variables}
    command = [sys.executable, "-c", f"import sys, gymnasium as gym, irl_envs\n{code}"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("mode", ["human", "rgb_array", "ansi"])
@pytest.mark.parametrize("env_id", WORLD_IDS)
def test_check_env_passes_without_warnings(env_id, mode):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(env_id, render_mode=mode).unwrapped)


@pytest.mark.parametrize("env_id", WORLD_IDS)
def test_rendering_does_not_change_sampled_states(env_id):
    def sample_states(**options):
        env = gym.make(env_id, **options)
        return [env.reset(seed=3)[0], *(env.step(step % 4)[0] for step in range(8))]

    assert sample_states() == sample_states(render_mode="human")


def test_rgb_array_rendering_does_not_import_slow_libraries():
    result = run_without_display(
        "for env_id in irl_envs.WORLD_IDS:\n"
        "    env = gym.make(env_id, render_mode='rgb_array'); env.reset(); env.render()\n"
        "print([name for name in ('pygame', 'numba', 'matplotlib') if name in sys.modules])"
    )
    assert result.stdout == "[]\n", result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems always have a display.")
def test_window_without_display_raises_and_prints_nothing():
    result = run_without_display("gym.make('Highway-v0', render_mode='human').reset()")
    assert "There is no display" in result.stderr
    assert result.stdout == ""


def test_grid_scene_draws_terrain_and_agent_at_map_positions():
    env = TwoGoals()
    image = env.scene().picture([env.state_at(12, 20)])

    def find_grid_positions(color):
        return (find_pixels(image, color) - 12) / 9

    assert np.median(find_grid_positions(palette.ORANGE), axis=0) == pytest.approx([4, 60], abs=0.5)
    assert np.median(find_grid_positions(palette.PINK), axis=0) == pytest.approx([60, 60], abs=0.5)
    assert np.median(find_grid_positions(palette.SAND), axis=0) == pytest.approx([32, 36], abs=0.5)
    assert set(find_grid_positions(palette.SKY_BLUE)[:, 1] // 8) == {4}
    # Exclude the river, whose sprites have the agent's color.
    agent_positions = [position for position in find_grid_positions(palette.BLUE) if position[1] < 32]
    assert np.mean(agent_positions, axis=0) == pytest.approx([12.5, 20.5], abs=0.2)


def test_trail_grows_with_steps_and_is_cleared_by_reset():
    env = gym.make("TwoGoals-v0", render_mode="rgb_array", slip=0)
    env.reset(options={"state": 0})
    for _ in range(10):
        env.step(3)
    frame_with_trail = env.render()
    env.reset(options={"state": 10})
    rows, columns = np.nonzero((env.render() != frame_with_trail).any(axis=2))
    assert np.ptp(rows) < 9 and 70 < np.ptp(columns) <= 95


def test_grid_text_shows_terrain_trail_and_agent():
    env = gym.make("TwoGoals-v0", render_mode="ansi", text_map="S.=.A/..~.B", cell_size=1, slip=0)
    env.reset(seed=0)
    env.step(3)
    assert env.render() == "*@=.A\n..~.B\n"


@pytest.mark.parametrize(
    "options",
    [
        {"size": 512},
        {"text_map": "S" + "." * 700 + "A", "cell_size": 1},
        {"text_map": "S/~/A", "cell_size": 3},
    ],
)
def test_grid_scene_size_is_bounded_for_large_and_narrow_grids(options):
    env = TwoGoals(**options)
    trail = [env.mdp.n_states - 1]
    for scene in (env.scene(), env.scene(Overlay(env.true_reward, "Reward"))):
        image = scene.picture(trail)
        assert max(image.size) < 700 and image.width % 2 == image.height % 2 == 0
        assert len(find_pixels(image, palette.BLUE)) > 100
        assert scene.text(trail).count("@") == 1 and len(scene.text(trail)) <= 65 * 64


def test_highway_scene_draws_collision_sprite_only_in_collisions():
    env = Highway()
    scene = env.scene()
    for column, row in np.ndindex(3, 3):
        position = column + 4, row + 5, 1
        road_pixels = np.asarray(scene.picture([env.state_at(0, *position)]))[60:]
        assert bool(len(find_pixels(road_pixels, palette.YELLOW))) == is_collision(*position)


def test_highway_text_counts_consecutive_collision_steps_once():
    env = Highway()
    positions = [(2, 6, 0), (2, 7, 0), (2, 0, 2), (7, 5, 2), (7, 6, 2)]
    lines = env.scene().text([env.state_at(1, *position) for position in positions]).splitlines()
    assert lines[6:] == [
        ": : . . . . # : :",
        ": : . . . . . X :",
        ": : . . . . . : :",
        "speed 1, collisions 2, collision",
    ]


def test_overlay_colors_by_sign_of_maximum_over_actions():
    env = TwoGoals()
    reward = np.zeros((64, 64, 4))
    reward[:8, 8:16, 2] = 5
    reward[56:, 16:24] = -5
    image = env.scene(Overlay(reward.reshape(-1, 4), "Reward")).picture([2000])
    for color, center in (
        (palette.REWARD_COLOR_STOPS[-1], [48, 120]),
        (palette.REWARD_COLOR_STOPS[0], [552, 192]),
    ):
        assert np.median(find_pixels(image, color), axis=0) == pytest.approx(center, abs=2)


def test_highway_overlay_is_aligned_with_agent_column():
    env = Highway()
    state = env.state_at(2, 6, 1, 0)
    image = env.scene(Overlay(np.eye(729)[state], "Reward")).picture([state])
    cell_center = np.median(find_pixels(image, palette.REWARD_COLOR_STOPS[-1]), axis=0)
    car_center = np.median(find_pixels(image, palette.BLUE), axis=0)
    assert cell_center[1] == pytest.approx(car_center[1], abs=2)


def test_overlay_of_zero_reward_has_neutral_color():
    assert (
        len(find_pixels(Overlay(np.zeros(4), "Reward").to_pixels(np.zeros((2, 2))), palette.BACKGROUND)) == 4
    )


def test_human_mode_renders_automatically_until_window_closes(shown_images):
    env = gym.make("Highway-v0", render_mode="human")
    env.reset(seed=0)
    pygame.event.post(pygame.Event(pygame.QUIT))
    for _ in range(3):
        env.step(0)
    assert len(shown_images) == 2


def test_vector_env_renders_each_sub_env_and_clears_trails_on_autoreset(shown_images):
    options = {"text_map": "S..A", "cell_size": 1, "slip": 0, "max_episode_steps": 2}
    envs = gym.make_vec("TwoGoals-v0", 2, render_mode="ansi", **options)
    envs.reset(seed=0)
    for _ in range(2):
        envs.step([3, 0])
    assert envs.render() == ("**@A\n", "@..A\n")
    envs.step([3, 0])
    assert envs.render() == ("@..A\n", "@..A\n")

    envs = gym.make_vec("Highway-v0", 3, render_mode="human")
    envs.reset(seed=0, options={"state": 5})
    envs.close()
    assert len(shown_images) == 1


def test_render_rejects_missing_scene_unknown_mode_and_missing_reset():
    env = Highway()
    with pytest.raises(ValueError, match="no scene"):
        TabularEnv(env.mdp, env.true_reward, render_mode="rgb_array")
    with pytest.raises(ValueError, match="choose from human, rgb_array, ansi"):
        Highway(render_mode="video")
    with pytest.raises(gym.error.ResetNeeded):
        Highway(render_mode="ansi").render()
    assert env.render() is None
