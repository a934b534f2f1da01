import gymnasium as gym
import numpy as np
import pytest
from gym_ids import CLIFF_WALKING_ID
from hypothesis import given
from random_models import create_random_model, create_random_policy, seeds, to_dense
from scipy.optimize import minimize

import irl_agents as irl
import irl_envs
from irl_agents.learners.scirl import classifier, estimators
from irl_agents.solvers import kernels


@pytest.fixture
def highway_scorer(scorers):
    return scorers["Highway"]


def simulate_expert(highway_scorer, n, seed):
    return irl.rollout(highway_scorer.mdp, highway_scorer.expert, episodes=n, steps=n, seed=seed)


def compute_mean_value(highway_scorer, n, repeats, mdp=None, **options):
    fits = (
        irl.scirl(mdp or highway_scorer.mdp, simulate_expert(highway_scorer, n, seed), **options)
        for seed in range(repeats)
    )
    return np.mean([highway_scorer.value(fit.policy) for fit in fits])


def create_compact_features():
    speed, column, row, lane = np.unravel_index(np.arange(729), (3, 9, 9, 3))
    collision = (row >= 6) & (np.abs(column - (2 * lane + 2)) <= 1)
    return np.column_stack([speed, collision, np.isin(column, [0, 1, 7, 8])]).astype(float)


@pytest.mark.parametrize(
    ("n", "published", "tolerance"),
    [(3, 2.80, 1.3), (5, 6.03, 0.6), (7, 6.98, 0.4), (10, 7.31, 0.25), (15, 7.35, 0.12), (20, 7.37, 0.05)],
)
def test_scirl_matches_published_learning_curve(highway_scorer, n, published, tolerance):
    assert compute_mean_value(highway_scorer, n, 50, **irl.AUTHORS_SETTINGS) == pytest.approx(
        published, abs=tolerance
    )
    assert compute_mean_value(highway_scorer, n, 50) >= published - tolerance


def test_projection_matches_published_baseline(highway_scorer):
    mdp = highway_scorer.mdp.replace(initial=np.arange(729) == 304)
    expert = irl.feature_expectations(mdp, highway_scorer.expert)
    fit = irl.projection(mdp, expert, first_policy=np.zeros(729, int), tol=0, max_iterations=70)
    assert highway_scorer.value(fit.nearest_policy) == pytest.approx(7.21, abs=0.02)
    assert fit.converged
    assert fit.planner_calls in (7, 8)  # at tol=0, solver error decides whether the last policy is repeated


def test_exact_estimator_on_all_states_recovers_expert(highway_scorer):
    demos = irl.Demonstrations.from_arrays(np.arange(729)[:, None], highway_scorer.expert[:, None])
    fit = irl.scirl(highway_scorer.mdp, demos, estimator="exact", l2=1e-5)
    assert highway_scorer.value(fit.policy) == pytest.approx(7.743910, abs=1e-6)


@pytest.mark.parametrize("estimator", ["exact", "monte_carlo", "lstd"])
def test_other_estimators_reach_high_value_on_highway(highway_scorer, estimator):
    assert compute_mean_value(highway_scorer, 10, 10, estimator=estimator) > 6.7


def test_scirl_reaches_high_value_with_three_features(highway_scorer):
    assert (
        compute_mean_value(
            highway_scorer, 10, 20, highway_scorer.mdp.replace(features=create_compact_features())
        )
        >= 7.4
    )


@pytest.mark.parametrize("estimator", ["heuristic", "exact", "monte_carlo", "lstd", "lstd_plain"])
def test_scirl_is_invariant_to_feature_offsets_and_scales(highway_scorer, estimator):
    scales = np.array([1000, 0.01, -3])
    demos = simulate_expert(highway_scorer, 10, 0)
    baseline_fit, transformed = (
        irl.scirl(highway_scorer.mdp.replace(features=features), demos, estimator=estimator)
        for features in (create_compact_features(), create_compact_features() * scales + [5, -70, 2])
    )
    assert transformed.weights * scales == pytest.approx(baseline_fit.weights, rel=1e-3)
    assert np.array_equal(transformed.policy, baseline_fit.policy)


def test_scirl_fits_without_model_or_planner(highway_scorer, monkeypatch):
    demos = simulate_expert(highway_scorer, 10, 0)
    monkeypatch.delattr(kernels, "apply_bellman_backup")
    model_free_fit = irl.scirl(None, demos, features=highway_scorer.mdp.features, discount=0.9)
    assert model_free_fit.weights == pytest.approx(irl.scirl(highway_scorer.mdp, demos).weights)
    assert np.ptp(model_free_fit.weights) > 0


def test_single_rollout_estimator_averages_discounted_returns_over_visits():
    features = irl_envs.TabularMDP(np.full((2, 1, 2), 0.5), discount=0.5).feature_map
    demos = irl.Demonstrations.from_arrays([[0, 1, 0, 1]], [[0, 0, 0]])
    sums = estimators.estimate_by_single_rollout(features, 0.5, demos, np.arange(2), tail=False).sums
    assert sums[:, :2] == pytest.approx(np.array([[(1.25 + 1) / 2, 0.5 / 2], [0.5, 1]]))


@given(seed=seeds)
def test_exact_estimator_matches_dense_solve(seed):
    mdp, _ = create_random_model(seed, discounts=(0.5, 0.9))
    policy = create_random_policy(mdp, seed)
    states = np.flatnonzero(~mdp.terminal)
    weights = np.random.default_rng(seed).normal(size=mdp.n_features)
    if states.size:
        transitions, rewards = to_dense(mdp, mdp.reward(weights))
        q_values = rewards + mdp.discount * transitions @ irl.evaluate(mdp, policy, mdp.reward(weights))
        actual = estimators.estimate_exactly(mdp, policy, states).sums[..., :-1] @ weights
        assert actual[mdp.allowed[states]] == pytest.approx(q_values[states][mdp.allowed[states]], abs=1e-8)


def test_monte_carlo_and_lstd_approach_exact_estimator():
    rng = np.random.default_rng(0)
    mdp = irl_envs.TabularMDP(rng.dirichlet(np.ones(4), (4, 2)), discount=0.7)
    policy = create_random_policy(mdp, 0)
    states = np.arange(4)
    exact = estimators.estimate_exactly(mdp, policy, states).sums
    assert estimators.estimate_by_monte_carlo(mdp, policy, states, 4000, rng).sums == pytest.approx(
        exact, abs=0.04
    )
    samples = irl.rollout(mdp, irl.uniform_policy(mdp), episodes=200, steps=200, seed=0)
    lstd_estimate = estimators.estimate_by_lstd(
        mdp.feature_map, 0.7, samples, policy, states, 1e-3, tail=True
    )
    assert lstd_estimate.sums == pytest.approx(exact, abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_dual_ascent_matches_quadratic_program(seed):
    rng = np.random.default_rng(seed)
    examples = classifier.MarginExamples(
        rng.normal(size=(6, 2, 3)), rng.random((6, 2)), rng.dirichlet(np.ones(6))
    )
    theta = next(theta for theta, _, converged in classifier.iterate_dual_ascent(examples, 0.05) if converged)
    reference = minimize(
        lambda x: 0.025 * x[:3] @ x[:3] + examples.frequencies @ x[3:],
        np.zeros(9),
        constraints={
            "type": "ineq",
            "fun": lambda x: (x[3:, None] - examples.compute_violations(x[:3])).ravel(),
        },
        tol=1e-13,
    )
    assert theta == pytest.approx(reference.x[:3], abs=1e-4)


def test_custom_margin_scales_weights(highway_scorer):
    demos = simulate_expert(highway_scorer, 10, 0)
    baseline_fit = irl.scirl(highway_scorer.mdp, demos, l2=0.002)
    doubled = irl.scirl(
        highway_scorer.mdp,
        demos,
        l2=0.001,
        margin=lambda state, expert_action, action: 2 * (action != expert_action),
    )
    assert doubled.weights == pytest.approx(2 * baseline_fit.weights, abs=1e-3)


def test_scirl_learns_to_terminate_on_cliff_walking():
    cliff = irl_envs.from_gymnasium(gym.make(CLIFF_WALKING_ID), discount=0.95)
    scorer = irl.Yardstick(cliff, cliff.true_reward)
    demos = irl.rollout(cliff, scorer.expert, episodes=5, steps=50, seed=0)
    assert scorer.value(irl.scirl(cliff, demos).policy) == pytest.approx(scorer.optimal)


def test_heuristic_estimator_rejects_one_step_episodes_and_suggests_alternative(highway_scorer):
    with pytest.raises(ValueError, match=r"episodes of one step\. Use estimator='exact'"):
        irl.scirl(
            highway_scorer.mdp,
            irl.rollout(highway_scorer.mdp, highway_scorer.expert, episodes=9, steps=1, seed=0),
            estimator="heuristic",
        )


def test_classifier_converges_with_near_duplicate_examples():
    env = gym.make("irl_envs:Gridworld-v0", world_seed=10010).unwrapped
    demos = irl.rollout(env, irl.solve(env, env.true_reward).policy, episodes=100, steps=500, seed=10010)
    assert irl.scirl(env, demos, max_iterations=100).converged
