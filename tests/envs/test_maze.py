"""Environments whose features have the same meaning on every map."""

import gymnasium as gym
import numpy as np
import pytest
from score_unseen_mazes import score_transfer

import irl_agents as irl

NORTH, WEST, SOUTH, EAST = range(4)
MAP_ROWS = ["#####", "#S~G#", "#.L.#", "#####"]


def create_maze(text_map=MAP_ROWS, **options):
    return gym.make("irl_envs:Maze-v0", text_map=text_map, **options).unwrapped


def test_maze_step_applies_walls_terrain_costs_and_terminal_rewards():
    env = create_maze()
    assert env.reset(seed=0)[0] == env.state_at(1, 1) == 6
    assert [env.step(action)[:3] for action in (NORTH, EAST, EAST)] == [
        (6, -0.01, False),
        (7, -0.01, False),
        (8, 0.95, True),
    ]
    env.reset(options={"state": 11})
    assert env.step(EAST)[:3] == (12, -1.01, True)


def test_sample_rewards_depends_on_next_state_after_slip():
    env = create_maze(slip=0.3)
    assert env.true_reward[7, EAST] == pytest.approx(-0.05 + 0.7 - 0.1)
    assert env.sample_rewards(np.full(3, 7), np.full(3, EAST), np.array([8, 12, 6])) == pytest.approx(
        [0.95, -1.05, -0.05]
    )


def test_maze_is_solvable_at_discount_one():
    env = create_maze(discount=1)
    assert irl.solve(env, env.true_reward).values[6] == pytest.approx(0.94)


def test_maze_accepts_custom_terrain_types():
    env = create_maze(
        "SM~T", terrain={"M": -0.3, "~": -2, "T": {"name": "treasure", "reward": 5, "ends": True}}
    )
    assert env.mdp.feature_names == ("floor", "water", "lava", "goal", "M", "treasure")
    env.reset(seed=0)
    assert [env.step(EAST)[1:3] for _ in range(3)] == [(-0.01, False), (-0.3, False), (3, True)]


@pytest.mark.parametrize(
    "contents",
    [
        "\r\n".join(MAP_ROWS).encode("utf-8-sig"),
        "\r\n".join(MAP_ROWS).encode("utf-16"),
        ("\n\n" + " \t\n\n".join(MAP_ROWS) + "\n\n").encode(),
        "\n".join("    " + row for row in MAP_ROWS).encode(),
        "\n".join(row.replace(".", " ") for row in MAP_ROWS).encode(),
        "\n".join(map(" ".join, MAP_ROWS)).encode(),
        "\n".join(map(";".join, MAP_ROWS)).encode(),
    ],
)
def test_fit_stores_map_file_contents_for_any_encoding_and_delimiter(contents, tmp_path):
    path = tmp_path / "my maze"
    path.write_bytes(contents)
    for text_map in (path, str(path)):
        assert irl.random_reward(create_maze(text_map)).model.world_options == {"text_map": MAP_ROWS}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_map": "S.G\n\n.?."}, r"row 3 contains '\?' in column 2"),
        ({"text_map": "S.G/.."}, "row 2 has 2 characters, but row 1 has 3"),
        ({"text_map": "..G"}, "no 'S'"),
        ({"text_map": "S.L"}, "no 'G'"),
        ({"text_map": "maps/missing.txt"}, "no map file maps.missing.txt"),
        ({"terrain": {"#": 1}}, "one character other than"),
        ({"terrain": {"M": {"cost": 1}}}, "has 'cost'; choose from name, reward, ends"),
        ({"terrain": {"M": "soft"}}, "must be a finite number"),
    ],
)
def test_maze_rejects_invalid_options(options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        create_maze(**options)


def test_reward_transfers_to_unseen_mazes_unlike_behavior_cloning(monkeypatch):
    monkeypatch.setattr("score_unseen_mazes.UNSEEN_MAZE_COUNT", 3)
    scores = [score_transfer(seed, slip=0, noise=0, episodes=20) for seed in range(3)]
    assert np.mean([score["unseen"] for score in scores]) > 0.9
    assert np.mean([score["cloning"] for score in scores]) < 0.3


def test_terrain_reward_transfers_to_map_with_moved_bridge():
    source_env, target_env = (
        gym.make("irl_envs:TwoGoals-v0", text_map=rows, cell_size=2, slip=0.1, features="terrain")
        for rows in ("S.~.A/..~../..=.B", "..=.B/..~../S.~.A")
    )
    demos = irl.rollout(
        source_env,
        irl.solve(source_env, source_env.unwrapped.true_reward).policy,
        episodes=10,
        steps=99,
        seed=0,
    )
    policy = irl.max_causal_entropy(source_env, demos).transfer(target_env).policy
    scorer = irl.Yardstick(target_env, target_env.unwrapped.true_reward)
    assert target_env.unwrapped.mdp.n_features == 6
    assert scorer.share(scorer.value(policy)) > 0.95


def test_objectworld_features_and_reward_match_object_distances():
    env = gym.make("irl_envs:Objectworld-v0", world_seed=3).unwrapped
    assert env.objects.shape == (15, 4)
    distances = np.linalg.norm(np.indices((16, 16)).reshape(2, -1).T[:, None] - env.objects[:, :2], axis=2)
    min_distances = [
        distances[:, env.objects[:, color_column] == color].min(axis=1)
        for color_column in (2, 3)
        for color in (0, 1)
    ]
    assert np.array_equal(
        env.mdp.features.T, [distance <= radius for distance in min_distances for radius in range(1, 6)]
    )
    assert np.array_equal(env.true_reward, (min_distances[0] <= 3) * np.where(min_distances[1] <= 2, 1, -1))


def test_transfer_warns_about_unobserved_terrain(recwarn):
    source_env, similar_env, lava_env = (
        gym.make("Maze-v0", text_map=rows).unwrapped for rows in ("S.~.G/.....", "S~G/...", "S.L.G/.....")
    )
    demos = irl.rollout(
        source_env, irl.solve(source_env, source_env.true_reward).policy, episodes=3, steps=20, seed=0
    )
    fit = irl.max_causal_entropy(source_env, demos)
    fit.transfer(similar_env)
    assert not recwarn
    with pytest.warns(UserWarning, match="contain no information on lava"):
        fit.transfer(lava_env)
