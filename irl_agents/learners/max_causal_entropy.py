"""Maximum causal entropy inverse reinforcement learning.

Ziebart, Bagnell and Dey, "Modeling Interaction via the Principle of Maximum Causal Entropy" (2010). It is
also the dynamic logit model of Rust (1987).
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import group_by_performer, require_actions, split_labeled
from irl_agents.inference.bootstrap import bootstrap_weights
from irl_agents.inference.dynamics_check import FeatureMatching, has_contradicted_dynamics
from irl_agents.inference.estimation import Callback, Maximizer, WeightsByFeature, WeightsLike, parse_weights
from irl_agents.inference.model_selection import DEFAULT_TOLERANCE, estimate_weights
from irl_agents.inference.standard_errors import COVARIANCE_TYPES
from irl_agents.learners.pooling import select_expert_episodes
from irl_agents.models.tabular import get_choice_model
from irl_agents.priors.defaults import create_normal_prior
from irl_agents.priors.distributions import WeightPrior
from irl_agents.results.soft import SoftFit
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_envs import checks
from irl_envs.mdp import Model
from irl_envs.sampling import Seed

MAXIMUM_LIKELIHOOD_TOLERANCE = 1e-12


@limit_blas_threads
def max_causal_entropy(
    model: Model,
    demos: Demonstrations,
    unlabeled: Demonstrations | None = None,
    *,
    l2: str | ArrayLike = "auto",
    lapse_rate: float | str | None = None,
    start: WeightsLike | None = None,
    fixed: WeightsByFeature | None = None,
    errors: str = "robust",
    resamples: int = 200,
    seed: Seed = 0,
    workers: int = -1,
    by_performer: bool = False,
    tol: float | None = None,
    max_iterations: int | None = None,
    callback: Callback | None = None,
) -> SoftFit:
    """Estimate the reward whose soft-optimal policy makes the demonstrated actions most probable.

    This is maximum causal entropy inverse reinforcement learning, also known as the dynamic logit model of
    dynamic discrete choice.

    Sources: Ziebart, Bagnell and Dey, "Modeling Interaction via the Principle of Maximum Causal Entropy"
    (2010), and Rust (1987).

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations, with actions.
        unlabeled: Episodes of unknown origin, in addition to the unlabeled ones in ``demos``. Those that
            follow the expert's reward are pooled with its episodes, as ``fit.unlabeled_weights`` records.
        l2: ``"auto"`` is a heavy-tailed prior that does not depend on the features' units. A number, or an
            array of shape (K,), gives the penalty ``l2 / 2 * w**2``. Zero is maximum likelihood.
        lapse_rate: The probability that an action is uniformly random. ``"auto"`` estimates it if lapses
            explain the demonstrators' mistakes. The default is ``"auto"``, or 0 with a numeric ``l2``.
        start: Initial weights: an array of shape (K,), or a mapping from some features to their weights.
        fixed: Weights to hold at a value, such as ``{"fare": -1}``.
        errors: The covariance estimator: ``"robust"``, ``"cluster"``, ``"information"``,
            ``"outer_product"`` or ``"bootstrap"``.
        resamples: The number of bootstrap resamples of performers (demonstrators) or episodes.
        seed: The seed of the bootstrap.
        workers: The number of processes for the bootstrap. -1 is one per core.
        by_performer: Whether to pool all or none of each named performer's unlabeled episodes.
        tol: The squared distance from the optimum, in standard errors, at which to stop. The default is
            1e-7, or 1e-12 with a numeric ``l2``.
        max_iterations: The maximum number of Newton iterations, including those that select the objective.
        callback: Called with each new row of the history.

    Returns:
        The fit. Its ``soft_policy`` predicts actions, and its ``policy`` is optimal for the reward.

    Raises:
        ValueError: If the demonstrations contradict the model or lack actions, or an argument is invalid.
        TypeError: If ``fixed`` is not a mapping.

    Example:
        >>> import numpy as np
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.eye(2)[[[0, 1], [0, 1]]], discount=0.9)  # action i leads to state i
        >>> demos = irl.Demonstrations.from_arrays([[0] + [1] * 20], [[1] * 20])
        >>> fit = irl.max_causal_entropy(mdp, demos)
        >>> fit.policy.tolist()
        [1, 1]
    """
    choice_model = get_choice_model(model)
    feature_names = choice_model.feature_names
    checks.validate_choice("errors", errors, COVARIANCE_TYPES)
    resamples = checks.validate_integer("resamples", resamples, minimum=2)
    if fixed is not None and not isinstance(fixed, Mapping):
        raise TypeError(
            f"fixed must be a mapping from features to weights, such as {{{feature_names[0]!r}: 0}}; "
            f"got {type(fixed).__name__}."
        )
    fixed_weights = parse_weights("fixed", fixed, feature_names)
    initial_weights = None if start is None else parse_weights("start", start, feature_names)
    prior = _parse_l2(l2, len(feature_names))
    default_tolerance = MAXIMUM_LIKELIHOOD_TOLERANCE if prior else DEFAULT_TOLERANCE
    tolerance = default_tolerance if tol is None else checks.validate_number("tol", tol)
    fixed_lapse_rate = _parse_lapse_rate(lapse_rate, default=0.0 if prior else None)
    maximizer = Maximizer(max_iterations, callback)

    demos, unlabeled = split_labeled(choice_model, demos, unlabeled)
    require_actions(demos, "maximum causal entropy")
    pooled_mask = None
    if unlabeled:
        require_actions(unlabeled, "maximum causal entropy")
        units = group_by_performer(unlabeled) if by_performer else np.arange(len(unlabeled))
        pooled_mask, maximizer.planner_calls = select_expert_episodes(
            choice_model, demos, unlabeled, units, callback
        )
        demos += unlabeled[pooled_mask]

    likelihood = choice_model.create_likelihood(demos)
    run_estimation = partial(
        estimate_weights,
        likelihood,
        np.ones(demos.states.size),
        tolerance=tolerance,
        lapse_rate=fixed_lapse_rate,
        fixed=fixed_weights,
        start=initial_weights,
    )
    estimate = run_estimation(maximizer, prior=prior)
    matches_features = False
    if prior is None and has_contradicted_dynamics(choice_model, demos):
        matching = FeatureMatching(choice_model.mdp, demos, likelihood)
        r_squared = matching.compute_r_squared(estimate.weights)
        if r_squared < 1 / 2:
            second_maximizer = Maximizer(max_iterations)
            alternative = run_estimation(second_maximizer, prior=matching.create_prior())
            matches_features = matching.compute_r_squared(alternative.weights) > r_squared
            if matches_features:
                second_maximizer.planner_calls += maximizer.planner_calls
                estimate = alternative
                maximizer = second_maximizer
    maximizer.warn_if_unconverged()

    resample = partial(
        bootstrap_weights, choice_model, demos, estimate.copy_without_caches(), resamples, seed, workers
    )
    fit = SoftFit.from_estimate(
        "max_causal_entropy",
        model,
        demos,
        estimate,
        errors,
        resample,
        history=maximizer.history,
        converged=maximizer.converged,
        stop_reason=maximizer.stop_reason,
        planner_calls=maximizer.planner_calls,
        matches_features=matches_features,
        unlabeled_weights=None if pooled_mask is None else pooled_mask.astype(float),
    )
    fit.warn_if_uninformative()
    return fit


def _parse_l2(l2: str | ArrayLike, feature_count: int) -> WeightPrior | None:
    if isinstance(l2, str):
        checks.validate_choice("l2", l2, ["auto"])
        return None
    precisions = checks.as_finite_array("l2", np.atleast_1d(l2), (1,), (feature_count,))
    if (precisions < 0).any():
        raise ValueError(f"l2 must be non-negative; got {precisions.min():g}.")
    return create_normal_prior(precisions * np.ones(feature_count))


def _parse_lapse_rate(lapse_rate: float | str | None, default: float | None) -> float | None:
    """Return the lapse rate, or None if it is to be selected from the data."""
    if lapse_rate is None:
        return default
    if isinstance(lapse_rate, str):
        checks.validate_choice("lapse_rate", lapse_rate, ["auto"])
        return None
    if checks.validate_number("lapse_rate", lapse_rate, maximum=1) == 1:
        raise ValueError(
            "lapse_rate must be below 1: at lapse_rate=1 the actions do not depend on the reward."
        )
    return float(lapse_rate)
