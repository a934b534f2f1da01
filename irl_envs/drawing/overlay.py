"""A reward heatmap and its color bar."""

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from irl_envs.drawing.canvas import draw_text
from irl_envs.drawing.palette import FOREGROUND, REWARD_COLOR_STOPS, SECONDARY

# Lengths in pixels.
LEGEND_HEIGHT = 48
_BAR_WIDTH = 180
_BAR_HEIGHT = 10


class Overlay:
    """A reward on a diverging color scale that is centered at zero.

    Args:
        reward: Shape (S,), or (S, A), in which case the maximum over the actions is shown.
        name: The title of the legend.
        color_limit: The magnitude at which the colors saturate. It is capped at the largest magnitude.
    """

    def __init__(self, reward: np.ndarray, name: str, color_limit: float = np.inf) -> None:
        self.values = reward.max(axis=1) if reward.ndim == 2 else reward
        self.name = f"{name}, best action" if reward.ndim == 2 else name
        self.color_limit = min(float(np.abs(self.values).max()), color_limit) or 1.0

    def to_pixels(self, values: np.ndarray) -> Image.Image:
        """Return an RGB image with one pixel per entry of ``values`` (rows, columns)."""
        stops = np.linspace(-1, 1, len(REWARD_COLOR_STOPS))
        channels = np.array([ImageColor.getrgb(color) for color in REWARD_COLOR_STOPS]).T
        pixels = np.dstack([np.interp(values / self.color_limit, stops, channel) for channel in channels])
        return Image.fromarray(pixels.round().astype(np.uint8))

    def add_legend(self, image: Image.Image, pointer_value: float | None = None) -> None:
        """Draw the color bar in the bottom ``LEGEND_HEIGHT`` pixels, with a pointer at ``pointer_value``."""
        minimum = min(self.values.min(), 0)
        maximum = max(self.values.max(), 0)
        low = max(minimum, -self.color_limit)
        high = min(maximum, self.color_limit)
        low_label = f"≤ {_format_tick(low)}" if minimum < low else _format_tick(low)
        high_label = f"≥ {_format_tick(high)}" if maximum > high else _format_tick(high)
        left = (image.width - _BAR_WIDTH) // 2
        top = image.height - 22
        bar_values = np.tile(np.linspace(low, high, _BAR_WIDTH), (_BAR_HEIGHT, 1))
        image.paste(self.to_pixels(bar_values), (left, top))
        draw_text(image, (image.width / 2, top - 13), self.name, 14, anchor="mm")
        draw_text(image, (left - 8, top + 5), low_label, 13, SECONDARY, anchor="rm")
        draw_text(image, (left + _BAR_WIDTH + 8, top + 5), high_label, 13, SECONDARY)
        if pointer_value is not None:
            x = left + _BAR_WIDTH * (np.clip(pointer_value, low, high) - low) / (high - low or 1)
            y = top + _BAR_HEIGHT
            ImageDraw.Draw(image).polygon([(x, y - 2), (x - 5, y + 8), (x + 5, y + 8)], FOREGROUND)


def _format_tick(value: float) -> str:
    return f"{value:,.0f}" if 10 <= abs(value) < 1e5 else f"{value:.2g}"
