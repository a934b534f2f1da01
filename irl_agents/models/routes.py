"""Route choice models, with one task for each destination on a shared network."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import encode_derived, require_episodes
from irl_agents.io import labels
from irl_agents.models.links import Links
from irl_agents.models.protocol import ModelNames
from irl_agents.models.route_likelihood import RouteLikelihood
from irl_agents.models.route_states import RouteStates, convert_to_trips, locate_trips
from irl_agents.models.tasks import Tasks
from irl_agents.solvers.policies import Policy
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs.local_actions import LocalActions
from irl_envs.mdp import Model, TabularMDP

_IMMUTABLE_TASKS_MESSAGE = (
    "A route network does not support with_clock, with_memory or a discount. To model turns, use road "
    "segments as its states; to change its features, pass a modified network.links.table() to "
    "with_transitions."
)


class RouteNetwork(Tasks):
    """The result of ``route_network``. The MDP of a task is built only on request; fitting needs none.

    Attributes:
        links: The network. ``links.table()`` returns it as a DataFrame.
        origins: Shape (P,), the origin node of each origin-destination pair.
        destinations: Shape (P,), the destination node of each pair.
        demand: Shape (P,), the number of trips of each pair. By default each observed trip is one pair.
    """

    lists_states = False
    state_names: RouteStates

    def __init__(
        self, links: Links, origins: np.ndarray, destinations: np.ndarray, demand: np.ndarray
    ) -> None:
        self.links = links
        self.origins = origins
        self.destinations = destinations
        self.demand = demand
        self.feature_names = links.feature_names
        self.state_names = RouteStates(links.nodes, links.tails, links.heads, np.unique(destinations))

    @classmethod
    def from_trips(cls, links: Links, *datasets: Demonstrations) -> "RouteNetwork":
        endpoints = []
        for trips in datasets:
            require_episodes(trips)
            nodes, _ = locate_trips(links, links.nodes, trips)
            endpoints.append(nodes[[trips.offsets[:-1], trips.last_rows]])
        origins, destinations = np.hstack(endpoints)
        return cls(links, origins, destinations, np.ones(origins.size))

    @property
    def discount(self) -> float:
        return 1.0

    @cached_property
    def action_names(self) -> Sequence[str]:
        return self.state_names.actions[0]

    def convert_labels(self, demos: Demonstrations) -> Demonstrations:
        return encode_derived(self, demos, self._convert_trips)

    def decode(self, demos: Demonstrations) -> Demonstrations:
        demos = demos.where(self.locate_rows(demos)[0] < self.links.n_nodes)
        nodes = self.locate_rows(demos)[0]
        return convert_to_trips(replace(demos, states=nodes.astype(np.int64)), self.links.nodes)

    def locate_rows(self, demos: Demonstrations) -> tuple[np.ndarray, np.ndarray]:
        """Return the node (N,) and the destination (N,) of each row of encoded ``demos``."""
        task_indices, nodes = np.divmod(demos.states, self.links.n_nodes + 1)
        return nodes.astype(np.int32), self.state_names.destinations.astype(np.int32)[task_indices]

    def create_likelihood(self, demos: Demonstrations) -> RouteLikelihood:
        return RouteLikelihood(
            self.links,
            *self.locate_rows(demos),
            demos.actions,
            self.n_actions,
            self._create_subnetwork_mdp,
        )

    def predict(self, demos: Demonstrations, policy: Policy | None, weights: np.ndarray | None) -> np.ndarray:
        if policy is not None or weights is None:
            return super().predict(demos, policy, weights)
        likelihood = self.create_likelihood(demos)
        solution = likelihood.solve(weights)
        if solution is None:
            raise UnboundedError(
                "The soft values are unbounded at these weights: some trips would cycle forever."
            )
        return likelihood.tabulate_by_row(solution.probabilities)

    def get_action_mask(self, demos: Demonstrations) -> np.ndarray:
        likelihood = self.create_likelihood(demos)
        return likelihood.tabulate_by_row(np.ones(likelihood.option_links.size, bool))

    def extend_to_episodes(self, *datasets: Demonstrations) -> "RouteNetwork":
        return RouteNetwork.from_trips(self.links, *datasets)

    def get_sizes(self) -> dict[str, int]:
        return super().get_sizes() | {"states": self.links.n_nodes, "links": self.links.tails.size}

    def find_ignored_parts(
        self, names: ModelNames, weights: np.ndarray | None, reward: np.ndarray | None
    ) -> set[str]:
        """Return the fingerprint parts to ignore: a fit with only weights applies to any destinations."""
        state_names = names[0]
        if reward is None and isinstance(state_names, RouteStates) and state_names.nodes == self.links.nodes:
            return {"tasks", "states", "state_names"}
        return set()

    def get_defining_mdps(self) -> Iterable[TabularMDP]:
        return [self.create_destination_mdp(None)]

    def create_destination_mdp(self, destination: int | None) -> TabularMDP:
        """Return the MDP of trips to ``destination``. If it is None, a trip may stop at any node."""
        links = self.links
        names = self.state_names
        n_actions = self.n_actions
        all_nodes = np.arange(links.n_nodes)
        terminal_state = links.n_nodes
        n_states = links.n_nodes + 1
        if destination is None:
            stop_nodes = all_nodes
            connected_mask = np.ones(links.n_nodes, bool)
            origins = all_nodes
        else:
            stop_nodes = np.array([destination])
            connected_mask = links.find_connected_pairs(all_nodes, np.full_like(all_nodes, destination))
            origins = self.origins[self.destinations == destination]
        used_links = np.flatnonzero(connected_mask[links.heads])
        tails = links.tails[used_links]
        link_pairs = tails * n_actions + used_links - links.link_offsets[tails]
        pairs = np.append(link_pairs, (stop_nodes + 1) * n_actions - 1)
        next_states = np.append(links.heads[used_links], np.full(stop_nodes.size, terminal_state))
        successors = np.full(n_states * n_actions, -1)
        successors[pairs] = next_states
        features = np.zeros((n_states * n_actions, self.n_features))
        features[link_pairs] = links.features[used_links]
        return TabularMDP(
            sparse.csr_array((np.ones(pairs.size), (pairs, next_states)), shape=(successors.size, n_states)),
            discount=1,
            features=sparse.csr_array(features),
            initial=np.bincount(origins, minlength=n_states) / origins.size,
            terminal=np.append(~connected_mask, True),
            allowed=successors.reshape(-1, n_actions) >= 0,
            state_names=names.states[0],
            action_names=LocalActions(names.states[0], successors.reshape(-1, n_actions)),
            feature_names=self.feature_names,
        )

    def closing(self, state: object, next_state: object) -> "RouteNetwork":
        """Return the network with one link closed, for ``counterfactual``.

        Args:
            state: The node at which the link starts.
            next_state: The node at which the link ends.

        Returns:
            The network without that link, with the same demand.

        Raises:
            ValueError: If either node or the link does not exist.
        """
        tail, head = self.links.find_nodes("The state", [state, next_state])[:, None]
        link = self.links.find_links(tail, head)[0]
        if link < 0:
            raise ValueError(f"The network has no link from {state} to {next_state}.")
        return self.select_links(np.arange(self.links.tails.size) != link)

    def select_links(self, link_mask: np.ndarray) -> "RouteNetwork":
        """Return the network with only the links in ``link_mask``."""
        return RouteNetwork(self.links.select_links(link_mask), self.origins, self.destinations, self.demand)

    def map(self, change: Callable[[Model], Model]) -> NoReturn:
        raise ValueError(_IMMUTABLE_TASKS_MESSAGE)

    def map_mdps(self, change: Callable[[str, TabularMDP], TabularMDP]) -> NoReturn:
        raise ValueError(_IMMUTABLE_TASKS_MESSAGE)

    def replace(self, **changes: object) -> NoReturn:
        raise ValueError(_IMMUTABLE_TASKS_MESSAGE)

    def _create_subnetwork_mdp(self, link_mask: np.ndarray) -> TabularMDP:
        return self.select_links(link_mask).create_destination_mdp(None)

    def _validate_demonstrations(self, demos: Demonstrations) -> Demonstrations:
        """Convert the trips, which also verifies that each of their links exists."""
        return self.convert_labels(demos)

    def _convert_trips(self, trips: Demonstrations) -> Demonstrations:
        """Map lists of nodes to episodes of their destinations' tasks, which end with the stop action."""
        names = self.state_names
        nodes, link_indices = locate_trips(names.graph, names.nodes, trips)
        destinations = nodes[trips.last_rows]
        task_indices = np.searchsorted(names.destinations, destinations).clip(max=names.destinations.size - 1)
        unknown_rows = trips.last_rows[names.destinations[task_indices] != destinations]
        if unknown_rows.size:
            raise ValueError(
                f"{trips.describe_row(unknown_rows[0])}: the network has no task for the destination "
                f"{names.nodes[nodes[unknown_rows[0]]]}; include these trips in the call to route_network."
            )
        actions = np.full(nodes.size, self.n_actions - 1)
        actions[trips.transition_rows] = link_indices - names.graph.link_offsets[nodes[trips.transition_rows]]
        return replace(
            trips,
            states=names.offsets[task_indices][trips.episode_indices] + nodes,
            actions=actions,
            tasks=np.array(names.tasks, dtype=object)[task_indices],
            terminated=np.ones(len(trips), bool),
            done=np.zeros(len(trips), bool),
        )

    def __getitem__(self, name: object) -> TabularMDP:
        (task,) = labels.find_indices([labels.normalize_label(name)], self.state_names.tasks)
        if task < 0:
            raise KeyError(
                f"No trip ends at {name!r}; the destinations are {labels.format_truncated_list(list(self))}."
            )
        return self.create_destination_mdp(int(self.state_names.destinations[task]))

    def __repr__(self) -> str:
        return (
            f"RouteNetwork({self.links.n_nodes:,} states, {self.links.tails.size:,} links, "
            f"{len(self):,} destinations, {self.n_features} features)"
        )
