"""Policy representations: actions (S,), action probabilities (S, A), or a ``Mixture`` of them."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from irl_envs import checks
from irl_envs.mdp import Model, TabularMDP, as_mdp


class Mixture:
    """A mixed policy, which samples one member at the start of each episode and follows it throughout.

    Args:
        policies: The N members, each either actions of shape (S,) or action probabilities of shape (S, A).
        weights: Probability of each member, of shape (N,).

    Raises:
        ValueError: If ``weights`` is not a probability distribution over the members.

    Example:
        >>> import irl_agents as irl
        >>> irl.Mixture([[0, 0], [1, 1]], weights=[0.25, 0.75])
        Mixture(2 policies, weights [0.25 0.75])
    """

    def __init__(self, policies: Sequence[ArrayLike], weights: ArrayLike) -> None:
        self.policies = [np.asarray(policy) for policy in policies]
        self.weights = checks.as_distribution("weights", weights, (len(self.policies),))

    def __repr__(self) -> str:
        return f"Mixture({len(self.policies)} policies, weights {np.round(self.weights, 3)})"


Policy = ArrayLike | Mixture


def iterate_members(mdp: TabularMDP, policy: Policy) -> Iterator[tuple[float, np.ndarray]]:
    """Yield ``(weight, validated_policy)`` for each member of ``policy`` with a positive weight."""
    if isinstance(policy, Mixture):
        for weight, member in zip(policy.weights, policy.policies, strict=True):
            if weight > 0:
                yield weight, validate_policy(mdp, member)
    else:
        yield 1.0, validate_policy(mdp, policy)


def validate_policy(mdp: TabularMDP, policy: Policy) -> np.ndarray:
    """Validate ``policy`` against ``mdp``, and return it as actions (S,) or probabilities (S, A)."""
    if isinstance(policy, Mixture):
        raise TypeError("policy must be (S,) actions or (S, A) probabilities here, not a Mixture.")
    if hasattr(policy, "policy"):
        raise TypeError(f"Expected a policy, not a {type(policy).__name__}; pass its .policy.")
    array = checks.as_finite_array("policy", policy, (mdp.n_states,), (mdp.n_states, mdp.n_actions))
    if array.ndim == 2:
        array = checks.as_distribution(
            "policy",
            np.where(mdp.terminal[:, None], uniform_policy(mdp), array) if mdp.terminal.any() else array,
        )
    else:
        actions = np.clip(array, 0, mdp.n_actions - 1).astype(np.intp)
        invalid_states = np.flatnonzero(actions != array)
        if invalid_states.size:
            state = invalid_states[0]
            raise ValueError(
                f"policy[{state}] is {array[state]:g}; the actions are 0 to {mdp.n_actions - 1}."
            )
        array = actions
    if not mdp.allowed.all():
        support_mask = as_probabilities(array, mdp.n_actions) > 0
        invalid_pairs = np.flatnonzero(support_mask & ~mdp.allowed & ~mdp.terminal[:, None])
        if invalid_pairs.size:
            raise ValueError(
                f"The policy takes {mdp.describe_pair(invalid_pairs[0])}, which the model does not allow."
            )
    return array


def as_probabilities(policy: np.ndarray, n_actions: int) -> np.ndarray:
    """Convert actions (S,) to one-hot probabilities (S, A). Probabilities are returned unchanged."""
    if policy.ndim == 2:
        return policy
    probabilities = np.zeros((policy.size, n_actions))
    probabilities[np.arange(policy.size), policy] = 1
    return probabilities


def uniform_policy(model: Model) -> np.ndarray:
    """Return the policy that chooses uniformly among the allowed actions of each state.

    Args:
        model: A ``TabularMDP``, or an environment or model that has one.

    Returns:
        Action probabilities of shape (S, A). A state without allowed actions is uniform over all actions.
    """
    mdp = as_mdp(model)
    return compute_frequency_policy(mdp, np.zeros(mdp.allowed.shape))


def compute_frequency_policy(mdp: TabularMDP, counts: np.ndarray, prior: float = 0.0) -> np.ndarray:
    """Normalize ``counts + prior`` (S, A) over the allowed actions. Rows that sum to 0 become uniform."""
    action_mask = mdp.allowed | ~mdp.allowed.any(axis=1, keepdims=True)
    weights = (counts + prior) * action_mask
    weights = np.where(weights.any(axis=1, keepdims=True), weights, action_mask)
    return weights / weights.sum(axis=1, keepdims=True)


def average_probabilities(mdp: TabularMDP, policy: Policy) -> np.ndarray:
    """Return the action probabilities (S, A), averaged over the members of a mixture."""
    return np.sum(
        [weight * as_probabilities(member, mdp.n_actions) for weight, member in iterate_members(mdp, policy)],
        axis=0,
    )
