"""The entropy-regularized (soft) planner."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.solvers import kernels
from irl_agents.solvers.convergence import IterationLimit
from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.parallel import run_partitioned
from irl_agents.solvers.planning import Solution, get_initial_values, solve
from irl_agents.solvers.policy_linear_system import ROUNDING_ERROR, PolicyLinearSystem
from irl_agents.solvers.reward_scaling import RewardMagnitudes, zero_rounding_residuals
from irl_agents.solvers.undiscounted import UnboundedError, create_bounded_system
from irl_envs import checks
from irl_envs.mdp import Model, TabularMDP, as_mdp


@dataclass(frozen=True, eq=False)
class SoftSolution(Solution):
    """The result of ``soft_solve``, whose ``policy`` holds action probabilities of shape (S, A).

    Attributes:
        log_policy: Log-probabilities of the actions, of shape (S, A).
        mdp: The model that was solved.
    """

    log_policy: np.ndarray
    mdp: TabularMDP

    @cached_property
    def linear_system(self) -> PolicyLinearSystem:
        return create_bounded_system(self.mdp, self.policy)


def soft_solve(
    model: Model,
    reward: ArrayLike,
    *,
    tol: float = 1e-6,
    warm_start: Solution | ArrayLike | None = None,
    max_iterations: int | None = None,
) -> SoftSolution:
    """Compute the policy that maximizes expected reward plus entropy, at temperature 1.

    Solves the soft Bellman equation ``V(s) = log sum_a exp Q(s, a)`` by soft policy iteration, which is
    Newton's method. The policy is the softmax of Q: the maximum causal entropy policy of Ziebart, Bagnell and
    Dey (2010), and the dynamic logit of Rust (1987). An acyclic model is solved by backward induction.

    Args:
        model: A ``TabularMDP``, or an environment or model that has one.
        reward: Rewards of shape (S,) or (S, A).
        tol: Bound on the maximum error of the values. At discount 1 there is no a priori bound, so the
            iteration continues until the residual is at the level of rounding error.
        warm_start: A previous solution, or values of shape (S,).
        max_iterations: Maximum number of soft backups. Reaching it sets ``converged`` to False without a
            warning. With None, the limit is 1,000 and reaching it issues a ``ConvergenceWarning``.

    Returns:
        A ``Solution`` with soft values of shape (S,) and action probabilities of shape (S, A). Its
        additional attribute ``log_policy`` holds the log-probabilities.

    Raises:
        ValueError: If an argument is invalid, or if the soft values are unbounded at discount 1.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP([[[1], [1]]], discount=0.9)  # one state and two actions
        >>> irl.soft_solve(mdp, reward=[[0, 1]]).policy.round(3).tolist()
        [[0.269, 0.731]]
    """
    mdp = as_mdp(model)
    dynamics = get_dynamics(mdp)
    discount = mdp.discount
    tol = checks.validate_number("tol", tol)
    iteration_limit = IterationLimit(max_iterations, default=1000)
    rewards = dynamics.expand_rewards(mdp.validate_reward(reward))
    values = get_initial_values(dynamics, warm_start)
    # The entropy bonus acts as a reward of magnitude about 1.
    magnitudes = RewardMagnitudes.from_rewards(rewards, minimum=1)
    backup = partial(kernels.apply_soft_backup, dynamics.csr, discount, mdp.terminal, rewards)
    new_values = np.empty(mdp.n_states)
    policy = np.empty(rewards.shape)
    if dynamics.acyclic:  # each reward is read once, so the log-probabilities can overwrite the rewards
        backup(new_values, new_values, rewards, policy, dynamics.backward_order, 0, mdp.n_states)
        return SoftSolution(new_values, policy, True, 1, rewards, mdp)
    if discount == 1 and warm_start is None:
        # Starting from the unregularized optimum guarantees that the first policy terminates.
        values = solve(mdp, reward).values
    log_policy = np.empty(rewards.shape)
    states = np.arange(mdp.n_states, dtype=np.uint32)
    for iteration in range(1, iteration_limit.limit + 1):
        run_partitioned(
            backup, mdp.n_states, 3 * dynamics.backup_cost, values, new_values, log_policy, policy, states
        )
        residual = np.where(mdp.terminal, 0, new_values - values)
        low = residual.min()
        high = residual.max()
        max_abs_value = np.abs(values).max()
        if max_abs_value > 1e11 * (1 + magnitudes.maximum) and discount == 1:
            raise _create_unbounded_error()
        rounding_error = 8 * ROUNDING_ERROR * (1 + magnitudes.scale)
        if magnitudes.has_large_penalty:
            system = PolicyLinearSystem.from_policy(dynamics, policy)
            low, high = zero_rounding_residuals(residual, values, system.compute_next_values(np.abs(values)))
        else:
            rounding_error += 8 * ROUNDING_ERROR * max_abs_value
        converged = discount * (high - low) <= max(tol * (1 - discount), rounding_error)
        if converged or iteration == iteration_limit.limit:
            break
        # An inexact Newton step is sufficient far from the solution, and also for the last step.
        forcing_term = min(0.1, max(high - low, 1e-4, 0.2 * tol / (high - low)))
        accuracy = 1e-10 if discount == 1 else (1 - discount) ** 0.5 * forcing_term
        try:
            values = values + create_bounded_system(mdp, policy).solve(residual, accuracy=accuracy)
        except RuntimeError:  # singular system: the termination probability underflowed
            raise _create_unbounded_error() from None
    if not converged:
        iteration_limit.warn_if_default("The soft planner")
    elif (
        discount == 1
        and create_bounded_system(mdp, policy).solve((~mdp.terminal).astype(float), accuracy=0.01).max()
        > 1e11
    ):
        # Episodes are so long that the growth of the values is below the rounding error.
        raise _create_unbounded_error()
    shift = discount / (1 - discount) * (low + high) / 2 if discount < 1 else 0
    values = np.where(mdp.terminal, 0, new_values + shift)
    return SoftSolution(values, policy, bool(converged), iteration, log_policy, mdp)


def _create_unbounded_error() -> UnboundedError:
    return UnboundedError(
        "The soft values are unbounded at discount=1: a cycle has a non-negative mean reward plus entropy. "
        "Use a discount below 1, or add a cost to every step."
    )
