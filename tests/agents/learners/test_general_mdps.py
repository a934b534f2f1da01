"""Max-margin, projection, SSIRL, SCIRL and behavior cloning outside the assumptions of their papers."""

import families
import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import nnls

import irl_agents as irl
from irl_agents.learners.nnls import IncrementalNNLS
from irl_envs import TabularEnv, TabularMDP, from_gymnasium


def fit_ssirl(model, demos, **options):
    return irl.ssirl(model, demos, demos[:4], steered_iterations=2, **options)


parametrize_matching_learner = pytest.mark.parametrize("learner", [irl.max_margin, irl.projection, fit_ssirl])
# Action 0 stays and action 1 advances. State 3 is terminal. The feature counts steps.
CORRIDOR_MDP = TabularMDP(
    np.eye(4)[[[0, 1], [1, 2], [2, 3], [3, 3]]],
    discount=1,
    terminal=np.arange(4) == 3,
    initial=[1, 0, 0, 0],
    features=np.ones((4, 1)),
)


def compute_normalized_returns(env, fit):
    """Return the normalized returns of the fit's policy and of its reward's optimal policy."""
    scorer = irl.Yardstick(env, env.true_reward)
    return [scorer.share(scorer.value(policy)) for policy in (fit.policy, irl.solve(env, fit.reward).policy)]


def replace_mdp(env, **changes):
    return TabularEnv(env.mdp.replace(**changes), env.true_reward)


def simulate_expert(env, episodes, steps):
    return irl.rollout(env, irl.solve(env, env.true_reward).policy, episodes=episodes, steps=steps, seed=0)


@parametrize_matching_learner
@pytest.mark.parametrize("tail", [True, False])
def test_fit_is_invariant_to_feature_scales_offsets_and_masked_entries(learner, tail):
    env, demos = families.draw_problem("per action, masks", "optimal", 10, 0)
    scales = np.array([1000, 1, -0.01, 1, 5, 1])
    features = np.where(env.mdp.allowed[..., None], (env.mdp.features + 480) * scales, 999)
    original, transformed = (
        learner(model, demos, tail=tail) for model in (env, env.mdp.replace(features=features))
    )
    assert transformed.weights * scales == pytest.approx(original.weights, abs=1e-4)
    assert compute_normalized_returns(env, transformed) == pytest.approx(
        compute_normalized_returns(env, original), abs=1e-4
    )


def test_max_margin_weights_have_unit_norm_without_standardization():
    env, demos = families.draw_problem("skewed", "optimal", 10, 0)
    assert np.linalg.norm(irl.max_margin(env, demos, standardize=False).weights) == pytest.approx(1)


@pytest.mark.parametrize("learner", [irl.max_margin, irl.projection, irl.scirl, irl.behavior_cloning])
def test_policy_is_invariant_to_action_order(learner):
    env, demos = families.draw_problem("costs, discount 1", "optimal", 2, 0)
    mdp = env.mdp
    transitions = mdp.transitions.toarray().reshape(60, 4, 60)
    mirrored = mdp.replace(transitions=transitions[:, ::-1], features=mdp.features[:, ::-1])
    actions = np.where(demos.actions < 0, -1, 3 - demos.actions)
    mirrored_fit = learner(mirrored, irl.Demonstrations.from_flat(demos.states, actions, demos.offsets))
    assert (3 - mirrored_fit.single_policy == learner(mdp, demos).single_policy)[~mdp.terminal].all()


@pytest.mark.parametrize("learner", [irl.max_margin, irl.projection, fit_ssirl, irl.scirl])
@pytest.mark.parametrize("features", ["arrivals", "signed"])
def test_undiscounted_fit_has_no_positive_cycle_and_reaches_goal(learner, features):
    lake, _ = families.draw_problem("deterministic lakes", "optimal", 1, 1)
    env = replace_mdp(lake, discount=1)
    if features == "signed":  # any weight on the noise would give some cycle a positive reward
        noise = np.random.default_rng(0).normal(size=(64, 2))
        env = replace_mdp(env, features=np.column_stack([lake.terrain.ravel() == "G", noise]))
    assert compute_normalized_returns(env, learner(env, simulate_expert(env, 1, 200))) == pytest.approx(
        [1, 1]
    )


def test_max_margin_solves_slippery_lake_at_discount_1():
    lake = from_gymnasium(gym.make("FrozenLake-v1"), discount=1, arrival_features=True)
    assert min(compute_normalized_returns(lake, irl.max_margin(lake, simulate_expert(lake, 30, 1000)))) > 0.7


@pytest.mark.parametrize("learner", [irl.max_margin, irl.scirl])
def test_non_terminal_dead_end_gets_zero_weight(learner):
    transitions = np.eye(4)[[[2, 1], [0, 3], [2, 2], [3, 3]]]
    mdp = TabularMDP(
        transitions, discount=1, terminal=np.arange(4) == 3, initial=[1, 0, 0, 0], features=np.eye(4)
    )
    fit = learner(mdp, irl.Demonstrations.from_arrays([[0, 1, 3]], [[1, 1]]))
    assert fit.weights[2] == 0
    assert irl.solve(mdp, fit.reward).policy[:2].tolist() == [1, 1]


@pytest.mark.parametrize("actions", [[[1, 1, 1], [1]], [[1, 1, 1], [1, 1]], None])
@pytest.mark.parametrize(("discount", "steps"), [(1, 3), (0.5, 1.75)])
def test_feature_expectations_extrapolate_truncated_episode(actions, discount, steps):
    demos = irl.Demonstrations.from_arrays([[0, 1, 2, 3], [0, 1]], actions)
    assert irl.feature_expectations(CORRIDOR_MDP.replace(discount=discount), demos) == pytest.approx([steps])


@parametrize_matching_learner
def test_costs_are_learned_from_truncated_episodes_at_discount_1(learner):
    env, _ = families.draw_problem("costs, discount 1", "optimal", 1, 0)
    fit = learner(env, simulate_expert(env, 60, 2))
    assert min(compute_normalized_returns(env, fit)) > 0.95
    assert 0.2 < fit.tail_share < 0.8


@pytest.mark.parametrize(
    "family",
    [
        "deterministic lakes",
        "lakes, 0.8 success",
        "lava mazes",
        "Taxi",
        "per action, discount 0",
        "costs, discount 1",
    ],
)
def test_default_scirl_learns_terminal_rewards_and_costs(family):
    env, demos = families.draw_problem(family, "optimal", 10, 0)
    assert min(compute_normalized_returns(env, irl.scirl(env, demos))) > 0.97


def test_default_scirl_learns_rare_action():
    """In this engine replacement problem, the replace action occurs once in many steps."""
    transitions = np.zeros((30, 2, 30))
    mileage = np.arange(30)
    transitions[mileage, 0, (mileage + 1).clip(max=29)] = 1
    transitions[:, 1, 0] = 1
    features = np.zeros((30, 2, 2))
    features[:, 0, 0] = 5000 * mileage
    features[:, 1, 1] = 1
    mdp = TabularMDP(transitions, discount=0.95, features=features)
    env = TabularEnv(mdp, mdp.reward([-4e-5, -6]))
    assert compute_normalized_returns(env, irl.scirl(env, simulate_expert(env, 5, 30))) == pytest.approx(
        [1, 1]
    )


def test_default_scirl_learns_from_one_step_episodes():
    env, _ = families.draw_problem("dense, discount 0.99", "optimal", 1, 0)
    assert min(compute_normalized_returns(env, irl.scirl(env, simulate_expert(env, 100, 1)))) > 0.97


def test_scirl_policy_terminates_if_only_unbounded_reward_explains_expert():
    fit = irl.scirl(
        CORRIDOR_MDP, irl.Demonstrations.from_arrays([[0, 0, 0, 0, 1, 2, 3]], [[0, 0, 0, 1, 1, 1]])
    )
    assert fit.weights[0] <= 0
    assert fit.policy[:3].tolist() == [1, 1, 1]


def test_behavior_cloning_falls_back_to_most_frequent_or_first_action():
    mdp = CORRIDOR_MDP.replace(discount=0.9, features=None)
    demos = irl.Demonstrations.from_arrays([[0, 1]], [[1]])
    assert irl.behavior_cloning(mdp, demos).policy[:3].tolist() == [1, 1, 1]
    assert irl.behavior_cloning(mdp, demos, fallback="first").policy[:3].tolist() == [1, 0, 0]


@pytest.mark.parametrize("fallback", ["commonest", "first"])
def test_behavior_cloning_terminates_at_discount_1(fallback):
    cyclic_demos = irl.Demonstrations.from_arrays([[0, 0, 0, 1]], [[0, 0, 1]])
    assert irl.behavior_cloning(CORRIDOR_MDP, cyclic_demos, fallback=fallback).policy[:3].tolist() == [
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("seed", range(20))
def test_incremental_nnls_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    target, *columns = rng.normal(size=(30, rng.integers(1, 20))).round(seed % 3) + 0.1
    fit = IncrementalNNLS(target)
    for count, column in enumerate(columns + columns[:3], start=1):
        fit.add_columns(column[None])
        matrix = np.array((columns + columns)[:count]).T
        assert fit.coefficients.min() >= 0
        assert fit.residual == pytest.approx(target - matrix @ fit.coefficients, abs=1e-9)
        assert np.linalg.norm(fit.residual) == pytest.approx(nnls(matrix, target)[1], abs=1e-9)
