"""The value and derivatives of the objective, against dense code and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from random_models import (
    compute_central_differences,
    create_estimate,
    create_random_model,
    create_random_policy,
    seeds,
    to_dense,
)
from scipy.special import log_softmax, logsumexp

import irl_agents as irl
from irl_agents.models.tabular import get_choice_model
from irl_agents.priors.defaults import create_default_prior


def create_problem(seed):
    mdp, _ = create_random_model(seed, discounts=(0, 0.5, 0.9))
    mdp = mdp.replace(terminal=mdp.terminal & (np.arange(mdp.n_states) > 0))
    mdp = mdp.replace(initial=~mdp.terminal / np.sum(~mdp.terminal))
    demos = irl.rollout(mdp, create_random_policy(mdp, seed), episodes=3, steps=8, seed=seed)
    return mdp, get_choice_model(mdp).encode(demos), np.random.default_rng(seed)


def compute_dense_log_likelihood(mdp, reward, demos, row_weights, lapse_rate=0.0):
    transitions, rewards = to_dense(mdp, reward)
    values = np.zeros(mdp.n_states)
    for _ in range(300):
        q_values = np.where(mdp.allowed, rewards + mdp.discount * transitions @ values, -np.inf)
        values = np.where(mdp.terminal, 0, logsumexp(q_values, axis=1))
    decision_mask = demos.actions >= 0
    log_probabilities = log_softmax(q_values, axis=1)[
        demos.states[decision_mask], demos.actions[decision_mask]
    ]
    if lapse_rate:
        uniform = 1 / mdp.allowed.sum(axis=1)[demos.states[decision_mask]]
        log_probabilities = np.log((1 - lapse_rate) * np.exp(log_probabilities) + lapse_rate * uniform)
    return row_weights[decision_mask] @ log_probabilities


@given(seed=seeds)
def test_log_likelihood_has_the_value_and_gradient_of_any_reward(seed):
    mdp, demos, rng = create_problem(seed)
    reward = rng.normal(size=mdp.allowed.shape[: 1 + seed % 2])
    row_weights = rng.random(demos.states.size)
    direction = rng.normal(size=reward.shape)
    result = irl.log_likelihood(mdp, reward, demos, row_weights=row_weights)
    assert result.value == pytest.approx(
        compute_dense_log_likelihood(mdp, reward, demos, row_weights), abs=1e-6
    )
    assert result.gradient.shape == reward.shape
    (expected,) = compute_central_differences(
        lambda step: (
            irl.log_likelihood(mdp, reward + step[0] * direction, demos, row_weights=row_weights).value
        ),
        1,
    )
    assert (result.gradient * direction).sum() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("lapse_rate", [0, 0.3])
@settings(max_examples=25)
@given(seed=seeds)
def test_objective_derivatives_match_finite_differences(lapse_rate, seed):
    mdp, demos, rng = create_problem(seed)
    weights = rng.normal(size=mdp.n_features)
    row_weights = rng.random(demos.states.size)
    estimate = create_estimate(mdp, demos, weights, row_weights)
    prior = create_default_prior(estimate.solution.likelihood, np.zeros(mdp.n_features))
    point = replace(estimate, prior=prior, lapse_rate=lapse_rate, estimates_lapse_rate=lapse_rate > 0).point
    size = point.gradient.size
    expected_value = compute_dense_log_likelihood(mdp, mdp.reward(weights), demos, row_weights, lapse_rate)
    assert point.log_likelihood == pytest.approx(expected_value, abs=1e-6)
    expected_gradient = compute_central_differences(lambda step: point.apply_step(step).value, size)
    assert point.gradient == pytest.approx(expected_gradient, abs=1e-3, rel=1e-4)

    hessian = compute_central_differences(lambda step: point.apply_step(step).gradient, size)
    tolerance = 1e-3 * (1 + np.abs(hessian).max())
    products = np.array([point.multiply_curvature(vector) for vector in np.eye(size)])
    exact, semidefinite = point.compute_curvature()
    assert exact == pytest.approx(-hessian, abs=tolerance)
    assert products == pytest.approx(-hessian, abs=tolerance)
    assert np.linalg.eigvalsh(semidefinite).min() > -1e-9


@given(seed=seeds)
def test_scores_are_the_gradients_of_the_log_probabilities(seed):
    mdp, demos, rng = create_problem(seed)
    solution = create_estimate(mdp, demos, rng.normal(size=mdp.n_features)).solution
    expected = compute_central_differences(
        lambda step: solution.solve_nearby(solution.weights + step).log_probabilities, mdp.n_features
    )
    assert solution.compute_scores() == pytest.approx(expected.T, abs=1e-3)
