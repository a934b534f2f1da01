import numpy as np
import pandas as pd
import pytest

import irl_agents as irl
from irl_envs import TabularMDP

# The next state of (b, wait) is never observed, and c occurs only as a last state.
DEMOS = irl.Demonstrations.from_arrays(
    [["a", "a", "b", "end"], ["a", "b", "c"], ["a", "a"]],
    [["go", "go", "go"], ["go", "go"], ["wait"]],
    terminated=[True, False, False],
)


def get_transition_probabilities(mdp):
    return irl.transitions_table(mdp).set_index(["state", "action", "next_state"])["probability"].to_dict()


def test_estimate_model_recovers_transitions_from_large_sample(recwarn):
    true_mdp = TabularMDP(np.random.default_rng(0).dirichlet(np.ones(11), (11, 2)), discount=0.9)
    demos = irl.rollout(true_mdp, irl.uniform_policy(true_mdp), episodes=100, steps=1000, seed=0)
    assert irl.unseen_pairs(demos).empty
    mdp = irl.estimate_model(demos, discount=0.9)
    np.testing.assert_allclose(mdp.transitions.toarray(), true_mdp.transitions.toarray(), atol=0.03)
    assert not recwarn


def test_unseen_pairs_are_listed_and_rejected_by_default():
    assert irl.unseen_pairs(DEMOS).to_numpy().tolist() == [["b", "wait"], ["c", "go"], ["c", "wait"]]
    with pytest.raises(ValueError, match="outcome of 3 state-action pairs, such as state b, action wait"):
        irl.estimate_model(DEMOS, discount=0.9)


@pytest.mark.parametrize(("rule", "assumed_transitions"), [("stay", {("b", "wait", "b"): 1}), ("forbid", {})])
def test_unseen_rule_fills_unobserved_pairs_and_warns(rule, assumed_transitions):
    with pytest.warns(UserWarning, match=f"{2 + len(assumed_transitions)} are assumed to be self-loops"):
        mdp = irl.estimate_model(DEMOS, discount=0.9, unseen=rule)
    from_a = {("a", "go", "a"): 1 / 3, ("a", "go", "b"): 2 / 3, ("a", "wait", "a"): 1}
    from_b = {("b", "go", "c"): 0.5, ("b", "go", "end"): 0.5}
    from_c = {("c", "go", "c"): 1, ("c", "wait", "c"): 1}
    assert get_transition_probabilities(mdp) == pytest.approx(from_a | from_b | from_c | assumed_transitions)
    assert (mdp.terminal.tolist(), mdp.initial.tolist()) == ([False, False, False, True], [1, 0, 0, 0])


def test_forbid_rule_keeps_demonstrated_actions():
    demos = irl.Demonstrations.from_arrays([[0], [1]], [[0], [1]])
    with pytest.warns(UserWarning, match="2 are assumed to be self-loops and 2 to be unavailable"):
        assert irl.estimate_model(demos, discount=0.9, unseen="forbid").allowed.tolist() == [[1, 0], [0, 1]]


def test_estimate_model_applies_column_names_only_to_features():
    demos = irl.Demonstrations.from_arrays([["'=a", "b", "'=a"]], [["go", "go"]])
    features = pd.DataFrame({"next_state": ["b", "'=a"], "x": [2, 1]})
    mdp = irl.estimate_model(demos, discount=0.9, features=features, columns={"state": "next_state"})
    assert get_transition_probabilities(mdp) == {("'=a", "go", "b"): 1, ("b", "go", "'=a"): 1}
    assert mdp.features.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("arrays", "terminated", "message"),
    [
        (([], []), False, "The demonstrations are empty"),
        (([[0, 0]], None), False, "step 0: there is no action, and estimating the dynamics needs actions"),
        (([[0, 0]], [[0, 0]]), True, "step 1: the episode terminates after this action, in a state that"),
        (
            ([[0, 1], [1, 0]], [[0], [0]]),
            [True, False],
            "Episode 1, step 0: the episode continues from state 1",
        ),
    ],
)
def test_estimate_model_rejects_invalid_demonstrations(arrays, terminated, message):
    with pytest.raises(ValueError, match=message):
        irl.estimate_model(irl.Demonstrations.from_arrays(*arrays, terminated=terminated), discount=0.9)


def test_estimate_model_warns_of_labels_that_differ_only_in_case():
    demos = irl.Demonstrations.from_arrays([["Home", "home", "Home"]], [["go", "go"]])
    with pytest.warns(UserWarning, match="'Home' and 'home' differ only in case"):
        assert irl.estimate_model(demos, discount=0.9).n_states == 2
