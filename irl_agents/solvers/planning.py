"""Value iteration, policy iteration and modified policy iteration, which share one main loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.solvers import backward_induction, kernels
from irl_agents.solvers.convergence import IterationLimit
from irl_agents.solvers.dynamics import Dynamics, get_dynamics
from irl_agents.solvers.parallel import MIN_WORK_PER_THREAD, run_partitioned
from irl_agents.solvers.policy_linear_system import ROUNDING_ERROR, PolicyLinearSystem
from irl_agents.solvers.reward_scaling import RewardMagnitudes, find_best_actions, zero_rounding_residuals
from irl_agents.solvers.undiscounted import plan_undiscounted
from irl_envs import checks
from irl_envs.mdp import Model, TabularMDP, as_mdp

WARM_START_HORIZON = 1e9  # effective horizon of the discounted warm start at discount 1, in steps

# Maps the greedy policy's linear system, the Bellman residual, its span and the number of changed actions to
# the update of the values.
PolicyEvaluator = Callable[[PolicyLinearSystem, np.ndarray, float, int], np.ndarray]


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of a planner.

    Attributes:
        values: Optimal state values of shape (S,), which are 0 in terminal states.
        policy: Optimal actions of shape (S,) or, from ``soft_solve``, action probabilities of shape (S, A).
        converged: Whether the tolerance was met within the iteration limit.
        iterations: Number of Bellman backups performed.
    """

    values: np.ndarray
    policy: np.ndarray
    converged: bool
    iterations: int


def solve(
    model: Model,
    reward: ArrayLike,
    *,
    tol: float = 1e-6,
    warm_start: Solution | ArrayLike | None = None,
    max_iterations: int | None = None,
) -> Solution:
    """Compute the optimal values and policy by modified policy iteration with adaptive evaluation depth.

    This is the recommended planner. It follows Puterman and Shin, "Modified Policy Iteration Algorithms for
    Discounted Markov Decision Problems" (1978). An acyclic model is solved by one pass of backward induction,
    and any other model at discount 1 by policy iteration. Ties go to the lowest action index.

    Args:
        model: A ``TabularMDP``, or an environment or model that has one.
        reward: Rewards of shape (S,) or (S, A).
        tol: The maximum error of the values is ``tol * min(1, max(abs(reward)))``, up to rounding error.
            If a penalty exceeds 1,000 times the magnitude of the highest non-zero reward, that magnitude
            replaces the maximum, and the penalty's rounding error affects only the states that incur it.
        warm_start: A previous solution, or values of shape (S,). It affects speed, not the error bound.
        max_iterations: Maximum number of Bellman backups. Reaching it sets ``converged`` to False without
            a warning. With None, the limit is 1,000,000 and reaching it issues a ``ConvergenceWarning``.

    Returns:
        A ``Solution`` with values of shape (S,) and actions of shape (S,).

    Raises:
        ValueError: If an argument is invalid, or if the values are unbounded at discount 1.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP([[[1, 0], [0, 1]], [[1, 0], [0, 1]]], discount=0.5)  # action a leads to state a
        >>> solution = irl.solve(mdp, reward=[0, 1])
        >>> solution.policy.tolist(), solution.values.round(3).tolist()
        ([1, 1], [1.0, 2.0])
    """
    return _run_planner(
        model, reward, _AdaptiveEvaluator(is_cold_start=warm_start is None), tol, warm_start, max_iterations
    )


def policy_iteration(
    model: Model,
    reward: ArrayLike,
    *,
    tol: float = 1e-6,
    warm_start: Solution | ArrayLike | None = None,
    max_iterations: int | None = None,
) -> Solution:
    """Compute the optimal values and policy by policy iteration, with exact policy evaluation.

    See Howard, "Dynamic Programming and Markov Processes" (1960). ``solve`` is usually faster.

    Args:
        model: A ``TabularMDP``, or an environment or model that has one.
        reward: Rewards of shape (S,) or (S, A).
        tol: Bound on the error of the values, as in ``solve``.
        warm_start: A previous solution, or values of shape (S,).
        max_iterations: Maximum number of policy improvement steps, as in ``solve``.

    Returns:
        A ``Solution`` with values of shape (S,) and actions of shape (S,).

    Raises:
        ValueError: If an argument is invalid, or if the values are unbounded at discount 1.
    """
    policy_hashes = set[int]()
    is_cycling = False

    def evaluate_exactly(
        system: PolicyLinearSystem, residual: np.ndarray, span: float, changed_count: int
    ) -> np.ndarray:
        nonlocal is_cycling
        policy_hash = hash(system.rows.tobytes())
        is_cycling |= changed_count > 0 and policy_hash in policy_hashes
        policy_hashes.add(policy_hash)
        # A policy repeats only through rounding error. An exact solve would amplify that error again, so
        # finish with plain backups.
        return residual if is_cycling else system.solve(residual)

    return _run_planner(model, reward, evaluate_exactly, tol, warm_start, max_iterations)


def value_iteration(
    model: Model,
    reward: ArrayLike,
    *,
    tol: float = 1e-6,
    warm_start: Solution | ArrayLike | None = None,
    max_iterations: int | None = None,
) -> Solution:
    """Compute the optimal values and policy by repeated Bellman backups.

    See Bellman, "Dynamic Programming" (1957). At discount 1 this uses the same algorithm as ``solve``.

    Args:
        model: A ``TabularMDP``, or an environment or model that has one.
        reward: Rewards of shape (S,) or (S, A).
        tol: Bound on the error of the values, as in ``solve``.
        warm_start: A previous solution, or values of shape (S,).
        max_iterations: Maximum number of Bellman backups, as in ``solve``.

    Returns:
        A ``Solution`` with values of shape (S,) and actions of shape (S,).

    Raises:
        ValueError: If an argument is invalid, or if the values are unbounded at discount 1.
    """
    return _run_planner(model, reward, lambda system, residual, *_: residual, tol, warm_start, max_iterations)


def get_initial_values(dynamics: Dynamics, warm_start: Solution | ArrayLike | None) -> np.ndarray:
    """Return the validated values (S,) of ``warm_start``, or zeros. Terminal states have value 0."""
    if warm_start is None:
        return np.zeros(dynamics.n_states)
    values = warm_start.values if isinstance(warm_start, Solution) else warm_start
    return np.where(dynamics.terminal, 0, checks.as_finite_array("warm_start", values, (dynamics.n_states,)))


def _run_planner(
    model: Model,
    reward: ArrayLike,
    evaluator: PolicyEvaluator,
    tol: float,
    warm_start: Solution | ArrayLike | None,
    max_iterations: int | None,
) -> Solution:
    mdp = as_mdp(model)
    dynamics = get_dynamics(mdp)
    discount = mdp.discount
    tol = checks.validate_number("tol", tol)
    iteration_limit = IterationLimit(max_iterations, default=1_000_000)
    rewards = dynamics.expand_rewards(mdp.validate_reward(reward))
    values = get_initial_values(dynamics, warm_start)
    magnitudes = RewardMagnitudes.from_rewards(rewards)
    scale = magnitudes.scale
    if scale == 0:
        return Solution(np.zeros(mdp.n_states), dynamics.valid_pair_mask.argmax(axis=1), True, 0)
    if dynamics.acyclic and (discount == 1 or isinstance(evaluator, _AdaptiveEvaluator)):
        values = backward_induction.compute_optimal_values(
            dynamics.csr, dynamics.backward_order, rewards, discount
        )
        optimal_mask = find_best_actions(
            dynamics, rewards, values, 64 * ROUNDING_ERROR * scale, 256 * ROUNDING_ERROR
        )
        return Solution(values, optimal_mask.argmax(axis=1), True, 1)
    if discount == 1:
        propose_policy = partial(_solve_near_undiscounted, mdp, reward)
        return Solution(*plan_undiscounted(mdp, rewards, magnitudes, iteration_limit, propose_policy))

    system = PolicyLinearSystem(dynamics, dynamics.matrix, dynamics.first_rows.copy())
    gap_bounds = np.where(dynamics.valid_pair_mask.ravel(), 0, np.inf)
    residual = np.empty(mdp.n_states)
    max_gap_change = 0.0
    # The optimal values differ from T v by at most discount / (1 - discount) times the residual's span.
    span_tolerance = tol * min(1, magnitudes.reference) * (1 - discount)
    tie_tolerance = max(span_tolerance, 64 * ROUNDING_ERROR * scale)
    matrix = dynamics.csr
    flat_rewards = rewards.ravel()
    cost = dynamics.backup_cost
    backup = (
        partial(_run_parallel_backup, cost, mdp.n_states)
        if cost >= 2 * MIN_WORK_PER_THREAD
        else kernels.apply_bellman_backup
    )
    per_state_rounding = False  # whether each state's rounding error is bounded separately
    for iteration in range(1, iteration_limit.limit + 1):
        # A cold start has zero values, so its first backup skips the matrix product.
        backup_discount = 0.0 if iteration == 1 and warm_start is None else discount
        low, high, max_abs_value, changed_count = backup(
            matrix,
            flat_rewards,
            backup_discount,
            values,
            gap_bounds,
            max_gap_change,
            tie_tolerance,
            system.rows,
            residual,
            0,
            residual.size,
        )
        if changed_count:
            system.clear_caches()
        if per_state_rounding:
            low, high = zero_rounding_residuals(residual, values, system.compute_next_values(np.abs(values)))
            converged = high - low <= max(span_tolerance, 4 * ROUNDING_ERROR * scale)
        else:
            rounding_error = 4 * ROUNDING_ERROR * (max_abs_value + max(scale, -low))
            converged = discount * (high - low) <= max(span_tolerance, rounding_error)
        if converged or iteration == iteration_limit.limit:
            values += residual + discount / (1 - discount) * (low + high) / 2
            values[dynamics.terminal] = 0
            if magnitudes.has_large_penalty and not per_state_rounding and rounding_error > tie_tolerance:
                per_state_rounding = True
            # Stop unless the values just shrank substantially: they would then retain the rounding error of
            # their previous magnitude.
            elif (
                per_state_rounding
                or ROUNDING_ERROR * max_abs_value <= tie_tolerance
                or np.abs(values).max() > max_abs_value / 2
            ):
                break
            converged = False
            max_gap_change = 2 * (max_abs_value + np.abs(values).max())
            continue
        if not dynamics.episodic and (low > 0 or high < 0):
            # A constant shift does not change the greedy policy, and removing it preserves precision.
            residual -= min(low, high, key=abs)
        step = evaluator(system, residual, high - low, changed_count)
        max_gap_change = discount * kernels.add_step(values, step) + ROUNDING_ERROR * max_abs_value
    if not converged:
        iteration_limit.warn_if_default("The planner")
    if per_state_rounding:
        optimal_mask = find_best_actions(dynamics, rewards, values, tie_tolerance, 16 * ROUNDING_ERROR)
    else:
        optimal_mask = gap_bounds.reshape(rewards.shape) <= tie_tolerance
    return Solution(values, optimal_mask.argmax(axis=1), bool(converged), iteration)


def _solve_near_undiscounted(mdp: TabularMDP, reward: ArrayLike, values: np.ndarray) -> np.ndarray | None:
    """Return the optimal policy at a discount near 1, or None unless it terminates well within the horizon.

    The discounted problem can be solved by sweeps, which are faster than exact evaluations.
    """
    discounted_mdp = mdp.replace(discount=1 - 1 / WARM_START_HORIZON)
    policy = solve(discounted_mdp, reward, warm_start=values, max_iterations=1000).policy
    system = PolicyLinearSystem.from_policy(get_dynamics(discounted_mdp), policy)
    episode_lengths = system.solve(np.ones(mdp.n_states), accuracy=0.01)
    return policy if episode_lengths.max() < WARM_START_HORIZON / 100 else None


def _run_parallel_backup(cost: float, n_states: int, *arguments: object) -> tuple[float, float, float, int]:
    """Run ``kernels.apply_bellman_backup`` over all states in parallel."""
    kernel_arguments = arguments[:-2]  # ``run_partitioned`` supplies ``start`` and ``end``
    lows, highs, max_abs_values, changed_counts = zip(
        *run_partitioned(kernels.apply_bellman_backup, n_states, cost, *kernel_arguments), strict=True
    )
    return min(lows), max(highs), max(max_abs_values), sum(changed_counts)


class _AdaptiveEvaluator:
    """Partial policy evaluation that spends about as long on sweeps as one backup takes.

    If sweeps converge slowly, as they do near discount 1, it evaluates the policy exactly whenever the
    stalled iterations have cost as much as one exact evaluation.
    """

    def __init__(self, *, is_cold_start: bool) -> None:
        self.previous_span = np.inf
        self.stalled_cost = 0.0
        self.in_initial_phase = is_cold_start
        self.changed_counts = list[int]()

    def __call__(
        self, system: PolicyLinearSystem, residual: np.ndarray, span: float, changed_count: int
    ) -> np.ndarray:
        backup_cost = system.dynamics.backup_cost
        sweep_count = max(2, round(backup_cost / system.layout.cost))
        if min(span / self.previous_span, system.dynamics.discount**sweep_count) > 0.75:
            self.stalled_cost += 2 * backup_cost
        self.previous_span = span
        if self.stalled_cost > 500_000 + 20 * backup_cost:
            self.stalled_cost = 0.0
            return system.solve(residual, accuracy=1e-6)
        if self._should_skip_sweeps(system.dynamics, changed_count):
            return residual
        # While many actions are changing, an inexact evaluation is sufficient.
        return system.run_sweeps(
            residual, sweep_count, tolerance=span * min(0.1, changed_count / residual.size / 2)
        )

    def _should_skip_sweeps(self, dynamics: Dynamics, changed_count: int) -> bool:
        """Return whether sweeps would be wasted because only a backup can extend a shortest path.

        That holds for deterministic transitions while any action changes. For nearly deterministic ones, it
        holds after a cold start while the number of changed actions decreases.
        """
        if dynamics.is_shortest_path_problem:
            return changed_count > 0
        if self.in_initial_phase:
            self.in_initial_phase = dynamics.mean_row_length < 2 and (
                len(self.changed_counts) < 2 or changed_count < self.changed_counts[-1]
            )
            self.changed_counts.append(changed_count)
        return self.in_initial_phase
