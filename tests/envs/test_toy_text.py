"""``from_gymnasium`` on environments with a toy-text table ``P``."""

import gymnasium as gym
import numpy as np
import pytest
from gym_ids import CLIFF_WALKING_ID

import irl_agents as irl
from irl_envs import from_gymnasium

TAXI_ID = max(name for name in gym.registry if name.startswith("Taxi-v"))


class TableEnv(gym.Env):
    def __init__(self, table):
        self.P = table


def compute_optimal_value(env):
    return env.mdp.initial @ irl.solve(env, env.true_reward, tol=1e-9).values


@pytest.mark.parametrize(
    ("name", "discount", "value"),
    [("FrozenLake-v1", 0.99, 0.542026), (TAXI_ID, 0.99, 6.327464), (CLIFF_WALKING_ID, 1, -13)],
)
def test_optimal_initial_value_matches_reference(name, discount, value):
    assert compute_optimal_value(from_gymnasium(gym.make(name), discount=discount)) == pytest.approx(
        value, abs=1e-6
    )


def test_state_and_action_names_follow_gymnasium_indices():
    taxi = gym.make(TAXI_ID)
    assert from_gymnasium(taxi, discount=0.9).coordinates(328) == tuple(taxi.unwrapped.decode(328))
    displacements = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
    for source in (
        gym.make("FrozenLake-v1", desc=["SFF", "FFF", "FFG"], is_slippery=False),
        gym.make(CLIFF_WALKING_ID),
    ):
        env = from_gymnasium(source, discount=0.9)
        for action, name in enumerate(env.mdp.action_names):
            env.reset(options={"state": env.state_at(1, 1)})
            assert env.coordinates(env.step(action)[0]) == tuple(np.add((1, 1), displacements[name]))


@pytest.mark.parametrize(
    ("source", "event_names"),
    [
        (gym.make("FrozenLake-v1"), []),
        (gym.make(CLIFF_WALKING_ID, is_slippery=True), ["fall"]),
        (gym.make(TAXI_ID), ["driving on after delivery", "illegal pickup or dropoff"]),
        (TableEnv([[[(1, 0, 5, False)], [(0.5, 0, 1, False), (0.5, 0, 2, False)]]]), ["event 0", "event 1"]),
    ],
)
def test_default_features_express_true_reward(source, event_names):
    env = from_gymnasium(source, discount=0.99)
    assert np.allclose(
        env.mdp.reward(env.true_weights)[env.mdp.valid_pair_mask], env.true_reward[env.mdp.valid_pair_mask]
    )
    assert list(env.mdp.feature_names[env.mdp.n_states :]) == event_names


def test_arrival_features_alone_cannot_express_cliff_penalty():
    cliff = from_gymnasium(gym.make(CLIFF_WALKING_ID), discount=0.99, arrival_features=True)
    assert (cliff.mdp.n_features, cliff.true_weights) == (48, None)


def test_reward_wrappers_are_applied_innermost_first():
    lake = gym.wrappers.TransformReward(
        gym.make("FrozenLake-v1", is_slippery=False), lambda reward: reward + 1
    )
    assert compute_optimal_value(from_gymnasium(lake, discount=0.9)) == pytest.approx(10)
    clipped_lake = gym.wrappers.ClipReward(lake, 0, 0.5)
    assert compute_optimal_value(from_gymnasium(clipped_lake, discount=0.9)) == pytest.approx(5)


def test_terminal_state_is_added_if_termination_is_ambiguous():
    source = TableEnv({0: {0: [(0.5, 0, 1, False), (0.5, 0, 1, True)]}})
    env = from_gymnasium(source, discount=1)
    assert env.mdp.terminal.tolist() == [False, True]
    assert compute_optimal_value(env) == pytest.approx(2)


def test_default_initial_distribution_excludes_terminal_states():
    env = from_gymnasium(TableEnv([[[(1, 1, 5, True)]], [[(1, 1, 0, True)]]]), discount=0.9)
    assert env.mdp.initial.tolist() == [1, 0]
    assert compute_optimal_value(env) == pytest.approx(5)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (gym.make("Pendulum-v1"), "Pendulum-v1 has action_space=Box"),
        (TableEnv([[[(1, 4, 0, False)]]]), r"P\[0\]\[0\] .* next state 4 is out of range"),
        (TableEnv([[[(1, 0, 0)]]]), r"P\[0\]\[0\] must list"),
        (TableEnv([[[(0.5, 0, 0, False)]]]), "state 0, action 0 sum to 0.5"),
    ],
)
def test_missing_or_invalid_table_is_rejected(source, message):
    with pytest.raises(ValueError, match=message):
        from_gymnasium(source, discount=0.9)


def test_fickle_passenger_is_rejected():
    taxi = gym.make(TAXI_ID)
    taxi.unwrapped.fickle_passenger = True
    with pytest.raises(ValueError, match="fickle"):
        from_gymnasium(taxi, discount=0.9)
