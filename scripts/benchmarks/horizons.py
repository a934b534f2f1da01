"""Benchmarks of acyclic models: a finite-horizon gridworld against imitation, and a life-cycle model."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import irl_agents as irl
from benchmarks import problems
from benchmarks.entropy import HORIZON, to_dense_problem
from benchmarks.life_cycle import generate_life_cycle_problem
from benchmarks.machine import measure_peak_memory
from benchmarks.options import Options
from benchmarks.peers.client import Peer
from benchmarks.report import (
    AgreementCheck,
    Row,
    create_comparison_row,
    format_duration,
    format_gigabytes,
    format_number,
)
from benchmarks.routes import TABLE_TITLE
from benchmarks.timing import TimedResult, create_local_timer, time_call, time_interleaved
from irl_envs import TabularMDP


def benchmark_finite_horizon(options: Options) -> Iterator[Row]:
    """Compare at discount 1, the only discount at which imitation's planner and visit counts agree."""
    for size, job in ((options.select_size(64, quick=8), "Iteration"), (8, "Training")):
        env = problems.create_grid(size)
        mdp = env.mdp
        horizon_mdp = irl.with_clock(env, HORIZON, discount=1)
        policy = irl.soft_solve(
            horizon_mdp, horizon_mdp.reward(env.true_weights / np.max(env.true_weights))
        ).policy
        demos = irl.rollout(
            horizon_mdp, policy, episodes=options.select_size(1000, quick=50), steps=HORIZON, seed=0
        )
        name = f"Finite horizon of {HORIZON} steps, {problems.format_grid_size(size)}, a whole fit"
        library_timer = create_local_timer(_fit_finite_horizon, mdp, demos)
        label = f"imitation `MCEIRL`, {'one iteration' if job == 'Iteration' else 'a whole fit'}"
        if not options.peers:
            yield create_comparison_row(
                name, time_interleaved(library_timer, round_count=options.round_count)[0], label, None
            )
            return
        visits = np.bincount(demos.states, minlength=mdp.n_states) / len(demos)
        initial = np.bincount(demos.states[demos.steps == 0], minlength=mdp.n_states) / len(demos)
        problem = to_dense_problem(mdp) | {
            "discount": 1.0,
            "initial": initial,
            "expert_visits": visits,
            "horizon": HORIZON,
        }
        with Peer("imitation", f"imitation_mce.{job}", **problem) as peer:
            library_result, peer_result = time_interleaved(
                library_timer, peer.create_timer(), round_count=options.round_count
            )
        agreements = []
        if job == "Training":
            improvement = (
                library_result.output.log_likelihood
                - irl.log_likelihood(horizon_mdp, np.tile(peer_result.output, HORIZON + 1), demos).value
            )
            agreements.append(
                AgreementCheck(
                    f"log-likelihood higher by {improvement:.3g} nats; deficit", max(-improvement, 0), 1e-6
                )
            )
        yield create_comparison_row(name, library_result, label, peer_result, *agreements)


def benchmark_life_cycle(options: Options) -> Iterator[Row]:
    level_count = options.select_size(100, quick=6)
    result, peak_memory = measure_peak_memory(partial(_time_life_cycle_fit, level_count))
    n_states, error = result.output
    cells = {
        "Time": format_duration(result.seconds),
        "Largest error": f"{format_number(error)} standard errors",
        "Peak memory": format_gigabytes(peak_memory),
    }
    yield Row(TABLE_TITLE, f"Life cycle, {n_states:,} states, 21 features", cells, has_failed=not error < 4)


def _fit_finite_horizon(mdp: TabularMDP, demos: irl.Demonstrations) -> irl.Fit:
    return irl.max_causal_entropy(irl.with_clock(mdp, HORIZON, discount=1), demos, l2=0)


def _time_life_cycle_fit(level_count: int) -> TimedResult:
    # Warm up: load the libraries and the compiled kernels.
    irl.max_causal_entropy(*generate_life_cycle_problem(6)[:2]).summary()
    mdp, demos, weights = generate_life_cycle_problem(level_count)
    seconds, table = time_call(lambda: irl.max_causal_entropy(mdp.replace(), demos).summary())
    z_scores = (table["weight"] - weights) / table["standard_error"]
    return TimedResult(seconds, (mdp.n_states, z_scores.abs().max()))
