"""A safeguard for estimated dynamics that do not describe the demonstrators' transitions.

Binned observations are not Markov. The likelihood can then explain the actions by rewards in states that
the demonstrators never visit, and the optimal policy enters them. Held-out likelihood cannot detect this.
"""

import numpy as np
from scipy.special import gammaln

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.expectations import feature_expectations
from irl_agents.likelihood.base import Likelihood
from irl_agents.likelihood.feature_scales import compute_ranges
from irl_agents.models.protocol import ChoiceModel
from irl_agents.models.transition_estimation import count_observed_transitions, count_transitions
from irl_agents.priors.defaults import create_normal_prior
from irl_agents.priors.distributions import WeightPrior
from irl_agents.solvers.planning import solve
from irl_agents.solvers.policies import uniform_policy
from irl_envs.mdp import TabularMDP

SAMPLE_WEIGHT_FACTOR = 0.1
MIN_BAYES_FACTOR = 100.0
MATCHING_PRIOR_MAGNITUDE = 2.0  # the largest prior mean, per range of the feature
MATCHING_PRIOR_SCALE = 0.1


def has_contradicted_dynamics(model: ChoiceModel, demos: Demonstrations) -> bool:
    """Return whether the demonstrated transitions are decisively more probable with down-weighted samples.

    Both probabilities are Dirichlet-multinomial. Dynamics that were counted from ``demos`` always pass.
    """
    if not count_observed_transitions(model):
        return False
    log_bayes_factor = 0.0
    for name, task_demos, _ in model.split_demonstrations(demos):
        mdp = model.get_mdp(name)
        if mdp.samples is None or mdp.discount == 1:
            continue
        observed = (count_transitions(mdp, task_demos) * (mdp.transitions > 0)).tocoo()
        concentrations = mdp.samples.ravel().clip(1)
        totals = observed.sum(axis=1)
        probabilities = np.ravel(mdp.transitions[observed.row, observed.col]) if observed.nnz else np.empty(0)
        for sign, alphas in ((1, SAMPLE_WEIGHT_FACTOR * concentrations), (-1, concentrations)):
            cell_alphas = alphas[observed.row] * probabilities
            log_bayes_factor += sign * np.sum(gammaln(alphas) - gammaln(alphas + totals))
            log_bayes_factor += sign * np.sum(gammaln(cell_alphas + observed.data) - gammaln(cell_alphas))
    return bool(log_bayes_factor > np.log(MIN_BAYES_FACTOR))


class FeatureMatching:
    """Compares the feature expectations of policies with those of encoded ``demos``."""

    def __init__(self, mdp: TabularMDP, demos: Demonstrations, likelihood: Likelihood) -> None:
        self._mdp = mdp
        self._ranges = compute_ranges(likelihood.feature_extremes)
        self._target = feature_expectations(mdp, demos) / self._ranges

    def compute_r_squared(self, weights: np.ndarray) -> float:
        """Return the fraction of the demonstrators' squared expectations that the optimal policy explains."""
        residuals = self._compute_residuals(solve(self._mdp, self._mdp.reward(weights)).policy)
        return float(1 - residuals @ residuals / (self._target @ self._target or 1))

    def create_prior(self) -> WeightPrior:
        """Return a narrow prior around the first reward of the projection method (Abbeel and Ng 2004)."""
        residuals = self._compute_residuals(uniform_policy(self._mdp))
        locations = MATCHING_PRIOR_MAGNITUDE * residuals / (np.abs(residuals).max() or 1) / self._ranges
        return create_normal_prior((self._ranges / MATCHING_PRIOR_SCALE) ** 2, locations)

    def _compute_residuals(self, policy: np.ndarray) -> np.ndarray:
        return self._target - feature_expectations(self._mdp, policy) / self._ranges
