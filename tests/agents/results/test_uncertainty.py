"""Covariance, contrasts, posterior draws, and the summary of unidentified weights."""

import numpy as np
import pytest

import irl_agents as irl
from irl_envs import TabularMDP

# Action a leads to state a, so the choices are a logit in the discounted weights.
MDP = TabularMDP(np.tile(np.eye(3), (3, 1, 1)), discount=0.5, state_names=["home", "water", "maze"])
ACTIONS = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [100, 300, 50]))
DEMOS = irl.Demonstrations.from_arrays([[0, *ACTIONS]], [ACTIONS])


def test_contrast_error_is_finite_only_if_identified():
    collinear_mdp = MDP.replace(
        features=np.eye(3)[:, [0, 1, 2, 1]], feature_names=["home", "water", "maze", "wet"]
    )
    fit = irl.max_causal_entropy(collinear_mdp, DEMOS, l2=0)
    assert np.isinf(fit.standard_errors).tolist() == [False, True, False, True]
    contrast = fit.contrast({"water": 1, "wet": 1, "home": -1})
    error = 2 * np.sqrt(1 / 100 + 1 / 300)
    estimate = 2 * np.log(3)
    expected = [estimate, error, estimate - 1.96 * error, estimate + 1.96 * error]
    assert contrast.tolist() == pytest.approx(expected, abs=1e-3)
    assert fit.contrast({"water": 1, "home": -1})["standard_error"] == np.inf
    assert fit.contrast({"home": 1})["high_95"] == np.inf
    with pytest.raises(ValueError, match="contains the unknown feature 'lake'"):
        fit.contrast({"lake": 1})


def test_draws_match_weights_and_covariance():
    fit = irl.max_causal_entropy(MDP, DEMOS)
    draws = fit.draws(20_000, seed=1)
    assert np.diag(fit.covariance) == pytest.approx(fit.standard_errors**2)
    assert draws.mean(axis=0) == pytest.approx(fit.weights, abs=0.01)
    assert np.cov(draws.T) == pytest.approx(fit.covariance, abs=0.002)
    assert fit.draws(3, seed=1).tolist() == draws[:3].tolist()


def test_save_and_transfer_preserve_uncertainty(tmp_path):
    fit = irl.max_causal_entropy(MDP, DEMOS)
    difference = {"water": 1, "maze": -1}
    fit.save(tmp_path / "fit.npz")
    transferred = irl.Fit.load(tmp_path / "fit.npz").transfer(
        MDP.replace(feature_names=["water", "maze", "home"])
    )
    assert transferred.contrast(difference).tolist() == pytest.approx(fit.contrast(difference).tolist())
    assert transferred.summary().loc["maze"].tolist() == fit.summary().loc["maze"].tolist()


@pytest.mark.parametrize("l2", ["auto", 0])
@pytest.mark.filterwarnings("ignore:The choices are separated")
def test_summary_groups_unvisited_states_and_keeps_other_errors_finite(l2):
    """The model is a binary tree of 31 nodes, and the episodes visit only the top three."""
    nodes = np.arange(31)
    children = np.where(nodes[:, None] < 15, 2 * nodes[:, None] + [1, 2], nodes[:, None])
    tree = TabularMDP(np.eye(31)[np.column_stack([children, (nodes - 1).clip(0) // 2, nodes])], discount=0.9)
    true_reward = np.r_[0, 1, 0.5, np.full(28, -40.0)]
    demos = irl.rollout(
        tree, irl.soft_solve(tree, true_reward).policy, episodes=20, steps=100, initial=0, seed=0
    )
    fit = irl.max_causal_entropy(tree, demos, l2=l2)
    summary = fit.summary()
    difference = fit.contrast({1: 1, 2: -1})
    assert np.isfinite(summary["standard_error"]).tolist() == [True] * 3 + [False] * 28
    assert len(summary.attrs["unidentified"]) == 1
    assert "28 states were never visited" in repr(summary)
    assert difference["low_95"] < 0.5 < difference["high_95"] < difference["low_95"] + 0.3


def test_summary_names_separating_feature():
    features = [[[0, 0], [1, 0]], [[0, 0], [1, 1]]]
    mdp = TabularMDP(np.full((2, 2, 2), 0.5), discount=0, features=features, feature_names=["buy", "member"])
    summary = irl.max_causal_entropy(
        mdp, irl.Demonstrations.from_arrays([[0] * 9 + [1] * 5], [[0] * 5 + [1] * 9])
    ).summary()
    assert summary["unidentified"].tolist() == ["", "separates the choices"]
    assert "separated by member" in repr(summary)
