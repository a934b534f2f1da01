import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from random_models import (
    assert_likelihoods_equal,
    create_estimate,
    create_random_model,
    create_random_policy,
    seeds,
    to_dense,
)
from scipy.optimize import minimize
from scipy.special import logsumexp

import irl_agents as irl
from irl_agents.data.validation import encode_demonstrations
from irl_envs import TabularMDP

WEIGHTS = np.array([1.0, -0.5])


def create_random_tasks(seed, count=3):
    """Return tasks that differ in size, action count, feature layout and terminal states."""
    rng = np.random.default_rng(seed)
    models = {}
    while len(models) < count:
        mdp, _ = create_random_model(rng.integers(2**32), discounts=[0.8])
        if mdp.valid_pair_mask.sum(axis=1).max() > 1:
            features = rng.normal(size=(*mdp.features.shape[:-1], 2))
            models[f"maze {len(models)}"] = mdp.replace(features=features, feature_names=["gain", "effort"])
    return irl.Tasks(models)


def simulate_demos(tasks, episodes=200):
    return irl.rollout(
        tasks,
        irl.soft_solve(tasks, tasks.reward(np.resize(WEIGHTS, tasks.n_features))).policy,
        episodes=episodes,
        steps=6,
        seed=0,
    )


def compute_dense_log_likelihood(tasks, weights, demos):
    total = 0
    for name, mdp in tasks.items():
        transitions, rewards = to_dense(mdp, mdp.reward(weights))
        values = np.zeros(mdp.n_states)
        for _ in range(150):
            q_values = np.where(mdp.allowed, rewards + mdp.discount * transitions @ values, -1e3)
            values = np.log(np.exp(q_values).sum(axis=1)) * ~mdp.terminal
        log_policy = q_values - logsumexp(q_values, axis=1, keepdims=True)
        pair_counts = demos[demos.tasks == name].count_pairs(*q_values.shape)
        total += (pair_counts * log_policy).sum()
    return total


@pytest.mark.parametrize(("max_batch_pairs", "max_cache_size"), [(2**14, 2**22), (0, 0)])
def test_tasks_fit_matches_dense_reference(max_batch_pairs, max_cache_size, monkeypatch):
    monkeypatch.setattr("irl_agents.models.tasks.MAX_BATCH_PAIRS", max_batch_pairs)
    monkeypatch.setattr("irl_agents.likelihood.sum.MAX_CACHE_SIZE", max_cache_size)
    tasks = create_random_tasks(1)
    demos = simulate_demos(tasks)
    optimum = minimize(
        lambda weights: -compute_dense_log_likelihood(tasks, weights, demos), WEIGHTS, jac="3-point"
    )
    fit = irl.max_causal_entropy(tasks, demos, l2=0, errors="information")
    assert fit.weights == pytest.approx(optimum.x, abs=1e-6)
    assert fit.log_likelihood == pytest.approx(-optimum.fun, abs=1e-6)
    stacked = irl.max_causal_entropy(irl.as_mdp(tasks).replace(), demos, l2=0, errors="information")
    assert fit.covariance == pytest.approx(stacked.covariance, rel=1e-5)
    assert fit.soft_policy[~tasks.mdp.terminal] == pytest.approx(stacked.soft_policy[~tasks.mdp.terminal])


@settings(max_examples=15)
@given(seeds)
def test_tasks_likelihood_matches_stacked_mdp_with_row_weights(seed):
    tasks = create_random_tasks(seed)
    rng = np.random.default_rng(seed)
    stacked = irl.as_mdp(tasks).replace()
    demos = irl.rollout(tasks, create_random_policy(stacked, seed), episodes=20, steps=4, seed=seed)
    encoded = encode_demonstrations(tasks, demos)
    row_weights = rng.random(demos.states.size)
    row_weights[demos.tasks[demos.episode_indices] == "maze 1"] = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("irl_agents.models.tasks.MAX_BATCH_PAIRS", 0)
        assert_likelihoods_equal(
            create_estimate(tasks, encoded, WEIGHTS, row_weights),
            create_estimate(stacked, encoded, WEIGHTS, row_weights),
        )
    likelihood = irl.log_likelihood(tasks, {name: mdp.reward(WEIGHTS) for name, mdp in tasks.items()}, demos)
    assert likelihood.value == pytest.approx(compute_dense_log_likelihood(tasks, WEIGHTS, demos), abs=1e-6)
    assert likelihood.gradient["maze 0"].shape == tasks["maze 0"].reward(WEIGHTS).shape


@pytest.mark.parametrize(
    "learner",
    [irl.max_causal_entropy, irl.max_margin, irl.projection, irl.ssirl, irl.scirl, irl.behavior_cloning],
)
def test_learner_fits_tasks_and_saves_result(learner, tmp_path):
    tasks = create_random_tasks(1)
    expert = irl.solve(tasks, tasks.reward(WEIGHTS)).policy
    irl.rollout(tasks, expert, episodes=60, steps=20, seed=0).to_csv(tmp_path / "log.csv")
    demos = irl.Demonstrations.read_csv(tmp_path / "log.csv")
    learner(tasks, demos).save(tmp_path / "fit.npz")
    fit = irl.Fit.load(tmp_path / "fit.npz", tasks)
    assert irl.demonstration_match(tasks, fit.policy, demos)["agreement"] > 0.7
    assert fit.by_state().index[0] == "maze 0: 0"
    with pytest.raises(ValueError, match="does not match"):
        fit.validate_model(create_random_tasks(2))


def test_tasks_support_transfer_horizon_and_memory():
    tasks = create_random_tasks(1)
    demos = simulate_demos(tasks)
    fit = irl.max_causal_entropy(tasks, demos, errors="bootstrap", resamples=3, workers=1)
    assert fit.transfer(tasks["maze 1"]).soft_policy == pytest.approx(tasks.split(fit.soft_policy)["maze 1"])
    assert fit.transfer(create_random_tasks(2)).policy.shape == (create_random_tasks(2).n_states,)
    augmented = irl.with_clock(irl.with_memory(tasks), horizon=6)
    assert irl.max_causal_entropy(augmented, simulate_demos(augmented)).summary().index[-1] == "repeat"


def test_tasks_match_features_by_name():
    mdp = TabularMDP(np.ones((1, 2, 1)), discount=0.5, features=[[[1, 2], [3, 4]]], feature_names=["a", "b"])
    renamed_mdp = mdp.replace(feature_names=["b", "c"])
    assert irl.Tasks({1: mdp, 2: mdp.replace(feature_names=["b", "a"])}).reward([1, 0]).tolist() == [
        [1, 3],
        [2, 4],
    ]
    with pytest.raises(ValueError, match="Task 1 has no feature 'c', which task 2 has"):
        irl.Tasks({1: mdp, 2: renamed_mdp})
    assert irl.Tasks({1: mdp, 2: renamed_mdp}, missing="zero").reward([0, 0, 1]).tolist() == [[0, 0], [2, 4]]


def test_episode_ids_may_repeat_across_tasks():
    rows = [("a", 1, 0, 0), ("a", 1, 1, 1), ("b", 1, 0, 2), ("b", 1, 1, 3)]
    log = pd.DataFrame(rows, columns=["maze", "episode", "step", "state"])
    demos = irl.Demonstrations.from_dataframe(log, columns={"task": "maze"})
    assert demos.tasks.tolist() == ["a", "b"]
    assert demos.episode(1)[0].tolist() == [2, 3]
    assert irl.Demonstrations.from_dataframe(demos.to_dataframe()) == demos
    consecutive_steps = irl.Demonstrations.from_dataframe(log.assign(step=range(4), task=log["maze"]))
    assert consecutive_steps.tasks.tolist() == [""]


@pytest.mark.parametrize(
    ("task", "state", "message"),
    [
        ("", 0, "needs one task"),
        ("maze 9", 0, "no task 'maze 9'"),
        ("maze 1", 50, "out of range.*task is maze 1"),
    ],
)
def test_tasks_reject_episode_with_invalid_task_or_state(task, state, message):
    with pytest.raises(ValueError, match=f"Episode 0, step 0: .*{message}"):
        irl.max_causal_entropy(
            create_random_tasks(1), irl.Demonstrations.from_arrays([[state]], [[0]], tasks=task)
        )
