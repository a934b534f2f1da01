import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from random_models import create_random_model, create_random_policy, seeds, to_dense
from scipy.optimize import minimize
from scipy.special import logsumexp

import irl_agents as irl
from irl_envs import TabularMDP


def compute_reference_log_likelihood(mdp, rewards, discount, demos):
    """Return the log-likelihood of ``demos`` by backward induction, given each step's reward."""
    transitions = to_dense(mdp, rewards[0])[0]
    values = np.zeros(mdp.n_states)
    log_policies = []
    for reward in rewards[::-1]:
        q_values = np.where(mdp.allowed, to_dense(mdp, reward)[1] + discount * transitions @ values, -np.inf)
        log_policies.insert(0, q_values - logsumexp(q_values, axis=1, keepdims=True))
        values = logsumexp(q_values, axis=1) * ~mdp.terminal
    action_mask = demos.actions >= 0
    return np.array(log_policies)[
        demos.steps[action_mask], demos.states[action_mask], demos.actions[action_mask]
    ].sum()


def create_corridor(length=6):
    transitions = np.eye(length)[np.clip(np.arange(length)[:, None] + [-1, 1], 0, length - 1)]
    position = np.linspace(0, 1, length)[:, None]
    return TabularMDP(
        transitions,
        discount=0.9,
        features=position,
        feature_names=["position"],
        action_names=["back", "forward"],
    )


def simulate_demos(model, weights, episodes=300, steps=8):
    policy = irl.soft_solve(model, model.reward(weights)).policy
    return irl.rollout(model, policy, episodes=episodes, steps=steps, seed=0)


@settings(max_examples=30)
@given(seeds)
def test_with_clock_likelihood_matches_backward_induction(seed):
    mdp, _ = create_random_model(seed)
    demos = irl.rollout(mdp, create_random_policy(mdp, seed), episodes=6, steps=4, seed=seed)
    if demos.n_decisions:
        weights = np.random.default_rng(seed).normal(size=mdp.n_features)
        discount = 0.7 if seed % 2 else 1
        horizon_mdp = irl.with_clock(mdp, horizon=5, discount=discount)
        expected = compute_reference_log_likelihood(mdp, [mdp.reward(weights)] * 5, discount, demos)
        assert irl.log_likelihood(horizon_mdp, horizon_mdp.reward(weights), demos).value == pytest.approx(
            expected
        )


def test_with_clock_fits_time_dependent_features():
    mdp = create_corridor()
    urgency = np.arange(8)[:, None, None] * np.ones((6, 1)) * [0, 1]
    horizon_mdp = irl.with_clock(mdp, horizon=8, features={"urgency": urgency}).replace(discount=1)
    demos = simulate_demos(horizon_mdp, [0.5, -0.2])
    assert demos.states.max() < 6
    assert not demos.terminated.any()

    def compute_loss(weights):
        return -compute_reference_log_likelihood(
            mdp, weights[0] * mdp.features + weights[1] * urgency, 1, demos
        )

    optimum = minimize(compute_loss, [0, 0], jac="3-point")
    fit = irl.max_causal_entropy(horizon_mdp, demos, l2=0)
    assert fit.weights == pytest.approx(optimum.x, abs=1e-6)
    assert fit.log_likelihood == pytest.approx(-optimum.fun, abs=1e-6)
    replaced_features_mdp = irl.with_clock(
        mdp, 8, discount=1, features=lambda t: np.dstack([mdp.features * [1, 1], urgency[t]])
    )
    assert np.array_equal(replaced_features_mdp.reward([1, 2]), horizon_mdp.reward([1, 2]))


def test_with_clock_preserves_steps_of_split_episodes():
    horizon_mdp = irl.with_clock(create_corridor(), horizon=8)
    demos = simulate_demos(horizon_mdp, [2.0], episodes=5)
    reward = horizon_mdp.reward([2.0])
    parts = (
        irl.log_likelihood(horizon_mdp, reward, demos.where(row_mask))
        for row_mask in (demos.steps >= 3, demos.steps < 3)
    )
    assert sum(part.value for part in parts) == pytest.approx(
        irl.log_likelihood(horizon_mdp, reward, demos).value
    )


def test_augmented_models_report_location_of_invalid_input():
    demos = irl.Demonstrations.from_arrays([[0, 1, 2, 4]], [[1, 1, 1]])
    with pytest.raises(
        ValueError, match=r"Episode 0, step 2: .* past the horizon of 2 steps; the longest has 3"
    ):
        irl.max_causal_entropy(irl.with_clock(create_corridor(), horizon=2), demos)
    with pytest.raises(ValueError, match=r"Episode 0, step 2: .* no transition from state 2 to state 4"):
        irl.max_causal_entropy(irl.with_memory(create_corridor()), demos)
    with pytest.raises(
        ValueError, match=r"features\['late'\] has shape \(3,\); its first axis must be the 2"
    ):
        irl.with_clock(create_corridor(), horizon=2, features={"late": [0, 1, 2]})


@settings(max_examples=30)
@given(seeds)
def test_with_memory_preserves_likelihood_at_zero_habit_weights(seed):
    mdp, _ = create_random_model(seed, discounts=(0.5, 0.9))
    demos = irl.rollout(mdp, create_random_policy(mdp, seed), episodes=6, steps=4, seed=seed)
    if demos.n_decisions:
        weights = np.random.default_rng(seed).normal(size=mdp.n_features)
        memory_model = irl.with_memory(mdp)
        actual = irl.log_likelihood(memory_model, memory_model.reward([*weights, 0, 0]), demos)
        assert actual.value == pytest.approx(
            irl.log_likelihood(mdp, mdp.reward(weights), demos).value, abs=1e-7
        )


def test_with_memory_features_compare_action_with_previous_transition():
    memory_model = irl.with_memory(create_corridor())
    rewards_by_state = dict(
        zip(memory_model.state_names, memory_model.reward([0, 10, 1]).tolist(), strict=True)
    )
    assert rewards_by_state["3 after 2"] == [10, 1]
    assert rewards_by_state["3 after 4"] == [1, 10]
    assert rewards_by_state["0 after 0"] == [1, 0]
    assert rewards_by_state["3 at the start"] == [0, 0]
    fit = irl.max_causal_entropy(memory_model, simulate_demos(memory_model, [1, -1, 0.5]))
    assert (np.abs(fit.weights - [1, -1, 0.5]) < 3 * fit.standard_errors).all()


@pytest.mark.parametrize("learner", [irl.max_causal_entropy, irl.max_margin, irl.scirl, irl.behavior_cloning])
def test_augmented_model_supports_fitting_scoring_saving_and_plotting(learner, tmp_path):
    env = gym.make("irl_envs:TwoGoals-v0", size=8, cell_size=1, discount=0.9).unwrapped
    demos = irl.rollout(env, irl.solve(env, env.true_reward).policy, episodes=10, steps=4, seed=0)
    model = irl.with_clock(irl.with_memory(env), horizon=4)
    fit = learner(model, demos)
    fit.save(tmp_path / "fit.npz")
    loaded = irl.Fit.load(tmp_path / "fit.npz", model)
    assert loaded.model.state_names[-1] == model.state_names[-1]
    assert irl.demonstration_match(model, loaded.policy, demos)["agreement"] > 0.5
    if learner is irl.max_causal_entropy:
        assert irl.held_out_scores(model, loaded, demos, demos)[fit.learner]["bits"] > -1
        irl.plot_fit(model, loaded, tmp_path / "fit.png", demos)


def test_with_memory_propagates_transition_uncertainty():
    mdp = create_corridor(4)
    mdp = mdp.replace(transitions=0.6 * mdp.transitions.toarray().reshape(4, 2, 4) + 0.1)
    demos = simulate_demos(mdp, [4.0])
    estimated = mdp.replace(samples=np.full((4, 2), 20))
    unaugmented_fit, memory_fit, known_dynamics_fit = (
        irl.max_causal_entropy(model, demos, l2=0)
        for model in (estimated, irl.with_memory(estimated, habits=()), mdp)
    )
    assert memory_fit.standard_errors == pytest.approx(unaugmented_fit.standard_errors, rel=1e-3)
    assert unaugmented_fit.standard_errors > 1.2 * known_dynamics_fit.standard_errors


def test_with_memory_and_with_clock_commute():
    first = irl.with_clock(irl.with_memory(create_corridor()), horizon=6)
    second = irl.with_memory(irl.with_clock(create_corridor(), horizon=6))
    weights = np.append(np.zeros(first.n_features - 2), [-1.5, 0.5])
    policy = irl.soft_solve(first, first.reward(weights)).policy
    demos = irl.rollout(first, policy, episodes=100, steps=6, seed=0)
    first_weights, second_weights = (
        irl.max_causal_entropy(model, demos, l2=1).weights for model in (first, second)
    )
    assert first_weights[-2] < -0.5
    assert second_weights == pytest.approx(first_weights, abs=1e-4)
