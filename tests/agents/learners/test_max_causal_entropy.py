import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from random_models import permute_states

import irl_agents as irl
from irl_agents.optimize import newton
from irl_envs import TabularMDP

TRUE_WEIGHTS = np.array([1.0, -0.5, 0.3])


def create_soft_problem(seed, episodes=40, terminal=None):
    """Return a fixed random model and episodes of a soft-optimal expert."""
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.full(10, 0.2), (10, 3))
    features = rng.normal(size=(10, 3, 3))
    mdp = TabularMDP(transitions, discount=0.9, features=features, terminal=terminal)
    expert = irl.soft_solve(mdp, mdp.reward(TRUE_WEIGHTS)).policy
    return mdp, irl.rollout(mdp, expert, episodes=episodes, steps=20, seed=seed)


def split_episodes(demos):
    states, actions = (np.split(flat, demos.offsets[1:-1]) for flat in (demos.states, demos.actions))
    return states, [episode_actions[episode_actions >= 0] for episode_actions in actions]


def test_weights_are_invariant_to_splitting_an_episode():
    mdp, demos = create_soft_problem(0)
    states, actions = split_episodes(demos)
    split_demos = irl.Demonstrations.from_arrays(
        [states[0][:8], states[0][7:], *states[1:]], [actions[0][:7], actions[0][7:], *actions[1:]]
    )
    assert irl.max_causal_entropy(mdp, split_demos).weights == pytest.approx(
        irl.max_causal_entropy(mdp, demos).weights
    )


def test_weights_are_invariant_to_state_order():
    mdp, demos = create_soft_problem(0, terminal=np.arange(10) == 9)
    order = np.random.default_rng(0).permutation(10)
    states, actions = split_episodes(demos)
    permuted_demos = irl.Demonstrations.from_arrays(
        [np.argsort(order)[episode_states] for episode_states in states], actions
    )
    expected = irl.max_causal_entropy(mdp, demos).weights
    assert irl.max_causal_entropy(permute_states(mdp, order), permuted_demos).weights == pytest.approx(
        expected
    )


def test_default_prior_is_invariant_to_feature_scales():
    mdp, demos = create_soft_problem(0, episodes=3)
    scales = np.array([1e-4, 1, -1e5])
    unscaled, scaled = (
        irl.max_causal_entropy(model, demos) for model in (mdp, mdp.replace(features=mdp.features * scales))
    )
    assert scaled.weights * scales == pytest.approx(unscaled.weights)
    assert scaled.standard_errors * np.abs(scales) == pytest.approx(unscaled.standard_errors)


@pytest.mark.parametrize("l2", [0, "auto"])
def test_intervals_have_95_percent_coverage(l2):
    fits = [irl.max_causal_entropy(*create_soft_problem(seed), l2=l2) for seed in range(200)]
    coverage_masks = [np.abs(fit.weights - TRUE_WEIGHTS) <= 1.96 * fit.standard_errors for fit in fits]
    assert 0.92 <= np.mean(coverage_masks) <= 0.98


def test_duplicate_feature_is_reported_as_unidentified():
    mdp, demos = create_soft_problem(0)
    fit = irl.max_causal_entropy(mdp.replace(features=mdp.features[..., [0, 1, 2, 2]]), demos, l2=0)
    assert np.isfinite(fit.standard_errors).tolist() == [True, True, False, False]
    assert np.abs(fit.unidentified) == pytest.approx(np.array([[0, 0, 1, 1]]))
    assert fit.weights[2:].sum() == pytest.approx(
        irl.max_causal_entropy(mdp, demos, l2=0).weights[2], abs=1e-4
    )


def test_conjugate_gradients_find_same_optimum_as_cholesky(monkeypatch):
    mdp, demos = create_soft_problem(0)
    expected = irl.max_causal_entropy(mdp, demos, l2=1).weights
    monkeypatch.setattr(newton, "MAX_CHOLESKY_COST", 0)
    assert irl.max_causal_entropy(mdp, demos, l2=1).weights == pytest.approx(expected, abs=1e-4)


def test_step_cost_is_recovered_at_discount_1():
    corridor = TabularMDP(
        np.eye(3)[[[0, 1], [1, 2], [2, 2]]], discount=1, terminal=[0, 0, 1], features=np.ones((3, 1))
    )
    expert = irl.soft_solve(corridor, corridor.reward([-1.0])).policy
    demos = irl.rollout(corridor, expert, episodes=3000, steps=100, seed=0, initial=[1, 0, 0])
    assert irl.max_causal_entropy(corridor, demos).weights == pytest.approx([-1], abs=0.06)


@pytest.mark.parametrize(("sample_size", "max_regret"), [(10, 0.30), (20, 0.24)])
def test_highway_regret_is_bounded(scorers, sample_size, max_regret):
    scorer = scorers["Highway"]
    samples = (
        irl.rollout(scorer.mdp, scorer.expert, episodes=sample_size, steps=sample_size, seed=seed)
        for seed in range(20)
    )
    scores = [scorer.value(irl.max_causal_entropy(scorer.mdp, demos).policy) for demos in samples]
    assert scorer.optimal - np.mean(scores) <= max_regret


def create_bus_problem(table):
    probabilities = np.bincount(table.increment.dropna().astype(int)) / table.increment.count()
    keep_transitions = sum(
        probability * np.eye(90)[np.minimum(np.arange(90) + increment, 89)]
        for increment, probability in enumerate(probabilities)
    )
    features = np.zeros((90, 2, 2))
    features[:, 1, 0] = -1
    features[:, 0, 1] = -0.001 * np.arange(90)
    mdp = TabularMDP(
        np.stack([keep_transitions, keep_transitions[[0] * 90]], axis=1), discount=0.9999, features=features
    )
    return mdp, irl.Demonstrations.from_dataframe(table[table.step >= 1])


@pytest.mark.parametrize(
    ("groups", "weights", "errors", "log_likelihood"),
    [
        ([4], [10.0750, 2.2930], [1.582, 0.639], -163.584),
        ([1, 2, 3, 4], [9.7558, 2.6275], [1.227, 0.618], -300.250),
    ],
)
def test_bus_engine_estimates_match_rust_1987(real_data, groups, weights, errors, log_likelihood):
    table = pd.read_csv(next((real_data / "rust_bus").glob("*.csv")))
    problem = create_bus_problem(table[table.group.isin(groups)])
    fit = irl.max_causal_entropy(*problem, l2=0, errors="outer_product")
    assert fit.weights == pytest.approx(weights, abs=1e-3)
    assert fit.standard_errors == pytest.approx(errors, abs=0.005)
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-3)
    assert (np.abs(irl.max_causal_entropy(*problem).weights - weights) <= np.array(errors) / 2).all()


def test_features_equal_across_actions_get_zero_weights():
    mdp = TabularMDP(np.ones((1, 4, 1)), discount=0.9999, features=[[0.8355134638943866, 2.1085, 0.7886]])
    actions = np.repeat(range(4), [25, 12, 3, 35])
    fit = irl.max_causal_entropy(mdp, irl.Demonstrations.from_arrays([np.zeros_like(actions)], [actions]))
    assert len(fit.history) == 1
    assert fit.weights == pytest.approx([0, 0, 0], abs=1e-9)


def test_weak_signal_keeps_its_weight_and_standard_error():
    mdp = TabularMDP(np.ones((1, 2, 1)), discount=0.9, features=[[[0], [1]]])
    fit = irl.max_causal_entropy(mdp, irl.Demonstrations.from_arrays([[0] * 10], [[1] * 6 + [0] * 4]))
    assert fit.weights == pytest.approx([np.log(1.5)], abs=0.1 * 2.4**-0.5)
    assert fit.standard_errors == pytest.approx([2.4**-0.5], rel=0.1)


@pytest.mark.parametrize("seed", [3, 21])
def test_optimizer_avoids_local_maximum_with_wrong_goal(seed):
    env = gym.make("irl_envs:Gridworld-v0", world_seed=seed).unwrapped
    scorer = irl.Yardstick(env, env.true_reward)
    policy = 0.8 * np.eye(4)[scorer.expert] + 0.05
    fit = irl.max_causal_entropy(env, irl.rollout(env, policy, episodes=10, steps=500, seed=seed))
    assert scorer.value(fit.policy) > 0.85 * scorer.optimal
    assert fit.weights.argmax() == env.true_weights.argmax()


def test_prior_bounds_weights_on_few_noisy_episodes():
    env = gym.make("irl_envs:TwoGoals-v0", size=16).unwrapped
    policy = 0.9 * np.eye(4)[irl.solve(env, env.true_reward).policy] + 0.025
    for seed in range(4):
        demos = irl.rollout(env, policy, episodes=6, steps=40, seed=seed)
        assert irl.max_causal_entropy(env, demos).weights.min() > -10
