import numpy as np
import pytest
from hypothesis import given
from random_models import compute_dense_values, create_random_model, seeds, to_dense
from scipy.special import logsumexp, xlogy

import irl_agents as irl
from irl_envs import TabularMDP


def test_soft_solve_gives_logit_probabilities_for_one_state():
    solution = irl.soft_solve(TabularMDP(np.ones((1, 2, 1)), discount=0.9), [[0, 1]])
    assert solution.policy[0, 1] == pytest.approx(0.731059, abs=1e-6)
    assert solution.values[0] == pytest.approx(10 * np.log(1 + np.e), abs=1e-6)


@given(seed=seeds)
def test_soft_values_satisfy_soft_bellman_equation(seed):
    mdp, reward = create_random_model(seed)
    solution = irl.soft_solve(mdp, reward)
    transitions, rewards = to_dense(mdp, reward)
    q_values = np.where(mdp.allowed, rewards + mdp.discount * transitions @ solution.values, -np.inf)
    tolerances = {"abs": 2e-6 + 1e-14 * np.abs(solution.values).max() / (1 - mdp.discount)}
    assert solution.values == pytest.approx(logsumexp(q_values, axis=1) * ~mdp.terminal, **tolerances)
    regularized_rewards = rewards - xlogy(solution.policy, solution.policy).sum(axis=1, keepdims=True)
    assert solution.values == pytest.approx(
        compute_dense_values(mdp, solution.policy, regularized_rewards), **tolerances
    )
    assert not solution.policy[~mdp.allowed].any()
