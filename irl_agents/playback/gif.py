"""Export of a ``FrameSequence`` as an animated GIF."""

import math
from os import PathLike

import numpy as np
from PIL import Image

from irl_agents.io.writing import replace_atomically
from irl_agents.playback.frames import FrameSequence

MAX_FRAMES = 300  # Pillow holds all frames in memory
MIN_FRAME_MS = 20  # viewers lengthen shorter frames
MAX_FRAME_MS = 60_000
MIN_LAST_FRAME_MS = 1000
PALETTE_SAMPLES = 8


def write_gif(frames: FrameSequence, path: str | PathLike[str], rate: float) -> None:
    """Write ``frames`` at ``rate`` steps per second. A long sequence is subsampled at the same speed."""
    stride = math.ceil(len(frames) / MAX_FRAMES)
    rows = [*range(0, len(frames) - 1, stride), len(frames) - 1]
    palette = _compute_shared_palette(frames)
    images = (frames.render_frame(row).quantize(palette=palette, dither=Image.Dither.NONE) for row in rows)
    duration = min(max(round(1000 * stride / rate), MIN_FRAME_MS), MAX_FRAME_MS)
    durations = [duration] * (len(rows) - 1) + [max(duration, MIN_LAST_FRAME_MS)]
    with replace_atomically(path) as file:
        next(images).save(file, "GIF", save_all=True, append_images=images, duration=durations, loop=0)


def _compute_shared_palette(frames: FrameSequence) -> Image.Image:
    """Return one palette for all frames, which prevents flicker and lets each store only changed pixels."""
    rows = np.linspace(0, len(frames) - 1, PALETTE_SAMPLES).astype(int)
    stacked_image = Image.fromarray(np.vstack([np.asarray(frames.render_frame(row)) for row in rows]))
    return stacked_image.quantize(method=Image.Quantize.MAXCOVERAGE)
