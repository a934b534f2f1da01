"""QuantEcon's ``DiscreteDP`` in its sparse form, alone and inside a max-margin loop."""

from functools import partial
from typing import Any

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse
from scipy.optimize import nnls
from scipy.sparse.linalg import spsolve

from benchmarks.timing import Job


class Planner:
    def __init__(self, transitions: Any, rewards: np.ndarray, discount: float, error: float) -> None:
        states, actions = np.indices(rewards.shape).reshape(2, -1)
        self.model = DiscreteDP(rewards.ravel(), sparse.csr_matrix(transitions), discount, states, actions)
        self.model.epsilon = 2 * error  # QuantEcon's error bound is epsilon / 2
        self.model.max_iter = 10**6
        for method in ("mpi", "vi"):  # trigger JIT compilation
            self.model.solve(method, max_iter=1)

    def prepare_job(self, **settings: Any) -> Job:
        return lambda: self.model.solve(**settings).v


class MaxMargin:
    """Abbeel and Ng's algorithm, implemented directly on ``DiscreteDP`` with warm starts."""

    def __init__(
        self,
        transitions: Any,
        discount: float,
        error: float,
        features: Any,
        initial: np.ndarray,
        expert: np.ndarray,
        first_policy: np.ndarray,
        iterations: int,
    ) -> None:
        self.n_actions = transitions.shape[0] // initial.size
        self.model = Planner(transitions, np.zeros((initial.size, self.n_actions)), discount, error).model
        self.error = error
        self.features = features
        self.initial = initial
        self.expert = expert
        self.first_policy = first_policy
        self.iterations = iterations

    def prepare_job(self, **settings: Any) -> Job:
        return partial(self.compute_margins, settings)

    def compute_margins(self, settings: dict[str, Any]) -> list[float]:
        differences = [self.compute_feature_difference(self.first_policy)]
        margins = []
        values = None
        residual = -differences[0]
        for _ in range(self.iterations):
            reward = self.features @ (residual / np.linalg.norm(residual))
            self.model.R = np.repeat(reward, self.n_actions)
            epsilon = 2 * self.error * np.abs(reward).max()
            solution = self.model.solve(v_init=values, epsilon=epsilon, **settings)
            differences.append(self.compute_feature_difference(solution.sigma))
            values = solution.v
            residual = -_find_min_norm_point(np.array(differences))
            margins.append(float(np.linalg.norm(residual)))
        return margins

    def compute_feature_difference(self, policy: np.ndarray) -> np.ndarray:
        """Return the policy's feature expectations minus the expert's."""
        _, transitions = self.model.RQ_sigma(policy)
        system = sparse.identity(policy.size, format="csc") - self.model.beta * transitions.T
        # This ordering suits a grid better than the default does.
        return spsolve(system, self.initial, permc_spec="MMD_AT_PLUS_A") @ self.features - self.expert


def _find_min_norm_point(points: np.ndarray) -> np.ndarray:
    """Return the minimum-norm point in the convex hull of the rows of ``points``."""
    system = np.vstack([points.T, np.ones(len(points))])
    weights, _ = nnls(system, np.append(np.zeros(points.shape[1]), 1))
    return weights @ points / weights.sum()
