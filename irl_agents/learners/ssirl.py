"""Semi-supervised apprenticeship learning (Valko, Ghavamzadeh and Lazaric)."""

from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import encode_demonstrations, group_by_performer, split_labeled
from irl_agents.learners.apprenticeship import MatchingOptions, match_expert
from irl_agents.learners.convex_projection import ConvexHullProjection
from irl_agents.learners.feature_scaling import FeatureSpace
from irl_agents.learners.nnls import ZERO_TOLERANCE
from irl_agents.models.submodel import ReachableSubmodel, collect_source_states
from irl_agents.results.fit import Fit
from irl_envs import checks
from irl_envs.limits import check_limit
from irl_envs.mdp import Model, as_mdp


def ssirl(
    model: Model,
    demos: Demonstrations | ArrayLike,
    unlabeled: Demonstrations | None = None,
    *,
    cost: float | None = None,
    unlabeled_cost: float = 0.1,
    positive_share: float | None = None,
    steered_iterations: int | None = 10,
    by_performer: bool = False,
    **options: Unpack[MatchingOptions],
) -> Fit:
    """Run semi-supervised apprenticeship learning, which extends ``max_margin`` with unlabeled episodes.

    In the first iterations, the reward is the normal vector of a transductive support vector machine (SVM)
    that also uses the unlabeled episodes. These need no actions, and are never part of the policy mixture
    or the stopping test.

    Source: Valko, Ghavamzadeh and Lazaric, "Semi-Supervised Apprenticeship Learning" (2012).

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations, or the expert's feature expectations, of shape (K,).
        unlabeled: Episodes of unknown origin, in addition to the unlabeled ones in ``demos``.
        cost: The SVM's slack penalty C for labeled points. The default is 1 / (mean norm of the points)^2.
        unlabeled_cost: The final slack penalty for unlabeled points, as a multiple of ``cost``. The paper
            uses 1.
        positive_share: The fraction of the unlabeled points that is assigned to the expert's class. The
            default is the fraction among the labeled points.
        steered_iterations: The number of initial iterations that use the SVM. With None, all do, as in the
            paper, and the loop runs until ``max_iterations``.
        by_performer: Whether to average the episodes of each named performer (demonstrator) into one point.
        **options: ``tol``, ``max_iterations``, ``first_policy``, ``seed``, ``standardize``, ``tail``,
            ``planner`` and ``callback``, as in ``max_margin``.

    Returns:
        The fit, with the same attributes as that of ``max_margin``.

    Raises:
        ValueError: If the demonstrations contradict the model, an argument is out of range, or both
            ``steered_iterations`` and ``max_iterations`` are None.

    Example:
        >>> import numpy as np
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.eye(2)[[[0, 1], [0, 1]]], discount=0.9)  # action i leads to state i
        >>> demos = irl.Demonstrations.from_arrays([[0, 1, 1, 1]], [[1, 1, 1]])
        >>> unlabeled = irl.Demonstrations.from_arrays([[0, 1, 1], [0, 0, 0]])
        >>> fit = irl.ssirl(mdp, demos, unlabeled)
        >>> fit.single_policy.tolist()
        [1, 1]
    """
    mdp = as_mdp(model)
    if cost is not None and checks.validate_number("cost", cost) == 0:
        raise ValueError(f"cost must be positive; got {cost}.")
    if positive_share is not None:
        positive_fraction = checks.validate_number("positive_share", positive_share, maximum=1)
        if positive_fraction in (0, 1):
            raise ValueError(f"positive_share must be strictly between 0 and 1; got {positive_share}.")
    if steered_iterations is None and options.get("max_iterations") is None:
        raise ValueError(
            "steered_iterations=None requires max_iterations, because SVM iterations have no stopping test."
        )
    svm_iteration_count = (
        np.inf
        if steered_iterations is None
        else checks.validate_integer("steered_iterations", steered_iterations, minimum=0)
    )
    if isinstance(demos, Demonstrations):
        demos, unlabeled = split_labeled(mdp, demos, unlabeled)
    elif unlabeled:
        unlabeled = encode_demonstrations(mdp, unlabeled)
    if not unlabeled or checks.validate_number("unlabeled_cost", unlabeled_cost) == 0:
        return match_expert("ssirl", model, demos, lambda hull: (hull.residual, True), **options)

    from irl_agents.learners.transductive_svm import fit_transductive_svm  # scikit-learn is a slow import

    groups = group_by_performer(unlabeled) if by_performer else np.arange(len(unlabeled))
    point_count = int(groups.max()) + 1
    check_limit("SSIRL's SVM", point_count * max(point_count, mdp.n_features), "array elements")
    expert = demos if isinstance(demos, Demonstrations) else None
    submodel = ReachableSubmodel(mdp, collect_source_states(mdp, expert, unlabeled))
    space = FeatureSpace(submodel.mdp, options.get("standardize", True))
    points = space.embed_groups(submodel.encode_demonstrations(unlabeled), groups, options.get("tail", True))

    def compute_direction(hull: ConvexHullProjection) -> tuple[np.ndarray, bool]:
        if len(hull.points) > svm_iteration_count:
            return hull.residual, True
        normal, _ = fit_transductive_svm(
            np.array([hull.target, *hull.points]),
            np.append(1, np.full(len(hull.points), -1)),
            points,
            cost=cost,
            unlabeled_cost=unlabeled_cost,
            positive_fraction=positive_share,
        )
        return (normal, False) if np.linalg.norm(normal) > ZERO_TOLERANCE else (hull.residual, True)

    return match_expert("ssirl", model, demos, compute_direction, unlabeled, **options)
