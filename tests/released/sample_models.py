"""The models of the fits in ``0.2.0/``, by file name."""

import gymnasium as gym
import numpy as np
import pandas as pd

import irl_agents as irl


def create_maze(text_map="S.~G/.L.."):
    return gym.make("irl_envs:Maze-v0", text_map=text_map, slip=0.1, discount=0.9).unwrapped


def create_route_network():
    links = pd.DataFrame(
        {"state": list("aabbc"), "next_state": list("bccdd"), "km": [1.0, 2.5, 1.0, 3.0, 1.0]}
    )
    trips = irl.Demonstrations.from_arrays([list("abcd")] * 5 + [list("acd")] * 3 + [list("abd")])
    return irl.route_network(links, trips)


def create_many_action_model():
    states = np.arange(150).repeat(2)
    table = pd.DataFrame(
        {
            "state": states,
            "action": [f"exit {index}" for index in range(300)],
            "next_state": (states + np.tile([1, 2], 150)) % 150,
        }
    )
    return irl.model_from_tables(table, discount=0.5).replace(features=np.cos(np.arange(150))[:, None])


MODEL_FACTORIES = {
    "max_causal_entropy": create_maze,
    "pooled": create_maze,
    "max_margin": create_maze,
    "scirl": create_maze,
    "behavior_cloning": create_maze,
    "extras": create_maze,
    "reward_mixture": create_maze,
    "switching_rewards": create_maze,
    "nonlinear_reward": lambda: gym.make("irl_envs:Objectworld-v0", size=12).unwrapped,
    "clock": lambda: irl.with_clock(create_maze(), horizon=8),
    "memory": lambda: irl.with_memory(create_maze()),
    "tasks": lambda: irl.Tasks({"first": create_maze(), "second": create_maze("SL./~.G")}),
    "routes": create_route_network,
    "local_actions": create_many_action_model,
}
