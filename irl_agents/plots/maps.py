"""Heat maps of rewards on an environment's ``MapLayout``, with the policy and the demonstrations."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.plots.panel import Panel
from irl_agents.plots.style import COMPONENT_COLORS, REWARD_COLORMAP
from irl_envs.drawing import palette
from irl_envs.layout import (
    FLOOR,
    TERMINAL,
    WALL,
    MapLayout,
    compute_color_limit,
    compute_robust_range,
    compute_state_rewards,
    find_entered_states,
)
from irl_envs.mdp import TabularMDP

TARGET_ARROWS_PER_SIDE = 16
MAX_TRAJECTORIES = 12
MAX_TERRAIN_LABELS = 100


def format_map_caption(
    mdp: TabularMDP, layout: MapLayout, demos: Demonstrations | None, is_partitioned: bool = False
) -> str:
    """Return the caption of the maps. ``is_partitioned`` means that each shows only its reward's steps."""
    caption = layout.caption
    if mdp.terminal[layout.states].any():
        caption += " Outlined cells are terminal."
    if not (find_entered_states(mdp)[layout.states] | _compute_wall_mask(layout)).all():
        caption += " Gray cells are never entered."
    if demos is None:
        return caption
    has_blocks = _has_blocks(layout)
    if is_partitioned:
        symbols = "Squares: states" if has_blocks else f"Lines: steps, of up to {MAX_TRAJECTORIES} episodes,"
        return f"{caption} {symbols} in which that reward is the most probable."
    for color, group, count in (
        ("Blue", "demonstrations", demos.labelled.sum()),
        ("Green", "unlabeled episodes", (~demos.labelled).sum()),
    ):
        if not count:
            continue
        if has_blocks:
            caption += f" {color}: states of the {group}."
        elif count > MAX_TRAJECTORIES:
            caption += f" {color} lines: {MAX_TRAJECTORIES} of the {count:,} {group}."
        else:
            caption += f" {color} lines: the {group}."
    return caption


def draw_map(
    axes: Axes, mdp: TabularMDP, layout: MapLayout, panel: Panel, demos: Demonstrations | None
) -> None:
    """Draw the reward of ``panel`` as a heat map, its policy as arrows, and ``demos`` as lines or squares."""
    _draw_heat_map(axes, mdp, panel, layout)
    _draw_static_elements(axes, mdp, layout)
    _draw_policy(axes, mdp, layout, panel.policy)
    _draw_blocks(axes, layout)
    _draw_terrain_labels(axes, layout)
    if demos is None:
        return
    if panel.row_mask is None:
        labeled_mask = demos.labelled[demos.episode_indices]
        groups = [(~labeled_mask, COMPONENT_COLORS[1]), (labeled_mask, palette.BLUE)]
    else:
        groups = [(panel.row_mask, panel.color or palette.BLUE)]
    draw_demonstrations = _draw_visited_states if _has_blocks(layout) else _draw_trajectories
    for row_mask, color in groups:
        if row_mask.any():
            draw_demonstrations(axes, mdp, layout, demos, row_mask, color)


def _has_blocks(layout: MapLayout) -> bool:
    return bool(layout.row_labels or layout.column_labels)


def _compute_wall_mask(layout: MapLayout) -> np.ndarray:
    if layout.terrain is None:
        return np.zeros(layout.states.shape, bool)
    cell_size = len(layout.states) // len(layout.terrain)
    return (layout.terrain == WALL).repeat(cell_size, axis=0).repeat(cell_size, axis=1)


def _draw_heat_map(axes: Axes, mdp: TabularMDP, panel: Panel, layout: MapLayout) -> None:
    state_rewards, colorbar_label = _reduce_to_state_rewards(mdp, panel)
    color_limit = compute_color_limit(mdp, state_rewards)
    visible_mask = find_entered_states(mdp)[layout.states] & ~_compute_wall_mask(layout)
    values = np.where(visible_mask, state_rewards[layout.states], np.nan)
    axes.set_facecolor(palette.LIGHT_GRAY)
    if np.isnan(values).all():
        values = np.zeros(values.shape)
    # A learned reward may have any constant offset, so the neutral color is at the point of the
    # interquartile range that is closest to zero.
    center = float(np.clip(0, *np.nanquantile(values, [0.25, 0.75])))
    low, high = np.clip([np.nanmin(values), np.nanmax(values)], -color_limit, color_limit)
    if np.nanmax(np.abs(values)) > color_limit:
        colorbar_label = "terminal rewards are clipped"
    elif mdp.samples is not None and (robust_range := compute_robust_range(values)):
        low, high = robust_range
        colorbar_label = "the outer 2% are clipped"
    half_range = max(high - center, center - low) or 1.0
    image = axes.imshow(
        values,
        cmap=REWARD_COLORMAP,
        vmin=center - half_range,
        vmax=center + half_range,
        interpolation="nearest",
    )
    axes.spines[:].set_visible(True)
    if low < high:
        locator = MaxNLocator(6, steps=[1, 2, 5, 10])
        # On a wide map, the colorbar is taller than the axes so that its tick labels fit.
        height = max(0.8, 0.3 * values.shape[1] / values.shape[0])
        colorbar = axes.figure.colorbar(image, cax=axes.inset_axes((1.03, (1 - height) / 2, 0.035, height)))
        colorbar.ax.set_ylim(low, high)
        colorbar.set_ticks([tick for tick in locator.tick_values(low, high) if low <= tick <= high])
        colorbar.set_label(colorbar_label, size=8)
        colorbar.ax.tick_params(labelsize=8)
    elif panel.reward is not None:
        axes.set_xlabel(f"{low:.3g} everywhere", size=9, color=palette.SECONDARY)


def _reduce_to_state_rewards(mdp: TabularMDP, panel: Panel) -> tuple[np.ndarray, str]:
    """Return a reward (S,), with NaN where it is never collected, and a description of the reduction."""
    if panel.reward is None:
        return np.zeros(mdp.n_states), ""
    if panel.reward.ndim == 1:
        return np.where(mdp.terminal, np.nan, panel.reward), ""
    if reduction := compute_state_rewards(mdp, panel.reward, panel.weights):
        return reduction
    action_counts = np.where(mdp.terminal, np.nan, mdp.allowed.sum(axis=1))
    return (panel.reward * mdp.allowed).sum(axis=1) / action_counts, "mean over actions"


def _draw_static_elements(axes: Axes, mdp: TabularMDP, layout: MapLayout) -> None:
    """Draw the walls, the fences, the outlines of terminal cells and the markers."""
    wall_mask = _compute_wall_mask(layout)
    if wall_mask.any():
        axes.imshow(
            np.where(wall_mask, 1, np.nan), cmap=ListedColormap([palette.DARK_GRAY]), interpolation="nearest"
        )
    fences = layout.get_fence_lines()[..., ::-1] - 0.5
    axes.add_collection(LineCollection(list(fences), color=palette.DARK_GRAY, linewidth=2.2), autolim=False)
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) * 0.44
    outlines = np.argwhere(mdp.terminal[layout.states] & ~wall_mask)[:, None, ::-1] + corners
    axes.add_collection(
        LineCollection(list(outlines), color=palette.FOREGROUND, linewidth=0.8), autolim=False
    )
    for row, column, outer_color, inner_color in layout.markers:
        for radius, color in ((0.42, outer_color), (0.2, inner_color)):
            axes.add_artist(Circle((column, row), radius, fc=color, ec=palette.WHITE, lw=0.6, zorder=3))


def _draw_policy(axes: Axes, mdp: TabularMDP, layout: MapLayout, policy: np.ndarray) -> None:
    height, width = layout.states.shape
    longer_side = max(height, width)
    stride = 1 if _has_blocks(layout) else max(longer_side // TARGET_ARROWS_PER_SIDE, 1)
    first_row = min(stride, height) // 2
    first_column = min(stride, width) // 2
    rows, columns = np.mgrid[first_row:height:stride, first_column:width:stride]
    states = layout.states[rows, columns]
    decision_mask = find_entered_states(mdp) & ~mdp.terminal
    arrow_mask = decision_mask[states] & ~_compute_wall_mask(layout)[rows, columns]
    lengths = min(0.55 * stride, 0.08 * longer_side) * arrow_mask
    dy, dx = layout.arrows[policy[states]].transpose(2, 0, 1) * lengths
    _draw_arrows(axes, columns, rows, dx, dy, shaft_width=min(0.004, 0.075 / columns.shape[1]))


def _draw_trajectories(
    axes: Axes, mdp: TabularMDP, layout: MapLayout, demos: Demonstrations, row_mask: np.ndarray, color: str
) -> None:
    """Draw the steps in ``row_mask`` (N,) as lines, for at most ``MAX_TRAJECTORIES`` episodes."""
    coordinates = np.full((mdp.n_states, 2), np.nan)
    coordinates[layout.states] = np.indices(layout.states.shape)[::-1].transpose(1, 2, 0)
    episodes = np.unique(demos.episode_indices[row_mask])
    episodes = episodes[np.linspace(0, episodes.size - 1, min(episodes.size, MAX_TRAJECTORIES)).astype(int)]
    lines = []
    # Each trajectory has a different offset, so that those along the same path do not overlap.
    for episode, offset in zip(episodes, np.linspace(0.12, 0.36, episodes.size), strict=True):
        rows = slice(*demos.offsets[episode : episode + 2])
        points = coordinates[demos.states[rows]] + offset
        runs = np.flatnonzero(np.diff(row_mask[rows], prepend=False, append=False)).reshape(-1, 2)
        lines += [points[first : last + 1] for first, last in runs]
    axes.add_collection(LineCollection(lines, color=color, linewidth=0.8, alpha=0.55), autolim=False)


def _draw_visited_states(
    axes: Axes, mdp: TabularMDP, layout: MapLayout, demos: Demonstrations, row_mask: np.ndarray, color: str
) -> None:
    """Draw a square around the state of each row in ``row_mask`` (N,)."""
    rows, columns = np.nonzero(np.isin(layout.states, demos.states[row_mask]))
    side = 200 / max(layout.states.shape)  # points
    line_width = 1 if rows.size < layout.states.size / 4 else 0.3
    axes.scatter(columns, rows, s=side**2, marker="s", facecolors="none", edgecolors=color, lw=line_width)


def _draw_blocks(axes: Axes, layout: MapLayout) -> None:
    """Draw the boundaries and the labels of the layout's blocks."""
    height, width = layout.states.shape
    for size, axis, draw_line, labels in (
        (height, axes.yaxis, axes.axhline, layout.row_labels),
        (width, axes.xaxis, axes.axvline, layout.column_labels),
    ):
        edges = np.linspace(0, size, len(labels) + 1) - 0.5
        for edge in edges[1:-1]:
            draw_line(edge, color=palette.FOREGROUND, linewidth=0.8)
        axis.set_ticks((edges[:-1] + edges[1:]) / 2, labels)
    for label in axes.get_yticklabels():
        label.set(rotation=90, va="center")
    axes.tick_params(length=0, labelsize=9)


def _draw_terrain_labels(axes: Axes, layout: MapLayout) -> None:
    if layout.terrain is None:
        return
    cell_size = len(layout.states) // len(layout.terrain)
    if cell_size > 1:
        label_mask = np.char.isalpha(layout.terrain)
    else:
        label_mask = ~np.isin(layout.terrain, [FLOOR, WALL, TERMINAL])
    if label_mask.sum() > MAX_TERRAIN_LABELS:
        return
    path_effects = [withStroke(linewidth=2.5, foreground=palette.WHITE)]
    font_size = min(10, 170 / max(layout.terrain.shape))
    offset = 0.25 if cell_size == 1 else 0  # avoids the cell's arrow
    for index in np.argwhere(label_mask):
        y, x = (index + 0.5) * cell_size - 0.5 - offset
        axes.text(
            x,
            y,
            layout.terrain[tuple(index)],
            size=font_size,
            ha="center",
            va="center",
            weight="bold",
            color=palette.FOREGROUND,
            path_effects=path_effects,
        )


def _draw_arrows(
    axes: Axes, x: np.ndarray, y: np.ndarray, dx: np.ndarray, dy: np.ndarray, shaft_width: float
) -> None:
    nonzero_mask = (dx != 0) | (dy != 0)
    axes.quiver(
        x[nonzero_mask],
        y[nonzero_mask],
        dx[nonzero_mask],
        dy[nonzero_mask],
        angles="xy",
        scale_units="xy",
        scale=1,
        pivot="middle",
        width=shaft_width,
        headwidth=4.5,
        color=palette.FOREGROUND,
        alpha=0.65,
    )
