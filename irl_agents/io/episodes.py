"""The flat-array representation of episodes that the reader returns and the writer accepts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

NO_ACTION = -1


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """E episodes, stored in flat arrays of N rows, with one row per visited state.

    Attributes:
        states: Shape (N,), the state of each row.
        actions: Shape (N,), the action of each row, or -1 if it is unknown, as in a final state.
        offsets: Shape (E + 1,). Episode ``e`` consists of the rows ``offsets[e]:offsets[e + 1]``.
        names: Shape (E,), the episode names.
        performers: Shape (E,), the name of each episode's demonstrator, or an empty string.
        labelled: Shape (E,), True for the episodes that are known to come from the expert.
        terminated: Shape (E,), True for the episodes that entered a terminal state, and False for those
            that were truncated.
        done: Shape (E,), True where the log does not distinguish termination from truncation. For these
            episodes ``terminated`` is inferred from the log, and a model's terminal states override it.
        splits: Shape (N,), each row's split, such as "train" or "test", or an empty string.
        sources: Shape (E,), the name of the table that each episode was read from, for error messages.
        lines: Shape (N,), each row's number in that table, for error messages.
        tasks: Shape (E,), the name of each episode's task, or an empty string.
        elapsed: Shape (E,), the number of steps before an episode's first row. It is positive for late
            entry and for a segment of a longer episode.
        step_origins: Shape (E,), 0 where ``elapsed`` is known. Otherwise the value of the step column that
            was assumed to be step 0, or ``UNKNOWN_ORIGIN``, in which case ``elapsed`` is the logged value.
        state_labels: The labels that ``states`` indexes, or None if the data has integer states.
        action_labels: The labels that ``actions`` indexes, or None if the data has integer actions.
        spaces: The numbers of states and actions of the environment that defines the indices, if known.
    """

    states: np.ndarray
    actions: np.ndarray
    offsets: np.ndarray
    names: np.ndarray
    performers: np.ndarray
    labelled: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    splits: np.ndarray
    sources: np.ndarray
    lines: np.ndarray
    tasks: np.ndarray
    elapsed: np.ndarray
    step_origins: np.ndarray
    state_labels: Sequence[str] | None = None
    action_labels: Sequence[str] | None = None
    spaces: tuple[int, int] | None = None

    @cached_property
    def lengths(self) -> np.ndarray:
        """Shape (E,), the number of rows in each episode."""
        return np.diff(self.offsets)

    @cached_property
    def episode_indices(self) -> np.ndarray:
        """Shape (N,), the episode index of each row."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def steps(self) -> np.ndarray:
        """Shape (N,), the 0-based step of each row within its episode."""
        return np.arange(self.states.size) - self.offsets[self.episode_indices]

    @property
    def last_rows(self) -> np.ndarray:
        """Shape (E,), the index of each episode's last row."""
        return self.offsets[1:] - 1

    @cached_property
    def transition_rows(self) -> np.ndarray:
        """Shape (N - E,), the indices of the rows whose next state is in the following row."""
        return np.delete(np.arange(self.states.size), self.last_rows)

    def __len__(self) -> int:
        return len(self.offsets) - 1
