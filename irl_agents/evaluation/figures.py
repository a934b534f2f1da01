"""Figures of fits, with their scores in the panel titles."""

from dataclasses import replace
from os import PathLike

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.evaluation.sweep import Row
from irl_agents.evaluation.trial import Trial
from irl_agents.plots.bars import truncate_label
from irl_agents.plots.figure_grid import History, plot_panels
from irl_agents.plots.fits import OWN_PICTURES, plot_fit
from irl_agents.plots.panel import Panel
from irl_agents.results.fit import Fit

# A panel titled with its learner's name, the history, a description of the plotted policy, and the scores.
ScoredPanel = tuple[Panel, History, str, Row]


def create_scored_panel(fit: Fit, name: str, scores: Row) -> ScoredPanel:
    """Collect what ``save_figure`` needs from a fit."""
    return Panel.from_fit(fit, name), fit.history, fit.policy_description, scores


def save_fit_figure(
    path: str | PathLike[str],
    trial: Trial,
    demos: Demonstrations,
    fit: Fit,
    name: str,
    scores: Row,
) -> None:
    """Save the figure of one fit, using the plot function of its class if one is registered."""
    if type(fit) in OWN_PICTURES:
        plot_fit(trial.model, fit, path, demos)
    else:
        save_figure(path, trial, demos, [create_scored_panel(fit, name, scores)])


def save_figure(
    path: str | PathLike[str], trial: Trial, demos: Demonstrations | None, results: list[ScoredPanel]
) -> None:
    """Save a figure with a panel for each of ``results``."""
    panels = [
        replace(panel, title=_format_title(panel.title, policy_description, scores))
        for panel, _, policy_description, scores in results
    ]
    histories = {panel.title: history for panel, history, *_ in results}
    expert = None if trial.scorer is None else trial.scorer.expert
    plot_panels(trial.model, panels, histories, path, demos, expert)


def _format_title(learner_name: str, policy_description: str, scores: Row) -> str:
    lines = [f"Learned by {learner_name}"]
    # The panel of a mixed policy shows its nearest single policy, so that policy's score takes precedence.
    real_return = scores.get("nearest_real_return", scores.get("real_return"))
    normalized_return = scores.get("nearest_share", scores.get("share"))
    if real_return is not None:
        lines.append(f"{policy_description}: real return {real_return:.4g}")
    elif normalized_return is not None:
        lines.append(f"{policy_description}: normalized return {normalized_return:.1%}")
    for key, transfer_score in scores.items():
        if key.startswith("share in "):
            suffix = key.removeprefix("share ")
            real_return = scores.get(f"real_return {suffix}")
            text = f"{transfer_score:.1%}" if real_return is None else f"real return {real_return:.4g}"
            lines.append(f"{truncate_label(suffix)}: {text}")
    return "\n".join(lines)
