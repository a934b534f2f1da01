"""A non-linear reward: regression trees on the likelihood's gradient, whose nodes become features.

Boosting a reward follows Ratliff, Bradley, Bagnell and Chestnutt (2006), and refitting the trees' nodes as
rules follows Friedman and Popescu (2008).
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.data.validation import get_clusters, require_actions, split_labeled
from irl_agents.inference.estimation import (
    ROUNDING_TOLERANCE,
    Callback,
    Estimate,
    Maximizer,
)
from irl_agents.inference.model_selection import estimate_weights
from irl_agents.likelihood.soft_optimal import SoftOptimalLikelihood, SoftProbabilities
from irl_agents.models.submodel import ReachableSubmodel
from irl_agents.priors.defaults import NORMAL_SCALE
from irl_agents.priors.distributions import WeightPrior
from irl_agents.results.fit import count_initial_states
from irl_agents.results.rules import FEATURE, RULE, THRESHOLD, RuleFit, evaluate_rules
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_envs import checks
from irl_envs.mdp import Model, TabularMDP, as_mdp
from irl_envs.sampling import Seed

if TYPE_CHECKING:
    from sklearn.tree._tree import Tree

VALIDATION_FRACTION = 0.2
MIN_CLUSTERS = 10  # with fewer performers or episodes, states are held out
N_ITER_NO_CHANGE = 6
ITERATIONS_PER_TREE = 4
SIGNIFICANT_Z_SCORE = 1.645  # one-sided, at 5%
FEATURE_FRACTION = 0.5  # the fraction of the features that each split considers
NO_CONDITIONS = np.empty((0, THRESHOLD + 1))


@limit_blas_threads
def nonlinear_reward(
    model: Model,
    demos: Demonstrations,
    *,
    depth: int = 3,
    max_iterations: int | None = None,
    seed: Seed = 0,
    callback: Callback | None = None,
) -> RuleFit:
    """Fit the reward of ``max_causal_entropy``, plus as many rules as improve held-out predictions.

    A rule is the indicator of a conjunction of thresholds on features. The rules are the nodes of
    regression trees that are fitted to the gradient of the log-likelihood.

    Sources: Ratliff, Bradley, Bagnell and Chestnutt (2006) for boosting a reward, and Friedman and Popescu
    (2008) for rule ensembles.

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations, with actions.
        depth: The maximum number of conditions in a rule.
        max_iterations: The maximum number of trees. The default is 40.
        seed: The seed of the trees, and of the 20% of demonstrators, episodes or states that is held out.
        callback: Called with each new row of the history.

    Returns:
        The fit, which has linear weights and rules instead of ``weights``.

    Raises:
        ValueError: If the demonstrations contradict the model or lack actions, or an argument is invalid.

    Example:
        >>> import numpy as np
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.eye(2)[[[0, 1], [0, 1]]], discount=0.9)  # action i leads to state i
        >>> demos = irl.Demonstrations.from_arrays([[0, 1, 1, 1]], [[1, 1, 1]])
        >>> fit = irl.nonlinear_reward(mdp, demos, max_iterations=2)
        >>> fit.policy.tolist()
        [1, 1]
    """
    full_mdp = as_mdp(model)
    rng = np.random.default_rng(seed)
    depth = checks.validate_integer("depth", depth)
    tree_limit = checks.validate_integer("max_iterations", 40 if max_iterations is None else max_iterations)
    demos = split_labeled(full_mdp, demos)[0]
    require_actions(demos, "a non-linear reward")
    submodel = ReachableSubmodel(full_mdp, demos.states)
    mdp = submodel.mdp
    episodic = full_mdp.can_end_early and mdp.can_end_early
    likelihood = SoftOptimalLikelihood(mdp, submodel.encode_demonstrations(demos), episodic, None)
    groups = _label_validation_groups(demos)
    held_out_mask = rng.permutation(groups.max() + 1)[groups] < VALIDATION_FRACTION * (groups.max() + 1)

    history: list[dict[str, float]] = []
    selected_conditions = NO_CONDITIONS
    maximizers = [Maximizer()]
    if (demos.actions[~held_out_mask] != NO_ACTION).any():
        linear_estimate = estimate_weights(
            likelihood, (~held_out_mask).astype(float), maximizers[0], tolerance=ROUNDING_TOLERANCE
        )
        baseline = linear_estimate.compute_row_log_probabilities()
        best_gain = 0.0
        best_iteration = 0
        for conditions, estimate, maximizer in islice(
            _grow_trees(mdp, linear_estimate, depth, rng), tree_limit
        ):
            maximizers.append(maximizer)
            row_gains = held_out_mask * (estimate.compute_row_log_probabilities() - baseline)
            gains = np.bincount(groups, row_gains)[np.unique(groups[held_out_mask])]
            gain = gains.sum()
            history.append(
                {"iteration": len(history) + 1, "held_out_gain": gain, "rules": _count_rules(conditions)}
            )
            if callback:
                callback(history[-1])
            if gain > best_gain:
                best_gain = gain
                best_iteration = len(history)
                if gains.size > 1 and gain > SIGNIFICANT_Z_SCORE * gains.std() * np.sqrt(gains.size):
                    selected_conditions = conditions
            if len(history) - best_iteration == N_ITER_NO_CHANGE:
                break

    maximizer = Maximizer()
    estimate = estimate_weights(likelihood, np.ones(demos.states.size), maximizer)
    if len(selected_conditions):
        estimate = maximizer.maximize(
            _add_rules(mdp, estimate, estimate.prior, selected_conditions), ROUNDING_TOLERANCE
        )
    maximizer.warn_if_unconverged()
    linear_weights, rule_weights = np.split(estimate.weights, [mdp.n_features])
    return RuleFit.from_rules(
        "nonlinear_reward",
        model,
        linear_weights,
        selected_conditions,
        rule_weights,
        estimate.lapse_rate,
        visited_states=demos.states,
        constrained_states=demos.states if episodic else None,
        importances=_compute_importances(
            mdp.feature_map.valid_rows, linear_weights, selected_conditions, rule_weights, rng
        ),
        log_likelihood=estimate.evaluation.value,
        initial_counts=count_initial_states(demos),
        history=history,
        converged=maximizer.converged,
        planner_calls=sum(instance.planner_calls for instance in (*maximizers, maximizer)),
    )


def _label_validation_groups(demos: Demonstrations) -> np.ndarray:
    """Return labels (N,) of the rows that are held out together."""
    clusters = get_clusters(demos)[0]
    if clusters.max() + 1 >= MIN_CLUSTERS:
        return clusters[demos.episode_indices]
    return np.unique(demos.states, return_inverse=True)[1]


def _grow_trees(
    mdp: TabularMDP, linear_estimate: Estimate, depth: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, Estimate, Maximizer]]:
    """Yield the accumulated conditions, the estimate with them, and its maximizer, after each tree."""
    from sklearn.tree import DecisionTreeRegressor  # a slow import

    feature_map = mdp.feature_map
    valid_rows = np.flatnonzero(mdp.valid_pair_mask if feature_map.per_action else ~mdp.terminal)
    ranks, levels = _rank_features(feature_map.valid_rows)
    estimate = linear_estimate
    conditions = NO_CONDITIONS
    known_rules = set[bytes]()
    while True:
        solution = cast(SoftProbabilities, estimate.solution)
        gradient = solution.sum_log_probabilities(estimate.evaluation.policy_counts).compute_reward_gradient()
        targets = (gradient.ravel() if feature_map.per_action else gradient.sum(axis=1))[valid_rows]
        tree = DecisionTreeRegressor(
            max_depth=depth,
            min_samples_leaf=2,
            max_features=FEATURE_FRACTION,
            random_state=int(rng.integers(2**31)),
        )
        tree.fit(ranks, targets / (np.abs(targets).max() or 1))
        for rule in _list_rules(tree.tree_):
            for condition in rule:
                condition[THRESHOLD] = np.interp(condition[THRESHOLD], *levels[int(condition[FEATURE])])
            support = evaluate_rules(feature_map.valid_rows, rule).nonzero()[0].tobytes()
            if support not in known_rules:
                known_rules.add(support)
                rule[:, RULE] = _count_rules(conditions)
                conditions = np.vstack([conditions, rule])
        maximizer = Maximizer(ITERATIONS_PER_TREE)
        estimate = maximizer.maximize(
            _add_rules(mdp, estimate, linear_estimate.prior, conditions), ROUNDING_TOLERANCE
        )
        yield conditions, estimate, maximizer


def _rank_features(
    features: sparse.csr_array,
) -> tuple[sparse.csc_matrix, list[tuple[np.ndarray, np.ndarray]]]:
    """Replace each value by its dense rank relative to zero, and return each column's ranks and values.

    scikit-learn's trees use single precision and an absolute tolerance, so they would depend on the units.
    """
    ranks = sparse.csc_matrix(features, copy=True)
    levels = []
    for column in np.split(ranks.data, ranks.indptr[1:-1]):
        values, indices = np.unique(np.append(column, 0), return_inverse=True)
        column[:] = indices[:-1] - indices[-1]
        levels.append((np.arange(values.size) - indices[-1], values))
    ranks.indices = ranks.indices.astype(np.int32)
    ranks.indptr = ranks.indptr.astype(np.int32)
    return ranks.astype(np.float32), levels


def _list_rules(
    tree: "Tree", node: int = 0, path: tuple[tuple[float, ...], ...] = ()
) -> Iterator[np.ndarray]:
    """Yield the conditions (C, 4) of each descendant of ``node``."""
    if tree.children_left[node] >= 0:
        for is_above, child in enumerate((tree.children_left[node], tree.children_right[node])):
            child_path = (*path, (0, tree.feature[node], is_above, tree.threshold[node]))
            yield np.array(child_path, dtype=float)
            yield from _list_rules(tree, child, child_path)


def _add_rules(
    mdp: TabularMDP, estimate: Estimate, linear_prior: WeightPrior, conditions: np.ndarray
) -> Estimate:
    """Return ``estimate`` in the model that has the rules as more features, each with a normal prior."""
    features = mdp.feature_map.matrix
    valid_row_mask = mdp.valid_pair_mask.ravel() if mdp.feature_map.per_action else ~mdp.terminal
    row_selector = sparse.diags_array(valid_row_mask.astype(float))
    extended_features = row_selector @ sparse.hstack(
        [features, evaluate_rules(features, conditions)], format="csr"
    )
    solution = cast(SoftProbabilities, estimate.solution)
    source = solution.likelihood
    likelihood = SoftOptimalLikelihood(
        mdp.replace(features=extended_features), source.demos, source.episodic, None
    )
    padding = (0, _count_rules(conditions))
    prior = WeightPrior(
        np.pad(linear_prior.locations, padding),
        np.pad(linear_prior.precisions, padding, constant_values=NORMAL_SCALE**-2),
        np.pad(linear_prior.tail_indices, padding),
        sparse.block_diag([linear_prior.precision_matrix, sparse.csr_array((padding[1],) * 2)], format="csr"),
    )
    weights = np.pad(estimate.weights, (0, extended_features.shape[1] - estimate.weights.size))
    extended_solution = SoftProbabilities(likelihood, weights, solution.plan)
    return replace(estimate, solution=extended_solution, prior=prior, free_mask=np.ones(weights.size, bool))


def _compute_importances(
    features: sparse.csr_array,
    linear_weights: np.ndarray,
    conditions: np.ndarray,
    rule_weights: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return fractions (K,) of the mean squared change in the rewards when one feature is permuted."""
    row_count = features.shape[0]
    variances = (features**2).sum(axis=0) / row_count - (features.sum(axis=0) / row_count) ** 2
    changes = 2 * linear_weights**2 * variances.clip(0)
    rule_rewards = evaluate_rules(features, conditions) @ rule_weights
    permutation = rng.permutation(row_count)
    for feature in np.unique(conditions[:, FEATURE]).astype(int):
        selector = sparse.diags_array((np.arange(linear_weights.size) == feature).astype(float))
        difference = (features[permutation] - features) @ selector
        permuted_rewards = evaluate_rules(features + difference, conditions) @ rule_weights
        changes[feature] = np.mean((difference @ linear_weights + permuted_rewards - rule_rewards) ** 2)
    return changes / (changes.sum() or 1)


def _count_rules(conditions: np.ndarray) -> int:
    return int(conditions[:, RULE].max(initial=-1)) + 1
