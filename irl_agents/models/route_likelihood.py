"""The recursive logit likelihood of trips, computed without building an MDP for each destination."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from irl_agents.io.episodes import NO_ACTION
from irl_agents.likelihood.base import ChoiceProbabilities, Likelihood, TerminalFeatures
from irl_agents.likelihood.choice_sets import NO_CHOICE, ChoiceSets
from irl_agents.likelihood.feasibility import find_bounded_weights
from irl_agents.likelihood.feature_scales import MAX_SAMPLE_SIZE, compute_ranges
from irl_agents.likelihood.terms import WEIGHTS, ChoiceTerm
from irl_agents.models.links import Links
from irl_agents.optimize.newton import iterate_newton
from irl_agents.optimize.objective import Curvature, Evaluation, Objective, ParameterBlock
from irl_agents.priors.defaults import NORMAL_SCALE, create_normal_prior
from irl_agents.solvers.recursive_logit import ODPairs, RecursiveLogit
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs.mdp import TabularMDP

STOP = -1
INITIAL_COSTS = (3.0, 10.0, 30.0)  # nats per link, tried in turn where the soft values are unbounded
PILOT_STRIDE = 12  # the pilot fit uses one destination in this many
DIFFERENCE_STEP = 1e-6  # in scaled weights


class RouteLikelihood(Likelihood):
    """The likelihood of the link choices of trips. It equals the likelihood of their tasks' MDPs.

    The options at a node are the links from which the destination is reachable, and stopping if the node is
    the destination.

    Args:
        links: The network.
        row_nodes: Shape (N,), the node of each row of the trips.
        row_destinations: Shape (N,), the destination of each row.
        row_actions: Shape (N,), the action of each row.
        action_count: The number of actions. The last one is stopping.
        create_mdp: Returns the MDP of the links in a mask, for finding weights with bounded values.

    Attributes:
        links: Only the links that some trip could have used.
        option_links: Shape (C,), each option's link, or ``STOP``.
        od_pairs: The origin and destination of the remainder of the trip after each option.
    """

    episodic = True

    def __init__(
        self,
        links: Links,
        row_nodes: np.ndarray,
        row_destinations: np.ndarray,
        row_actions: np.ndarray,
        action_count: int,
        create_mdp: Callable[[np.ndarray], TabularMDP],
    ) -> None:
        # Each distinct pair of destination and node is one choice set.
        rows = np.flatnonzero(row_actions != NO_ACTION)
        keys = row_destinations[rows].astype(np.int64) * links.n_nodes + row_nodes[rows]
        keys, set_indices = np.unique(keys, return_inverse=True)
        destinations, nodes = np.array(np.divmod(keys, links.n_nodes), np.int32)
        used_mask = links.find_usable_links(nodes, destinations)
        self.links = links.select_links(used_mask)
        self.features = self.links.features
        self._create_mdp = partial(create_mdp, used_mask)

        # Enumerate the options of all choice sets: the outgoing links, and then stopping.
        set_sizes = np.diff(links.link_offsets)[nodes] + (nodes == destinations)
        set_ends = set_sizes.cumsum()
        option_sets = np.repeat(np.arange(nodes.size, dtype=np.int32), set_sizes)
        actions = np.arange(option_sets.size) - (set_ends - set_sizes)[option_sets]
        option_links = links.link_offsets[nodes][option_sets] + actions
        option_links[set_ends[nodes == destinations] - 1] = STOP
        stop_action = action_count - 1
        actions[option_links == STOP] = stop_action
        next_nodes = np.where(option_links == STOP, destinations[option_sets], links.heads[option_links])
        valid_mask = links.find_connected_pairs(next_nodes, destinations[option_sets])

        stop_mask = row_actions[rows] == stop_action
        options = np.where(
            stop_mask, set_ends[set_indices] - 1, (set_ends - set_sizes)[set_indices] + row_actions[rows]
        )
        chosen = np.full(row_actions.size, NO_CHOICE)
        chosen[rows] = (valid_mask.cumsum() - 1)[options]
        self.choice_sets = ChoiceSets(np.append(0, np.bincount(option_sets[valid_mask]).cumsum()), chosen)
        self.option_links = np.append(used_mask.cumsum() - 1, STOP).astype(np.int32)[option_links[valid_mask]]
        self.od_pairs = ODPairs(self.links, next_nodes[valid_mask], destinations[option_sets[valid_mask]])
        self._option_actions = actions[valid_mask].astype(np.min_scalar_type(stop_action))
        self._action_count = action_count
        self._rows = row_nodes, row_destinations, row_actions
        self._create_subset = partial(
            RouteLikelihood, links, action_count=action_count, create_mdp=create_mdp
        )

    def tabulate_by_row(self, values: np.ndarray) -> np.ndarray:
        """Arrange the options' ``values`` (C,) by row of the demonstrations and action, as (N, A)."""
        set_indices = self.choice_sets.set_indices
        set_values = np.zeros((set_indices[-1] + 1, self._action_count), values.dtype)
        set_values[set_indices, self._option_actions] = values
        return set_values[set_indices[self.choice_sets.chosen]]

    def gather_links(self, values: np.ndarray) -> np.ndarray:
        """Return the entry of the links' ``values`` for each option, or 0 for stopping."""
        return np.append(values, 0)[self.option_links]

    def sum_by_link(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.option_links + 1, values, len(self.features) + 1)[1:]

    @cached_property
    def _padded_features(self) -> np.ndarray:
        return np.pad(self.features, ((0, 1), (0, 0)))  # the last row is that of STOP

    @cached_property
    def feature_differences(self) -> sparse.csr_array:
        features = self._padded_features
        stride = self.option_links.size * features.shape[1] // MAX_SAMPLE_SIZE + 1
        modal_links = self.option_links[self.choice_sets.find_modal_options()[::stride]]
        return sparse.csr_array(features[self.option_links[::stride]] - features[modal_links])

    @cached_property
    def feature_extremes(self) -> np.ndarray:
        return np.array([self._padded_features.min(axis=0), self._padded_features.max(axis=0)])

    def find_terminal_features(self, row_weights: np.ndarray) -> TerminalFeatures:
        return TerminalFeatures.create_empty(self.features.shape[1])

    def compute_shift_weights(self) -> np.ndarray:
        return np.zeros(self.features.shape[1])  # stopping has reward 0, which fixes the values' origin

    def sum_absolute_features(self, counts: np.ndarray) -> np.ndarray:
        return self.sum_by_link(counts) @ np.abs(self.features)

    def solve(self, weights: np.ndarray) -> "RouteProbabilities | None":
        rewards = self.features @ weights
        try:
            logit = RecursiveLogit(self.links, rewards)
            q_values = self.gather_links(rewards)
            q_values += np.where(self.option_links == STOP, 0, logit.compute_values(self.od_pairs))
        except UnboundedError:
            return None
        starts = self.choice_sets.bounds[:-1]
        sizes = np.diff(self.choice_sets.bounds)
        q_values -= np.maximum.reduceat(q_values, starts).repeat(sizes)
        q_values -= np.log(np.add.reduceat(np.exp(q_values), starts)).repeat(sizes)
        solution = RouteProbabilities(self, weights, q_values)
        solution.logit = logit
        return solution

    def solve_feasible(self, weights: np.ndarray, free_mask: np.ndarray) -> "RouteProbabilities":
        """Solve at feasible weights. Try one-signed features as costs before the slower linear program."""
        signs = (self.features >= 0).all(axis=0).astype(float) - (self.features <= 0).all(axis=0)
        costs = signs * free_mask / compute_ranges(self.feature_extremes)
        costs /= np.abs(self.features @ costs).sum() / max(len(self.features), 1) or 1
        for cost in (0, *INITIAL_COSTS):
            if solution := self.solve(weights - cost * costs):
                return solution
        if solution := self.solve(find_bounded_weights([self._create_mdp()], weights, free_mask)):
            return solution
        raise UnboundedError(
            "No weights on these features give every cycle of the network a negative mean reward plus "
            "entropy, so trips would never end. Add a column of ones (a cost per link) to the links."
        )

    def find_initial_solution(self, weights: np.ndarray, free_mask: np.ndarray) -> "RouteProbabilities":
        """Fit a sample of the destinations first, as the cost of a solve is proportional to their number."""
        _, row_destinations, row_actions = self._rows
        sample = np.unique(row_destinations[row_actions != NO_ACTION])[::PILOT_STRIDE]
        if sample.size >= PILOT_STRIDE:
            pilot = self._create_subset(*(rows[np.isin(row_destinations, sample)] for rows in self._rows))
            scales = pilot.feature_scales
            block = ParameterBlock(create_normal_prior((scales / NORMAL_SCALE) ** 2), 1 / scales, free_mask)
            objective = Objective(
                [ChoiceTerm(pilot, np.ones(pilot.choice_sets.chosen.size))], {WEIGHTS: block}
            )
            if start := objective.evaluate(
                {WEIGHTS: pilot.find_initial_solution(weights, free_mask).weights}
            ):
                *_, last_iterate = iterate_newton(start, tolerance=1, damping=1)
                if solution := self.solve(last_iterate.point.parameters[WEIGHTS]):
                    return solution
        return self.solve_feasible(weights, free_mask)


class RouteProbabilities(ChoiceProbabilities):
    """The option probabilities of a ``RouteLikelihood`` at one weight vector."""

    likelihood: RouteLikelihood

    @cached_property
    def logit(self) -> RecursiveLogit:
        return RecursiveLogit(self.likelihood.links, self.likelihood.features @ self.weights)

    def solve_nearby(self, weights: np.ndarray) -> "RouteProbabilities | None":
        return self.likelihood.solve(weights)

    def copy_without_caches(self) -> "RouteProbabilities":
        return RouteProbabilities(self.likelihood, self.weights, self.log_probabilities)

    def compute_scores(self) -> np.ndarray:
        return self.compute_moments(np.zeros(self.probabilities.size))[0]

    def compute_moments(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores (C, K), and the Hessians of the Q-values summed with ``coefficients`` (C,)."""
        likelihood = self.likelihood
        stop_mask = likelihood.option_links == STOP
        q_jacobian, hessian = self.logit.compute_moments(
            likelihood.od_pairs, likelihood.features, coefficients * ~stop_mask
        )
        q_jacobian[stop_mask] = 0
        for column, feature in zip(q_jacobian.T, likelihood.features.T, strict=True):  # saves memory
            column += likelihood.gather_links(feature)
        return self.choice_sets.center_within_sets(q_jacobian, self.probabilities), hessian

    def sum_log_probabilities(self, counts: np.ndarray, offsets: np.ndarray | None = None) -> Evaluation:
        return RouteEvaluation(self, counts, offsets)


class RouteEvaluation(Evaluation):
    """The log-likelihood of option counts, with its gradient and curvature."""

    def __init__(self, solution: RouteProbabilities, counts: np.ndarray, offsets: np.ndarray | None) -> None:
        self._solution = solution
        self._counts = counts
        self._offsets = 0 if offsets is None else offsets
        self._expected_counts = solution.compute_expected_counts(counts)
        self.value = float(counts @ solution.log_probabilities)

    @cached_property
    def gradient(self) -> np.ndarray:
        likelihood = self._solution.likelihood
        residuals = (self._counts - self._expected_counts) * (likelihood.option_links != STOP)
        flows = likelihood.sum_by_link(residuals) + self._solution.logit.compute_flows(
            likelihood.od_pairs, residuals
        )
        return flows @ likelihood.features

    @property
    def curvature_cost(self) -> float:
        return self._solution.weights.size / 2

    def compute_curvature(self) -> Curvature:
        scores, q_hessian = self._solution.compute_moments(self._counts - self._expected_counts)
        negative_hessian = (scores.T * self._expected_counts) @ scores - q_hessian
        eigenvalues, eigenvectors = np.linalg.eigh(negative_hessian)
        semidefinite = negative_hessian - (eigenvectors * eigenvalues.clip(max=0)) @ eigenvectors.T
        return Curvature(negative_hessian - (scores.T * self._offsets) @ scores, semidefinite)

    def multiply_curvature(self, vector: np.ndarray) -> np.ndarray:
        """Approximate the product by a finite difference of the gradient, where values are bounded."""
        solution = self._solution
        step = DIFFERENCE_STEP / (np.abs(vector * solution.likelihood.feature_scales).max() or 1)
        for signed_step in (step, -step):
            if perturbed_solution := solution.solve_nearby(solution.weights + signed_step * vector):
                return (
                    self.gradient - perturbed_solution.sum_log_probabilities(self._counts).gradient
                ) / signed_step
        return np.zeros(vector.size)
