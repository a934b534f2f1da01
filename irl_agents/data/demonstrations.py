"""The ``Demonstrations`` container for trajectories."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from irl_agents.io import labels
from irl_agents.io.episodes import NO_ACTION, Episodes
from irl_agents.io.termination_flags import classify_done_flags

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["NO_ACTION", "Decoder", "Demonstrations"]

_ROW_FIELDS = ("states", "actions", "lines", "splits")
_EPISODE_FIELDS = (
    "names",
    "performers",
    "labelled",
    "terminated",
    "done",
    "sources",
    "tasks",
    "elapsed",
    "step_origins",
)
_FIELD_DTYPES = {
    "labelled": bool,
    "terminated": bool,
    "done": bool,
    "lines": np.int64,
    "elapsed": np.int64,
    "step_origins": np.int64,
}
_LABELED_FIELDS = (("states", "state_labels"), ("actions", "action_labels"))


class Decoder(Protocol):
    """A derived model, which can convert demonstrations from its indices back to the user's states."""

    @property
    def state_names(self) -> Sequence[str]: ...

    def decode(self, demos: "Demonstrations") -> "Demonstrations": ...


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations(Episodes):
    """E episodes of any lengths, stored in flat arrays of N rows, with one row per visited state.

    Create them with ``from_arrays``, ``read_csv`` or ``from_dataframe``. ``len`` counts the episodes, ``+``
    concatenates two sets, and indexing selects episodes. The base class ``Episodes`` documents the arrays,
    such as ``states``, ``actions`` and ``offsets``.

    Attributes:
        decoder: The derived model that encoded the states. It applies only while ``state_labels``
            equals its ``state_names``.
        validated_for: The model that the episodes were validated against, or None. Selection and
            concatenation preserve it; ``dataclasses.replace`` and pickling reset it.

    Example:
        >>> import irl_agents as irl
        >>> demos = irl.Demonstrations.from_arrays(
        ...     [["home", "park", "office"], ["home", "office"]], [["walk", "ride"], ["ride"]]
        ... )
        >>> demos
        Demonstrations(2 episodes, 3 decisions)
        >>> demos[1].to_dataframe()["state"].tolist()
        ['home', 'office']
    """

    decoder: Decoder | None = None
    validated_for: object = field(default=None, init=False)

    @classmethod
    def from_flat(
        cls, states: np.ndarray, actions: np.ndarray, offsets: np.ndarray, **attributes: object
    ) -> "Demonstrations":
        """Create demonstrations from flat arrays, which are neither copied nor validated.

        Args:
            states: Shape (N,), the state of each row.
            actions: Shape (N,), the action of each row, or -1 if it is unknown.
            offsets: Shape (E + 1,). Episode ``e`` consists of the rows ``offsets[e]:offsets[e + 1]``.
            **attributes: Other attributes, such as ``terminated``. A scalar is broadcast to all rows or
                episodes.

        Returns:
            The demonstrations.

        Raises:
            ValueError: If one of ``attributes`` has the wrong shape.
        """
        episode_count = len(offsets) - 1
        defaults: dict[str, object] = {
            "performers": "",
            "labelled": True,
            "terminated": False,
            "done": False,
            "sources": "",
            "splits": "",
            "lines": 0,
            "tasks": "",
            "elapsed": 0,
            "step_origins": 0,
        }
        fields: dict[str, Any] = defaults | attributes
        if "names" not in fields:
            fields["names"] = list(map(str, range(episode_count)))
        for name in (*_EPISODE_FIELDS, "splits", "lines"):
            values = np.asarray(fields[name], dtype=_FIELD_DTYPES.get(name, object))
            count = len(states) if name in _ROW_FIELDS else episode_count
            if values.shape not in ((), (count,)):
                raise ValueError(f"{name} has shape {values.shape}; expected a scalar or shape ({count},).")
            fields[name] = np.broadcast_to(values, count)
        return cls(states, actions, offsets, **fields)

    @classmethod
    def from_arrays(
        cls,
        states: Iterable[Sequence[object] | np.ndarray],
        actions: Iterable[Sequence[object] | np.ndarray] | None = None,
        *,
        performers: str | Sequence[str] = "",
        tasks: object = "",
        labelled: bool | Sequence[bool] = True,
        terminated: bool | Sequence[bool] = False,
    ) -> "Demonstrations":
        """Create demonstrations from one sequence per episode.

        Args:
            states: For each episode, T or T + 1 states, as non-negative integers or text labels.
            actions: For each episode, T actions in the same form, or an empty sequence if they are
                unobserved. None if no episode has actions.
            performers: The demonstrator's name: one for all episodes, or one per episode.
            tasks: The task's name: one for all episodes, or one per episode.
            labelled: Whether an episode is known to come from the expert: one flag, or one per episode.
            terminated: Whether an episode entered a terminal state, as opposed to being truncated: one
                flag, or one per episode.

        Returns:
            The demonstrations. Text labels are encoded as indices, in natural sort order.

        Raises:
            ValueError: If the lengths are inconsistent, or if a state or an action is missing, negative or
                fractional.
        """
        episode_states = _convert_sequences("states", states)
        if actions is None:
            episode_actions = [np.empty(0, int)] * len(episode_states)
        else:
            episode_actions = _convert_sequences("actions", actions)
        if len(episode_actions) != len(episode_states):
            raise ValueError(
                f"states has {len(episode_states)} episodes, but actions has {len(episode_actions)}."
            )
        state_counts = np.array([array.size for array in episode_states], dtype=np.int64)
        action_counts = np.array([array.size for array in episode_actions], dtype=np.int64)
        invalid_mask = (state_counts == 0) | (
            (action_counts > 0) & ~np.isin(state_counts - action_counts, (0, 1))
        )
        if invalid_mask.any():
            episode = int(invalid_mask.argmax())
            raise ValueError(
                f"Episode {episode} has {state_counts[episode]} states and {action_counts[episode]} actions; "
                "expected at least one state, and as many states as actions or one more."
            )
        offsets = np.concatenate([[0], state_counts.cumsum()])
        steps = np.arange(offsets[-1]) - np.repeat(offsets[:-1], state_counts)
        flat_states, state_labels = _encode_sequences("states", episode_states)
        action_codes, action_labels = _encode_sequences("actions", episode_actions)
        flat_actions = np.full(offsets[-1], NO_ACTION)
        flat_actions[steps < np.repeat(action_counts, state_counts)] = action_codes
        return cls.from_flat(
            flat_states,
            flat_actions,
            offsets,
            performers=_normalize_names(performers),
            tasks=_normalize_names(tasks),
            labelled=labelled,
            terminated=terminated,
            state_labels=state_labels,
            action_labels=action_labels,
        )

    @classmethod
    def read_csv(
        cls,
        path: str | PathLike[str],
        *,
        columns: Mapping[str, str | None] | None = None,
        encoding: str | None = None,
    ) -> "Demonstrations":
        """Read demonstrations from a table file.

        The table has one row per visited state (columns ``episode,step,state,action``) or one row per
        transition (``state,action,next_state,done``). docs/file-formats.md lists the optional columns.

        Args:
            path: A CSV file, optionally compressed, an Excel workbook, or a Parquet file or directory.
            columns: Maps standard column names to those of the file, such as ``{"state": "zone"}``.
                A value of None omits the column.
            encoding: The encoding of a text file that is not Unicode. By default, Windows-1252.

        Returns:
            The demonstrations, sorted by episode and step.

        Raises:
            FileNotFoundError: If ``path`` does not exist.
            ValueError: If the file cannot be parsed, a required column is missing, or a row is invalid.
            ModuleNotFoundError: If the format requires the ``excel`` or ``parquet`` extra and it is missing.
        """
        return cls._read_table(path, columns, encoding)

    @classmethod
    def from_dataframe(
        cls, frame: "pd.DataFrame", *, columns: Mapping[str, str | None] | None = None
    ) -> "Demonstrations":
        """Create demonstrations from a DataFrame with the columns that ``read_csv`` accepts.

        Args:
            frame: The table. Named index levels can serve as columns.
            columns: Maps standard column names to those of ``frame``, such as ``{"state": "zone"}``.
                A value of None omits the column.

        Returns:
            The demonstrations, sorted by episode and step.

        Raises:
            ValueError: If a required column is missing or a row is invalid.
        """
        return cls._read_table(frame, columns, None)

    @classmethod
    def _read_table(
        cls,
        source: "str | PathLike[str] | pd.DataFrame",
        columns: Mapping[str, str | None] | None,
        encoding: str | None,
    ) -> "Demonstrations":
        from irl_agents.io.demonstration_table import read_demonstrations  # deferred: pandas is slow to load

        demos = cls.from_flat(**read_demonstrations(source, columns, encoding))
        return replace(demos, terminated=classify_done_flags(demos)[0])

    def to_dataframe(self) -> "pd.DataFrame":
        """Convert the demonstrations to a table that ``from_dataframe`` accepts.

        Returns:
            One row per visited state, with the columns ``episode``, ``step``, ``state`` and ``action``, and
            any optional column that has non-default values.
        """
        from irl_agents.io.demonstration_table import as_dataframe

        return as_dataframe(self)

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write the demonstrations to a CSV file that ``read_csv`` accepts, replacing ``path`` atomically.

        Args:
            path: The output file. The suffixes .gz, .bz2, .xz and .zip enable compression.

        Raises:
            OSError: If ``path`` is not writable.
        """
        from irl_agents.io.demonstration_table import write_demonstrations

        write_demonstrations(self, path)

    @property
    def n_decisions(self) -> int:
        """The number of rows that have an action."""
        return int(np.count_nonzero(self.actions != NO_ACTION))

    def episode(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the states and actions of one episode.

        Args:
            index: The episode index. A negative index counts from the end.

        Returns:
            The states, shape (T,) or (T + 1,), and the observed actions, shape (T,) or (0,). Both are
            integers, which index ``state_labels`` and ``action_labels`` if those are set.

        Raises:
            IndexError: If ``index`` is out of range.
        """
        index = range(len(self))[index]
        rows = slice(self.offsets[index], self.offsets[index + 1])
        return self.states[rows], self.actions[rows][self.actions[rows] != NO_ACTION]

    def count_pairs(self, n_states: int, n_actions: int) -> np.ndarray:
        """Count how often each action is taken in each state.

        Args:
            n_states: The number of states, S.
            n_actions: The number of actions, A.

        Returns:
            Shape (S, A), the counts as floats.
        """
        pairs = (self.states * n_actions + self.actions)[self.actions != NO_ACTION]
        return np.bincount(pairs, minlength=n_states * n_actions).reshape(n_states, n_actions).astype(float)

    def describe_row(self, row: int) -> str:
        """Describe the origin of a row, for error messages.

        Args:
            row: An index into the flat arrays.

        Returns:
            The source table and its row number, or else the episode and the step.
        """
        episode = self.episode_indices[row]
        if self.sources[episode]:
            return f"{self.sources[episode]}, row {self.lines[row]}"
        return f"Episode {self.names[episode]}, step {self.steps[row]}"

    def where(self, keep: np.ndarray) -> "Demonstrations":
        """Select rows with a Boolean mask.

        Args:
            keep: Shape (N,), True for the rows to keep.

        Returns:
            The selected rows. Each run of consecutive rows of an episode becomes a separate episode.

        Raises:
            ValueError: If ``keep`` has the wrong shape.
        """
        if np.shape(keep) != self.states.shape:
            raise ValueError(
                f"keep has shape {np.shape(keep)}; expected {self.states.shape}, with one entry per row."
            )
        rows = np.flatnonzero(keep)
        starts = np.flatnonzero((np.diff(rows, prepend=-2) > 1) | (self.steps[rows] == 0))
        return self._take_rows(rows, np.append(starts, rows.size))

    def mark_validated(self, model: object) -> "Demonstrations":
        """Record that the episodes are valid for a model, so that it does not validate them again.

        Args:
            model: The model that the episodes were validated against.

        Returns:
            A shallow copy whose ``validated_for`` is ``model``.
        """
        validated = copy(self)
        vars(validated)["validated_for"] = model
        return validated

    def __getstate__(self) -> dict[str, object]:
        """Omit ``validated_for``, so that a pickle does not include the model only for its identity."""
        return vars(self) | {"validated_for": None}

    def __getitem__(
        self, selection: int | np.integer | slice | Sequence[int] | np.ndarray
    ) -> "Demonstrations":
        episodes = np.atleast_1d(np.arange(len(self))[selection])
        lengths = self.lengths[episodes]
        offsets = np.concatenate([[0], lengths.cumsum()])
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[episodes] - offsets[:-1], lengths)
        return self._take_rows(rows, offsets)

    def __add__(self, other: "Demonstrations") -> "Demonstrations":
        if not isinstance(other, Demonstrations):
            return NotImplemented
        fields: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in _ROW_FIELDS + _EPISODE_FIELDS
        }
        for code_field, label_field in _LABELED_FIELDS:
            fields[code_field], fields[label_field] = self._concatenate_codes(other, code_field, label_field)
        if self.spaces == other.spaces or not (len(self) and len(other)):
            fields["spaces"] = self.spaces if len(self) else other.spaces
        fields["decoder"] = self.decoder or other.decoder
        combined = Demonstrations(
            offsets=np.append(self.offsets, other.offsets[1:] + self.offsets[-1]), **fields
        )
        # Concatenating sets with different labels renumbers their states or actions.
        has_same_labels = (
            self.state_labels == other.state_labels and self.action_labels == other.action_labels
        )
        if has_same_labels and self.validated_for is other.validated_for:
            return combined.mark_validated(self.validated_for)
        return combined

    def __eq__(self, other: object) -> bool:
        """Compare episodes by their labels, ignoring how those are encoded and where they were read from."""
        compared_fields = ("offsets", "performers", "tasks", "labelled", "terminated", "splits")
        return (
            isinstance(other, Demonstrations)
            and all(np.array_equal(getattr(self, name), getattr(other, name)) for name in compared_fields)
            and all(
                np.array_equal(*self._concatenate_codes(other, code_field, label_field)[0].reshape(2, -1))
                for code_field, label_field in _LABELED_FIELDS
            )
        )

    def __repr__(self) -> str:
        return f"Demonstrations({len(self)} episodes, {self.n_decisions} decisions)"

    def _concatenate_codes(
        self, other: "Demonstrations", code_field: str, label_field: str
    ) -> tuple[np.ndarray, Sequence[str] | None]:
        """Return the states or actions of both sets in a common encoding, and its labels."""
        self_labels = getattr(self, label_field)
        other_labels = getattr(other, label_field)
        if self_labels == other_labels:
            return np.append(getattr(self, code_field), getattr(other, code_field)), self_labels
        self_codes, self_texts = labels.decode_labels(getattr(self, code_field), self_labels)
        other_codes, other_texts = labels.decode_labels(getattr(other, code_field), other_labels)
        codes = np.append(self_codes, other_codes + len(self_texts))
        return labels.encode_labels(codes, self_texts + other_texts)

    def _take_rows(self, rows: np.ndarray, offsets: np.ndarray) -> "Demonstrations":
        """Return ``rows`` as new episodes, whose boundaries are ``offsets``."""
        episodes = self.episode_indices[rows[offsets[:-1]]]
        fields = {name: getattr(self, name)[rows] for name in _ROW_FIELDS}
        fields |= {name: getattr(self, name)[episodes] for name in _EPISODE_FIELDS}
        includes_end_mask = rows[offsets[1:] - 1] == self.last_rows[episodes]
        fields |= {name: fields[name] & includes_end_mask for name in ("terminated", "done")}
        fields["elapsed"] = fields["elapsed"] + rows[offsets[:-1]] - self.offsets[episodes]
        return replace(self, offsets=offsets, **fields).mark_validated(self.validated_for)


def _normalize_names(names: object) -> str | list[str]:
    """Return one name for all episodes, or one name for each."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return [labels.normalize_label(name) for name in names]
    return labels.normalize_label(names)


def _convert_sequences(name: str, episodes: Iterable[Sequence[object] | np.ndarray]) -> list[np.ndarray]:
    arrays = []
    for index, episode in enumerate(episodes):
        if isinstance(episode, list | tuple) and tuple in map(type, episode):
            episode = [str(item) if type(item) is tuple else item for item in episode]  # a tuple is a label
        array = np.asarray(episode)
        if array.ndim != 1:
            raise ValueError(
                f"{name}[{index}] has shape {array.shape}; expected one flat sequence per episode, "
                "such as [[0, 1, 2], [4, 5]]."
            )
        # In a string array, NumPy would convert a NaN to the label "nan".
        arrays.append(array if array.dtype.kind in "biuf" else np.asarray(episode, dtype=object))
    return arrays


def _encode_sequences(name: str, episodes: list[np.ndarray]) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Return the concatenated ``episodes`` as integers, and the labels that they index, if any."""
    flat_values = np.concatenate([episode for episode in episodes if episode.size] or [np.empty(0, int)])
    codes = flat_values
    code_labels = None
    if flat_values.dtype == object:
        import pandas as pd

        text_codes, texts = pd.factorize(flat_values)  # a missing value gets -1, which indexes the "" below
        codes, code_labels = labels.encode_labels(text_codes, [*map(labels.normalize_label, texts), ""])
    invalid_mask = ~((codes >= 0) & (codes < 2**62) & (codes == np.round(codes)))
    if invalid_mask.any():
        row = int(invalid_mask.argmax())
        episode_ends = np.cumsum([episode.size for episode in episodes])
        episode = int(episode_ends.searchsorted(row, side="right"))
        step = row - episode_ends[episode] + episodes[episode].size
        raise ValueError(
            f"{name}[{episode}][{step}] is {flat_values.item(row)!r}; "
            "expected a non-negative integer or a text label."
        )
    return codes.astype(np.int64), code_labels
