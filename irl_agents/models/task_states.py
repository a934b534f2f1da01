"""The states of several tasks, numbered one task after another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.derived import DerivedStates


@dataclass(frozen=True, eq=False, repr=False)
class TaskStates(DerivedStates):
    """The state names of ``Tasks``. Fit files store this class's name.

    Attributes:
        tasks: The task names.
        states: The state names of each task.
        actions: The action names of each task. Actions keep their indices.
        episodic: Whether the actions can affect when an episode terminates in any task.
    """

    tasks: Sequence[str]
    states: Sequence[Sequence[str]]
    actions: Sequence[Sequence[str]]
    episodic: bool

    @cached_property
    def offsets(self) -> np.ndarray:
        """Shape (T + 1,). Task ``t`` has the states from ``offsets[t]`` up to ``offsets[t + 1]``."""
        return np.cumsum([0, *map(len, self.states)])

    def format_name(self, index: int) -> str:
        task = int(np.searchsorted(self.offsets, index, side="right")) - 1
        return f"{self.tasks[task]}: {self.states[task][index - int(self.offsets[task])]}"

    def __len__(self) -> int:
        return int(self.offsets[-1])


def group_episodes(demos: Demonstrations, groups: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each distinct value in ``groups`` (E,), with the indices of its episodes and of their rows."""

    def group_indices(keys: np.ndarray) -> list[np.ndarray]:
        order = np.argsort(keys, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)

    episode_groups = group_indices(groups)
    row_groups = group_indices(groups[demos.episode_indices])
    for episodes, rows in zip(episode_groups, row_groups, strict=True):
        yield int(groups[episodes[0]]), episodes, rows
