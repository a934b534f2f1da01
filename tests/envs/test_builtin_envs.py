"""Check the built-in environments against their specifications."""

import pickle
import tracemalloc
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import irl_agents as irl
from irl_envs import WORLD_IDS

NORTH, WEST, SOUTH, EAST = range(4)


def create_env(class_name, **options):
    return gym.make(f"{class_name}-v0", **options).unwrapped


def get_transition_probabilities(env, state, action):
    row = env.mdp.transitions[[state * env.mdp.n_actions + action]]
    return dict(zip(row.indices.tolist(), row.data.round(12).tolist(), strict=True))


def compute_expected_return(env, policy):
    return env.mdp.initial @ irl.evaluate(env, policy, env.true_reward)


def compute_optimal_policy(env):
    return irl.solve(env, env.true_reward, tol=1e-10).policy


@pytest.mark.parametrize("env_id", WORLD_IDS)
def test_check_env_passes_without_warnings(env_id, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(env_id).unwrapped)


@pytest.mark.parametrize(
    ("env_id", "steps"), [("Gridworld-v0", 500), ("TwoGoals-v0", 500), ("Highway-v0", 200)]
)
def test_episodes_are_truncated_and_never_terminate(env_id, steps):
    env = gym.make(f"irl_envs:{env_id}")
    env.reset(seed=0)
    done_flags = [env.step(step % 4)[2:4] for step in range(steps)]
    assert done_flags == [(False, False)] * (steps - 1) + [(False, True)]
    assert gym.envs.registration.EnvSpec.from_json(env.spec.to_json()).id == env_id


@pytest.mark.parametrize("env_id", WORLD_IDS)
def test_sampled_steps_match_transition_probabilities(env_id):
    env = gym.make(env_id).unwrapped
    env.reset(seed=0)
    for state, action in [(0, 0), (616 % env.mdp.n_states + 12, 2), (env.mdp.n_states - 1, 3)]:
        next_states = []
        for _ in range(2000):
            env.state = state
            next_state, reward, *_ = env.step(action)
            next_states.append(next_state)
        reward_index = (state, action) if env.true_reward.ndim == 2 else state
        assert reward == env.true_reward[reward_index]
        states, counts = np.unique(next_states, return_counts=True)
        observed = dict(zip(states.tolist(), counts / 2000, strict=True))
        assert observed == pytest.approx(get_transition_probabilities(env, state, action), abs=0.04)


@pytest.mark.parametrize("env_id", sorted(set(WORLD_IDS) - {"Objectworld-v0"}))
def test_true_reward_is_linear_in_features(env_id):
    env = gym.make(env_id).unwrapped
    assert np.array_equal(env.mdp.reward(env.true_weights), env.true_reward)


def test_unpickled_env_samples_same_states_as_original():
    env = gym.make("TwoGoals-v0", size=16)
    env.reset(seed=3)
    restored_env = pickle.loads(pickle.dumps(env))
    assert [env.step(EAST)[0] for _ in range(30)] == [restored_env.step(EAST)[0] for _ in range(30)]


def test_gridworld_model_matches_specification():
    env = create_env("Gridworld")
    assert (env.mdp.n_states, env.mdp.n_features, env.mdp.discount) == (4096, 64, 0.99)
    assert env.mdp.transitions.nnz == 65_520
    assert env.mdp.action_names == ("north", "west", "south", "east")
    assert get_transition_probabilities(env, 65, NORTH) == {1: 0.7, 64: 0.1, 129: 0.1, 66: 0.1}
    assert get_transition_probabilities(env, 0, WEST) == {0: 0.8, 1: 0.1, 64: 0.1}
    assert np.allclose(env.mdp.initial, 1 / 4096)


def test_gridworld_weights_are_sparse_and_sum_to_one():
    weights = np.array(
        [create_env("Gridworld", size=8, cell_size=1, world_seed=seed).true_weights for seed in range(200)]
    )
    assert np.allclose(weights.sum(axis=1), 1) and weights.min() == 0
    assert (weights > 0).sum(axis=1).min() == 2
    assert (weights > 0).mean() == pytest.approx(0.1, abs=0.01)


def test_gridworld_reward_depends_only_on_world_seed():
    env = create_env("Gridworld", world_seed=5)
    env.reset(seed=99)
    assert np.array_equal(env.true_reward, create_env("Gridworld", world_seed=5).true_reward)
    assert not np.array_equal(env.true_reward, create_env("Gridworld").true_reward)


def test_gridworld_options_determine_names_and_coordinates():
    env = create_env("Gridworld", size=12, cell_size=4, slip=0, discount=0.5)
    assert (env.mdp.n_states, env.mdp.n_features, env.mdp.discount) == (144, 9, 0.5)
    assert get_transition_probabilities(env, 13, SOUTH) == {25: 1}
    assert env.coordinates(57) == (4, 9) and env.state_at(4, 9) == 57
    assert env.mdp.state_names[57] == "row=4 column=9"
    assert env.mdp.feature_names[env.mdp.features[[57]].indices[0]] == "cell_row=1 cell_column=2"


def test_two_goals_values_match_reference():
    env = create_env("TwoGoals")
    policy = compute_optimal_policy(env)
    assert np.count_nonzero(env.mdp.initial) == 128
    assert compute_expected_return(env, policy) == pytest.approx(0.274028, abs=1e-6)
    assert compute_expected_return(env, irl.uniform_policy(env.mdp)) == pytest.approx(-0.000533, abs=1e-6)
    feature_expectations = irl.feature_expectations(env, policy)
    terrain_occupancies = [
        feature_expectations[env.terrain.ravel() == character].sum() for character in "A=~"
    ]
    assert terrain_occupancies == pytest.approx([27.585, 7.831, 0.365], abs=1e-3)


@pytest.mark.parametrize(("performer", "start", "goal"), [("to B", "S", "B"), ("reverse", "A", "S")])
def test_two_goals_performer_changes_only_initial_states_and_reward(performer, start, goal):
    env = create_env("TwoGoals", size=8, performer=performer)
    default_env = create_env("TwoGoals", size=8)
    terrain = env.terrain.ravel()
    assert np.array_equal(env.true_reward, 0.01 * (terrain == goal) - 0.005 * (terrain == "~"))
    assert np.array_equal(env.mdp.initial > 0, terrain == start)
    assert (env.mdp.transitions != default_env.mdp.transitions).nnz == 0


@pytest.mark.parametrize("text_map", ["S~A/.=.", "S~A\n.=.\n", ["S~A", ".=."]])
def test_two_goals_accepts_custom_text_map(text_map):
    env = create_env("TwoGoals", text_map=text_map, cell_size=2)
    assert env.shape == (4, 6)
    assert env.true_reward.reshape(4, 6)[1].tolist() == [0, 0, -0.005, -0.005, 0.01, 0.01]
    assert env.mdp.feature_names[4] == "bridge (1, 1)"
    assert {env.reset(seed=seed)[0] for seed in range(40)} == {0, 1, 6, 7}


def test_highway_model_matches_specification():
    env = create_env("Highway")
    assert (env.mdp.n_states, env.mdp.n_features, env.mdp.discount) == (729, 729, 0.9)
    assert env.mdp.action_names == ("keep", "faster", "slower", "left", "right")
    assert env.mdp.transitions.nnz == 4995
    assert [np.sum(env.true_reward == reward) for reward in (-1, -0.5, 0, 1)] == [81, 306, 228, 114]
    assert get_transition_probabilities(env, 616, 2) == pytest.approx({354: 1 / 3, 355: 1 / 3, 356: 1 / 3})
    assert env.coordinates(616) == (2, 4, 7, 1) and env.state_at(2, 4, 7, 1) == 616


def test_highway_values_match_reference():
    env = create_env("Highway")
    policy = compute_optimal_policy(env)
    assert compute_expected_return(env, policy) == pytest.approx(7.743910, abs=1e-6)
    assert compute_expected_return(env, np.zeros(729, int)) == pytest.approx(-1.568261, abs=1e-6)
    assert compute_expected_return(env, irl.uniform_policy(env.mdp)) == pytest.approx(-1.547510, abs=1e-6)
    assert np.bincount(policy).tolist() == [132, 261, 0, 171, 165]
    values = irl.solve(env, env.true_reward, tol=1e-12).values
    next_values = (env.mdp.transitions @ values).reshape(729, 5)
    optimal_action_mask = next_values > next_values.max(axis=1, keepdims=True) - 1e-9
    assert np.sum(optimal_action_mask.sum(axis=1) > 1) == 156


@pytest.mark.parametrize(
    ("class_name", "options", "message"),
    [
        ("Gridworld", {"size": 20}, r"size \(20\) must be a multiple of cell_size \(8\)"),
        ("Gridworld", {"size": 8}, "at least twice"),
        ("Gridworld", {"size": "big"}, "size must be an integer"),
        ("Gridworld", {"cell_size": 0}, "cell_size must be an integer"),
        ("Gridworld", {"slip": 1.5}, "slip must be a number from 0 to 1"),
        ("Gridworld", {"slip": True}, "slip must be a number"),
        ("Gridworld", {"world_seed": -1}, "world_seed must be"),
        ("Highway", {"discount": 1}, "requires terminal states"),
        ("TwoGoals", {"size": 20}, r"map's width \(8\)"),
        ("TwoGoals", {"size": 16, "cell_size": 4}, r"map's width \(8\)"),
        ("TwoGoals", {"performer": "to C"}, "choose from to A, to B, reverse"),
        ("TwoGoals", {"text_map": "S.A/.."}, "row 2 has 2 characters"),
        ("TwoGoals", {"text_map": "S.A/.x."}, "row 2 contains 'x'"),
        ("TwoGoals", {"text_map": "S.B"}, "no 'A'"),
        ("TwoGoals", {"text_map": 7}, "rows of text"),
    ],
)
def test_invalid_option_is_named_in_error(class_name, options, message):
    with pytest.raises(ValueError, match=message):
        create_env(class_name, **options)


@pytest.mark.parametrize(
    "create_oversized_env",
    [
        lambda: create_env("Gridworld", size=80_000),
        lambda: create_env("TwoGoals", size=80_000),
        lambda: create_env("TwoGoals", cell_size=10_000),
        lambda: gym.make_vec("TwoGoals-v0", 10**9, size=8),
    ],
)
def test_oversized_env_is_rejected_before_allocation(create_oversized_env):
    gym.make_vec("TwoGoals-v0", size=8)  # so that imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="the limit is"):
            create_oversized_env()
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()
