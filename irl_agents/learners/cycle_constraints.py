"""Planning for learned weights at discount 1, where no cycle may have a positive reward."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from irl_agents.learners.convex_projection import ConvexHullProjection
from irl_agents.learners.nnls import ZERO_TOLERANCE
from irl_agents.solvers.planning import Solution, solve
from irl_agents.solvers.policies import as_probabilities
from irl_agents.solvers.proper_policies import (
    compute_near_recurrent_visits,
    compute_recurrent_visits,
    find_dead_ends,
)
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs.mdp import TabularMDP

CYCLE_COST = 1e-6  # relative to the norm of the weights; makes termination better than any cycle


def find_admissible_features(mdp: TabularMDP) -> np.ndarray:
    """Return a mask (K,) of the features that may have a weight: at discount 1, those zero in dead ends."""
    if mdp.discount < 1:
        return np.ones(mdp.n_features, bool)
    magnitudes = abs(mdp.feature_map.average_over_policy(mdp.valid_pair_mask.astype(float)))
    admissible_mask = magnitudes.T @ find_dead_ends(mdp) == 0
    # If no feature is admissible, all are kept, so that the solvers raise an error that names the dead end.
    return admissible_mask | ~admissible_mask.any()


class CycleConstrainedPlanner:
    """A planner that finds positive-reward cycles and adds them to ``hull`` as constraints.

    At discount 1, values are finite only if no cycle has a positive reward. With the features of each cycle
    as a ray of the hull, ``hull.residual`` is the best direction among such rewards. At a lower discount,
    no constraint is ever added.

    Args:
        mdp: The model.
        scales: Shape (K,), the factors that map features to the space of ``hull``.
        hull: The projection that receives the rays.
        planner: A function with the signature of ``solve``.
    """

    def __init__(
        self,
        mdp: TabularMDP,
        scales: np.ndarray,
        hull: ConvexHullProjection,
        planner: Callable[..., Solution] = solve,
    ) -> None:
        self.mdp = mdp
        self.scales = scales
        self.hull = hull
        self.planner = planner
        self.call_count = 0
        self._cycles = np.empty((0, scales.size))
        # Its residual is a direction in which every known cycle has a negative reward.
        self._cycle_hull = ConvexHullProjection(np.zeros(scales.size))
        self._solution: Solution | None = None

    def plan_direction(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return unit-norm weights (K,) and their optimal policy, or None if the rays make the margin zero.

        The weights follow ``direction``, or ``hull.residual`` if ``direction`` gives a cycle a positive
        reward.
        """
        min_margin = ZERO_TOLERANCE * self.hull.margin
        if (self._cycles @ direction > 0).any():
            direction = self.hull.residual
        while (norm := np.linalg.norm(direction)) > 0 and self.hull.margin > min_margin:
            weights = direction / norm
            if self._cycle_hull.margin > CYCLE_COST:
                weights += CYCLE_COST * self._cycle_hull.residual / self._cycle_hull.margin
            policy, cycles = self._solve_reward(self.mdp.reward(weights * self.scales))
            if not len(cycles):
                return weights, policy
            if not self._add_new_cycles(cycles):
                # Known cycles have opposite directions, so their rewards cannot all be negative.
                # A step penalty breaks the tie in favor of termination.
                reward = self.mdp.reward(weights * self.scales) - self._compute_step_penalty()
                return weights, self._solve_reward(reward)[0]
            direction = self.hull.residual
        return None

    def _solve_reward(self, reward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the optimal policy, or one with unbounded value, and the directions (L, K) of its cycles."""
        self.call_count += 1
        try:
            self._solution = self.planner(self.mdp, reward, warm_start=self._solution)
        except UnboundedError as error:
            policy = error.policy
            if policy is None:
                raise
            cycles = self._compute_cycle_directions(policy, compute_recurrent_visits(self.mdp, policy))
            if not len(cycles):
                visits = compute_near_recurrent_visits(self.mdp, policy)
                cycles = self._compute_cycle_directions(policy, visits)
            return policy, cycles
        policy = self._solution.policy
        if self.mdp.discount < 1:
            return policy, np.empty((0, self.scales.size))
        return policy, self._compute_cycle_directions(policy, compute_recurrent_visits(self.mdp, policy))

    def _compute_cycle_directions(self, policy: np.ndarray, visits: sparse.csr_array) -> np.ndarray:
        state_features = self.mdp.feature_map.average_over_policy(
            as_probabilities(policy, self.mdp.n_actions)
        )
        cycles = (visits @ state_features).toarray() * self.scales
        norms = np.linalg.norm(cycles, axis=1)
        # Features of opposite sign may cancel over a cycle.
        nonzero_mask = norms > ZERO_TOLERANCE * (visits @ (abs(state_features) @ self.scales))
        return cycles[nonzero_mask] / norms[nonzero_mask, None]

    def _add_new_cycles(self, cycles: np.ndarray) -> bool:
        """Store the ``cycles`` (L, K) that are not yet known, and return whether there were any."""
        new_cycles = np.array([cycle for cycle in cycles if not self._is_known_cycle(cycle)])
        if new_cycles.size:
            self._cycles = np.vstack([self._cycles, new_cycles])
            self.hull.add_rays(new_cycles)
            for cycle in new_cycles:
                self._cycle_hull.add_point(cycle)
        return bool(new_cycles.size)

    def _is_known_cycle(self, cycle: np.ndarray) -> bool:
        parallel_cycles = self._cycles[self._cycles @ cycle > 1 - ZERO_TOLERANCE]
        return bool((np.linalg.norm(parallel_cycles - cycle, axis=1) < ZERO_TOLERANCE).any())

    def _compute_step_penalty(self) -> np.ndarray:
        penalty = CYCLE_COST * ~find_dead_ends(self.mdp)
        return penalty[:, None] if self.mdp.feature_map.per_action else penalty
