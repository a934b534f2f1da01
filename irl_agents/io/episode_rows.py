"""Grouping of a table's rows into episodes, and validation of the columns within each episode."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from irl_agents.io import labels
from irl_agents.io.episodes import NO_ACTION
from irl_agents.io.labels import MISSING_MARKERS
from irl_agents.io.step_origins import UNKNOWN_ORIGIN, infer_step_origins
from irl_agents.io.steps import StepColumn
from irl_agents.io.table import Column, Table

TERMINATION_ROLES = ("terminated", "truncated", "done")


class EpisodeRows:
    """The N rows of a demonstration table, grouped into E episodes.

    Attributes:
        names: The episode names.
        order: Shape (N,), the table's row indices, sorted by episode and step.
        lengths: Shape (E,), the number of rows in each episode.
        first_rows: Shape (E,), the index in ``order`` of each episode's first row.
        last_rows: Shape (E,), the index in ``order`` of each episode's last row.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.states = self._read_required_labels("state")
        self.steps = StepColumn(table) if "step" in table.roles else None
        if "episode" in table.roles:
            episodes, self.names = self._read_episode_column()
            if "task" in table.roles:
                episodes, self.names = self._split_episodes_by_task(episodes)
        else:
            episodes, self.names = self._split_episodes_at_flags()
        if self.steps:
            self.order = self.steps.sort_rows(episodes, self.names)
        else:
            self.order = np.argsort(episodes, kind="stable")
        self.lengths = np.bincount(episodes)
        self.last_rows = self.lengths.cumsum() - 1
        self.first_rows = self.last_rows + 1 - self.lengths

    def read_actions(self) -> tuple[np.ndarray, tuple[str, ...] | None]:
        """Return the actions in sorted row order, shape (N,), and their labels."""
        if "action" not in self.table.roles:
            return np.full(self.order.size, NO_ACTION), None
        column = _mask_missing_numbers(self.table.read_labels("action", allow_blanks=True))
        for text in _find_missing_markers(column):
            marker_mask = column.match_texts({text})[self.order]
            # A marker is a label only if it occurs where an action is required and does not end all episodes.
            ends_all_episodes = self.last_rows.size > 1 and marker_mask[self.last_rows].all()
            if ends_all_episodes or not self._find_interior_rows(marker_mask).any():
                column = column.mask_texts({text})
        actions, texts = labels.encode_labels(column.codes[self.order], self._unescape_labels(column).texts)
        self._reject_rows(
            self._find_interior_rows(actions == NO_ACTION),
            "has no action here; only its last row may lack one",
        )
        return actions, texts

    def read_performers(self) -> np.ndarray:
        """Return the demonstrator of each episode, shape (E,)."""
        column = _mask_missing_numbers(self.table.read_labels("performer", allow_blanks=True))
        if _find_missing_markers(column):
            marker_mask = column.match_texts(MISSING_MARKERS)[self.order]
            named_mask = ~column.mask_texts(MISSING_MARKERS).blank_mask[self.order]
            if (self._find_episodes(marker_mask) & self._find_episodes(named_mask)).any():
                column = column.mask_texts(MISSING_MARKERS)
        codes, names = _factorize_column(self._unescape_labels(column))
        return np.array([*names, ""], dtype=object)[self.read_episode_codes("performer", codes)]

    def read_tasks(self) -> np.ndarray:
        """Return the task of each episode, shape (E,).

        An episode with several tasks gets an empty string, since single-task models must ignore the column.
        """
        codes, names = self._read_task_codes()
        codes = codes[self.order]
        episode_codes = np.maximum.reduceat(codes, self.first_rows)
        conflict_mask = (codes >= 0) & (codes != episode_codes.repeat(self.lengths))
        episode_codes[self._find_episodes(conflict_mask)] = -1
        return np.array([*names, ""], dtype=object)[episode_codes]

    def align_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Return ``Episodes.elapsed`` and ``Episodes.step_origins``."""
        zeros = np.zeros(self.first_rows.size, np.int64)
        if self.steps is None:
            return zeros, zeros
        keys = self.steps.sort_keys[0][self.order]
        if self.steps.is_integer:
            first_steps = keys[self.first_rows].astype(np.int64)
            if "step_origin" in self.table.roles:
                return self._subtract_step_origins(first_steps)
            return infer_step_origins(first_steps)
        if "step_origin" in self.table.roles:
            raise self.table.create_error(
                0, "step_origin requires integer steps, but the step column holds times"
            )
        # In panel data, an episode starts at a time at which another one is in progress.
        interior_keys = np.delete(keys, np.append(self.first_rows, self.last_rows))
        is_panel = np.isin(keys[self.first_rows], interior_keys).any()
        return zeros, np.full_like(zeros, UNKNOWN_ORIGIN if is_panel else 0)

    def _subtract_step_origins(self, first_steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply the step_origin column. An episode without a value in it has an unknown origin."""
        column = self.table.read_labels("step_origin", allow_blanks=True).mask_texts(MISSING_MARKERS)
        numbers = [labels.parse_integer(text) for text in column.texts]
        invalid_mask = [
            bool(text) and number is None for text, number in zip(column.texts, numbers, strict=True)
        ]
        self.table.reject_texts(column, invalid_mask, "is not an integer")
        values = np.array([UNKNOWN_ORIGIN if number is None else number for number in numbers])
        distinct, codes = np.unique(np.append(UNKNOWN_ORIGIN, values), return_inverse=True)
        origins = distinct[self.read_episode_codes("step_origin", codes[1:][column.codes] - 1) + 1]
        known_mask = origins != UNKNOWN_ORIGIN
        self._reject_rows((first_steps < origins).repeat(self.lengths), "starts before its step_origin")
        return first_steps - origins * known_mask, origins * ~known_mask

    def read_splits(self) -> np.ndarray:
        """Return the split of each row, in the table's order."""
        column = self._unescape_labels(self.table.read_labels("split", allow_blanks=True))
        return np.array(column.texts, dtype=object)[column.codes]

    def read_episode_codes(self, role: str, codes: np.ndarray) -> np.ndarray:
        """Reduce ``codes`` (N,) to one code per episode, ignoring empty cells (-1). Raise for a conflict."""
        codes = codes[self.order]
        episode_codes = np.maximum.reduceat(codes, self.first_rows)
        conflict_mask = (codes >= 0) & (codes != episode_codes.repeat(self.lengths))
        self._reject_rows(conflict_mask, f"has more than one value of {role}")
        return episode_codes

    def read_termination_flags(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return two masks of shape (E,): the terminated episodes, and those with only a ``done`` flag."""
        terminated, truncated, done = (self._read_episode_flags(role, actions) for role in TERMINATION_ROLES)
        implied_mask = (done == 1) & (truncated == 0) & (terminated < 0)
        return (terminated == 1) | implied_mask, (done == 1) & (truncated < 0) & (terminated < 0)

    def read_final_states(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """Validate the next_state column, and read the final states that occur only in it.

        Returns:
            A mask (E,) of the episodes with such a final state, its code in each of those episodes, and the
            texts that the codes index.
        """
        if "next_state" not in self.table.roles:
            return np.zeros(self.last_rows.size, bool), np.empty(0, int), []
        state_texts = self.states.texts
        column = self.table.read_labels("next_state", allow_blanks=True).mask_texts(
            MISSING_MARKERS.difference(state_texts)
        )
        states = labels.find_indices(state_texts, state_texts)[self.states.codes[self.order]]
        next_states = labels.find_indices(column.texts, state_texts)[column.codes[self.order]]
        continuous_mask = next_states == np.roll(states, -1)
        non_empty_mask = ~column.blank_mask[self.order]
        mismatch_mask = non_empty_mask & ~continuous_mask
        mismatch_mask[self.last_rows] = False
        if mismatch_mask.any():
            row, next_row = self.order[mismatch_mask.argmax() :][:2]
            self._reject_rows(
                mismatch_mask,
                f"has next_state {column[row]!r} here, but state {self.states[next_row]!r} in row "
                f"{self.table.lines[next_row]}. Sort the rows; if rows are missing or a new episode "
                "starts there, record that in an episode or a truncated column",
            )
        action_mask = actions != NO_ACTION
        extended_mask = non_empty_mask[self.last_rows] & (
            action_mask[self.last_rows] | ~self._find_episodes(action_mask)
        )
        # If next_state is the state column shifted across episodes, each episode ends with the next one's
        # initial state and the last cell is empty. These are not final states.
        if not non_empty_mask[-1] and continuous_mask[self.last_rows[:-1]].all():
            extended_mask[:] = False
        final_rows = self.order[self.last_rows[extended_mask]]
        used_codes, codes = np.unique(column.codes[final_rows], return_inverse=True)
        return extended_mask, codes, [column.texts[code] for code in used_codes]

    def _read_required_labels(self, role: str) -> Column:
        column = self.table.read_labels(role)
        if not column.is_categorical and labels.has_missing_numbers(column.texts):
            self.table.reject_texts(
                column, [text in MISSING_MARKERS for text in column.texts], "is a missing value"
            )
        return self._unescape_labels(column)

    def _unescape_labels(self, column: Column) -> Column:
        """Remove the apostrophe that escapes a reserved label in a file: ``'NA`` is the label NA."""
        if not self.table.separator:
            return column
        texts = [
            text[1:] if text[:1] == "'" and text.lstrip("'") in labels.RESERVED_LABELS else text
            for text in column.texts
        ]
        return replace(column, texts=texts)

    def _read_episode_column(self) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return the episode index of each row, and the episode names."""
        episodes, names = _factorize_column(self._read_required_labels("episode"))
        # A typo in an episode's first or last row leaves no gap in the steps, so it needs a separate check.
        episode = find_mistyped_episode(names, np.bincount(episodes))
        if episode is not None:
            raise self.table.create_error(
                int((episodes == episode).argmax()),
                f"episode {names[episode]!r} has only this row, and all others are numbered; correct it",
            )
        return episodes, names

    def _read_task_codes(self) -> tuple[np.ndarray, tuple[str, ...]]:
        column = _mask_missing_numbers(self.table.read_labels("task", allow_blanks=True))
        return _factorize_column(self._unescape_labels(column))

    def _split_episodes_by_task(self, episodes: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        """Separate episodes whose name is reused across tasks, unless all their steps are distinct."""
        tasks, task_names = self._read_task_codes()
        pairs, split_episodes = np.unique(tasks * len(self.names) + episodes, return_inverse=True)
        if pairs.size == len(self.names) or tasks.min() < 0:
            return episodes, self.names
        if self.steps:
            keys = self.steps.sort_keys[0]
            order = np.lexsort((keys, episodes))
            if np.diff(np.stack([episodes, keys])[:, order]).any(axis=0).all():
                return episodes, self.names
        index_pairs = zip(*np.divmod(pairs, len(self.names)), strict=True)
        names = tuple(f"{task_names[task]}/{self.names[episode]}" for task, episode in index_pairs)
        return split_episodes, names

    def _split_episodes_at_flags(self) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return episode indices and names, splitting after each terminated, truncated or done flag."""
        table = self.table
        row_count = table.lines.size
        has_next_state = "next_state" in table.roles
        order = np.arange(row_count)
        if self.steps and np.unique(self.steps.sort_keys[0]).size == row_count:  # a global step counter
            order = np.argsort(self.steps.sort_keys[0])
        end_mask = np.zeros(row_count, bool)
        for role in TERMINATION_ROLES:
            if role in table.roles and (has_next_state or table.has_flags(role)):
                flag_mask = table.read_flags(role)[order] == 1
                if has_next_state or not flag_mask.all():
                    end_mask |= flag_mask
        if "action" in table.roles and end_mask.any():
            # The final state may be in a separate row without an action, after the flagged row.
            blank_texts = {""} if has_next_state else {"", *MISSING_MARKERS}
            no_action_mask = table.roles["action"].match_texts(blank_texts)[order]
            if not no_action_mask.all():
                end_mask[:-1] = (end_mask | no_action_mask)[:-1] & ~no_action_mask[1:]
        episodes = np.zeros(row_count, dtype=np.int64)
        episodes[order[1:]] = end_mask[:-1].cumsum()
        return episodes, tuple(map(str, range(episodes.max() + 1)))

    def _read_episode_flags(self, role: str, actions: np.ndarray) -> np.ndarray:
        """Return each episode's flag, shape (E,): 1, 0, or -1 if it is unspecified.

        A flag may be set on the last row, on the row of the last action, or on all rows.
        """
        unspecified_flags = np.full(self.last_rows.size, -1)
        # Without next_state, a column named done or truncated may be unrelated to episode boundaries.
        is_strict = role == "terminated" or "next_state" in self.table.roles
        if role not in self.table.roles or not (is_strict or self.table.has_flags(role)):
            return unspecified_flags
        flags = self.table.read_flags(role)[self.order]
        premature_mask = self._find_interior_rows(flags == 1)
        final_state_rows = self.last_rows[(actions[self.last_rows] == NO_ACTION) & (self.lengths > 1)]
        premature_mask[final_state_rows - 1] = False
        if premature_mask.any() and not is_strict:
            return unspecified_flags
        self._reject_rows(premature_mask, f"is marked {role} here but continues")
        return np.maximum.reduceat(flags, self.first_rows)

    def _find_interior_rows(self, row_mask: np.ndarray) -> np.ndarray:
        """Return ``row_mask`` (N,) without last rows and without the episodes in which all rows are set."""
        interior_mask = row_mask & self._find_episodes(~row_mask).repeat(self.lengths)
        interior_mask[self.last_rows] = False
        return interior_mask

    def _find_episodes(self, row_mask: np.ndarray) -> np.ndarray:
        """Return a mask (E,) of the episodes that have a row in ``row_mask`` (N,)."""
        return np.logical_or.reduceat(row_mask, self.first_rows)

    def _reject_rows(self, invalid_mask: np.ndarray, problem: str) -> None:
        if invalid_mask.any():
            index = int(invalid_mask.argmax())
            episode_name = self.names[np.searchsorted(self.last_rows, index)]
            raise self.table.create_error(self.order[index], f"episode {episode_name} {problem}")


def find_mistyped_episode(names: Sequence[str], lengths: np.ndarray) -> int | None:
    """Return the index of the only episode whose name is not a number, if it has a single row."""
    indices = [index for index, name in enumerate(names) if not (name.isascii() and name.isdigit())]
    return indices[0] if len(indices) == 1 < len(names) and lengths[indices[0]] == 1 else None


def _factorize_column(column: Column) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's code (-1 for an empty cell), and the labels in natural order."""
    names = labels.sort_naturally(filter(None, column.texts))
    return labels.find_indices(column.texts, names)[column.codes], names


def _find_missing_markers(column: Column) -> frozenset[str]:
    """Return the texts that may denote a missing value. Those of a categorical column are always labels."""
    return frozenset() if column.is_categorical else MISSING_MARKERS.intersection(column.texts)


def _mask_missing_numbers(column: Column) -> Column:
    """Replace missing-value markers by empty cells if all other cells are integers."""
    if labels.has_missing_numbers(column.texts):
        return column.mask_texts(_find_missing_markers(column))
    return column
