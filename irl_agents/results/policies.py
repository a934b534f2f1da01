"""The policies of a fitted reward, in one MDP or task by task."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from irl_agents.likelihood.soft_optimal import MAX_UNDISCOUNTED_ITERATIONS, VALUE_TOLERANCE
from irl_agents.likelihood.terms import add_lapses
from irl_agents.models.submodel import ReachableSubmodel
from irl_agents.models.tabular import wrap_model
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_agents.solvers.parallel import map_in_threads
from irl_agents.solvers.planning import solve
from irl_agents.solvers.policies import uniform_policy
from irl_agents.solvers.soft import soft_solve
from irl_agents.solvers.termination_constraint import constrain_termination
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs.mdp import MDPProvider, TabularMDP


def compute_optimal_policy(model: MDPProvider, reward: np.ndarray) -> np.ndarray:
    """Return the optimal actions (S,) for ``reward``, solving each task separately."""
    choice_model = wrap_model(model)
    rewards = choice_model.split(reward)
    return choice_model.join_arrays(
        map_in_threads(
            lambda name: solve(choice_model.get_mdp(name), rewards[name]).policy, choice_model.mdp_names
        )
    )


class FittedPolicies:
    """The soft-optimal and deterministic policies of a fitted reward, computed on first use.

    Args:
        model: The model to plan in.
        reward: Shape (S,) or (S, A).
        lapse_rate: The probability of a uniformly random action.
        visited_states: The states of the demonstrations, if they come from ``model``. The states that can
            be reached from them are solved separately, so that no other state affects their actions.
        constrained_states: The states in which the policy must not terminate much sooner than the soft one.
    """

    def __init__(
        self,
        model: MDPProvider,
        reward: np.ndarray,
        lapse_rate: float,
        visited_states: np.ndarray | None,
        constrained_states: np.ndarray | None,
    ) -> None:
        self._model = wrap_model(model)
        self._rewards = self._model.split(reward)
        self._lapse_rate = lapse_rate
        self._visited_masks = self._split_states(visited_states)
        self._constrained_masks = self._split_states(constrained_states)

    def create_fields(self) -> dict[str, Callable[[], object]]:
        """Return the fields of a fit that hold the policies."""
        return {
            "soft_policy": self._get_soft_policy,
            "policy": self._get_policy,
            "perseveres": self._is_constrained,
        }

    def _get_soft_policy(self) -> np.ndarray:
        policies = [
            add_lapses(policy, self._model.get_mdp(name).allowed, self._lapse_rate)
            for name, (policy, _, _) in zip(self._model.mdp_names, self._solutions, strict=True)
        ]
        return self._model.join_arrays(policies)

    def _get_policy(self) -> np.ndarray:
        return self._model.join_arrays([actions for _, actions, _ in self._solutions])

    def _is_constrained(self) -> bool:
        return any(constrained for _, _, constrained in self._solutions)

    @cached_property
    @limit_blas_threads
    def _solutions(self) -> list[tuple[np.ndarray, np.ndarray, bool]]:
        return map_in_threads(self._solve_task, self._model.mdp_names)

    def _solve_task(self, name: str) -> tuple[np.ndarray, np.ndarray, bool]:
        mdp = self._model.get_mdp(name)
        reward = self._rewards[name]
        constrained_mask = self._constrained_masks[name]
        visited_states = np.flatnonzero(self._visited_masks[name])
        if not visited_states.size:
            return _solve_mdp(mdp, reward, constrained_mask)
        submodel = ReachableSubmodel(mdp, visited_states)
        states = submodel.states
        solution = _solve_mdp(submodel.mdp, reward[states], constrained_mask[states])
        if submodel.mdp is mdp:
            return solution
        reachable_soft_policy, reachable_actions, is_constrained = solution
        soft_policy = uniform_policy(mdp)
        with suppress(UnboundedError):  # no data constrain the reward in the other states
            soft_policy = soft_solve(mdp, reward, max_iterations=MAX_UNDISCOUNTED_ITERATIONS).policy
        soft_policy[states] = reachable_soft_policy
        return soft_policy, submodel.extend_policy(reachable_actions, reward), is_constrained

    def _split_states(self, states: np.ndarray | None) -> dict[str, np.ndarray]:
        mask = np.zeros(self._model.n_states, bool)
        if states is not None:
            mask[states] = True
        return self._model.split(mask)


def _solve_mdp(
    mdp: TabularMDP, reward: np.ndarray, constrained_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the soft-optimal policy, the deterministic policy, and whether the constraint changed it."""
    plan = solve(mdp, reward)
    soft_policy = soft_solve(mdp, reward, tol=VALUE_TOLERANCE, warm_start=plan).policy
    if not constrained_mask.any():
        return soft_policy, plan.policy, False
    return soft_policy, *constrain_termination(mdp, reward, plan.policy, soft_policy, constrained_mask)
