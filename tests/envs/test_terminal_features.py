import numpy as np
import pandas as pd
import pytest

import irl_agents as irl
from irl_envs import TabularMDP

SHOPPING_DEMOS = irl.Demonstrations.from_arrays(
    [["shop", "paid"]] * 18 + [["shop", "gone"]] * 2, [["buy"]] * 18 + [["leave"]] * 2, terminated=[True] * 20
)


def test_fit_on_estimated_model_recovers_terminal_state_preference():
    fit = irl.max_causal_entropy(irl.estimate_model(SHOPPING_DEMOS, discount=0.9), SHOPPING_DEMOS, l2=0)
    assert fit.by_state().loc["shop", "p(buy)"] == pytest.approx(0.9, abs=1e-4)
    weights = fit.summary()["weight"]
    assert weights["paid"] - weights["gone"] == pytest.approx(np.log(9), abs=1e-3)


def create_two_terminal_mdp(**options):
    """Return an MDP in which actions 0 and 1 lead from state 0 to the terminal states 1 and 2."""
    return TabularMDP(np.eye(3)[[[1, 2]] * 3], discount=0.9, terminal=[0, 1, 1], **options)


def test_default_features_distinguish_terminal_states():
    assert create_two_terminal_mdp().reward([-1, 10, -10])[0].tolist() == [9, -11]
    assert create_two_terminal_mdp().replace(terminal=[0, 0, 1]).reward([-1, 10, 0]).tolist() == [-1, 10, 0]


def test_state_feature_counts_in_terminal_and_non_terminal_states():
    features = pd.DataFrame({"state": ["shop", "paid", "gone"], "points": [-1, 10, -10], "time": [1, 1, 1]})
    model = irl.estimate_model(SHOPPING_DEMOS, discount=0.9, features=features)
    assert model.reward([1, -2])[model.state_names.index("shop")].tolist() == [7, -13]
    assert irl.with_features(model, features.drop(columns="points")).reward([1]).tolist() == [1, 1, 1]


def test_only_action_independent_features_are_added_on_entry():
    points = np.repeat([[-1], [10], [-10]], 2, axis=1)
    fares = [[1, 2], [999, 999], [np.nan, np.nan]]
    model = create_two_terminal_mdp(features=np.dstack([points, fares]))
    assert model.reward([1, 0])[0].tolist() == [9, -11]
    assert model.reward([0, 1])[0].tolist() == [1, 2]


def test_replace_recomputes_entry_features_for_new_transitions():
    swapped_mdp = create_two_terminal_mdp(features=[[-1], [10], [-10]]).replace(
        transitions=np.eye(3)[[[2, 1]] * 3]
    )
    assert swapped_mdp.reward([1])[0].tolist() == [-11, 9]


def test_feature_expectations_match_with_and_without_actions():
    demos_with_actions = irl.Demonstrations.from_arrays([[0, 2]], [[1]])
    state_only_demos = irl.Demonstrations.from_arrays([[0, 2]], None)
    assert irl.feature_expectations(create_two_terminal_mdp(), state_only_demos).tolist() == [1, 0, 1]
    assert irl.feature_expectations(create_two_terminal_mdp(), demos_with_actions).tolist() == [1, 0, 1]


def test_max_margin_converges_on_state_only_episodes_with_terminal_features():
    transitions = irl.transitions_table(irl.estimate_model(SHOPPING_DEMOS, discount=0.9))
    state_only_demos = irl.Demonstrations.from_arrays([["shop", "paid"], ["shop", "gone"]])
    assert irl.max_margin(
        irl.model_from_tables(transitions, discount=0.9, demos=state_only_demos), state_only_demos
    ).converged
