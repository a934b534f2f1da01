"""Features that follow from the transitions are recomputed when those change."""

import numpy as np
import pytest

import irl_agents as irl
from irl_envs import TabularMDP

ARRIVAL_FEATURES = np.array([[1.0, 0], [2, 0], [0, 0], [5, 0]])
STEP_FEATURES = np.zeros((3, 4, 2, 2))
STEP_FEATURES[:, :3, 1, 0] = 1
STEP_FEATURES[:, 3, :, 1] = np.arange(1, 4)[:, None]

DERIVATIONS = {
    "tabular": lambda mdp: mdp,
    "horizon": lambda mdp: irl.with_clock(mdp, 3, features={"age": np.arange(3)}),
    "horizon_with_entry_features": lambda mdp: irl.with_clock(mdp, 3, features=STEP_FEATURES),
    "memory": irl.with_memory,
    "memory_of_horizon": lambda mdp: irl.with_memory(irl.with_clock(mdp, 3)),
    "horizon_of_memory": lambda mdp: irl.with_clock(irl.with_memory(mdp), 3),
    "reordered_task": lambda mdp: irl.Tasks({"a": mdp.replace(feature_names=["entry", "arrival"]), "b": mdp})[
        "b"
    ],
}


def create_mdp(seed):
    """Return a model with an arrival feature, and a feature that counts on entering the terminal state."""
    transitions = np.random.default_rng(seed).dirichlet(np.ones(4), (4, 2))
    transitions[3] = 0
    features = transitions @ ARRIVAL_FEATURES
    features[3, :, 1] = 1
    return TabularMDP(
        transitions,
        discount=0.9,
        features=features,
        arrival_features=ARRIVAL_FEATURES,
        terminal=[0, 0, 0, 1],
        feature_names=["arrival", "entry"],
    )


@pytest.mark.parametrize("name", DERIVATIONS)
def test_changed_model_has_the_features_of_a_model_built_from_the_new_transitions(name):
    original, expected = (DERIVATIONS[name](create_mdp(seed)) for seed in (0, 1))
    reachable_mask = irl.occupancy(expected, irl.uniform_policy(expected)).ravel() > 0
    for changed in (
        original.replace(transitions=expected.transitions),
        irl.with_transitions(original, irl.transitions_table(expected)),
        original.replace(discount=0.5).replace(transitions=expected.transitions),
    ):
        difference = (changed.feature_map.matrix - expected.feature_map.matrix)[reachable_mask]
        assert abs(difference).max() < 1e-12


def test_arrival_features_of_the_wrong_shape_are_rejected():
    with pytest.raises(ValueError, match=r"arrival_features has shape \(4, 1\); expected \(4, 2\)"):
        create_mdp(0).replace(arrival_features=np.ones((4, 1)))
