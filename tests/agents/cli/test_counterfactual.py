"""Tests of ``irl counterfactual``, and of cross-validation in ``irl train``."""

from pathlib import Path

import pandas as pd
import pytest

import irl_agents as irl


def test_each_change_option_matches_python_api(command, table_options, plotted_panels):
    command.get_output(f"train {table_options} -o fit.npz")
    model = irl.model_from_tables(
        "dynamics.csv", discount=0.9, features="features.csv", demos=irl.Demonstrations.read_csv("log.csv")
    )
    fit = irl.Fit.load("fit.npz", model)
    pd.read_csv("features.csv", keep_default_na=False).eval("price = 2 * price").to_csv(
        "doubled.csv", index=False
    )
    pd.read_csv("dynamics.csv", keep_default_na=False).query("action == 'walk'").to_csv(
        "walk_only.csv", index=False
    )
    doubled_price_actions = irl.counterfactual(fit, scale={"price": 2}, draws=10).actions["after"].tolist()
    for change, expected in {
        "--scale price=2": doubled_price_actions,
        "--new-features doubled.csv": doubled_price_actions,
        "--new-transitions walk_only.csv": [0, 1],
    }.items():
        report = command.get_json(
            f"counterfactual fit.npz {table_options} {change} --draws 10 -o counterfactual.svg"
        )
        assert [row["after"] for row in report["tables"]["actions"]] == pytest.approx(expected)
    assert "[red]café $5$" in Path("counterfactual.svg").read_text()
    assert "Specify a change" in command.get_error(f"counterfactual fit.npz {table_options}")


def test_new_env_arg_changes_environment(command, plotted_panels):
    command.get_output("train TwoGoals-v0 --env-arg size=8 -o fit.npz")
    printed = command.get_output("counterfactual fit.npz --new-env-arg slip=0 --draws 4")
    assert "Visits in the long run, the 12 of 64" in printed
    assert "soft value (log-sum surplus)" in printed


def test_train_reports_folds_and_covariance_type(command, table_options, plotted_panels):
    report = command.get_json(f"train {table_options} --folds 4")
    assert (report["held_out"]["split"], report["held_out"]["decisions"]) == ("4 folds of episodes", 2000)
    difference = report["held_out"]["leads"]["uniform"]
    assert difference["bits"] == pytest.approx(1 + report["held_out"]["scores"]["max_causal_entropy"]["bits"])
    printed = command.get_output(f"train {table_options} --folds 4")
    assert (
        f"{difference['bits']:.3f} ±{difference['bits_ci95']:.3f}" in printed
        and "by episode, 40 clusters" in printed
    )
