"""Reading and writing of demonstration tables, which have one row per visited state or per transition."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from irl_agents.io import labels
from irl_agents.io.csv_grid import normalize_column_name
from irl_agents.io.episode_rows import TERMINATION_ROLES, EpisodeRows, find_mistyped_episode
from irl_agents.io.episodes import NO_ACTION, Episodes
from irl_agents.io.step_origins import UNKNOWN_ORIGIN, infer_step_origins
from irl_agents.io.table import ColumnNames, Source, Table
from irl_agents.io.termination_flags import classify_done_flags
from irl_agents.io.typed_labels import TypedLabels
from irl_agents.io.writing import write_csv

REQUIRED_ROLES = ("episode", "step", "state")
_OPTIONAL_ROLES = ("action", "performer", "task", "labelled", "split", "step_origin", *TERMINATION_ROLES)
_LABEL_ROLES = ["episode", "state", "action", "performer", "task", "split"]


def read_demonstrations(
    source: Source, columns: ColumnNames | None = None, encoding: str | None = None
) -> dict[str, Any]:
    """Return the attributes of ``Episodes`` that the table defines, by name."""
    table = _read_table(source, dict(columns or {}), encoding)
    rows = EpisodeRows(table)
    actions, action_labels = rows.read_actions()
    attributes: dict[str, Any] = {"names": rows.names, "sources": table.name, "action_labels": action_labels}
    attributes["terminated"], attributes["done"] = rows.read_termination_flags(actions)
    attributes["elapsed"], attributes["step_origins"] = rows.align_steps()
    if "performer" in table.roles:
        attributes["performers"] = rows.read_performers()
    if "task" in table.roles:
        attributes["tasks"] = rows.read_tasks()
    if "labelled" in table.roles:
        attributes["labelled"] = rows.read_episode_codes("labelled", table.read_flags("labelled")) == 1

    # A final state that occurs only in the next_state column gets a new row, copied from the preceding one.
    extended_mask, final_codes, final_texts = rows.read_final_states(actions)
    insert_indices = rows.last_rows[extended_mask] + 1
    order = np.insert(rows.order, insert_indices, rows.order[insert_indices - 1])
    codes = np.insert(rows.states.codes[rows.order], insert_indices, len(rows.states.texts) + final_codes)
    states, state_labels = labels.encode_labels(codes, rows.states.texts + final_texts)
    if "split" in table.roles:
        attributes["splits"] = rows.read_splits()[order]
    return attributes | {
        "states": states,
        "state_labels": state_labels,
        "actions": np.insert(actions, insert_indices, NO_ACTION),
        "offsets": np.concatenate([[0], (rows.lengths + extended_mask).cumsum()]),
        "lines": table.lines[order],
    }


def _read_table(source: Source, columns: dict[str, str | None], encoding: str | None) -> Table:
    if columns.get("state", "") is None:
        raise ValueError("columns['state'] is None, but the state column is required.")
    # A column such as "done" loses its default role if the user has mapped it to another one.
    mapped_keys = {normalize_column_name(name) for name in columns.values() if name}
    columns = {
        role: None
        for role in (*TERMINATION_ROLES, "next_state", "task")
        if normalize_column_name(role) in mapped_keys
    } | columns
    mapped_roles = [role for role in _OPTIONAL_ROLES if columns.get(role)]
    table = Table(
        source,
        (*REQUIRED_ROLES, *mapped_roles),
        [role for role in (*_OPTIONAL_ROLES, "next_state") if role not in mapped_roles],
        columns,
        encoding=encoding,
        shared_roles=["next_state"],
        substitute_roles={role: "next_state" for role in ("episode", "step") if role not in columns},
    )
    if "episode" not in table.roles | columns and not table.roles.keys() & set(TERMINATION_ROLES):
        raise ValueError(
            f"{table.name} has no column episode, done, terminated or truncated, so the episode boundaries "
            "are unknown. Map a column name as in columns={'episode': 'trip'} (--column episode=trip), "
            "or pass columns={'episode': None} (--column episode=) if the table is a single episode."
        )
    return table


def write_demonstrations(demos: Episodes, path: str | PathLike[str]) -> None:
    """Write a CSV file. An apostrophe escapes labels that resemble a missing value or a spreadsheet error."""
    frame = _tabulate_episodes(demos)
    for role in frame.columns.intersection(_LABEL_ROLES):
        if frame[role].dtype.kind != "O":
            continue
        texts = list(frame[role].dropna().unique())
        may_read_as_missing = role in ("action", "performer") or labels.has_missing_numbers(texts)
        escaped_texts = {
            text: f"'{text}"
            for text in texts
            if text.lstrip("'") in labels.RESERVED_LABELS
            and (may_read_as_missing or text not in labels.MISSING_MARKERS)
        }
        if escaped_texts:
            frame[role] = frame[role].astype(object).replace(escaped_texts)
    write_csv(frame, path)


def as_dataframe(demos: Episodes) -> pd.DataFrame:
    """Return the demonstration table, with the nodes of a route network in their original dtype."""
    frame = _tabulate_episodes(demos)
    state_labels = demos.state_labels
    # A label such as NA stays categorical, which distinguishes it from a missing value.
    if isinstance(state_labels, TypedLabels) and labels.RESERVED_LABELS.isdisjoint(state_labels):
        frame["state"] = state_labels.ids.array[demos.states]
        if "task" in frame:
            destinations = labels.find_indices(demos.tasks, state_labels)
            if destinations.min() >= 0:
                frame["task"] = state_labels.ids.array[destinations[demos.episode_indices]]
    return frame


def _tabulate_episodes(demos: Episodes) -> pd.DataFrame:
    """Return the demonstration table, omitting optional columns that have only default values."""
    episode_indices = demos.episode_indices
    names = list(demos.names)
    # The reader sorts episodes by name, so the names are kept only if sorting restores the current order.
    if (
        all(name == str(index) for index, name in enumerate(names))
        or tuple(names) != labels.sort_naturally(names)
        or find_mistyped_episode(names, demos.lengths) is not None
    ):
        names = list(range(len(demos)))
    unknown_mask = demos.step_origins == UNKNOWN_ORIGIN
    origins = np.where(unknown_mask, 0, demos.step_origins)
    first_steps = demos.elapsed + origins
    frame = pd.DataFrame(
        {
            "episode": pd.Index(names)[episode_indices],
            "step": demos.steps + first_steps[episode_indices],
            "state": _create_column(demos.states, demos.state_labels) if demos.state_labels else demos.states,
            "action": _create_column(demos.actions, demos.action_labels),
        }
    )
    if len(demos) and not np.array_equal(
        infer_step_origins(first_steps), (demos.elapsed, demos.step_origins)
    ):
        frame["step_origin"] = pd.arrays.IntegerArray(origins, unknown_mask)[episode_indices]
    if any(demos.performers):
        frame["performer"] = demos.performers[episode_indices]
    if any(demos.tasks):
        frame["task"] = demos.tasks[episode_indices]
    if not demos.labelled.all():
        frame["labelled"] = demos.labelled[episode_indices]
    # Done flags are classified jointly, so if any is ambiguous, all are written as they were logged.
    unresolved_mask = demos.done & classify_done_flags(demos)[1].any()
    flag_masks = {"terminated": demos.terminated & ~unresolved_mask, "done": unresolved_mask}
    for role, episode_mask in flag_masks.items():
        if episode_mask.any():
            frame[role] = np.isin(np.arange(len(frame)), demos.last_rows[episode_mask])
    if "terminated" in frame and "done" in frame:
        frame["terminated"] = frame["terminated"].astype("boolean").mask(unresolved_mask[episode_indices])
    if demos.splits.any():
        frame["split"] = demos.splits
    text_columns: dict[str, Iterable[object]] = {
        "episode": names,
        "performer": demos.performers,
        "task": demos.tasks,
        "split": demos.splits,
    }
    for role, texts in text_columns.items():
        if role in frame and not labels.RESERVED_LABELS.isdisjoint(texts):
            frame[role] = frame[role].astype("category")
    return frame


def _create_column(codes: np.ndarray, texts: Sequence[str] | None) -> pd.arrays.IntegerArray | pd.Categorical:
    if texts is None:
        return pd.arrays.IntegerArray(codes, codes == NO_ACTION)
    return pd.Categorical.from_codes(codes, pd.Index(list(texts)))
