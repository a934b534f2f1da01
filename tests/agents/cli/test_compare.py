"""Tests of ``irl compare``."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from irl_agents.evaluation.registry import LEARNERS
from irl_agents.evaluation.trial import Trial

pytestmark = pytest.mark.usefixtures("plotted_panels")
SMALL_ENV = "TwoGoals-v0 --env-arg size=8"


@pytest.fixture
def recorded_runs(monkeypatch):
    """Return a list that receives the learner name and seed of each run in this process."""
    calls = []
    run_learner = Trial.run_learner

    def record_run(trial, learner, demos, unlabeled, seed):
        calls.append((learner.name, seed))
        return run_learner(trial, learner, demos, unlabeled, seed)

    monkeypatch.setattr(Trial, "run_learner", record_run)
    return calls


def test_compare_uses_same_demonstrations_as_train(command, plotted_panels):
    rows = {row["learner"]: row for row in command.get_json(f"compare {SMALL_ENV} --seed 4")["results"]}
    assert list(rows) == [LEARNERS[0], f"{LEARNERS[0]} + unlabeled", *LEARNERS[1:]]
    assert [panel.title.splitlines()[0].removeprefix("Learned by ") for panel in plotted_panels[0]] == list(
        rows
    )
    assert (
        "its reward's optimal policy: " in plotted_panels[0][0].title
        and "its nearest policy: " in plotted_panels[0][2].title
    )
    for name, unlabeled_count in {
        "max_causal_entropy": 0,
        "max_causal_entropy + unlabeled": 20,
        "ssirl": 20,
        "scirl": 0,
    }.items():
        train_report = command.get_json(
            f"train {SMALL_ENV} --seed 4 -l {name.split()[0]} --unlabeled-episodes {unlabeled_count}"
        )
        assert (rows[name]["value"], rows[name]["unlabeled"]) == (
            train_report["results"][0]["value"],
            unlabeled_count,
        )


CUSTOM_LEARNER_SOURCE = """
import irl_agents as irl
from custom_helper import SIGN

def fit_visits(model, demos):
    counts = demos.count_pairs(*irl.as_mdp(model).allowed.shape)
    return irl.Fit.from_reward("visits", model, SIGN * counts.sum(axis=1))
"""


def test_local_learner_runs_on_workers_and_reruns_after_edit(command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("custom.py").write_text(CUSTOM_LEARNER_SOURCE)
    normalized_returns = []
    for sign in (1, -1):
        Path("custom_helper.py").write_text(f"SIGN = {sign}")
        importlib.invalidate_caches()
        (row,) = command.get_json(
            f"compare {SMALL_ENV} -l custom:fit_visits --seeds 2 --workers 2 -o custom.png"
        )["results"]
        normalized_returns.append(row["share"])
        assert (
            command.get_json(f"train {SMALL_ENV} -l custom:fit_visits")["results"][0]["learner"]
            == row["learner"]
            == "fit_visits"
        )
        assert "no function 'other'" in command.get_error(f"train {SMALL_ENV} -l custom:other")
        del sys.modules["custom"], sys.modules["custom_helper"]
    assert normalized_returns[0] > 0.9 and normalized_returns[1] < 0.1
    assert "No module named 'absent'" in command.get_error(f"train {SMALL_ENV} -l absent:fit_visits")


def test_transfer_scores_rewards_in_changed_environments(command):
    line = f"compare {SMALL_ENV} -l scirl -l bc --transfer slip=0.3 --transfer size=16"
    scirl, cloning = command.get_json(line)["results"]
    assert scirl["share in slip=0.3"] == scirl["share"] and scirl["share in size=16"] > 0.8
    assert cloning["share in slip=0.3"] == cloning["share"] and "share in size=16" not in cloning
    assert "Normalized return in size=16" in command.get_output(line)


def test_compare_averages_over_seeds_for_each_sample_size(command):
    line = f"compare {SMALL_ENV} -l bc --episodes 4 --episodes 1 --steps 10 --seeds 5 --workers 1 -o all.png"
    report = command.get_json(line)
    assert [row["episodes"] for row in report["results"]] == [1, 4]
    for row in report["results"]:
        normalized_returns = [run["share"] for run in report["runs"] if run["episodes"] == row["episodes"]]
        assert row["share"] == pytest.approx(np.mean(normalized_returns))
        assert row["share_ci95"] == pytest.approx(stats.t.ppf(0.975, 4) * stats.sem(normalized_returns))
    assert f"{row['share']:.1%} ±{row['share_ci95']:.1%}" in command.get_output(line)


def test_results_do_not_depend_on_worker_count(command):
    line = f"compare {SMALL_ENV} -l maxent -l max-margin --seeds 2 --workers"
    serial, parallel = (
        [run | {"seconds": 0} for run in command.get_json(f"{line} {n}")["runs"]] for n in (1, 2)
    )
    assert serial == parallel


def test_same_output_path_resumes_and_extends_runs(command, recorded_runs):
    line = f"compare {SMALL_ENV} -l bc --workers 1 -o all.png"
    first = command.get_json(f"{line} --seeds 2")
    assert command.get_json(f"{line} --seeds 2") == first
    command.get_json(f"{line} --seeds 3 -l scirl")
    assert recorded_runs == [(name, seed) for name in ("behavior_cloning", "scirl") for seed in range(3)]


@pytest.mark.parametrize(
    "change",
    [
        "--env-arg slip=0.1",
        "--discount 0.9",
        "--steps 5",
        "--episodes 3",
        "--unlabeled-episodes 0",
        "--holdout 0.5",
        "--max-iterations 2",
    ],
)
def test_runs_with_other_settings_are_not_reused(command, recorded_runs, change):
    command.get_output(f"compare {SMALL_ENV} -l bc -o all.png")
    command.get_output(f"compare {SMALL_ENV} -l bc -o all.png {change}")
    assert len(recorded_runs) == 2


def test_runs_on_changed_file_of_same_name_are_not_reused(command, recorded_runs, demo_files):
    line = f"compare {SMALL_ENV} -l bc --demos expert.csv -o all.png"
    first = command.get_json(line)["results"][0]["value"]
    unlabeled_rows = pd.read_csv("unlabeled.csv", dtype=str)
    unlabeled_rows[unlabeled_rows["episode"].isin(["4", "5"])].to_csv("expert.csv", index=False)
    assert command.get_json(line)["results"][0]["value"] < first and len(recorded_runs) == 2


def test_learners_that_need_actions_are_skipped_with_reason(command, demo_files):
    pd.read_csv("expert.csv").drop(columns="action").to_csv("states.csv", index=False)
    report = command.get_json(f"compare {SMALL_ENV} --demos states.csv")
    assert [row["learner"] for row in report["results"]] == ["max_margin", "projection"]
    assert sum("needs actions" in note for note in report["notes"]) == 3
    code, _, error = command.run_command(f"compare {SMALL_ENV} --demos states.csv -l scirl")
    assert code == 1 and "states.csv, row 2" in error


def test_impossible_split_raises_before_sweep(command):
    assert "at least two" in command.get_error(f"compare {SMALL_ENV} --episodes 1 --episodes 9 --holdout 0.5")


def test_model_from_tables_is_scored_with_both_baselines(command, table_options):
    rows = {row["learner"]: row for row in command.get_json(f"compare {table_options}")["results"]}
    assert "ssirl" not in rows and list(rows)[-2:] == ["uniform", "action_counts"]
    assert rows["max_causal_entropy"]["held_out_bits"] > rows["uniform"]["held_out_bits"] == -1
    assert Path("runs/log-compare-1.jsonl").exists()


def test_narrow_terminal_does_not_wrap_learner_names(command, table_options, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    printed = command.get_output(f"compare {table_options} -l maxent -l max-margin --seeds 2 --workers 1")
    assert "max_causal_entropy" in printed and "its nearest policy" in printed
