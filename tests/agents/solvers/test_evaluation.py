import numpy as np
import pytest
from benchmarks.shapes import create_random_mdp
from hypothesis import given
from random_models import compute_dense_values, create_random_model, create_random_policy, seeds

import irl_agents as irl
from irl_agents.solvers.policy_linear_system import PolicyLinearSystem
from irl_envs import TabularMDP


@given(seed=seeds)
def test_evaluate_matches_dense_solve(seed):
    mdp, reward = create_random_model(seed)
    stochastic_policy = create_random_policy(mdp, seed)
    deterministic_policy = stochastic_policy.argmax(axis=1)
    expected = [
        compute_dense_values(mdp, policy, reward) for policy in (stochastic_policy, deterministic_policy)
    ]
    tolerances = {"rel": 0, "abs": 1e-10 * np.abs(reward).max() / (1 - mdp.discount)}
    assert irl.evaluate(mdp, stochastic_policy, reward) == pytest.approx(expected[0], **tolerances)
    assert irl.evaluate(mdp, deterministic_policy, reward) == pytest.approx(expected[1], **tolerances)
    mixture_values = irl.evaluate(
        mdp, irl.Mixture([stochastic_policy, deterministic_policy], [0.25, 0.75]), reward
    )
    assert mixture_values == pytest.approx(0.25 * expected[0] + 0.75 * expected[1], **tolerances)


@given(seed=seeds)
def test_feature_expectations_times_weights_equal_value(seed):
    mdp, _ = create_random_model(seed)
    policy = create_random_policy(mdp, seed)
    weights = np.random.default_rng(seed).normal(size=mdp.n_features)
    value = mdp.initial @ compute_dense_values(mdp, policy, mdp.reward(weights))
    actual = irl.feature_expectations(mdp, policy) @ weights
    assert actual == pytest.approx(value, abs=1e-9 / (1 - mdp.discount))


def test_occupancy_is_consistent_with_values_on_large_model(scorers):
    scorer = scorers["TwoGoals"]
    visits = irl.occupancy(scorer.mdp, scorer.expert)
    assert visits.sum() == pytest.approx(100, rel=1e-9)
    assert visits.sum(axis=1) @ scorer.true_reward == pytest.approx(scorer.optimal, abs=1e-8)


CHAIN_MDP = TabularMDP(np.eye(3)[[1, 2, 2], None], discount=0.5)


def test_feature_expectations_extend_last_state_of_truncated_episode():
    demos = irl.Demonstrations.from_arrays([[0, 1, 2]])
    assert irl.feature_expectations(CHAIN_MDP, demos) == pytest.approx([1, 0.5, 0.5])
    assert irl.feature_expectations(CHAIN_MDP, demos, tail=False) == pytest.approx([1, 0.5, 0.25])


def test_feature_expectations_add_no_tail_to_terminated_episode():
    demos = irl.Demonstrations.from_arrays([[0, 1, 2]])
    episodic_mdp = CHAIN_MDP.replace(terminal=[False, False, True])
    assert irl.feature_expectations(episodic_mdp, demos) == pytest.approx([1, 0.5, 0])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 2], r"policy\[1\] is 2"),
        ([[0.5, 0.4], [1, 0]], "sum"),
        ([0, 1], "state 1, action 1, which the model does not allow"),
    ],
)
def test_evaluate_rejects_invalid_policy(policy, message):
    mdp = TabularMDP(np.full((2, 2, 2), 0.5), discount=0.9, allowed=[[1, 1], [1, 0]])
    with pytest.raises(ValueError, match=message):
        irl.evaluate(mdp, policy, [0, 1])


def test_evaluate_needs_few_iterations_on_fast_mixing_chain(monkeypatch):
    mdp = create_random_mdp(2000, 60)
    calls = []
    run_sweeps = PolicyLinearSystem.run_sweeps

    def record_call(*arguments):
        calls.append(1)
        return run_sweeps(*arguments)

    monkeypatch.setattr(PolicyLinearSystem, "run_sweeps", record_call)
    for reward in np.random.default_rng(0).normal(size=(4, mdp.n_states)):
        calls.clear()
        irl.evaluate(mdp, irl.uniform_policy(mdp), reward)
        assert 0 < len(calls) <= 6
