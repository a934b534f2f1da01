"""Fits created from a user's reward, and user-defined subclasses of ``Fit``."""

import pickle
from dataclasses import dataclass
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest

import irl_agents as irl
from irl_agents.results.fields import Array, Fits, Plain

ENV = gym.make("irl_envs:TwoGoals-v0", size=8)
REWARD = ENV.unwrapped.true_reward
DEMOS = irl.rollout(ENV, irl.solve(ENV, REWARD).policy, episodes=2, steps=20, seed=0)


def test_from_reward_supports_saving_plotting_and_scoring(tmp_path):
    extras = {"draws": np.arange(6.0).reshape(3, 2), "rate": 0.25, "author": "Ada", "weights": [True, False]}
    irl.Fit.from_reward("custom", ENV, REWARD, extras=extras).save(tmp_path / "fit.npz")
    fit = irl.Fit.load(tmp_path / "fit.npz", ENV)
    np.testing.assert_equal(fit.extras, extras)
    assert (fit.weights, fit.soft_policy, fit.nearest_policy, fit.standard_errors) == (None,) * 4
    assert fit.summary()["reward"].tolist() == REWARD.tolist()
    assert repr(fit).startswith("Fit(custom")
    assert irl.held_out_scores(ENV, fit, None, DEMOS)["custom"]["accuracy"] == 1
    irl.plot_fit(ENV, fit, tmp_path / "fit.svg")
    assert "Learned by custom" in (tmp_path / "fit.svg").read_text()
    with pytest.raises(AttributeError, match="no attribute 'wieghts'"):
        _ = fit.wieghts


@pytest.mark.parametrize("value", [{"a": 1}, [[1], [1, 2]], None])
def test_from_reward_rejects_extras_that_need_pickle(value):
    with pytest.raises(ValueError, match=r"extras\['invalid'\]"):
        irl.Fit.from_reward("custom", ENV, REWARD, extras={"invalid": value})


def test_custom_subclass_loads_with_or_without_its_definition(tmp_path):
    with mock.patch.dict(irl.Fit.SUBCLASSES):

        @dataclass(kw_only=True, eq=False, repr=False)
        class Sampled(irl.Fit):
            samples: Any = Array("*K")
            accepted: Any = Plain(float)
            chains: Any = Fits()

        chains = [irl.random_reward(ENV, seed=seed) for seed in (1, 2)]
        original = Sampled.from_reward(
            "bayes", ENV, REWARD, samples=np.ones((5, 64)), accepted=0.5, chains=chains
        )
        original.save(tmp_path / "fit.npz")
        fit = irl.Fit.load(tmp_path / "fit.npz")
        assert (type(fit), fit.samples.shape, fit.accepted) == (Sampled, (5, 64), 0.5)
        assert fit.chains[1].weights.tolist() == chains[1].weights.tolist()
        assert chains[0].samples is None
    base_class_fit = irl.Fit.load(tmp_path / "fit.npz")
    assert (
        type(base_class_fit),
        base_class_fit.extras["samples"].shape,
        base_class_fit.extras["accepted"],
    ) == (irl.Fit, (5, 64), 0.5)
    base_class_fit.save(tmp_path / "copy.npz")
    assert irl.Fit.load(tmp_path / "copy.npz").extras.keys() == base_class_fit.extras.keys()


def test_fit_and_summary_are_picklable():
    fit = irl.max_causal_entropy(ENV, DEMOS)
    assert pickle.loads(pickle.dumps(fit)).standard_errors.tolist() == fit.standard_errors.tolist()
    assert pickle.loads(pickle.dumps(fit.summary())).equals(fit.summary())


def test_model_functions_accept_environment():
    mdp = irl.as_mdp(ENV)
    assert irl.uniform_policy(ENV).shape == mdp.allowed.shape
    assert irl.transitions_table(ENV).equals(irl.transitions_table(mdp))
    assert irl.log_likelihood(ENV, REWARD, DEMOS).value == irl.log_likelihood(mdp, REWARD, DEMOS).value
