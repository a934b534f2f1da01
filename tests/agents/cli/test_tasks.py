from pathlib import Path

import pandas as pd
import pytest

LINKS = "state,next_state,km\no,=a,1\no,b,2\n=a,near,1\nb,near,1\n=a,far,4\nb,far,4\n"
ROUTE_OPTIONS = "--links links.csv --demos trips.csv"


@pytest.fixture
def route_files(command):
    trips = [["o", via, end] for end in ("near", "near", "far") for via in ("=a", "=a", "=a", "b")]
    rows = [(trip, step, state) for trip, states in enumerate(trips) for step, state in enumerate(states)]
    pd.DataFrame(rows, columns=["episode", "step", "state"]).to_csv("trips.csv", index=False)
    Path("links.csv").write_text(LINKS)
    Path("demand.csv").write_text("origin,destination,trips\no,far,100\n")


def test_all_commands_accept_route_network(command, route_files, plotted_panels):
    report = command.get_json(
        f"train {ROUTE_OPTIONS} --demand demand.csv --learner-arg l2=0 --holdout-by task -o fit.npz"
    )
    assert (
        report["weights"][0]["weight"] == pytest.approx(-1.098612)
        and report["held_out"]["split"] == "1 of 2 tasks"
    )
    flows = pd.read_csv(report["files"]["flows"]).set_index(["state", "next_state"])["flow"]
    assert flows["o", "'=a"] == pytest.approx(75)
    assert "5 states, 6 links, 2 destinations" in command.get_output(f"evaluate fit.npz {ROUTE_OPTIONS}")
    counterfactual_report = command.get_json(
        f"counterfactual fit.npz {ROUTE_OPTIONS} --demand demand.csv --close 'o>b' --draws 2"
    )
    assert {row["name"]: row["after"] for row in counterfactual_report["tables"]["actions"]}[
        "=a > far"
    ] == pytest.approx(100)
    assert "max_margin" in command.get_output(f"compare {ROUTE_OPTIONS} -l mce -l max-margin")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"{ROUTE_OPTIONS} --discount 0.9", "--discount cannot be combined with --links"),
        (f"{ROUTE_OPTIONS} --features links.csv", "--features cannot be combined with --links"),
        (f"{ROUTE_OPTIONS} --memory", "use road segments as its states"),
        (f"{ROUTE_OPTIONS} --nodes links.csv", "needs the columns x and y"),
        ("--demos trips.csv --discount 0.9 --demand demand.csv", "--demand needs --links"),
    ],
)
def test_options_incompatible_with_routes_are_rejected(command, route_files, options, message):
    assert message in command.get_error(f"train {options}")


def test_tasks_accept_horizon_and_memory(command, plotted_panels):
    transitions = [(maze, state, action, action) for maze in "AB" for state in "xy" for action in "xy"]
    pd.DataFrame(transitions, columns=["maze", "state", "action", "next_state"]).to_csv(
        "dynamics.csv", index=False
    )
    Path("food.csv").write_text("maze,state,food\nA,x,1\nA,y,0\nB,x,0\nB,y,1\n")
    paths_by_maze = {"A": ["xxxx", "yxxy", "xxyx"], "B": ["xyyy", "yyyx", "yxyy"]}
    rows = [
        (maze, episode, step, path[step], path[step + 1])
        for maze in paths_by_maze
        for episode, path in enumerate(paths_by_maze[maze])
        for step in range(3)
    ]
    pd.DataFrame(rows, columns=["maze", "episode", "step", "state", "action"]).to_csv("log.csv", index=False)
    tables = (
        "--demos log.csv --transitions dynamics.csv --features food.csv "
        "--column task=maze --horizon 3 --memory"
    )
    report = command.get_json(f"train {tables} --discount 1 -o fit.npz")
    assert report["tasks"] == 2 and [row["feature"] for row in report["weights"]] == [
        "food",
        "turn_back",
        "repeat",
    ]
    assert report["weights"][0]["weight"] > 0
    assert "2 tasks" in command.get_output(f"evaluate fit.npz {tables}")
    assert "Value" in command.get_output(f"counterfactual fit.npz {tables} --new-features food.csv --draws 2")
