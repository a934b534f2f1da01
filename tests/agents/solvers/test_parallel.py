"""Tests that parallel results are bit-identical to serial results."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
from scipy import sparse

import irl_agents as irl
from irl_agents.solvers import parallel
from irl_envs import TabularMDP


def create_grid_problem():
    env = gym.make("irl_envs:Gridworld-v0", size=200, cell_size=25, discount=0.95).unwrapped
    return env.mdp, env.true_reward


def create_random_problem():
    rng = np.random.default_rng(0)
    n_states = 12_000
    csr_arrays = (
        np.full(9 * n_states, 1 / 3),
        rng.integers(n_states, size=9 * n_states),
        np.arange(3 * n_states + 1) * 3,
    )
    mdp = TabularMDP(sparse.csr_array(csr_arrays), discount=0.9, features=rng.normal(size=(n_states, 4)))
    return mdp, mdp.reward([1, -1, 0, 2])


def compute_solver_outputs(mdp, reward):
    solution = irl.solve(mdp, reward)
    fit = irl.max_causal_entropy(
        mdp, irl.rollout(mdp, solution.policy, episodes=20, steps=50, seed=0), max_iterations=2
    )
    return np.concatenate([solution.values, irl.evaluate(mdp, fit.soft_policy, reward), fit.weights])


@pytest.mark.parametrize("create_problem", [create_grid_problem, create_random_problem])
def test_results_are_independent_of_core_count_and_concurrent_callers(create_problem, monkeypatch):
    mdp, reward = create_problem()
    monkeypatch.setattr(parallel, "MIN_WORK_PER_THREAD", 1000)
    monkeypatch.setattr(parallel, "count_cores", lambda: 1)
    expected = compute_solver_outputs(mdp, reward)
    monkeypatch.setattr(parallel, "count_cores", lambda: 3)
    with ThreadPoolExecutor(2) as executor:
        for result in executor.map(compute_solver_outputs, [mdp] * 2, [reward] * 2):
            assert np.array_equal(result, expected)


def test_map_in_threads_runs_concurrently_and_supports_nesting(monkeypatch):
    monkeypatch.setattr(parallel, "count_cores", lambda: 2)
    barrier = Barrier(2, timeout=20)

    def negate_in_threads(numbers):
        barrier.wait()
        return parallel.map_in_threads(np.negative, numbers)

    assert parallel.map_in_threads(negate_in_threads, [[1, 2], [3, 4, 5]]) == [[-1, -2], [-3, -4, -5]]


def test_core_count_respects_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert parallel.count_cores() == 1


def test_core_count_follows_the_cpu_quota_and_the_affinity(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(parallel, "_count_cpus", cache(parallel._count_cpus.__wrapped__))
    for affinity_count, quota in [(64, 3), (32, 5)]:
        monkeypatch.setattr("os.sched_getaffinity", Mock(return_value=range(affinity_count)), raising=False)
        monkeypatch.setattr("joblib.cpu_count", Mock(return_value=quota))
        assert parallel.count_cores() == quota
