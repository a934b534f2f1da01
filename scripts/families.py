"""The benchmark suite: seeded families of environments and demonstrators, distinct from the built-in ones."""

from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import ndimage, sparse

import irl_agents as irl
from irl_envs import Axes, TabularEnv, TabularMDP, from_gymnasium

EXPERTS = ("optimal", "soft", "epsilon-greedy")
EPSILON = 0.2  # the probability that the epsilon-greedy expert acts at random
ACTION_OFFSETS = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])


def create_lake(rng: np.random.Generator, success_probability: float) -> TabularEnv:
    """Return a random 8 x 8 FrozenLake. A slip goes in either perpendicular direction."""
    terrain = np.array([list(row) for row in generate_random_map(8, 0.8, int(rng.integers(2**31)))])
    return _create_grid_env(terrain, success_probability, {"G": 1.0})


def create_lava_maze(rng: np.random.Generator) -> TabularEnv:
    """Return a 10 x 10 grid with random walls, lava and goal, and a small step cost."""
    while True:
        terrain = rng.choice(list(".#H"), (10, 10), p=[0.72, 0.18, 0.1])
        start, goal = rng.integers(10, size=(2, 2))
        terrain[*start] = "S"
        terrain[*goal] = "G"
        components, _ = ndimage.label(np.isin(terrain, list(".SG")))
        if components[*start] == components[*goal] and np.abs(start - goal).sum() >= 8:
            return _create_grid_env(terrain, 0.9, {"G": 1.0, "H": -1.0, ".": -0.01, "S": -0.01})


def create_toy_text_env(rng: np.random.Generator, name: str, **options: bool) -> TabularEnv:
    latest_id = max(env_id for env_id in gym.registry if env_id.startswith(f"{name}-v"))
    return from_gymnasium(gym.make(latest_id, **options), discount=0.99)


def create_random_env(
    rng: np.random.Generator,
    features: str,
    discount: float,
    *,
    successors: int = 3,
    terminal_count: int = 0,
    masked: float = 0.0,
    n_states: int = 60,
) -> TabularEnv:
    """Return an environment with four actions, random transitions and random weights on the ``features``."""
    pair_count = 4 * n_states
    states = np.arange(n_states)
    next_states = rng.integers(n_states, size=(n_states, 4, successors))
    allowed = rng.random((n_states, 4)) >= masked
    # Action 0 can lead to the next index, so a terminal state is reachable from every state.
    next_states[:, 0, 0] = (states + 1) % n_states
    allowed[:, 0] = True
    probabilities = rng.dirichlet(np.full(successors, 2), pair_count).ravel()
    transitions = sparse.coo_array(
        (probabilities, (np.arange(pair_count).repeat(successors), next_states.ravel()))
    )
    feature_values, weights = _FEATURE_SAMPLERS[features](rng, n_states)
    terminal = states >= n_states - terminal_count
    mdp = TabularMDP(
        transitions,
        discount=discount,
        features=feature_values,
        initial=~terminal / np.sum(~terminal),
        terminal=terminal,
        allowed=allowed,
    )
    return _create_env(mdp, weights)


def _draw_cost_features(rng: np.random.Generator, n_states: int) -> tuple[np.ndarray, np.ndarray]:
    """Return travel time, fare and transfer features, with weights whose costs exceed the entropy bonus."""
    feature_values = rng.uniform([5, 0, 0], [30, 4, 1], (n_states, 4, 3))
    feature_values[..., 2] = feature_values[..., 2] < 0.3
    return feature_values, -rng.uniform(0.5, 1.5, 3) * [0.2, 0.5, 1]


_FEATURE_SAMPLERS: dict[str, Callable[[np.random.Generator, int], tuple[np.ndarray | None, np.ndarray]]] = {
    "indicator": lambda rng, n: (None, rng.normal(size=n)),
    "dense": lambda rng, n: (rng.normal(size=(n, 6)), rng.normal(size=6)),
    "skewed": lambda rng, n: (rng.lognormal(0, 1.5, (n, 5)), 0.3 * rng.normal(size=5)),
    "per-action": lambda rng, n: (rng.normal(size=(n, 4, 6)), rng.normal(size=6)),
    "costs": _draw_cost_features,
}

FAMILIES: dict[str, Callable[[np.random.Generator], TabularEnv]] = {
    "deterministic lakes": partial(create_lake, success_probability=1),
    "lakes, 0.8 success": partial(create_lake, success_probability=0.8),
    "slippery lakes": partial(create_lake, success_probability=1 / 3),
    "lava mazes": create_lava_maze,
    "Taxi": partial(create_toy_text_env, name="Taxi"),
    "slippery cliff": partial(create_toy_text_env, name="CliffWalking", is_slippery=True),
    "indicators": partial(create_random_env, features="indicator", discount=0.9),
    "indicators, episodic": partial(create_random_env, features="indicator", discount=0.95, terminal_count=5),
    "dense, discount 0.99": partial(create_random_env, features="dense", discount=0.99),
    "dense, deterministic": partial(create_random_env, features="dense", discount=0.5, successors=1),
    "dense, episodic": partial(create_random_env, features="dense", discount=0.9, terminal_count=5),
    "skewed": partial(create_random_env, features="skewed", discount=0.9),
    "per action, masks": partial(create_random_env, features="per-action", discount=0.9, masked=0.3),
    "per action, discount 0": partial(create_random_env, features="per-action", discount=0, masked=0.3),
    "costs, discount 1": partial(create_random_env, features="costs", discount=1, terminal_count=3),
    "costs, deterministic, masks": partial(
        create_random_env, features="costs", discount=1, successors=1, terminal_count=2, masked=0.3
    ),
}


def draw_problem(family: str, expert: str, episodes: int, seed: int) -> tuple[TabularEnv, irl.Demonstrations]:
    """Return an environment of ``family``, which depends only on ``seed``, and episodes of the ``expert``."""
    rng = np.random.default_rng([seed, list(FAMILIES).index(family)])
    env = FAMILIES[family](rng)
    steps = 200 if env.mdp.terminal.any() else 20
    policy = create_expert_policy(env, expert)
    return env, irl.rollout(env, policy, episodes=episodes, steps=steps, seed=rng)


def create_expert_policy(env: TabularEnv, expert: str) -> np.ndarray:
    mdp = env.mdp
    reward = env.true_reward
    solution = irl.solve(mdp, reward)
    if expert == "optimal":
        return solution.policy
    if expert == "epsilon-greedy":
        return (1 - EPSILON) * np.eye(mdp.n_actions)[solution.policy] + EPSILON * irl.uniform_policy(mdp)
    # At temperature 1, the entropy bonus would outweigh a distant goal reward of 1.
    reward_scale = 300 if env.terrain is not None and reward.max() > 0 else 1
    return irl.soft_solve(mdp, reward * reward_scale).policy


def _create_grid_env(
    terrain: np.ndarray, success_probability: float, cell_rewards: dict[str, float]
) -> TabularEnv:
    """Return a grid with terminal cells ``G`` and ``H`` and walls ``#``. Features are entry probabilities."""
    cells = terrain.ravel()
    coordinates = np.argwhere(np.ones(terrain.shape))
    next_cells = np.ravel_multi_index(
        tuple((coordinates[:, None] + ACTION_OFFSETS).T), terrain.shape, mode="clip"
    ).T
    next_cells = np.where(cells[next_cells] == "#", np.arange(cells.size)[:, None], next_cells)
    transitions = np.zeros((cells.size, 4, cells.size))
    for rotation, probability in (
        (0, success_probability),
        (1, (1 - success_probability) / 2),
        (-1, (1 - success_probability) / 2),
    ):
        transitions += probability * np.eye(cells.size)[np.roll(next_cells, rotation, axis=1)]
    mdp = TabularMDP(
        transitions,
        discount=0.99,
        features=transitions,
        initial=cells == "S",
        terminal=np.isin(cells, ["G", "H"]),
        state_names=Axes(row=terrain.shape[0], column=terrain.shape[1]),
        action_names=["left", "down", "right", "up"],
    )
    env = _create_env(mdp, np.array([cell_rewards.get(cell, 0.0) for cell in cells]))
    env.terrain = terrain
    return env


def _create_env(mdp: TabularMDP, weights: np.ndarray) -> TabularEnv:
    env = TabularEnv(mdp, mdp.reward(weights))
    env.true_weights = weights
    return env
