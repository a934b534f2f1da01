"""A figure with a grid of subplots: one for each reward, and one for the learning curves."""

import math
from collections.abc import Callable, Mapping, Sequence
from os import PathLike

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.models.tabular import get_choice_model
from irl_agents.plots.bars import draw_bars, measure_label_width
from irl_agents.plots.base_model import get_layout, project_to_base_model
from irl_agents.plots.maps import draw_map, format_map_caption
from irl_agents.plots.panel import Panel
from irl_agents.plots.style import format_log_ticks, open_figure
from irl_agents.plots.task_maps import iterate_task_maps
from irl_agents.solvers.planning import solve
from irl_envs.drawing import palette
from irl_envs.env import world_of
from irl_envs.layout import MapLayout
from irl_envs.mdp import Model, TabularMDP, as_mdp

History = list[dict[str, float]]
# Axis labels by history key. A learning curve shows the first of these keys that its history has.
METRIC_LABELS = {
    "margin": "distance to the expert",
    "log_likelihood": "best log-likelihood so far",
    "held_out_gain": "held-out gain, in nats",
    "objective": "classifier's objective",
}


def plot_panels(
    model: Model,
    panels: Sequence[Panel],
    histories: Mapping[str, History],
    path: str | PathLike[str],
    demos: Demonstrations | None,
    expert_policy: np.ndarray | None = None,
    extra_subplots: Sequence[tuple[str, Callable[[Axes], None]]] = (),
) -> None:
    """Save a figure with the true reward, if ``model`` has one, the ``panels`` and the learning curves.

    Args:
        model: The model that the panels belong to.
        panels: The learned rewards and policies.
        histories: The iteration history of each learner, by name.
        path: The output file.
        demos: The episodes to draw on the maps.
        expert_policy: Shape (S,), the optimal policy of the true reward, if it is already computed.
        extra_subplots: The title and the drawing function of each additional subplot.
    """
    base_model, panels, demos = project_to_base_model(model, panels, demos)
    if base_model is not model:
        model = base_model
        expert_policy = None
    choice_model = get_choice_model(model)
    env = world_of(model)
    demos = None if demos is None else choice_model.encode(demos)
    if choice_model.task_names:
        if len(panels) == 1:
            extra_subplots = [*iterate_task_maps(choice_model, panels[0], demos), *extra_subplots]
        if all(panel.weights is not None for panel in panels):  # then the tasks need not be stacked
            model = next(iter(choice_model.get_defining_mdps())).replace(state_names=None)
    mdp = as_mdp(model)
    if env is not None:
        if expert_policy is None:
            expert_policy = solve(mdp, env.true_reward).policy
        panels = [Panel("True reward", expert_policy, env.true_reward, env.true_weights), *panels]
    layout = get_layout(model)
    is_partitioned = any(panel.row_mask is not None for panel in panels)
    histories = {name: history for name, history in histories.items() if len(history) > 1}

    subplot_count = len(panels) + len(extra_subplots) + (1 if histories else 0)
    width, height = _compute_subplot_size(mdp, layout)
    column_count = _choose_column_count(subplot_count, width)
    row_count = math.ceil(subplot_count / column_count)
    with open_figure(path, width * column_count, height * row_count + 0.3) as figure:
        figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.08)
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(row_count, column_count, index + 1, title=panel.title)
            axes.title.set_color(panel.color or axes.title.get_color())
            if layout is None:
                draw_bars(axes, mdp, panel, panels[0].weights if env is not None else None)
            else:
                has_trajectories = panel.row_mask is not None if is_partitioned else index == 0
                draw_map(axes, mdp, layout, panel, demos if has_trajectories else None)
        for index, (title, draw_subplot) in enumerate(extra_subplots, len(panels)):
            draw_subplot(figure.add_subplot(row_count, column_count, index + 1, title=title))
        if histories:
            _draw_learning_curves(figure.add_subplot(row_count, column_count, subplot_count), histories)
        if layout is not None:
            caption = format_map_caption(mdp, layout, demos, is_partitioned)
            figure.supxlabel(caption, size=10, color=palette.SECONDARY, wrap=True)


def _compute_subplot_size(mdp: TabularMDP, layout: MapLayout | None) -> tuple[float, float]:
    """Return the width and the height of one subplot, in inches."""
    if layout is None:
        return 3.6 + measure_label_width(mdp), 4.0
    map_rows, map_columns = layout.states.shape
    width = 4.4 if map_columns < 2 * map_rows else 5.6
    return width, float(np.clip((width - 1) * map_rows / map_columns + 0.8, 2.6, 5))


def _choose_column_count(subplot_count: int, subplot_width: float) -> int:
    if subplot_count <= 3:
        return subplot_count
    if subplot_count == 4:
        return 2
    if subplot_count > 6 and subplot_count != 9 and subplot_width < 5:
        return 4
    return 3


def _draw_learning_curves(axes: Axes, histories: Mapping[str, History]) -> None:
    """Draw one curve per history. Learners use different metrics, so several are rescaled from 1 to 0."""
    is_comparison = len(histories) > 1
    for name, history in histories.items():
        metric = next((key for key in METRIC_LABELS if key in history[0]), list(history[0])[-1])
        values = np.array([row[metric] for row in history])
        if metric == "log_likelihood":  # the history includes the objectives that were rejected
            values = np.maximum.accumulate(values)
        if is_comparison:
            values = (values - values[-1]) / (values[0] - values[-1] or 1)
        axes.plot(np.arange(1, len(values) + 1), values, marker=".", markersize=4, linewidth=1.4, label=name)
        axes.set_ylabel("remaining improvement" if is_comparison else METRIC_LABELS.get(metric, metric))
    axes.set(title="Learning curves" if is_comparison else "Learning curve", xlabel="iteration")
    if is_comparison:
        axes.set_xscale("log")
        format_log_ticks(axes.xaxis)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.set_ylim(top=1.1 + 0.15 * len(histories))  # space for the legend above the curves
        axes.set_yticks([0, 0.5, 1])
        axes.legend(fontsize=8, loc="upper right")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
