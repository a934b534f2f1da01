"""Tests of ``irl.compare``."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import irl_agents as irl

ENV = gym.make("irl_envs:TwoGoals-v0", size=8)
SCORER = irl.Yardstick(ENV, ENV.unwrapped.true_reward)
DEMOS = irl.rollout(ENV, SCORER.expert, episodes=4, steps=30, seed=0)


def fit_oracle(model, demos):
    return irl.Fit.from_reward("oracle", model, SCORER.true_reward)


def test_compare_accepts_names_and_functions_and_saves_figure(tmp_path):
    table = irl.compare(ENV, DEMOS, ["maxent", irl.scirl, fit_oracle], picture=tmp_path / "all.svg")
    assert table["learner"].tolist() == ["max_causal_entropy", "scirl", "fit_oracle"]
    assert table["value"].tolist() == [
        SCORER.value(learner(ENV, DEMOS).policy)
        for learner in (irl.max_causal_entropy, irl.scirl, fit_oracle)
    ]
    assert "optimal policy: normalized return 100.0%" in (tmp_path / "all.svg").read_text()


def test_compare_scores_held_out_actions_without_true_reward():
    penalized = partial(irl.max_causal_entropy, l2=1e9)
    learners = {"default": "mce", "penalized": penalized}
    table = irl.compare(irl.as_mdp(ENV), DEMOS, learners, folds=2).set_index("learner")
    assert table.index.tolist() == ["default", "penalized", "uniform", "action_counts"]
    assert (
        table["held_out_bits"]["default"] > table["held_out_bits"]["penalized"] == pytest.approx(-2, abs=1e-3)
    )


def test_compare_adds_seed_intervals_and_row_for_unlabeled_episodes():
    table = irl.compare(ENV, None, "maxent", episodes=1, steps=20, unlabeled_episodes=4, seeds=2, workers=1)
    assert table[["learner", "unlabeled"]].to_numpy().tolist() == [
        ["max_causal_entropy", 0],
        ["max_causal_entropy + unlabeled", 4],
    ]
    normalized_returns = [run["share"] for run in table.attrs["runs"][:2]]
    assert table["share_ci95"][0] == pytest.approx(12.706 * np.ptp(normalized_returns) / 2, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "learners", "message"),
    [
        (ENV, [lambda model, demos: 3], "returned int, not a Fit"),
        (ENV, [], "no learner"),
        (irl.as_mdp(ENV), "bc", "Without demonstrations, give an environment"),
    ],
)
def test_compare_rejects_invalid_arguments(model, learners, message):
    with pytest.raises(ValueError, match=message):
        irl.compare(model, None, learners)
