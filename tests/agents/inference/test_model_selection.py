"""The default estimator on demonstrations with suboptimal actions, truncation and no signal."""

import gymnasium as gym
import numpy as np
import pytest
from score_unseen_mazes import create_random_maze

import irl_agents as irl
from irl_agents.inference.dynamics_check import has_contradicted_dynamics
from irl_agents.models.tabular import get_choice_model
from irl_envs import TabularMDP


def create_maze(*rows):
    return gym.make("irl_envs:Maze-v0", text_map=list(rows)).unwrapped


def score_policy(env, policy):
    scorer = irl.Yardstick(env, env.true_reward)
    return scorer.share(scorer.value(policy))


def simulate_expert(env, noise=0.0, **options):
    policy = (1 - noise) * np.eye(4)[irl.solve(env, env.true_reward).policy] + noise / 4
    return irl.rollout(env, policy, seed=0, **options)


def create_logit_problem(rng, weights, lapse_rate, decision_count=2000):
    features = rng.normal(size=(200, 3, len(weights)))
    mdp = TabularMDP(np.full((200, 3, 200), 1 / 200), discount=0, features=features)
    policy = (1 - lapse_rate) * irl.soft_solve(mdp, mdp.reward(weights)).policy + lapse_rate / 3
    return mdp, irl.rollout(mdp, policy, episodes=decision_count // 20, steps=20, seed=rng)


@pytest.mark.parametrize("success_count", [2, 4, 30])
def test_single_step_into_hazard_is_treated_as_lapse(success_count):
    source = create_maze("S.~~.G", ".L~...", "......")
    target = create_maze("S.L.~~..", "..#.~L..", "......#G")
    failed_episode = irl.rollout(source, np.where(np.arange(18) == 0, 2, 3), episodes=1, steps=2, seed=0)
    assert failed_episode.terminated.all()
    fit = irl.max_causal_entropy(
        source, simulate_expert(source, episodes=success_count, steps=50) + failed_episode
    )
    assert fit.lapse_rate > 0
    assert score_policy(target, fit.transfer(target).policy) > 0.95


@pytest.mark.parametrize("steps", [3, 5])
@pytest.mark.parametrize("seed", range(3))
def test_fit_infers_goal_from_episodes_truncated_before_it(seed, steps):
    env = create_random_maze(np.random.default_rng(seed), slip=0)
    demos = simulate_expert(env, episodes=20, steps=steps)
    assert not demos.terminated.any()
    assert score_policy(env, irl.max_causal_entropy(env, demos).policy) > 0.9


@pytest.mark.parametrize("slip", [0, 0.2])
def test_reward_from_noisy_episodes_transfers_to_larger_maze(slip):
    rng = np.random.default_rng(0)
    env = create_random_maze(rng, slip)
    fit = irl.max_causal_entropy(env, simulate_expert(env, 0.05, episodes=20, steps=200))
    larger_maze = create_random_maze(rng, slip, 36)
    assert score_policy(larger_maze, fit.transfer(larger_maze).policy) > 0.9


def test_weights_stay_bounded_if_expert_is_stochastic_in_few_states():
    env = gym.make("irl_envs:Gridworld-v0", size=16, world_seed=4).unwrapped
    expert = irl.solve(env, env.true_reward).policy
    policy = np.eye(4)[expert]
    policy[np.argsort(-irl.occupancy(env, expert).sum(axis=1))[2:4]] = 0.25
    fit = irl.max_causal_entropy(env, irl.rollout(env, policy, episodes=40, steps=100, seed=0))
    assert fit.converged
    assert np.abs(fit.weights).max() < 1000


def test_lapse_rate_and_weights_are_recovered():
    mdp, demos = create_logit_problem(np.random.default_rng(0), [8, -5], lapse_rate=0.15)
    fit = irl.max_causal_entropy(mdp, demos)
    assert fit.lapse_rate == pytest.approx(0.15, abs=0.03)
    assert (np.abs(fit.weights - [8, -5]) < 3 * fit.standard_errors).all()
    assert fit.soft_policy.min() >= fit.lapse_rate / 3 * (1 - 1e-9)
    assert any("lapses" in note for note in fit.notes())


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("scale", [0.3, 1, 3])
def test_default_is_within_one_standard_error_of_maximum_likelihood_on_logit_data(scale, seed):
    rng = np.random.default_rng(seed)
    mdp, demos = create_logit_problem(rng, scale * rng.normal(size=4), lapse_rate=0, decision_count=400)
    default_fit = irl.max_causal_entropy(mdp, demos)
    mle_fit = irl.max_causal_entropy(mdp, demos, l2=0)
    assert default_fit.lapse_rate == 0
    assert (np.abs(default_fit.weights - mle_fit.weights) < mle_fit.standard_errors).all()


@pytest.mark.parametrize(
    ("options", "expected"), [({"l2": 0}, 0), ({"lapse_rate": 0}, 0), ({"lapse_rate": 0.3}, 0.3)]
)
def test_lapse_rate_can_be_fixed(options, expected):
    mdp, demos = create_logit_problem(np.random.default_rng(0), [8, -5], lapse_rate=0.15, decision_count=400)
    fit = irl.max_causal_entropy(mdp, demos, **options)
    assert fit.lapse_rate == expected
    decision_mask = demos.actions >= 0
    assert fit.log_likelihood == pytest.approx(
        np.log(fit.soft_policy[demos.states[decision_mask], demos.actions[decision_mask]]).sum()
    )


@pytest.mark.parametrize("lapse_rate", [-0.1, 1, np.nan, "estimate"])
def test_invalid_lapse_rate_is_rejected(lapse_rate):
    with pytest.raises(ValueError, match="lapse_rate"):
        irl.max_causal_entropy(
            *create_logit_problem(np.random.default_rng(0), [1], 0, 20), lapse_rate=lapse_rate
        )


def test_fit_no_better_than_uniform_policy_warns(tmp_path):
    mdp, demos = create_logit_problem(np.random.default_rng(1), [0, 0, 0], lapse_rate=0)
    with pytest.warns(UserWarning, match="no better than the uniform policy"):
        irl.max_causal_entropy(mdp, demos).save(tmp_path / "fit.npz")
    assert "no better than the uniform policy" in irl.Fit.load(tmp_path / "fit.npz").notes()[0]


@pytest.mark.parametrize("has_same_dynamics", [True, False])
def test_has_contradicted_dynamics_is_true_only_for_episodes_from_different_dynamics(has_same_dynamics):
    rng = np.random.default_rng(0)
    first, second = (TabularMDP(rng.dirichlet(np.ones(6), (6, 2)), discount=0.9) for _ in range(2))
    sample, demos = (
        irl.rollout(mdp, irl.uniform_policy(mdp), episodes=20, steps=100, seed=rng)
        for mdp in (first, first if has_same_dynamics else second)
    )
    model = get_choice_model(irl.estimate_model(sample, discount=0.9))
    assert has_contradicted_dynamics(model, model.encode(demos)) != has_same_dynamics
