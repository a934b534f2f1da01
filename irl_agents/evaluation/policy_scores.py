"""Scores of a policy: its value under a known reward, and its agreement with demonstrations."""

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.expectations import feature_expectations
from irl_agents.data.validation import encode_demonstrations
from irl_agents.models.tasks import match_task_frequencies
from irl_agents.solvers.evaluation import evaluate
from irl_agents.solvers.planning import solve
from irl_agents.solvers.policies import Policy, average_probabilities, uniform_policy
from irl_envs.mdp import Model, as_mdp

VALUE_RELATIVE_TOLERANCE = 1e-12  # a smaller difference between two values is rounding error


class Yardstick:
    """A policy scorer: computes expected and normalized returns under a known reward.

    Args:
        model: A model, or an environment that has one.
        true_reward: Shape (S,) or (S, A).

    Attributes:
        mdp: The model as a ``TabularMDP``.
        expert: An optimal policy.
        optimal: The expected return of ``expert``.
        random: The expected return of the uniform random policy.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> scorer = irl.Yardstick(TabularMDP([[[1], [1]]], discount=0.5), [[0, 1]])
        >>> value = scorer.value([[0.25, 0.75]])
        >>> round(value, 6), round(scorer.share(value), 6)
        (1.5, 0.5)
    """

    def __init__(self, model: Model, true_reward: ArrayLike) -> None:
        self.mdp = as_mdp(model)
        self.true_reward = true_reward
        self.expert = solve(self.mdp, true_reward).policy
        self.optimal = self.value(self.expert)
        self.random = self.value(uniform_policy(self.mdp))

    def value(self, policy: Policy) -> float:
        """Evaluate a policy exactly under the true reward.

        Args:
            policy: Actions (S,), action probabilities (S, A), or a ``Mixture``.

        Returns:
            The expected discounted return from the initial distribution.
        """
        return float(self.mdp.initial @ evaluate(self.mdp, policy, self.true_reward))

    def share(self, value: float) -> float:
        """Convert an expected return to a normalized return.

        Args:
            value: An expected return, such as the result of ``value``.

        Returns:
            ``(value - random) / (optimal - random)``, which is 0 for the uniform random policy and 1 for an
            optimal one. It is 1 if the random policy is itself optimal.
        """
        value_range = self.optimal - self.random
        if value_range > VALUE_RELATIVE_TOLERANCE * abs(self.optimal):
            return (value - self.random) / value_range
        return 1.0


def demonstration_match(model: Model, policy: Policy, demos: Demonstrations) -> dict[str, float | None]:
    """Measure how closely a policy matches demonstrations, without a true reward.

    Args:
        model: A model, or an environment that has one.
        policy: Actions (S,), action probabilities (S, A), or a ``Mixture``.
        demos: The demonstrations.

    Returns:
        A dictionary of two metrics. ``agreement`` is the mean probability that ``policy`` takes the
        demonstrated action, or None if ``demos`` has no actions. ``feature_distance`` is the Euclidean
        distance between the feature expectations of ``policy`` and ``demos``, relative to the norm of the
        latter, or None at discount 1.

    Raises:
        ValueError: If ``policy`` or ``demos`` does not match ``model``.
    """
    mdp = match_task_frequencies(model, demos)
    demos = encode_demonstrations(mdp, demos)
    counts = demos.count_pairs(mdp.n_states, mdp.n_actions)
    agreement = None
    if counts.any():
        agreement = float((counts * average_probabilities(mdp, policy)).sum() / counts.sum())
    distance = None
    if mdp.discount < 1:
        expert_features = feature_expectations(mdp, demos)
        difference = feature_expectations(mdp, policy) - expert_features
        distance = float(np.linalg.norm(difference) / (np.linalg.norm(expert_features) or 1))
    return {"agreement": agreement, "feature_distance": distance}
