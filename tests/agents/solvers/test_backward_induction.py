import numpy as np
import pytest
from hypothesis import given, settings
from random_models import (
    compute_dense_values,
    create_random_model,
    permute_states,
    seeds,
    solve_linear_program,
    to_dense,
)
from scipy.special import logsumexp

import irl_agents as irl
from irl_agents.solvers.dynamics import get_dynamics


@settings(max_examples=30)
@given(seeds)
def test_backward_induction_solves_acyclic_model_in_any_state_order(seed):
    base = create_random_model(seed, max_states=5)[0]
    rng = np.random.default_rng(seed)
    horizon_mdp = irl.with_clock(base, horizon=3, discount=rng.choice([1, 0.9]))
    horizon_mdp = horizon_mdp.replace(features=np.ones((horizon_mdp.n_states, 1)))
    mdp = permute_states(horizon_mdp, rng.permutation(horizon_mdp.n_states))
    reward = rng.normal(size=mdp.allowed.shape)
    hard = irl.solve(mdp, reward)
    soft = irl.soft_solve(mdp, reward)
    assert get_dynamics(mdp).acyclic and soft.iterations == 1
    assert hard.values == pytest.approx(solve_linear_program(mdp, reward))
    assert irl.evaluate(mdp, hard.policy, reward) == pytest.approx(hard.values)
    transitions, rewards = to_dense(mdp, reward)
    q = np.where(mdp.allowed, rewards + mdp.discount * transitions @ soft.values, -np.inf)
    assert soft.values == pytest.approx(logsumexp(q, axis=1) * ~mdp.terminal)
    expected_return = (irl.occupancy(mdp, soft.policy) * reward).sum()
    assert expected_return == pytest.approx(mdp.initial @ compute_dense_values(mdp, soft.policy, reward))


@given(seeds)
def test_acyclic_flag_matches_nilpotent_adjacency_matrix(seed):
    mdp, _ = create_random_model(seed, discounts=[1], max_states=4)
    adjacency = (to_dense(mdp, np.zeros(mdp.n_states))[0] * mdp.allowed[..., None]).sum(axis=1) > 0
    assert get_dynamics(mdp).acyclic != np.linalg.matrix_power(adjacency, mdp.n_states).any()
