"""End-to-end tests of ``irl record`` in a window, with key events from an X server."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from irl_agents import Demonstrations
from irl_agents.cli import main
from irl_envs.drawing.grid_scene import GridScene
from irl_envs.drawing.window import Window, pygame

pytestmark = pytest.mark.skipif(
    not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="Needs Xvfb and xdotool."
)


@pytest.fixture
def x11_environ():
    """Start a private X server, and yield the environment variables that select it."""
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "1024x768x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}", "SDL_VIDEODRIVER": "x11"}
        finally:
            server.terminate()


def run_with_keys(x11_environ, arguments, keys):
    """Run ``irl`` with ``arguments``, and press ``keys`` in its window."""

    def run_xdotool(*options):
        return subprocess.check_output(["xdotool", *options], env=x11_environ, text=True, timeout=60)

    with subprocess.Popen([sys.executable, "-m", "irl_agents", *arguments], env=x11_environ) as process:
        try:
            window = run_xdotool("search", "--sync", "--onlyvisible", "--pid", str(process.pid)).split()[0]
            run_xdotool("windowfocus", "--sync", window)
            run_xdotool("key", "--delay", "40", *keys.split())
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()


def test_record_command_saves_x11_key_presses(x11_environ, tmp_path):
    path = tmp_path / "recorded.csv"
    keys = "Right Right Up q ctrl+s Down BackSpace Left Return Up x w a s d Escape"
    run_with_keys(x11_environ, ["record", "TwoGoals-v0", "-o", path], keys)
    demos = Demonstrations.read_csv(path)
    assert [demos.episode(index)[1].tolist() for index in range(len(demos))] == [[3, 3, 0, 1], [0, 1, 2, 3]]


def test_reward_from_three_recorded_episodes_solves_another_maze(x11_environ, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("maze.txt").write_text("#######\n#S~~~G#\n#.#L#.#\n#.....#\n#######\n")
    Path("other.txt").write_text("S.~~~.G\n..~L~..\nL......\n")
    episode_keys = "Down Down Right Right Right Right Up Up "
    env_arguments = ["Maze-v0", "--env-arg", "text_map=maze.txt"]
    run_with_keys(
        x11_environ,
        ["record", *env_arguments, "-o", "recorded.csv"],
        f"{episode_keys} Up {episode_keys} {episode_keys} Escape",
    )
    trajectories = []
    monkeypatch.setattr(Window, "wait_for_frame", lambda window, fps: 0.05)
    monkeypatch.setattr(GridScene, "picture", create_render_spy(trajectories, GridScene.picture))
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    for command in (
        ["train", *env_arguments, "--demos", "recorded.csv", "-o", "fit.npz"],
        ["watch", "fit.npz", "--env-arg", "text_map=other.txt", "--episodes", "1"],
    ):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(command)
    pygame.display.quit()
    cells = Path("other.txt").read_text().replace("\n", "")
    assert "".join(cells[state] for state in trajectories[-1]) == "S.........G"


def create_render_spy(trajectories, render):
    """Wrap a scene's ``render`` method so that it appends its argument to ``trajectories``."""

    def render_and_log(scene, trajectory):
        trajectories.append(trajectory)
        return render(scene, trajectory)

    return render_and_log
