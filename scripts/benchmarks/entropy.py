"""Benchmarks of maximum causal entropy IRL against econirl and imitation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import irl_agents as irl
from benchmarks import problems
from benchmarks.options import Options
from benchmarks.peers.client import Peer
from benchmarks.report import AgreementCheck, Row, create_comparison_row
from benchmarks.timing import create_local_timer, time_interleaved
from irl_envs import TabularMDP

DISCOUNT = 0.95
HORIZON = 50
MILEAGE_BINS = 90


def benchmark_small_grid(options: Options) -> Iterator[Row]:
    size, episodes = options.select_size((16, 1000), quick=(8, 200))
    mdp, demos = sample_soft_expert(size, episodes)
    name = (
        f"Maximum causal entropy, {problems.format_grid_size(size)}, {mdp.n_features} features, "
        f"{demos.n_decisions:,} steps"
    )
    yield _compare_with_econirl(options, name, mdp, demos, "MCEIRL")
    # NFXP maximizes the same likelihood, and is the faster of econirl's two estimators.
    yield _compare_with_econirl(options, name, mdp, demos, "NFXP")


def benchmark_bus(options: Options) -> Iterator[Row]:
    """Time the model of Rust (1987), Table IX, on the bus groups in ``options.bus_csv``."""
    if options.bus_csv is None:
        yield Row("Against the peers", "The bus fit", {"irl-suite": "not run: needs `--bus-csv`"})
        return
    months = pd.read_csv(options.bus_csv).query("step >= 1")
    bins = np.arange(MILEAGE_BINS)
    transitions = np.zeros((MILEAGE_BINS, 2, MILEAGE_BINS))
    for increment, probability in months["increment"].astype(int).value_counts(normalize=True).items():
        transitions[bins, 0, np.minimum(bins + increment, bins[-1])] += probability
    transitions[:, 1] = transitions[0, 0]  # replacement resets the mileage
    # The replacement cost comes last, where econirl's initial estimate expects it.
    features = np.zeros((MILEAGE_BINS, 2, 2))
    features[:, 0, 0] = -0.001 * bins
    features[:, 1, 1] = -1
    mdp = TabularMDP(transitions, discount=0.9999, features=features)
    buses = [rows for _, rows in months.groupby("episode")]
    states, actions = ([rows[column].to_numpy() for rows in buses] for column in ("state", "action"))
    demos = irl.Demonstrations.from_arrays(states, actions)
    yield _compare_with_econirl(options, f"The bus fit, {len(months):,} months", mdp, demos, "NFXP")


def benchmark_imitation_iteration(options: Options) -> Iterator[Row]:
    """Time a whole fit against one iteration of imitation, whose finite horizon gives different weights.

    The agreement check compares the models instead, through the state visits of the uniform policy.
    """
    size, episodes = options.select_size((64, 1000), quick=(8, 200))
    mdp, demos = sample_soft_expert(size, episodes)
    name = f"Maximum causal entropy, {problems.format_grid_size(size)}, a whole fit"
    library_timer = create_local_timer(irl.max_causal_entropy, mdp, demos)
    label = f"imitation `MCEIRL`, one iteration, horizon {HORIZON}"
    if not options.peers:
        yield create_comparison_row(
            name, time_interleaved(library_timer, round_count=options.round_count)[0], label, None
        )
        return
    initial = np.bincount(demos.states[demos.steps == 0], minlength=mdp.n_states) / len(demos)
    visits = np.bincount(demos.states, DISCOUNT**demos.steps, mdp.n_states) / len(demos)
    problem = {"initial": initial, "expert_visits": visits, "horizon": HORIZON}
    with Peer("imitation", "imitation_mce.Iteration", **to_dense_problem(mdp), **problem) as peer:
        library_result, peer_result = time_interleaved(
            library_timer, peer.create_timer(), round_count=options.round_count
        )
    # With zero weights, imitation's first iteration uses the uniform policy, truncated at the horizon.
    policy = irl.uniform_policy(mdp)
    horizon_distribution = initial
    for _ in range(HORIZON + 1):
        horizon_distribution = (horizon_distribution[:, None] * policy).ravel() @ mdp.transitions
    total_visits, tail_visits = (
        irl.occupancy(mdp.replace(initial=distribution), policy).sum(axis=1)
        for distribution in (initial, horizon_distribution)
    )
    difference = np.abs(total_visits - DISCOUNT ** (HORIZON + 1) * tail_visits - peer_result.output).max()
    yield create_comparison_row(
        name, library_result, label, peer_result, AgreementCheck("first iteration's visits", difference, 1e-8)
    )


def sample_soft_expert(size: int, episodes: int) -> tuple[TabularMDP, irl.Demonstrations]:
    """Sample soft-optimal episodes, and drop one feature so the likelihood has a unique finite maximum."""
    env = problems.create_grid(size, discount=DISCOUNT)
    policy = irl.soft_solve(env, env.true_reward / env.true_reward.max()).policy
    demos = problems.sample_demonstrations(env, policy, episodes, HORIZON)
    return env.mdp.replace(features=env.mdp.features[:, 1:]), demos


def _compare_with_econirl(
    options: Options,
    name: str,
    mdp: TabularMDP,
    demos: irl.Demonstrations,
    estimator: str,
) -> Row:
    library_timer = create_local_timer(irl.max_causal_entropy, mdp, demos, l2=0)
    label = f"econirl `{estimator}`"
    if not options.peers:
        return create_comparison_row(
            name, time_interleaved(library_timer, round_count=options.round_count)[0], label, None
        )
    episodes = [demos.episode(index) for index in range(len(demos))]
    with Peer("econirl", f"econ_irl.{estimator}", **to_dense_problem(mdp), episodes=episodes) as peer:
        library_result, peer_result = time_interleaved(
            library_timer, peer.create_timer(), round_count=options.round_count
        )
    fit = library_result.output
    weights, log_likelihood = peer_result.output
    return create_comparison_row(
        name,
        library_result,
        label,
        peer_result,
        AgreementCheck("log-likelihoods", abs(fit.log_likelihood - log_likelihood), 1e-2),
        AgreementCheck("weights", np.abs(fit.weights - weights).max(), 1e-2),
    )


def to_dense_problem(mdp: TabularMDP) -> dict[str, Any]:
    return {
        "transitions": mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1),
        "features": mdp.features.toarray() if sparse.issparse(mdp.features) else mdp.features,
        "discount": mdp.discount,
    }
