import pandas as pd
import pytest

import irl_agents as irl
from irl_agents.models.network_tables import read_demand


def create_links(ids):
    endpoints = {"state": ids.array[[0, 0, 1]], "next_state": ids.array[[1, 2, 2]]}
    return pd.DataFrame(endpoints | {"km": [1.0, 3, 1]})


@pytest.mark.parametrize(
    "ids",
    [
        pd.Series([0, 1, 2]),
        pd.Series([0, 1, 2], dtype="int32"),
        pd.Series([-5, 10, 2**58 + 1]),
        pd.Series(["0", "1", "2"]),
        pd.Series([0.1, 1, 2], dtype="float32"),
        pd.Series([(0, 0), (0, 1), (1, 1)]),
    ],
)
def test_node_ids_keep_their_dtype(ids, tmp_path):
    links = create_links(ids)
    network = irl.route_network(links, pd.DataFrame({"episode": 0, "step": range(3), "state": ids}))
    pd.testing.assert_frame_equal(network.links.table(), links)
    pd.testing.assert_frame_equal(irl.link_flows(network, [-1]).iloc[:, :2], links.iloc[:, :2])
    pd.testing.assert_frame_equal(irl.with_transitions(network, links[:2]).links.table(), links[:2])
    routes = irl.sample_routes(network, [-30])
    pd.testing.assert_series_equal(routes.to_dataframe().state, ids, check_names=False)
    assert routes.to_dataframe().task.tolist() == [ids.iloc[2]] * 3
    routes.to_csv(tmp_path / "routes.csv")
    assert irl.Demonstrations.read_csv(tmp_path / "routes.csv") == routes


@pytest.mark.parametrize("ids", [[7, 10, 20], ["007", "10", "20"]])
def test_csv_node_ids_are_integers_unless_that_changes_a_label(ids, tmp_path):
    links = create_links(pd.Series(ids))
    links.to_csv(tmp_path / "links.csv", index=False)
    pd.testing.assert_frame_equal(irl.route_network(tmp_path / "links.csv", [ids]).links.table(), links)


def test_read_demand_accepts_an_unreachable_pair_without_trips():
    links = irl.route_network(create_links(pd.Series([1, 2, 3])), [[1, 3]]).links
    demand = pd.DataFrame({"origin": [1, 3], "destination": [3, 1], "trips": [5, 0]})
    assert read_demand(links, demand, None, None)[2].tolist() == [5, 0]
    with pytest.raises(ValueError, match="row 1: there is no route from 3 to 1"):
        read_demand(links, demand.assign(trips=1), None, None)
