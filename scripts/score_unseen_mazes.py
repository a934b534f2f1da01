"""Score a reward that was learned in one maze on unseen mazes."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy import ndimage
from study import Study, print_means

import irl_agents as irl
from irl_agents.solvers.policies import Policy
from irl_envs import TabularEnv

UNSEEN_MAZE_COUNT = 10
MAZE_SIZE = 12


def create_random_maze(rng: np.random.Generator, slip: float, size: int = MAZE_SIZE) -> Any:
    """Return a maze with random walls, water and lava, and three distant starts that can reach the goal."""
    while True:
        cells = rng.choice(list(".#~L"), (size, size), p=[0.57, 0.2, 0.15, 0.08])
        coordinates = np.transpose(np.divmod(rng.choice(size**2, 4, replace=False), size))
        goal, *starts = coordinates
        cells[*coordinates.T] = list("GSSS")
        component_labels, _ = ndimage.label(~np.isin(cells, list("#L")))
        components = component_labels[*coordinates.T]
        if np.ptp(components) == 0 and np.abs(starts - goal).sum(axis=1).min() >= size / 2:
            return gym.make("irl_envs:Maze-v0", text_map=list(map("".join, cells)), slip=slip).unwrapped


def fit_random_maze(
    rng: np.random.Generator, slip: float, noise: float, episodes: int, truncated: bool = False
) -> tuple[TabularEnv, irl.Demonstrations, irl.Fit]:
    """Return a maze, epsilon-greedy episodes and their fit. Truncation removes each last action."""
    maze = create_random_maze(rng, slip)
    policy = noise * irl.uniform_policy(maze.mdp)
    policy[range(len(policy)), irl.solve(maze, maze.true_reward).policy] += 1 - noise
    demos = irl.rollout(maze, policy, episodes=episodes, steps=500, seed=rng)
    if truncated:
        states, actions = zip(*map(demos.episode, range(episodes)), strict=True)
        demos = irl.Demonstrations.from_arrays(
            [episode_states[:-1] for episode_states in states],
            [episode_actions[:-1] for episode_actions in actions],
        )
    return maze, demos, irl.max_causal_entropy(maze, demos)


def score_transfer(seed: int, slip: float, noise: float, episodes: int) -> dict[str, float]:
    """Return normalized returns. Behavior cloning has no reward to transfer, so it repeats its policy."""
    rng = np.random.default_rng(seed)
    source, demos, fit = fit_random_maze(rng, slip, noise, episodes)
    cloning_fit = irl.behavior_cloning(source, demos)
    rows = []
    for _ in range(UNSEEN_MAZE_COUNT):
        maze = create_random_maze(rng, slip)
        larger_maze = create_random_maze(rng, slip, 3 * MAZE_SIZE)
        rows.append(
            [
                _score_policy(maze, fit.transfer(maze).policy),
                _score_policy(larger_maze, fit.transfer(larger_maze).policy),
                _score_policy(maze, cloning_fit.policy),
            ]
        )
    return dict(zip(["unseen", "unseen and larger", "cloning"], np.mean(rows, axis=0), strict=True))


def score_truncation(seed: int, slip: float, noise: float) -> dict[str, float]:
    maze, _, fit = fit_random_maze(np.random.default_rng(seed), slip, noise, 20, truncated=True)
    return {"training maze": _score_policy(maze, fit.policy)}


def _score_policy(maze: TabularEnv, policy: Policy) -> float:
    scorer = irl.Yardstick(maze, maze.true_reward)
    return scorer.share(scorer.value(policy))


def main() -> None:
    study = Study("mazes", __doc__, seeds=30)
    grid = {"slip": [0.0, 0.2], "noise": [0.05] if study.quick else [0.0, 0.05]}
    table = study.run_grid("shares", score_transfer, **grid, episodes=[20] if study.quick else [3, 20])
    print_means("Normalized return", table, [*grid, "episodes"], dict.fromkeys(table.columns[-3:], 3))
    print_means(
        "Truncated episodes",
        study.run_grid("truncated", score_truncation, **grid),
        [*grid],
        {"training maze": 3},
    )
    study.print_summary()


if __name__ == "__main__":
    main()
