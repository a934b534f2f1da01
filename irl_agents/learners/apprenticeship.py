"""Apprenticeship learning (Abbeel and Ng 2004): max-margin, projection, and the loop shared with SSIRL."""

from collections.abc import Callable
from os import PathLike
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.expectations import estimate_tail_fraction
from irl_agents.data.validation import create_type_error, split_labeled
from irl_agents.inference.estimation import Callback
from irl_agents.learners.convex_projection import ConvexHullProjection
from irl_agents.learners.cycle_constraints import CycleConstrainedPlanner
from irl_agents.learners.feature_scaling import FeatureSpace
from irl_agents.models.submodel import ReachableSubmodel, collect_source_states
from irl_agents.models.tasks import match_task_frequencies
from irl_agents.results.fit import Fit, count_initial_states
from irl_agents.results.matching import MatchingFit
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_agents.solvers.convergence import IterationLimit
from irl_agents.solvers.planning import Solution, solve
from irl_agents.solvers.policies import Mixture, uniform_policy, validate_policy
from irl_envs import checks
from irl_envs.mdp import Model, TabularMDP, as_mdp
from irl_envs.sampling import Seed

# Returns the next search direction (K,), and whether the stopping test applies to that iteration.
DirectionRule = Callable[[ConvexHullProjection], tuple[np.ndarray, bool]]
DEFAULT_RELATIVE_TOLERANCE = 5e-4
DISTANCE_RESOLUTION = 1e-6  # relative differences between distances below this are treated as solver error


class MatchingOptions(TypedDict, total=False):
    """The keyword arguments of ``max_margin``, ``projection`` and ``ssirl``. See ``max_margin``."""

    tol: float | None
    max_iterations: int | None
    first_policy: ArrayLike | None
    seed: Seed
    standardize: bool
    tail: bool
    planner: Callable[..., Solution]
    callback: Callback | None


def max_margin(model: Model, demos: Demonstrations | ArrayLike, **options: Unpack[MatchingOptions]) -> Fit:
    """Match the expert's feature expectations by max-margin apprenticeship learning.

    Each iteration plans for the reward that best separates the expert's feature expectations from those of
    all previous policies. At discount 1, only rewards without a positive-reward cycle are considered, so
    cycles in the demonstrations are not imitated.

    Source: Abbeel and Ng, "Apprenticeship Learning via Inverse Reinforcement Learning" (ICML 2004).

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations, or the expert's feature expectations, of shape (K,).
        **options: The keyword arguments below.

    Keyword Args:
        tol: The tolerance on the Frank-Wolfe gap, which bounds how much closer to the expert any mixture of
            policies can be. It is in the units of the feature with the largest range. The default is 0.0005
            times that range times the discounted episode length.
        max_iterations: The maximum number of planned policies. The default is 2000, and warns if reached.
        first_policy: The initial policy, of shape (S,) or (S, A). The default is the uniform policy.
        seed: If given, the initial policy is drawn at random, as in the paper. Ignored at discount 1.
        standardize: Whether to divide each feature by its range and, unless the model has terminal states,
            subtract its median. The default is True. The weights are always in the original units.
        tail: Whether to extrapolate truncated episodes, as ``feature_expectations`` does. The default is
            True.
        planner: A function with the signature of ``solve``, which is the default. It receives the submodel
            of the states that are reachable from the initial or demonstrated states.
        callback: Called with each new row of the history.

    Returns:
        The fit. Its ``policy`` is the mixture of policies closest to the expert. Its ``weights`` and
        ``reward`` are those of ``nearest_policy``, the closest single policy.

    Raises:
        ValueError: If the demonstrations contradict the model, or an option is invalid.
        TypeError: If ``demos`` is a path or a table instead of ``Demonstrations``.

    Example:
        >>> import numpy as np
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.eye(2)[[[0, 1], [0, 1]]], discount=0.9)  # action i leads to state i
        >>> demos = irl.Demonstrations.from_arrays([[0, 1, 1, 1]], [[1, 1, 1]])
        >>> fit = irl.max_margin(mdp, demos)
        >>> fit.single_policy.tolist()
        [1, 1]
    """
    return match_expert("max_margin", model, demos, lambda hull: (hull.residual, True), **options)


def projection(model: Model, demos: Demonstrations | ArrayLike, **options: Unpack[MatchingOptions]) -> Fit:
    """Match the expert's feature expectations by the projection method of apprenticeship learning.

    It differs from ``max_margin`` in the search direction. The expert's feature expectations are projected
    onto the segment from the previous projection to the latest policy. That converges slowly near the
    optimum, so after 100 iterations, every second one restarts from the closest mixture.

    Source: Abbeel and Ng, "Apprenticeship Learning via Inverse Reinforcement Learning" (ICML 2004).

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations, or the expert's feature expectations, of shape (K,).
        **options: ``tol``, ``max_iterations``, ``first_policy``, ``seed``, ``standardize``, ``tail``,
            ``planner`` and ``callback``, as in ``max_margin``.

    Returns:
        The fit. Its ``policy`` is the mixture of policies closest to the expert. Its ``weights`` and
        ``reward`` are those of ``nearest_policy``, the closest single policy.

    Raises:
        ValueError: If the demonstrations contradict the model, or an option is invalid.
        TypeError: If ``demos`` is a path or a table instead of ``Demonstrations``.

    Example:
        >>> import numpy as np
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.eye(2)[[[0, 1], [0, 1]]], discount=0.9)  # action i leads to state i
        >>> demos = irl.Demonstrations.from_arrays([[0, 1, 1, 1]], [[1, 1, 1]])
        >>> fit = irl.projection(mdp, demos)
        >>> fit.single_policy.tolist()
        [1, 1]
    """
    projected_point = None

    def compute_direction(hull: ConvexHullProjection) -> tuple[np.ndarray, bool]:
        nonlocal projected_point
        if projected_point is None or (len(hull.points) > 100 and len(hull.points) % 2):
            projected_point = hull.target - hull.residual
        else:
            segment = hull.points[-1] - projected_point
            step_size = segment @ (hull.target - projected_point) / (segment @ segment or 1)
            projected_point = projected_point + np.clip(step_size, 0, 1) * segment
        return hull.target - projected_point, True

    return match_expert("projection", model, demos, compute_direction, **options)


@limit_blas_threads
def match_expert(
    learner: str,
    model: Model,
    demos: Demonstrations | ArrayLike,
    direction_rule: DirectionRule,
    unlabeled: Demonstrations | None = None,
    /,
    *,
    tol: float | None = None,
    max_iterations: int | None = None,
    first_policy: ArrayLike | None = None,
    seed: Seed = None,
    standardize: bool = True,
    tail: bool = True,
    planner: Callable[..., Solution] = solve,
    callback: Callback | None = None,
) -> Fit:
    """Match the expert's feature expectations on the reachable submodel.

    ``unlabeled`` holds the validated episodes that ``direction_rule`` uses. Their states count as
    demonstrated.
    """
    full_mdp = match_task_frequencies(model, demos)
    iteration_limit = IterationLimit(max_iterations, default=2000)
    expert = _validate_expert(full_mdp, demos)
    submodel = ReachableSubmodel(full_mdp, collect_source_states(as_mdp(model), expert, unlabeled))
    mdp = submodel.mdp
    space = FeatureSpace(mdp, standardize)
    target, tail_fraction = _compute_expert_point(space, submodel, expert, tail)
    full_first_policy = _create_first_policy(submodel, first_policy, seed)
    policies = [full_first_policy[submodel.states]]
    policy_weights = [np.zeros(mdp.n_features)]
    first_point, discounted_time = space.embed_policy(policies[0])
    max_range = float(mdp.feature_map.ranges.max())
    distance_scale = max_range if standardize else 1.0  # converts distances to the units of `tol`
    if mdp.discount == 1:  # episodes of the first policy can be far longer than the expert's
        discounted_time = min(
            discounted_time, max(float(np.abs(target).max()) * distance_scale / max_range, 1)
        )
    default_tol = DEFAULT_RELATIVE_TOLERANCE * max_range / distance_scale * discounted_time
    tol = default_tol if tol is None else checks.validate_number("tol", tol) / distance_scale
    min_distance = DISTANCE_RESOLUTION * default_tol
    hull = ConvexHullProjection(target)
    hull.add_point(first_point)
    constrained_planner = CycleConstrainedPlanner(mdp, space.scales, hull, planner)

    history: list[dict[str, float]] = []
    nearest_index = 0
    nearest_distance = np.inf
    distance_lower_bound = 0.0  # on the distance of any policy from the expert
    converged = hull.margin <= min_distance
    while not converged and len(history) < iteration_limit.limit:
        direction, can_terminate = direction_rule(hull)
        plan = constrained_planner.plan_direction(direction)
        if plan is None:
            converged = True
            break
        weights, policy = plan
        point, _ = space.embed_policy(policy)
        policies.append(policy.astype(np.min_scalar_type(-mdp.n_actions)))
        policy_weights.append(weights * space.scales)
        hull.add_point(point)
        distance = float(np.linalg.norm(target - point))
        # If a policy is planned repeatedly, its first weights are kept regardless of solver error.
        if distance < nearest_distance * (1 - DISTANCE_RESOLUTION):
            nearest_index = len(policies) - 1
            nearest_distance = distance
        if can_terminate:
            distance_lower_bound = max(distance_lower_bound, float(weights @ (target - point)))
        gap = max(hull.margin - distance_lower_bound, 0)
        converged = (can_terminate and gap <= max(tol, min_distance)) or hull.margin <= min_distance
        metrics = {
            "margin": hull.margin * distance_scale,
            "gap": gap * distance_scale,
            "distance": distance * distance_scale,
        }
        history.append({"iteration": len(history) + 1} | metrics)
        if callback:
            callback(history[-1])
    if not converged:
        iteration_limit.warn_if_default(learner)
    support_indices = np.flatnonzero(hull.mixing_weights).tolist()
    full_policies = {0: full_first_policy}
    for index in {nearest_index, *support_indices} - {0}:
        reward = submodel.full_mdp.reward(policy_weights[index])
        full_policies[index] = submodel.extend_policy(policies[index], reward)
    nearest_policy = full_policies[nearest_index]
    return MatchingFit.from_weights(
        learner,
        model,
        policy_weights[nearest_index],
        policy=Mixture(
            [full_policies[index] for index in support_indices], hull.mixing_weights[support_indices]
        ),
        nearest_policy=nearest_policy.astype(np.intp) if nearest_policy.ndim == 1 else nearest_policy,
        history=history,
        converged=bool(converged),
        planner_calls=constrained_planner.call_count,
        tail_share=tail_fraction,
        initial_counts=count_initial_states(expert) if isinstance(expert, Demonstrations) else None,
    )


def _validate_expert(mdp: TabularMDP, demos: Demonstrations | ArrayLike) -> Demonstrations | np.ndarray:
    """Return the labeled episodes of ``demos``, or ``demos`` as feature expectations (K,)."""
    if isinstance(demos, str | PathLike) or hasattr(demos, "columns"):
        raise create_type_error(demos)
    if isinstance(demos, Demonstrations):
        return split_labeled(mdp, demos)[0]
    name = "demos, read as the expert's feature expectations,"
    return checks.as_finite_array(name, demos, (mdp.n_features,))


def _compute_expert_point(
    space: FeatureSpace, submodel: ReachableSubmodel, expert: Demonstrations | np.ndarray, tail: bool
) -> tuple[np.ndarray, float | None]:
    """Return the expert's feature expectations (K,) in ``space``, and the ``tail_share`` of the fit."""
    if not isinstance(expert, Demonstrations):
        return space.embed_expectations(expert), None
    demos = submodel.encode_demonstrations(expert)
    point = space.embed_groups(demos, np.zeros(len(demos), int), tail)[0]
    return point, estimate_tail_fraction(submodel.mdp, demos) if tail else 0.0


def _create_first_policy(
    submodel: ReachableSubmodel, first_policy: ArrayLike | None, seed: Seed
) -> np.ndarray:
    """Return the initial policy on the full model. Random actions are drawn for the reachable states only."""
    full_mdp = submodel.full_mdp
    if first_policy is not None:
        return validate_policy(full_mdp, first_policy)
    if seed is None or full_mdp.discount == 1:  # a random deterministic policy might never terminate
        return uniform_policy(full_mdp)
    priorities = full_mdp.allowed.astype(float)
    priorities[submodel.states] += np.random.default_rng(seed).random(submodel.mdp.allowed.shape)
    return priorities.argmax(axis=1)
