"""Interactive playback of a ``FrameSequence`` in a window."""

from contextlib import closing, suppress

from PIL import Image

from irl_agents.playback.frames import FrameSequence
from irl_envs.drawing.window import FRAMES_PER_SECOND, Window, get_key, is_close_event, pygame

LAST_FRAME_SECONDS = 1.5  # the display time of each episode's last state


class Player:
    """The state of the playback, which shows the episodes once, in order."""

    def __init__(self, frames: FrameSequence, rate: float) -> None:
        self.row = 0
        self._frames = frames
        self._step_seconds = 1 / rate
        self._elapsed_seconds = 0.0  # since the current frame appeared
        self._is_paused = False
        self._show_overlay = True
        self._key_legend = {"Space or P": "pause", "← or →": "step back, forward", "Enter": "next episode"}
        if frames.has_overlay:
            self._key_legend["R"] = "reward on / off"
        self._key_legend["Esc"] = "quit"

    @property
    def is_finished(self) -> bool:
        return self.row == len(self._frames)

    def handle_key(self, key: int) -> None:
        if key in (pygame.K_SPACE, pygame.K_p):
            self._is_paused = not self._is_paused
        elif key in (pygame.K_LEFT, pygame.K_RIGHT):
            row = self.row + (1 if key == pygame.K_RIGHT else -1)
            self.row = min(max(row, 0), len(self._frames) - 1)
            self._is_paused = True
        elif key in (pygame.K_RETURN, pygame.K_KP_ENTER) and not self.is_finished:
            self.row = self._get_last_episode_row() + 1
            self._elapsed_seconds = 0.0
        elif key == pygame.K_r:
            self._show_overlay = not self._show_overlay

    def advance_time(self, seconds: float) -> None:
        if self._is_paused:
            return
        self._elapsed_seconds += seconds
        while not self.is_finished:
            duration = LAST_FRAME_SECONDS if self.row == self._get_last_episode_row() else self._step_seconds
            if self._elapsed_seconds < duration:
                break
            self.row += 1
            self._elapsed_seconds -= duration

    def render_frame(self) -> Image.Image:
        note = "Paused. Press Space to resume." if self._is_paused else ""
        return self._frames.render_frame(
            self.row, show_overlay=self._show_overlay, key_legend=self._key_legend, note=note
        )

    def _get_last_episode_row(self) -> int:
        """Return the last row of the current episode."""
        demos = self._frames.demos
        return int(demos.last_rows[demos.episode_indices[self.row]])


def play_frames(frames: FrameSequence, rate: float) -> None:
    """Show ``frames`` at ``rate`` steps per second, until they end or the user quits."""
    player = Player(frames, rate)
    with closing(Window("irl watch", player.render_frame().size)) as window, suppress(KeyboardInterrupt):
        while not player.is_finished:
            window.show_image(player.render_frame())
            for event in pygame.event.get():
                if is_close_event(event):
                    return
                if event.type == pygame.KEYDOWN:
                    player.handle_key(get_key(event))
            player.advance_time(window.wait_for_frame(FRAMES_PER_SECOND))
