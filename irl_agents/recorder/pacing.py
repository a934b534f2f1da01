"""The timing of steps: on each key press, or at a fixed rate."""

from collections import deque

REPEAT_DELAY = 0.3  # seconds for which a key is held before it repeats
REPEATS_PER_SECOND = 15.0
MAX_QUEUED_PRESSES = 2  # a double press counts twice, but rapid presses build no backlog


class KeyPacer:
    """Takes one step per key press, and repeats a held key at ``rate`` steps per second.

    ``press_key`` and ``advance_time`` return the action to take now, or None.
    """

    is_clock_running = False  # whether steps occur without a key press

    def __init__(self, rate: float) -> None:
        self._step_seconds = 1 / rate
        self._remaining_seconds = 0.0
        self._held_keys: dict[int, int] = {}  # the action for each key code

    def press_key(self, key: int, action: int) -> int | None:
        self._held_keys[key] = action
        self._remaining_seconds = REPEAT_DELAY
        return action

    def release_key(self, key: int) -> None:
        self._held_keys.pop(key, None)

    def advance_time(self, seconds: float) -> int | None:
        return self._get_held_action() if self._advance_timer(seconds) else None

    def stop_repeating(self) -> None:
        """Return no further actions until the next key press."""
        self._held_keys.clear()

    def _advance_timer(self, seconds: float) -> bool:
        """Count down by ``seconds``, and return whether a step is due."""
        self._remaining_seconds -= seconds
        if self._remaining_seconds > 0:
            return False
        self._remaining_seconds = max(self._remaining_seconds + self._step_seconds, 0)
        return True

    def _get_held_action(self) -> int | None:
        """Return the action of the held keys, or None if there is none or they conflict."""
        actions = set(self._held_keys.values())
        return actions.pop() if len(actions) == 1 else None


class ClockPacer(KeyPacer):
    """Takes ``rate`` steps per second, starting at the first key press.

    Each tick takes the oldest queued press, or else the action of a held key, or else ``idle_action``.
    """

    def __init__(self, rate: float, idle_action: int) -> None:
        super().__init__(rate)
        self._idle_action = idle_action
        self._queued_actions: deque[int] = deque(maxlen=MAX_QUEUED_PRESSES)

    def press_key(self, key: int, action: int) -> int | None:
        self._held_keys[key] = action
        if self.is_clock_running:
            self._queued_actions.append(action)
            return None
        self.is_clock_running = True
        self._remaining_seconds = self._step_seconds
        return action

    def advance_time(self, seconds: float) -> int | None:
        if not (self.is_clock_running and self._advance_timer(seconds)):
            return None
        action = self._queued_actions.popleft() if self._queued_actions else self._get_held_action()
        return self._idle_action if action is None else action

    def stop_repeating(self) -> None:
        super().stop_repeating()
        self._queued_actions.clear()
        self.is_clock_running = False
