import numpy as np
import pandas as pd
import pytest

import irl_agents as irl
from irl_agents.data.validation import encode_demonstrations
from irl_envs import TabularMDP
from irl_envs.limits import LIMITS

TRANSITIONS_CSV = "state,action,next_state,probability\na,go,b,0.5\na,go,end,0.5\na,wait,a,1\nb,go,end,1\n"
TWO_STATE_MDP = TabularMDP([[[1, 0]], [[0, 1]]], discount=0.9, state_names=["a", "b"])


@pytest.fixture
def write_table(tmp_path):
    def write_file(text, name="table.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_file


def test_model_from_tables_infers_masks_and_initial_distribution(write_table, recwarn):
    demos = irl.Demonstrations.from_arrays([["a", "end"], ["a"], ["b"], ["b"]], labelled=[1, 1, 1, 0])
    mdp = irl.model_from_tables(write_table(TRANSITIONS_CSV), discount=0.9, demos=demos)
    assert (mdp.state_names, mdp.action_names) == (("a", "b", "end"), ("go", "wait"))
    assert mdp.transitions.toarray()[:3].tolist() == [[0, 0.5, 0.5], [1, 0, 0], [0, 0, 1]]
    assert mdp.allowed.tolist() == [[True, True], [True, False], [False, False]]
    assert mdp.terminal.tolist() == [False, False, True]
    assert mdp.initial == pytest.approx([2 / 3, 1 / 3, 0])
    assert not recwarn


def test_model_from_tables_reports_mistyped_next_state(write_table):
    path = write_table(TRANSITIONS_CSV.replace("a,wait,a", "a,wait,A"))
    with pytest.warns(UserWarning, match=r"row 3: state end has no outgoing transitions \(2 such states"):
        irl.model_from_tables(path, discount=0.9)
    with pytest.raises(ValueError, match=r"row 4: state A has no outgoing .* not among the terminal states"):
        irl.model_from_tables(path, discount=0.9, terminal=["end"])
    with pytest.raises(ValueError, match="terminal names 'exit', which is not a state"):
        irl.model_from_tables(path, discount=0.9, terminal=["exit"])


def test_state_with_rows_is_terminal_if_listed_or_demonstrated(write_table):
    path = write_table("state,action,next_state\n0,0,1\n1,0,1")
    terminated_demos = irl.Demonstrations.from_arrays([[0, 1]], [[0]], terminated=True)
    for options in ({"terminal": [1]}, {"demos": terminated_demos}):
        assert irl.model_from_tables(path, discount=1, **options).terminal.tolist() == [False, True]


def test_non_consecutive_integers_are_labels(write_table):
    demos = irl.Demonstrations.from_arrays([[1, 10]], [[5]])
    path = write_table("state,action,next_state\n1,5,10\n10,5,2\n2,5,1")
    mdp = irl.model_from_tables(path, discount=0.5, demos=demos)
    assert (mdp.state_names, mdp.initial.tolist()) == (("1", "2", "10"), [1, 0, 0])


def test_transitions_table_round_trips(tmp_path):
    mdp = TabularMDP(np.random.default_rng(0).dirichlet(np.ones(12), (12, 2)), discount=0.9)
    irl.transitions_table(mdp).to_csv(tmp_path / "transitions.csv")
    restored = irl.model_from_tables(tmp_path / "transitions.csv", discount=0.9)
    assert (restored.transitions != mdp.transitions).nnz == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            TRANSITIONS_CSV.replace("0.5", "0.4", 1),
            "row 2: the probabilities of state a, action go sum to 0.9;",
        ),
        (TRANSITIONS_CSV.replace("0.5", "-0.5", 1), "row 2: the probability -0.5 is not between 0 and 1"),
        (
            TRANSITIONS_CSV.replace("0.5", "NaN", 1),
            "row 2: 'NaN' in column probability is not a finite number",
        ),
        (TRANSITIONS_CSV.replace("0.5", "", 1), "row 2: the probability cell is empty"),
        (
            TRANSITIONS_CSV.replace("probability", "p"),
            "row 2: state a, action go has 2 rows; add a probability column",
        ),
    ],
)
def test_invalid_probability_error_names_row(write_table, text, message):
    with pytest.raises(ValueError, match=f"table.csv, {message}"):
        irl.model_from_tables(write_table(text), discount=0.9)


def test_state_action_features_use_column_mapping(write_table):
    features = write_table("zone,mode,cost,fast\nb,go,3,TRUE\na,wait,2,false\nA,go,1,True", "features.csv")
    columns = {"state": "zone", "action": "mode", "episode": "trip"}
    mdp = irl.model_from_tables(
        write_table(TRANSITIONS_CSV), discount=0.9, features=features, terminal="end", columns=columns
    )
    assert mdp.feature_names == ("cost", "fast")
    assert mdp.features.tolist() == [[[1, 1], [2, 0]], [[3, 1], [0, 0]], [[0, 0], [0, 0]]]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("state,x\na,1.234\nb,2", [1.234, 2]),
        ("state;x\na;1,234\nb;2", [1.234, 2]),
        ("state;x\na;1.234\nb;0.5", [1.234, 0.5]),
        ("state;x\na;1.2340\nb;2", [1.234, 2]),
        ("state\tx\na\t1,234\nb\t0,5", [1.234, 0.5]),
        ("state,x\na,1E-3\nb,+.5", [0.001, 0.5]),
    ],
)
def test_with_features_infers_decimal_separator(write_table, text, values):
    assert irl.with_features(TWO_STATE_MDP, write_table(text)).features[:, 0].tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('state,x\na,"1,234"\nb,2', "row 2: '1,234' in column x may be a decimal or contain a thousands sep"),
        ("state;x\na;1.234\nb;2", "row 2: '1.234' in column x may be a decimal or"),
        ("state;x\na;0,5\nb;1.234", "row 3: '1.234' in column x may be a decimal or"),
        ("state;x;y\na;0,5;0.5\nb;1,234;1", "row 3: '1,234' in column x may be a decimal or"),
        ("state;x\na;1.234,5\nb;2", "row 2: '1.234,5' in column x is not a finite number"),
        ("state,x\na,1\nb,1e999", "row 3: '1e999' in column x is not a finite number"),
        ("state,x\na,1\nb,1_0", "row 3: '1_0' in column x is not a finite number"),
        ("state,x\na,1\nb,", "row 3: the x cell is empty"),
        ("state,x,\na,1,\nb,2,5", "row 3: a column without a name contains a number"),
        ("state,x\na,1\nb,2\na,3", "row 4: state a already has a row"),
        ("state,x\na,1\nc,2", "has no row for state b .* See row 3: the model has no state 'c'"),
        ("state,x\na,red\nb,blue", "has no column of numbers"),
        ("state,x,x\na,1,2\nb,3,4", "has more than one column named 'x'"),
    ],
)
def test_invalid_feature_error_names_cause(write_table, text, message):
    with pytest.raises(ValueError, match=f"table.csv,? {message}"):
        irl.with_features(TWO_STATE_MDP, write_table(text))


def test_with_features_warns_of_unused_rows_and_columns(write_table):
    with pytest.warns(UserWarning, match="row 4: the model has no state 'c', so the row is not used"):
        irl.with_features(TWO_STATE_MDP, write_table("state,x\na,1\nb,2\nc,3"))
    with pytest.warns(UserWarning, match=r"not used as features: name \(an identifier.*checked \(dates"):
        irl.with_features(
            TWO_STATE_MDP, write_table("state,x,name,checked\na,1,Zone 1,2026-05-04\nb,2,Pier,")
        )


@pytest.mark.parametrize("cell", ["$3", "12 min", "5%", "CHF 3.50", "1 h 5 min", "0:12", "1.250,75", "#REF!"])
def test_with_features_rejects_unparsable_column(write_table, cell):
    with pytest.raises(ValueError, match=r"row 3: .* in column fare is not a plain number"):
        irl.with_features(TWO_STATE_MDP, write_table(f"state;x;fare\na;1;free\nb;2;{cell}"))


def test_with_features_parses_yes_and_no(write_table):
    assert irl.with_features(TWO_STATE_MDP, write_table("state,toll\na,Yes\nb,no")).features.tolist() == [
        [1],
        [0],
    ]


@pytest.mark.parametrize("action", ["", "NA"])
def test_with_features_allows_empty_action_only_in_terminal_state(write_table, action):
    mdp = irl.model_from_tables(write_table(TRANSITIONS_CSV), discount=0.9, terminal="end")
    rows = f"state,action,bonus\na,go,0\na,wait,0\nend,{action},4\nb,go,0"
    reward = irl.with_features(mdp, write_table(rows)).reward([1])
    assert reward[mdp.valid_pair_mask] == pytest.approx([2, 0, 4])
    with pytest.raises(
        ValueError, match="row 5: the action cell is empty, which is valid only for a terminal"
    ):
        irl.with_features(mdp, write_table(rows.replace("b,go", f"b,{action}")))


def test_numeric_codes_are_rejected_for_sorted_labels(write_table):
    mdp = irl.model_from_tables(write_table(TRANSITIONS_CSV), discount=0.9, terminal="end").replace(
        discount=0.5
    )
    with pytest.raises(
        ValueError, match=r"row 2: state 0 is a code, but the model's states are named \(a, b"
    ):
        irl.with_features(mdp, write_table("state,x\n0,1\n1,2"))
    demos = irl.Demonstrations.read_csv(write_table("episode,step,state,action\n0,0,a,1\n0,1,b,"))
    with pytest.raises(ValueError, match="row 2: action 1 is a code"):
        encode_demonstrations(mdp, demos)
    with pytest.raises(ValueError, match="row 2: action 1 is a code"):
        irl.model_from_tables(write_table(TRANSITIONS_CSV), discount=0.9, demos=demos)


def test_unambiguous_indices_are_accepted(write_table):
    assert irl.with_features(TWO_STATE_MDP, write_table("state,x\n1,5\n0,7")).features.tolist() == [[7], [5]]
    mdp = irl.model_from_tables(write_table(TRANSITIONS_CSV), discount=0.9, terminal="end")
    from_arrays = irl.Demonstrations.from_arrays([[0, 0, 1]], [[1, 0]])
    inferred_from_transitions = irl.Demonstrations.read_csv(
        write_table("episode,step,state,action\n0,0,a,1\n0,1,a,0\n0,2,b,")
    )
    for demos in (from_arrays, inferred_from_transitions):
        assert encode_demonstrations(mdp, demos).actions.tolist() == [1, 0, -1]


def test_rollout_preserves_action_labels_from_table(write_table):
    mdp = irl.model_from_tables(write_table("state,action,next_state\n0,go,0\n0,wait,0"), discount=0.9)
    rows = irl.rollout(mdp, np.array([1]), episodes=1, steps=2, seed=0).to_dataframe()
    assert encode_demonstrations(mdp, irl.Demonstrations.from_dataframe(rows)).actions.tolist() == [1, 1, -1]


def build_single_pair_model(probabilities):
    rows = {"state": 0, "action": 0, "next_state": range(len(probabilities)), "probability": probabilities}
    return irl.model_from_tables(pd.DataFrame(rows), discount=0.9, terminal=range(1, len(probabilities)))


@pytest.mark.parametrize("probabilities", [[0.33] * 3, [0.1667] * 6, [0.13, 0.88], np.float32([0.333] * 3)])
def test_rounded_probabilities_are_rescaled(probabilities):
    probabilities = np.asarray(probabilities)
    assert build_single_pair_model(probabilities).transitions.data == pytest.approx(
        probabilities / probabilities.sum()
    )


@pytest.mark.parametrize("probabilities", [[0.3] * 3, [0.9, 0.09], [0.333, 0.333, 0.331], [0.05] * 19])
def test_probability_deficit_beyond_rounding_is_rejected(probabilities):
    with pytest.raises(ValueError, match="they must sum to 1"):
        build_single_pair_model(probabilities)


def test_done_column_marks_terminal_states(write_table):
    text = "state,action,next_state,done\n0,0,1,False\n1,0,2,True\n2,0,2,True\n"
    assert irl.model_from_tables(write_table(text), discount=1).terminal.tolist() == [False, False, True]
    with pytest.raises(ValueError, match="row 5: entering state 2 is marked done in other rows but not here"):
        irl.model_from_tables(write_table(text + "0,1,2,False"), discount=1)


def test_dummy_columns_are_features():
    frame = pd.get_dummies(pd.Series(["red", "blue"], index=pd.Index(["a", "b"], name="state")))
    assert irl.with_features(TWO_STATE_MDP, frame).features.tolist() == [[0, 1], [1, 0]]


def test_pair_limit_is_checked_before_allocation():
    indices = np.arange(20_000)
    from_one_state = pd.DataFrame({"state": 0, "action": indices, "next_state": indices})
    with pytest.raises(ValueError, match="400,000,000 state-action pairs; the limit is 134,217,728"):
        irl.model_from_tables(from_one_state, discount=0.9)
    with pytest.raises(ValueError, match="The log would have 400,000,000 state-action pairs"):
        irl.estimate_model(
            irl.Demonstrations.from_arrays([indices, np.zeros_like(indices)], [indices, indices]),
            discount=0.9,
        )


@pytest.mark.parametrize("unit", ["states", "features", "array elements"])
def test_model_from_tables_enforces_size_limits(write_table, monkeypatch, unit):
    transitions = write_table(TRANSITIONS_CSV)
    features = write_table("state,w,x,y,z\na,1,2,3,4\nb,1,2,3,4", "features.csv")
    monkeypatch.setitem(LIMITS, unit, 3 if unit == "features" else 2)
    with pytest.raises(ValueError, match=f"{unit}; the limit is"):
        irl.model_from_tables(transitions, discount=0.9, features=features, terminal=["end"])
