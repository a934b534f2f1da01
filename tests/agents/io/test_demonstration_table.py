from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from irl_agents import Demonstrations

SAMPLE_PATH = Path(__file__).parent / "samples" / "demonstrations.csv"


@pytest.fixture
def log_reader(tmp_path):
    def read_log(text, **columns):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return Demonstrations.read_csv(tmp_path / "log.csv", columns=columns)

    return read_log


def test_sample_file_loads_and_round_trips_unchanged(tmp_path):
    demos = Demonstrations.read_csv(SAMPLE_PATH)
    assert [demos.state_labels[state] for state in demos.states] == [
        "home",
        "007",
        "駅",
        "home",
        "hall, east",
    ]
    assert (demos.action_labels, demos.actions.tolist()) == (("ride", "walk"), [1, 0, -1, 0, 1])
    assert (demos.names.tolist(), demos.performers.tolist()) == (["1", "2"], ["Zoë", "=Bo"])
    assert demos.labelled.tolist() == demos.terminated.tolist() == [True, False]
    assert demos.splits.tolist() == ["train"] * 3 + ["test"] * 2
    demos.to_csv(tmp_path / "copy.csv")
    assert (tmp_path / "copy.csv").read_text("utf-8") == SAMPLE_PATH.read_text("utf-8")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,0,1,1\n0,1,1,1\n0,1,2,1", "row 4: episode 0 repeats step 1 of row 3"),
        ("0,0,1,1\n\n0,2,1,1", "row 4: episode 0 is missing step 1"),
        ("0,0.000,1,1\n0,2.000,1,1", "row 3: episode 0 is missing step 1"),
        ("0,999,1,1\n0,1.000,1,1", "row 3: '1.000' in column step must be an integer without a separator"),
        ("0,0,1,1\n0,²,1,1", "row 3: '²' in column step is not a finite number"),
        ("0,0,1,1\n,1,1,1", "row 3: the episode cell is empty"),
        ("0,0,1,1\n0,1", "row 3: the state cell is empty"),
        ("x,0,1,1\n0,1,1,1", "row 2: episode 'x' has only this row, and all others are numbered"),
        ("n/a,0,1,1\n0,1,1,1", "row 2: 'n/a' in column episode is a missing value"),
        ("0,0,1,1\n0,1,NA,1", "row 3: 'NA' in column state is a missing value"),
        ("0,0,1,NA\n0,1,1,1", "row 2: episode 0 has no action here"),
        ("0,0,a,go\n0,1,b,NA\n0,2,a,NA\n1,0,a,NA", "row 3: episode 0 has no action here"),
        ("0,0,1,\n0,1,1,1", "row 2: episode 0 has no action here; only its last row may lack one"),
        ("0,0,1,1,Ann\n0,1,1,1,Bo", "row 2: episode 0 has more than one value of performer"),
        ("0,0,1,1,,yes\n0,1,1,1,,no", "row 3: episode 0 has more than one value of labelled"),
        ("0,0,1,1,,maybe", "row 2: 'maybe' in column labelled is neither true nor false"),
        ("0,0,1,1,,,1\n0,1,1,1,,,0", "row 2: episode 0 is marked terminated here but continues"),
    ],
)
def test_read_csv_reports_row_of_invalid_cell(log_reader, rows, message):
    with pytest.raises(ValueError, match=f"log.csv, {message}"):
        log_reader(f"episode,step,state,action,performer,labelled,terminated\n{rows}\n")


@pytest.mark.parametrize("flags", [("", "", "TRUE"), ("0", "1.0", "0"), ("yes", "yes", "yes")])
def test_terminated_flag_is_accepted_on_last_state_last_action_or_all_rows(log_reader, flags):
    demos = log_reader(
        "episode,step,state,action,terminated\n0,0,0,1,{}\n0,1,1,1,{}\n0,2,2,,{}".format(*flags)
    )
    assert demos.terminated.tolist() == [True]


def test_episode_attributes_are_read_from_any_one_row(log_reader):
    demos = log_reader("episode,step,state,performer,Labeled\n0,0,0,007,y\n0,1,1,,\n1,0,1,,")
    assert (demos.performers.tolist(), demos.labelled.tolist()) == (["007", ""], [True, False])


@pytest.mark.parametrize("marker", ["NA", "nan", "<NA>", "NULL"])
def test_na_marker_is_missing_where_it_cannot_be_a_label(log_reader, marker):
    text = "episode,step,state,action,performer,terminated\n0,0,NA,go,Al,?\n0,1,b,?,?,TRUE\n1,0,b,?,?,?"
    assert log_reader(text.replace("?", marker)) == Demonstrations.from_arrays(
        [["NA", "b"], ["b"]], [["go"], []], performers=["Al", ""], terminated=[True, False]
    )


def test_na_marker_is_label_where_a_value_is_required(log_reader):
    demos = log_reader("episode,step,state,action,performer\n0,0,a,NA,NA\n0,1,b,EU,NA\n1,0,b,NA,Al")
    assert demos == Demonstrations.from_arrays(
        [["a", "b"], ["b"]], [["NA", "EU"], ["NA"]], performers=["NA", "Al"]
    )


def test_label_equal_to_na_marker_round_trips(tmp_path):
    demos = Demonstrations.from_arrays([["1", "NA"]], [["'NA", "NA"]], performers="null")
    demos.to_csv(tmp_path / "log.csv")
    assert Demonstrations.read_csv(tmp_path / "log.csv") == demos


@pytest.mark.parametrize(
    "steps",
    [
        ("0.5", "9,75", "10"),
        ("0", "1.250", "2.500"),
        ("2026-05-04", "2026-05-11", "2027-01-01"),
        ("2026-05-04T09:00+02:00", "2026-05-04T08:00Z", "2026-05-04 08:00:00.001+00:00"),
        ("30.04.2026 9:00", "30.04.2026 10:00", "01.05.2026 8:00"),
        ("4/30/26 11:00 AM", "4/30/26 1:00 PM", "5/1/26 8:00 AM"),
        ("1/2/2026", "1/3/2026", "1/4/2026"),
        ("30 Apr 2026", "1 May 2026", "2 Aug 2026"),
        ("9:59", "10:00:30", "10:00:30.5"),
        ("11:30 AM", "12:15 PM", "1:00 PM"),
        ("0 days 09:00:00", "2 days", "10 days 00:00:00"),
    ],
)
def test_read_csv_sorts_rows_by_time(log_reader, steps):
    rows = "".join(f"0;{steps[state]};{state}\n" for state in (2, 0, 1))
    assert log_reader(f"episode;step;state\n{rows}").states.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (("01/02/2026", "02/01/2026"), "the day or the month may come first"),
        (("23:50", "00:10"), "may run past midnight"),
        (("2026-05-04", "2026-05-04 00:00"), "row 3: episode 0 repeats step 2026-05-04 00:00 of row 2"),
        (("2026-05-04", "soon"), "row 3: 'soon' in column step is not a number, a date or a time"),
        (("2026-05-04", "8:00"), "row 3: '8:00' in column step is not"),
        (("1700000000", "1700000420"), "missing step 1700000001.* if the steps are times.*'step': None"),
    ],
)
def test_read_csv_rejects_ambiguous_or_invalid_times(log_reader, steps, message):
    with pytest.raises(ValueError, match=message):
        log_reader("episode,step,state\n0,{},0\n0,{},1".format(*steps))


def test_numpy_integer_tuples_get_labels_of_python_tuples(tmp_path):
    cells = [tuple(cell) for cell in np.array([[0, 1], [1, 1]])]
    frame = pd.DataFrame({"episode": 0, "step": [0, 1], "state": cells, "info": [{}, [np.ones(2)]]})
    frame.to_csv(tmp_path / "log.csv")
    frame.drop(columns="info").to_parquet(tmp_path / "log.parquet")
    for demos in (
        Demonstrations.from_dataframe(frame),
        Demonstrations.from_arrays([cells]),
        *map(Demonstrations.read_csv, tmp_path.iterdir()),
    ):
        assert demos.state_labels == ("(0, 1)", "(1, 1)")


def test_read_csv_accepts_any_first_step_and_sorts_episodes_naturally(log_reader):
    demos = log_reader("episode,step,state\nrun 10,01,5\nrun 2,2001,4\nrun 2,2000,3\nrun 10,02,6")
    assert (demos.names.tolist(), demos.states.tolist()) == (["run 2", "run 10"], [3, 4, 5, 6])


def test_column_mapping_overrides_standard_names(log_reader):
    demos = log_reader(
        "state,step,zone,Mode\nWI,0,a,go\nWI,1,b,", episode="state", state="zone", action="mode"
    )
    assert demos == Demonstrations.from_arrays([["a", "b"]], [["go"]])


def test_column_mapping_accepts_one_column_for_two_roles(log_reader):
    demos = log_reader("mouse,step,state\nB1,0,0\nB2,0,1", episode="mouse", performer="mouse")
    assert demos.performers.tolist() == ["B1", "B2"]


def test_read_csv_keeps_file_order_without_step_or_episode_column(log_reader):
    text = "episode,state\n1,5\n0,3\n1,4"
    assert log_reader(text, step=None) == Demonstrations.from_arrays([[3], [5, 4]])
    assert log_reader(text, step=None, episode=None) == Demonstrations.from_arrays([[5, 3, 4]])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"state": "zome"}, "has no column zome"),
        ({"action": "mode"}, "has no column mode"),
        ({"zone": "state"}, "columns has the unknown role 'zone'"),
        ({"state": None}, "is None, but the state column is required"),
    ],
)
def test_read_csv_rejects_invalid_column_mapping(log_reader, columns, message):
    with pytest.raises(ValueError, match=message):
        log_reader("episode,step,state,zone,action\n0,0,WI,a,go", **columns)


@pytest.mark.parametrize("label", ["NA", "'NA", "#N/A", "a\r\nb", " a", "1.0"])
def test_reserved_labels_round_trip_in_every_column(label, tmp_path):
    names = [label, "5"]
    demos = Demonstrations.from_arrays([names, names], [names, names], performers=names, tasks=names)
    demos.to_csv(tmp_path / "log.csv")
    assert Demonstrations.read_csv(tmp_path / "log.csv") == demos
    assert Demonstrations.from_dataframe(demos.to_dataframe()) == demos


def test_single_row_episode_with_a_text_name_round_trips():
    frame = pd.DataFrame({"episode": ["1", "2", "x", "x"], "step": [0, 0, 0, 1], "state": 0})
    demos = Demonstrations.from_dataframe(frame)
    demos = demos.where(demos.steps == 0)
    assert Demonstrations.from_dataframe(demos.to_dataframe()) == demos
