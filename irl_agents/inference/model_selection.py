"""The outer loop of the default estimator, which chooses among a few fixed objectives."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from irl_agents.inference.estimation import COLD_START_DAMPING, WARM_START_DAMPING, Estimate, Maximizer
from irl_agents.likelihood.base import Likelihood, TerminalFeatures
from irl_agents.likelihood.choice_sets import ChoiceSets
from irl_agents.likelihood.terms import WEIGHTS
from irl_agents.optimize.newton import compute_newton_step
from irl_agents.optimize.objective import ObjectiveEvaluation
from irl_agents.priors.defaults import (
    LAPSE_PRIOR,
    compute_terminal_magnitudes,
    create_default_prior,
    create_exchangeable_prior,
    create_normal_prior,
)
from irl_agents.priors.distributions import WeightPrior

DEFAULT_TOLERANCE = 1e-7
INITIAL_LAPSE_RATE = 0.2
GOAL_WEIGHT_MULTIPLIER = 30.0  # applied while hypotheses are compared
EXTRA_GOAL_LOG_ODDS = -3.0
MAX_GOAL_CANDIDATES = 32  # each costs one solve
MIN_LAPSE_REGRET_FRACTION = 2 / 3
MIN_LAPSE_LOG_BAYES_FACTOR = 2.0
MAX_DISAGREEMENT_RATIO = 2 / 3
MIN_MISSING_DISAGREEMENTS = 50


def estimate_weights(
    likelihood: Likelihood,
    row_weights: np.ndarray,
    maximizer: Maximizer,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    prior: WeightPrior | None = None,
    lapse_rate: float | None = None,
    fixed: np.ndarray | None = None,
    start: np.ndarray | None = None,
) -> Estimate:
    """Select the terminal hypothesis and the lapse term, and maximize the resulting objective.

    Args:
        likelihood: The choices to explain.
        row_weights: Shape (N,), the weight of each row of the demonstrations.
        maximizer: Runs every maximization.
        tolerance: The tolerance of the final maximization.
        prior: The prior of the weights. None selects a default prior.
        lapse_rate: A fixed lapse rate. None estimates it if the data support a lapse term.
        fixed: Shape (K,), the fixed weights, with NaN for the free ones.
        start: Shape (K,), the initial weights, with NaN for those that start at the prior's mode.

    Returns:
        The estimate at the maximum of the selected objective.
    """
    fixed = np.full(likelihood.feature_scales.size, np.nan) if fixed is None else fixed
    free_mask = np.isnan(fixed)
    normal_prior = None
    relaxed_prior = None
    if prior is None:
        terminal = likelihood.find_terminal_features(row_weights)
        terminal_weights = _select_terminal_weights(likelihood, terminal, row_weights, fixed, maximizer)
        prior = create_default_prior(likelihood, terminal_weights)
        reached_mask = terminal.arrival_fractions > 0
        if reached_mask.any() and (terminal.arrival_fractions[reached_mask] > 1 / 2).all():
            # A terminal state that most episodes reach may be an ordinary choice rather than a lapse.
            relaxed_prior = create_default_prior(likelihood, terminal_weights * ~reached_mask)
        choice_sets = likelihood.choice_sets
        if not likelihood.episodic and _is_overdispersed(
            choice_sets, row_weights, choice_sets.uniform_probabilities
        ):
            normal_prior = create_exchangeable_prior(likelihood, row_weights)
    initial = prior.locations if start is None else np.where(np.isnan(start), prior.locations, start)
    solve = likelihood.find_initial_solution if start is None else likelihood.solve_feasible
    solution = solve(np.where(free_mask, initial, fixed), free_mask)
    maximizer.planner_calls += 1
    estimate = Estimate(solution, row_weights, prior, free_mask, lapse_rate or 0.0)
    damping = COLD_START_DAMPING if start is None else WARM_START_DAMPING
    if normal_prior:
        estimate = maximizer.maximize(replace(estimate, prior=normal_prior), damping=damping)
        damping = WARM_START_DAMPING
        if not _is_overdispersed(choice_sets, row_weights, np.exp(estimate.evaluation.log_probabilities)):
            estimate = replace(estimate, prior=prior)
    if lapse_rate is None and free_mask.any():
        estimate = _select_lapse_term(estimate, relaxed_prior, maximizer, damping)
    else:
        estimate = _maximize_from_two_starts(estimate, maximizer, damping)
    return maximizer.maximize(estimate, tolerance)


def _is_overdispersed(choice_sets: ChoiceSets, row_weights: np.ndarray, probabilities: np.ndarray) -> bool:
    """Return whether repeated choices in a state disagree far less often than ``probabilities`` (C,) imply.

    The randomness of the policy then absorbs its approximation error. The likelihood keeps rising
    with the scale of the weights, so no finite estimate exists for a heavy-tailed prior to approach.
    """
    counts = choice_sets.count_choices(row_weights)
    totals = choice_sets.sum_within_sets(counts)
    other_counts = totals - choice_sets.count_choices(row_weights**2) / np.where(counts > 0, counts, 1)
    # Each choice is compared with a random other one from its set, by Gini's unbiased index.
    observed = counts @ ((totals - counts) / totals.clip(1))
    expected = (counts * other_counts / totals.clip(1)) @ (1 - choice_sets.sum_within_sets(probabilities**2))
    return bool(observed < MAX_DISAGREEMENT_RATIO * expected - MIN_MISSING_DISAGREEMENTS)


def _select_terminal_weights(
    likelihood: Likelihood,
    terminal: TerminalFeatures,
    row_weights: np.ndarray,
    fixed: np.ndarray,
    maximizer: Maximizer,
) -> np.ndarray:
    """Decide whether each terminal feature is a goal or a hazard, and return its prior mean (K,).

    The hypotheses are no goal, each single goal, and all the features that an episode reached. The
    criterion is the likelihood of a nearly optimal demonstrator with these terminal rewards alone. Its
    lapse rate is fixed, so that a few mistakes cannot decide the result.
    """
    free_mask = np.isnan(fixed)
    magnitudes = compute_terminal_magnitudes(terminal) * free_mask
    candidates = np.flatnonzero(magnitudes)
    if not candidates.size:
        return magnitudes
    flat_prior = create_normal_prior(np.zeros(fixed.size))

    def evaluate_goals(goals: np.ndarray, weights: np.ndarray) -> Estimate:
        weights = weights.copy()
        weights[goals] = GOAL_WEIGHT_MULTIPLIER * magnitudes[goals]
        maximizer.planner_calls += 1
        solution = likelihood.solve_feasible(weights, free_mask)
        return Estimate(solution, row_weights, flat_prior, free_mask, INITIAL_LAPSE_RATE)

    no_goal = evaluate_goals(candidates[:0], np.where(free_mask, -magnitudes, fixed))
    reached = candidates[terminal.arrival_fractions[candidates] > 0]
    if candidates.size > MAX_GOAL_CANDIDATES:  # rank by arrival fraction, then by the gradient
        gradient = no_goal.evaluation.gradient[candidates] * magnitudes[candidates]
        candidates = candidates[np.lexsort((-gradient, -terminal.arrival_fractions[candidates]))]
    hypotheses = list(candidates[:MAX_GOAL_CANDIDATES, None])
    if reached.size > 1:
        hypotheses.append(reached)
    scores = [
        evaluate_goals(goals, no_goal.weights).evaluation.value + EXTRA_GOAL_LOG_ODDS * (goals.size - 1)
        for goals in hypotheses
    ]
    terminal_weights = -magnitudes
    if max(scores) > no_goal.evaluation.value:
        terminal_weights[hypotheses[np.argmax(scores)]] *= -1
    return terminal_weights


def _select_lapse_term(
    estimate: Estimate, relaxed_prior: WeightPrior | None, maximizer: Maximizer, damping: float
) -> Estimate:
    """Return the coarse maximum with a free lapse rate or with none, whichever describes the data.

    A lapse term improves the fit to almost any real log, and would then alter the standard logit estimates.
    It is kept only if it raises the evidence and lapses account for most of the demonstrators' regret.
    It must also outperform the fit without lapses under ``relaxed_prior``, if one is given.
    """

    def fit_lapse_rate(initial: Estimate, damping: float) -> Estimate:
        initial = replace(initial, lapse_rate=INITIAL_LAPSE_RATE, estimates_lapse_rate=True)
        return maximizer.maximize(initial, damping=damping, should_abandon=_has_majority_lapse_rate)

    if estimate.prior.locations.any():  # without lapses, one entry into a hazard would reject the hypothesis
        with_lapses = fit_lapse_rate(estimate, damping)
        without_lapses = _maximize_from_two_starts(
            replace(estimate, solution=with_lapses.solution), maximizer, 1
        )
    else:
        without_lapses = _maximize_from_two_starts(estimate, maximizer, damping)
        if not _is_improved_by_lapses(without_lapses):
            return without_lapses
        with_lapses = fit_lapse_rate(without_lapses, 1)

    evaluation = with_lapses.evaluation
    counts = evaluation.term.counts
    choice_sets = evaluation.solution.choice_sets
    log_probabilities = evaluation.solution.log_probabilities
    max_log_probabilities = np.maximum.reduceat(log_probabilities, choice_sets.bounds[:-1])[
        choice_sets.set_indices
    ]
    regrets = max_log_probabilities - log_probabilities
    lapse_regret = (counts - evaluation.policy_counts) @ regrets
    # Laplace's approximation to the integral over the log-odds of the lapse rate.
    lapse_information = counts.sum() * evaluation.lapse_rate + LAPSE_PRIOR.alpha
    log_evidence = with_lapses.point.value + np.log(2 * np.pi / lapse_information) / 2
    if lapse_regret <= MIN_LAPSE_REGRET_FRACTION * counts @ regrets or _has_majority_lapse_rate(with_lapses):
        return without_lapses
    threshold = log_evidence - MIN_LAPSE_LOG_BAYES_FACTOR
    if without_lapses.point.value < threshold and relaxed_prior:
        start = replace(without_lapses, prior=relaxed_prior)
        without_lapses = _maximize_from_two_starts(start, maximizer, 1)
    return with_lapses if without_lapses.point.value < threshold else without_lapses


def _has_majority_lapse_rate(estimate: Estimate) -> bool:
    return estimate.lapse_rate > 1 / 2


def _is_improved_by_lapses(estimate: Estimate) -> bool:
    """Return whether the log-likelihood increases with the lapse rate at zero."""
    counts = estimate.evaluation.term.counts
    solution = estimate.solution
    log_ratios = np.log(solution.choice_sets.uniform_probabilities) - solution.log_probabilities
    return bool(logsumexp(log_ratios, b=counts / counts.sum()) > 0)


def _maximize_from_two_starts(estimate: Estimate, maximizer: Maximizer, damping: float) -> Estimate:
    """Maximize coarsely, and again from one Newton step without the Cauchy densities if that is better.

    Nearly collinear features need large weights of opposite signs, and the Cauchy densities then create a
    second maximum near zero.
    """
    estimate = maximizer.maximize(estimate, damping=damping)
    prior = estimate.prior
    if not prior.tail_indices.any():
        return estimate
    normal_prior = replace(prior, precisions=prior.precisions * (prior.tail_indices == 0))
    point = estimate.point
    relaxed = ObjectiveEvaluation(
        replace(estimate, prior=normal_prior).point.objective, point.parameters, point.terms
    )
    step = compute_newton_step(relaxed)
    weights = relaxed.compute_parameters(step)[WEIGHTS]
    relaxed_change = normal_prior.evaluate(weights).value - relaxed.priors[WEIGHTS].value
    prior_change = prior.evaluate(weights).value - estimate.point.priors[WEIGHTS].value
    if step @ relaxed.gradient / 2 - relaxed_change + prior_change <= 1:  # the predicted gain, in nats
        return estimate
    maximizer.planner_calls += 1
    second_start = estimate.point.apply_step(step)
    if second_start is None or second_start.value <= estimate.point.value:
        return estimate
    return maximizer.maximize(estimate.replace_point(second_start))
