"""Tests of the multifrontal LU factorization against dense linear algebra."""

import gymnasium as gym
import numpy as np
import pytest
from benchmarks import shapes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import irl_agents as irl
from irl_agents.solvers import policy_linear_system
from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.multifrontal_numeric import MultifrontalLU
from irl_agents.solvers.multifrontal_symbolic import build_assembly_tree
from irl_envs import TabularMDP


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(0, 4), st.booleans(), st.booleans(), st.integers(0, 99))
def test_multifrontal_solve_matches_dense_solve(n_states, successor_count, has_hub, transposed, seed):
    rng = np.random.default_rng(seed)
    transitions = np.zeros((n_states, n_states))
    for _ in range(successor_count):
        transitions[range(n_states), rng.integers(n_states, size=n_states)] += rng.random(n_states) / 5
    transitions[:, 0] += 0.2 if has_hub else 0
    matrix = sparse.csr_array(transitions)
    rhs = rng.normal(size=(n_states, 1 + seed % 70))
    actual = MultifrontalLU(build_assembly_tree(matrix), matrix.data, 0.99).solve(rhs, transposed)
    system = np.eye(n_states) - 0.99 * (transitions.T if transposed else transitions)
    assert np.allclose(actual, np.linalg.solve(system, rhs), rtol=0, atol=1e-11)


def test_large_rhs_entry_does_not_affect_states_that_cannot_reach_it():
    shift_matrix = sparse.eye_array(40, k=1, format="csr")
    rhs = np.where(np.arange(40) == 20, -1e200, 1.0)[:, None]
    values = MultifrontalLU(build_assembly_tree(shift_matrix), shift_matrix.data, 1.0).solve(rhs, False)
    assert values[21:, 0].tolist() == list(range(19, 0, -1))


def test_multifrontal_lu_raises_for_recurrent_chain_at_discount_1():
    swap_matrix = sparse.csr_array(1 - np.eye(2))
    with pytest.raises(RuntimeError, match="singular"):
        MultifrontalLU(build_assembly_tree(swap_matrix), swap_matrix.data, 1.0)


@pytest.mark.parametrize("discount", [0.9999, 1])
def test_large_grid_policies_use_multifrontal_factors(discount):
    grid = irl.as_mdp(gym.make("irl_envs:Gridworld-v0", size=80, cell_size=10))
    mdp = TabularMDP(grid.transitions, discount=discount, terminal=np.arange(6400) == 3000)
    for policy in (irl.uniform_policy(mdp), irl.solve(mdp, -np.ones(6400)).policy):
        system = policy_linear_system.PolicyLinearSystem.from_policy(get_dynamics(mdp), policy)
        assert isinstance(system.get_factors(), MultifrontalLU)
        values = system.solve(np.ones(6400))
        assert np.allclose(
            values - discount * (system.get_transition_matrix() @ values), 1, rtol=0, atol=1e-9
        )


def test_superlu_memory_error_falls_back_to_multifrontal(monkeypatch):
    def raise_memory_error(*_, **__):
        raise MemoryError

    mdp = irl.as_mdp(gym.make("irl_envs:Gridworld-v0", size=16))
    reward = np.arange(256.0)
    policy = np.arange(256) % 4
    expected = (
        policy_linear_system.PolicyLinearSystem.from_policy(get_dynamics(mdp), policy)
        .get_factors()
        .solve(reward[:, None], False)
    )
    monkeypatch.setattr("scipy.sparse.linalg.splu", raise_memory_error)
    assert np.allclose(
        policy_linear_system.PolicyLinearSystem.from_policy(get_dynamics(mdp), policy)
        .get_factors()
        .solve(reward[:, None], False),
        expected,
    )


def test_factorization_cost_is_low_for_tree_and_high_for_random_model():
    costs = [
        get_dynamics(create_mdp(5000)).factorization_cost
        for create_mdp in (shapes.create_tree_mdp, shapes.create_chain_mdp, shapes.create_random_mdp)
    ]
    assert costs[0] < 2 * costs[1] < costs[2] / 100
