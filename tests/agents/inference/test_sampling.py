"""Posterior draws of the weights, with and without complete separation of the choices."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_expit, softmax

import irl_agents as irl
from irl_envs import TabularMDP

BERNOULLI_MDP = TabularMDP(np.ones((1, 2, 1)), discount=0, features=[[[0], [1]]], feature_names=["heads"])


@pytest.fixture(scope="module")
def separated_fit():
    return irl.max_causal_entropy(
        BERNOULLI_MDP, irl.Demonstrations.from_arrays([[0] * 30], [[1] * 30]), l2=0.01
    )


def test_draws_follow_the_posterior_from_quadrature(separated_fit):
    grid = np.linspace(-10, 60, 7001)
    cumulative = softmax(30 * log_expit(grid) - 0.01 * grid**2 / 2).cumsum()
    draws = separated_fit.draws(400)[:, 0]
    assert separated_fit.draw_scale < 1
    ks_statistic = stats.kstest(draws, lambda values: np.interp(values, grid, cumulative)).statistic
    assert ks_statistic < 0.1  # a normal approximation gives 0.3


def test_draws_are_unchanged_by_save_and_transfer(separated_fit, tmp_path):
    expected = separated_fit.draws(10, seed=1)
    separated_fit.save(tmp_path / "fit.npz")
    assert irl.Fit.load(tmp_path / "fit.npz", BERNOULLI_MDP).draws(10, seed=1) == pytest.approx(expected)
    assert separated_fit.transfer(BERNOULLI_MDP.replace(discount=0.5)).draws(10, seed=1) == pytest.approx(
        expected
    )
    with pytest.warns(UserWarning, match=r"Fit.load\(path, model\)"):
        assert irl.Fit.load(tmp_path / "fit.npz").draws(10).shape == (10, 1)


def test_draws_use_normal_approximation_without_separation():
    fit = irl.max_causal_entropy(
        BERNOULLI_MDP, irl.Demonstrations.from_arrays([[0] * 100], [[0, 1, 1, 1] * 25])
    )
    assert fit.draw_scale == 1
    assert fit.choice_counts is None


@pytest.mark.parametrize("model_type", ["model", "tasks"])
def test_draws_for_deterministic_expert_have_high_log_likelihood(model_type):
    rng = np.random.default_rng(0)
    mdp = TabularMDP(np.eye(12)[rng.integers(12, size=(12, 3))], discount=0.9)
    demos = irl.rollout(mdp, irl.solve(mdp, rng.normal(size=12)).policy, episodes=8, steps=5, seed=0)
    if model_type == "tasks":
        fit = irl.max_causal_entropy(
            irl.Tasks({"a": mdp}), irl.Demonstrations.from_dataframe(demos.to_dataframe().assign(task="a"))
        )
    else:
        fit = irl.max_causal_entropy(mdp, demos)
    values = [irl.log_likelihood(mdp, mdp.reward(weights), demos).value for weights in fit.draws(40)]
    assert min(values) > fit.log_likelihood - mdp.n_features
