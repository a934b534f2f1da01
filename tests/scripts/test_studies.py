"""Each study script runs from the command line and writes its output files."""

import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import irl_agents as irl

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def run_script(tmp_path, monkeypatch, capsys):
    """Run a script as ``__main__`` in this process, which has already loaded the libraries."""
    monkeypatch.chdir(tmp_path)

    def run_command(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(SCRIPTS / f"{name}.py", run_name="__main__")
        return capsys.readouterr().out

    return run_command


def test_reproduce_scirl_ranks_scirl_above_baselines(run_script):
    stdout = run_script("reproduce_scirl", "--quick", "--workers", "1")
    means = pd.read_csv("runs/scirl/figure-1.csv").query("transitions == 400").mean()
    assert means["SCIRL, default"] > 7 > means["classifier"] > means["random reward"]
    assert "expert 7.744" in stdout
    assert Image.open("runs/scirl/scirl.png").width > 500


def test_reproduce_ssirl_writes_gains_and_figure(run_script):
    stdout = run_script("reproduce_ssirl", "--quick", "--workers", "1")
    table = pd.read_csv("runs/ssirl/by-unlabeled.csv")
    assert set(table["setting"]) == {"gridworld", "to B", "reverse"}
    assert table["default gain"].to_numpy() == pytest.approx(table["default"] - table["max-margin"])
    assert "Figure 4.3" in stdout
    assert Image.open("runs/ssirl/ssirl.png").width > 500


def test_score_learners_reports_regret_and_pooled_episodes(run_script):
    run_script("score_learners", "--quick", "--workers", "1")
    regret = pd.read_csv("runs/learners/labelled.csv").mean(numeric_only=True)
    assert 0 <= regret["max_causal_entropy"] < regret["behavior_cloning"]
    assert (pd.read_csv("runs/learners/with-experts.csv")["experts pooled"] > 20).all()


def test_train_two_goals_saves_fit_and_plot(run_script):
    assert "the optimal value is 0.2740" in run_script("train_two_goals")
    assert irl.Fit.load("two-goals.npz").converged
    assert Path("two-goals.png").exists()


def test_score_benchmark_suite_reports_normalized_returns(run_script):
    assert "the worst family" in run_script("score_benchmark_suite", "--quick", "--workers", "1")
    assert pd.read_csv("runs/gauntlet/usual.csv")["max_causal_entropy"].min() > 0.95


def test_score_intervals_reports_coverage(run_script):
    assert "| estimated dynamics |" in run_script("score_intervals", "--quick", "--workers", "1")
    assert pd.read_csv("runs/intervals/coverage.csv")["robust"].mean() > 70


def test_score_nonlinear_reports_gain_over_linear_reward(run_script):
    run_script("score_nonlinear", "--quick", "--workers", "1")
    assert pd.read_csv("runs/nonlinear/shares.csv")["difference"].mean() > 0.05


def test_score_mixtures_recovers_components_and_segmentation(run_script):
    assert "times a plain fit" in run_script("score_mixtures", "--quick", "--workers", "1")
    assert pd.read_csv("runs/mixtures/kinds.csv")["Rand index"].min() > 0.9
    assert pd.read_csv("runs/mixtures/segmentation.csv")["accuracy loss"].max() < 3


def test_score_shaping_runs_on_worker_processes(tmp_path):
    command = [sys.executable, SCRIPTS / "score_shaping.py", "--quick", "--workers", "2"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=200)
    returns = pd.read_csv(tmp_path / "runs/shaping/returns.csv")
    assert (returns["default"] == returns["optimal"]).all()
