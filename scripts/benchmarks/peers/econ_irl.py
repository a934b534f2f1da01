"""econirl's two likelihood estimators, without standard errors and on their fastest inner solver.

The ``MCEIRL`` and ``NFXP`` classes at its top level wrap these estimators but hide those settings.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from econirl.core.types import DDCProblem, Panel, Trajectory
from econirl.estimation.mce_irl import MCEIRLEstimator
from econirl.estimation.nfxp import NFXPEstimator
from econirl.preferences.linear import LinearUtility
from econirl.preferences.reward import LinearReward

from benchmarks.timing import Job

# Policy iteration. The default inner solver is recompiled at each call, and is about ten times slower.
INNER_SOLVER = {"inner_solver": "policy", "inner_tol": 1e-6}


class _Estimation:
    def __init__(
        self,
        transitions: np.ndarray,
        features: np.ndarray,
        discount: float,
        episodes: list[tuple[np.ndarray, np.ndarray]],
    ) -> None:
        self.n_states, self.n_actions, _ = transitions.shape
        self.features = jnp.array(features)
        self.transitions = jnp.array(transitions.swapaxes(0, 1))
        self.problem = DDCProblem(self.n_states, self.n_actions, discount)
        self.panel = Panel([_create_trajectory(*episode) for episode in episodes])

    def create_job(self, estimator: Any, reward: Any, **initial_options: Any) -> Job:
        def run_estimator() -> tuple[np.ndarray, float]:
            result = estimator.estimate(self.panel, reward, self.problem, self.transitions, **initial_options)
            return np.asarray(result.parameters), float(result.log_likelihood)

        return run_estimator


class MCEIRL(_Estimation):
    def prepare_job(self) -> Job:
        names = [str(index) for index in range(self.features.shape[-1])]
        estimator = MCEIRLEstimator(compute_se=False, outer_tol=1e-4, **INNER_SOLVER)
        return self.create_job(estimator, LinearReward(self.features, names, self.n_actions))


class NFXP(_Estimation):
    def prepare_job(self) -> Job:
        estimator = NFXPEstimator(compute_hessian=False, **INNER_SOLVER)
        if self.features.ndim == 3:
            return self.create_job(estimator, LinearUtility(self.features))
        # econirl's default initial parameters are specific to the bus model.
        state_action_features = jnp.repeat(self.features[:, None], self.n_actions, axis=1)
        return self.create_job(
            estimator,
            LinearUtility(state_action_features),
            initial_params=jnp.zeros(state_action_features.shape[-1]),
        )


def _create_trajectory(states: np.ndarray, actions: np.ndarray) -> Any:
    # With the transitions given, the likelihood never reads the next states.
    next_states = np.append(states[1:], states[-1])
    return Trajectory(*(jnp.array(column[: actions.size]) for column in (states, actions, next_states)))
