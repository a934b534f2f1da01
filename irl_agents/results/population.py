"""The population that a fit describes, and the Markov chain of its states and rewards."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from irl_agents.io.labels import find_indices
from irl_agents.likelihood.terms import add_lapses
from irl_agents.models.submodel import ReachableSubmodel
from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.evaluation import evaluate
from irl_agents.solvers.planning import Solution, solve
from irl_agents.solvers.policies import as_probabilities
from irl_agents.solvers.policy_linear_system import PolicyLinearSystem
from irl_agents.solvers.soft import soft_solve
from irl_agents.solvers.undiscounted import compute_distances, find_recurrent_classes
from irl_envs.mdp import TabularMDP

# Visits are counted at this discount. It gives totals where episodes terminate, and long-run rates elsewhere.
COUNTING_DISCOUNT = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class RewardSwitching:
    """The transition matrices of the active reward.

    Attributes:
        state_names: The state names of the fitted model.
        states: Shape (V,), the indices of the states that have a matrix of their own.
        matrices: Shape (V + 1, n, n), the matrix on entering each of those, and then that of all others.
    """

    state_names: Sequence[str]
    states: np.ndarray
    matrices: np.ndarray

    def index_matrices(self, state_names: Sequence[str]) -> np.ndarray:
        """Return the index (S,) of the matrix of each state of any model. States are matched by name."""
        states = match_states(self.states, self.state_names, state_names)
        indices = np.full(len(state_names), self.states.size)
        indices[states[states >= 0]] = np.flatnonzero(states >= 0)
        return indices


@dataclass(frozen=True, eq=False)
class Population:
    """Demonstrators who each draw one of n rewards at the start of an episode.

    Attributes:
        weights: Shape (n, K), the weights of each reward.
        mixing_weights: Shape (n,), the probability of each reward.
        lapse_rates: Shape (n,), the probability of a uniformly random action under each reward.
        soft: Whether the policies are soft-optimal. Otherwise they are optimal.
        switching: The switching model, or None if the reward is fixed within an episode.
    """

    weights: np.ndarray
    mixing_weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    lapse_rates: np.ndarray = field(default_factory=lambda: np.zeros(1))
    soft: bool = True
    switching: RewardSwitching | None = None

    def create_joint_mdp(self, mdp: TabularMDP, matrix_indices: np.ndarray | None) -> TabularMDP:
        """Return the model whose state ``k * S + s`` is state s of ``mdp`` with reward k active.

        Args:
            mdp: The model.
            matrix_indices: The result of ``index_matrices`` for its states, if the rewards switch.
        """
        component_count = len(self.weights)
        if component_count == 1:
            return mdp
        if self.switching is None:
            transitions = sparse.block_diag([mdp.transitions] * component_count)
        else:
            switches = self.switching.matrices[matrix_indices].transpose(1, 2, 0)
            transitions = sparse.block_array(
                [[mdp.transitions @ sparse.diags_array(column) for column in row] for row in switches]
            )
        return TabularMDP(
            transitions,
            discount=mdp.discount,
            features=np.zeros((component_count * mdp.n_states, 1)),
            terminal=np.tile(mdp.terminal, component_count),
            allowed=np.tile(mdp.allowed, (component_count, 1)),
        )


@dataclass(frozen=True)
class Prediction:
    """The expected behavior of a population in one episode.

    Attributes:
        visits: Shape (S, A), the expected count of each pair at the ``COUNTING_DISCOUNT``.
        recurrent_visits: The part of ``visits`` that grows without bound, as the episode never terminates.
        values: The expected discounted reward, and the same with the entropy of the choices added.
    """

    visits: np.ndarray
    recurrent_visits: np.ndarray
    values: np.ndarray


class PopulationChain:
    """The joint chain of states and rewards, on the states that can be reached from ``initial``.

    Args:
        population: Only its size and its switching are used. Each method takes the other parameters.
        mdp: The model.
        initial: Shape (S,), the distribution of the first state.
        state_names: The names by which the switching matrices are matched, if not those of ``mdp``.

    Attributes:
        states: Shape (R,), the indices of the reachable states.
        submodel: The MDP of the reachable states.
        joint_mdp: The MDP of the n * R pairs of reward and reachable state.
    """

    def __init__(
        self,
        population: Population,
        mdp: TabularMDP,
        initial: np.ndarray,
        state_names: Sequence[str] | None = None,
    ) -> None:
        reachable_submodel = ReachableSubmodel(mdp, np.flatnonzero(initial))
        self.mdp = mdp
        self.initial = initial
        self.states = reachable_submodel.states
        self.submodel = reachable_submodel.mdp
        matrix_indices = None
        if population.switching:
            matrix_indices = population.switching.index_matrices(state_names or mdp.state_names)[self.states]
        self.joint_mdp = population.create_joint_mdp(self.submodel, matrix_indices)
        self._warm_starts: dict[int, Solution] = {}

    def predict(self, population: Population) -> Prediction:
        """Return the expected visits and values of ``population``."""
        initial = np.outer(population.mixing_weights, self.initial[self.states]).ravel()
        shape = self.submodel.allowed.shape
        component_rewards = [self.submodel.reward(weights) for weights in population.weights]
        # Transposing lets a reward of shape (S,) broadcast over the actions.
        rewards = np.vstack([np.broadcast_to(reward.T, shape[::-1]).T for reward in component_rewards])
        plans = self._solve_components(population)
        policy = self._add_lapses(population, plans)
        soft_values = np.concatenate([plan.values for plan in plans])
        if population.switching:  # a plan's value assumes that its reward persists
            planned_policy = np.vstack([plan.policy for plan in plans])
            log_policy = np.log(np.where(planned_policy > 0, planned_policy, 1))
            soft_values = evaluate(self.joint_mdp, planned_policy, rewards - log_policy)
        values = np.array([evaluate(self.joint_mdp, policy, rewards), soft_values]) @ initial

        chain = PolicyLinearSystem.from_policy(get_dynamics(self._counting_mdp), policy)
        state_visits = np.maximum(chain.solve(initial, transposed=True), 0) * ~self.joint_mdp.terminal
        recurrent_mask = self._find_recurrent_states(chain, initial)
        visits = policy * state_visits[:, None]
        return Prediction(
            self._sum_over_components(visits),
            self._sum_over_components(visits * recurrent_mask[:, None]),
            values,
        )

    def compute_policy(self, population: Population) -> np.ndarray:
        """Return the action probabilities (n R, A) in the joint states."""
        return self._add_lapses(population, self._solve_components(population))

    @cached_property
    def _counting_mdp(self) -> TabularMDP:
        return self.joint_mdp.replace(discount=COUNTING_DISCOUNT)

    def _find_recurrent_states(self, chain: PolicyLinearSystem, initial: np.ndarray) -> np.ndarray:
        """Return a mask of the reachable recurrent states, or of all states if none is terminal."""
        if not self.submodel.terminal.any():
            return np.ones(initial.size, bool)
        graph = chain.get_transition_matrix().copy()
        graph.eliminate_zeros()
        recurrent_mask = find_recurrent_classes(self.joint_mdp, graph) >= 0
        if not recurrent_mask.any():
            return recurrent_mask
        return recurrent_mask & np.isfinite(compute_distances(graph, initial > 0))

    def _solve_components(self, population: Population) -> list[Solution]:
        planner = soft_solve if population.soft else solve
        plans = [
            planner(self.submodel, self.submodel.reward(weights), warm_start=self._warm_starts.get(index))
            for index, weights in enumerate(population.weights)
        ]
        if self.submodel.discount < 1:
            self._warm_starts = self._warm_starts or dict(enumerate(plans))
        return plans

    def _add_lapses(self, population: Population, plans: list[Solution]) -> np.ndarray:
        return np.vstack(
            [
                add_lapses(as_probabilities(plan.policy, self.mdp.n_actions), self.submodel.allowed, rate)
                for plan, rate in zip(plans, population.lapse_rates, strict=True)
            ]
        )

    def _sum_over_components(self, joint_visits: np.ndarray) -> np.ndarray:
        """Sum visits (n R, A) over the active reward, and return them for all states (S, A)."""
        visits = np.zeros(self.mdp.allowed.shape)
        visits[self.states] = joint_visits.reshape(-1, *self.submodel.allowed.shape).sum(axis=0)
        return visits


def match_states(states: np.ndarray, source_names: Sequence[str], target_names: Sequence[str]) -> np.ndarray:
    """Return the index in ``target_names`` of each of ``states``, which index ``source_names``, or -1."""
    if source_names == target_names:
        return states
    return find_indices([source_names[state] for state in states.tolist()], target_names)
