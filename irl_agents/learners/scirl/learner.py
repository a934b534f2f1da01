"""SCIRL: the expert's feature expectations as the score function of a classifier."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.data.expectations import compute_tail_fraction
from irl_agents.data.validation import (
    convert_to_indices,
    encode_demonstrations,
    require_actions,
    select_labeled_episodes,
)
from irl_agents.inference.estimation import Callback
from irl_agents.learners.scirl import classifier, estimators, replanning
from irl_agents.learners.scirl.feature_spaces import StandardizedSpace, TerminationIndicatorSpace
from irl_agents.likelihood.reward_shift import find_constant_weights
from irl_agents.models.submodel import ReachableSubmodel, collect_source_states
from irl_agents.results.fit import Fit, count_initial_states
from irl_agents.results.model_record import ModelRecord
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_agents.solvers.convergence import IterationLimit
from irl_agents.solvers.policies import as_probabilities, compute_frequency_policy, validate_policy
from irl_envs import checks
from irl_envs.features import FeatureMap, FeaturesLike
from irl_envs.limits import LIMITS
from irl_envs.mdp import Model, TabularMDP, as_mdp
from irl_envs.names import Axes
from irl_envs.sampling import Seed

ESTIMATORS = ("auto", "heuristic", "replanned", "exact", "monte_carlo", "lstd", "lstd_plain")
SOLVERS = {"exact": classifier.iterate_dual_ascent, "subgradient": classifier.iterate_subgradient_descent}


class ScirlSettings(TypedDict):
    """The keyword arguments of ``scirl`` that ``AUTHORS_SETTINGS`` overrides."""

    solver: str
    l2: float
    tail: bool
    standardize: bool


# The settings of the paper's experiments: ``scirl(model, demos, **AUTHORS_SETTINGS)``.
AUTHORS_SETTINGS: ScirlSettings = {"solver": "subgradient", "l2": 0.0, "tail": False, "standardize": False}
HEURISTIC_PENALTY_FRACTION = 0.4

Margin = Callable[[int, int, int], float]


@limit_blas_threads
def scirl(
    model: Model | None,
    demos: Demonstrations,
    *,
    estimator: str = "auto",
    expert: ArrayLike | None = None,
    features: FeaturesLike | None = None,
    discount: float | None = None,
    margin: Margin | None = None,
    l2: float | None = None,
    solver: str = "exact",
    tail: bool = True,
    standardize: bool = True,
    rollouts: int = 10,
    ridge: float = 1e-3,
    exploration: Demonstrations | None = None,
    seed: Seed = 0,
    max_iterations: int | None = None,
    callback: Callback | None = None,
) -> Fit:
    """Learn a reward as the weights of a structured classifier of the expert's actions (SCIRL).

    The classifier's score function is linear in the expert's feature expectations. Only the ``"replanned"``
    estimator calls a planner. With the others, the fit plans on first access to its ``policy``.

    Source: Klein, Geist, Piot and Pietquin, "Inverse Reinforcement Learning through Structured
    Classification" (NIPS 2012). ``scirl(model, demos, **AUTHORS_SETTINGS)`` uses the paper's settings.

    Args:
        model: A model, or an environment that has one. It may be None for the heuristic and LSTD
            estimators, if ``features`` and ``discount`` are given.
        demos: The demonstrations, with actions.
        estimator: The estimator of the expert's feature expectations. ``"heuristic"`` is the paper's Eq. 5,
            which assumes that any other action delays the expert by one step. ``"exact"`` and
            ``"monte_carlo"`` use the model's transitions. ``"lstd"`` is least-squares temporal differences
            (LSTD-mu) with the heuristic for the other actions, and ``"lstd_plain"`` omits the heuristic.
            ``"replanned"`` is ``"exact"`` with a penalty that decreases until the reward's optimal policy
            reproduces the demonstrations. ``"auto"`` is ``"replanned"`` where the heuristic does not suit
            the model and ``standardize`` is True, and otherwise ``"heuristic"``.
        expert: Shape (S,) or (S, A), the policy that all estimators but the heuristic evaluate. The default
            is the empirical policy of the demonstrations.
        features: Shape (S, K) or (S, A, K). Only without a model.
        discount: The discount factor. Only without a model.
        margin: A function ``margin(state, expert_action, action)``. The default is 1 for any other action.
        l2: The classifier's penalty. The default is derived from the data for ``"heuristic"`` and
            ``"lstd"``, decreases from 10 to 0.0001 for ``"replanned"``, and is otherwise 0.1.
        solver: ``"exact"`` for dual coordinate ascent, or the paper's ``"subgradient"`` descent.
        tail: Whether a truncated episode is assumed to stay in its last state.
        standardize: Whether to divide each feature by its range and, unless episodes can terminate,
            center it. The weights are always in the original units.
        rollouts: For ``"monte_carlo"``, the number of episodes simulated from each state-action pair.
        ridge: The regularization strength of LSTD.
        exploration: Additional episodes for LSTD, from any policy.
        seed: The seed of the ``"monte_carlo"`` rollouts.
        max_iterations: The maximum number of solver rounds or, for ``"replanned"``, of penalties.
        callback: Called with each new row of the history.

    Returns:
        The fit, with ``weights`` of shape (K,). Without a model, it has no policy.

    Raises:
        ValueError: If the demonstrations contradict the model or lack actions, the estimator does not apply
            to the model, or an argument is invalid.

    Example:
        >>> import numpy as np
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.eye(2)[[[0, 1], [0, 1]]], discount=0.9)  # action i leads to state i
        >>> demos = irl.Demonstrations.from_arrays([[0, 1, 1, 1]], [[1, 1, 1]])
        >>> fit = irl.scirl(mdp, demos)
        >>> fit.policy.tolist()
        [1, 1]
    """
    checks.validate_choice("estimator", estimator, ESTIMATORS)
    checks.validate_choice("solver", solver, list(SOLVERS))
    mdp = None if model is None else as_mdp(model)
    if mdp is not None and (features is not None or discount is not None):
        raise ValueError(
            "features and discount are accepted only with model=None; use mdp.replace to change a model."
        )
    if mdp is not None:
        feature_map = mdp.feature_map
        discount = mdp.discount
    elif features is None or discount is None:
        raise ValueError("With model=None, both features and discount are required.")
    else:
        feature_map = FeatureMap(features)
        discount = checks.validate_number("discount", discount, maximum=1)
    if l2 is not None and checks.validate_number("l2", l2) == 0 and solver == "exact":
        raise ValueError("solver='exact' requires l2 > 0, but l2=0; use solver='subgradient' for no penalty.")

    encode = partial(encode_demonstrations, mdp) if mdp else partial(_encode_without_model, feature_map)
    demos = select_labeled_episodes(encode(demos))
    require_actions(demos, "SCIRL")
    initial_counts = count_initial_states(demos)
    samples = demos + encode(exploration) if exploration else demos
    n_actions = mdp.n_actions if mdp else max(feature_map.n_actions, int(samples.actions.max()) + 1, 2)
    pairs, counts = np.unique(
        (demos.states * n_actions + demos.actions)[demos.actions != NO_ACTION], return_counts=True
    )
    states, state_indices = np.unique(pairs // n_actions, return_inverse=True)
    actions = pairs % n_actions
    margins = _compute_margins(margin, states[state_indices], actions, n_actions, mdp)

    submodel = None
    if mdp is not None:
        # ``margin`` and ``expert`` use the indices of the full model; all later steps use the submodel's.
        submodel = ReachableSubmodel(mdp, collect_source_states(mdp, samples))
        if expert is not None:
            expert = validate_policy(mdp, expert)[submodel.states]
        mdp = submodel.mdp
        feature_map = mdp.feature_map
        demos = submodel.encode_demonstrations(demos)
        samples = submodel.encode_demonstrations(samples)
        states = submodel.states.searchsorted(states)

    if estimator == "auto":
        estimator = _select_estimator(mdp, demos, states.size) if mdp and standardize else "heuristic"
    if model is not None and mdp and submodel and estimator == "replanned":
        weights, policy, fit_fields = replanning.fit_with_replanning(
            mdp,
            demos.count_pairs(mdp.n_states, n_actions),
            margins,
            expert=None if expert is None else as_probabilities(validate_policy(mdp, expert), n_actions),
            penalties=replanning.PENALTIES if l2 is None else [l2],
            solver=SOLVERS[solver],
            max_iterations=max_iterations,
            callback=callback,
        )
        fit_fields["policy"] = submodel.extend_policy(policy, submodel.full_mdp.reward(weights))
        return Fit.from_weights("scirl", model, weights, initial_counts=initial_counts, **fit_fields)
    # The heuristic assumes that any other action delays the expert's trajectory by one step.
    uses_heuristic = estimator in ("heuristic", "lstd")
    if uses_heuristic and discount == 1:
        raise ValueError(
            f"estimator={estimator!r} requires discount < 1, because a delay has no cost at discount=1; "
            "use a lower discount, or estimator='replanned' with a model."
        )

    if estimator == "heuristic":
        estimate = estimators.estimate_by_single_rollout(feature_map, discount, demos, states, tail)
    else:
        policy = _get_expert_policy(mdp, expert, demos.count_pairs(feature_map.n_states, n_actions))
        if estimator.startswith("lstd"):
            ridge = checks.validate_number("ridge", ridge)
            estimate = estimators.estimate_by_lstd(
                feature_map, discount, samples, policy, states, ridge, tail
            )
        elif mdp is None:
            raise ValueError(f"estimator={estimator!r} requires a model; 'heuristic' and 'lstd' do not.")
        elif estimator == "exact":
            estimate = estimators.estimate_exactly(mdp, policy, states)
        else:
            rollouts = checks.validate_integer("rollouts", rollouts)
            estimate = estimators.estimate_by_monte_carlo(
                mdp, policy, states, rollouts, np.random.default_rng(seed)
            )

    # If episodes can terminate, a constant reward is a step cost, and centering would add one.
    episodic = mdp.terminal.any() if mdp else demos.terminated.any()
    space = StandardizedSpace(
        feature_map, estimate.columns, scale=standardize, center=standardize and not episodic
    )
    if mdp and episodic and uses_heuristic and standardize and tail:
        constant_weights = find_constant_weights(mdp)
        if constant_weights is not None:
            space = TerminationIndicatorSpace(feature_map, estimate.columns, constant_weights, discount)
    sums = space.transform_estimates(estimate.sums)
    expert_sums = sums[state_indices] if sums.ndim == 2 else sums[state_indices, actions]
    if uses_heuristic:
        differences = (1 - discount) * expert_sums[:, None]
        margins = margins.max(axis=1, keepdims=True)
    else:
        differences = expert_sums[:, None] - sums[state_indices]
    examples = classifier.MarginExamples(np.ascontiguousarray(differences), margins, counts / counts.sum())
    if l2 is None:
        l2 = _compute_heuristic_penalty(examples) if uses_heuristic else 0.1
    theta, fit_fields = _fit_classifier(examples, l2, solver, max_iterations, callback)

    weights = space.restore_weights(theta)
    if uses_heuristic and tail:
        fit_fields["tail_share"] = compute_tail_fraction(demos, discount)
    if submodel and submodel.mdp is not submodel.full_mdp:
        fit_fields["policy"] = partial(submodel.compute_policy, weights)
    if model is not None:
        return Fit.from_weights("scirl", model, weights, initial_counts=initial_counts, **fit_fields)
    record = partial(ModelRecord.from_features, feature_map, discount)
    return Fit(
        learner="scirl",
        weights=weights,
        reward=feature_map.compute_reward(weights),
        model=record,
        **fit_fields,
    )


def _select_estimator(mdp: TabularMDP, demos: Demonstrations, demonstrated_state_count: int) -> str:
    """Return the estimator for ``estimator="auto"``.

    The heuristic rewards the states in which the expert stays. It ignores action features and termination.
    """
    if mdp.discount in (0, 1) or not estimators.has_second_steps(demos):
        return "replanned"
    array_size = 4 * demonstrated_state_count * mdp.n_actions * mdp.n_features  # including temporary copies
    if array_size <= LIMITS["array elements"] and (mdp.terminal.any() or mdp.feature_map.per_action):
        return "replanned"
    return "heuristic"


def _encode_without_model(features: FeatureMap, demos: Demonstrations) -> Demonstrations:
    action_names = Axes(index=features.n_actions) if features.per_action else None
    return convert_to_indices(demos, Axes(index=features.n_states), action_names)


def _get_expert_policy(mdp: TabularMDP | None, expert: ArrayLike | None, counts: np.ndarray) -> np.ndarray:
    """Return ``expert`` as probabilities (S, A), or else the demonstrated action frequencies."""
    if mdp is None:
        if expert is not None:
            raise ValueError(
                "expert requires a model. With model=None, omit it to use the demonstrations' policy."
            )
        return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    if expert is None:
        return compute_frequency_policy(mdp, counts)
    return as_probabilities(validate_policy(mdp, expert), mdp.n_actions)


def _compute_margins(
    margin: Margin | None, states: np.ndarray, actions: np.ndarray, n_actions: int, mdp: TabularMDP | None
) -> np.ndarray:
    """Return the required margins (G, A), with minus infinity for the expert's and disallowed actions."""
    competitor_mask = np.arange(n_actions) != actions[:, None]
    margins = np.ones(competitor_mask.shape)
    if margin is not None:
        pairs = zip(states.tolist(), actions.tolist(), strict=True)
        values = [
            [margin(state, expert_action, action) for action in range(n_actions)]
            for state, expert_action in pairs
        ]
        margins = checks.as_finite_array("margin", values, competitor_mask.shape)
        margins -= margins[~competitor_mask][:, None]
        if (margins < 0).any():
            state = states[np.argwhere(margins < 0)[0, 0]]
            raise ValueError(f"margin is larger for the expert's action than for another in state {state}.")
    return np.where(competitor_mask & mdp.allowed[states] if mdp else competitor_mask, margins, -np.inf)


def _compute_heuristic_penalty(examples: classifier.MarginExamples) -> float:
    """Return a fraction of the penalty at which the weights equal the mean feature difference.

    That penalty is the squared norm of the mean. A nearly hard margin would reward rarely visited states on
    the path as highly as the goal.
    """
    mean_difference = examples.frequencies @ examples.feature_differences[:, 0]
    return max(HEURISTIC_PENALTY_FRACTION * float(mean_difference @ mean_difference), 1e-9)


def _fit_classifier(
    examples: classifier.MarginExamples,
    l2: float,
    solver: str,
    max_iterations: int | None,
    callback: Callback | None,
) -> tuple[np.ndarray, replanning.FitFields]:
    iterates = SOLVERS[solver](examples, l2)
    iteration_limit = IterationLimit(max_iterations, default=classifier.MAX_ROUNDS)
    history: list[dict[str, float]] = []
    for theta, metrics, converged in islice(iterates, iteration_limit.limit):  # noqa: B007
        history.append({"iteration": len(history) + 1} | metrics)
        if callback:
            callback(history[-1])
        if converged or len(history) == iteration_limit.limit:
            break
    if not converged and len(history) == iteration_limit.limit:
        iteration_limit.warn_if_default("SCIRL's classifier")
    return theta, {"history": history, "converged": converged}
