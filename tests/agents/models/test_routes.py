from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from benchmarks.peers.one_lu import estimate_weights
from benchmarks.towns import WEIGHTS, generate_town
from hypothesis import given, settings
from random_models import assert_likelihoods_equal, create_estimate, seeds
from scipy.optimize import minimize
from scipy.special import logsumexp

import irl_agents as irl
from irl_agents.data.validation import encode_demonstrations
from irl_agents.solvers import recursive_logit

FORK = [("o", "a", 1), ("o", "b", 2), ("a", "near", 1), ("b", "near", 1), ("a", "far", 4), ("b", "far", 4)]


def create_links(rows, *features):
    return pd.DataFrame(rows, columns=["state", "next_state", *(features or ["km"])])


def create_fork_trips(near=2, far=2):
    return irl.Demonstrations.from_arrays(
        [["o", via, end] for end in ["near"] * near + ["far"] * far for via in "aaab"]
    )


def fit_routes(links, trips, **options):
    return irl.max_causal_entropy(irl.route_network(links, trips), trips, **options)


def enumerate_paths(links, origin, end):
    """Return every path of an acyclic network, with its summed features."""
    paths = [((origin,), np.zeros(links.shape[1] - 2))] if origin == end else []
    for _, head, *features in links[links["state"] == origin].itertuples(index=False):
        paths += [((origin, *rest), total + features) for rest, total in enumerate_paths(links, head, end)]
    return paths


@pytest.fixture(scope="module")
def small_town():
    return generate_town(150, 12, 400, max_span=3)


@pytest.mark.parametrize(("near", "far"), [(1, 1), (9, 1), (1, 20)])
def test_route_weights_are_independent_of_destination_frequencies(near, far):
    assert fit_routes(create_links(FORK), create_fork_trips(near, far), l2=0).weights == pytest.approx(
        [-np.log(3)], abs=1e-6
    )


@pytest.mark.parametrize("l2", [0, "auto"])
@pytest.mark.parametrize(
    "extra",
    [[("o", "stub", 50)], [("a", "x", 1), ("x", "y", 0), ("y", "x", 0)], [("x", "x", -1), ("x", "o", 0)]],
    ids=["dead end", "zero-cost cycle without exit", "unreachable positive-reward cycle"],
)
def test_unusable_links_do_not_affect_fit(extra, l2):
    original, extended = (
        fit_routes(create_links(rows), create_fork_trips(), l2=l2) for rows in (FORK, FORK + extra)
    )
    assert extended.weights == pytest.approx(original.weights)
    assert extended.covariance == pytest.approx(original.covariance)


def test_fit_flows_and_routes_match_path_enumeration():
    rng = np.random.default_rng(0)
    pairs = [(a, b) for a in range(7) for b in range(a + 1, 7) if b == a + 1 or rng.random() < 0.7]
    links = create_links([(*pair, *rng.normal(size=2)) for pair in pairs], "toll", "view")
    paths_by_destination = {end: dict(enumerate_paths(links, 0, end)) for end in (4, 6)}
    chosen = [
        list(paths_by_destination[end])[rng.integers(len(paths_by_destination[end]))] for end in [4, 6] * 30
    ]

    def compute_log_probability(path, weights):
        return paths_by_destination[path[-1]][path] @ weights - logsumexp(
            np.array([*paths_by_destination[path[-1]].values()]) @ weights
        )

    optimum = minimize(
        lambda weights: -sum(compute_log_probability(path, weights) for path in chosen), [0, 0], jac="3-point"
    )
    trips = irl.Demonstrations.from_arrays(chosen)
    fit = fit_routes(links, trips, l2=0)
    network = irl.route_network(links, trips)
    assert fit.weights == pytest.approx(optimum.x, abs=1e-6)
    assert fit.log_likelihood == pytest.approx(-optimum.fun, abs=1e-6)

    probabilities = {
        path: np.exp(compute_log_probability(path, np.array([1, -1]))) for path in paths_by_destination[6]
    }
    demand = pd.DataFrame({"origin": [0], "destination": [6], "trips": [4000]})
    expected = [
        4000 * sum(probability for path, probability in probabilities.items() if pair in pairwise(path))
        for pair in pairs
    ]
    assert irl.link_flows(network, [1, -1], demand)["flow"].tolist() == pytest.approx(expected)
    route = irl.likeliest_route(network, [1, -1], 0, 6)
    most_probable = max(probabilities, key=probabilities.get)
    assert tuple(map(int, route.states)) == most_probable
    assert route.probability == pytest.approx(probabilities[most_probable])
    sample = irl.sample_routes(network, [1, -1], demand)
    frequency = np.mean([tuple(sample.episode(index)[0]) == most_probable for index in range(4000)])
    assert frequency == pytest.approx(route.probability, abs=0.03)


@settings(max_examples=25)
@given(seeds)
def test_route_likelihood_matches_stacked_mdp(seed):
    """The networks have cycles, dead ends, and trips that pass through their destinations."""
    rng = np.random.default_rng(seed)
    pairs = np.argwhere((rng.random((6, 6)) < 0.3) | np.eye(6, k=1, dtype=bool))
    links = create_links([(*pair, 1, rng.random()) for pair in pairs], "links", "km")
    weights = np.array([-1.8, -0.5])
    demand = pd.DataFrame({"origin": 0, "destination": rng.integers(0, 6, 12)})
    trips = irl.sample_routes(irl.route_network(links, [[0]]), weights, demand, seed=seed)
    network = irl.route_network(links, trips)
    encoded = encode_demonstrations(network, trips)
    row_weights = rng.integers(0, 3, trips.states.size).astype(float)
    row_weights[0] = 1
    assert_likelihoods_equal(
        create_estimate(network, encoded, weights, row_weights),
        create_estimate(irl.as_mdp(network).replace(), encoded, weights, row_weights),
    )


def test_route_fit_matches_scipy_reference(small_town, monkeypatch):
    monkeypatch.setattr(recursive_logit, "BLOCK_SIZE", 5)
    fit = fit_routes(*small_town, l2=0)
    weights, errors, log_likelihood = estimate_weights(
        small_town.links, small_town.trips.to_dataframe().astype({"state": int}), np.full(4, -1.5)
    )
    assert (np.abs(fit.weights - weights) < 1e-3 * errors).all()
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-6)
    assert (np.abs(fit.weights - list(WEIGHTS.values())) < 3 * fit.standard_errors).all()


@pytest.mark.parametrize("sign", [1, -1], ids=["underflow", "overflow"])
def test_long_trips_do_not_underflow_or_overflow(sign):
    """The network is a chain of forks, with backward links if the links have a cost."""
    rows = [
        (a, b, sign * km)
        for n in range(0, 900, 3)
        for a, b, km in ((n, n + 1, 4), (n, n + 2, 5), (n + 1, n + 3, 4), (n + 2, n + 3, 4))
    ]
    if sign > 0:
        rows += [(n + 3, n, 60) for n in range(0, 900, 3)]
    trips = irl.Demonstrations.from_arrays(
        [
            [node for n in range(0, end, 3) for node in (n, n + 1 + (n % 12 == 0))] + [end]
            for end in (12, 456, 900)
        ]
    )
    fit = fit_routes(create_links(rows), trips, l2=0)
    assert fit.weights == pytest.approx([-sign * np.log(3)], abs=1e-6)
    assert irl.link_flows(fit.mdp, fit)["flow"].iloc[:2].tolist() == pytest.approx([2.25, 0.75])


def test_counterfactual_reroutes_trips_and_reports_disconnected_pairs(tmp_path):
    nodes = pd.DataFrame(
        {"state": ["o", "a", "b", "near", "far"], "x": [0, 1, 1, 2, 5], "y": [0, 1, -1, 0, 0]}
    )
    network = irl.route_network(create_links(FORK), create_fork_trips(), nodes=nodes)
    fit = irl.max_causal_entropy(network, create_fork_trips(), l2=0)
    effect = irl.counterfactual(fit, network.closing("a", "far"), draws=20)
    assert effect.actions.loc["o > b", ["before", "after"]].tolist() == pytest.approx([4, 10])
    assert effect.value.loc["with choice", "change"] == pytest.approx(np.log(1 / 4) / 2)
    assert effect.actions.loc["o > b", "change_low_95"] < 6 < effect.actions.loc["o > b", "change_high_95"]
    effect.plot(tmp_path / "change.png")
    disconnected = irl.with_transitions(network, create_links(FORK[:4]))
    assert "8 of 16 trips can no longer be made" in repr(irl.counterfactual(fit, disconnected, draws=2))


def test_saved_fit_predicts_trips_to_new_destinations(small_town, tmp_path):
    train, test = irl.train_test_split(small_town.trips, 0.3, by="task")
    assert set(train.tasks).isdisjoint(test.tasks)
    network = irl.route_network(small_town.links, train)
    irl.max_causal_entropy(network, train).save(tmp_path / "fit.npz")
    fit = irl.Fit.load(tmp_path / "fit.npz", network)
    test_network = irl.route_network(small_town.links, test)
    scores = irl.held_out_scores(network, fit, train, test)
    log_likelihood = irl.log_likelihood(test_network, test_network.reward(fit.weights), test).value
    assert scores[fit.learner]["bits"] == pytest.approx(log_likelihood / np.log(2) / test.states.size)
    assert (
        scores[fit.learner]["bits"]
        > scores["uniform"]["bits"]
        == pytest.approx(scores["action_counts"]["bits"])
    )
    assert fit.transfer(test_network[test.tasks[0]]).by_state().loc[test.tasks[0], "action"] == "(arrived)"
    with pytest.raises(ValueError, match="does not match"):
        fit.validate_model(irl.route_network(small_town.links.assign(minutes=1), train))


def test_compare_accepts_route_network():
    trips = create_fork_trips()
    rows = irl.compare(irl.route_network(create_links(FORK), trips), trips, folds=2).set_index("learner")
    assert rows.attrs["notes"] == []
    assert (rows["held_out_accuracy"].iloc[:5] >= 0.85).all()


@pytest.mark.parametrize(
    ("rows", "trip", "message"),
    [
        (FORK, ["o", "near"], "row 1: the trip leaves the network, which has no link from o to near"),
        (FORK, ["o", "a", "moon"], "row 2: .* no state 'moon'"),
        (FORK, ["o", "0"], "row 1: .* no state '0'"),
        ([*FORK, ("o", "a", 3)], ["o"], "row 6: the link from o to a duplicates row 0"),
        ([*FORK, ("a", "a", 0)], ["o", "a", "far"], "Add a column of ones"),
    ],
)
def test_route_fit_rejects_invalid_links_and_trips(rows, trip, message):
    trips = pd.DataFrame({"episode": 1, "step": range(len(trip)), "state": trip})
    with pytest.raises(ValueError, match=message):
        fit_routes(create_links(rows), irl.Demonstrations.from_dataframe(trips))


@pytest.mark.parametrize(
    ("demand", "message"),
    [
        ({"origin": "near", "destination": "o"}, "row 0: there is no route from near to o"),
        ({"origin": "o", "destination": "moon"}, "'moon' in column destination is not in the network"),
        ({"origin": "o", "destination": "a", "cars": 4}, "no column trips"),
        ({"origin": "o", "destination": "a", "trips": -1}, "is negative"),
    ],
)
def test_link_flows_rejects_invalid_demand(demand, message):
    with pytest.raises(ValueError, match=message):
        irl.link_flows(
            irl.route_network(create_links(FORK), create_fork_trips()), [-1], pd.DataFrame([demand])
        )


def test_single_mdp_fit_warns_of_multiple_terminal_states():
    links = create_links(FORK).assign(action=lambda rows: rows["next_state"])
    paths_by_destination = [["o", via, end] for end in ("near", "far") for via in "aaab"]
    demos = irl.Demonstrations.from_arrays(paths_by_destination, [via[1:] for via in paths_by_destination])
    mdp = irl.model_from_tables(links, discount=1, demos=demos, features=links.drop(columns="next_state"))
    with pytest.warns(UserWarning) as warnings:
        notes = irl.max_causal_entropy(mdp, demos).notes()
    assert "use route_network" in str(warnings[0].message)
    assert any("2 different terminal states" in note for note in notes)
