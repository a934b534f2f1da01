"""Bar charts of rewards, for models without a map layout."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from irl_agents.plots.panel import Panel
from irl_envs.drawing import palette
from irl_envs.mdp import TabularMDP

MAX_BARS = 16
MIN_ROWS = 5  # a chart with fewer bars is padded, which limits their thickness
TRUNCATED_LABEL_LENGTH = 44
MAX_LABEL_LENGTH = TRUNCATED_LABEL_LENGTH + 8


def draw_bars(axes: Axes, mdp: TabularMDP, panel: Panel, sort_keys: np.ndarray | None = None) -> None:
    """Draw the weights of ``panel`` as sorted bars, or else its reward, or else its action counts.

    If all weights are shown, they are sorted by ``sort_keys`` (K,), so that panels can be compared.
    """
    values, get_label, x_label = _select_bar_values(mdp, panel)
    order = np.flatnonzero(~np.isnan(values))
    order = order[np.argsort(values[order], kind="stable")]
    value_count = len(order)
    if sort_keys is not None and panel.weights is not None and sort_keys.size == value_count <= MAX_BARS:
        order = np.argsort(sort_keys, kind="stable")
    positions = np.arange(min(value_count, MAX_BARS), dtype=float)
    if value_count > MAX_BARS:
        half_count = MAX_BARS // 2
        order = np.r_[order[:half_count], order[-half_count:]]
        positions[half_count:] += 0.6
        axes.axhline(half_count - 0.2, color=palette.SECONDARY, linewidth=0.8, linestyle=":")
        x_label += f", highest and lowest of {value_count:,}"

    half_widths = None
    standard_errors = panel.standard_errors
    if standard_errors is not None and np.isfinite(standard_errors[order]).any():
        half_widths = ndtri(0.975) * np.where(np.isfinite(standard_errors), standard_errors, np.nan)[order]
        x_label += "\nlines: 95% intervals"
        if np.isnan(half_widths).any():
            x_label += ", where identified"

    colors = np.where(values[order] > 0, palette.REWARD_COLOR_STOPS[-1], palette.REWARD_COLOR_STOPS[0])
    is_count = panel.reward is None and panel.weights is None
    if is_count:
        colors[:] = palette.BLUE
    axes.barh(positions, values[order], xerr=half_widths, color=colors, error_kw={"linewidth": 1})
    axes.set_yticks(positions, [truncate_label(get_label(int(index))) for index in order], size=9)
    axes.axvline(0, color=palette.FOREGROUND, linewidth=0.8)
    margin = 0.7 + max(MIN_ROWS - value_count, 0) / 2
    axes.set(xlabel=x_label, ylim=(-margin, positions.max(initial=0) + margin))
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=is_count))


def _select_bar_values(mdp: TabularMDP, panel: Panel) -> tuple[np.ndarray, Callable[[int], str], str]:
    """Return the values (NaN if never collected), a function from index to label, and the axis label."""
    if panel.weights is not None:
        x_label = "weight by state" if mdp.feature_names == mdp.state_names else "weight"
        return panel.weights, mdp.feature_names.__getitem__, x_label
    if panel.reward is None:
        counts = np.bincount(panel.policy[~mdp.terminal], minlength=mdp.n_actions)
        return counts, mdp.action_names.__getitem__, "states in which the policy takes the action"
    if panel.reward.ndim == 1:
        return np.where(mdp.terminal, np.nan, panel.reward), mdp.state_names.__getitem__, "reward by state"

    def format_pair(pair: int) -> str:
        state, action = divmod(pair, mdp.n_actions)
        return f"{mdp.action_names[action]}: {mdp.state_names[state]}"

    valid_pair_mask = mdp.allowed & ~mdp.terminal[:, None]
    return np.where(valid_pair_mask, panel.reward, np.nan).ravel(), format_pair, "reward"


def truncate_label(label: str) -> str:
    """Replace the middle of a long label by an ellipsis, since similar labels may differ at either end."""
    label = " ".join(label.split())
    half_length = TRUNCATED_LABEL_LENGTH // 2
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[:half_length]}…{label[-half_length:]}"


def measure_label_width(mdp: TabularMDP) -> float:
    """Return the approximate width of the longest feature label, in inches."""
    return 0.07 * max(len(truncate_label(name)) for name in mdp.feature_names[:1000])
