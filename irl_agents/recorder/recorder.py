"""The recorder's state machine, which handles key events and elapsed time independently of a window."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.recorder import keys
from irl_agents.recorder.episode import Episode
from irl_agents.recorder.pacing import KeyPacer
from irl_agents.recorder.recording_file import RecordingFile
from irl_envs.drawing.panel import attach_panel, format_progress
from irl_envs.drawing.window import get_key, pygame
from irl_envs.env import TabularEnv

_RESUME_NOTE = "Press an action key to resume."


class Recorder:
    """Turns key events into episodes, and appends each finished episode to ``file``.

    Attributes:
        episode: The episode in progress.
        saved: The episodes that this recorder has saved.
    """

    episode: Episode

    def __init__(
        self,
        env: TabularEnv,
        file: RecordingFile,
        pacer: KeyPacer,
        *,
        action_keys: Mapping[str, str],
        step_limit: int | None,
        performer: str,
        labelled: bool,
        seed: int | None,
    ) -> None:
        self.saved = Demonstrations.from_arrays([])
        self._env = env
        self._file = file
        self._pacer = pacer
        self._scene = env.scene()
        self._step_limit = step_limit
        self._performer = performer
        self._is_labeled = labelled
        self._bindings = keys.KeyBindings(action_keys)
        # The seed includes the next episode id, so that a second run with the same seed gets new episodes.
        self._seed_rng = np.random.default_rng(None if seed is None else [seed, file.next_episode_id])
        self._discarded_episode: Episode | None = None
        self._is_paused = False
        self._start_episode("Press an action key to start.")

    def handle_event(self, event: pygame.Event) -> None:
        if event.type == pygame.KEYUP:
            self._pacer.release_key(get_key(event))
        elif event.type == pygame.WINDOWFOCUSLOST and self._pacer.is_clock_running:
            self._pacer.stop_repeating()
            self._note = _RESUME_NOTE
        elif keys.is_unmodified_press(event):
            key = get_key(event)
            if key in self._bindings.commands:
                self._execute_command(self._bindings.commands[key])
            elif key in self._bindings.actions and not self._is_paused:
                self._take_action(self._pacer.press_key(key, self._bindings.actions[key]))

    def advance_time(self, seconds: float) -> None:
        if not self._is_paused:
            self._take_action(self._pacer.advance_time(seconds))

    def render_frame(self) -> Image.Image:
        fields = {
            "Episode": str(self._file.next_episode_id),
            **format_progress(self.episode.rewards, self._step_limit),
            "Performer": self._performer,
            "Label": "expert" if self._is_labeled else "unlabeled",
        }
        note = "Paused. Press P to resume." if self._is_paused else self._note
        image = self.episode.render_frame(self._scene)
        return attach_panel(image, "Recording", fields, self._bindings.legend, note, self._env.task)

    def close(self) -> None:
        """Save the episode in progress. If that fails, save it to a temporary file and raise OSError."""
        try:
            self._save_episode(self._file)
        except (OSError, ValueError) as error:
            fallback_path = Path(tempfile.mkdtemp(prefix="irl-")) / self._file.path.name
            self._save_episode(RecordingFile(fallback_path, self._env.mdp))
            raise OSError(
                f"The last episode was saved to {fallback_path}, because it could not be appended to "
                f"{self._file.path}: {error}"
            ) from None

    def _execute_command(self, command: str) -> None:
        if command == keys.FINISH:
            self._finish_episode()
        elif command == keys.UNDO:
            self._undo_last_change()
        elif command == keys.DISCARD:
            if self.episode.actions:
                self._discarded_episode = self.episode
            note = "Discarded. Press Backspace to restore it." if self._discarded_episode else self._note
            self._start_episode(note)
        elif command == keys.RELABEL:
            self._is_labeled = not self._is_labeled
        elif command == keys.PAUSE:
            self._is_paused = not self._is_paused

    def _take_action(self, action: int | None) -> None:
        if action is None or self.episode.is_finished or not self.episode.is_allowed(action):
            return
        self.episode.step(action)
        self._note = ""
        if self.episode.is_finished:
            self._finish_episode()

    def _undo_last_change(self) -> None:
        self._pacer.stop_repeating()
        self._note = _RESUME_NOTE
        if self.episode.actions:
            self.episode.undo_step()
        elif self._discarded_episode:
            self.episode = self._discarded_episode
            self._discarded_episode = None

    def _finish_episode(self) -> None:
        if not self.episode.actions:
            return
        try:
            self._save_episode(self._file)
        except (OSError, ValueError) as error:
            self._pacer.stop_repeating()
            self._is_paused = False
            self._note = f"Not saved. Enter retries. {error}"
        else:
            self._discarded_episode = None
            self._start_episode(f"Saved episode {self._file.next_episode_id - 1} to {self._file.path.name}.")

    def _save_episode(self, file: RecordingFile) -> None:
        if self.episode.actions:
            episode = Demonstrations.from_arrays(
                [self.episode.states],
                [self.episode.actions],
                performers=self._performer,
                labelled=self._is_labeled,
            )
            file.add_episode(episode)
            self.saved += episode

    def _start_episode(self, note: str) -> None:
        self._pacer.stop_repeating()
        self.episode = Episode(self._env, int(self._seed_rng.integers(2**63)), self._step_limit)
        self._is_paused = False
        self._note = note
