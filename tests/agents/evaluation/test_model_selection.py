"""Tests of the likelihood-ratio test, discount estimation and the reward distance."""

import numpy as np
import pytest
from families import create_random_env
from hypothesis import given
from random_models import compute_central_differences, create_random_model, seeds, to_dense
from scipy import stats

import irl_agents as irl
from irl_envs import TabularMDP

BERNOULLI_MDP = TabularMDP(np.ones((1, 2, 1)), discount=0, features=[[[0], [1]]])


def test_likelihood_ratio_test_matches_binomial_g_test():
    demos = irl.Demonstrations.from_arrays([[0] * 100], [[1] * 62 + [0] * 38])
    restricted_fit, full_fit = (
        irl.max_causal_entropy(BERNOULLI_MDP, demos, l2=0, fixed=fixed) for fixed in ({0: 0}, None)
    )
    expected = stats.power_divergence([62, 38], lambda_="log-likelihood")
    result = irl.likelihood_ratio_test(restricted_fit, full_fit)
    assert result[["statistic", "p_value"]].tolist() == pytest.approx(list(expected), rel=1e-4)
    assert result[["aic", "bic"]].tolist() == pytest.approx([2, np.log(100)] - expected.statistic, rel=1e-4)
    with pytest.raises(ValueError, match="must identify more weights"):
        irl.likelihood_ratio_test(full_fit, restricted_fit)
    with pytest.raises(ValueError, match="different data: 100 and 200"):
        irl.likelihood_ratio_test(restricted_fit, irl.max_causal_entropy(BERNOULLI_MDP, demos + demos))


def test_likelihood_ratio_test_keeps_nominal_size_with_heterogeneous_demonstrators():
    def run_likelihood_ratio_test(seed):
        rng = np.random.default_rng(seed)
        actions = (rng.logistic(size=(12, 40)) < rng.normal(size=(12, 1))).astype(int)
        demos = irl.Demonstrations.from_arrays(
            np.zeros_like(actions), actions, performers=list(map(str, range(12)))
        )
        restricted_fit = irl.max_causal_entropy(BERNOULLI_MDP, demos, fixed={0: 0})
        full_fit = irl.max_causal_entropy(BERNOULLI_MDP, demos)
        return irl.likelihood_ratio_test(restricted_fit, full_fit)

    results = [run_likelihood_ratio_test(seed) for seed in range(60)]
    assert np.mean([result["statistic"] > 3.84 for result in results]) > 0.3
    assert np.mean([result["p_value"] < 0.05 for result in results]) < 0.12


def simulate_problem(features):
    env = create_random_env(np.random.default_rng(1), features, 0.8, n_states=20)
    policy = irl.soft_solve(env, env.true_reward).policy
    return env.mdp.replace(discount=0.3), irl.rollout(env, policy, episodes=100, steps=30, seed=0)


def test_estimate_discount_recovers_discount_and_interval():
    mdp, demos = simulate_problem("per-action")
    result = irl.estimate_discount(mdp, demos)
    assert result.identified and 0.65 < result.low_95 < 0.8 < result.high_95 < 0.95
    log_likelihoods = [
        irl.max_causal_entropy(mdp.replace(discount=discount), demos, l2=0).log_likelihood
        for discount in (result.estimate, result.low_95)
    ]
    assert log_likelihoods[0] == pytest.approx(result.profile["log_likelihood"].max(), abs=1e-3)
    assert 1.9 < log_likelihoods[0] - log_likelihoods[1] < 2.6
    fixed_discount_fit = irl.max_causal_entropy(mdp.replace(discount=result.estimate), demos)
    assert (result.fit.standard_errors > fixed_discount_fit.standard_errors).all()

    def compute_log_likelihood(offset):
        model = mdp.replace(discount=result.estimate + offset[0])
        return irl.log_likelihood(model, model.reward(fixed_discount_fit.weights + offset[1:]), demos).value

    size = 1 + mdp.n_features
    hessian = compute_central_differences(
        lambda first: compute_central_differences(
            lambda second: compute_log_likelihood(first + second), size, 1e-3
        ),
        size,
        1e-3,
    )
    expected = np.linalg.inv(-hessian)[1:, 1:] - np.linalg.inv(-hessian[1:, 1:])
    assert np.trace(result.fit.covariance - fixed_discount_fit.covariance) == pytest.approx(
        np.trace(expected), rel=0.25
    )


def test_discount_is_unidentified_with_one_weight_per_pair():
    mdp, demos = simulate_problem("dense")
    result = irl.estimate_discount(mdp.replace(features=np.eye(80).reshape(20, 4, 80)), demos)
    assert not result.identified and np.isnan(result.estimate) and "not identified" in repr(result)


@given(seed=seeds)
def test_reward_distance_ignores_shaping_and_scale_and_is_maximal_for_negation(seed):
    mdp = create_random_model(seed, discounts=(0, 0.5, 0.99))[0]
    rng = np.random.default_rng(seed)
    reward, other_reward = rng.normal(size=(2, *mdp.allowed.shape))
    potential = 10 * rng.normal(size=mdp.n_states) * ~mdp.terminal
    shaping = mdp.discount * to_dense(mdp, reward)[0] @ potential - potential[:, None]
    has_choice = (mdp.valid_pair_mask.sum(axis=1) > 1).any()
    assert irl.reward_distance(mdp, reward, 7 * reward + shaping) == pytest.approx(0, abs=1e-6)
    assert irl.reward_distance(mdp, reward, -reward) == pytest.approx(1 if has_choice else 0)
    assert irl.reward_distance(mdp, reward, shaping) == pytest.approx(0.5 if has_choice else 0)
    assert (
        irl.reward_distance(mdp, reward, other_reward)
        == irl.reward_distance(mdp, other_reward, reward)
        <= 1 + 1e-12
    )


def test_likelihood_ratio_test_rejects_non_nested_fits():
    env = create_random_env(np.random.default_rng(1), "dense", 0.8, n_states=20)
    mdp = env.mdp
    policy = irl.soft_solve(env, env.true_reward).policy
    demos, other_demos = (irl.rollout(env, policy, episodes=20, steps=30, seed=seed) for seed in range(2))
    full_fit = irl.max_causal_entropy(mdp, demos)

    def fit_single_feature(feature):
        return irl.max_causal_entropy(mdp.replace(features=feature[..., None], feature_names=["one"]), demos)

    assert irl.likelihood_ratio_test(fit_single_feature(env.true_reward), full_fit)["p_value"] > 0.01
    for restricted_fit, message in [
        (irl.max_causal_entropy(mdp, other_demos, fixed={0: 0}), "action counts differ"),
        (irl.max_causal_entropy(mdp.replace(discount=0.1), demos, fixed={0: 0}), "different discounts"),
        (fit_single_feature(np.arange(20.0)), "cannot express"),
    ]:
        with pytest.raises(ValueError, match=message):
            irl.likelihood_ratio_test(restricted_fit, full_fit)
