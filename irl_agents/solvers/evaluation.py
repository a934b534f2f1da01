"""Policy evaluation: state values and occupancy measures."""

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.policies import Policy, as_probabilities, iterate_members
from irl_agents.solvers.reward_scaling import solve_with_refinement
from irl_agents.solvers.undiscounted import create_bounded_system
from irl_envs.mdp import Model, as_mdp


def evaluate(model: Model, policy: Policy, reward: ArrayLike) -> np.ndarray:
    """Compute the expected discounted return of a policy from each state.

    Solves the linear Bellman equation ``V = r + discount * P @ V`` of the policy (Puterman, "Markov Decision
    Processes", 1994, section 6.1).

    Args:
        model: A ``TabularMDP``, or an environment or model that has one.
        policy: Actions of shape (S,), action probabilities of shape (S, A), or a ``Mixture`` of them.
        reward: Rewards of shape (S,) or (S, A).

    Returns:
        State values of shape (S,), which are 0 in terminal states.

    Raises:
        ValueError: If ``policy`` or ``reward`` is invalid for the model or if, at discount 1, the policy
            collects a non-zero reward in a recurrent state.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP([[[1, 0], [0, 1]], [[1, 0], [0, 1]]], discount=0.5)  # action a leads to state a
        >>> irl.evaluate(mdp, policy=[1, 1], reward=[0, 1]).round(3).tolist()
        [1.0, 2.0]
    """
    mdp = as_mdp(model)
    rewards = get_dynamics(mdp).expand_rewards(mdp.validate_reward(reward), masked_value=0)
    values = np.zeros(mdp.n_states)
    for weight, member in iterate_members(mdp, policy):
        policy_rewards = np.einsum("sa,sa->s", as_probabilities(member, mdp.n_actions), rewards)
        system = create_bounded_system(mdp, member, counted_mask=policy_rewards != 0)
        values += weight * solve_with_refinement(system, policy_rewards)
    values[mdp.terminal] = 0
    return values


def occupancy(model: Model, policy: Policy, *, accuracy: float = 1e-12) -> np.ndarray:
    """Compute the expected discounted number of visits to each state-action pair.

    Episodes start from the model's initial distribution. This is the unnormalized occupancy measure, which
    solves the transposed Bellman equation (Puterman, "Markov Decision Processes", 1994, section 6.9).

    Args:
        model: A ``TabularMDP``, or an environment or model that has one.
        policy: Actions of shape (S,), action probabilities of shape (S, A), or a ``Mixture`` of them.
        accuracy: Relative residual tolerance of the linear solver.

    Returns:
        Visit counts of shape (S, A), which are 0 in terminal states. Without terminal states they sum to
        ``1 / (1 - discount)``.

    Raises:
        ValueError: If ``policy`` is invalid for the model or if, at discount 1, it can reach a recurrent
            state from the initial distribution.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP([[[1, 0], [0, 1]], [[1, 0], [0, 1]]], discount=0.5, initial=[1, 0])
        >>> irl.occupancy(mdp, policy=[1, 1]).round(3).tolist()
        [[0.0, 1.0], [0.0, 1.0]]
    """
    mdp = as_mdp(model)
    visits = np.zeros((mdp.n_states, mdp.n_actions))
    for weight, member in iterate_members(mdp, policy):
        system = create_bounded_system(mdp, member, initial_mask=mdp.initial > 0)
        state_visits = np.maximum(system.solve(mdp.initial, transposed=True, accuracy=accuracy), 0)
        visits += as_probabilities(member, mdp.n_actions) * (weight * state_visits)[:, None]
    visits[mdp.terminal] = 0
    return visits
