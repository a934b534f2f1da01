"""The statistics of a population's behavior in one model, which a counterfactual compares."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pandas as pd

from irl_agents.models.links import Links
from irl_agents.models.routes import RouteNetwork
from irl_agents.results.population import Population, PopulationChain
from irl_agents.results.routes import TrafficAssignment
from irl_envs.local_actions import get_action_set
from irl_envs.mdp import TabularMDP


class Statistics(ABC):
    """A function from the parameters of a population to a vector of statistics.

    Attributes:
        per_episode: Whether visits and features are totals of an episode. Otherwise they are long-run means.
    """

    per_episode = True

    @abstractmethod
    def compute_statistics(self, population: Population) -> np.ndarray:
        """Return the statistics, in the order of ``create_index``."""

    def create_index(self) -> pd.MultiIndex:
        """Return the quantity and the name of each statistic."""
        action_names, feature_names, state_names = self._get_names()
        names = {
            "action": action_names,
            "value": ["reward", "with choice"],
            "feature": feature_names,
            "visits": state_names,
        }
        return pd.MultiIndex.from_tuples(
            [(quantity, name) for quantity, labels in names.items() for name in labels],
            names=["quantity", "name"],
        )

    @abstractmethod
    def _get_names(self) -> tuple[Sequence[str], Sequence[str], Sequence[str]]:
        """Return the names of the actions, the features and the states."""


class TabularStatistics(Statistics):
    """The statistics of episodes in ``mdp`` whose first state has the distribution ``initial`` (S,)."""

    def __init__(self, population: Population, mdp: TabularMDP, initial: np.ndarray) -> None:
        self._chain = PopulationChain(population, mdp, initial)
        self.per_episode = bool(self._chain.submodel.terminal.any())

    def compute_statistics(self, population: Population) -> np.ndarray:
        mdp = self._chain.mdp
        prediction = self._chain.predict(population)
        fractions = prediction.visits / (prediction.visits.sum() or 1)
        if self.per_episode:
            arrivals = mdp.terminal * (self._chain.initial + prediction.visits.ravel() @ mdp.transitions)
            recurrent_visits = prediction.recurrent_visits
            visits = np.where(recurrent_visits.any(axis=1), np.inf, prediction.visits.sum(axis=1) + arrivals)
            recurrent_features = mdp.feature_map.sum_features(recurrent_visits)
            totals = mdp.feature_map.sum_features(prediction.visits)
            features = np.where(recurrent_features, np.copysign(np.inf, recurrent_features), totals)
        else:
            visits = fractions.sum(axis=1)
            features = mdp.feature_map.sum_features(fractions)
        action_fractions = get_action_set(mdp.action_names).sum_by_label(fractions)
        return np.concatenate([action_fractions, prediction.values, features, visits])

    def _get_names(self) -> tuple[Sequence[str], Sequence[str], Sequence[str]]:
        mdp = self._chain.mdp
        return get_action_set(mdp.action_names).labels, mdp.feature_names, mdp.state_names


class RouteStatistics(Statistics):
    """The statistics of a network's trips: totals for links and nodes, means for features and values."""

    def __init__(self, network: RouteNetwork) -> None:
        self._network = network
        self._assignment = TrafficAssignment(network)

    def compute_statistics(self, population: Population) -> np.ndarray:
        network = self._network
        links = network.links
        flows, values = self._assignment.assign_trips(population)
        trip_count = network.demand.sum()
        departures = np.bincount(network.origins, network.demand, links.n_nodes)
        visits = departures + np.bincount(links.heads, flows, links.n_nodes)
        return np.concatenate([flows, values / trip_count, flows @ links.features / trip_count, visits])

    def _get_names(self) -> tuple[Sequence[str], Sequence[str], Sequence[str]]:
        links = self._network.links
        return format_link_names(links), links.feature_names, links.nodes


def format_link_names(links: Links) -> list[str]:
    """Return a name such as ``"a > b"`` for each link."""
    nodes = list(links.nodes)
    return [
        f"{nodes[tail]} > {nodes[head]}"
        for tail, head in zip(links.tails.tolist(), links.heads.tolist(), strict=True)
    ]
