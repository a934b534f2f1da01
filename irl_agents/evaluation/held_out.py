"""Predictive scores of a fit on held-out decisions, compared with count-based baselines."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import (
    encode_demonstrations,
    get_expert_mask,
    group_by_performer,
    require_actions,
    require_episodes,
)
from irl_agents.evaluation.intervals import compute_clustered_half_width
from irl_agents.evaluation.registry import Learner
from irl_agents.evaluation.splits import Split, split_into_folds
from irl_agents.io import labels
from irl_agents.io.episodes import NO_ACTION
from irl_agents.models.protocol import ChoiceModel
from irl_agents.models.tabular import get_choice_model
from irl_agents.models.tasks import as_model
from irl_agents.models.transition_estimation import (
    count_observed_transitions,
    count_transitions,
    estimate_training_model,
    is_estimated_from,
)
from irl_agents.results.fit import Fit
from irl_agents.results.tables import create_labeled_table
from irl_envs.local_actions import LocalActions
from irl_envs.mdp import Model, TabularMDP
from irl_envs.sampling import Seed

if TYPE_CHECKING:
    import pandas as pd

PSEUDOCOUNT = 0.5  # of each action; the Jeffreys prior
HISTORY_LENGTH = 3  # previous states on which the history baseline conditions
TIE_TOLERANCE = 1e-12  # between the probabilities of two actions
MIN_PROBABILITY = 1e-300  # keeps the logarithm finite
Scores = dict[str, dict[str, Any]]  # by predictor, and then by metric


@dataclass(frozen=True)
class DecisionScores:
    """The scores of each of D held-out decisions.

    Attributes:
        scores: The arrays ``bits`` and ``accuracy`` (D,) of each predictor. The first predictor is the fit.
        clusters: Shape (D,), the cluster id of each decision. Different clusters are independent.
    """

    scores: Scores
    clusters: np.ndarray

    def compute_means(self) -> Scores:
        """Return the mean of each metric, or None where the predictor lacks it."""
        return {
            name: {metric: None if values is None else float(values.mean()) for metric, values in row.items()}
            for name, row in self.scores.items()
        }

    def compute_differences(self) -> Scores:
        """Return the fit's mean scores minus each baseline's, with the half-widths of 95% intervals."""
        (_, fit_scores), *baselines = self.scores.items()
        differences: Scores = {name: {} for name, _ in baselines}
        for name, baseline_scores in baselines:
            for metric, values in fit_scores.items():
                if values is not None:
                    difference = values - baseline_scores[metric]
                    differences[name] |= {
                        metric: float(difference.mean()),
                        f"{metric}_ci95": compute_clustered_half_width(difference, self.clusters),
                    }
        return differences


def held_out_scores(model: Model, fit: Fit, train: Demonstrations | None, test: Demonstrations) -> Scores:
    """Score a fit's predictions of held-out actions, and those of simple baselines.

    Unlabeled episodes are used only in a set that has no labeled ones.

    Args:
        model: The fit's model, or an environment that has it. Estimated dynamics must come from ``train``
            alone, or the scores are optimistic and a warning is issued.
        fit: The fit to score.
        train: The training episodes, for the count-based baselines. None omits those baselines.
        test: The held-out episodes, with actions.

    Returns:
        ``{predictor: {"bits": ..., "accuracy": ...}}``. The predictors are the fit's learner, ``"uniform"``,
        ``"action_counts"`` (smoothed action frequencies in each state) and, for a fit with several rewards,
        ``"history_counts"`` (the same, given the three previous states). ``bits`` is the mean
        log2-probability of an action, so higher is better; it is None for a fit without action probabilities.
        ``accuracy`` is the fraction of decisions in which the most probable action was taken.

    Raises:
        TypeError: If ``fit`` is not a ``Fit``.
        ValueError: If ``fit`` does not match ``model`` or has no policy, or if ``test`` has no actions.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP([[[1], [1]]], discount=0.5, features=[[[0], [1]]])
        >>> demos = irl.Demonstrations.from_arrays([[0, 0, 0, 0]] * 5, [[1, 1, 1, 0]] * 5)
        >>> train, test = irl.train_test_split(demos)
        >>> scores = irl.held_out_scores(mdp, irl.max_causal_entropy(mdp, train), train, test)
        >>> scores["max_causal_entropy"]["accuracy"], scores["uniform"]["accuracy"]
        (0.75, 0.5)
    """
    choice_model = get_choice_model(model)
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be a Fit, not {type(fit).__name__}.")
    if fit.model is not None:
        fit.validate_model(choice_model)
    if fit.policy is None:
        if choice_model.lists_states:
            raise ValueError("fit was made without a model and has no policy; score fit.transfer(model).")
        choice_model = choice_model.extend_to_episodes(*filter(None, [train]), test)
    if (
        count_observed_transitions(choice_model)
        and train is not None
        and _is_estimated_from_exactly(choice_model.mdp, train + test)
    ):
        warnings.warn(
            "The model's dynamics were estimated from the test episodes too, so these scores are optimistic. "
            "Estimate them from the training set, or use cross_validate.",
            stacklevel=2,
        )
    return _score_decisions(choice_model, fit, train, test).compute_means()


def cross_validate(
    model: Model,
    demos: Demonstrations,
    learner: str | Callable[..., Fit] = "max_causal_entropy",
    *,
    folds: int = 5,
    by: str | None = None,
    seed: Seed = 0,
    **options: object,
) -> "pd.DataFrame":
    """Score a learner by grouped k-fold cross-validation.

    The groups are the demonstrators if ``demos`` names several, and otherwise the episodes. Estimated
    dynamics are re-estimated from each training set.

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations, with actions.
        learner: A name, a ``"module:function"`` string, or a function of a model and demonstrations that
            returns a ``Fit``.
        folds: The number of folds, at least 2. It is reduced to the number of groups if that is smaller.
        by: ``"task"`` holds out whole tasks, which measures how well the reward transfers.
        seed: The seed of the assignment of groups to folds.
        **options: Keyword arguments of the learner.

    Returns:
        A table with the ``bits`` and ``accuracy`` of each predictor, as in ``held_out_scores``. In the row of
        a baseline, ``bits_lead`` is the learner's score minus the baseline's, and ``bits_low_95`` and
        ``bits_high_95`` are the limits of its cluster-robust 95% interval. Accuracy has the same columns.

    Raises:
        ValueError: If there are fewer than two groups, or if ``learner``, ``folds`` or ``by`` is invalid.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP([[[1], [1]]], discount=0.5, features=[[[0], [1]]])
        >>> demos = irl.Demonstrations.from_arrays([[0, 0, 0, 0]] * 6, [[1, 1, 1, 0]] * 6)
        >>> irl.cross_validate(mdp, demos, folds=2)["accuracy"].to_dict()
        {'max_causal_entropy': 0.75, 'uniform': 0.5, 'action_counts': 0.75}
    """
    demos = encode_demonstrations(as_model(model), demos)
    fit_function = Learner.from_specification(learner).function

    def fit_fold(training_model: Model, train: Demonstrations) -> Fit:
        return fit_function(training_model, train, **options)

    decision_scores = score_splits(model, demos, split_into_folds(demos, folds, seed, by), fit_fold)
    means = decision_scores.compute_means()
    differences = decision_scores.compute_differences()
    metrics = ("bits", "accuracy")
    columns: dict[str, list[float] | np.ndarray] = {
        metric: [np.nan if row[metric] is None else row[metric] for row in means.values()]
        for metric in metrics
    }
    rows = [differences.get(name, {}) for name in means]
    for metric in metrics:
        difference = np.array([row.get(metric, np.nan) for row in rows])
        half_width = np.array([row.get(f"{metric}_ci95", np.nan) for row in rows])
        columns[f"{metric}_lead"] = difference
        columns[f"{metric}_low_95"] = difference - half_width
        columns[f"{metric}_high_95"] = difference + half_width
    return create_labeled_table("predictor", list(means), columns)


def score_splits(
    model: Model,
    demos: Demonstrations,
    splits: Iterable[Split],
    fit_function: Callable[[Model, Demonstrations], Fit],
) -> DecisionScores:
    """Fit each training set of the encoded ``demos``, and score the corresponding test set.

    Dynamics that were estimated from ``demos`` are re-estimated from each training set.
    """
    mdp = as_model(model)
    results = []
    for train, test in splits:
        training_model = estimate_training_model(mdp, demos, train)
        choice_model = get_choice_model(training_model)
        fit = fit_function(model if training_model is mdp else training_model, train)
        results.append(_score_decisions(choice_model, fit, train, test))
    scores: Scores = {
        name: {
            metric: None
            if values is None
            else np.concatenate([fold_result.scores[name][metric] for fold_result in results])
            for metric, values in first_scores.items()
        }
        for name, first_scores in results[0].scores.items()
    }
    # Cluster ids are made distinct between the splits.
    clusters = [result.clusters * len(results) + index for index, result in enumerate(results)]
    return DecisionScores(scores, np.concatenate(clusters))


def _score_decisions(
    model: ChoiceModel, fit: Fit, train: Demonstrations | None, test: Demonstrations
) -> DecisionScores:
    require_episodes(test)
    test = test[get_expert_mask(test)]
    is_estimated = bool(count_observed_transitions(model))
    if not is_estimated:
        test = model.encode(test)
    elif model.task_names or isinstance(model.action_names, LocalActions):
        # The meaning of a label depends on the task or the state, so an unknown one cannot be scored.
        test = model.convert_labels(test)
    require_actions(test, "a held-out score")
    clusters = _assign_clusters(train, test)
    rows = np.flatnonzero(test.actions != NO_ACTION)
    expert_train = None if train is None else model.encode(train)[get_expert_mask(train)]
    if is_estimated:
        probabilities, is_probabilistic, actions, counts = _predict_with_unseen_labels(
            model.mdp, fit, test, expert_train
        )
        action_mask = np.ones(probabilities.shape)
    else:
        probabilities, is_probabilistic = fit.predict_rows(as_model(model), test)
        actions = test.actions
        action_mask = model.get_action_mask(test)
        counts = _count_actions(expert_train, test.states, model.n_actions)

    def score_predictor(weights: np.ndarray, has_probabilities: bool = True) -> dict[str, np.ndarray | None]:
        """Score the unnormalized action probabilities ``weights`` (N, A). Ties split the accuracy."""
        normalized = weights[rows] / weights[rows].sum(axis=1, keepdims=True)
        mode_mask = normalized >= normalized.max(axis=1, keepdims=True) - TIE_TOLERANCE
        chosen = (range(rows.size), actions[rows])
        bits = np.log2(np.maximum(normalized[chosen], MIN_PROBABILITY))
        return {
            "bits": bits if has_probabilities else None,
            "accuracy": mode_mask[chosen] / mode_mask.sum(axis=1),
        }

    scores = {
        fit.learner: score_predictor(probabilities, is_probabilistic),
        "uniform": score_predictor(action_mask),
    }
    if counts is not None:
        scores["action_counts"] = score_predictor((counts + PSEUDOCOUNT) * action_mask)
    # A fit with several rewards conditions on earlier rows, so it is compared with a baseline that does too.
    if fit.components is not None and expert_train is not None and not is_estimated:
        history_counts = _count_actions_by_history(model, expert_train, test)
        scores["history_counts"] = score_predictor((history_counts + PSEUDOCOUNT) * action_mask)
    return DecisionScores(scores, clusters[rows])


def _assign_clusters(train: Demonstrations | None, test: Demonstrations) -> np.ndarray:
    """Return the cluster id (N,) of each row of ``test``: its held-out task, demonstrator or episode."""
    performers = {*test.performers, *(() if train is None else train.performers)} - {""}
    if train is not None and train.tasks.all() and set(train.tasks).isdisjoint(test.tasks):
        clusters = np.unique(test.tasks, return_inverse=True)[1]
    elif len(performers) > 1:
        clusters = group_by_performer(test)
    else:
        clusters = np.arange(len(test))
    return clusters[test.episode_indices]


def _count_actions_by_history(model: ChoiceModel, train: Demonstrations, test: Demonstrations) -> np.ndarray:
    """Return the action counts (N, A) in ``train`` for each test row's state and preceding states."""
    combined = train + test
    states = model.get_source_states(combined.states)
    contexts = np.unique(states, return_inverse=True)[1]
    for lag in range(1, HISTORY_LENGTH + 1):
        lagged_states = np.where(combined.steps >= lag, np.roll(states, lag) + 1, 0)
        contexts = np.unique(contexts * (states.max() + 2) + lagged_states, return_inverse=True)[1]
    train_contexts, test_contexts = np.split(contexts, [train.states.size])
    counts = replace(train, states=train_contexts).count_pairs(contexts.max() + 1, model.n_actions)
    return counts[test_contexts]


def _count_actions(train: Demonstrations | None, states: np.ndarray, n_actions: int) -> np.ndarray | None:
    """Return the action counts (N, A) in ``train`` for each of ``states`` (N,)."""
    if train is None:
        return None
    unique_states, codes = np.unique(np.append(states, train.states), return_inverse=True)
    counts = replace(train, states=codes[states.size :]).count_pairs(unique_states.size, n_actions)
    return counts[codes[: states.size]]


def _predict_with_unseen_labels(
    mdp: TabularMDP, fit: Fit, test: Demonstrations, train: Demonstrations | None
) -> tuple[np.ndarray, bool, np.ndarray, np.ndarray | None]:
    """Predict ``test`` in an estimated model, which may lack some of its states, actions and transitions.

    Every action is treated as available. One that the model lacks gets the probability that the smoothed
    action counts would give it.

    Returns:
        The action probabilities (N, A'), whether they are a probabilistic forecast, the action indices (N,)
        and the action counts (N, A') in ``train``. A' includes the actions that only ``test`` has.
    """
    assert mdp.samples is not None
    states, _ = _encode_with_unseen_labels(test.states, test.state_labels, mdp.state_names)
    actions, action_count = _encode_with_unseen_labels(test.actions, test.action_labels, mdp.action_names)
    known_mask = states < mdp.n_states
    states = np.where(known_mask, states, 0)
    known_actions = np.where(known_mask & (actions < mdp.n_actions), actions, NO_ACTION)
    probabilities, is_probabilistic = fit.predict_rows(
        mdp, replace(test, states=states, actions=known_actions)
    )

    def pad_actions(matrix: np.ndarray) -> np.ndarray:
        """Set the rows of unseen states to zero, and append a zero column for each unseen action."""
        return np.pad(matrix * known_mask[:, None], ((0, 0), (0, action_count - mdp.n_actions)))

    visits = pad_actions(mdp.samples[states]).sum(axis=1, keepdims=True)
    missing_mask = pad_actions(mdp.allowed[states]) == 0
    missing_mask |= missing_mask.any(axis=1, keepdims=True) & (visits == 0)
    smoothing = missing_mask * PSEUDOCOUNT / (visits + PSEUDOCOUNT * action_count)
    probabilities = pad_actions(probabilities) * (1 - smoothing.sum(axis=1, keepdims=True)) + smoothing
    counts = _count_actions(train, states, mdp.n_actions)
    return probabilities, is_probabilistic, actions, None if counts is None else pad_actions(counts)


def _encode_with_unseen_labels(
    values: np.ndarray, value_labels: Sequence[str] | None, names: Sequence[str]
) -> tuple[np.ndarray, int]:
    """Return the indices of ``values`` in ``names`` extended by the unseen labels, and the new length."""
    codes, unique_labels = labels.decode_labels(values, value_labels)
    indices = labels.match_labels(names, unique_labels)
    unseen_mask = (indices < 0) & (np.array(unique_labels) != "")
    indices[unseen_mask] = len(names) + np.arange(unseen_mask.sum())
    return indices[codes], len(names) + int(unseen_mask.sum())


def _is_estimated_from_exactly(mdp: TabularMDP, demos: Demonstrations) -> bool:
    """Return whether the dynamics were estimated from the transitions of ``demos`` and no others."""
    try:
        demos = encode_demonstrations(mdp, demos)
    except ValueError:  # demos has a state, action or transition that the model lacks
        return False
    return (
        is_estimated_from(mdp, demos)
        and mdp.samples is not None
        and count_transitions(mdp, demos).sum() == mdp.samples.sum()
    )
