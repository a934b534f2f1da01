"""Scaling benchmarks on models whose transition graph is not a grid, at two sizes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

import irl_agents as irl
from benchmarks.options import Options
from benchmarks.report import Row, format_duration
from benchmarks.timing import create_local_timer, time_interleaved
from irl_envs import TabularMDP

FEATURE_COUNT = 8


def create_uniform_mdp(next_states: np.ndarray, discount: float = 0.99, features: Any = None) -> TabularMDP:
    """Create an MDP in which each state-action pair has equally probable ``next_states`` (S, A, N)."""
    n_states, n_actions, successor_count = next_states.shape
    rng = np.random.default_rng(0)
    csr_arrays = (
        np.full(next_states.size, 1 / successor_count),
        next_states.ravel(),
        np.arange(0, next_states.size + 1, successor_count),
    )
    features = rng.normal(size=(n_states, FEATURE_COUNT)) if features is None else features
    transitions = sparse.csr_array(csr_arrays, shape=(n_states * n_actions, n_states))
    return TabularMDP(transitions, discount=discount, features=features)


def create_chain_mdp(n_states: int) -> TabularMDP:
    next_states = np.arange(n_states)[:, None, None] + [[-1, -1, 0], [1, 1, 0]]
    return create_uniform_mdp(next_states.clip(0, n_states - 1), 0.999)


def create_hub_mdp(n_states: int) -> TabularMDP:
    """Create an MDP in which every state can advance or reset, as in the bus engine model."""
    next_states = np.arange(n_states)[:, None, None] * [[1], [0]] + np.arange(3)
    return create_uniform_mdp(next_states.clip(max=n_states - 1), 0.9999)


def create_tree_mdp(n_states: int) -> TabularMDP:
    states = np.arange(n_states)[:, None]
    children = np.where(2 * states + 2 < n_states, 2 * states + [1, 2], states)
    return create_uniform_mdp(np.hstack([(states - 1).clip(0) // 2, children])[:, :, None])


def create_road_mdp(n_states: int) -> TabularMDP:
    coordinates = np.random.default_rng(0).random((n_states, 2))
    _, neighbors = KDTree(coordinates).query(coordinates, 6)
    return create_uniform_mdp(neighbors[:, 1:, None])  # column 0 is the point itself


def create_random_mdp(n_states: int, n_actions: int = 4, features: Any = None) -> TabularMDP:
    return create_uniform_mdp(
        np.random.default_rng(0).integers(n_states, size=(n_states, n_actions, 5)), 0.95, features
    )


SHAPES: dict[str, Callable[[int], TabularMDP]] = {
    "Chain": create_chain_mdp,
    "Hub": create_hub_mdp,
    "Tree": create_tree_mdp,
    "Roads": create_road_mdp,
    "Random": create_random_mdp,
    "Many actions, a 25th of the states": lambda n_states: create_random_mdp(n_states // 25, 100),
}


def sample_soft_expert(mdp: TabularMDP, episodes: int) -> tuple[np.ndarray, np.ndarray, irl.Demonstrations]:
    """Return a random reward, its soft-optimal policy, and episodes of that policy."""
    reward = mdp.reward(np.random.default_rng(1).normal(size=mdp.n_features))
    policy = irl.soft_solve(mdp, reward / reward.std()).policy
    return reward, policy, irl.rollout(mdp, policy, episodes=episodes, steps=100, seed=0)


def benchmark_scaling(options: Options) -> Iterator[Row]:
    sizes = options.select_size((10_000, 100_000), quick=(100, 200))
    for name, create_mdp in SHAPES.items():
        small_jobs, large_jobs = (_create_jobs(create_mdp(size), size // 100) for size in sizes)
        round_count = min(options.round_count, 2)
        results = {
            job_name: time_interleaved(
                create_local_timer(small_jobs[job_name]),
                create_local_timer(large_jobs[job_name]),
                round_count=round_count,
            )
            for job_name in small_jobs
        }
        yield Row(
            "Shapes",
            name,
            {
                job_name: "; ".join(format_duration(result.seconds) for result in results[job_name])
                for job_name in results
            },
        )


def _create_jobs(mdp: TabularMDP, episodes: int) -> dict[str, Callable[[], Any]]:
    reward, policy, demos = sample_soft_expert(mdp, episodes)
    return {
        "`solve`": partial(irl.solve, mdp, reward),
        "`soft_solve`": partial(irl.soft_solve, mdp, reward),
        "`evaluate`": partial(irl.evaluate, mdp, policy, reward),
        "`max_causal_entropy` with errors": lambda: irl.max_causal_entropy(mdp, demos).summary(),
        "`scirl`": partial(irl.scirl, mdp, demos),
    }
