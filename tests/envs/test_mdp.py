"""Tests of ``TabularMDP``, ``TabularEnv`` and ``Axes``."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import sparse

from irl_envs import Axes, TabularEnv, TabularMDP
from irl_envs.mdp import as_mdp

TRANSITIONS = np.array([[[0.5, 0.5], [0, 1]], [[0.8, 0.2], [0.1, 0.9]]])


def replace_entry(index, value):
    transitions = TRANSITIONS.copy()
    transitions[index] = value
    return transitions


def create_chain_env():
    """Return a chain of three states. Action 0 is masked in the first, and the last is terminal."""
    transitions = np.eye(3)[[[0, 1], [0, 2], [2, 2]]]
    mdp = TabularMDP(
        transitions, discount=1, initial=[1, 0, 0], terminal=[0, 0, 1], allowed=[[0, 1], [1, 1], [1, 1]]
    )
    return TabularEnv(mdp, [[0, 1], [2, 3], [9, 9]])


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, np.float32, lambda array: sparse.coo_matrix(array.reshape(4, 2))]
)
def test_mdp_converts_each_transition_format_to_same_csr(convert):
    mdp = TabularMDP(convert(TRANSITIONS), discount=0.9)
    assert mdp.transitions.format == "csr" and mdp.transitions.nnz == 7
    assert np.allclose(mdp.transitions.toarray(), TRANSITIONS.reshape(4, 2))
    assert np.abs(mdp.transitions.sum(axis=1) - 1).max() < 1e-15


def test_mdp_defaults_to_indicator_features_and_uniform_initial():
    mdp = TabularMDP(TRANSITIONS, discount=0.9)
    assert np.array_equal(mdp.features.toarray(), np.eye(2))
    assert mdp.initial.tolist() == [0.5, 0.5] and mdp.allowed.all() and not mdp.terminal.any()
    assert list(mdp.state_names) == list(mdp.feature_names) == ["0", "1"]


@pytest.mark.parametrize(
    ("features", "reward"),
    [
        ([[1, 2], [3, 4]], [21, 43]),
        (sparse.csr_array([[1, 2], [3, 4]]), [21, 43]),
        (np.arange(8).reshape(2, 2, 2), [[10, 32], [54, 76]]),
        (sparse.csr_array(np.arange(8).reshape(4, 2)), [[10, 32], [54, 76]]),
    ],
)
def test_reward_supports_state_and_state_action_features(features, reward):
    assert TabularMDP(TRANSITIONS, discount=0.9, features=features).reward([1, 10]).tolist() == reward


def test_mdp_is_immutable_and_copies_its_arguments():
    transitions = sparse.csr_array(TRANSITIONS.reshape(4, 2))
    features = np.eye(2)
    initial = np.array([1.0, 0])
    mdp = TabularMDP(transitions, discount=0.9, features=features, initial=initial)
    for array in (transitions.data, features, initial):
        array[:] = 7
    assert (mdp.transitions[0, 0], mdp.features[0, 0], mdp.initial[0]) == (0.5, 1, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        mdp.discount = 0.5
    for array in (mdp.transitions.data, mdp.features, mdp.initial, mdp.terminal, mdp.allowed):
        assert not array.flags.writeable


def test_replace_preserves_other_arguments():
    mdp = TabularMDP(
        TRANSITIONS, discount=0.9, state_names=["a", "b"], features=[[1], [2]], feature_names=["x"]
    )
    new_mdp = mdp.replace(discount=0.5)
    assert (new_mdp.discount, new_mdp.state_names, new_mdp.feature_names) == (0.5, ("a", "b"), ("x",))
    assert mdp.replace(features=np.ones((2, 3))).n_features == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transitions": replace_entry((1, 0, 0), 0.7)}, "state 1, action 0 sum to 0.9;"),
        (
            {
                "transitions": replace_entry((1, 0), 0),
                "state_names": ["home", "work"],
                "action_names": ["bus", "car"],
            },
            "state work, action bus sum to 0;",
        ),
        ({"transitions": replace_entry((0, 1, 1), np.nan)}, "nan at state 0, action 1, next state 1"),
        ({"transitions": replace_entry((1, 1), [-0.5, 1.5])}, "-0.5 at state 1, action 1, next state 0"),
        ({"transitions": np.ones((2, 2, 3)) / 3}, r"transitions has shape \(2, 2, 3\)"),
        ({"transitions": sparse.eye_array(3, 2)}, r"transitions has shape \(3, 2\)"),
        ({"transitions": np.empty((0, 2, 0))}, "transitions has shape"),
        ({"transitions": [[[1], [1, 0]]]}, "transitions must be a rectangular array"),
        (
            {"transitions": sparse.csr_array((np.ones(4), [0, 1, 5, 0], range(5)), shape=(4, 2))},
            "from state 1, action 0 to state 5; the states are 0 to 1",
        ),
        ({"discount": 1.01}, "discount must be a number from 0 to 1, not 1.01"),
        ({"discount": np.nan}, "discount must be"),
        ({"discount": 1}, "requires terminal states"),
        ({"features": [[1, 2], [np.nan, 4]]}, r"features\[1, 0\] is nan"),
        ({"features": sparse.csr_array([[1, np.inf], [0, 4]])}, r"features\[0, 1\] is inf"),
        ({"features": np.ones((3, 2))}, r"features has shape \(3, 2\); expected \(2, K\) or \(2, 2, K\)"),
        ({"features": [1, 2]}, r"features has shape \(2,\)"),
        ({"initial": [0.5, 0.4]}, "initial sums to 0.9"),
        ({"initial": [1.5, -0.5]}, r"initial\[1\] is -0.5"),
        ({"initial": [1]}, r"initial has shape \(1,\); expected \(2,\)"),
        ({"terminal": [0, 2]}, r"terminal\[1\] is 2"),
        ({"allowed": [[1, 1], [0, 0]]}, "no action for state 1"),
        ({"state_names": ["a"]}, "state_names has 1 entries; expected 2"),
        ({"action_names": ["go", "go"]}, "action_names contains 'go' more than once"),
    ],
)
def test_mdp_error_identifies_invalid_argument_and_index(arguments, message):
    with pytest.raises(ValueError, match=message):
        TabularMDP(**{"transitions": TRANSITIONS, "discount": 0.9} | arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"transitions": np.broadcast_to(np.float32(1e-6), (10**6, 4, 10**6))},
        {"transitions": sparse.coo_array((10**11, 10**11))},
        {"transitions": sparse.coo_array((10**11, 10))},
        {"features": np.broadcast_to(1, (2, 10**12))},
    ],
)
def test_mdp_checks_size_limits_before_allocating(arguments):
    with pytest.raises(ValueError, match="the limit is"):
        TabularMDP(**{"transitions": TRANSITIONS, "discount": 0.9} | arguments)


def test_mdp_accepts_empty_rows_for_invalid_pairs():
    mdp = TabularMDP(
        [[[0, 1], [0, 0]], [[0, 0], [0, 0]]], discount=1, terminal=[0, 1], allowed=[[1, 0], [0, 0]]
    )
    assert mdp.transitions.nnz == 1


def test_as_mdp_unwraps_tabular_env_and_rejects_others():
    env = create_chain_env()
    assert as_mdp(gym.wrappers.TimeLimit(env, 5)) is env.mdp
    with pytest.raises(TypeError, match="from_gymnasium"):
        as_mdp(gym.make("FrozenLake-v1"))


def test_step_returns_source_state_reward_and_terminates_on_terminal_state():
    env = create_chain_env()
    state, info = env.reset(seed=0)
    assert (state, info["action_mask"].tolist()) == (0, [0, 1])
    assert [env.step(action)[:4] for action in (1, 0, 1, 1, 1)] == [
        (1, 1, False, False),
        (0, 2, False, False),
        (1, 1, False, False),
        (2, 3, True, False),
        (2, 0, True, False),
    ]


def test_step_rejects_invalid_actions_and_missing_reset():
    env = create_chain_env()
    with pytest.raises(gym.error.ResetNeeded):
        env.step(1)
    env.reset()
    with pytest.raises(ValueError, match="does not allow state 0, action 0"):
        env.step(0)
    with pytest.raises(ValueError, match="Action -1 is out of range"):
        env.step(-1)


def test_reset_validates_and_uses_state_option():
    assert create_chain_env().reset(options={"state": np.int64(1)})[0] == 1
    for state in (3, -1, 0.5):
        with pytest.raises(ValueError, match="the states are 0 to 2"):
            create_chain_env().reset(options={"state": state})


def test_reset_samples_from_initial_distribution():
    env = TabularEnv(TabularMDP(TRANSITIONS, discount=0.9, initial=[0.2, 0.8]), [0, 1])
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    assert np.mean([env.reset()[0] for _ in range(3000)]) == pytest.approx(0.8, abs=0.025)


@pytest.mark.parametrize(
    ("reward", "message"), [([1, 2, 3], "reward has shape"), ([0, np.nan], r"reward\[1\]")]
)
def test_env_rejects_invalid_reward(reward, message):
    with pytest.raises(ValueError, match=message):
        TabularEnv(TabularMDP(TRANSITIONS, discount=0.9), reward)


def test_axes_formats_names_and_rejects_invalid_coordinates():
    axes = Axes(floor=2, room=3)
    assert (len(axes), axes[-1], axes[:2]) == (6, "floor=1 room=2", ["floor=0 room=0", "floor=0 room=1"])
    for coordinates in [(2, 0), (0,), (0, 0.5)]:
        with pytest.raises(ValueError, match="floor 0-1, room 0-2"):
            axes.get_index(*coordinates)
