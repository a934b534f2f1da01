import json
import shlex
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest

import irl_agents as irl
from irl_agents.cli import main
from irl_agents.evaluation import figures
from irl_agents.plots import mixture

STATE_LABELS = ["home", "NA", "007", "=SUM(A1)", "[red]café $5$"]


class CommandRunner:
    """Runs ``irl`` command lines in this process and captures their output."""

    def __init__(self, capture):
        self.capture = capture

    def run_command(self, line):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(line))
        return exit_info.value.code, *self.capture.readouterr()

    def get_output(self, line):
        code, out, err = self.run_command(line)
        assert code == 0, err
        return out

    def get_json(self, line):
        return json.loads(self.get_output(f"{line} --json"), parse_constant=pytest.fail)

    def get_error(self, line):
        """Return the one-line error of a command, which must fail without changing any file."""
        before = read_all_files()
        code, out, err = self.run_command(line)
        err = err.lstrip("\n")  # older releases of rich leave a line for a hidden progress bar
        assert (code, out) == (1, "") and err.startswith("Error: ") and err.count("\n") == 1, err
        assert read_all_files() == before
        return err


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Return a ``CommandRunner`` whose working directory is ``tmp_path``."""
    monkeypatch.chdir(tmp_path)
    return CommandRunner(capfd)


@pytest.fixture
def plotted_panels(monkeypatch):
    """Stub out plotting, which dominates the run time, and return the list of each figure's panels."""
    calls = []

    def record_panels(model, panels, histories, path, *args, **kwargs):
        calls.append(panels)
        Path(path).write_text(str(len(calls)))

    for module in (figures, mixture):
        monkeypatch.setattr(module, "plot_panels", record_panels)
    return calls


@pytest.fixture
def demo_files(command):
    """Write TwoGoals-v0 episodes: expert.csv, unlabeled.csv (3 to A, 3 to B), and both in all.csv."""

    def simulate_episodes(performer, episodes, seed):
        env = gym.make("TwoGoals-v0", size=8, performer=performer)
        policy = irl.solve(env, env.unwrapped.true_reward).policy
        return irl.rollout(env, policy, episodes=episodes, steps=60, seed=seed, performer=performer)

    expert = simulate_episodes("to A", 2, 0)
    unlabeled = simulate_episodes("to A", 3, 1) + simulate_episodes("to B", 3, 2)
    expert.to_csv("expert.csv")
    unlabeled.to_csv("unlabeled.csv")
    combined = (expert + unlabeled).to_dataframe()
    combined.assign(labelled=combined["episode"] < 2).to_csv("all.csv", index=False)


@pytest.fixture
def table_options(command):
    """Write a ring of five states and episodes with weights (-1, 1), and return the options to load them."""
    rows = [
        (state, action, STATE_LABELS[(index + stride) % 5], probability)
        for index, state in enumerate(STATE_LABELS)
        for action, length in (("walk", 1), ("bus", 2))
        for stride, probability in ((length, 0.8), (0, 0.2))
    ]
    pd.DataFrame(rows, columns=["state", "action", "next_state", "probability"]).to_csv(
        "dynamics.csv", index=False
    )
    features = {"state": STATE_LABELS, "price": [0, 2, 1, 0, 1], "shade": [1, 0, 0, 0, 1]}
    pd.DataFrame(features).to_csv("features.csv", index=False)
    mdp = irl.model_from_tables("dynamics.csv", discount=0.9, features="features.csv")
    policy = irl.soft_solve(mdp, mdp.reward([-1, 1])).policy
    irl.rollout(mdp, policy, episodes=40, steps=50, seed=0).to_csv("log.csv")
    return "--transitions dynamics.csv --features features.csv --demos log.csv --discount 0.9"
