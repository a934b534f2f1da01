"""The likelihood of a soft-optimal demonstrator in one MDP (Ziebart, Bagnell and Dey 2010)."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.likelihood.base import ChoiceProbabilities, DynamicsError, Likelihood, TerminalFeatures
from irl_agents.likelihood.choice_sets import NO_CHOICE, ChoiceSets
from irl_agents.likelihood.estimated_dynamics import (
    SampleCounts,
    compute_gradient_covariance,
    compute_spurious_information,
)
from irl_agents.likelihood.feasibility import solve_feasible
from irl_agents.likelihood.feature_scales import compute_feature_differences
from irl_agents.likelihood.hessian_kernels import sum_outer_scores
from irl_agents.likelihood.reward_shift import compute_shift_weights
from irl_agents.likelihood.terminal_features import find_terminal_features
from irl_agents.optimize.objective import Curvature, Evaluation
from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.soft import SoftSolution, soft_solve
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs.features import compute_column_extremes
from irl_envs.mdp import TabularMDP

VALUE_TOLERANCE = 1e-9  # of the soft values
GRADIENT_ACCURACY = 1e-10  # relative residual of the linear solves
DIRECTION_ACCURACY = 1e-5  # the same, where the result is only a search direction
MAX_UNDISCOUNTED_ITERATIONS = 60  # values that need more are nearly unbounded
MAX_JACOBIAN_SIZE = 2**26  # floats
FLOPS_PER_NANOSECOND = 25
CALL_OVERHEAD_NANOSECONDS = 2e5


class SoftOptimalLikelihood(Likelihood):
    """The likelihood of the choices in one MDP. Option ``c`` is row ``pairs[c]`` of its transition matrix.

    Args:
        mdp: The model. It should have only states that the demonstrators could reach.
        demos: Demonstrations in its indices.
        episodic: Whether a choice can end an episode early. A fixed horizon does not count.
        sample_counts: The sample counts of the estimated transitions, or None if the transitions were given.
    """

    def __init__(
        self, mdp: TabularMDP, demos: Demonstrations, episodic: bool, sample_counts: SampleCounts | None
    ) -> None:
        self.mdp = mdp
        self.demos = demos
        self.episodic = episodic
        self.sample_counts = sample_counts
        rows = np.flatnonzero(demos.actions != NO_ACTION)
        visits = demos.states[rows]
        # In order of first visit, so that renumbering the states does not change any sum.
        first_visits = np.full(mdp.n_states, visits.size)
        first_visits[visits[::-1]] = np.arange(visits.size)[::-1]
        states = visits[np.sort(first_visits[first_visits < visits.size])]
        allowed_mask = mdp.allowed[states]
        self.pairs = (states[:, None] * mdp.n_actions + np.arange(mdp.n_actions))[allowed_mask]
        option_indices = np.empty(mdp.allowed.size, np.intp)
        option_indices[self.pairs] = np.arange(self.pairs.size)
        chosen = np.full(demos.states.size, NO_CHOICE)
        chosen[rows] = option_indices[visits * mdp.n_actions + demos.actions[rows]]
        self.choice_sets = ChoiceSets(np.append(0, allowed_mask.sum(axis=1).cumsum()), chosen)

    @cached_property
    def valid_pairs(self) -> np.ndarray:
        return np.flatnonzero(self.mdp.valid_pair_mask)

    @cached_property
    def option_features(self) -> sparse.csr_array:
        """The features (C, K) of each option."""
        return self._get_pair_features(self.pairs)

    @cached_property
    def discounted_transitions(self) -> sparse.csr_array:
        """The transition probabilities (C, S) of each option, times the discount."""
        return self.mdp.discount * get_dynamics(self.mdp).matrix[self.pairs]

    @cached_property
    def transposed_transitions(self) -> sparse.csc_array:
        return self.discounted_transitions.T

    @cached_property
    def feature_differences(self) -> sparse.csr_array:
        return compute_feature_differences(self.mdp, self.choice_sets, self.pairs, self.feature_extremes)

    @cached_property
    def feature_extremes(self) -> np.ndarray:
        return compute_column_extremes(self.mdp.feature_map.valid_rows)

    def find_terminal_features(self, row_weights: np.ndarray) -> TerminalFeatures:
        if not self.episodic:
            return TerminalFeatures.create_empty(self.mdp.n_features)
        return find_terminal_features(
            self.mdp, self.demos, row_weights, self._get_pair_features(self.valid_pairs)
        )

    def compute_shift_weights(self) -> np.ndarray:
        return compute_shift_weights(self.mdp, self._get_pair_features(self.valid_pairs), self.episodic)

    def sum_absolute_features(self, counts: np.ndarray) -> np.ndarray:
        return counts @ abs(self.option_features)

    def solve(self, weights: np.ndarray, values: np.ndarray | None = None) -> "SoftProbabilities | None":
        """Solve for the soft values, warm-started from ``values`` (S,). Return None if unbounded."""
        limit = MAX_UNDISCOUNTED_ITERATIONS if self.mdp.discount == 1 else None
        with suppress(UnboundedError):
            reward = self.mdp.reward(weights)
            plan = soft_solve(self.mdp, reward, tol=VALUE_TOLERANCE, warm_start=values, max_iterations=limit)
            if plan.converged or limit is None:
                return SoftProbabilities(self, weights, plan)
        return None if values is None else self.solve(weights)  # a poor warm start can look unbounded

    def solve_feasible(self, weights: np.ndarray, free_mask: np.ndarray) -> ChoiceProbabilities:
        return solve_feasible(self.solve, [self.mdp], weights, free_mask)

    def _get_pair_features(self, pairs: np.ndarray) -> sparse.csr_array:
        feature_map = self.mdp.feature_map
        return feature_map.matrix[feature_map.get_rows(*np.divmod(pairs, self.mdp.n_actions))]


class SoftProbabilities(ChoiceProbabilities):
    """The option probabilities of a ``SoftOptimalLikelihood`` at one weight vector.

    ``log pi = Q - V``, and the Jacobian of ``V`` is the expected discounted sum of the features.
    """

    likelihood: SoftOptimalLikelihood

    def __init__(self, likelihood: SoftOptimalLikelihood, weights: np.ndarray, plan: SoftSolution) -> None:
        super().__init__(likelihood, weights, plan.log_policy.ravel()[likelihood.pairs])
        self.plan = plan
        self.mdp = likelihood.mdp

    @property
    def max_value(self) -> float:
        return float(self.plan.values.max())

    @cached_property
    def valid_policy(self) -> np.ndarray:
        """The soft policy (S, A), with zeros in terminal states."""
        return self.plan.policy * self.mdp.valid_pair_mask

    @cached_property
    def state_features(self) -> sparse.csr_array:
        """Shape (S, K), the features' means under the policy, with zeros in terminal states."""
        feature_map = self.mdp.feature_map
        if feature_map.per_action:
            return feature_map.average_over_policy(self.valid_policy)
        matrix = feature_map.matrix
        data = matrix.data * np.repeat(~self.mdp.terminal, np.diff(matrix.indptr))
        return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)

    @cached_property
    def value_jacobian(self) -> np.ndarray:
        """Shape (S, K), the gradient of each soft value."""
        return self.plan.linear_system.solve_all(self.state_features, accuracy=GRADIENT_ACCURACY)

    @property
    def jacobian_fits_memory(self) -> bool:
        return self.mdp.n_states * self.mdp.n_features <= MAX_JACOBIAN_SIZE

    def compute_value_jvp(self, direction: np.ndarray) -> np.ndarray:
        """Return ``value_jacobian @ direction``, without forming the Jacobian."""
        if "value_jacobian" in vars(self):
            return self.value_jacobian @ direction
        return self.plan.linear_system.solve(self.state_features @ direction, accuracy=DIRECTION_ACCURACY)

    def solve_adjoint(self, residuals: np.ndarray) -> np.ndarray:
        """Return the signed discounted occupancy (S,) or (S, M) after the options' ``residuals``."""
        sources = self.likelihood.transposed_transitions @ residuals
        return self.plan.linear_system.solve(sources, transposed=True, accuracy=GRADIENT_ACCURACY)

    def solve_nearby(self, weights: np.ndarray) -> "SoftProbabilities | None":
        if get_dynamics(self.mdp).acyclic:  # backward induction needs no warm start
            return self.likelihood.solve(weights)
        predicted_values = self.plan.values + self.compute_value_jvp(weights - self.weights)
        return self.likelihood.solve(weights, predicted_values)

    def copy_without_caches(self) -> "SoftProbabilities":
        return SoftProbabilities(self.likelihood, self.weights, replace(self.plan))

    def compute_scores(self) -> np.ndarray:
        transitions = self.likelihood.discounted_transitions
        if self.jacobian_fits_memory:
            q_jacobian = transitions @ self.value_jacobian
        else:
            q_jacobian = self.plan.linear_system.project_solution(
                transitions, self.state_features, GRADIENT_ACCURACY
            )
        q_jacobian += self.likelihood.option_features.toarray()
        return self.choice_sets.center_within_sets(q_jacobian, self.probabilities)

    def sum_log_probabilities(
        self, counts: np.ndarray, offsets: np.ndarray | None = None
    ) -> "SoftEvaluation":
        return SoftEvaluation(self, counts, offsets)

    def compute_dynamics_error(self, counts: np.ndarray) -> DynamicsError | None:
        sample_counts = self.likelihood.sample_counts
        if sample_counts is None:
            return None
        entry_values = self.mdp.discount * self.plan.values
        entry_jacobian = self.mdp.discount * self.value_jacobian
        entry_features = self.mdp.feature_map.entry_features
        if entry_features is not None:
            entry_values = entry_values + entry_features @ self.weights
            entry_jacobian = entry_jacobian + entry_features
        expected_counts = self.compute_expected_counts(counts)
        direct_effects = self.compute_scores() * expected_counts[:, None]
        adjoints = self.solve_adjoint(direct_effects)
        pairs = self.likelihood.pairs
        return DynamicsError(
            compute_gradient_covariance(
                self.mdp, sample_counts, entry_values, self.plan.policy, adjoints, pairs, direct_effects
            ),
            compute_spurious_information(
                self.mdp, sample_counts, entry_jacobian, pairs, expected_counts * (1 - self.probabilities)
            ),
        )


class SoftEvaluation(Evaluation):
    """The log-likelihood ``counts @ log_probabilities``, with its gradient and curvature.

    One adjoint solve gives both the gradient and the coefficients of the Hessian.

    The negative Hessian is the covariance of the scores in every state, weighted by the state's visit count
    minus its adjoint. The adjoint has mean zero if the model is correct, which leaves the Fisher information.
    """

    def __init__(self, solution: SoftProbabilities, counts: np.ndarray, offsets: np.ndarray | None) -> None:
        self._solution = solution
        self._mdp = solution.mdp
        self._pairs = solution.likelihood.pairs
        self._offsets = 0 if offsets is None else offsets
        self._expected_counts = solution.compute_expected_counts(counts)
        self._residuals = counts - self._expected_counts
        self.value = float(counts @ solution.log_probabilities)

    @cached_property
    def _adjoint(self) -> np.ndarray:
        return self._solution.solve_adjoint(self._residuals)

    def compute_reward_gradient(self) -> np.ndarray:
        """Return the gradient (S, A) with respect to the reward of each pair."""
        gradient = self._adjoint[:, None] * self._solution.valid_policy
        gradient.ravel()[self._pairs] += self._residuals
        return gradient

    @cached_property
    def gradient(self) -> np.ndarray:
        return self._mdp.feature_map.sum_features(self.compute_reward_gradient())

    @property
    def curvature_cost(self) -> float:
        if not self._solution.jacobian_fits_memory:
            return np.inf
        estimate_cost = self._solution.plan.linear_system.estimate_solve_cost
        feature_count = self._mdp.n_features
        flop_count = (self._mdp.allowed.size + feature_count) * feature_count**2
        cost = estimate_cost(feature_count) + flop_count / FLOPS_PER_NANOSECOND
        return cost / (2 * estimate_cost(1) + CALL_OVERHEAD_NANOSECONDS)

    @cached_property
    def _coefficients(self) -> np.ndarray:
        """Shape (S, A), the coefficient of each pair's ``score score'`` in the negative Hessian."""
        coefficients = -self._adjoint[:, None] * self._solution.valid_policy
        coefficients.ravel()[self._pairs] += self._expected_counts - self._offsets
        return coefficients

    def compute_curvature(self) -> Curvature:
        """Return the negative Hessian and its positive semidefinite approximation.

        The approximation bounds each coefficient below by zero and by that of the Fisher information.
        """
        solution = self._solution
        arguments = self._mdp, solution.plan.policy, solution.value_jacobian  # its LU also solves the adjoint
        upper_bounds = self._coefficients.clip(0)
        fisher_coefficients = self._expected_counts - self._offsets
        upper_bounds.ravel()[self._pairs] = np.maximum(upper_bounds.ravel()[self._pairs], fisher_coefficients)
        semidefinite = sum_outer_scores(*arguments, upper_bounds)
        return Curvature(
            semidefinite - sum_outer_scores(*arguments, upper_bounds - self._coefficients), semidefinite
        )

    def multiply_curvature(self, vector: np.ndarray) -> np.ndarray:
        mdp = self._mdp
        dynamics = get_dynamics(mdp)
        policy = self._solution.valid_policy
        value_changes = self._solution.compute_value_jvp(vector)
        q_changes = dynamics.compute_q_values(mdp.reward(vector).reshape(mdp.n_states, -1), value_changes)
        cotangents = self._coefficients * (q_changes - np.einsum("sa,sa->s", policy, q_changes)[:, None])
        cotangents -= policy * cotangents.sum(axis=1, keepdims=True)
        sources = mdp.discount * (cotangents.ravel() @ dynamics.matrix)
        adjoint = self._solution.plan.linear_system.solve(
            sources, transposed=True, accuracy=DIRECTION_ACCURACY
        )
        return mdp.feature_map.sum_features(cotangents + adjoint[:, None] * policy)
