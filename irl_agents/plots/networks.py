"""Plots of link flows on a route network whose nodes have coordinates."""

from os import PathLike

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from irl_agents.models.links import Links
from irl_agents.plots.style import open_figure
from irl_envs.drawing import palette


def draw_flows(axes: Axes, links: Links, flows: np.ndarray) -> None:
    """Draw each link with a width proportional to its entry in ``flows`` (links,)."""
    _draw_links(axes, links, flows, np.full(flows.size, palette.BLUE))
    axes.set_xlabel(
        f"Width: expected trips, up to {_format_trip_count(flows.max())}", color=palette.SECONDARY
    )


def plot_flow_changes(
    links: Links, changes: np.ndarray, closed_mask: np.ndarray, path: str | PathLike[str]
) -> None:
    """Save a map of the flow ``changes`` (links,), with a cross on each link in ``closed_mask``."""
    with open_figure(path, 7, 7) as figure:
        axes = figure.add_subplot(title="Change in the trips on each link")
        _draw_links(axes, links, np.abs(changes), np.where(changes > 0, palette.VERMILION, palette.BLUE))
        handles = [
            Line2D(
                [], [], color=color, linewidth=3, label=f"up to {_format_trip_count(max_change)} {direction}"
            )
            for color, max_change, direction in (
                (palette.VERMILION, changes.max(), "more"),
                (palette.BLUE, -changes.min(), "fewer"),
            )
            if max_change > 0
        ]
        if closed_mask.any():
            midpoints = _get_segments(links)[closed_mask].mean(axis=1)
            handles += axes.plot(
                *midpoints.T, "x", color=palette.FOREGROUND, markersize=9, markeredgewidth=2, label="closed"
            )
        figure.legend(handles=handles, loc="outside lower center", ncols=3)


def _draw_links(axes: Axes, links: Links, magnitudes: np.ndarray, colors: np.ndarray) -> None:
    segments = _get_segments(links)
    max_width = float(np.clip(250 / np.sqrt(magnitudes.size), 2, 7))
    axes.add_collection(LineCollection(list(segments), color=palette.LIGHT_GRAY, linewidth=max_width / 8))
    visible_links = np.flatnonzero(magnitudes > magnitudes.max() / 200)
    # Sort by descending width, so that the thinner of two opposite links is drawn on top.
    visible_links = visible_links[np.argsort(-magnitudes[visible_links])]
    widths = max_width * magnitudes[visible_links] / (magnitudes.max() or 1)
    axes.add_collection(
        LineCollection(
            list(segments[visible_links]),
            colors=list(colors[visible_links]),
            linewidths=widths,
            capstyle="round",
        )
    )
    axes.autoscale_view()
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _get_segments(links: Links) -> np.ndarray:
    """Return the coordinates (links, 2, 2) of the tail and the head of each link."""
    assert links.coordinates is not None
    return np.stack([links.coordinates[links.tails], links.coordinates[links.heads]], axis=1)


def _format_trip_count(trips: float) -> str:
    return f"{trips:,.0f}" if trips >= 10 else f"{trips:.2g}"
