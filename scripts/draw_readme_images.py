"""Draw the images in docs/images: the environments, and rewards learned in them."""

import argparse
from pathlib import Path

from PIL import Image

import irl_agents as irl
from irl_envs.drawing.overlay import Overlay
from irl_envs.env import TabularEnv
from irl_envs.layout import compute_color_limit
from irl_envs.worlds.gridworld import Gridworld
from irl_envs.worlds.highway import Highway
from irl_envs.worlds.maze import Maze
from irl_envs.worlds.objectworld import Objectworld
from irl_envs.worlds.two_goals import TwoGoals

HEIGHT = 400  # pixels
SOURCE_MAZE = "###########/#S..~~~..G#/#.#.~~~.#.#/#.#..~..#.#/#.#L...L#.#/#...#.#...#/###########"
TARGET_MAZE = "#############/#S...L...~~G#/#.##.L.#.~~.#/#..#...#....#/#~~~~#...L#.#/#############"


def simulate_expert(env: TabularEnv, episodes: int, steps: int, seed: int) -> irl.Demonstrations:
    expert = irl.solve(env, env.true_reward)
    return irl.rollout(env, expert.policy, episodes=episodes, steps=steps, seed=seed)


def save_image(
    env: TabularEnv, demos: irl.Demonstrations, path: Path, overlay: Overlay | None = None
) -> None:
    image = env.scene(overlay).picture(demos.episode(0)[0].tolist())
    image.thumbnail((2 * HEIGHT, HEIGHT), Image.Resampling.LANCZOS)
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"Wrote {path}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs" / "images")
    output_directory = parser.parse_args().output
    output_directory.mkdir(parents=True, exist_ok=True)

    gridworld = Gridworld()
    two_goals = TwoGoals()
    highway = Highway()
    save_image(gridworld, simulate_expert(gridworld, 1, 60, seed=0), output_directory / "gridworld.png")
    save_image(two_goals, simulate_expert(two_goals, 1, 130, seed=1), output_directory / "two-goals.png")
    save_image(highway, simulate_expert(highway, 1, 11, seed=2), output_directory / "highway.png")

    fit = irl.max_causal_entropy(two_goals, simulate_expert(two_goals, 20, 300, seed=0))
    learned_demos = irl.rollout(two_goals, fit.policy, episodes=1, steps=130, seed=1)
    save_image(
        two_goals,
        learned_demos,
        output_directory / "learned-reward.png",
        Overlay(fit.reward, "Learned reward"),
    )

    maze = Maze(SOURCE_MAZE)
    target_maze = Maze(TARGET_MAZE)
    objectworld = Objectworld()
    save_image(objectworld, simulate_expert(objectworld, 1, 12, seed=0), output_directory / "objectworld.png")
    save_image(maze, simulate_expert(maze, 1, 12, seed=0), output_directory / "maze.png")
    transferred = irl.max_causal_entropy(maze, simulate_expert(maze, 3, 100, seed=0)).transfer(target_maze)
    cell_rewards = target_maze.mdp.features @ transferred.weights
    overlay = Overlay(cell_rewards, "Learned reward", compute_color_limit(target_maze.mdp, cell_rewards))
    save_image(
        target_maze,
        irl.rollout(target_maze, transferred.policy, episodes=1, steps=15, seed=0),
        output_directory / "maze-transfer.png",
        overlay,
    )


if __name__ == "__main__":
    main()
