"""Benchmarks around the thresholds at which the solvers switch algorithms or reach a size limit."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

import irl_agents as irl
from benchmarks import problems, shapes
from benchmarks.machine import measure_peak_memory
from benchmarks.options import Options
from benchmarks.report import (
    AgreementCheck,
    Row,
    create_comparison_row,
    format_duration,
    format_gigabytes,
    format_number,
)
from benchmarks.timing import TimedResult, create_local_timer, time_call, time_interleaved
from irl_agents.solvers.dynamics import get_dynamics
from irl_envs import TabularMDP

TABLE_TITLE = "Edge cases"


def benchmark_edge_cases(options: Options) -> Iterator[Row]:
    for benchmark in (
        benchmark_reset_states,
        benchmark_feature_counts,
        benchmark_first_iteration,
        benchmark_large_factors,
    ):
        yield from benchmark(options)


def benchmark_reset_states(options: Options) -> Iterator[Row]:
    mdp = shapes.create_hub_mdp(options.select_size(100_000, quick=200))
    reward = mdp.reward(np.ones(mdp.n_features))
    policy = np.tile([0.99, 0.01], (mdp.n_states, 1))

    def solve_with_scipy() -> np.ndarray:
        transitions = 0.99 * mdp.transitions[::2] + 0.01 * mdp.transitions[1::2]
        return spsolve((sparse.eye_array(mdp.n_states) - mdp.discount * transitions).tocsc(), reward)

    library_result, peer_result = time_interleaved(
        create_local_timer(irl.evaluate, mdp, policy, reward),
        create_local_timer(solve_with_scipy),
        round_count=options.round_count,
    )
    check = AgreementCheck("values", np.abs(library_result.output - peer_result.output).max(), 1e-6)
    yield create_comparison_row(
        f"`evaluate`, {mdp.n_states:,} states that can reset",
        library_result,
        "SciPy's `spsolve`",
        peer_result,
        check,
    )


def benchmark_feature_counts(options: Options) -> Iterator[Row]:
    n_states = options.select_size(20_000, quick=100)
    feature_counts = options.select_size([30, 100, 250, 300, 1000, 1025], quick=[3, 5])
    timers = []
    for count in feature_counts:
        feature_indices = np.random.default_rng(0).integers(count, size=n_states)
        features = sparse.eye_array(count, format="csr")[feature_indices]
        mdp = shapes.create_random_mdp(n_states, features=features)
        _, _, demos = shapes.sample_soft_expert(mdp, n_states // 40)
        timers.append(create_local_timer(irl.max_causal_entropy, mdp, demos))
    times = "; ".join(
        format_duration(result.seconds)
        for result in time_interleaved(*timers, round_count=min(options.round_count, 2))
    )
    count_labels = "; ".join(f"{count:,}" for count in feature_counts)
    name = f"A fit on {n_states:,} random states, with {count_labels} features"
    yield Row(TABLE_TITLE, name, {"Time": times})


def benchmark_first_iteration(options: Options) -> Iterator[Row]:
    size = options.select_size(256, quick=8)
    grid = problems.create_grid(size).mdp
    goal_mask = np.arange(size**2) == size * (size + 1) // 2
    mdp = TabularMDP(grid.transitions, discount=1, features=grid.feature_map.matrix, terminal=goal_mask)
    policy = irl.soft_solve(mdp, mdp.reward(np.random.default_rng(0).uniform(-4, -2, mdp.n_features))).policy
    demos = irl.rollout(mdp, policy, episodes=size, steps=8 * size, seed=0)
    timestamps = [perf_counter()]
    irl.max_causal_entropy(mdp, demos, callback=lambda _: timestamps.append(perf_counter()))
    first_seconds, *later_seconds = np.diff(timestamps)
    grid_name = problems.format_grid_size(size)
    name = f"At discount 1 on {grid_name}: setup and first iteration; mean later iteration"
    yield Row(
        TABLE_TITLE,
        name,
        {"Time": f"{format_duration(first_seconds)}; {format_duration(float(np.mean(later_seconds)))}"},
    )


def benchmark_large_factors(options: Options) -> Iterator[Row]:
    size = options.select_size(1280, quick=16)
    result, peak_memory = measure_peak_memory(partial(_time_high_discount_evaluation, size))
    nonzero_count, error = result.output
    grid_name = problems.format_grid_size(size)
    name = f"`evaluate` on {grid_name}, factors of {format_number(nonzero_count / 1e6)} million non-zeros"
    yield Row(
        TABLE_TITLE,
        name,
        {"Time": f"{format_duration(result.seconds)}, {format_gigabytes(peak_memory)}"},
        has_failed=not error < 1e-6,
    )


def _time_high_discount_evaluation(size: int) -> TimedResult:
    env = problems.create_grid(size, discount=0.999999)
    mdp = env.mdp
    reward = env.true_reward
    seconds, values = time_call(partial(irl.evaluate, mdp, irl.uniform_policy(mdp), reward))
    expected_next_values = (mdp.transitions @ values).reshape(mdp.n_states, -1).mean(axis=1)
    error = np.abs(reward + mdp.discount * expected_next_values - values).max() / np.abs(reward).max()
    return TimedResult(seconds, (get_dynamics(mdp).assembly_tree.factor_offsets[-1], error))
