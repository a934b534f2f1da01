"""Splitting of tables and demonstrations by task."""

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.io import labels
from irl_agents.io.episodes import NO_ACTION
from irl_agents.io.table import Table


def split_table_by_task(table: Table) -> dict[str, Table]:
    """Return each task's rows without the ``task`` column, or an empty dict if there is no such column."""
    if "task" not in table.roles:
        return {}
    column = table.read_labels("task")
    names = labels.sort_naturally(filter(None, column.texts))
    task_indices = labels.find_indices(column.texts, names)[column.codes]
    rows = np.split(np.argsort(task_indices, kind="stable"), np.bincount(task_indices).cumsum()[:-1])
    parts = {name: table.select_rows(task_rows) for name, task_rows in zip(names, rows, strict=True)}
    for part in parts.values():
        del part.roles["task"]
    return parts


def split_demonstrations_by_task(demos: Demonstrations | None) -> dict[str, Demonstrations]:
    """Return each task's episodes, or an empty dict unless every episode has a task."""
    if not isinstance(demos, Demonstrations) or not demos.tasks.all():
        return {}
    names = labels.sort_naturally(demos.tasks)
    task_indices = labels.find_indices(demos.tasks, names)
    return {name: demos[task_indices == index] for index, name in enumerate(names)}


def has_task_specific_terminals(demos: Demonstrations | None) -> bool:
    """Return whether one task terminates in a state from which only other tasks' episodes continue."""
    demos_by_task = split_demonstrations_by_task(demos)
    if demos is None or len(demos_by_task) < 2:
        return False
    continued_states = demos.states[demos.transition_rows]
    for task_demos in demos_by_task.values():
        terminal_rows = task_demos.last_rows[
            task_demos.terminated & (task_demos.actions[task_demos.last_rows] == NO_ACTION)
        ]
        terminal_states = np.setdiff1d(
            task_demos.states[terminal_rows], task_demos.states[task_demos.transition_rows]
        )
        if np.isin(terminal_states, continued_states).any():
            return True
    return False
