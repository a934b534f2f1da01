"""The side panel of the recorder and the player."""

import textwrap
from collections.abc import Mapping, Sequence
from functools import lru_cache

from PIL import Image, ImageDraw

from irl_envs.drawing import palette
from irl_envs.drawing.canvas import draw_text, load_font

# Lengths in pixels.
PANEL_WIDTH = 288
PADDING = 20
LINE_HEIGHT = 26
KEY_WIDTH = 104

MAX_NOTE_LINES = 4
NOTE_LINE_LENGTH = 30  # characters


def attach_panel(
    frame: Image.Image,
    title: str,
    statistics: Mapping[str, str],
    keys: Mapping[str, str],
    note: str = "",
    task: str = "",
) -> Image.Image:
    """Return ``frame`` with a side panel: the ``task``, ``statistics``, ``note`` and a legend of ``keys``."""
    legend = _render_key_legend(tuple(keys.items()))
    task_lines = textwrap.wrap(task, NOTE_LINE_LENGTH, max_lines=MAX_NOTE_LINES)
    task_height = len(task_lines) * 20 + 10 if task_lines else 0
    statistics_top = 2 * PADDING + task_height
    note_top = statistics_top + (len(statistics) + 1.5) * LINE_HEIGHT
    height = max(frame.height, round(note_top + MAX_NOTE_LINES * 20) + legend.height)
    image = Image.new("RGB", (frame.width + PANEL_WIDTH, height), palette.WHITE)
    image.paste(frame, (0, (height - frame.height) // 2))
    image.paste(palette.BACKGROUND, (frame.width, 0, image.width, height))
    image.paste(legend, (frame.width, height - legend.height))
    left = frame.width + PADDING
    right = image.width - PADDING
    draw_text(image, (left, PADDING + 10), title, 20, bold=True)
    for line_number, text in enumerate(task_lines, start=1):
        draw_text(image, (left, 2 * PADDING + line_number * 20), text, 15)
    for line_number, (name, value) in enumerate(statistics.items(), start=1):
        y = statistics_top + line_number * LINE_HEIGHT
        draw_text(image, (left, y), name, 15, palette.SECONDARY)
        draw_text(image, (right, y), _truncate_text(value, right - left - 84), 15, anchor="rm", bold=True)
    for line_number, text in enumerate(textwrap.wrap(note, NOTE_LINE_LENGTH, max_lines=MAX_NOTE_LINES)):
        draw_text(image, (left, note_top + line_number * 20), text, 15, palette.BLUE)
    return image


def format_progress(rewards: Sequence[float], last_step: int | None) -> dict[str, str]:
    """Return the step count and the return of an episode with these ``rewards``, as panel statistics."""
    step = str(len(rewards)) if last_step is None else f"{len(rewards)} / {last_step}"
    return {"Step": step, "Return": f"{round(sum(rewards), 3) + 0.0:.3f}"}  # + 0.0 converts -0.0 to 0.0


def _truncate_text(text: str, max_width: int) -> str:
    while load_font(15, True).getlength(text) > max_width:
        text = text[:-2] + "…"
    return text


@lru_cache(maxsize=4)
def _render_key_legend(keys: tuple[tuple[str, str], ...]) -> Image.Image:
    image = Image.new("RGB", (PANEL_WIDTH, len(keys) * LINE_HEIGHT + PADDING - 4), palette.BACKGROUND)
    for line_number, (key, description) in enumerate(keys):
        y = (line_number + 0.5) * LINE_HEIGHT
        key_box = PADDING, y - 11, PADDING + KEY_WIDTH - 14, y + 10
        ImageDraw.Draw(image).rounded_rectangle(key_box, 4, palette.WHITE, palette.GRID_LINE)
        draw_text(image, ((key_box[0] + key_box[2]) / 2, y), key, 13, anchor="mm")
        draw_text(image, (PADDING + KEY_WIDTH, y), description, 14, palette.SECONDARY)
    return image
