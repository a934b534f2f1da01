"""Link flows and routes that a fitted population produces on a route network."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.rollout import simulate_episodes
from irl_agents.inference.estimation import parse_weights
from irl_agents.models.links import Links
from irl_agents.models.route_states import convert_to_trips
from irl_agents.models.routes import RouteNetwork
from irl_agents.models.task_states import TaskStates
from irl_agents.results.fit import Fit
from irl_agents.results.population import Population, PopulationChain
from irl_agents.solvers.recursive_logit import ODPairs, RecursiveLogit
from irl_envs.limits import check_limit
from irl_envs.sampling import Seed

if TYPE_CHECKING:
    import pandas as pd

    from irl_agents.io.table import ColumnNames, Source

FitOrWeights = Fit | Mapping[str, float] | Mapping[int, float] | ArrayLike
MIN_LINK_COST = 1e-300  # a sparse graph would treat a cost of 0 as a missing link
STEPS_PER_ROUND = 128  # trips are simulated in rounds, because their lengths are not known in advance


class Route(NamedTuple):
    """The ``states`` of a route, and the ``probability`` that a trip follows exactly these."""

    states: list[Hashable]
    probability: float


def is_recursive_logit(population: Population) -> bool:
    """Return whether there are no switches or lapses, so all destinations can share a factorization."""
    return population.switching is None and not population.lapse_rates.any()


class TrafficAssignment:
    """The assignment of a network's demand to its links. Only links that a trip can use are solved."""

    def __init__(self, network: RouteNetwork) -> None:
        links = network.links
        connected_mask = links.find_connected_pairs(network.origins, network.destinations)
        if not connected_mask.all():
            pair = connected_mask.argmin()
            origin = links.nodes[int(network.origins[pair])]
            destination = links.nodes[int(network.destinations[pair])]
            raise ValueError(f"There is no route from {origin} to {destination}.")
        self._used_mask = links.find_usable_links(network.origins, network.destinations)
        self._network = network.select_links(self._used_mask)
        self._links = self._network.links
        self._od_pairs = ODPairs(self._links, network.origins, network.destinations)

    def assign_trips(self, population: Population) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected flows (links,), and the trips' total reward and total soft value (2,)."""
        links = self._links
        demand = self._network.demand
        flows = np.zeros(links.tails.size)
        values = np.zeros(2)
        if is_recursive_logit(population):
            for weights, fraction in zip(population.weights, population.mixing_weights, strict=True):
                logit = RecursiveLogit(links, links.features @ weights)
                component_flows = fraction * logit.compute_flows(self._od_pairs, demand)
                flows += component_flows
                values += (
                    component_flows @ logit.rewards,
                    fraction * demand @ logit.compute_values(self._od_pairs),
                )
        else:
            actions = np.arange(links.tails.size) - links.link_offsets[links.tails]
            for trip_mask, chain in self._iterate_chains(population):
                prediction = chain.predict(population)
                flows += demand[trip_mask].sum() * prediction.visits[links.tails, actions]
                values += demand[trip_mask].sum() * prediction.values
        all_flows = np.zeros(self._used_mask.size)
        all_flows[self._used_mask] = flows
        return all_flows, values

    def sample_trips(self, population: Population, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the nodes of one route for each origin-destination pair."""
        network = self._network
        links = self._links
        components = rng.choice(len(population.weights), network.origins.size, p=population.mixing_weights)
        routes: dict[int, np.ndarray] = {}
        if is_recursive_logit(population):
            for component in np.unique(components):
                trips = np.flatnonzero(components == component)
                od_pairs = ODPairs(links, network.origins[trips], network.destinations[trips])
                logit = RecursiveLogit(links, links.features @ population.weights[component])
                routes.update(zip(trips.tolist(), logit.sample_walks(od_pairs, rng), strict=True))
        else:
            for trip_mask, chain in self._iterate_chains(population):
                origins = chain.states.searchsorted(network.origins[trip_mask])
                starts = components[trip_mask] * chain.states.size + origins
                sampled = _simulate_until_terminal(chain, chain.compute_policy(population), starts, rng)
                routes.update(zip(np.flatnonzero(trip_mask).tolist(), sampled, strict=True))
        return [routes[trip] for trip in range(len(routes))]

    def find_most_probable_route(self, population: Population) -> tuple[list[int], float]:
        """Return the nodes and the probability of the best of the rewards' most probable routes.

        The demand must be a single pair.
        """
        from scipy.sparse.csgraph import dijkstra

        links = self._links
        origin = int(self._network.origins[0])
        destination = int(self._network.destinations[0])
        log_probabilities = np.array(
            [
                _compute_link_log_probabilities(links, destination, weights, lapse_rate)
                for weights, lapse_rate in zip(population.weights, population.lapse_rates, strict=True)
            ]
        )
        matrices = np.eye(len(population.weights))[None]
        matrix_indices = np.zeros(links.n_nodes, int)
        if population.switching:
            matrices = population.switching.matrices
            matrix_indices = population.switching.index_matrices(self._get_state_names(destination))
        candidates = []
        for costs in np.maximum(-log_probabilities[:, :-1], MIN_LINK_COST):
            graph = sparse.csr_matrix(links.build_matrix(costs))
            predecessors = dijkstra(graph, indices=origin, return_predecessors=True)[1]
            route = [destination]
            while route[0] != origin:
                route.insert(0, int(predecessors[route[0]]))
            forward = population.mixing_weights  # the forward algorithm, over the active reward
            for link in links.find_links(np.array(route[:-1], int), np.array(route[1:], int)):
                forward = (
                    forward * np.exp(log_probabilities[:, link]) @ matrices[matrix_indices[links.heads[link]]]
                )
            candidates.append((route, float(forward @ np.exp(log_probabilities[:, -1]))))
        return max(candidates, key=lambda candidate: candidate[1])

    def _iterate_chains(self, population: Population) -> Iterator[tuple[np.ndarray, PopulationChain]]:
        """For each destination with demand, yield a mask of its pairs and the chain of its trips."""
        network = self._network
        for destination in np.unique(network.destinations[network.demand > 0]).tolist():
            trip_mask = network.destinations == destination
            mdp = network.create_destination_mdp(destination)
            departures = np.bincount(network.origins[trip_mask], network.demand[trip_mask], mdp.n_states)
            initial = departures / departures.sum()
            yield trip_mask, PopulationChain(population, mdp, initial, self._get_state_names(destination))

    def _get_state_names(self, destination: int) -> TaskStates:
        """Return the names that the states of this destination's task have in a fit."""
        names = self._network.state_names
        return TaskStates((names.nodes[destination],), names.states[:1], names.actions[:1], True)


def _simulate_until_terminal(
    chain: PopulationChain, policy: np.ndarray, starts: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the non-terminal states of an episode from each of the joint states ``starts``."""
    rounds = [starts[:, None]]
    current_states = starts
    while not chain.joint_mdp.terminal[current_states].all():
        check_limit("The sample", starts.size * STEPS_PER_ROUND * len(rounds), "steps")
        states = simulate_episodes(chain.joint_mdp, policy, current_states, STEPS_PER_ROUND, rng)[0]
        current_states = states[np.arange(starts.size), (states >= 0).sum(axis=1) - 1]
        rounds.append(states[:, 1:])
    return [chain.states[row[row >= 0][:-1] % chain.states.size] for row in np.hstack(rounds)]


def _compute_link_log_probabilities(
    links: Links, destination: int, weights: np.ndarray, lapse_rate: float
) -> np.ndarray:
    """Return the log-probability of each link at its tail, and then of stopping at ``destination``."""
    logit = RecursiveLogit(links, links.features @ weights)
    nodes = np.union1d(links.tails, [destination])
    values = np.zeros(links.n_nodes)
    values[nodes] = logit.compute_values(ODPairs(links, nodes, np.full(nodes.size, destination)))
    tails = np.append(links.tails, destination)
    log_probabilities = np.append(logit.rewards + values[links.heads], 0) - values[tails]
    if not lapse_rate:
        return log_probabilities
    return np.log((1 - lapse_rate) * np.exp(log_probabilities) + lapse_rate / np.bincount(tails)[tails])


def link_flows(
    network: RouteNetwork,
    fit: FitOrWeights,
    demand: "Source | None" = None,
    *,
    columns: "ColumnNames | None" = None,
    encoding: str | None = None,
) -> "pd.DataFrame":
    """Predict the number of trips on each link.

    The flows are the expected link counts of the recursive logit model (Fosgerau, Frejinger and Karlström
    2013).

    Args:
        network: The result of ``route_network``.
        fit: A fit with the network's features, or weights (K,) for them. Flows are averaged over rewards.
        demand: A file or DataFrame ``origin,destination[,trips]``. The default is the network's own trips.
        columns: The column names in ``demand``, as in ``model_from_tables``.
        encoding: The encoding of ``demand``.

    Returns:
        A table with the columns ``state``, ``next_state`` and ``flow``.

    Raises:
        ValueError: If a weight is missing, or a trip cannot reach its destination.

    Example:
        >>> import pandas as pd
        >>> from irl_agents import link_flows, route_network
        >>> links = pd.DataFrame({"state": list("aab"), "next_state": list("bcc"), "km": [1.0, 2.0, 1.0]})
        >>> network = route_network(links, [["a", "c"]] * 10)
        >>> link_flows(network, {"km": -1.0})["flow"].round(3).tolist()
        [5.0, 5.0, 5.0]
    """
    population = _parse_population(network, fit)
    flows = TrafficAssignment(replace_demand(network, demand, columns, encoding)).assign_trips(population)[0]
    return network.links.table().iloc[:, :2].assign(flow=flows)


def sample_routes(
    network: RouteNetwork,
    fit: FitOrWeights,
    demand: "Source | None" = None,
    *,
    seed: Seed = 0,
    columns: "ColumnNames | None" = None,
    encoding: str | None = None,
) -> Demonstrations:
    """Sample a route for each trip of the demand from the recursive logit model.

    Args:
        network: The result of ``route_network``.
        fit: A fit with the network's features, or weights (K,) for them. Each trip draws its own reward.
        demand: A file or DataFrame ``origin,destination[,trips]``. The default is the network's own trips.
        seed: The seed of the random numbers.
        columns: The column names in ``demand``, as in ``model_from_tables``.
        encoding: The encoding of ``demand``.

    Returns:
        One episode for each trip, in the order of the demand.

    Raises:
        ValueError: As ``link_flows`` does, or if a number of trips is not an integer.
    """
    population = _parse_population(network, fit)
    network = replace_demand(network, demand, columns, encoding)
    if (network.demand % 1).any() or not network.demand.any():
        raise ValueError("The trip counts in demand must be integers, and at least one must be positive.")
    check_limit("The sample", int(network.demand.sum()), "steps")
    origins, destinations = np.repeat(
        [network.origins, network.destinations], network.demand.astype(int), axis=1
    )
    assignment = TrafficAssignment(RouteNetwork(network.links, origins, destinations, np.ones(origins.size)))
    routes = assignment.sample_trips(population, np.random.default_rng(seed))
    states = np.concatenate(routes)
    offsets = np.cumsum([0, *map(len, routes)])
    return convert_to_trips(Demonstrations.from_flat(states, states, offsets), network.links.nodes)


def likeliest_route(network: RouteNetwork, fit: FitOrWeights, origin: object, destination: object) -> Route:
    """Find the most probable route between two nodes.

    The search is Dijkstra's algorithm on the negative log-probabilities of the links. With several rewards,
    the candidates are the most probable routes of each.

    Args:
        network: The result of ``route_network``.
        fit: A fit with the network's features, or weights (K,) for them.
        origin: The first node.
        destination: The last node.

    Returns:
        The route's ``states``, and its ``probability`` in the whole population.

    Raises:
        ValueError: If a node is unknown, or no route exists.
    """
    population = _parse_population(network, fit)
    origins, destinations = network.links.find_nodes("The state", [origin, destination])[:, None]
    assignment = TrafficAssignment(RouteNetwork(network.links, origins, destinations, np.ones(1)))
    route, probability = assignment.find_most_probable_route(population)
    return Route(network.links.get_node_ids(np.array(route)).tolist(), probability)


def replace_demand(
    network: RouteNetwork,
    demand: "Source | None",
    columns: "ColumnNames | None" = None,
    encoding: str | None = None,
) -> RouteNetwork:
    """Return ``network`` with the pairs of ``demand`` that have trips, or unchanged if ``demand`` is None."""
    if demand is None:
        return network
    from irl_agents.models.network_tables import read_demand  # pandas is a slow import

    origins, destinations, trips = read_demand(network.links, demand, columns, encoding)
    kept_mask = (trips > 0) | (not trips.any())
    return RouteNetwork(network.links, origins[kept_mask], destinations[kept_mask], trips[kept_mask])


def _parse_population(network: RouteNetwork, fit: FitOrWeights) -> Population:
    if not isinstance(network, RouteNetwork):
        raise TypeError(f"network must be a result of route_network, not {type(network).__name__}.")
    if isinstance(fit, Fit):
        population = fit.get_population()
        return replace(population, weights=population.weights[:, fit.match_features(network.feature_names)])
    weights = parse_weights("weights", fit, network.feature_names)
    if np.isnan(weights).any():
        raise ValueError(
            f"fit has no weight for the feature {network.feature_names[int(np.isnan(weights).argmax())]!r}."
        )
    return Population(weights[None])
