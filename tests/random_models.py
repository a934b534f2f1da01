"""Small random models that cover the edge cases, and dense reference solvers for them."""

import numpy as np
from hypothesis import strategies
from scipy.optimize import linprog

from irl_agents.inference.estimation import Estimate
from irl_agents.models.tabular import get_choice_model
from irl_agents.priors.defaults import create_normal_prior
from irl_envs import TabularMDP

seeds = strategies.integers(0, 2**32 - 1)


def create_random_model(seed, discounts=(0, 0.5, 0.9, 0.99, 0.9999), max_states=12):
    """Return a model and reward, possibly with one state or action, terminal states, masks or ties."""
    rng = np.random.default_rng(seed)
    n_states = rng.integers(1, max_states + 1)
    n_actions = rng.integers(1, 5)
    shape = (n_states, n_actions)
    transitions = np.zeros((*shape, n_states))
    is_banded = rng.random() < 0.4
    successor_count = rng.integers(1, 4)
    for state, action in np.ndindex(shape):
        neighbors = np.clip(state + rng.integers(-1, 2, successor_count), 0, n_states - 1)
        next_states = neighbors if is_banded else rng.integers(0, n_states, successor_count)
        np.add.at(transitions[state, action], next_states, rng.dirichlet(np.ones(successor_count)))
    allowed_mask = rng.random(shape) < rng.choice([0.6, 1])
    allowed_mask[np.arange(n_states), rng.integers(0, n_actions, n_states)] = True
    discount = rng.choice(discounts)
    terminal_mask = rng.random(n_states) < rng.choice([0, 0.25])
    terminal_mask[-1] |= discount == 1
    feature_axes = shape[: rng.integers(1, 3)]  # (S,) or (S, A)
    features = rng.normal(size=(*feature_axes, rng.integers(1, 4)))
    mdp = TabularMDP(
        transitions,
        discount=discount,
        features=features,
        initial=rng.dirichlet(np.ones(n_states)),
        terminal=terminal_mask,
        allowed=allowed_mask,
    )
    reward_shape = shape[: rng.integers(1, 3)]  # (S,) or (S, A)
    reward = rng.normal(size=reward_shape)
    if rng.random() < 0.4:
        reward = reward.round()  # creates ties
    return mdp, reward * rng.choice([1e-9, 1, 1000])


def create_random_policy(mdp, seed):
    weights = (np.random.default_rng(seed).random(mdp.allowed.shape) + 0.05) * mdp.allowed
    return weights / weights.sum(axis=1, keepdims=True)


def to_dense(mdp, reward):
    """Return transitions (S, A, S) and rewards (S, A), both zero in terminal states."""
    transitions = mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1)
    rewards = np.broadcast_to(np.reshape(reward, (mdp.n_states, -1)), mdp.allowed.shape)
    return transitions * ~mdp.terminal[:, None, None], rewards * ~mdp.terminal[:, None]


def compute_dense_values(mdp, policy, reward):
    transitions, rewards = to_dense(mdp, reward)
    probabilities = np.eye(mdp.n_actions)[policy] if policy.ndim == 1 else policy
    system = np.eye(mdp.n_states) - mdp.discount * np.einsum("sa,sat->st", probabilities, transitions)
    return np.linalg.solve(system, (probabilities * rewards).sum(axis=1))


def solve_linear_program(mdp, reward):
    """Return the optimal values: the dual LP selects the policy, and a dense solve evaluates it precisely."""
    transitions, rewards = to_dense(mdp, reward)
    flow_constraints = np.eye(mdp.n_states)[:, None] - mdp.discount * transitions
    scaled_rewards = rewards[mdp.allowed] / (np.abs(rewards).max() or 1)
    visits = np.zeros(mdp.allowed.shape)
    visits[mdp.allowed] = linprog(
        -scaled_rewards, A_eq=flow_constraints[mdp.allowed].T, b_eq=np.ones(mdp.n_states)
    ).x
    return compute_dense_values(mdp, visits.argmax(axis=1), reward)


def permute_states(mdp, order):
    """Return the same model with new state ``i`` equal to old state ``order[i]``."""
    transitions = mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1)
    return TabularMDP(
        transitions[order][:, :, order],
        discount=mdp.discount,
        features=mdp.features[order],
        initial=mdp.initial[order],
        terminal=mdp.terminal[order],
        allowed=mdp.allowed[order],
    )


def compute_central_differences(function, size, step=1e-4):
    """Return the central differences of ``function`` at zero, one row for each of ``size`` coordinates."""
    return np.array([(function(offset) - function(-offset)) / (2 * step) for offset in step * np.eye(size)])


def create_estimate(model, demos, weights, row_weights=None):
    """Return the log-likelihood of ``demos`` at ``weights``, under a flat prior."""
    choice_model = get_choice_model(model)
    solution = choice_model.create_likelihood(choice_model.encode(demos)).solve(weights)
    row_weights = np.ones(demos.states.size) if row_weights is None else row_weights
    return Estimate(
        solution, row_weights, create_normal_prior(np.zeros_like(weights)), np.ones(weights.size, bool)
    )


def assert_likelihoods_equal(actual, expected):
    """Compare two results of ``create_estimate`` row by row, up to their second derivatives."""
    assert np.allclose(
        actual.compute_row_log_probabilities(), expected.compute_row_log_probabilities(), atol=1e-7
    )
    assert np.allclose(actual.evaluation.gradient, expected.evaluation.gradient, atol=1e-6)
    hessian = expected.evaluation.compute_curvature().exact
    assert np.allclose(actual.evaluation.compute_curvature().exact, hessian, atol=1e-6)
    direction = np.ones(len(hessian))
    assert np.allclose(
        actual.evaluation.multiply_curvature(direction), hessian @ direction, atol=1e-2, rtol=1e-3
    )
    decision_mask = actual.solution.choice_sets.chosen >= 0
    actual_scores, expected_scores = (
        estimate.solution.compute_scores()[estimate.solution.choice_sets.chosen[decision_mask]]
        for estimate in (actual, expected)
    )
    assert np.allclose(actual_scores, expected_scores, atol=1e-6)
