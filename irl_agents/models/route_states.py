"""The states of a route network, and conversion between trips and node indices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import decode_derived
from irl_agents.io import labels
from irl_agents.io.episodes import NO_ACTION
from irl_agents.io.typed_labels import TypedLabels
from irl_agents.models.table_names import find_node_indices
from irl_agents.models.task_states import TaskStates
from irl_agents.solvers.recursive_logit import Graph

ARRIVED = "(arrived)"


class RouteStates(TaskStates):
    """The state names of a route network. Fit files store this class's name.

    Each task has all ``nodes`` and one terminal state. Action i takes a node's i-th outgoing link, and the
    last action stops.
    """

    def __init__(
        self, nodes: Sequence[str], tails: np.ndarray, heads: np.ndarray, destinations: np.ndarray
    ) -> None:
        self.nodes = nodes
        self.graph = Graph(len(nodes), tails, heads)
        self.destinations = destinations
        actions = (*(f"link {index + 1}" for index in range(np.diff(self.graph.link_offsets).max())), "stop")
        states = (*nodes, ARRIVED)
        tasks = tuple(nodes[destination] for destination in destinations.tolist())
        super().__init__(tasks, (states,) * destinations.size, (actions,) * destinations.size, True)

    @property
    def parts(self) -> list[object]:
        return [self.nodes, self.graph.tails, self.graph.heads, self.destinations]


def convert_to_trips(demos: Demonstrations, nodes: Sequence[str]) -> Demonstrations:
    """Convert episodes of indices into ``nodes`` to labeled trips without actions."""
    return replace(
        demos,
        actions=np.full(demos.states.size, NO_ACTION),
        terminated=np.zeros(len(demos), bool),
        tasks=np.array(
            [nodes[destination] for destination in demos.states[demos.last_rows].tolist()], dtype=object
        ),
        state_labels=nodes if isinstance(nodes, tuple | TypedLabels) else None,
        action_labels=None,
        decoder=None,
    )


def locate_trips(
    graph: Graph, node_names: Sequence[str], trips: Demonstrations
) -> tuple[np.ndarray, np.ndarray]:
    """Return the node of each row and the link of each transition. Raise if one does not exist."""
    trips = decode_derived(trips)
    codes, texts = labels.decode_labels(trips.states, trips.state_labels)
    nodes = find_node_indices(node_names, texts)[codes]
    transition_rows = trips.transition_rows
    if (nodes < 0).any():
        row = int(nodes.argmin())
        raise ValueError(
            f"{trips.describe_row(row)}: the trip leaves the network, "
            f"which has no state {texts[codes[row]]!r}."
        )
    links = graph.find_links(nodes[transition_rows], nodes[transition_rows + 1])
    if (links < 0).any():
        row = transition_rows[links.argmin()] + 1
        tail = texts[codes[row - 1]]
        head = texts[codes[row]]
        advice = "; list a state once for each visit" if tail == head else ""
        raise ValueError(
            f"{trips.describe_row(row)}: the trip leaves the network, "
            f"which has no link from {tail} to {head}{advice}."
        )
    return nodes, links
