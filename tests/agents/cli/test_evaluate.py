"""Tests of ``irl evaluate``."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("plotted_panels")
SMALL_ENV = "TwoGoals-v0 --env-arg size=8"


@pytest.mark.parametrize(
    ("train_arguments", "evaluate_arguments"),
    [
        (f"{SMALL_ENV} -l max-margin", ""),
        (f"{SMALL_ENV} --discount 0.9 -l bc", "TwoGoals-v0"),
        ("FrozenLake-v1 --discount 0.95", "FrozenLake-v1"),
    ],
)
def test_saved_fit_reproduces_training_score_with_stored_options(
    command, train_arguments, evaluate_arguments
):
    trained = command.get_json(f"train {train_arguments} -o fit.npz")["results"][0]
    evaluated = command.get_json(f"evaluate fit.npz {evaluate_arguments}")["results"][0]
    assert evaluated["value"] == pytest.approx(trained["value"], rel=1e-9)


def test_different_environment_requires_transfer(command):
    command.get_output(f"train {SMALL_ENV} -o fit.npz")
    assert "--transfer" in command.get_error("evaluate fit.npz --env-arg slip=0.1")
    report = command.get_json("evaluate fit.npz --env-arg cell_size=2 --transfer")
    assert report["states"] == 256 and report["results"][0]["share"] > 0.8
    assert "64 features" in command.get_error("evaluate fit.npz Highway-v0 --transfer")


def test_evaluate_scores_new_episodes_with_both_baselines(command, demo_files):
    command.get_output(f"train {SMALL_ENV} --demos expert.csv -o fit.npz")
    held_out = command.get_json("evaluate fit.npz --demos unlabeled.csv --train-demos expert.csv")["held_out"]
    assert held_out["decisions"] == 360
    assert list(held_out["scores"]) == ["max_causal_entropy", "uniform", "action_counts"]
    assert "Give --train-demos" in command.get_output("evaluate fit.npz --demos unlabeled.csv")


def test_estimated_dynamics_come_from_training_episodes(command, table_options):
    command.get_output("train --demos log.csv --discount 0.9 -o fit.npz")
    lines = Path("log.csv").read_bytes().splitlines(keepends=True)
    Path("new.csv").write_bytes(b"".join(lines[:11]))
    assert (
        command.get_json("evaluate fit.npz --demos new.csv --train-demos log.csv")["held_out"]["decisions"]
        == 10
    )


def test_weights_transfer_to_other_tables(command, table_options):
    trained = command.get_json(f"train {table_options} -o fit.npz")["results"][0]
    assert (
        command.get_json(f"evaluate fit.npz {table_options}")["results"][0]["agreement"]
        == trained["agreement"]
    )
    Path("features.csv").write_bytes(
        Path("features.csv").read_bytes().replace(b"price,shade", b"shade,price")
    )
    assert "does not match" in command.get_error(f"evaluate fit.npz {table_options}")
    assert (
        command.get_json(f"evaluate fit.npz {table_options} --transfer")["results"][0]["agreement"]
        < trained["agreement"]
    )
    assert "records no environment" in command.get_error("evaluate fit.npz")
    assert "log.csv is not a valid" in command.get_error("evaluate log.csv")
