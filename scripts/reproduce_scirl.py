"""Reproduce Figure 1 and the timing comparison of the SCIRL paper.

Klein, Geist, Piot and Pietquin, "Inverse Reinforcement Learning through Structured Classification"
(NIPS 2012).
"""

from typing import Any

import gymnasium as gym
import numpy as np
from benchmarks.timing import create_local_timer, time_interleaved
from study import Study, print_means

import irl_agents as irl
from irl_agents.plots.style import open_figure
from irl_envs import TabularMDP

PAPER_INITIAL_STATE = 304
PROJECTION_ITERATIONS = 70
CURVES = ["SCIRL, default", "SCIRL, authors' settings", "classifier", "random reward"]
ESTIMATORS = ["exact", "monte_carlo", "lstd"]
ENV = gym.make("irl_envs:Highway-v0")
SCORER = irl.Yardstick(ENV, ENV.get_wrapper_attr("true_reward"))


def simulate_expert(transitions: int, seed: int) -> irl.Demonstrations:
    """Return ``sqrt(transitions)`` episodes of ``sqrt(transitions)`` steps from random initial states."""
    episode_count = round(transitions**0.5)
    return irl.rollout(
        SCORER.mdp, SCORER.expert, episodes=episode_count, steps=episode_count, seed=[seed, episode_count]
    )


def score_learners(seed: int, transitions: int) -> dict[str, float]:
    mdp = SCORER.mdp
    demos = simulate_expert(transitions, seed)
    fits = [
        irl.scirl(mdp, demos),
        irl.scirl(mdp, demos, **irl.AUTHORS_SETTINGS),
        irl.behavior_cloning(mdp, demos, fallback="first"),
        irl.random_reward(mdp, seed=[seed, transitions]),
        *(irl.scirl(mdp, demos, estimator=name, seed=seed) for name in ESTIMATORS),
    ]
    return {name: SCORER.value(fit.policy) for name, fit in zip(CURVES + ESTIMATORS, fits, strict=True)}


def run_projection(mdp: TabularMDP, planner: Any = irl.solve) -> irl.Fit:
    """Run projection as in the paper: on exact feature expectations, from the policy that never steers."""
    expert = irl.feature_expectations(mdp, SCORER.expert)
    keep_lane_policy = np.zeros(mdp.n_states, int)
    return irl.projection(
        mdp,
        expert,
        first_policy=keep_lane_policy,
        tol=0,
        max_iterations=PROJECTION_ITERATIONS,
        planner=planner,
    )


def run_policy_iteration(mdp: TabularMDP, reward: np.ndarray, warm_start: object) -> irl.Solution:
    return irl.policy_iteration(mdp, reward)


def print_times(samples: list[irl.Demonstrations], single_start_mdp: TabularMDP) -> None:
    planners = {"plain policy iteration": run_policy_iteration, "the fast planner": irl.solve}
    scirl_timing, *projection_timings = time_interleaved(
        create_local_timer(lambda: [irl.scirl(SCORER.mdp, demos) for demos in samples]),
        *(create_local_timer(run_projection, single_start_mdp, planner) for planner in planners.values()),
        round_count=15,
    )
    scirl_seconds = scirl_timing.seconds / len(samples)
    print(f"\nSCIRL on 400 transitions, mean over the seeds: {1000 * scirl_seconds:.2f} ms")
    for name, timing in zip(planners, projection_timings, strict=True):
        ratio = timing.seconds / scirl_seconds
        print(f"Projection with {name}: {1000 * timing.seconds:.0f} ms, {ratio:.0f} times")


def main() -> None:
    study = Study("scirl", __doc__, seeds=50)
    table = study.run_grid(
        "figure-1", score_learners, transitions=[9, 400] if study.quick else [9, 25, 49, 100, 225, 400]
    )
    uniform_start_mdp = SCORER.mdp
    single_start_mdp = uniform_start_mdp.replace(
        initial=np.arange(uniform_start_mdp.n_states) == PAPER_INITIAL_STATE
    )
    baselines = {
        "expert": (SCORER.optimal, "-"),
        "projection, uniform start": (SCORER.value(run_projection(uniform_start_mdp).single_policy), ":"),
        "projection, authors' start": (SCORER.value(run_projection(single_start_mdp).single_policy), "--"),
    }

    with open_figure(study.output_directory / "scirl.png", 8, 4.4) as figure:
        axes = figure.subplots()
        for name, (value, style) in baselines.items():
            axes.axhline(value, color="black", linestyle=style, linewidth=0.9, label=name)
        for index, name in enumerate(CURVES):
            scores = table.groupby("transitions")[name]
            mean = scores.mean()
            deviation = scores.std()
            color = f"C{index}"
            axes.fill_between(mean.index, scores.min(), scores.max(), alpha=0.1, facecolor=color)
            axes.fill_between(mean.index, mean - deviation, mean + deviation, alpha=0.25, facecolor=color)
            axes.plot(mean, marker="o", markersize=3, color=color, label=name)
        axes.set(
            xlabel="expert transitions", ylabel="mean true value", title="Highway: mean, deviation and range"
        )
        figure.legend(loc="outside right center")

    print_means("Figure 1", table, ["transitions"], dict.fromkeys(CURVES, 2))
    print_means("The other estimators", table, ["transitions"], dict.fromkeys(ESTIMATORS, 2))
    print("\n" + "; ".join(f"{name} {value:.3f}" for name, (value, _) in baselines.items()))
    print_times([simulate_expert(400, seed) for seed in study.seeds], single_start_mdp)
    study.print_summary()


if __name__ == "__main__":
    main()
