"""Every command accepts an environment that a user has registered."""

import pickle
import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym
import pytest
from agents.scripted_window import create_key_taps, script_window_fixture  # noqa: F401
from gym_ids import CLIFF_WALKING_ID

import irl_agents as irl
from irl_agents.cli.environments import create_environment
from irl_agents.evaluation.serialization import dump_by_value
from irl_agents.evaluation.trial import Trial
from irl_envs import from_gymnasium

pytestmark = pytest.mark.usefixtures("plotted_panels")
YARD_SOURCE = """
import gymnasium as gym
import numpy as np
from irl_envs import Axes, TabularEnv, TabularMDP, grid_moves, vectorised

class Yard(TabularEnv):
    "Cross the yard."

    def __init__(self, width=3):
        states = np.arange(2 * width)
        mdp = TabularMDP(
            grid_moves((2, width)),
            discount=0.9,
            initial=states == 0,
            allowed=np.tile([True, False, True, True], (states.size, 1)),
            state_names=Axes(row=2, column=width),
            action_names=["up", "left", "down", "right"],
        )
        super().__init__(mdp, states == states[-1])

gym.register("Yard-v0", Yard, vector_entry_point=vectorised(Yard), max_episode_steps=20)
"""


@pytest.fixture(autouse=True)
def unregister_env(command, monkeypatch):
    """Write yard.py, and yield a function that unregisters its environment, as in a new process."""

    def unregister_env():
        sys.modules.pop("yard", None)
        gym.registry.pop("Yard-v0", None)

    Path("yard.py").write_text(YARD_SOURCE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with mock.patch.object(sys, "path", list(sys.path)):
        yield unregister_env
    unregister_env()


def test_fit_records_environment_without_importing_it(command, unregister_env):
    trained = command.get_json("train yard:Yard-v0 --env-arg width=5 --discount 0.8 -o fit.npz")
    unregister_env()
    record = irl.Fit.load("fit.npz").model
    assert (record.world, record.world_options) == ("Yard-v0", {"width": 5})
    for line in ("evaluate fit.npz", "watch fit.npz --gif out.gif"):
        assert "MODULE:Yard-v0" in command.get_error(line)
    assert "yard" not in sys.modules
    evaluated = command.get_json("evaluate fit.npz yard:Yard-v0")
    assert (evaluated["states"], evaluated["discount"]) == (10, 0.8)
    assert evaluated["results"][0]["value"] == trained["results"][0]["value"] == pytest.approx(0.8**5 / 0.2)
    command.get_output("watch yard:Yard-v0 --fit fit.npz --gif out.gif --steps 2")


def test_custom_environment_is_listed_and_options_are_validated(command):
    (row,) = [row for row in command.get_json("envs yard") if row["id"] == "Yard-v0"]
    assert (row["about"], row["states"], row["options"]) == ("Cross the yard.", 6, {"width": 3})
    assert "no option 'size'; it has width" in command.get_error("train yard:Yard-v0 --env-arg size=3")
    assert "no module 'garden'" in command.get_error("train garden:Yard-v0")
    assert gym.make_vec("Yard-v0", num_envs=3, width=4).mdp.n_states == 8


def test_record_uses_custom_keys_and_ignores_masked_actions(command, script_window):
    script_window(create_key_taps("RIGHT LEFT j DOWN d"))
    command.get_output("record yard:Yard-v0 --key down=j -o expert.csv")
    assert irl.Demonstrations.read_csv("expert.csv").states.tolist() == [0, 1, 4, 5]
    assert "cannot be the key for down" in command.get_error("record yard:Yard-v0 --key down=x -o expert.csv")


def test_custom_environment_unpickles_without_its_module(unregister_env):
    payload = dump_by_value(Trial(model=create_environment("yard:Yard-v0", {}, None)))
    unregister_env()
    Path("yard.py").unlink()
    assert pickle.loads(payload).scorer.optimal == pytest.approx(0.9**3 / 0.1)


def test_fit_records_toy_text_environment_options(command):
    trained = command.get_json("train FrozenLake-v1 --env-arg is_slippery=false --discount 0.9 -o fit.npz")
    assert command.get_json("evaluate fit.npz")["results"][0]["value"] == trained["results"][0]["value"]


def test_fit_without_event_features_can_be_evaluated(command):
    cliff = from_gymnasium(gym.make(CLIFF_WALKING_ID), discount=0.9, arrival_features=True).mdp
    irl.Fit.from_weights("goal", cliff, [0] * 47 + [1]).save("old.npz")
    assert command.get_json(f"evaluate old.npz {CLIFF_WALKING_ID}")["features"] == 48
