"""Gymnasium's render modes, for single and vector environments."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
from PIL import Image

from irl_envs.drawing.palette import WHITE
from irl_envs.drawing.scene import Scene

if TYPE_CHECKING:
    from irl_envs.drawing.window import Window


class Renderer:
    """A renderer that records the visited states of each sub-environment and draws them in one ``mode``."""

    def __init__(self, scene: Scene, mode: str, *, title: str, fps: float, num_envs: int) -> None:
        self._scene = scene
        self._mode = mode
        self._title = title
        self._fps = fps
        self._trails: list[list[int]] = [[] for _ in range(num_envs)]
        self._window: Window | None = None
        self._closed_by_user = False

    def update_states(self, states: Sequence[int], reset_mask: Sequence[bool]) -> None:
        """Record the state of each sub-environment after a reset or a step."""
        for trail, state, was_reset in zip(self._trails, states, reset_mask, strict=True):
            if was_reset:
                trail.clear()
            trail.append(state)
        if self._mode == "human":
            self.render_frames()

    def render_frames(self) -> tuple[str | np.ndarray | None, ...]:
        """Return one frame per sub-environment. In ``human`` mode, update the window and return Nones."""
        if not self._trails[0]:
            raise gym.error.ResetNeeded("Call reset before render.")
        if self._mode == "ansi":
            return tuple(map(self._scene.text, self._trails))
        if self._mode == "rgb_array":
            return tuple(np.array(self._scene.picture(trail)) for trail in self._trails)
        if not self._closed_by_user:
            self._show_image(_create_montage([self._scene.picture(trail) for trail in self._trails]))
        return (None,) * len(self._trails)

    def close(self) -> None:
        if self._window:
            self._window.close()
            self._window = None

    def _show_image(self, image: Image.Image) -> None:
        from irl_envs.drawing.window import Window, is_close_event, pygame

        self._window = self._window or Window(self._title, image.size)
        self._window.show_image(image)
        self._window.wait_for_frame(self._fps)
        if any(map(is_close_event, pygame.event.get())):
            self._closed_by_user = True  # the caller's loop continues without a window
            self.close()


def _create_montage(images: list[Image.Image]) -> Image.Image:
    """Downscale ``images`` and arrange them in a grid of about the size of one image."""
    column_count = math.ceil(math.sqrt(len(images)))
    thumbnails = [image.reduce(column_count) for image in images]
    width, height = thumbnails[0].size
    montage = Image.new(
        "RGB", (column_count * width, math.ceil(len(thumbnails) / column_count) * height), WHITE
    )
    for index, thumbnail in enumerate(thumbnails):
        montage.paste(thumbnail, (index % column_count * width, index // column_count * height))
    return montage
