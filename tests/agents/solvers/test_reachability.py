import numpy as np
import pytest
from hypothesis import given
from random_models import create_random_model, seeds

from irl_agents.solvers.reachability import find_reachable_states
from irl_envs import TabularMDP

# Action 0 stays in the state, and action 1 advances to the next one.
CHAIN_MDP = TabularMDP(np.eye(4)[[[0, 1], [1, 2], [2, 3], [3, 3]]], discount=0.9)


@given(seed=seeds)
def test_reachable_states_match_dense_transitive_closure(seed):
    mdp, _ = create_random_model(seed)
    states = np.random.default_rng(seed).integers(mdp.n_states, size=2)
    transitions = mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1)
    adjacency = (transitions * mdp.valid_pair_mask[..., None]).any(axis=1) | np.eye(mdp.n_states, dtype=bool)
    expected = np.linalg.matrix_power(adjacency, mdp.n_states)[states].any(axis=0)
    np.testing.assert_array_equal(find_reachable_states(mdp, states), expected, strict=True)


def test_no_state_is_reachable_from_empty_sources():
    assert find_reachable_states(CHAIN_MDP, []).tolist() == [False] * 4


@pytest.mark.parametrize(
    ("states", "message"),
    [([4], "contains 4"), ([-1], "contains -1"), ([0.5], "dtype float64"), ([True] * 4, "dtype bool")],
)
def test_find_reachable_states_rejects_invalid_states(states, message):
    with pytest.raises(ValueError, match=message):
        find_reachable_states(CHAIN_MDP, states)
