"""Fitting on the reachable submodel, and extending the result to the full model."""

import pickle

import numpy as np
import pytest
from agents.learners.test_invariance import add_unreachable_states, assert_fits_equivalent, create_problem
from hypothesis import given
from random_models import create_random_model, seeds
from scipy import sparse

import irl_agents as irl
from irl_agents.models.submodel import ReachableSubmodel
from irl_envs import TabularMDP

parametrize_learner = pytest.mark.parametrize("learner", [irl.max_margin, irl.projection, irl.scirl])


def create_extended_problem(model_name, feature_magnitude):
    """Return a model, its extension by unreachable states, the original states' indices, and episodes."""
    rng = np.random.default_rng(0)
    mdp, demos = create_problem(model_name, rng)
    extended_mdp, states = add_unreachable_states(mdp, [True] + [False] * 5, feature_magnitude, rng)
    return mdp, extended_mdp, states, demos


def renumber_states(demos, states):
    return irl.Demonstrations.from_flat(states[demos.states], demos.actions, demos.offsets)


@pytest.mark.parametrize("feature_format", ["dense", "sparse", "default", "constant"])
@given(seed=seeds)
def test_submodel_preserves_optimal_values(feature_format, seed):
    mdp, _ = create_random_model(seed, discounts=(0.5, 0.9))
    features = {
        "dense": mdp.features,
        "sparse": sparse.csr_array(mdp.feature_map.input_matrix),
        "default": None,
        "constant": np.arange(mdp.n_states)[:, None] != 1,  # constant in a submodel without state 1
    }[feature_format]
    mdp = mdp.replace(features=features, initial=np.arange(mdp.n_states) == 0)
    weights = np.random.default_rng(seed).normal(size=mdp.n_features)
    submodel = ReachableSubmodel(mdp, np.array([0]))
    expected = irl.solve(mdp, mdp.reward(weights)).values
    actual = irl.solve(submodel.mdp, submodel.mdp.reward(weights)).values
    assert actual == pytest.approx(expected[submodel.states], abs=1e-5)
    policy_values = irl.evaluate(mdp, submodel.compute_policy(weights), mdp.reward(weights))
    assert policy_values == pytest.approx(expected, abs=1e-5)
    assert list(submodel.mdp.state_names) == [str(state) for state in submodel.states]


@parametrize_learner
@pytest.mark.parametrize("model_name", ["continuing", "episodic"])
def test_policy_is_optimal_in_unreachable_states(learner, model_name):
    _, mdp, states, demos = create_extended_problem(model_name, 1.0)
    fit = pickle.loads(pickle.dumps(learner(mdp, renumber_states(demos, states))))
    expected = irl.solve(mdp, fit.reward).values
    assert irl.evaluate(mdp, fit.single_policy, fit.reward) == pytest.approx(expected, abs=1e-5)


@parametrize_learner
def test_policy_terminates_despite_unreachable_cycle_with_positive_reward(learner):
    # Action 0 stays in the state, and action 1 terminates. State 1 is unreachable.
    transitions = np.eye(3)[[[0, 2], [1, 2], [2, 2]]]
    features = np.array([[1, 2], [-1, 2], [0, 0]])[..., None]
    mdp = TabularMDP(transitions, discount=1, features=features, initial=[1, 0, 0], terminal=[0, 0, 1])
    fit = learner(mdp, irl.Demonstrations.from_arrays([[0, 2]], [[1]]))
    assert fit.reward[1, 0] >= 0
    assert fit.single_policy[:2].tolist() == [1, 1]


def test_undiscounted_model_without_reachable_terminal_state_is_rejected():
    mdp = TabularMDP(np.eye(2)[:, None], discount=1, initial=[1, 0], terminal=[0, 1])
    with pytest.raises(ValueError, match="terminal state must be reachable"):
        irl.max_margin(mdp, irl.Demonstrations.from_arrays([[0, 0]], [[0]]))


@pytest.mark.parametrize("model_name", ["continuing", "episodic"])
@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (irl.max_margin, {"seed": 1}),
        (irl.max_margin, {"standardize": False}),
        (irl.scirl, {"estimator": "heuristic"}),
        (irl.scirl, {"estimator": "exact"}),
        (irl.scirl, {"estimator": "monte_carlo"}),
        (irl.scirl, {"estimator": "lstd"}),
    ],
)
def test_options_are_invariant_to_unreachable_states(learner, options, model_name):
    mdp, extended_mdp, states, demos = create_extended_problem(model_name, 1e30)
    actual = learner(extended_mdp, renumber_states(demos, states), **options)
    assert_fits_equivalent(actual, learner(mdp, demos, **options), mdp, states)


def test_arguments_use_state_indices_of_full_model():
    mdp, extended_mdp, states, demos = create_extended_problem("continuing", 1.0)
    extended_demos = renumber_states(demos, states)
    policy = np.arange(extended_mdp.n_states) % mdp.n_actions

    expected = irl.max_margin(mdp, demos, first_policy=policy[states])
    actual = irl.max_margin(extended_mdp, extended_demos, first_policy=policy)
    assert_fits_equivalent(actual, expected, mdp, states)

    def get_extended_margin(state, expert_action, action):
        return (1 + state) * (action != expert_action)

    def get_margin(state, expert_action, action):
        return get_extended_margin(states[state], expert_action, action)

    expected = irl.scirl(mdp, demos, estimator="exact", expert=policy[states], margin=get_margin)
    actual = irl.scirl(
        extended_mdp, extended_demos, estimator="exact", expert=policy, margin=get_extended_margin
    )
    assert_fits_equivalent(actual, expected, mdp, states)


def test_states_of_unlabeled_episodes_count_as_demonstrated():
    # States 2 and 3 are reachable only from the unlabeled episode.
    transitions = np.eye(5)[[[0, 1], [0, 1], [3, 0], [3, 1], [4, 4]]]
    mdp = TabularMDP(transitions, discount=0.9, initial=[1, 0, 0, 0, 0])
    demos = irl.Demonstrations.from_arrays([[0, 1, 1]], [[1, 1]])
    unlabeled = irl.Demonstrations.from_arrays([[2, 3, 3], [0, 1, 1]], [[0, 0], [1, 1]])
    fit = irl.ssirl(mdp, demos, unlabeled)
    assert fit.single_policy[:2].tolist() == [1, 1]
    assert fit.weights[4] == 0


def test_behavior_cloning_distinguishes_features_despite_huge_unreachable_value():
    # State 2 has the features of state 1, which differ from those of state 0 in the first column only.
    features = np.array([[0, 1], [1, 1], [1, 1], [1e30, 1]])
    mdp = TabularMDP(np.eye(4)[[[0, 0]] * 4], discount=0.9, features=features, initial=[0, 0, 1, 0])
    demos = irl.Demonstrations.from_arrays([[1, 0, 0, 0]], [[1, 0, 0]])
    assert irl.behavior_cloning(mdp, demos).policy[:3].tolist() == [0, 1, 1]
