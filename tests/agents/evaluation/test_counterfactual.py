import numpy as np
import pandas as pd
import pytest
from agents.learners.test_max_causal_entropy import create_bus_problem
from scipy.special import expit

import irl_agents as irl
from irl_envs import TabularMDP


def create_travel_model(fare=1.0, **changes):
    """Return a model of one choice between walking and riding, each with its own terminal state."""
    features = np.zeros((3, 2, 1))
    features[0, 1] = fare
    return TabularMDP(
        np.eye(3)[[[1, 2]] * 3],
        discount=1,
        features=features,
        initial=[1, 0, 0],
        terminal=[0, 1, 1],
        state_names=["home", "walked", "rode"],
        action_names=["walk", "ride"],
        feature_names=["fare"],
    ).replace(**changes)


TRIPS = irl.Demonstrations.from_arrays([[0, 1]] * 150 + [[0, 2]] * 50, [[0]] * 150 + [[1]] * 50)
FIT = irl.max_causal_entropy(create_travel_model(), TRIPS, l2=0, errors="information", tol=1e-12)


@pytest.mark.parametrize(
    "change",
    [{"changed_model": create_travel_model(fare=2)}, {"scale": {"fare": 2}}],
    ids=["feature", "weight"],
)
def test_doubled_fare_matches_closed_form_logit(change):
    result = irl.counterfactual(FIT, **change, draws=300)
    low, high = FIT.summary().iloc[0, 2:4]
    ride = result.actions.loc["ride"]
    assert ride[["before", "after", "change"]].tolist() == pytest.approx([0.25, 0.1, -0.15])
    assert ride[["after_low_95", "after_high_95"]].tolist() == pytest.approx(
        expit([2 * low, 2 * high]), rel=0.12
    )
    assert result.visits["after"].tolist() == pytest.approx([1, 0.9, 0.1])
    assert result.value["after"].tolist() == pytest.approx([-0.2 * np.log(3), np.log(10 / 9)])


def test_repr_explains_soft_value():
    assert "soft value (log-sum surplus)" in repr(irl.counterfactual(FIT, scale={"fare": 2}, draws=2))


def test_counterfactual_with_fixed_weight_has_zero_width_interval():
    ride = irl.counterfactual(FIT, weights={"fare": 0}).actions.loc["ride"]
    assert ride[["after_low_95", "after", "after_high_95"]].tolist() == pytest.approx([0.5] * 3)
    assert ride["change_low_95"] < 0.25 < ride["change_high_95"]


def test_changed_dynamics_change_stationary_distribution():
    def create_machine_model(failure_rate):
        return TabularMDP([[[1 - failure_rate, failure_rate]], [[0.5, 0.5]]], discount=0.9)

    fit = irl.Fit.from_weights("manual", create_machine_model(0.1), [1, 0])
    visits = irl.counterfactual(fit, create_machine_model(0.5)).visits
    assert visits[["before", "after"]].to_numpy() == pytest.approx(np.array([[5 / 6, 0.5], [1 / 6, 0.5]]))
    assert visits["after_low_95"].isna().all()


def test_statistic_of_unidentified_weight_has_infinite_interval():
    def create_rain_model(rain):
        return create_travel_model(
            features=np.dstack([create_travel_model().features, rain * create_travel_model().features]),
            feature_names=["fare", "rain"],
        )

    fit = irl.max_causal_entropy(create_rain_model(0), TRIPS, l2=0)
    ride = irl.counterfactual(fit, create_rain_model(1)).actions.loc["ride"]
    assert np.isfinite(ride["before_high_95"]) and ride["after_high_95"] == np.inf


def test_loaded_fit_requires_its_model(tmp_path):
    FIT.save(tmp_path / "fit.npz")
    with pytest.raises(ValueError, match=r"Fit.load\(path, model\)"):
        irl.counterfactual(irl.Fit.load(tmp_path / "fit.npz"), create_travel_model(2))
    result = irl.counterfactual(
        irl.Fit.load(tmp_path / "fit.npz", create_travel_model()), create_travel_model(2), draws=10
    )
    assert result.table.equals(irl.counterfactual(FIT, create_travel_model(2), draws=10).table)


def test_new_transition_table_can_remove_action():
    transitions = irl.transitions_table(create_travel_model())
    result = irl.counterfactual(FIT, irl.with_transitions(create_travel_model(), transitions[:1]), draws=2)
    assert result.actions["after"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="row 1: the model has no next_state 'work'"):
        irl.with_transitions(create_travel_model(), transitions.replace("rode", "work"))
    with pytest.raises(ValueError, match="action ride is new, so give a table of features"):
        irl.with_transitions(irl.with_transitions(create_travel_model(), transitions[:1]), transitions)


def test_bus_engine_demand_matches_reference_values(real_data):
    table = pd.read_csv(real_data / "rust_bus" / "groups1-4.csv")
    fit = irl.max_causal_entropy(*create_bus_problem(table[table.group == 4]), l2=0)
    replacement_rates = [
        irl.counterfactual(fit, scale={0: cost}, draws=2).actions["after"].iloc[1] for cost in (0.5, 1, 2)
    ]
    assert 37 * 12 * np.array(replacement_rates) == pytest.approx([10.82, 4.85, 1.03], abs=0.01)


def test_ambiguous_weight_changes_are_rejected():
    with pytest.raises(ValueError, match="both set and scaled"):
        irl.counterfactual(FIT, weights={"fare": 0}, scale={"fare": 2})
    model = TabularMDP(np.eye(2)[[[0, 1]] * 2], discount=0.9)
    demos = irl.Demonstrations.from_arrays([[0, 1, 1, 0, 1, 1, 1]], [[1, 1, 0, 1, 1, 1]])
    with pytest.raises(ValueError, match="identified only relative to the other weights"):
        irl.counterfactual(irl.max_causal_entropy(model, demos), scale={1: 2})
    normalized_fit = irl.max_causal_entropy(model, demos, fixed={0: 0})
    assert irl.counterfactual(normalized_fit, scale={1: 2}, draws=4).visits["change"].iloc[1] > 0


def create_chain_model(**changes):
    """Return a model in which every action leads from age 0 to age 1 and then ends the episode."""
    features = np.zeros((3, 2, 1))
    features[:2, 1, 0] = 1, 2
    return TabularMDP(
        np.eye(3)[[[1, 1], [2, 2], [2, 2]]], discount=0.9, features=features, terminal=[0, 0, 1], **changes
    )


AGE_DEMOS = irl.Demonstrations.from_arrays([[0, 1, 2]] * 4, [[0, 0], [0, 0], [1, 0], [0, 1]])


def test_default_initial_distribution_excludes_terminal_states():
    assert create_chain_model().initial.tolist() == [0.5, 0.5, 0]
    assert create_chain_model().replace(terminal=[0, 1, 1]).initial.tolist() == [1, 0, 0]


@pytest.mark.parametrize("augment", [lambda mdp: mdp, irl.with_memory, lambda mdp: irl.with_clock(mdp, 2)])
def test_counterfactual_uses_observed_initial_states_unless_initial_distribution_changes(augment):
    fit = irl.max_causal_entropy(augment(create_chain_model(initial=[0.9, 0.1, 0])), AGE_DEMOS)
    for initial in (None, [0.9, 0.1, 0]):
        result = irl.counterfactual(fit, augment(create_chain_model(initial=initial)), draws=2)
        assert result.visits["before"].iloc[0] == pytest.approx(1)
        assert not result.table["change"].any()
    result = irl.counterfactual(fit, augment(create_chain_model(initial=[0.5, 0.5, 0])), draws=2)
    assert result.visits["change"].iloc[0] == pytest.approx(-0.5)
    assert "its own initial distribution" in result.notes[0]


def test_episodes_of_removed_task_are_excluded_before_and_after():
    tasks = irl.Tasks({"cheap": create_travel_model(1), "expensive": create_travel_model(3)})
    demos = irl.Demonstrations.from_arrays(
        [[0, 1], [0, 2]] * 4, [[0], [1]] * 4, tasks=["cheap"] * 6 + ["expensive"] * 2
    )
    result = irl.counterfactual(
        irl.max_causal_entropy(tasks, demos), irl.Tasks({"cheap": create_travel_model(1)}), draws=2
    )
    assert result.visits.loc["cheap: home", ["before", "after"]].tolist() == pytest.approx([1, 1])
    assert result.notes[0].startswith("25.0% of the episodes")


def test_totals_of_a_recurrent_class_are_infinite(tmp_path):
    features = np.zeros((3, 2, 2))
    features[0, 1, 0] = 1
    features[1, :, 1] = 0, -1
    model = TabularMDP(
        np.eye(3)[[[2, 1], [1, 1], [2, 2]]], discount=0.5, features=features, terminal=[0, 0, 1]
    )
    demos = irl.Demonstrations.from_arrays([[0, 2], [0, 1, 1, 1]] * 3, [[0], [1, 0, 1]] * 3)
    result = irl.counterfactual(irl.max_causal_entropy(model, demos, l2=0), scale={0: 2}, draws=4)
    assert result.visits["before"].tolist() == pytest.approx([1, np.inf, 0.5])
    assert result.features["before"].tolist() == pytest.approx([0.5, -np.inf])
    assert result.visits["change"].isna().tolist() == [False, True, False]
    assert "infinite" in result.notes[-1]
    result.plot(tmp_path / "changes.png")


@pytest.mark.parametrize("augment", [lambda mdp: mdp, lambda mdp: irl.with_clock(mdp, 1)])
def test_intervals_include_the_sampling_error_of_the_dynamics(augment):
    features = np.zeros((3, 2, 1))
    features[0, 1] = 1
    transitions = np.zeros((3, 2, 3))
    transitions[0] = 0, 0.5, 0.5
    samples = [[50, 50], [0, 0], [0, 0]]
    model = augment(
        TabularMDP(transitions, discount=1, features=features, terminal=[0, 1, 1], samples=samples)
    )
    demos = irl.Demonstrations.from_arrays([[0, 1], [0, 2]] * 50, [[0], [0], [1], [1]] * 25)
    fit = irl.max_causal_entropy(model, demos)
    row = irl.counterfactual(fit, model.replace(features=2 * model.features), draws=150).visits.iloc[-1]
    assert row["after_high_95"] - row["after_low_95"] == pytest.approx(2 * 1.96 * 0.05, rel=0.25)
    assert row["change_high_95"] - row["change_low_95"] < 0.05  # both models share each draw


def test_mixture_reports_cluster_counts_and_propagates_mixing_weight_uncertainty():
    model = TabularMDP(np.ones((1, 2, 1)), discount=0.5, features=[[[0], [1]]])
    actions = [[0] * 27 + [1] * 3] * 12 + [[0] * 3 + [1] * 27] * 8
    demos = irl.Demonstrations.from_arrays([[0] * 30] * 20, actions, performers=list(map(str, range(20))))
    fit = irl.reward_mixture(model, demos, workers=1)
    first, second = fit.summary().attrs["notes"]
    assert "12 clusters" in first and "8 clusters" in second
    row = irl.counterfactual(fit, scale={0: 2}, draws=100).actions.iloc[1]
    assert row["before"] == pytest.approx(0.42, abs=0.01)
    assert row["before_high_95"] - row["before_low_95"] == pytest.approx(2 * 1.96 * 0.8 * 0.107, rel=0.25)


def test_counterfactual_rejects_requests_that_exceed_limits():
    with pytest.raises(ValueError, match="With draws=1,000,000,000"):
        irl.counterfactual(FIT, scale={"fare": 2}, draws=10**9)
    with pytest.raises(ValueError, match="With n=1,000,000,000"):
        FIT.draws(10**9)
    with pytest.raises(ValueError, match="150 components; the limit is 100"):
        irl.reward_mixture(create_travel_model(), TRIPS, n=150)
    with pytest.raises(ValueError, match="150 components; the limit is 100"):
        irl.switching_rewards(create_chain_model(), AGE_DEMOS[np.arange(100) % 4], n=150)
    with pytest.raises(ValueError, match="With memory, the model would have 128,000,000"):
        irl.with_memory(TabularMDP(np.full((400, 2, 400), 1 / 400), discount=0.9))


def test_link_flows_accepts_unreachable_pair_without_trips():
    links = pd.DataFrame({"state": list("oao"), "next_state": list("add"), "km": [1, 1, 2]})
    network = irl.route_network(links, irl.Demonstrations.from_arrays([list("od")]))
    demand = pd.DataFrame({"origin": ["d", "o"], "destination": ["o", "d"], "trips": [0, 10]})
    assert irl.link_flows(network, [-1], demand).flow.tolist() == pytest.approx([5, 5, 5])
