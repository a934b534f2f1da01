import numpy as np
import pytest

import irl_agents as irl
from irl_agents.data.validation import encode_demonstrations
from irl_envs import TabularMDP


def create_corridor(**options):
    """Return a four-state chain with actions 0 (stay, not allowed in state 1) and 1 (advance)."""
    transitions = np.stack([np.eye(4), np.eye(4, k=1)], axis=1)
    allowed = [[1, 1], [0, 1], [1, 1], [1, 1]]
    return TabularMDP(transitions, discount=0.9, terminal=[0, 0, 0, 1], allowed=allowed, **options)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,0,0,1,\n0,1,4,,", "row 4: state 4 is out of range; the model's states are 0 to 3"),
        ("0,0,0,1,\n0,1,-1,,", "row 4: state -1 is out of range"),
        ("0,0,0,1,\n0,1,hall,,", "row 4: the model has no state 'hall'"),
        ("0,0,0,2,\n0,1,1,,", "row 3: action 2 is out of range; the model's actions are 0 to 1"),
        ("0,0,0,1,\n0,1,1,0,", "row 4: the model does not allow state 1, action 0"),
        ("0,1,2,,\n0,0,0,1,", "row 4: the transition from state 0, action 1 to state 2 has probability zero"),
        (
            "0,0,2,,\n0,1,0,,",
            "row 3: the transition from state 2 to state 0 has probability zero.*another environment",
        ),
        ("0,0,2,1,\n0,1,3,0,", "row 4: the episode continues from state 3, which is terminal"),
        ("0,0,0,1,\n0,1,1,,yes", "row 4: the episode is marked terminated, but state 1 is not terminal"),
        ("0,0,0,1,yes", "row 3: .* state 0, action 1 leads to no terminal state"),
    ],
)
def test_validation_reports_file_and_row_that_contradict_model(tmp_path, rows, message):
    path = tmp_path / "log.csv"
    path.write_text(f"A title\nepisode,step,state,action,terminated\n{rows}\n")
    combined = irl.Demonstrations.from_arrays([[0, 1]], [[1]]) + irl.Demonstrations.read_csv(path)
    with pytest.raises(ValueError, match=f"log.csv, {message}"):
        irl.feature_expectations(create_corridor(), combined)


def test_encode_rejects_invalid_empty_and_wrongly_typed_demonstrations():
    with pytest.raises(ValueError, match="Episode 1, step 2: state 9 is out of range"):
        encode_demonstrations(create_corridor(), irl.Demonstrations.from_arrays([[0], [0, 1, 9]]))
    with pytest.raises(ValueError, match="The demonstrations are empty"):
        encode_demonstrations(create_corridor(), irl.Demonstrations.from_arrays([]))
    with pytest.raises(TypeError, match="Expected Demonstrations, not list"):
        encode_demonstrations(create_corridor(), [[0, 1]])


def test_encode_sets_terminated_for_episode_that_reaches_terminal_state():
    demos = irl.Demonstrations.from_arrays(
        [[2, 3], [2], [2]], [[1], [1], [1]], terminated=[False, True, False]
    )
    assert encode_demonstrations(create_corridor(), demos).terminated.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("names", "state_labels"),
    [
        (["d", "c", "b", "a"], ["c", "b"]),
        (["d", "c", "b", "a"], ["C", " B "]),
        (["d", "c", "b", "a"], [1, 2]),
        (["a", "A", "b", "B"], ["A", "b"]),
        (["1", "2", "3", "4"], [2, 3]),
        (["0.5", "2.0", "3.0", "4.5"], [2, 3]),
        (["1", "1.0x", "01", "4"], ["1.0x", "01"]),
        (["3,1", "2,0", "1,0", "0,1"], ["2,0", "1,0"]),
        (["a", "cafe\u0301", "main\u00a0hall", "b"], ["caf\u00e9", "main hall"]),
    ],
)
def test_encode_matches_labels_to_state_names(names, state_labels):
    mdp = create_corridor(state_names=names)
    encoded = encode_demonstrations(mdp, irl.Demonstrations.from_arrays([state_labels]))
    assert encoded.states.tolist() == [1, 2]
    assert encode_demonstrations(mdp, encoded).states.tolist() == [1, 2]
