"""Rendering of a converted environment with the original environment's renderer."""

import os
from collections.abc import Sequence
from functools import cached_property

import gymnasium as gym
import numpy as np
from PIL import Image

from irl_envs.adapters.source import Source, get_env_name, replay_episode
from irl_envs.drawing import palette
from irl_envs.drawing.overlay import LEGEND_HEIGHT, Overlay
from irl_envs.env import TabularEnv
from irl_envs.layout import find_entered_states

# In pixels.
MAX_FRAME_HEIGHT = 576
MAX_FRAME_WIDTH = 768
MIN_IMAGE_WIDTH = 336
MARGIN = 12

MAX_TINT_OPACITY = 0.75


class SourceScene:
    """A ``Scene`` whose frames come from ``env.render()``.

    On a grid, ``overlay`` tints the cells. Otherwise, a pointer on its legend shows the current reward.
    """

    def __init__(
        self, tabular_env: TabularEnv, source: Source, env: gym.Env, overlay: Overlay | None
    ) -> None:
        self._tabular_env = tabular_env
        self._source = source
        self._env = env
        self._overlay = overlay
        self._cached_frame: tuple[object, Image.Image] | None = None  # the last key and its image
        # The environment renders with pygame, which by default prints a banner and installs signal handlers.
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        env.reset(seed=source.fixed_seed or 0)

    def picture(self, trail: Sequence[int]) -> Image.Image:
        """Render the last state of ``trail``, the states of the episode so far."""
        key = tuple(trail[-2:])
        if self._cached_frame is None or self._cached_frame[0] != key:
            state = key[-1]
            # The added terminal state represents many native states, so its predecessor is rendered.
            is_added_terminal = (
                len(key) == 2
                and self._tabular_env.mdp.terminal[state]
                and state >= self._source.n_native_states
            )
            rendered_state = key[0] if is_added_terminal else state
            self._source.set_state(self._env, rendered_state, self._infer_last_action(key))
            self._cached_frame = key, self._compose_image(state)
        return self._cached_frame[1]

    def render_real_frame(self, seed: int, actions: Sequence[int], state: int) -> Image.Image:
        """Render the original environment after ``reset(seed=seed)`` and ``actions`` lead to ``state``."""
        key = seed, tuple(actions)
        if self._cached_frame is None or self._cached_frame[0] != key:
            replay_episode(self._env, seed, actions)
            self._cached_frame = key, self._compose_image(state)
        return self._cached_frame[1]

    def text(self, trail: Sequence[int]) -> str:
        """Return the name of the last state of ``trail``."""
        return f"{self._tabular_env.mdp.state_names[trail[-1]]}\n"

    def _infer_last_action(self, states: Sequence[int]) -> int | None:
        """Return the action most likely to lead from ``states[0]`` to ``states[1]``; None for one state."""
        if len(states) < 2:
            return None
        state, next_state = states
        mdp = self._tabular_env.mdp
        rows = mdp.transitions[state * mdp.n_actions : (state + 1) * mdp.n_actions]
        return int(rows[:, [next_state]].toarray().argmax())

    def _compose_image(self, state: int) -> Image.Image:
        """Render and scale the current frame, and add the tint, the margins and the legend."""
        pixels = self._env.render()
        if not isinstance(pixels, np.ndarray):
            raise ValueError(
                f"render() of {get_env_name(self._env)} returned {type(pixels).__name__} with "
                "render_mode='rgb_array'; expected an array."
            )
        frame = Image.fromarray(pixels.astype(np.uint8)).convert("RGB")
        scale = min(MAX_FRAME_WIDTH / frame.width, MAX_FRAME_HEIGHT / frame.height)
        # Nearest-neighbor upscaling avoids blurring pixel art.
        resampling = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BICUBIC
        frame = frame.resize((round(frame.width * scale), round(frame.height * scale)), resampling)
        if self._tint is not None:
            tint = self._tint.resize(frame.size, Image.Resampling.NEAREST)
            frame.paste(tint, mask=tint)
        width = max(frame.width + 2 * MARGIN, MIN_IMAGE_WIDTH)
        height = frame.height + 2 * MARGIN + (LEGEND_HEIGHT if self._overlay else 0)
        image = Image.new("RGB", (width, height), palette.WHITE)
        image.paste(frame, ((image.width - frame.width) // 2, MARGIN))
        if self._overlay:
            self._overlay.add_legend(image, self._overlay.values[state] if self._tint is None else None)
        return image

    @cached_property
    def _tint(self) -> Image.Image | None:
        """The overlay as an RGBA image with one pixel per cell, or None unless the states form a grid."""
        if self._overlay is None or self._tabular_env.terrain is None:
            return None
        shape = self._tabular_env.terrain.shape
        tint = self._overlay.to_pixels(self._overlay.values.reshape(shape))
        intensity = np.minimum(np.abs(self._overlay.values) / self._overlay.color_limit, 1) ** 0.5
        entered_mask = find_entered_states(self._tabular_env.mdp)
        opacity = (entered_mask * intensity).reshape(shape) * 255 * MAX_TINT_OPACITY
        tint.putalpha(Image.fromarray(opacity.astype(np.uint8)))
        return tint
