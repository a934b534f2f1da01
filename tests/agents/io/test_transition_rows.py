"""Logs with one row for each transition."""

import pandas as pd
import pytest

import irl_agents as irl
from irl_agents import Demonstrations
from irl_agents.data.validation import encode_demonstrations

# Each path's letters are its states. Only z is terminal, and the time limit is three steps.
PATHS = ["abz", "aabz", "aaab", "abaa"]
EXPECTED = Demonstrations.from_arrays(
    map(list, PATHS), [["go"] * (len(path) - 1) for path in PATHS], terminated=[1, 1, 0, 0]
)


def create_log(paths=PATHS, columns="done"):
    frame = pd.DataFrame(
        [
            (episode, step, path[step], "go", path[step + 1], step == len(path) - 2)
            for episode, path in enumerate(paths)
            for step in range(len(path) - 1)
        ],
        columns=["episode", "step", "state", "action", "next_state", "done"],
    )
    frame["terminated"] = frame["next_state"] == "z"
    frame["truncated"] = frame["done"] & ~frame["terminated"]
    return frame[["state", "action", "next_state", *columns.split()]]


def create_transitions(*extra_links):
    links = [("a", "a"), ("a", "b"), ("b", "a"), ("b", "z"), *extra_links]
    table = pd.DataFrame(links, columns=["state", "next_state"]).assign(action="go")
    return table.assign(probability=1 / table.groupby("state")["action"].transform("size"))


@pytest.mark.parametrize("order", ["", "step", "episode", "episode step"])
@pytest.mark.parametrize("flags", ["done", "terminated truncated", "done truncated", "done terminated"])
def test_column_combinations_give_same_episodes(order, flags, tmp_path):
    frame = create_log(columns=f"{order} {flags}")
    frame.to_csv(tmp_path / "log.csv")
    assert Demonstrations.from_dataframe(frame) == Demonstrations.read_csv(tmp_path / "log.csv") == EXPECTED


def test_global_step_counter_orders_rows():
    frame = create_log().assign(step=range(11)).sample(frac=1, random_state=0)
    assert Demonstrations.from_dataframe(frame) == EXPECTED


@pytest.mark.parametrize("within_episodes", [True, False])
def test_final_states_with_separate_rows_are_not_duplicated(within_episodes):
    frame = EXPECTED.to_dataframe()
    frame["next_state"] = (frame.groupby("episode") if within_episodes else frame)["state"].shift(-1)
    assert Demonstrations.from_dataframe(frame) == EXPECTED
    assert Demonstrations.from_dataframe(frame.drop(columns="action")).lengths.tolist() == [3, 4, 4, 4]


def test_done_column_without_next_state_is_used_only_if_it_marks_episode_ends():
    frame = EXPECTED.to_dataframe()
    last_row_mask = frame["action"].isna()
    assert (
        Demonstrations.from_dataframe(frame.drop(columns="terminated").assign(done=last_row_mask)) == EXPECTED
    )
    for unrelated_values in ("on Monday", frame["step"] == 0):
        assert Demonstrations.from_dataframe(frame.assign(done=unrelated_values)) == EXPECTED


def test_done_splits_log_without_episode_or_next_state_column():
    frame = create_log().drop(columns="next_state")
    with pytest.raises(ValueError, match="If only done or terminated separates the episodes"):
        Demonstrations.from_dataframe(frame)
    log = Demonstrations.from_dataframe(frame, columns={"episode": None, "step": None})
    assert log.lengths.tolist() == [2, 3, 3, 3]
    mdp = irl.model_from_tables(create_transitions(), discount=1, terminal="z")
    assert encode_demonstrations(mdp, log).terminated.tolist() == [True, False, False, False]


def test_estimate_model_infers_terminal_states_from_done_flags():
    mdp = irl.estimate_model(Demonstrations.from_dataframe(create_log()), discount=1)
    assert mdp.terminal.tolist() == [False, False, True]
    assert mdp.transitions.toarray()[:2].tolist() == [[0.5, 0.5, 0], [1 / 3, 0, 2 / 3]]


@pytest.mark.parametrize(
    "paths",
    [["abz", "abz"], ["aba", "aaba"], ["abz", "aaby"], ["abz", "ab", "aaab"]],
    ids=["one length", "reset", "rare state", "any length"],
)
def test_estimate_model_rejects_ambiguous_done_before_and_after_saving(paths, tmp_path):
    log = Demonstrations.from_dataframe(create_log(paths))
    log.to_csv(tmp_path / "log.csv")
    for demos in (log, Demonstrations.read_csv(tmp_path / "log.csv")):
        with pytest.raises(ValueError, match="whether it reached a terminal state or was truncated"):
            irl.estimate_model(demos, discount=0.9, unseen="stay")


def test_column_mapping_or_model_resolves_ambiguous_done():
    frame = create_log(["abz", "abz"])
    for role in ("terminated", "truncated"):
        log = Demonstrations.from_dataframe(frame, columns={role: "done"})
        assert log.terminated.tolist() == [role == "terminated"] * 2 and not log.done.any()
    log = Demonstrations.from_dataframe(frame)
    for table, is_terminated in ((create_transitions(), True), (create_transitions(("z", "a")), False)):
        mdp = irl.model_from_tables(table, discount=0.9, demos=log)
        assert encode_demonstrations(mdp, log).terminated.tolist() == [is_terminated] * 2
    with pytest.raises(ValueError, match="done in a state that only leads to itself"):
        irl.model_from_tables(create_transitions(("z", "z")), discount=0.9, demos=log)


def test_model_terminal_states_override_inferred_termination():
    log = Demonstrations.from_dataframe(create_log())
    mdp = irl.model_from_tables(create_transitions(("z", "a")), discount=0.9, demos=log, terminal=[])
    assert not encode_demonstrations(mdp, log).terminated.any()


def test_unseen_pair_error_suggests_termination_flags():
    log = Demonstrations.from_dataframe(create_log(columns="episode"))
    with pytest.raises(ValueError, match="No episode continues from z: if episodes terminate there, mark"):
        irl.estimate_model(log, discount=0.9)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (create_log().drop(index=1), "row 0: episode 0 has next_state 'b' here, but state 'a' in row 1"),
        (create_log(columns="done").assign(episode=0), "row 1: episode 0 is marked done here but continues"),
        (create_log(columns=""), "has no column episode, done, terminated or truncated"),
    ],
)
def test_from_dataframe_rejects_rows_that_do_not_form_episodes(frame, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations.from_dataframe(frame)
