"""Environments and demonstrations that several benchmark groups share."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

import irl_agents as irl
from irl_envs import TabularEnv, TabularMDP

EPISODE_STEPS = 500


def make_env(env_id: str, **options: Any) -> TabularEnv:
    env = gym.make(f"irl_envs:{env_id}", **options).unwrapped
    assert isinstance(env, TabularEnv)
    return env


def get_grid_options(size: int) -> dict[str, Any]:
    """Return the options for a grid that has 64 macrocells at any ``size``."""
    return {"size": size, "cell_size": size // 8}


def create_grid(size: int, **options: Any) -> TabularEnv:
    return make_env("Gridworld-v0", **get_grid_options(size), **options)


def format_grid_size(size: int) -> str:
    return f"{size} x {size}"


def create_random_env(n_states: int, n_actions: int, successors: int, discount: float) -> TabularEnv:
    """Create an MDP with ``successors`` random next states per pair, and rewards uniform on [0, 1]."""
    rng = np.random.default_rng(0)
    n_pairs = n_states * n_actions
    next_states = np.concatenate([rng.choice(n_states, successors, replace=False) for _ in range(n_pairs)])
    probabilities = rng.dirichlet(np.ones(successors), n_pairs).ravel()
    indptr = np.arange(n_pairs + 1) * successors
    transitions = sparse.csr_array((probabilities, next_states, indptr), shape=(n_pairs, n_states))
    return TabularEnv(TabularMDP(transitions, discount=discount), rng.random((n_states, n_actions)))


def compute_optimal_policy(env: TabularEnv) -> np.ndarray:
    return irl.solve(env, env.true_reward).policy


def sample_demonstrations(
    env: TabularEnv, policy: np.ndarray, episodes: int, steps: int = EPISODE_STEPS, seed: int = 0
) -> irl.Demonstrations:
    return irl.rollout(env, policy, episodes=episodes, steps=steps, seed=seed)
