import numpy as np
import pytest

import irl_agents as irl
from irl_envs import TabularMDP
from irl_envs.names import Axes

# One state, and two actions that differ only in the fare.
BINARY_CHOICE_MDP = TabularMDP(
    np.ones((1, 2, 1)),
    discount=0.5,
    features=[[[0], [1]]],
    state_names=["home"],
    action_names=["walk", "ride"],
    feature_names=["fare"],
)
DEMOS = irl.Demonstrations.from_arrays([["home"] * 100], [["ride"] * 20 + ["walk"] * 80])


def create_complete_mdp(names):
    """Return an MDP in which action ``a`` leads to state ``a``, with one feature per state."""
    return TabularMDP(np.tile(np.eye(len(names)), (len(names), 1, 1)), discount=0.5, state_names=names)


def test_summary_matches_closed_form_logit():
    fit = irl.max_causal_entropy(BINARY_CHOICE_MDP, DEMOS, l2=0)
    weight = np.log(20 / 80)
    error = (100 * 0.2 * 0.8) ** -0.5
    row = fit.summary().loc["fare"]
    assert row.iloc[:4].tolist() == pytest.approx(
        [weight, error, weight - 1.96 * error, weight + 1.96 * error], abs=1e-3
    )
    assert (row["unidentified"], fit.summary().attrs["unidentified"]) == ("", [])
    state = fit.by_state().loc["home"]
    assert (state["action"], state["p(ride)"]) == ("walk", pytest.approx(0.2, abs=1e-3))
    assert state["reward(ride)"] == fit.weights[0]


def test_summary_reports_unidentified_directions():
    mdp = BINARY_CHOICE_MDP.replace(features=[[[0, 0, 0], [1, 2, 0]]], feature_names=["fare", "time", "rain"])
    table = irl.max_causal_entropy(mdp, DEMOS).summary()
    assert np.isinf(table["standard_error"]).all()
    assert table["unidentified"]["rain"] == "the weight of rain"
    assert table["unidentified"]["fare"] in (
        "any multiple of +1 on fare, -0.5 on time",
        "any multiple of -2 on fare, +1 on time",
    )
    assert len(table.attrs["unidentified"]) == 2


def test_summary_and_transfer_handle_fits_without_errors_or_weights():
    assert irl.random_reward(BINARY_CHOICE_MDP).summary().columns.tolist() == ["weight"]
    cloned = irl.behavior_cloning(BINARY_CHOICE_MDP, DEMOS)
    assert cloned.by_state().to_dict() == {"action": {"home": "walk"}}
    with pytest.raises(ValueError, match="has a policy and no weights"):
        cloned.summary()
    with pytest.raises(ValueError, match="has no reward to transfer"):
        cloned.transfer(BINARY_CHOICE_MDP)


@pytest.mark.parametrize(
    ("fit_names", "model_names", "weights"),
    [
        (["a", "b", "c"], ["c", "a", "b"], [3, 1, 2]),
        (Axes(index=3), ["c", "a", "b"], [1, 2, 3]),
        (Axes(index=3), ["2", "0", "1"], [3, 1, 2]),
    ],
)
def test_transfer_matches_features_by_name_and_replans(fit_names, model_names, weights):
    transferred = irl.Fit.from_weights(
        "test", create_complete_mdp(fit_names), np.array([1.0, 2, 3])
    ).transfer(create_complete_mdp(model_names))
    assert transferred.weights.tolist() == transferred.reward.tolist() == weights
    assert transferred.policy.tolist() == [np.argmax(weights)] * 3
    transferred.model.validate_model(create_complete_mdp(model_names), "The fit")


def test_transfer_predicts_choices_at_a_new_price():
    higher_fare_mdp = BINARY_CHOICE_MDP.replace(features=[[[0], [2]]], feature_names=["fare"])
    transferred = irl.max_causal_entropy(BINARY_CHOICE_MDP, DEMOS, l2=0).transfer(higher_fare_mdp)
    assert transferred.soft_policy[0] == pytest.approx([16 / 17, 1 / 17], abs=1e-3)


@pytest.mark.parametrize(
    ("fit_names", "model_names", "message"),
    [
        (["a", "b"], ["a", "b", "c"], "The fit has 2 features, but this model has 3"),
        (["a", "b"], ["a", "x"], "no weight for this model's feature 'x'"),
        (["1", "2"], Axes(index=2), "no weight for this model's feature '0'"),
        (Axes(row=1, column=2), Axes(row=2, column=1), "no weight for this model's feature 'row=1 column=0'"),
    ],
)
def test_transfer_rejects_mismatched_features(fit_names, model_names, message):
    with pytest.raises(ValueError, match=message):
        irl.random_reward(create_complete_mdp(fit_names)).transfer(create_complete_mdp(model_names))


@pytest.mark.parametrize("learner", [irl.max_causal_entropy, irl.reward_mixture, irl.projection, irl.scirl])
def test_fit_is_immutable(learner, tmp_path):
    fit = learner(BINARY_CHOICE_MDP, DEMOS)
    fit.save(tmp_path / "fit.npz")
    for candidate in (fit, irl.Fit.load(tmp_path / "fit.npz")):
        with pytest.raises(AttributeError, match="weights"):
            candidate.weights = np.zeros(1)
        for array in (candidate.weights, candidate.reward, candidate.single_policy):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0
