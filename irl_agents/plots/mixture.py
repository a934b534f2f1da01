"""The plot of a fit with several rewards: a panel for each component, and a timeline of the switches."""

import re
from dataclasses import replace
from functools import partial
from os import PathLike

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import encode_demonstrations
from irl_agents.io.episodes import NO_ACTION
from irl_agents.models.tasks import as_model
from irl_agents.plots.figure_grid import plot_panels
from irl_agents.plots.panel import Panel
from irl_agents.plots.style import COMPONENT_COLORS
from irl_agents.results.mixture import MixtureFit, MultiRewardFit, SwitchingFit
from irl_envs.mdp import Model

MAX_TIMELINE_EPISODES = 20
MAX_TIMELINE_STEPS = 150


def plot_components(
    model: Model, fit: MultiRewardFit, path: str | PathLike[str], demos: Demonstrations | None
) -> None:
    """Save a figure with each component of ``fit`` and the steps of ``demos`` that are assigned to it."""
    assignments = None
    if demos is not None:
        demos = encode_demonstrations(as_model(model), demos)
        assignments = _assign_components(model, fit, demos)
    colors = [COMPONENT_COLORS[index % len(COMPONENT_COLORS)] for index in range(len(fit.components))]
    panels = []
    for index, component in enumerate(fit.components):
        # Break the line at the first space that precedes a parenthesis or follows a comma.
        title = re.sub(r" (?=\()|(?<=,) ", "\n", fit.describe_component(index), count=1)
        row_mask = None if assignments is None else assignments == index
        panels.append(replace(Panel.from_fit(component, title), row_mask=row_mask, color=colors[index]))
    extra_subplots = []
    if isinstance(fit, SwitchingFit) and demos is not None and assignments is not None:
        extra_subplots.append(("Most probable reward", partial(_draw_timeline, demos, assignments, colors)))
    plot_panels(model, panels, {fit.learner: fit.history}, path, demos, extra_subplots=extra_subplots)


def _assign_components(model: Model, fit: MultiRewardFit, demos: Demonstrations) -> np.ndarray:
    """Return the index (N,) of the most probable component at each row of ``demos``."""
    # Unlike recomputed posteriors, the stored memberships account for the anchored episodes.
    if isinstance(fit, MixtureFit) and fit.has_episodes(demos):
        return fit.memberships.argmax(axis=1)[demos.episode_indices]
    return fit.beliefs(model, demos).argmax(axis=1)


def _draw_timeline(demos: Demonstrations, assignments: np.ndarray, colors: list[str], axes: Axes) -> None:
    """Draw ``assignments`` (N,) as an image with one row per episode and one column per step."""
    row_mask = (
        (demos.episode_indices < MAX_TIMELINE_EPISODES)
        & (demos.steps < MAX_TIMELINE_STEPS)
        & (demos.actions != NO_ACTION)
    )
    episodes = demos.episode_indices[row_mask]
    steps = demos.steps[row_mask]
    timeline = np.full((episodes.max(initial=0) + 1, steps.max(initial=0) + 1), np.nan)
    timeline[episodes, steps] = assignments[row_mask]
    image = axes.imshow(
        timeline,
        aspect="auto",
        interpolation="nearest",
        cmap=ListedColormap(colors),
        vmin=-0.5,
        vmax=len(colors) - 0.5,
    )
    axes.hlines(np.arange(1, len(timeline)) - 0.5, *axes.get_xlim(), color="white", linewidth=1)
    axes.figure.colorbar(image, ticks=range(len(colors)), label="reward", fraction=0.05)
    y_label = f"episode, of {len(demos):,}" if len(demos) > len(timeline) else "episode"
    axes.set(xlabel="step", ylabel=y_label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
