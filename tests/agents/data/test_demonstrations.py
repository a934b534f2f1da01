import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irl_agents import Demonstrations

EDGE_CASE_LABELS = [
    "NA",
    "nan",
    "007",
    "7",
    "-1",
    "3,0",
    "=1+1",
    "'=x",
    "-a",
    'say "hi"',
    "a;b",
    "a\nb",
    "東京",
    "بيت",
]


@st.composite
def demonstration_sets(draw):
    """Draw episodes with integer or text labels, with and without actions and final states."""
    states, actions = (
        draw(st.sampled_from([st.integers(0, 20), st.sampled_from(EDGE_CASE_LABELS)])) for _ in range(2)
    )
    state_sequences = draw(st.lists(st.lists(states, min_size=1, max_size=4), min_size=1, max_size=12))
    action_counts = [draw(st.sampled_from([0, len(path) - 1, len(path)])) for path in state_sequences]

    def draw_per_episode(values):
        return [draw(values) for _ in state_sequences]

    return Demonstrations.from_arrays(
        state_sequences,
        [draw(st.lists(actions, min_size=count, max_size=count)) for count in action_counts],
        performers=draw_per_episode(st.sampled_from(["", *EDGE_CASE_LABELS])),
        labelled=draw_per_episode(st.booleans()),
        terminated=draw_per_episode(st.booleans()),
    )


def test_from_arrays_counts_every_action_with_or_without_final_state():
    demos = Demonstrations.from_arrays([[0, 1, 2], [2, 1]], [[1, 0], [1, 1]])
    assert (len(demos), demos.n_decisions) == (2, 4)
    assert demos.count_pairs(3, 2).tolist() == [[0, 1], [1, 1], [0, 1]]
    assert [array.tolist() for array in demos.episode(0)] == [[0, 1, 2], [1, 0]]
    assert [array.tolist() for array in demos.episode(-1)] == [[2, 1], [1, 1]]
    assert demos.steps.tolist() == [0, 1, 2, 0, 1]
    assert demos.transition_rows.tolist() == [0, 1, 3]


def test_from_arrays_accepts_float_matrix_of_states_without_actions():
    demos = Demonstrations.from_arrays(np.array([[0.0, 1.0], [3.0, 2.0]]))
    assert (demos.states.tolist(), demos.n_decisions) == ([0, 1, 3, 2], 0)


def test_from_arrays_encodes_text_labels_in_natural_order():
    demos = Demonstrations.from_arrays([["zone 10", "zone 2"], [7]], [["go"], []])
    assert demos.state_labels == ("7", "zone 2", "zone 10")
    assert demos.states.tolist() == [2, 1, 0]
    assert demos.actions.tolist() == [0, -1, -1]


@pytest.mark.parametrize(
    ("states", "actions", "message"),
    [
        ([0, 1, 2], None, r"states\[0\] has shape \(\); expected one flat sequence per episode"),
        ([[0, 1]], [[0], [1]], "states has 1 episodes, but actions has 2"),
        ([[0], [0, 1, 2]], [[0], [1]], "Episode 1 has 3 states and 1 actions"),
        ([[]], None, "Episode 0 has 0 states"),
        ([[0], [1, 1.5]], None, r"states\[1\]\[1\] is 1.5"),
        ([[0], [0, 1]], [[], [-1]], r"actions\[1\]\[0\] is -1"),
        ([[0, np.nan]], None, r"states\[0\]\[1\] is nan"),
        ([["a", "b"]], [["go", np.nan]], r"actions\[0\]\[1\] is nan"),
        ([["a"], [1, np.nan]], None, r"states\[1\]\[1\] is nan"),
        ([["a", None]], None, r"states\[0\]\[1\] is None"),
        ([["a", pd.NA]], None, r"states\[0\]\[1\] is <NA>"),
        ([["a", " "]], None, r"states\[0\]\[1\] is ' '"),
    ],
)
def test_from_arrays_reports_index_of_invalid_input(states, actions, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations.from_arrays(states, actions)


def test_from_arrays_requires_scalar_or_per_episode_attributes():
    assert Demonstrations.from_arrays([[0], [1]], performers=[7, 8]).performers.tolist() == ["7", "8"]
    with pytest.raises(ValueError, match=r"labelled has shape \(3,\); expected a scalar or shape \(2,\)"):
        Demonstrations.from_arrays([[0], [1]], labelled=[True] * 3)


def test_concatenation_matches_labels_not_codes():
    combined = Demonstrations.from_arrays([["b", "c"]], [["go"]]) + Demonstrations.from_arrays(
        [["a", "b"]], [[3]]
    )
    assert combined == Demonstrations.from_arrays([["b", "c"], ["a", "b"]], [["go"], ["3"]])
    assert combined.states.tolist() == [1, 2, 0, 1]


def test_equality_compares_labels_not_codes():
    demos = Demonstrations.from_arrays([["a"], ["b"]])
    assert demos[1] == Demonstrations.from_arrays([["b"]])
    assert demos[0] != Demonstrations.from_arrays([["b"]])
    assert demos[0] != Demonstrations.from_arrays([["a"]], [[0]])
    assert demos[0] != Demonstrations.from_arrays([["a"]], terminated=True)


def test_where_splits_episode_at_gap_and_keeps_only_last_segment_terminated():
    demos = Demonstrations.from_arrays([[0, 1, 2, 3, 4]], [[0, 1, 0, 1]], terminated=True)
    assert demos.where(demos.states != 2) == Demonstrations.from_arrays(
        [[0, 1], [3, 4]], [[0, 1], [1]], terminated=[False, True]
    )
    with pytest.raises(ValueError, match=r"keep has shape \(1,\)"):
        demos.where(demos.labelled)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(demos=demonstration_sets())
def test_demonstrations_round_trip_through_csv_and_dataframe(demos, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    demos.to_csv(path)
    assert Demonstrations.read_csv(path) == demos
    assert Demonstrations.from_dataframe(demos.to_dataframe()) == demos


@settings(max_examples=30, derandomize=True, deadline=None)
@given(demonstration_sets(), demonstration_sets())
def test_slicing_inverts_concatenation(first, second):
    combined = first + second
    assert len(combined) == len(first) + len(second)
    assert combined[: len(first)] == first
    assert combined[len(first) :] == second
    # Both sets use the same episode names.
    assert Demonstrations.from_dataframe(combined.to_dataframe()) == combined


def test_from_dataframe_handles_mapped_columns_index_levels_and_missing_values():
    frame = pd.DataFrame(
        {"Trip": ["b", "a", "a"], "t": [5, 1, 0], "zone": ["NA", "x", "y"], "action": [1, np.nan, 0]}
    )
    expected = Demonstrations.from_arrays([["y", "x"], ["NA"]], [[0], [1]])
    columns = {"episode": "trip", "step": "t", "state": "zone"}
    for variant in (frame, frame.set_index("t"), frame.set_index(["Trip", "t"]), frame.convert_dtypes()):
        assert Demonstrations.from_dataframe(variant, columns=columns) == expected
    with pytest.raises(ValueError, match="The DataFrame, row 2: the zone cell is empty"):
        Demonstrations.from_dataframe(frame.assign(zone=["x", "x", None]), columns=columns)
