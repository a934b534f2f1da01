"""The interface for drawing an environment."""

from collections.abc import Sequence
from typing import Protocol

from PIL import Image


class Scene(Protocol):
    """An object that draws an episode from its ``trail``: the visited states, with the current one last."""

    def picture(self, trail: Sequence[int]) -> Image.Image:
        """Return an RGB image. Its size must not depend on ``trail``."""

    def text(self, trail: Sequence[int]) -> str:
        """Return a text rendering for a terminal."""
