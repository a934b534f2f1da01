"""Tests of ``irl envs`` and ``irl train``."""

import shlex
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest
from PIL import Image

import irl_agents as irl
from irl_agents.evaluation.registry import LEARNERS

SMALL_ENV = "TwoGoals-v0 --env-arg size=8"


def test_envs_lists_environments_and_options(command):
    envs = {env["id"]: env for env in command.get_json("envs")}
    assert [(name, env["states"]) for name, env in envs.items()] == [
        ("Gridworld-v0", 4096),
        ("TwoGoals-v0", 4096),
        ("Highway-v0", 729),
        ("Maze-v0", 88),
        ("Objectworld-v0", 256),
    ]
    assert envs["Highway-v0"]["options"] == {"discount": 0.9}
    assert "size=64, cell_size=8, slip=0.3" in command.get_output("envs")


def test_train_prints_table_and_saves_fit_and_figure(command):
    printed = command.get_output("train TwoGoals-v0")
    assert "Normalized return" in printed and "to 0.274 (optimal)" in printed
    env = gym.make("TwoGoals-v0")
    scorer = irl.Yardstick(env, env.unwrapped.true_reward)
    normalized_return = scorer.share(scorer.value(irl.Fit.load("runs/TwoGoals-v0-1.npz", env).policy))
    assert normalized_return > 0.95 and f"{normalized_return:.1%}" in printed
    with Image.open("runs/TwoGoals-v0-1.png") as image:
        assert image.width > 2 * image.height


@pytest.mark.parametrize(
    ("env_arguments", "optimum"),
    [
        ("Highway-v0", 7.743910),
        ("irl_envs:Gridworld-v0 --env-arg size=16 --env-arg cell_size=2 --discount 0.9", None),
        ("FrozenLake-v1 --discount 0.99", 0.542026),
        ("FrozenLake-v1 --discount 0.9 --env-arg is_slippery=False", 0.9**5),
    ],
)
def test_train_learns_each_environment_type(command, plotted_panels, env_arguments, optimum):
    report = command.get_json(f"train {env_arguments}")
    assert report["results"][0]["share"] > 0.85
    assert optimum is None or report["optimal_value"] == pytest.approx(optimum, abs=1e-6)
    assert all(Path(path).exists() for path in report["files"].values())


@pytest.mark.parametrize("learner", LEARNERS)
def test_each_learner_is_reproducible_with_seed(command, plotted_panels, learner):
    line = f"train {SMALL_ENV} -l {learner.replace('_', '-')} --episodes 5 --steps 100 --seed 3"
    first = command.get_json(line)
    second = command.get_json(line)
    assert first["results"][0]["value"] == second["results"][0]["value"]
    assert first["results"][0]["share"] > 0.6
    assert (first["episodes"], first["unlabeled"]) == (5, 20 if learner == "ssirl" else 0)


def test_max_iterations_and_learner_args_reach_learner(command, plotted_panels):
    row = command.get_json(f"train {SMALL_ENV} -l projection --max-iterations 2")["results"][0]
    assert (row["planner_calls"], row["converged"]) == (2, False)
    command.get_output(f"train {SMALL_ENV} --learner-arg l2=5 -o fit.npz")
    assert irl.Fit.load("fit.npz").l2.max() == 5


def test_unlabeled_file_and_label_column_are_equivalent(command, plotted_panels, demo_files):
    file_report = command.get_json(f"train {SMALL_ENV} --demos expert.csv --unlabeled unlabeled.csv")
    column_report = command.get_json(f"train {SMALL_ENV} --demos all.csv")
    assert (column_report["episodes"], column_report["unlabeled"]) == (2, 6)
    assert file_report["weights"] == column_report["weights"]
    pooled = pd.read_csv(file_report["files"]["pooled"]).groupby("performer")["pooled"].sum()
    assert pooled["to A"] > 0 and pooled["to B"] == 0
    assert "scirl does not use the unlabeled" in command.get_output(
        f"train {SMALL_ENV} --demos all.csv -l scirl"
    )
    assert (
        command.get_json(f"train {SMALL_ENV} --demos expert.csv --demos unlabeled.csv -l bc")["episodes"] == 8
    )


def test_train_on_tables_reports_weights_and_held_out_scores(command, plotted_panels, table_options):
    report = command.get_json(f"train {table_options}")
    for row, true_weight in zip(report["weights"], (-1, 1), strict=True):
        assert abs(row["weight"] - true_weight) < 3 * row["standard_error"] < 0.5
    scores = report["held_out"]["scores"]
    assert report["held_out"]["decisions"] == 400
    assert scores["max_causal_entropy"]["bits"] > scores["uniform"]["bits"] == -1
    assert scores["action_counts"]["bits"] > -1
    assert command.get_json(f"train {table_options} --holdout 0")["held_out"] is None


def test_labels_are_preserved_in_terminal_tables_and_figure(command, table_options):
    printed = command.get_output("train --demos log.csv --discount 0.9 -o fit.npz")
    command.get_output(
        "evaluate fit.npz --demos log.csv --transitions fit-estimated-transitions.csv -o fit.svg"
    )
    saved = pd.read_csv("fit-states.csv", dtype=str, keep_default_na=False)["state"].tolist()
    for label in ("NA", "007", "=SUM(A1)", "[red]café $5$"):
        assert f"\n{label} " in printed
        assert f">{label}</text>" in Path("fit.svg").read_text(encoding="utf-8")
        assert label.replace("=", "'=") in saved


def test_train_accepts_custom_column_names_and_split_column(command, plotted_panels, table_options):
    log = pd.read_csv("log.csv", dtype=str, keep_default_na=False).rename(columns={"state": "zone"})
    log.assign(year=(log["episode"].astype(int) < 3).map({True: 2021, False: 2020})).to_csv(
        "log.csv", index=False
    )
    report = command.get_json("train --demos log.csv --discount 0.9 --column state=zone --split-by year=2021")
    assert report["held_out"]["decisions"] == 150


def test_unseen_pairs_are_rejected_or_reported(command, plotted_panels):
    Path("log.csv").write_text("episode,step,state,action\n0,0,a,go\n0,1,b,back\n0,2,a,go\n0,3,b,\n")
    line = "train --demos log.csv --discount 0.9"
    assert "--unseen" in command.get_error(line)
    assert command.get_json(f"{line} --unseen stay -o fit.npz")["unseen_pairs"] == 2
    assert pd.read_csv("fit-unseen.csv").to_numpy().tolist() == [["a", "back"], ["b", "go"]]


def test_train_reads_mouse_data_without_preprocessing(command, plotted_panels, real_data):
    transitions, log = (
        shlex.quote(str(real_data / "mouse_maze" / name)) for name in ("transitions.csv", "trajectories.csv")
    )
    line = f"train --transitions {transitions} --demos {log} --discount 0.95"
    bits = {name: row["bits"] for name, row in command.get_json(line)["held_out"]["scores"].items()}
    assert bits == pytest.approx(
        {"max_causal_entropy": -1.890, "uniform": -2, "action_counts": -1.262}, abs=2e-3
    )
    assert command.get_json(f"{line} -l max-margin")["results"][0]["feature_distance"] < 0.02


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Name an environment"),
        ("Twogoals-v0", "Did you mean TwoGoals-v0?"),
        ("Pendulum-v1 --discount 0.9", "a tabular model requires a Discrete space"),
        ("FrozenLake-v1", "give one with --discount"),
        ("FrozenLake-v1 --discount 0.9 --env-arg map_name=9x9", "Cannot make FrozenLake-v1 with {'map_name'"),
        ("Highway-v0 --env-arg size=8", "Highway-v0 has no option 'size'"),
        ("Gridworld-v0 --env-arg size=80000", "the limit is"),
        (f"{SMALL_ENV} --env-arg slip", "--env-arg takes NAME=VALUE"),
        (f"{SMALL_ENV} --env-arg max_episode_steps=0", "max_episode_steps must be"),
        (f"{SMALL_ENV} --env-arg discount=0.5 --discount 0.6", "not both"),
        (f"{SMALL_ENV} -l deep", "Unknown learner 'deep'"),
        (f"{SMALL_ENV} --learner-arg callback=1", "takes no --learner-arg callback"),
        (f"{SMALL_ENV} -l max-margin --learner-arg seed=x", "max_margin cannot use {'seed': 'x'}"),
        (f"{SMALL_ENV} --demos missing.csv", "missing.csv"),
        (f"{SMALL_ENV} --demos empty.csv", "empty.csv"),
        (f"{SMALL_ENV} --demos out-of-range.csv", "out-of-range.csv, row 3: state 64 is out of range"),
        (f"{SMALL_ENV} --demos out-of-range.csv --episodes 3", "--episodes cannot be combined with --demos"),
        (f"{SMALL_ENV} --transitions bad-sum.csv", "either an environment or --transitions"),
        (f"{SMALL_ENV} --split-by split", "--split-by needs --demos"),
        ("--demos out-of-range.csv", "give --discount"),
        ("--demos out-of-range.csv --discount 0.9 --env-arg size=8", "--env-arg needs an environment"),
        (
            "--demos out-of-range.csv --discount 0.9 --transitions bad-sum.csv",
            "bad-sum.csv, row 2: the probabilities",
        ),
    ],
)
def test_train_reports_invalid_input_in_one_line(command, line, message):
    Path("empty.csv").write_text("episode,step,state,action\n")
    Path("out-of-range.csv").write_text("episode,step,state,action\n0,0,0,0\n0,1,64,\n")
    Path("bad-sum.csv").write_text("state,action,next_state,probability\n0,0,64,0.9\n")
    assert message in command.get_error(f"train {line} --json")
