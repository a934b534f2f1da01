"""Fits are invariant to unreachable states and to the scale of each feature."""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
import pytest
from families import create_random_env
from hypothesis import Phase, given, settings, strategies

import irl_agents as irl
from irl_envs import TabularMDP

STATE_COUNT = 12
ADDED_STATE_COUNT = 16  # a majority, so that the added states determine the medians
RELATIVE_TOLERANCE = 1e-5

# Transitions and features are continuous random variables, so no actions tie.
MODEL_OPTIONS = {
    "continuing": {"features": "dense", "discount": 0.9},
    "episodic": {"features": "dense", "discount": 0.9, "terminal_count": 2},
    "masked_actions": {"features": "per-action", "discount": 0.8, "masked": 0.3},
    "undiscounted": {"features": "costs", "discount": 1, "terminal_count": 2},
}


def fit_with_unlabeled(learner, mdp, demos, **options):
    """Mark every second episode as unlabeled, and fit."""
    labeled_mask = np.arange(len(demos)) % 2 == 0
    return learner(mdp, replace(demos, labelled=labeled_mask), **options)


LEARNERS = {
    "max_causal_entropy": irl.max_causal_entropy,
    "pooling": partial(fit_with_unlabeled, irl.max_causal_entropy),
    "reward_mixture": partial(irl.reward_mixture, n=2, restarts=1, workers=1, max_iterations=2),
    "switching_rewards": partial(irl.switching_rewards, n=2, restarts=1, workers=1, max_iterations=2),
    "nonlinear_reward": partial(irl.nonlinear_reward, max_iterations=2),
    "max_margin": irl.max_margin,
    "projection": partial(irl.projection, max_iterations=30),
    "ssirl": partial(fit_with_unlabeled, irl.ssirl, steered_iterations=1),
    "scirl": irl.scirl,
    "behavior_cloning": irl.behavior_cloning,
}

# The two EM learners take about twice as long at discount 1 as on the other models.
SLOW_CASES = {("undiscounted", "reward_mixture"), ("undiscounted", "switching_rewards")}
CASES = [case for case in product(MODEL_OPTIONS, LEARNERS) if case not in SLOW_CASES]

parametrize_case = pytest.mark.parametrize(("model_name", "learner_name"), CASES)
# Shrinking a failure would repeat the fits hundreds of times.
quick_settings = settings(max_examples=2, derandomize=True, phases=[Phase.generate])
seeds = strategies.integers(0, 2**32 - 1)
# Hypothesis starts with the first elements, so example 1 adds both state types with large feature values.
terminal_counts = strategies.sampled_from([3, 0, ADDED_STATE_COUNT])
feature_magnitudes = strategies.sampled_from([1e12, 1.0, 1e3, 1e30])


def create_problem(model_name, rng):
    """Return a model and episodes of a soft-optimal demonstrator."""
    env = create_random_env(rng, n_states=STATE_COUNT, **MODEL_OPTIONS[model_name])
    policy = irl.soft_solve(env.mdp, env.true_reward).policy
    demos = irl.rollout(env.mdp, policy, episodes=6, steps=8, seed=rng)
    return env.mdp, demos


@cache
def fit_reference(learner_name, model_name):
    """Return the untransformed model, its episodes and their fit, which all examples share."""
    mdp, demos = create_problem(model_name, np.random.default_rng(0))
    return mdp, demos, LEARNERS[learner_name](mdp, demos)


def add_unreachable_states(mdp, terminal_mask, feature_magnitude, rng):
    """Insert one unreachable state per entry of ``terminal_mask``, at random indices.

    Returns:
        The extended model, and the indices (S,) of the original states in it.
    """
    state_count = mdp.n_states + len(terminal_mask)
    original_states = np.sort(rng.choice(state_count, mdp.n_states, replace=False))
    added_states = np.setdiff1d(np.arange(state_count), original_states)

    transitions = rng.dirichlet(np.full(state_count, 0.2), (state_count, mdp.n_actions))
    transitions[original_states] = 0
    original_entries = np.ix_(original_states, np.arange(mdp.n_actions), original_states)
    transitions[original_entries] = mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1)
    features = feature_magnitude * rng.normal(size=(state_count, *mdp.features.shape[1:]))
    features[original_states] = mdp.features
    initial = np.zeros(state_count)
    initial[original_states] = mdp.initial
    extended_terminal_mask = np.zeros(state_count, bool)
    extended_terminal_mask[original_states] = mdp.terminal
    extended_terminal_mask[added_states] = terminal_mask
    allowed_mask = np.ones((state_count, mdp.n_actions), bool)
    allowed_mask[original_states] = mdp.allowed

    extended_mdp = TabularMDP(
        transitions,
        discount=mdp.discount,
        features=features,
        initial=initial,
        terminal=extended_terminal_mask,
        allowed=allowed_mask,
    )
    return extended_mdp, original_states


def get_pair_rewards(fit, mdp, states):
    """Return the rewards of the valid pairs of ``mdp``, whose states are ``states`` in the fit."""
    rewards = fit.reward[states].reshape(mdp.n_states, -1)
    return np.broadcast_to(rewards, mdp.valid_pair_mask.shape)[mdp.valid_pair_mask]


def get_action_probabilities(policy, action_count):
    """Return the (S, A) probabilities of a policy, averaged over the members of a mixture."""
    if isinstance(policy, irl.Mixture):
        members = [get_action_probabilities(member, action_count) for member in policy.policies]
        return np.average(members, axis=0, weights=policy.weights)
    return np.eye(action_count)[policy] if policy.ndim == 1 else policy


def assert_arrays_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=RELATIVE_TOLERANCE * np.abs(expected).max())


def assert_fits_equivalent(actual, expected, mdp, states, feature_factors=1.0):
    """Compare ``expected``, a fit of ``mdp``, with ``actual``, in which the same states are ``states``."""
    if expected.components is not None:
        for actual_component, expected_component in zip(actual.components, expected.components, strict=True):
            assert_fits_equivalent(actual_component, expected_component, mdp, states, feature_factors)
        return
    if expected.weights is not None:
        assert_arrays_close(actual.weights * feature_factors, expected.weights)
    if expected.reward is not None:
        expected_rewards = get_pair_rewards(expected, mdp, np.arange(mdp.n_states))
        assert_arrays_close(get_pair_rewards(actual, mdp, states), expected_rewards)
    actual_probabilities = get_action_probabilities(actual.policy, mdp.n_actions)[states]
    expected_probabilities = get_action_probabilities(expected.policy, mdp.n_actions)
    assert_arrays_close(actual_probabilities[~mdp.terminal], expected_probabilities[~mdp.terminal])


@parametrize_case
@quick_settings
@given(seed=seeds, terminal_count=terminal_counts, feature_magnitude=feature_magnitudes)
def test_fit_is_invariant_to_unreachable_states(
    learner_name, model_name, seed, terminal_count, feature_magnitude
):
    mdp, demos, expected = fit_reference(learner_name, model_name)
    rng = np.random.default_rng(seed)
    terminal_mask = rng.permutation(ADDED_STATE_COUNT) < terminal_count
    extended_mdp, states = add_unreachable_states(mdp, terminal_mask, feature_magnitude, rng)
    actual = LEARNERS[learner_name](extended_mdp, replace(demos, states=states[demos.states]))
    assert_fits_equivalent(actual, expected, mdp, states)


@parametrize_case
@quick_settings
@given(seed=seeds)
def test_fit_is_invariant_to_feature_scales(learner_name, model_name, seed):
    mdp, demos, expected = fit_reference(learner_name, model_name)
    rng = np.random.default_rng(seed)
    exponents = np.append([-7, 7], rng.uniform(-7, 7, mdp.n_features - 2))
    factors = rng.choice([-1, 1], mdp.n_features) * 10 ** rng.permutation(exponents)
    if learner_name == "nonlinear_reward":  # a sign change mirrors a tree, and so reorders its random draws
        factors = np.abs(factors)
    actual = LEARNERS[learner_name](mdp.replace(features=mdp.features * factors), demos)
    assert_fits_equivalent(actual, expected, mdp, np.arange(mdp.n_states), factors)
