"""Replacement of a model's transitions, for counterfactual analysis."""

import numpy as np
from scipy import sparse

from irl_agents.io.probabilities import read_probabilities
from irl_agents.io.table import ColumnNames, Source, Table
from irl_agents.models.from_tables import find_action_indices, find_model_indices, with_features
from irl_agents.models.network_tables import replace_links
from irl_agents.models.routes import RouteNetwork
from irl_agents.models.table_tasks import split_table_by_task
from irl_agents.models.tabular import get_choice_model
from irl_envs.mdp import Model, TabularMDP

_ROLES = ("state", "action", "next_state")


def with_transitions(
    model: Model,
    transitions: Source,
    *,
    features: Source | None = None,
    columns: ColumnNames | None = None,
    encoding: str | None = None,
) -> Model:
    """Return a copy of a model whose transitions are read from a complete new table.

    The states, the initial distribution and the terminal states are preserved. A route network takes a new
    table of links with their features instead, and keeps its demand.

    Args:
        model: A model, an environment that has one, ``Tasks`` or a route network.
        transitions: A file or DataFrame ``[task,]state,action,next_state[,probability]``. An action is
            unavailable in a state if that pair has no rows. With a ``task`` column, only the tasks that it
            names change.
        features: A new table of features, as for ``with_features``. By default the features are preserved.
        columns: The column names in the tables, such as ``{"state": "zone"}``.
        encoding: The encoding of a file that is not Unicode. The default is Windows-1252.

    Returns:
        The modified model.

    Raises:
        ValueError: If ``transitions`` names an unknown task, state or action, omits a non-terminal state,
            or adds a pair whose features are unknown.
    """
    choice_model = get_choice_model(model)
    if isinstance(choice_model, RouteNetwork):  # its table lists links, in another format
        return replace_links(choice_model, transitions, columns, encoding)
    table = Table(
        transitions, _ROLES, ("probability", "task"), columns, encoding=encoding, accept_role_names=True
    )
    task_tables = split_table_by_task(table) if choice_model.task_names else {}
    if unknown_tasks := [name for name in task_tables if name not in choice_model.task_names]:
        raise ValueError(f"{table.name} names the task {unknown_tasks[0]!r}, which is not in the model.")
    tables = task_tables or dict.fromkeys(choice_model.mdp_names, table)
    changed_model = choice_model.map_mdps(
        lambda name, mdp: _replace_transitions(mdp, tables[name], features) if name in tables else mdp
    )
    return (
        changed_model
        if features is None
        else with_features(changed_model, features, columns=columns, encoding=encoding)
    )


def _replace_transitions(mdp: TabularMDP, table: Table, features: Source | None) -> TabularMDP:
    indices: dict[str, np.ndarray] = {}
    for role in _ROLES:
        column = table.read_labels(role)
        if role == "action":
            indices[role] = find_action_indices(table, column, mdp, indices["state"])
        else:
            indices[role] = find_model_indices(table, role, column, mdp.state_names)
        unknown_mask = indices[role] < 0
        if unknown_mask.any():
            row = int(unknown_mask.argmax())
            raise table.create_error(row, f"the model has no {role} {column[row]!r}")
    pairs = indices["state"] * mdp.n_actions + indices["action"]
    allowed_mask = np.bincount(pairs, minlength=mdp.allowed.size).reshape(mdp.allowed.shape) > 0
    no_rows_mask = ~allowed_mask.any(axis=1) & ~mdp.terminal
    if no_rows_mask.any():
        raise ValueError(
            f"{table.name} has no row for state {mdp.state_names[int(no_rows_mask.argmax())]}; "
            "pass the complete table, not only the rows that change."
        )
    new_pair_mask = ~(mdp.allowed | mdp.terminal[:, None]).ravel()[pairs]
    if new_pair_mask.any() and features is None and not mdp.feature_map.has_state_features:
        row = int(new_pair_mask.argmax())
        raise table.create_error(
            row, f"{mdp.describe_pair(pairs[row])} is new, so give a table of features too"
        )
    transitions = sparse.coo_array(
        (read_probabilities(table, pairs), (pairs, indices["next_state"])), shape=mdp.transitions.shape
    )
    return mdp.replace(transitions=transitions, allowed=allowed_mask)
