"""Models built from tables of transitions and features."""

import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import convert_to_indices, encode_demonstrations, get_expert_mask
from irl_agents.io import labels
from irl_agents.io.episodes import NO_ACTION
from irl_agents.io.feature_columns import read_features, select_features
from irl_agents.io.probabilities import read_probabilities
from irl_agents.io.table import Column, ColumnNames, Source, Table
from irl_agents.io.termination_flags import TERMINATION_ADVICE, classify_done_flags
from irl_agents.models.table_names import compress_actions, create_table_names
from irl_agents.models.table_tasks import (
    has_task_specific_terminals,
    split_demonstrations_by_task,
    split_table_by_task,
)
from irl_agents.models.tabular import get_choice_model
from irl_agents.models.tasks import Tasks, as_model, build_tasks
from irl_envs.limits import check_limit
from irl_envs.local_actions import get_action_labels, get_action_set
from irl_envs.mdp import Model, TabularMDP


def model_from_tables(
    transitions: Source,
    *,
    discount: float,
    features: Source | None = None,
    demos: Demonstrations | None = None,
    terminal: Iterable[object] | None = None,
    columns: ColumnNames | None = None,
    encoding: str | None = None,
) -> TabularMDP | Tasks:
    """Build a model from tables of transitions and features, and keep their state and action labels.

    Args:
        transitions: A file or DataFrame ``[task,]state,action,next_state[,probability]``. An action is
            unavailable in a state if that pair has no rows.
        discount: The discount factor, from 0 to 1.
        features: A file or DataFrame ``[task,]state[,action]`` with one column for each feature. The
            default is one indicator feature per state.
        demos: Episodes. The expert's first states determine the initial distribution, and the states in
            which episodes terminate become terminal.
        terminal: The labels of the terminal states, or a dictionary of them by task. The default is the
            states without rows. A warning reports those in which no episode ends, because a mistyped next
            state also has no rows.
        columns: The column names in the tables, such as ``{"state": "zone"}``.
        encoding: The encoding of a file that is not Unicode. The default is Windows-1252.

    Returns:
        ``Tasks`` if either table has a ``task`` column, or if the tasks in ``demos`` have different terminal
        states. Otherwise a ``TabularMDP``.

    Raises:
        ValueError: If a table is malformed or incomplete, the probabilities of a pair do not sum to 1, or
            ``demos`` or ``terminal`` contradicts the transitions.

    Example:
        >>> import pandas as pd
        >>> from irl_agents import model_from_tables
        >>> transitions = pd.DataFrame({"state": "a", "action": ["wait", "go"], "next_state": ["a", "b"]})
        >>> mdp = model_from_tables(transitions, discount=0.9, terminal=["b"])
        >>> mdp.state_names, mdp.action_names
        (('a', 'b'), ('go', 'wait'))
    """
    roles = ("state", "action", "next_state")
    if any((columns or {}).get(role, role) is None for role in roles):
        raise ValueError(
            f"columns={columns!r} omits state, action or next_state, which transitions must have."
        )
    table = Table(
        transitions,
        roles,
        ("probability", "terminated", "done", "task"),
        columns,
        encoding=encoding,
        accept_role_names=True,
    )
    feature_table = (
        None if features is None else read_features_table(features, columns, encoding, "task" in table.roles)
    )
    tables_by_task = split_table_by_task(table)
    demos_by_task = split_demonstrations_by_task(demos)
    task_names = list(
        tables_by_task
        or (split_table_by_task(feature_table) if feature_table else ())
        or (demos_by_task if has_task_specific_terminals(demos) else ())
    )
    if not task_names or (len(task_names) == 1 and not demos_by_task):
        model: TabularMDP | Tasks = _build_mdp(
            next(iter(tables_by_task.values()), table), discount, demos, terminal
        )
    else:
        terminal_by_task = None
        if isinstance(terminal, Mapping):
            terminal_by_task = {labels.normalize_label(task): states for task, states in terminal.items()}
        elif terminal is not None and not isinstance(terminal, str):
            terminal = list(terminal)  # every task reads it, so it must not be an iterator
        model = build_tasks(
            task_names,
            lambda name: _build_mdp(
                tables_by_task.get(name, table),
                discount,
                demos_by_task.get(name),
                terminal if terminal_by_task is None else terminal_by_task.get(name),
                demos,
            ),
        )
        if demos is not None:
            encode_demonstrations(model, demos)
    return model if feature_table is None else apply_feature_table(model, feature_table)


def _build_mdp(
    table: Table,
    discount: float,
    demos: Demonstrations | None,
    terminal: Iterable[object] | None,
    all_demos: Demonstrations | None = None,
) -> TabularMDP:
    """Build the MDP of one task.

    ``all_demos`` holds the episodes of all tasks. A state without rows in which any of them ends becomes
    terminal without a warning.
    """
    state_column, action_column, next_state_column = (
        table.read_labels(role) for role in ("state", "action", "next_state")
    )
    state_names = create_table_names(state_column.texts + next_state_column.texts)
    action_names = create_table_names(action_column.texts)
    states = _encode_column(state_column, state_names)
    action_names, actions = compress_actions(
        len(state_names), action_names, states, _encode_column(action_column, action_names)
    )
    n_states = len(state_names)
    n_actions = len(action_names)
    check_limit(table.name, n_states * n_actions, "state-action pairs")
    pairs = states * n_actions + actions
    next_states = _encode_column(next_state_column, state_names)
    probabilities = read_probabilities(table, pairs)
    allowed = np.bincount(pairs, minlength=n_states * n_actions).reshape(n_states, n_actions) > 0
    no_rows_mask = allowed.sum(axis=1) == 0
    terminal_mask = _parse_terminal_labels(state_names, terminal)
    initial = None
    terminal_mask[_find_flagged_terminal_states(table, pairs // n_actions, next_states)] = True
    if demos is not None:
        demos = convert_to_indices(demos, state_names, None)
        has_exit_mask = (
            np.bincount(pairs // n_actions, (next_states != pairs // n_actions) * probabilities, n_states) > 0
        )
        undecided_mask = ~terminal_mask & (terminal is None)
        terminal_mask[_find_observed_terminal_states(demos, no_rows_mask, has_exit_mask, undecided_mask)] = (
            True
        )
        first_rows = demos.offsets[:-1][get_expert_mask(demos)]
        initial = np.bincount(demos.states[first_rows], minlength=n_states) / first_rows.size
    if all_demos is not None and terminal is None and no_rows_mask.any():
        _, last_labels = labels.decode_labels(all_demos.states[all_demos.last_rows], all_demos.state_labels)
        last_states = labels.match_labels(state_names, last_labels)
        last_states = last_states[last_states >= 0]
        terminal_mask[last_states] |= no_rows_mask[last_states]
    unconfirmed_mask = no_rows_mask & ~terminal_mask
    if unconfirmed_mask.any():
        row = int(unconfirmed_mask[next_states].argmax())
        problem = (
            f"state {next_state_column[row]} has no outgoing transitions "
            f"({unconfirmed_mask.sum()} such states in total)"
        )
        if terminal is not None:
            raise table.create_error(row, f"{problem}, and is not among the terminal states")
        warnings.warn(str(table.create_error(row, f"{problem}, so it is treated as terminal")), stacklevel=3)
    mdp = TabularMDP(
        sparse.coo_array((probabilities, (pairs, next_states)), shape=(allowed.size, n_states)),
        discount=discount,
        initial=initial,
        terminal=terminal_mask | no_rows_mask,
        allowed=allowed,
        state_names=state_names,
        action_names=action_names,
    )
    if demos is not None:
        encode_demonstrations(mdp, demos)
    return mdp


def with_features(
    mdp: Model, features: Source, *, columns: ColumnNames | None = None, encoding: str | None = None
) -> TabularMDP | Tasks:
    """Return a copy of a model whose features are read from a table.

    The features of a terminal state count on the step that enters it. Its row may leave the action empty.

    Args:
        mdp: A model, an environment that has one, or ``Tasks``.
        features: A file or DataFrame ``[task,]state[,action]`` with numeric or categorical feature columns.
        columns: The column names in ``features``, such as ``{"state": "zone"}``.
        encoding: The encoding of a file that is not Unicode. The default is Windows-1252.

    Returns:
        ``Tasks`` if ``mdp`` has tasks or ``features`` has several, and otherwise a ``TabularMDP``.

    Raises:
        ValueError: If a row is missing or duplicated, or a feature value cannot be parsed.
    """
    has_tasks = bool(get_choice_model(mdp).task_names)
    return apply_feature_table(mdp, read_features_table(features, columns, encoding, has_tasks))


def read_features_table(
    source: Source, columns: ColumnNames | None, encoding: str | None, has_tasks: bool
) -> Table:
    """Read a feature table. A ``task`` column is a feature unless it is needed to distinguish rows."""
    if (columns or {}).get("state", "") is None:
        raise ValueError(f"columns={columns!r} omits state, which a table of features must have.")
    table = Table(source, ("state",), ("action", "task"), columns, encoding=encoding, accept_role_names=True)
    if "task" in table.roles and not has_tasks and "task" not in (columns or {}):
        keys = pd.DataFrame({role: column.codes for role, column in table.roles.items() if role != "task"})
        if not keys.duplicated().any():
            return Table(source, ("state",), ("action",), columns, encoding=encoding, accept_role_names=True)
    return table


def apply_feature_table(model: Model, table: Table) -> TabularMDP | Tasks:
    """Return ``model`` with the features in ``table``.

    A table without a ``task`` column applies to all tasks, and may have rows that a task does not use.
    """
    choice_model = get_choice_model(model)
    tables_by_task = split_table_by_task(table)
    feature_names = select_features(
        table,
        needs_intercept=any(map(_has_variable_length, choice_model.get_defining_mdps())),
        previous_names=choice_model.feature_names if isinstance(choice_model.feature_names, tuple) else (),
    )
    task_names = choice_model.task_names
    if len(tables_by_task) > 1 and not task_names:  # the table's tasks share the dynamics of the only MDP
        return build_tasks(
            tables_by_task,
            lambda name: _replace_features(choice_model.mdp, tables_by_task[name], feature_names),
        )
    if missing_tasks := [name for name in task_names if tables_by_task and name not in tables_by_task]:
        raise ValueError(
            f"{table.name} has no row for task {missing_tasks[0]}; "
            f"it has {labels.format_truncated_list(list(tables_by_task))}."
        )
    default_table = next(iter(tables_by_task.values()), table)
    is_shared = bool(task_names) and not tables_by_task
    updated_model = choice_model.map_mdps(
        lambda name, mdp: _replace_features(
            mdp, tables_by_task.get(name, default_table), feature_names, is_shared
        )
    )
    return as_model(updated_model)


def _has_variable_length(mdp: TabularMDP) -> bool:
    """Return whether actions can affect episode length. If not, a constant reward changes no choice."""
    if not mdp.can_end_early:
        return False
    termination_probabilities = (mdp.transitions @ mdp.terminal)[mdp.valid_pair_mask.ravel()]
    return not np.allclose(termination_probabilities, termination_probabilities[:1])


def _replace_features(
    mdp: TabularMDP, table: Table, feature_names: list[str], is_shared: bool = False
) -> TabularMDP:
    """Return ``mdp`` with the features in ``table``. A table shared by tasks may have unused rows."""
    table_values = read_features(table, feature_names)
    model_indices = find_model_indices(table, "state", table.read_labels("state"), mdp.state_names)
    required_mask = ~mdp.terminal
    known_mask = model_indices >= 0
    table_rows = np.arange(model_indices.size)
    if "action" in table.roles:
        table_rows, actions = _expand_action_rows(table, mdp, model_indices)
        model_indices = model_indices[table_rows] * mdp.n_actions + actions
        known_mask = known_mask[table_rows] & (actions >= 0)
        required_mask = mdp.valid_pair_mask

    def describe_index(index: int) -> str:
        return mdp.describe_pair(index) if required_mask.ndim == 2 else f"state {mdp.state_names[index]}"

    duplicate_mask = known_mask & pd.Index(np.where(known_mask, model_indices, -1)).duplicated()
    if duplicate_mask.any():
        problem = f"{describe_index(model_indices[duplicate_mask.argmax()])} already has a row"
        if required_mask.ndim == 1:
            problem += "; if the rows are by action, name that column as in columns={'action': 'move'}"
        raise table.create_error(table_rows[duplicate_mask.argmax()], problem)
    missing_indices = np.setdiff1d(np.flatnonzero(required_mask), model_indices[known_mask])
    first_unknown_row = table_rows[known_mask.argmin()]
    unknown_description = "the model has no " + " with ".join(
        f"{role} {column[first_unknown_row]!r}" for role, column in table.roles.items()
    )
    if missing_indices.size:
        message = (
            f"{table.name} has no row for {describe_index(missing_indices[0])} "
            f"({missing_indices.size} missing in all)."
        )
        if not known_mask.all():
            message += f" See row {table.lines[first_unknown_row]}: {unknown_description}."
        raise ValueError(message)
    if not known_mask.all() and not is_shared:
        problem = f"{unknown_description}, so the row is not used ({np.sum(~known_mask)} in all)"
        warnings.warn(str(table.create_error(first_unknown_row, problem)), stacklevel=6)
    check_limit(table.name, required_mask.size * len(feature_names), "array elements")
    features = np.zeros((required_mask.size, len(feature_names)))
    features[model_indices[known_mask]] = table_values[table_rows[known_mask]]
    return mdp.replace(features=features.reshape(*required_mask.shape, -1), feature_names=feature_names)


def transitions_table(mdp: Model) -> pd.DataFrame:
    """Return the transitions of a model as a table that ``model_from_tables`` can read.

    Args:
        mdp: A model, an environment that has one, or ``Tasks``.

    Returns:
        A table ``[task,]state,action,next_state,probability``. Terminal states and unavailable actions have
        no rows.
    """
    model = get_choice_model(mdp)
    return model.join_tables([_tabulate_transitions(model.get_mdp(name)) for name in model.mdp_names])


def _tabulate_transitions(mdp: TabularMDP) -> pd.DataFrame:
    entries = mdp.transitions.tocoo()
    valid_mask = mdp.valid_pair_mask.ravel()[entries.row]
    states, actions = np.divmod(entries.row[valid_mask], mdp.n_actions)
    state_names = pd.Index(list(mdp.state_names))
    return pd.DataFrame(
        {
            "state": state_names[states],
            "action": pd.Index(get_action_labels(mdp.action_names, states, actions).tolist()),
            "next_state": state_names[entries.col[valid_mask]],
            "probability": entries.data[valid_mask],
        }
    )


def _find_flagged_terminal_states(table: Table, states: np.ndarray, next_states: np.ndarray) -> np.ndarray:
    """Return the states that a ``terminated`` or ``done`` column marks, as in Gymnasium's ``P``."""
    role = next((role for role in ("terminated", "done") if role in table.roles), None)
    if role is None or not table.has_flags(role):
        return np.empty(0, int)
    flagged_mask = table.read_flags(role) == 1
    terminal_states = np.unique(next_states[flagged_mask])
    inconsistent_mask = (
        ~flagged_mask & np.isin(next_states, terminal_states) & ~np.isin(states, terminal_states)
    )
    if inconsistent_mask.any():
        row = int(inconsistent_mask.argmax())
        raise table.create_error(
            row,
            f"entering state {table.roles['next_state'][row]} is marked {role} in other rows but not here; "
            "use a separate state for termination",
        )
    return terminal_states


def _find_observed_terminal_states(
    demos: Demonstrations, no_rows_mask: np.ndarray, has_exit_mask: np.ndarray, undecided_mask: np.ndarray
) -> np.ndarray:
    """Return the states that ``demos`` show to be terminal.

    Args:
        demos: The episodes, in state indices.
        no_rows_mask: Shape (S,), the states without outgoing transitions.
        has_exit_mask: Shape (S,), the states with a transition to another state.
        undecided_mask: Shape (S,), the only states for which a ``done`` flag counts as termination.
    """
    last_states = demos.states[demos.last_rows]
    has_final_state_mask = demos.actions[demos.last_rows] == NO_ACTION
    terminated, ambiguous_mask = classify_done_flags(demos)
    absorbed_mask = (
        ambiguous_mask & has_final_state_mask & (undecided_mask & ~no_rows_mask & ~has_exit_mask)[last_states]
    )
    if absorbed_mask.any():
        raise ValueError(
            f"{demos.describe_row(demos.last_rows[absorbed_mask.argmax()])}: the episode is done in a "
            f"state that only leads to itself, which may or may not be terminal. {TERMINATION_ADVICE}."
        )
    return last_states[
        has_final_state_mask
        & (no_rows_mask[last_states] | (terminated & (~demos.done | undecided_mask[last_states])))
    ]


def _parse_terminal_labels(state_names: Sequence[str], terminal: Iterable[object] | None) -> np.ndarray:
    """Return a mask (S,) of the states whose labels are in ``terminal``."""
    if terminal is None:
        terminal = []
    elif isinstance(terminal, str):
        terminal = [terminal]
    texts = [labels.normalize_label(label) for label in terminal]
    terminal_mask = np.zeros(len(state_names), bool)
    if texts:
        indices = labels.find_indices(texts, state_names)
        if (indices < 0).any():
            raise ValueError(
                f"terminal names {texts[indices.argmin()]!r}, which is not a state in the table."
            )
        terminal_mask[indices] = True
    return terminal_mask


def _encode_column(column: Column, names: Sequence[str]) -> np.ndarray:
    return labels.find_indices(column.texts, names)[column.codes]


def find_model_indices(table: Table, role: str, column: Column, names: Sequence[str]) -> np.ndarray:
    """Return each row's index in ``names``, or -1. Reject numeric codes if the order is arbitrary."""
    if labels.has_arbitrary_order(names):
        numeric_mask = column.match_texts(
            {text for text in column.texts if labels.parse_integer(text) is not None}
        )
        if numeric_mask.any():
            row = int(numeric_mask.argmax())
            raise table.create_error(row, labels.describe_unmatched_code(role, column[row], names))
    return labels.match_labels(names, column.texts)[column.codes]


def find_action_indices(table: Table, column: Column, mdp: TabularMDP, states: np.ndarray) -> np.ndarray:
    """Return the index of each row's action in that row's entry of ``states``, or -1."""
    action_set = get_action_set(mdp.action_names)
    return action_set.find_actions(states, find_model_indices(table, "action", column, action_set.labels))


def _expand_action_rows(table: Table, mdp: TabularMDP, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return row and action indices. A terminal state's row with no action repeats for all actions."""
    column = table.read_labels("action", allow_blanks=True).mask_texts(
        labels.MISSING_MARKERS.difference(mdp.action_names)
    )
    all_actions_mask = column.blank_mask & (states >= 0)
    invalid_mask = all_actions_mask & ~mdp.terminal[states]
    if invalid_mask.any():
        raise table.create_error(
            int(invalid_mask.argmax()),
            f"the {column.name} cell is empty, which is valid only for a terminal state",
        )
    table_rows = np.arange(states.size).repeat(np.where(all_actions_mask, mdp.n_actions, 1))
    actions = find_action_indices(table, column, mdp, states)[table_rows]
    actions[all_actions_mask[table_rows]] = np.tile(np.arange(mdp.n_actions), all_actions_mask.sum())
    return table_rows, actions
