"""Route networks built from tables of links, node coordinates and trip demand."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np
import pandas as pd

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.io import labels
from irl_agents.io.csv_grid import normalize_column_name
from irl_agents.io.feature_columns import read_features, select_features
from irl_agents.io.table import Column, ColumnNames, Source, Table
from irl_agents.io.typed_labels import attach_ids
from irl_agents.models.links import Links
from irl_agents.models.routes import RouteNetwork
from irl_agents.models.table_names import create_table_names, find_node_indices

# The accepted names of the coordinate columns. Longitude and latitude are in degrees.
_COORDINATE_COLUMNS = (
    ("x", "y"),
    ("easting", "northing"),
    ("longitude", "latitude"),
    ("lon", "lat"),
    ("lng", "lat"),
)


def route_network(
    links: Source,
    trips: Demonstrations | Source | Iterable[Sequence[object]],
    *,
    features: Sequence[str] | None = None,
    nodes: Source | None = None,
    columns: ColumnNames | None = None,
    encoding: str | None = None,
) -> RouteNetwork:
    """Build a recursive logit route choice model, with one task for each destination of ``trips``.

    This is the model of Fosgerau, Frejinger and Karlström (2013): a dynamic logit at discount 1 whose
    actions are the outgoing links. At the destination, a trip may either stop or continue.

    Args:
        links: A file or DataFrame ``state,next_state`` with a column for each feature. The states are
            junctions or road segments.
        trips: The state sequence of each trip, which ends at its destination: ``Demonstrations``, a file, a
            DataFrame or lists of states. No actions are needed.
        features: The names of the feature columns. The default is all numeric and categorical columns.
        nodes: A file or DataFrame ``state,x,y`` or ``state,longitude,latitude``, for maps.
        columns: The column names in the tables, such as ``{"state": "junction"}``.
        encoding: The encoding of a file that is not Unicode. The default is Windows-1252.

    Returns:
        ``Tasks`` keyed by destination. Its ``links.table()`` returns the links as a DataFrame, and its
        ``closing(state, next_state)`` returns the network without one link.

    Raises:
        ValueError: If a table is malformed, a link is duplicated, or a trip uses an unknown node or link.

    Example:
        >>> import pandas as pd
        >>> from irl_agents import route_network
        >>> links = pd.DataFrame({"state": list("aab"), "next_state": list("bcc"), "km": [1.0, 3.0, 1.0]})
        >>> route_network(links, [["a", "b", "c"], ["a", "c"]])
        RouteNetwork(3 states, 3 links, 1 destinations, 1 features)
    """
    network = read_links(links, [features] if isinstance(features, str) else features, columns, encoding)
    if nodes is not None:
        network = attach_coordinates(network, nodes, columns, encoding)
    if isinstance(trips, str | PathLike):
        trips = Demonstrations.read_csv(trips, columns=columns, encoding=encoding)
    elif isinstance(trips, pd.DataFrame):
        trips = Demonstrations.from_dataframe(trips, columns=columns)
    elif not isinstance(trips, Demonstrations):
        trips = Demonstrations.from_arrays(trips)
    return RouteNetwork.from_trips(network, trips)


def replace_links(
    network: RouteNetwork, links: Source, columns: ColumnNames | None, encoding: str | None
) -> RouteNetwork:
    """Return a network with the demand of ``network`` and a complete new table of ``links``."""
    old_links = network.links
    new_links = read_links(links, None, columns, encoding, old_links)
    if old_links.coordinates is not None and new_links.n_nodes == old_links.n_nodes:
        new_links = replace(new_links, coordinates=old_links.coordinates)
    node_indices = labels.find_indices(old_links.nodes, new_links.nodes)
    return RouteNetwork(
        new_links, node_indices[network.origins], node_indices[network.destinations], network.demand
    )


def read_links(
    source: Source,
    features: Sequence[str] | None,
    columns: ColumnNames | None,
    encoding: str | None,
    previous: Links | None = None,
) -> Links:
    """Read a table of links. If it replaces ``previous``, keep those feature names and all its nodes."""
    table = _read_table(source, ("state", "next_state"), ("action",), columns, encoding)
    tail_column = table.read_labels("state")
    head_column = table.read_labels("next_state")
    nodes = create_table_names(
        [*tail_column.texts, *head_column.texts, *(previous.nodes if previous else ())]
    )
    nodes = attach_ids(
        nodes, _collect_node_ids(nodes, [tail_column, head_column], bool(table.separator), previous)
    )
    tails, heads = (
        labels.find_indices(column.texts, nodes)[column.codes] for column in (tail_column, head_column)
    )
    order = np.lexsort((heads, tails))
    duplicate_mask = (np.diff(tails[order]) == 0) & (np.diff(heads[order]) == 0)
    if duplicate_mask.any():
        first_row, row = order[duplicate_mask.argmax() :][:2]
        raise table.create_error(
            row,
            f"the link from {tail_column[row]} to {head_column[row]} duplicates row "
            f"{table.lines[first_row]}, so the link that a trip took would be ambiguous; keep one, or use "
            "road segments as the states",
        )
    feature_names = (
        previous.feature_names
        if previous
        else select_features(table, needs_intercept=True, column_names=features)
    )
    feature_values = read_features(table, feature_names)
    endpoints = tails[order].astype(np.int32), heads[order].astype(np.int32)
    return Links(len(nodes), *endpoints, nodes, feature_values[order], tuple(feature_names))


def _collect_node_ids(
    nodes: Sequence[str], columns: Sequence[Column], is_text_file: bool, previous: Links | None
) -> pd.Series:
    """Return the value of each node in the dtype of its source.

    If the sources have no common dtype, as in a CSV file, the ids are integers if all nodes are, else text.
    """
    parts = [] if is_text_file else [column.cells.set_axis(column.texts) for column in columns]
    if previous:
        previous_ids = previous.get_node_ids(np.arange(previous.n_nodes)).set_axis(list(previous.nodes))
        parts = [previous_ids] if len(previous_ids) == len(nodes) else [previous_ids, *parts]
    if len({part.dtype.name for part in parts}) == 1:
        ids = pd.concat(parts)
        ids = ids[~ids.index.duplicated()]
        if ids.size == len(nodes):
            return ids.loc[list(nodes)]
    numbers = list(map(labels.parse_integer, nodes))
    return pd.Series([str.__str__(node) for node in nodes] if None in numbers else numbers)


def attach_coordinates(
    links: Links, source: Source, columns: ColumnNames | None, encoding: str | None
) -> Links:
    """Return ``links`` with the coordinates in a table ``state,x,y`` or ``state,longitude,latitude``."""
    table = _read_table(source, ("state",), (), columns, encoding)
    column_names = {normalize_column_name(column.name) for column in table.other_columns}
    axes = next((pair for pair in _COORDINATE_COLUMNS if column_names.issuperset(pair)), None)
    if axes is None:
        raise ValueError(f"{table.name} needs the columns x and y, or longitude and latitude.")
    column = table.read_labels("state")
    coordinates = np.full((links.n_nodes, 2), np.nan)
    nodes = find_node_indices(links.nodes, column.texts)[column.codes]
    duplicate_mask = (nodes >= 0) & pd.Index(nodes).duplicated()
    if duplicate_mask.any():
        row = int(duplicate_mask.argmax())
        raise table.create_error(row, f"state {column[row]} already has a row")
    coordinates[nodes[nodes >= 0]] = _read_numeric_columns(table, list(map(table.get_column, axes)))[
        nodes >= 0
    ]
    missing_mask = np.isnan(coordinates[:, 0])
    if missing_mask.any():
        raise ValueError(
            f"{table.name} has no row for state {links.nodes[int(missing_mask.argmax())]} "
            f"({missing_mask.sum()} missing in all)."
        )
    if axes[1].startswith("lat"):  # a degree of longitude is shorter away from the equator
        coordinates[:, 0] *= np.cos(np.radians(coordinates[:, 1].mean()))
    return replace(links, coordinates=coordinates)


def read_demand(
    links: Links, source: Source, columns: ColumnNames | None, encoding: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the origin indices, destination indices and counts in ``origin,destination[,trips]``."""
    table = _read_table(source, ("origin", "destination"), ("trips",), columns, encoding)
    endpoints = []
    for role in ("origin", "destination"):
        column = table.read_labels(role)
        node_indices = find_node_indices(links.nodes, column.texts)
        table.reject_texts(column, node_indices < 0, "is not in the network")
        endpoints.append(node_indices[column.codes])
    trip_counts = _read_trip_counts(table)
    unreachable_mask = ~links.find_connected_pairs(*endpoints) & (trip_counts > 0)
    if unreachable_mask.any():
        row = int(unreachable_mask.argmax())
        raise table.create_error(
            row,
            f"there is no route from {links.nodes[endpoints[0][row]]} to {links.nodes[endpoints[1][row]]}",
        )
    return endpoints[0], endpoints[1], trip_counts


def _read_trip_counts(table: Table) -> np.ndarray:
    if "trips" not in table.roles:
        numeric_columns = [
            column.name for column in table.other_columns if column.name and np.isfinite(column.values).any()
        ]
        if numeric_columns:
            raise ValueError(
                f"{table.name} has no column trips. If {numeric_columns[0]!r} holds the trip counts, pass "
                f"columns={{'trips': {numeric_columns[0]!r}}} (--column trips=...); "
                "otherwise remove it: without such a column, each row is one trip."
            )
        return np.ones(table.lines.size)
    table.reject_texts(table.roles["trips"], table.roles["trips"].values < 0, "is negative")
    return _read_numeric_columns(table, [table.roles["trips"]])[:, 0]


def _read_table(
    source: Source,
    required: Sequence[str],
    optional: Sequence[str],
    columns: ColumnNames | None,
    encoding: str | None,
) -> Table:
    if any((columns or {}).get(role, role) is None for role in required):
        raise ValueError(f"columns={columns!r} omits {' or '.join(required)}, which this table must have.")
    return Table(source, required, optional, columns, encoding=encoding, accept_role_names=True)


def _read_numeric_columns(table: Table, columns: Sequence[Column]) -> np.ndarray:
    numbers = np.column_stack([table.read_numbers(column) for column in columns])
    table.reject_grouped_digits(columns)
    return numbers
