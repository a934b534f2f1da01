"""The likelihood of any reward, whether or not the features can express it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import require_actions
from irl_agents.likelihood.soft_optimal import VALUE_TOLERANCE, SoftOptimalLikelihood, SoftProbabilities
from irl_agents.models.protocol import RewardLike
from irl_agents.models.tabular import get_choice_model
from irl_agents.solvers.soft import soft_solve
from irl_envs import checks
from irl_envs.mdp import Model

Gradient = np.ndarray | dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class LogLikelihood:
    """The result of ``log_likelihood``.

    Attributes:
        value: The log-likelihood in nats.
        gradient: Its gradient with respect to the reward, in the shape of the reward.
    """

    value: float
    _compute_gradient: Callable[[], Gradient]

    @cached_property
    def gradient(self) -> Gradient:
        """The gradient with respect to the reward, computed on first access."""
        return self._compute_gradient()

    def __repr__(self) -> str:
        return f"LogLikelihood(value={self.value:.6g})"


def log_likelihood(
    model: Model, reward: RewardLike, demos: Demonstrations, *, row_weights: ArrayLike | None = None
) -> LogLikelihood:
    """Compute the log-likelihood of the demonstrated actions under the soft-optimal policy of a reward.

    This is the objective of maximum causal entropy IRL (Ziebart, Bagnell and Dey, 2010), or equivalently the
    likelihood of the dynamic logit model (Rust, 1987).

    Args:
        model: A model, or an environment that has one.
        reward: Shape (S,) or (S, A). For ``Tasks`` it may be a dictionary by task, and so is the gradient.
        demos: The demonstrations, with actions.
        row_weights: Shape (N,), the weight of each row of ``demos``. By default all are 1, labeled or not.

    Returns:
        The value and its gradient with respect to ``reward``.

    Raises:
        ValueError: If ``reward`` or ``row_weights`` has the wrong shape, or if ``demos`` has no actions or
            does not match ``model``.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP([[[1], [1]]], discount=0.5)
        >>> demos = irl.Demonstrations.from_arrays([[0, 0, 0, 0]], [[1, 1, 1, 0]])
        >>> result = irl.log_likelihood(mdp, [[0, 0]], demos)
        >>> result
        LogLikelihood(value=-2.77259)
        >>> result.gradient.round(6).tolist()
        [[-1.0, 1.0]]
    """
    choice_model = get_choice_model(model)
    demos = choice_model.encode(demos)
    require_actions(demos, "the likelihood")
    weights = np.ones(demos.states.size)
    if row_weights is not None:
        weights = checks.as_finite_array("row_weights", row_weights, weights.shape)
    rewards = choice_model.validate_rewards(reward)
    evaluations = {}
    for name, task_demos, rows in choice_model.split_demonstrations(demos):
        mdp = choice_model.get_mdp(name)
        likelihood = SoftOptimalLikelihood(mdp, task_demos, mdp.can_end_early, None)
        solution = SoftProbabilities(
            likelihood, np.empty(0), soft_solve(mdp, rewards[name], tol=VALUE_TOLERANCE)
        )
        evaluations[name] = solution.sum_log_probabilities(
            likelihood.choice_sets.count_choices(weights[rows])
        )

    def compute_gradient() -> Gradient:
        gradients = {name: np.zeros(task_reward.shape) for name, task_reward in rewards.items()}
        for name, evaluation in evaluations.items():
            pair_gradient = evaluation.compute_reward_gradient()
            gradients[name] = pair_gradient if rewards[name].ndim == 2 else pair_gradient.sum(axis=1)
        return (
            gradients if isinstance(reward, Mapping) else choice_model.join_arrays(list(gradients.values()))
        )

    return LogLikelihood(sum(evaluation.value for evaluation in evaluations.values()), compute_gradient)
