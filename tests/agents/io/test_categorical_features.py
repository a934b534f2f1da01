import pickle

import numpy as np
import pandas as pd
import pytest

import irl_agents as irl
from irl_envs import TabularMDP

CYCLE_MDP = TabularMDP(np.roll(np.eye(4), 1, axis=1)[:, None], discount=0.9, state_names=list("abcd"))
LINKS = pd.DataFrame(
    {
        "state": [1, 1, 2, 2, 3],
        "next_state": [2, 3, 3, 4, 4],
        "km": [1.0, 2, 1, 3, 1],
        "road": ["paved", "gravel", "paved", "sand", "gravel"],
    }
)
TRIPS = [[1, 2, 4], [1, 3, 4], [1, 2, 3, 4]]


def add_features(model=CYCLE_MDP, **columns):
    return irl.with_features(model, pd.DataFrame({"state": list("abcd"), "cost": [1, 2, 3, 5]} | columns))


def get_features(model):
    return dict(zip(model.feature_names, model.features.T.tolist(), strict=True))


def test_categorical_column_removes_omitted_variable_bias():
    table = pd.DataFrame(
        {"state": "s", "action": list("wxyz"), "fare": [0, 1, 1, 2], "mode": ["bus", "bus", "rail", "rail"]}
    )
    actions = np.repeat(list("wxyz"), [9, 3, 18, 6])[:, None].tolist()
    demos = irl.Demonstrations.from_arrays([["s", "end"]] * 36, actions)
    transitions = table[["state", "action"]].assign(next_state="end")
    model = irl.model_from_tables(transitions, features=table, discount=1, demos=demos)
    assert model.feature_names == ("fare", "mode=rail")
    assert irl.max_causal_entropy(model, demos, l2=0).weights == pytest.approx(np.log([1 / 3, 6]), abs=1e-4)


def test_reference_level_is_first_in_natural_or_categorical_order():
    soil = ["mud", "grass", "sand", "mud"]
    assert add_features(soil=soil).feature_names == ("cost", "soil=mud", "soil=sand")
    ordered = pd.Categorical(soil, ["unused", "sand", "mud", "grass"])
    assert add_features(soil=ordered).feature_names == ("cost", "soil=mud", "soil=grass")


def test_variable_length_episodes_keep_all_levels_unless_there_is_an_intercept():
    names = ("km", "road=gravel", "road=paved", "road=sand")
    assert irl.route_network(LINKS, TRIPS).feature_names == names
    assert irl.route_network(LINKS, TRIPS, features=["road"]).feature_names == names[1:]
    assert irl.route_network(LINKS.assign(link=1), TRIPS).feature_names == ("km", *names[2:], "link")
    episodic = CYCLE_MDP.replace(terminal=[False, False, False, True])
    assert add_features(episodic, soil=["mud", "ice"] * 2).feature_names == ("cost", "soil=ice", "soil=mud")


@pytest.mark.parametrize(
    ("soil", "expected"),
    [
        (["sand", "mud", "Mud", "sand"], {"soil=mud": [0, 1, 1, 0], "soil=sand": [1, 0, 0, 1]}),
        (["grass"] * 4, {"soil=mud": [0] * 4, "soil=sand": [0] * 4}),
        (pd.Categorical(["mud"] * 4, ["sand", "mud"]), {"soil=mud": [1] * 4, "soil=sand": [0] * 4}),
        (["ice", "mud"] * 2, {"soil=mud": [0, 1, 0, 1], "soil=sand": [0] * 4, "soil=ice": [1, 0, 1, 0]}),
    ],
)
def test_changed_table_preserves_dummy_coding(soil, expected):
    model = pickle.loads(pickle.dumps(add_features(soil=["mud", "grass", "sand", "mud"])))
    assert get_features(add_features(model, soil=soil)) == {"cost": [1, 2, 3, 5]} | expected


@pytest.mark.parametrize("links", [LINKS, LINKS.assign(link=1)])
def test_changed_links_preserve_dummy_coding(links):
    network = irl.route_network(links, TRIPS)
    table = network.links.table()
    assert table.road.tolist() == LINKS.road.tolist()
    assert np.array_equal(irl.route_network(table, TRIPS).links.features, network.links.features)
    paved = irl.with_transitions(network, table.assign(road="paved"))
    assert paved.feature_names == network.feature_names and set(paved.links.table().road) == {"paved"}
    with pytest.raises(ValueError, match=r"row 0: 'ice' in column road is not a level .*gravel, paved, sand"):
        irl.with_transitions(network, table.assign(road="ice"))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "1", "l", "2"], "row 2: 'l' in column soil is not a finite number"),
        (["yes", "no", "yse", "no"], "row 2: 'yse' in column soil is not a finite number"),
        (["mud", "mud", "", "ice"], "row 2: the soil cell is empty"),
        (["mud", "ice", "Mud", "ice"], "row 2: 'Mud' in column soil differs from 'mud' only in case"),
        (["mud", "ice", "mud.", "ice"], "row 2: 'mud.' in column soil differs from 'mud'"),
        (["mud"] * 3 + ["#N/A"], "row 3: '#N/A' in column soil"),
    ],
)
def test_invalid_cell_is_rejected_instead_of_encoded_as_category(cells, message):
    with pytest.raises(ValueError, match=message):
        add_features(soil=cells)


@pytest.mark.parametrize(
    "cells", [list("wxyz"), ["", "check", "", ""], ["same"] * 4, ["2026-05-04", "2026-05-05"] * 2]
)
def test_identifiers_notes_and_dates_are_not_features(cells):
    with pytest.warns(UserWarning, match="not used as features: other"):
        assert add_features(other=cells).feature_names == ("cost",)
