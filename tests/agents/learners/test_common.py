"""On edge-case input, every learner returns a valid fit or raises a clear error."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from random_models import create_random_model, create_random_policy, seeds

import irl_agents as irl
from irl_envs import TabularMDP

LEARNERS = {
    "max_margin": irl.max_margin,
    "projection": irl.projection,
    "ssirl": lambda mdp, demos: irl.ssirl(mdp, demos, demos),
    "scirl": partial(irl.scirl, estimator="exact"),
    "max_causal_entropy": irl.max_causal_entropy,
    "pooling": lambda mdp, demos: irl.max_causal_entropy(mdp, demos, demos),
    "behavior_cloning": irl.behavior_cloning,
}
parametrize_learner = pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
# Action 0 leads to state 0, and action 1 to state 1. Nothing leads to state 2.
SWITCH_MDP = TabularMDP(np.eye(3)[[[0, 1]] * 3], discount=0.9, initial=[1, 0, 0])


@parametrize_learner
@settings(max_examples=25)
@given(seed=seeds)
def test_learner_returns_valid_fit_for_random_policy(learner, seed):
    mdp, reward = create_random_model(seed)
    if mdp.terminal.all():
        return
    mdp = mdp.replace(initial=~mdp.terminal / np.sum(~mdp.terminal))
    fit = learner(mdp, irl.rollout(mdp, create_random_policy(mdp, seed), episodes=3, steps=6, seed=seed))
    assert fit.converged
    assert fit.weights is None or np.isfinite(fit.weights).all()
    assert np.isfinite(irl.evaluate(mdp, fit.policy, reward)).all()


@parametrize_learner
@pytest.mark.parametrize(
    "features",
    [np.eye(3), np.column_stack([np.ones(3), np.zeros(3), np.eye(3)[:, [1, 1]]])],
    ids=["indicators", "degenerate"],
)
def test_learner_imitates_single_one_step_episode(learner, features):
    fit = learner(SWITCH_MDP.replace(features=features), irl.Demonstrations.from_arrays([[0, 1]], [[1]]))
    assert fit.single_policy[0] == 1


@parametrize_learner
def test_learner_rejects_empty_demonstrations(learner):
    with pytest.raises(ValueError, match=r"no (demonstrations|episodes)|empty"):
        learner(SWITCH_MDP, irl.Demonstrations.from_arrays([], []))


@parametrize_learner
def test_learner_rejects_impossible_transition(learner):
    with pytest.raises(ValueError, match="probability"):
        learner(SWITCH_MDP, irl.Demonstrations.from_arrays([[0, 2]], [[1]]))


def test_behavior_cloning_uses_most_frequent_action_and_breaks_ties_by_index():
    demos = irl.Demonstrations.from_arrays([[0, 1, 0, 0, 1]], [[1, 0, 0, 1]])
    fit = irl.behavior_cloning(SWITCH_MDP, demos)
    assert (fit.policy.tolist(), fit.reward) == ([1, 0, 0], None)


def test_random_reward_is_seeded_and_has_optimal_policy():
    first, repeated, reseeded = (irl.random_reward(SWITCH_MDP, seed=seed) for seed in (0, 0, 1))
    assert first.weights.tolist() == repeated.weights.tolist() != reseeded.weights.tolist()
    assert first.policy[0] == first.weights[:2].argmax()


@parametrize_learner
def test_learner_rejects_path_and_suggests_read_csv(learner):
    with pytest.raises(TypeError, match="read_csv"):
        learner(SWITCH_MDP, "recorded.csv")
