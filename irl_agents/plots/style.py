"""The colors, fonts and figure settings that all plots share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.rcsetup import cycler

from irl_agents.io.writing import replace_atomically
from irl_envs.drawing import palette

REWARD_COLORMAP = LinearSegmentedColormap.from_list("reward", palette.REWARD_COLOR_STOPS)
LINE_COLORS = (palette.BLUE, palette.VERMILION, "#009e73", palette.ORANGE, "#cc79a7", palette.SECONDARY)
# Trajectories are drawn over the purple and orange reward colormap, so similar colors come last.
COMPONENT_COLORS = (
    palette.BLUE,
    "#00875f",
    "#c2185b",
    palette.FOREGROUND,
    "#56b4e9",
    "#8a8a00",
    palette.VERMILION,
    "#7b3fa0",
)
# Fonts that, if installed, supply the glyphs missing from Matplotlib's default font.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "WenQuanYi Zen Hei",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
)
_STYLE: Any = {
    "text.parse_math": False,  # dollar signs in users' labels must not be parsed as mathtext
    "svg.fonttype": "none",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=LINE_COLORS),
    "legend.frameon": False,
}


@contextmanager
def open_figure(path: str | PathLike[str], width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of ``width`` by ``height`` inches, and save it to ``path`` on exit."""
    installed_fonts = {font.name for font in fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed_fonts)]
    with matplotlib.rc_context(_STYLE | {"font.family": fonts}):
        figure = Figure(figsize=(width, height), dpi=140, layout="constrained")
        yield figure
        with replace_atomically(path) as file, _merge_glyph_warnings(path):
            # If savefig computed the layout, it would draw the whole figure twice.
            if engine := figure.get_layout_engine():
                engine.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(file, format=Path(path).suffix[1:] or "png")


@contextmanager
def _merge_glyph_warnings(path: str | PathLike[str]) -> Iterator[None]:
    """Replace Matplotlib's warnings, one for each missing glyph, by a single warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph ")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield
    other_warnings = [warning for warning in caught if not str(warning.message).startswith("Glyph ")]
    for warning in other_warnings:
        warnings.warn(warning.message, stacklevel=1)
    if len(other_warnings) < len(caught) and Path(path).suffix.lower() != ".svg":
        warnings.warn(
            f"Some characters in {path} are drawn as boxes, because no installed font has their glyphs. "
            "Install Noto Sans for their script.",
            stacklevel=1,
        )


def format_log_ticks(axis: Axis) -> None:
    """Use plain tick labels on a log axis. The default labels need mathtext, which the style disables."""
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")
