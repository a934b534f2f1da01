"""The two models of a counterfactual, with the same episodes or trips in both."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from irl_agents.evaluation.predicted_statistics import RouteStatistics, Statistics, TabularStatistics
from irl_agents.models.protocol import ChoiceModel
from irl_agents.models.routes import RouteNetwork
from irl_agents.models.table_names import find_node_indices
from irl_agents.models.transition_estimation import has_sampling_error, sample_transitions
from irl_agents.results.population import Population, match_states
from irl_envs.checks import SUM_TOLERANCE
from irl_envs.mdp import TabularMDP

StatisticsPair: TypeAlias = tuple[Statistics, Statistics]


class RouteScenarios:
    """Both networks, with the trips of ``before`` that ``after`` still allows.

    Attributes:
        networks: The networks before and after the change.
        statistics: The statistics of each network.
        notes: Notes to attach to the result.
    """

    def __init__(self, before: RouteNetwork, after: RouteNetwork) -> None:
        nodes = find_node_indices(after.links.nodes, before.links.nodes)
        origins = nodes[before.origins]
        destinations = nodes[before.destinations]
        kept_mask = (
            (origins >= 0) & (destinations >= 0) & after.links.find_connected_pairs(origins, destinations)
        )
        trips = before.demand[kept_mask]
        if not trips.any():
            raise ValueError("After this change, no trip can reach its destination.")
        self.networks = (
            RouteNetwork(before.links, before.origins[kept_mask], before.destinations[kept_mask], trips),
            RouteNetwork(after.links, origins[kept_mask], destinations[kept_mask], trips),
        )
        self.statistics: StatisticsPair = RouteStatistics(self.networks[0]), RouteStatistics(self.networks[1])
        self.notes = []
        excluded_count = before.demand[~kept_mask].sum()
        if excluded_count:
            self.notes.append(
                f"{excluded_count:,g} of {before.demand.sum():,g} trips can no longer be made, and are "
                "excluded before and after the change."
            )

    def sample_statistics(self, rng: np.random.Generator) -> StatisticsPair:
        """Return ``statistics``, because the dynamics of a network have no sampling error."""
        return self.statistics


class TabularScenarios:
    """Both tabular models, for episodes that start in ``before`` with the distribution ``initial``.

    The attributes are those of ``RouteScenarios``.
    """

    networks = None

    def __init__(
        self, population: Population, before: ChoiceModel, after: ChoiceModel, initial: np.ndarray
    ) -> None:
        self._population = population
        self._before = before
        self._after = after
        self._initial_before, self._initial_after, self.notes = _match_initial_states(before, after, initial)
        self._is_estimated = any(
            map(has_sampling_error, (*before.get_defining_mdps(), *after.get_defining_mdps()))
        )
        self.statistics = self._create_statistics(before.mdp, after.mdp)

    def sample_statistics(self, rng: np.random.Generator) -> StatisticsPair:
        """Return the statistics under one draw of the estimated dynamics.

        A row of transition probabilities that the change does not affect has the same draw in both models.
        """
        if not self._is_estimated:
            return self.statistics
        draws = {name: sample_transitions(self._before.get_mdp(name), rng) for name in self._before.mdp_names}

        def sample_changed_mdp(name: str, mdp: TabularMDP) -> TabularMDP:
            transitions = sample_transitions(mdp, rng)
            if name in draws:
                shared_mask = _find_equal_rows(self._before.get_mdp(name), mdp)
                if shared_mask.any():
                    selector = sparse.diags_array(shared_mask.astype(float))
                    transitions = transitions - selector @ transitions + selector @ draws[name]
            return mdp.replace(transitions=transitions)

        before = self._before.map_mdps(lambda name, mdp: mdp.replace(transitions=draws[name]))
        after = before if self._after is self._before else self._after.map_mdps(sample_changed_mdp)
        return self._create_statistics(before.mdp, after.mdp)

    def _create_statistics(self, before: TabularMDP, after: TabularMDP) -> StatisticsPair:
        return (
            TabularStatistics(self._population, before, self._initial_before),
            TabularStatistics(self._population, after, self._initial_after),
        )


def _find_equal_rows(first: TabularMDP, second: TabularMDP) -> np.ndarray:
    """Return a mask (S * A,) of the pairs of ``second`` that have the same transitions in ``first``."""
    if first.transitions.shape != second.transitions.shape or first.state_names != second.state_names:
        return np.zeros(second.valid_pair_mask.size, bool)
    return abs(first.transitions - second.transitions).sum(axis=1) < SUM_TOLERANCE


def _match_initial_states(
    before: ChoiceModel, after: ChoiceModel, initial: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the initial distribution in each model, and notes on how they differ from ``initial``.

    An MDP of ``after`` keeps its own distribution only if it was given one that is not that of ``before``.
    """
    observed_parts = before.split(initial)
    retained_parts = {name: np.zeros(part.size) for name, part in observed_parts.items()}
    matched_parts = {name: np.zeros(after.get_mdp(name).n_states) for name in after.mdp_names}
    notes = set()
    changed_note = "The changed model has its own initial distribution, which applies after the change."
    for name in observed_parts.keys() & matched_parts.keys():
        source = before.get_mdp(name)
        target = after.get_mdp(name)
        states = np.flatnonzero(observed_parts[name] + source.initial)
        target_states = match_states(states, source.state_names, target.state_names)
        states = states[target_states >= 0]
        target_states = target_states[target_states >= 0]
        source_initial = np.bincount(target_states, source.initial[states], target.n_states)
        if target.has_default_initial or np.abs(source_initial - target.initial).sum() < SUM_TOLERANCE:
            retained_parts[name][states] = observed_parts[name][states]
            matched_parts[name][target_states] = observed_parts[name][states]
        else:
            retained_parts[name] = observed_parts[name]
            matched_parts[name] = observed_parts[name].sum() * target.initial
            notes.add(changed_note)
    kept_initial = before.join_arrays(list(retained_parts.values()))
    fraction = kept_initial.sum()
    if not fraction:
        return initial, after.mdp.initial, [changed_note]
    if fraction < 1 - SUM_TOLERANCE:
        notes.add(
            f"{1 - fraction:.1%} of the episodes start in a state or task that the changed model lacks, and "
            "are excluded before and after the change."
        )
    return kept_initial / fraction, after.join_arrays(list(matched_parts.values())) / fraction, sorted(notes)
