"""Benchmarks of ``solve`` and max-margin against the best settings of QuantEcon and mdpsolver."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

import irl_agents as irl
from benchmarks import problems
from benchmarks.machine import use_all_cores
from benchmarks.options import Options
from benchmarks.peers.client import Peer, Settings, TimedSettings
from benchmarks.report import AgreementCheck, Row, create_comparison_row, format_duration
from benchmarks.timing import TimedResult, Timer, create_local_timer, time_interleaved
from irl_envs import TabularEnv, TabularMDP, from_gymnasium

VALUE_TOLERANCE = 1e-6
DISCOUNTS = (0.9, 0.99, 0.999)
# For modified policy iteration. The fastest so far sets the timeout, so the likely fastest come first.
EVALUATION_SWEEP_COUNTS = (20, 10, 40, 5, 80, 2, 160, 320)
QUANTECON_SETTINGS: list[Settings] = [
    *({"method": "mpi", "k": sweep_count} for sweep_count in EVALUATION_SWEEP_COUNTS),
    {"method": "pi"},
    {"method": "vi"},
]
MDPSOLVER_SETTINGS: list[Settings] = [
    *(
        {"update": update, "parIterLim": sweep_count}
        for sweep_count in EVALUATION_SWEEP_COUNTS
        for update in ("standard", "gs")
    ),
    *({"update": "sor", "SORrelaxation": factor, "parIterLim": 20} for factor in (1.1, 1.2)),
    *({"algorithm": name, "update": update} for name in ("pi", "vi") for update in ("standard", "gs")),
]
PLANNERS = {"QuantEcon": "discrete_dp.Planner", "mdpsolver": "mdp_solver.Planner"}
SETTINGS = {"QuantEcon": QUANTECON_SETTINGS, "mdpsolver": MDPSOLVER_SETTINGS}
Candidates = dict[str, list[Settings]]


def benchmark_grids(options: Options) -> Iterator[Row]:
    candidates = SETTINGS
    for size, retained_count in options.select_size([(64, 8), (256, 2), (1024, 0)], quick=[(8, 2), (16, 0)]):
        name = f"`solve`, {problems.format_grid_size(size)} grid"
        rows, ranked = _compare_planners(
            options, name, problems.create_grid(size), candidates, also_in_parallel=size >= 256
        )
        # A full search on a million states would take an hour, so only the best settings go to the next size.
        candidates = {peer: settings[:retained_count] for peer, settings in ranked.items()}
        yield from rows


def benchmark_unstructured(options: Options) -> Iterator[Row]:
    sparse_state_count, dense_state_count = options.select_size((10_000, 2000), quick=(200, 100))
    env_factories: list[tuple[str, Callable[..., TabularEnv]]] = [
        (
            f"random, {sparse_state_count:,} states, 5 successors",
            partial(problems.create_random_env, sparse_state_count, 10, 5),
        ),
        (
            f"random, {dense_state_count:,} states, 80 successors",
            partial(problems.create_random_env, dense_state_count, 10, 80),
        ),
        ("Taxi", partial(from_gymnasium, gym.make(_get_latest_env_id("Taxi")))),
        ("highway", partial(problems.make_env, "Highway-v0")),
    ]
    for env_name, create_env in env_factories:
        for discount in options.select_size(DISCOUNTS, quick=DISCOUNTS[:1]):
            name = f"`solve`, {env_name}, discount {discount}"
            yield from _compare_planners(options, name, create_env(discount=discount), SETTINGS)[0]


def benchmark_max_margin(options: Options) -> Iterator[Row]:
    size, iterations = options.select_size((64, 20), quick=(16, 3))
    env = problems.create_grid(size)
    mdp = env.mdp
    name = f"Max-margin, {problems.format_grid_size(size)}, {iterations} iterations"
    expert_features = irl.feature_expectations(
        mdp, problems.sample_demonstrations(env, problems.compute_optimal_policy(env), 10)
    )
    first_policy = np.random.default_rng(0).integers(mdp.n_actions, size=mdp.n_states)
    library_timer = create_local_timer(
        irl.max_margin, mdp, expert_features, first_policy=first_policy, tol=0, max_iterations=iterations
    )
    if not options.peers:
        yield create_comparison_row(
            name,
            time_interleaved(library_timer, round_count=options.round_count)[0],
            "QuantEcon and SciPy",
            None,
        )
        return

    def check_agreement(fit: irl.Fit, margins: list[float]) -> AgreementCheck:
        library_margins = np.array([row["margin"] for row in fit.history])
        # The policies differ where actions nearly tie, and each difference changes the later iterations.
        return AgreementCheck(
            "relative margins", np.abs(library_margins - margins).max() / library_margins[0], 1e-2
        )

    problem = {
        "features": mdp.features,
        "initial": mdp.initial,
        "expert": expert_features,
        "first_policy": first_policy,
    }
    with Peer(
        "planners", "discrete_dp.MaxMargin", **_to_peer_model(mdp), **problem, iterations=iterations
    ) as peer:
        fit = library_timer().output
        entries = peer.rank_settings(QUANTECON_SETTINGS, lambda margins: check_agreement(fit, margins).passes)
        (library_result,), peer_result, fastest_settings = _time_fastest_settings(
            options, [library_timer], entries
        )
    label = f"QuantEcon ({fastest_settings}) and SciPy"
    yield create_comparison_row(
        name, library_result, label, peer_result, check_agreement(library_result.output, peer_result.output)
    )


def _compare_planners(
    options: Options, name: str, env: TabularEnv, candidates: Candidates, also_in_parallel: bool = False
) -> tuple[list[Row], Candidates]:
    """Return the rows that compare with the faster peer, and each peer's settings from fastest to slowest."""
    mdp = env.mdp
    reward = env.true_reward
    # The peers' tolerance is absolute, whereas `tol` is relative to a reward below 1.
    library_timer = create_local_timer(
        irl.solve, mdp, reward, tol=VALUE_TOLERANCE / min(1, np.abs(reward).max())
    )
    if not options.peers:
        (library_result,) = time_interleaved(library_timer, round_count=options.round_count)
        return [create_comparison_row(name, library_result, " or ".join(PLANNERS), None)], {}
    values = library_timer().output.values

    def check_agreement(peer_values: Any) -> AgreementCheck:
        return AgreementCheck("values", np.abs(values - peer_values).max(), 2 * VALUE_TOLERANCE)

    rewards = np.where(mdp.terminal[:, None], 0, reward.reshape(mdp.n_states, -1)) * np.ones(mdp.n_actions)
    with ExitStack() as stack:
        peers = {
            peer: stack.enter_context(Peer("planners", job, **_to_peer_model(mdp), rewards=rewards))
            for peer, job in PLANNERS.items()
        }
        rankings = {
            peer: peers[peer].rank_settings(
                candidates[peer], lambda peer_values: check_agreement(peer_values).passes
            )
            for peer in peers
        }
        timers = {name: library_timer}
        if also_in_parallel:
            timers[f"{name}, on every core"] = use_all_cores()(library_timer)
        library_results, peer_result, fastest_settings = _time_fastest_settings(
            options, list(timers.values()), [entry for ranking in rankings.values() for entry in ranking]
        )
    faster_peer, slower_peer = sorted(
        rankings, key=lambda peer: not any(entry is fastest_settings for entry in rankings[peer])
    )
    slower_duration = format_duration(rankings[slower_peer][0].seconds)
    label = f"{faster_peer} ({fastest_settings}); {slower_peer} took {slower_duration}"
    rows = [
        create_comparison_row(row_name, result, label, peer_result, check_agreement(peer_result.output))
        for row_name, result in zip(timers, library_results, strict=True)
    ]
    return rows, {peer: [entry.settings for entry in ranking] for peer, ranking in rankings.items()}


def _time_fastest_settings(
    options: Options, library_timers: list[Timer], entries: list[TimedSettings]
) -> tuple[list[TimedResult], TimedResult, TimedSettings]:
    """Time the library against all of the best settings that are within measurement noise of each other.

    Returns:
        The library's results, the fastest peer result, and the settings that produced it.
    """
    fastest_entries = [entry for entry in sorted(entries)[:3] if entry.seconds < 1.3 * min(entries).seconds]
    results = time_interleaved(
        *library_timers, *(entry.timer for entry in fastest_entries), round_count=options.round_count
    )
    peer_result, fastest_settings = min(
        zip(results[len(library_timers) :], fastest_entries, strict=True), key=lambda pair: pair[0].seconds
    )
    return results[: len(library_timers)], peer_result, fastest_settings


def _to_peer_model(mdp: TabularMDP) -> dict[str, Any]:
    """Return the peers' model arguments. They have no terminal states, so those become self-loops."""
    terminal_row_mask = np.repeat(mdp.terminal, mdp.n_actions)
    transitions = mdp.transitions
    if terminal_row_mask.any():
        rows = np.flatnonzero(terminal_row_mask)
        self_loops = sparse.csr_array((np.ones(rows.size), (rows, rows // mdp.n_actions)), transitions.shape)
        transitions = sparse.diags_array(1.0 - terminal_row_mask) @ transitions + self_loops
    return {"transitions": transitions, "discount": mdp.discount, "error": VALUE_TOLERANCE}


def _get_latest_env_id(name: str) -> str:
    return max(env_id for env_id, spec in gym.registry.items() if spec.name == name and not spec.namespace)
