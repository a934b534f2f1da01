"""Reproduce Figures 4.2 to 4.5 of "Semi-Supervised Apprenticeship Learning".

The paper is by Valko, Ghavamzadeh and Lazaric. Each seed draws one labeled episode and one initial policy,
which all learners share.
"""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from study import Study, print_means
from unlabeled_problems import PAPER_ITERATIONS, UnlabeledProblem

import irl_agents as irl
from irl_agents.evaluation.intervals import compute_half_width
from irl_agents.plots.style import open_figure

VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {"unlabeled_cost": 1.0, "steered_iterations": None},
}
CURVE_LABELS = {
    "max-margin": "max-margin",
    "default": "SSIRL, default",
    "paper": "SSIRL, SVMlight's settings",
}
GAIN_COLUMNS = {"max-margin": 3, "default gain": 3, "paper gain": 3}


def compare_learners(
    problem: UnlabeledProblem, unlabeled: irl.Demonstrations, iterations: int
) -> dict[str, float]:
    """Return each learner's fraction of the optimal value, and SSIRL's gain over max-margin."""
    options: dict[str, Any] = {"max_iterations": iterations, "tol": 0, "seed": problem.seed}
    row = {"max-margin": problem.score_fit(irl.max_margin(problem.env, problem.labeled, **options))}
    for name, settings in VARIANTS.items():
        row[name] = problem.score_fit(
            irl.ssirl(problem.env, problem.labeled, unlabeled, **settings, **options)
        )
        row[f"{name} gain"] = row[name] - row["max-margin"]
    return row


def score_unlabeled_count(seed: int, setting: str, unlabeled: int) -> dict[str, float]:
    problem = UnlabeledProblem(setting, seed)
    return compare_learners(
        problem, problem.sample_unlabeled(unlabeled // 2, unlabeled // 2), PAPER_ITERATIONS[setting]
    )


def score_iteration_count(seed: int, iterations: int) -> dict[str, float]:
    problem = UnlabeledProblem("gridworld", seed)
    row = compare_learners(problem, problem.sample_unlabeled(5, 5), iterations)
    labeled_return = irl.feature_expectations(problem.env, problem.labeled) @ problem.env.true_weights
    return row | {
        f"{name} over the episode": row[name] - labeled_return / problem.scorer.optimal
        for name in CURVE_LABELS
    }


def score_without_experts(seed: int, setting: str) -> dict[str, float]:
    """Score with non-expert unlabeled episodes, at the paper's iteration limit and at convergence."""
    problem = UnlabeledProblem(setting, seed)
    unlabeled = problem.sample_unlabeled(0, 50)
    max_margin_score = problem.score_fit(irl.max_margin(problem.env, problem.labeled, seed=seed))
    converged_score = problem.score_fit(irl.ssirl(problem.env, problem.labeled, unlabeled, seed=seed))
    early_scores = compare_learners(problem, unlabeled, PAPER_ITERATIONS.get(setting, 10))
    return early_scores | {"default gain, converged": converged_score - max_margin_score}


def plot_panel(value_axes: Axes, gain_axes: Axes, table: pd.DataFrame, x_column: str, title: str) -> None:
    for index, (column, label) in enumerate(CURVE_LABELS.items()):
        for axes, name in ((value_axes, column), (gain_axes, f"{column} gain")):
            if name in table:
                means, half_widths = (
                    table.groupby(x_column)[name].agg(statistic) for statistic in ("mean", compute_half_width)
                )
                axes.plot(means, marker="o", markersize=3, color=f"C{index}", label=label)
                axes.fill_between(
                    means.index,
                    means - half_widths,
                    means + half_widths,
                    color=f"C{index}",
                    alpha=0.15,
                    linewidth=0,
                )
    gain_axes.axhline(0, color="C0")
    value_axes.set(title=title)
    gain_axes.set(xlabel="unlabeled episodes" if x_column == "unlabeled" else x_column)


def main() -> None:
    study = Study("ssirl", __doc__, seeds=60)
    by_unlabeled = study.run_grid(
        "by-unlabeled",
        score_unlabeled_count,
        setting=list(PAPER_ITERATIONS),
        unlabeled=[4] if study.quick else [2, 10, 20, 50],
    )
    by_iterations = study.run_grid(
        "by-iterations", score_iteration_count, iterations=[1, 3] if study.quick else [1, 2, 3, 5, 7, 10, 20]
    )
    without_experts = study.run_grid(
        "without-experts",
        score_without_experts,
        setting=["to B"] if study.quick else [*PAPER_ITERATIONS, "random walks"],
    )

    panels = [
        (by_unlabeled[by_unlabeled.setting == "gridworld"], "unlabeled", "4.2  Gridworld, 10 iterations"),
        (by_iterations, "iterations", "4.3  Gridworld, 10 unlabeled"),
        (by_unlabeled[by_unlabeled.setting == "to B"], "unlabeled", "4.4  Two goals, to B, 5 iterations"),
        (
            by_unlabeled[by_unlabeled.setting == "reverse"],
            "unlabeled",
            "4.5  Two goals, reverse, 5 iterations",
        ),
    ]
    with open_figure(study.output_directory / "ssirl.png", 12, 5.4) as figure:
        value_axes, gain_axes = figure.subplots(2, 4, sharex="col", sharey="row")
        for index, panel in enumerate(panels):
            plot_panel(value_axes[index], gain_axes[index], *panel)
        value_axes[0].set_ylabel("fraction of the optimal value")
        gain_axes[0].set_ylabel("paired gain over max-margin")
        value_axes[0].legend(loc="lower right")

    print_means("Figures 4.2, 4.4 and 4.5", by_unlabeled, ["setting", "unlabeled"], GAIN_COLUMNS)
    print_means("Figure 4.3", by_iterations, ["iterations"], GAIN_COLUMNS)
    gain_columns = {f"{name} over the episode": 3 for name in CURVE_LABELS}
    print_means("Gain over the labeled episode's return", by_iterations, ["iterations"], gain_columns)
    print_means(
        "No expert among 50 unlabeled episodes",
        without_experts,
        ["setting"],
        GAIN_COLUMNS | {"default gain, converged": 3},
    )
    study.print_summary()


if __name__ == "__main__":
    main()
