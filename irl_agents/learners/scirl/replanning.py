"""SCIRL with a planner in the loop, for models in which the heuristic estimator (Eq. 5) fails.

The paper's error bound requires a low classification error, and the expert's policy in every state. Here the
penalty decreases until the reward's optimal policy reproduces the demonstrations. That policy also replaces
the expert's in the states that were not demonstrated.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TypedDict

import numpy as np

from irl_agents.inference.estimation import Callback
from irl_agents.learners.convex_projection import ConvexHullProjection
from irl_agents.learners.cycle_constraints import CycleConstrainedPlanner
from irl_agents.learners.scirl import estimators
from irl_agents.learners.scirl.classifier import MAX_RELATIVE_GAP, MAX_ROUNDS, MarginExamples, Progress
from irl_agents.learners.scirl.feature_spaces import TerminalPrioritySpace
from irl_agents.solvers.convergence import IterationLimit
from irl_agents.solvers.policies import as_probabilities, compute_frequency_policy
from irl_agents.solvers.proper_policies import plan_shortest_paths, randomize_improper_states
from irl_envs.mdp import TabularMDP

PENALTIES = (10, 1, 0.1, 0.01, 1e-3, 1e-4)
# A classifier that needs more rounds is fitting noise, so weaker penalties are not tried.
MAX_REFIT_ROUNDS = 20


class FitFields(TypedDict, total=False):
    """The fields of a SCIRL ``Fit`` besides its reward. A callable ``policy`` is evaluated on first use."""

    policy: np.ndarray | Callable[[], np.ndarray]
    history: list[dict[str, float]]
    converged: bool
    planner_calls: int
    tail_share: float


def fit_with_replanning(
    mdp: TabularMDP,
    counts: np.ndarray,
    margins: np.ndarray,
    *,
    expert: np.ndarray | None,
    penalties: Sequence[float],
    solver: Callable[[MarginExamples, float], Iterable[Progress]],
    max_iterations: int | None,
    callback: Callback | None,
) -> tuple[np.ndarray, np.ndarray, FitFields]:
    """Return the first weights whose optimal policy matches the most actions, that policy, and fit fields.

    Args:
        mdp: The model.
        counts: Shape (S, A), the counts of the demonstrated actions.
        margins: Shape (G, A), the margins of each demonstrated state-action pair, in index order.
        expert: Shape (S, A), the policy to evaluate in every state. None derives it from ``counts``.
        penalties: The L2 penalties to try, in order.
        solver: Yields the classifier's iterates for given examples and penalty.
        max_iterations: The maximum number of penalties to try.
        callback: Called with each new row of the history.
    """
    demonstrated_mask = counts.sum(axis=1) > 0
    states = np.flatnonzero(demonstrated_mask)
    max_counts = counts.max(axis=1, keepdims=True)
    modal_policy = compute_frequency_policy(mdp, counts * (counts == max_counts))
    evaluated_policy = modal_policy if expert is None else expert
    space = TerminalPrioritySpace(mdp)
    iteration_limit = IterationLimit(max_iterations, default=len(penalties))
    history: list[dict[str, float]] = []
    best_agreement = -1.0
    best_weights = np.empty(0)
    best_policy = np.empty(0)
    planner_calls = 0
    for l2 in penalties[: iteration_limit.limit]:
        if mdp.discount == 1:
            evaluated_policy = randomize_improper_states(mdp, evaluated_policy)
        sums = space.transform_estimates(estimators.estimate_exactly(mdp, evaluated_policy, states).sums)
        examples = _create_examples(space, sums, counts[states], margins)
        theta, metrics, classifier_converged = _run_solver(
            solver(examples, l2), MAX_REFIT_ROUNDS if history else MAX_ROUNDS
        )
        zero_weights = np.zeros_like(theta)
        objective_at_zero = examples.compute_objective(
            zero_weights, examples.compute_violations(zero_weights), l2
        )
        if metrics["objective"] > (1 - MAX_RELATIVE_GAP) * objective_at_zero:
            # With a noisy expert, zero weights minimize the hinge loss. Use the mean feature difference.
            competitor_mask = np.isfinite(examples.margins)
            theta = np.einsum(
                "g,gb,gbj->j",
                examples.frequencies / competitor_mask.sum(axis=1).clip(1),
                competitor_mask,
                examples.feature_differences,
            )
        weights, policy, call_count = _plan_bounded_reward(mdp, space.restore_weights(theta), space.scales)
        agreement = float(counts[states, policy[states]].sum() / max_counts.sum())
        if agreement > best_agreement:
            best_agreement = agreement
            best_weights = weights
            best_policy = policy
        planner_calls += call_count
        history.append({"iteration": len(history) + 1, "l2": l2, "agreement": agreement} | metrics)
        if callback:
            callback(history[-1])
        if agreement == 1 or not classifier_converged:
            converged = classifier_converged or len(history) > 1
            break
        if expert is None:
            evaluated_policy = np.where(
                demonstrated_mask[:, None], modal_policy, as_probabilities(policy, mdp.n_actions)
            )
    else:
        converged = len(history) == len(penalties)
    fit_fields: FitFields = {"history": history, "converged": converged, "planner_calls": planner_calls}
    return best_weights, best_policy, fit_fields


def _create_examples(
    space: TerminalPrioritySpace, sums: np.ndarray, counts: np.ndarray, margins: np.ndarray
) -> MarginExamples:
    state_indices, actions = counts.nonzero()
    differences = sums[state_indices, actions][:, None] - sums[state_indices]
    # No reward separates actions with equal feature expectations. Their constant violation would mask
    # those of the other actions.
    duplicate_mask = (np.abs(differences) <= 1e-10 * np.abs(sums).max(axis=(0, 1))).all(axis=2)
    scaled_margins = np.where(duplicate_mask, -np.inf, margins * space.compute_margin_scales(differences))
    # If the classifier stops early, its result must not depend on the numbering of the states.
    order = np.argsort(
        (np.einsum("gbj,gbj->gb", differences, differences) * np.isfinite(scaled_margins)).sum(axis=1),
        kind="stable",
    )
    return MarginExamples(
        differences[order], scaled_margins[order], (counts[state_indices, actions] / counts.sum())[order]
    )


def _run_solver(iterates: Iterable[Progress], max_rounds: int) -> Progress:
    for progress in islice(iterates, max_rounds):
        _, _, converged = progress
        if converged:
            break
    return progress


def _plan_bounded_reward(
    mdp: TabularMDP, weights: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the closest weights with bounded values, their optimal policy, and the planner call count."""
    hull = ConvexHullProjection(np.divide(weights, scales, out=np.zeros(scales.size), where=scales > 0))
    hull.add_point(np.zeros(scales.size))
    planner = CycleConstrainedPlanner(mdp, scales, hull)
    plan = planner.plan_direction(hull.residual)
    if plan is None:
        # The projected reward is zero, so every policy is optimal. Choose one that terminates.
        policy = plan_shortest_paths(
            mdp, mdp.terminal, mdp.allowed.argmax(axis=1), np.ones(mdp.allowed.shape)
        )
        return np.zeros(scales.size), policy, planner.call_count
    direction, policy = plan
    return direction * hull.margin * scales, policy, planner.call_count
