import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from random_models import (
    compute_dense_values,
    create_random_model,
    permute_states,
    seeds,
    solve_linear_program,
)
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import irl_agents as irl
from irl_agents.solvers.convergence import IterationLimit
from irl_envs import TabularMDP

PLANNERS = [irl.solve, irl.policy_iteration, irl.value_iteration]
parametrize_planners = pytest.mark.parametrize("planner", PLANNERS)
TEXTBOOK_MDP = TabularMDP([[[0.5, 0.5], [0, 1]], [[0.8, 0.2], [0.1, 0.9]]], discount=0.99)
TEXTBOOK_REWARD = np.array([[5, 10], [-1, 2]])


def compute_error_bound(reward, values, discount, tol=1e-6):
    rounding_error = 1e-14 * np.abs(values).max() / (1 - discount)
    return tol * min(1, np.abs(reward).max()) + rounding_error


@parametrize_planners
def test_planner_matches_textbook_values(planner):
    solution = planner(TEXTBOOK_MDP, TEXTBOOK_REWARD)
    assert solution.converged
    assert solution.values == pytest.approx([392.299107, 386.160714], abs=2e-6)


@parametrize_planners
@given(seed=seeds)
def test_planner_matches_linear_program(planner, seed):
    is_slow = planner is irl.value_iteration
    mdp, reward = (
        create_random_model(seed, discounts=(0, 0.5, 0.9, 0.99)) if is_slow else create_random_model(seed)
    )
    optimal_values = solve_linear_program(mdp, reward)
    solution = planner(mdp, reward)
    error_bound = compute_error_bound(reward, optimal_values, mdp.discount)
    assert np.abs(solution.values - optimal_values).max() <= error_bound
    assert (
        np.abs(compute_dense_values(mdp, solution.policy, reward) - optimal_values).max() <= 3 * error_bound
    )
    assert mdp.allowed[np.arange(mdp.n_states), solution.policy].all()


@given(seed=seeds)
def test_warm_start_preserves_error_bound(seed):
    mdp, reward = create_random_model(seed)
    optimal_values = solve_linear_program(mdp, reward)
    values = irl.solve(mdp, reward, warm_start=irl.solve(mdp, -3 * reward)).values
    assert np.abs(values - optimal_values).max() <= compute_error_bound(reward, optimal_values, mdp.discount)


@given(seed=seeds)
def test_solve_is_invariant_to_state_permutation(seed):
    mdp, reward = create_random_model(seed)
    order = np.random.default_rng(seed).permutation(mdp.n_states)
    original = irl.solve(mdp, reward)
    permuted = irl.solve(permute_states(mdp, order), reward[order])
    error_bound = compute_error_bound(reward, original.values, mdp.discount)
    assert np.abs(permuted.values - original.values[order]).max() <= 2 * error_bound


@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-10])
@pytest.mark.parametrize(("size", "discount"), [(24, 0.9999), (136, 0.99)])
def test_tol_bounds_the_error_on_grids(size, discount, tol):
    env = gym.make("irl_envs:Gridworld-v0", size=size, cell_size=size // 8, discount=discount).unwrapped
    mdp = env.mdp
    reward = env.true_reward
    policy = irl.solve(mdp, reward, tol=1e-12).policy
    policy_transitions = mdp.transitions[np.arange(mdp.n_states) * 4 + policy]
    optimal_values = sparse.linalg.spsolve(
        (sparse.eye_array(mdp.n_states) - discount * policy_transitions).tocsc(), reward
    )
    new_values = reward + discount * (mdp.transitions @ optimal_values).reshape(-1, 4).max(axis=1)
    assert np.abs(new_values - optimal_values).max() < 1e-10, "the reference is not optimal"
    max_error = np.abs(irl.solve(mdp, reward, tol=tol).values - optimal_values).max()
    assert max_error <= compute_error_bound(reward, optimal_values, discount, tol)


@pytest.mark.parametrize("scale", [1e-9, 1000])
def test_solve_is_optimal_for_rescaled_reward(scorers, scale):
    for scorer in scorers.values():
        policy = irl.solve(scorer.mdp, scale * scorer.true_reward).policy
        assert scorer.value(policy) == pytest.approx(scorer.optimal, rel=1e-6)


@parametrize_planners
@pytest.mark.parametrize("constant_reward", [0, -1000, 1e-9, 1000])
def test_planner_breaks_ties_by_lowest_allowed_action_index(planner, constant_reward):
    transitions = np.random.default_rng(0).dirichlet(np.ones(3), (3, 3))
    mdp = TabularMDP(transitions, discount=0.9, allowed=[[1, 1, 1], [0, 1, 1], [0, 0, 1]])
    solution = planner(mdp, np.full(3, constant_reward))
    assert solution.policy.tolist() == [0, 1, 2]
    assert solution.values == pytest.approx(np.full(3, 10 * constant_reward), rel=1e-6)


def test_warm_start_from_solution_converges_in_one_iteration(scorers):
    mdp = scorers["TwoGoals"].mdp
    reward = scorers["TwoGoals"].true_reward
    assert irl.solve(mdp, reward, warm_start=irl.solve(mdp, reward)).iterations == 1


def test_only_default_iteration_limit_warns():
    solution = irl.value_iteration(TEXTBOOK_MDP, TEXTBOOK_REWARD, max_iterations=2)
    assert (solution.converged, solution.iterations) == (False, 2)
    with pytest.warns(ConvergenceWarning, match="did not converge in 5 iterations"):
        IterationLimit(None, default=5).warn_if_default("The planner")


@pytest.mark.parametrize(
    ("reward", "message"),
    [([1, np.nan], r"reward\[1\] is nan"), ([1, 2, 3], r"shape \(3,\)"), ([1e308, 0], "overflow")],
)
def test_solve_rejects_invalid_reward(reward, message):
    with pytest.raises(ValueError, match=message):
        irl.solve(TEXTBOOK_MDP, reward)


@parametrize_planners
def test_large_intermediate_values_cause_no_precision_loss(planner):
    mdp = TabularMDP([[[0, 1], [1, 0]], [[0, 1], [1, 0]]], discount=0.9999)
    for warm_start in (None, [-3e12, -3e12]):
        assert planner(mdp, [0, -1000], warm_start=warm_start).values == pytest.approx([0, -1000], abs=1e-6)


def test_solve_needs_no_more_backups_than_value_iteration_if_nearly_deterministic():
    highway = gym.make("irl_envs:Highway-v0", discount=0.999).unwrapped
    reference = irl.value_iteration(highway, highway.true_reward)
    assert irl.solve(highway, highway.true_reward).iterations <= reference.iterations


def test_policy_iteration_does_not_cycle_among_tied_actions():
    mdp, reward = create_random_model(7009180, max_states=80)
    solution = irl.policy_iteration(mdp, reward, max_iterations=3000)
    assert solution.converged
    assert solution.values == pytest.approx(irl.solve(mdp, reward).values, rel=0, abs=4e-15)


def test_solve_converges_on_deterministic_cycle():
    mdp, reward = create_random_model(704, discounts=(0.9999,), max_states=80)
    assert irl.solve(mdp, reward, max_iterations=1000).converged
