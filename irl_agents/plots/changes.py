"""Dot plots of quantities before and after a counterfactual change, with their intervals."""

from collections.abc import Mapping
from os import PathLike

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from irl_agents.plots.bars import truncate_label
from irl_agents.plots.style import open_figure
from irl_envs.drawing import palette

MAX_ROWS = 10


def plot_changes(tables: Mapping[str, pd.DataFrame], path: str | PathLike[str]) -> None:
    """Save a figure with one subplot for each of ``tables``, a mapping from title to counterfactual table."""
    row_count = min(max(map(len, tables.values())), MAX_ROWS)
    with open_figure(path, 4.2 * len(tables), 1.7 + 0.36 * max(row_count, 3)) as figure:
        for axes, (title, table) in zip(figure.subplots(1, len(tables)), tables.items(), strict=True):
            _draw_table(axes, title, table)
        has_intervals = any(table["after_low_95"].notna().any() for table in tables.values())
        suffix = ", with 95% intervals" if has_intervals else ""
        handles, labels = axes.get_legend_handles_labels()
        figure.legend(handles, [label + suffix for label in labels], loc="outside lower center", ncols=2)


def _draw_table(axes: Axes, title: str, table: pd.DataFrame) -> None:
    if len(table) > MAX_ROWS:
        title += f"\nthe {MAX_ROWS} largest changes of {len(table):,}"
        order = np.argsort(-table["change"].abs().to_numpy(), kind="stable")
        table = table.iloc[np.sort(order[:MAX_ROWS])]
    positions = np.arange(len(table))
    for column, offset, color in (("before", -0.14, palette.SECONDARY), ("after", 0.14, palette.VERMILION)):
        low = table[f"{column}_low_95"].replace([-np.inf, np.inf], np.nan)
        high = table[f"{column}_high_95"].replace([-np.inf, np.inf], np.nan)
        axes.hlines(positions + offset, low, high, color=color, linewidth=1.6)
        axes.plot(table[column], positions + offset, "o", color=color, markersize=5, label=column)
    labels = [
        "\n".join([truncate_label(name), *(f"infinite {stage}" for stage in stages.index[np.isinf(stages)])])
        for name, stages in table[["before", "after"]].iterrows()
    ]
    axes.set_yticks(positions, labels, size=9)
    axes.set(title=title, ylim=(len(table) - 0.4, -0.6))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="x", color=palette.LIGHT_GRAY, linewidth=0.6)
