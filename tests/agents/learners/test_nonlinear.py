import gymnasium as gym
import numpy as np
import pytest
from families import create_random_env, draw_problem

import irl_agents as irl


def create_objectworld_scorer(seed):
    env = gym.make("irl_envs:Objectworld-v0", world_seed=seed).unwrapped
    return irl.Yardstick(env, env.true_reward)


@pytest.fixture(scope="module")
def fitted_problem():
    source = create_objectworld_scorer(3)
    demos = irl.rollout(source.mdp, source.expert, episodes=256, steps=8, seed=0)
    return source.mdp, demos, irl.nonlinear_reward(source.mdp, demos)


def test_nonlinear_reward_transfers_to_new_map_better_than_linear_reward(fitted_problem):
    mdp, demos, fit = fitted_problem
    target = create_objectworld_scorer(4)
    linear_return, nonlinear_return = (
        target.share(target.value(source_fit.transfer(target.mdp).policy))
        for source_fit in (irl.max_causal_entropy(mdp, demos), fit)
    )
    assert nonlinear_return > max(0.9, linear_return + 0.1)
    assert set(fit.summary().index[:2]) == {"outer blue within 3", "outer black within 2"}


def test_printed_rules_reproduce_reward(fitted_problem):
    mdp, demos, fit = fitted_problem
    columns = dict(zip(mdp.feature_names, mdp.feature_map.matrix.toarray().T, strict=True))
    reward = mdp.reward(fit.linear)
    for rule, weight in fit.rules()["weight"].items():
        conditions = (condition.rsplit(" ", 2) for condition in rule.split(" and "))
        reward = reward + weight * np.all(
            [
                (columns[name] > float(threshold)) == (operator == ">")
                for name, operator, threshold in conditions
            ],
            axis=0,
        )
    assert reward == pytest.approx(fit.reward)
    assert irl.log_likelihood(mdp, reward, demos).value == pytest.approx(fit.log_likelihood)


def test_saved_fit_matches_features_by_name(fitted_problem, tmp_path):
    mdp, _, fit = fitted_problem
    fit.save(tmp_path / "fit.npz")
    order = np.random.default_rng(0).permutation(mdp.n_features)
    permuted_mdp = mdp.replace(
        features=mdp.feature_map.matrix[:, order], feature_names=[mdp.feature_names[k] for k in order]
    )
    assert irl.Fit.load(tmp_path / "fit.npz", mdp).transfer(permuted_mdp).reward == pytest.approx(fit.reward)


def test_nonlinear_reward_adds_no_rules_if_true_reward_is_linear():
    env, demos = draw_problem("dense, episodic", "soft", 30, seed=0)
    fit = irl.nonlinear_reward(env, demos)
    assert fit.rule_weights.size == 0 and "linear" in fit.notes()[0]
    assert fit.reward == pytest.approx(irl.max_causal_entropy(env, demos).reward)


def test_nonlinear_reward_recovers_action_cost_threshold_at_discount_1():
    mdp = create_random_env(np.random.default_rng(0), "costs", 1, terminal_count=3).mdp
    reward = -2 - 3.0 * (mdp.features[..., 0] > 20)
    demos = irl.rollout(mdp, irl.soft_solve(mdp, reward).policy, episodes=400, steps=100, seed=0)
    nonlinear_distance = irl.reward_distance(mdp, reward, irl.nonlinear_reward(mdp, demos))
    linear_distance = irl.reward_distance(mdp, reward, irl.max_causal_entropy(mdp, demos))
    assert nonlinear_distance < 0.75 * linear_distance


def test_nonlinear_reward_imitates_single_decision():
    env, demos = draw_problem("dense, discount 0.99", "optimal", 1, seed=0)
    single_decision = demos.where(demos.steps == 0)
    assert (
        irl.nonlinear_reward(env, single_decision).policy[single_decision.states[0]]
        == single_decision.actions[0]
    )
