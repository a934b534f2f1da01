"""Synthetic street networks, whose states are road segments, with simulated trips."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import irl_agents as irl

WEIGHTS = {"minutes": -2.5, "left_turn": -0.9, "links": -0.4, "u_turn": -4.5}
STREET_PROBABILITY = 0.8
U_TURN_PROBABILITY = 0.45


class Town(NamedTuple):
    links: pd.DataFrame
    trips: irl.Demonstrations


def generate_town(segments: int, destinations: int, trips: int, max_span: int, seed: int = 0) -> Town:
    """Generate about ``segments`` segments, and trips that span up to ``max_span`` blocks along each axis."""
    rng = np.random.default_rng(seed)
    grid_size = round((segments / 4 / STREET_PROBABILITY) ** 0.5 + 0.5)
    grid = np.arange(grid_size**2).reshape(grid_size, grid_size)
    streets = np.hstack([[grid[:, :-1].ravel(), grid[:, 1:].ravel()], [grid[:-1].ravel(), grid[1:].ravel()]])
    streets = streets[:, rng.random(streets.shape[1]) < STREET_PROBABILITY]
    start_junctions, end_junctions = np.hstack([streets, streets[::-1]])
    minutes = np.tile(rng.gamma(4, 0.12, streets.shape[1]), 2)
    roads = pd.DataFrame(
        {"road": range(start_junctions.size), "start": start_junctions, "end": end_junctions}
    )
    turns = roads.merge(roads, left_on="end", right_on="start")
    from_roads = turns["road_x"].to_numpy()
    to_roads = turns["road_y"].to_numpy()
    # Headings are unit complex numbers, so their ratio is the rotation of a turn.
    heading = (end_junctions % grid_size - start_junctions % grid_size) + 1j * (
        end_junctions // grid_size - start_junctions // grid_size
    )
    rotation = heading[to_roads] / heading[from_roads]
    links = pd.DataFrame(
        {
            "state": from_roads,
            "next_state": to_roads,
            "minutes": minutes[to_roads],
            "left_turn": (rotation.imag > 0.5).astype(float),
            "links": 1.0,
            "u_turn": (rotation.real < -0.5).astype(float),
        }
    )
    links = links[(links["u_turn"] == 0) | (rng.random(len(links)) < U_TURN_PROBABILITY)]
    network = irl.route_network(links, [links.iloc[0, :2].astype(int)])
    nodes = np.array(list(map(int, network.links.nodes)))

    # Sample twice the required number of pairs, because a few are not connected.
    trip_destinations = np.resize(rng.choice(nodes, destinations, replace=False), 2 * trips)
    origin_coordinates = np.clip(
        np.divmod(end_junctions[trip_destinations], grid_size)
        + rng.integers(-max_span, max_span + 1, (2, trip_destinations.size)),
        0,
        grid_size - 1,
    )
    nodes_by_junction = nodes[np.argsort(end_junctions[nodes])]
    origin_junctions = origin_coordinates[0] * grid_size + origin_coordinates[1]
    origin_indices = np.searchsorted(end_junctions[nodes_by_junction], origin_junctions)
    origins = nodes_by_junction[origin_indices.clip(max=nodes.size - 1)]
    connected_mask = network.links.find_connected_pairs(
        np.searchsorted(nodes, origins), np.searchsorted(nodes, trip_destinations)
    )
    demand = pd.DataFrame({"origin": origins, "destination": trip_destinations})[connected_mask][:trips]
    return Town(links, irl.sample_routes(network, WEIGHTS, demand, seed=seed))
