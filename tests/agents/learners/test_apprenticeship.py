import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from random_models import create_random_model, create_random_policy, seeds

import irl_agents as irl
from irl_agents.learners.convex_projection import ConvexHullProjection

parametrize_learner = pytest.mark.parametrize("learner", [irl.max_margin, irl.projection])


@parametrize_learner
@pytest.mark.parametrize("name", ["Gridworld", "TwoGoals", "Highway"])
def test_exact_expectations_give_99_percent_of_optimal_value(scorers, learner, name):
    scorer = scorers[name]
    fit = learner(scorer.mdp, irl.feature_expectations(scorer.mdp, scorer.expert))
    assert fit.converged
    assert scorer.value(fit.policy) >= 0.99 * scorer.optimal


def test_max_margin_reaches_95_percent_of_optimal_value_from_100_episodes():
    value_fractions = []
    for seed in range(5):
        env = gym.make("irl_envs:Gridworld-v0", world_seed=seed).unwrapped
        scorer = irl.Yardstick(env, env.true_reward)
        demos = irl.rollout(env, scorer.expert, episodes=100, steps=500, seed=seed)
        value_fractions.append(scorer.value(irl.max_margin(env, demos).policy) / scorer.optimal)
    assert np.mean(value_fractions) >= 0.95


@parametrize_learner
@given(seed=seeds)
def test_mixture_matches_any_policy_within_tol(learner, seed):
    mdp, _ = create_random_model(seed, discounts=(0, 0.5, 0.9))
    target = irl.feature_expectations(mdp, create_random_policy(mdp, seed))
    fit = learner(mdp, target, tol=1e-3)
    assert np.linalg.norm(irl.feature_expectations(mdp, fit.policy) - target) <= 1.01e-3


@given(seed=seeds)
def test_convex_hull_projection_finds_closest_mixture(seed):
    rng = np.random.default_rng(seed)
    target, *points = rng.normal(size=(rng.integers(2, 12), rng.integers(1, 6)))
    hull = ConvexHullProjection(target)
    for point in points:
        hull.add_point(point)
    nearest = hull.mixing_weights @ points
    assert hull.mixing_weights.min() >= 0
    assert hull.mixing_weights.sum() == pytest.approx(1)
    assert hull.residual == pytest.approx(target - nearest, abs=1e-9)
    assert ((points - nearest) @ hull.residual).max() <= 1e-8


def test_max_margin_returns_weights_of_nearest_policy(two_goals_scorer):
    mdp = two_goals_scorer.mdp
    demos = irl.rollout(mdp, two_goals_scorer.expert, episodes=2, steps=100, seed=0)
    fit = irl.max_margin(mdp, demos)
    residual = irl.feature_expectations(mdp, fit.nearest_policy) - irl.feature_expectations(mdp, demos)
    assert np.linalg.norm(residual) == pytest.approx(min(row["distance"] for row in fit.history))
    values = irl.evaluate(mdp, fit.nearest_policy, mdp.reward(fit.weights))
    assert values == pytest.approx(irl.solve(mdp, fit.reward).values, abs=1e-5)


@parametrize_learner
def test_max_iterations_limits_planner_calls(two_goals_scorer, learner):
    mdp = two_goals_scorer.mdp
    fit = learner(mdp, irl.feature_expectations(mdp, two_goals_scorer.expert), max_iterations=2, tol=0)
    assert (fit.planner_calls, len(fit.history), fit.converged) == (2, 2, False)


@parametrize_learner
def test_first_policy_is_kept_if_it_matches_expert(two_goals_scorer, learner):
    mdp = two_goals_scorer.mdp
    expert = two_goals_scorer.expert
    fit = learner(mdp, irl.feature_expectations(mdp, expert), first_policy=expert)
    assert fit.converged
    assert two_goals_scorer.value(fit.policy) == pytest.approx(two_goals_scorer.optimal)
