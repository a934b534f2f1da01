"""The optimizer converges to the maximum, or reports why it stopped."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn.exceptions import ConvergenceWarning

import irl_agents as irl
from irl_agents.likelihood.soft_optimal import SoftProbabilities
from irl_envs import TabularMDP


def simulate_soft_expert(mdp, weights, initial_state=0):
    policy = irl.soft_solve(mdp, mdp.reward(weights)).policy
    return irl.rollout(mdp, policy, episodes=300, steps=300, initial=initial_state, seed=0)


def find_mle_weight(mdp, demos, low, high, other_weights=()):
    def compute_loss(weight):
        return -irl.log_likelihood(mdp, mdp.reward([weight, *other_weights]), demos).value

    return minimize_scalar(compute_loss, bounds=(low, high), options={"xatol": 1e-7}).x


def create_corridor(discount, length=30):
    states = np.arange(length)
    transitions = np.eye(length)[np.column_stack([(states - 1).clip(0), (states + 1).clip(max=length - 1)])]
    return TabularMDP(
        transitions, discount=discount, terminal=states == length - 1, features=np.ones((length, 1))
    )


def create_cycle_model(minutes):
    """Return two states joined by two actions each way. A third action terminates from the second state."""
    transitions = np.eye(3)[[[1, 1, 1], [0, 0, 2], [2, 2, 2]]]
    allowed = [[1, 1, 0], [1, 1, 1], [1, 1, 1]]
    features = np.dstack([[*minutes, [0, 0, 0]], [[0, 1, 0]] * 3])
    names = ["minutes", "toll"]
    return TabularMDP(
        transitions, discount=1, terminal=[0, 0, 1], allowed=allowed, features=features, feature_names=names
    )


@pytest.mark.parametrize("discount", [0.9, 0.999, 0.999999, 1])
@pytest.mark.parametrize("start", [None, [5.0], [-300.0]])
def test_maximum_likelihood_converges_from_any_initial_weights(discount, start):
    mdp = create_corridor(discount)
    demos = simulate_soft_expert(mdp, [-1.5], initial_state=20)
    fit = irl.max_causal_entropy(mdp, demos, l2=0, start=start)
    assert fit.converged
    assert fit.weights[0] == pytest.approx(find_mle_weight(mdp, demos, -3, -0.8), abs=1e-3)


@pytest.mark.parametrize(
    "minutes", [[[1, 2, 0], [1, 2, 0]], [[0, 0, 0], [2, 3, -5]], [[-1, -2, 0], [4, 5, 0]]], ids=str
)
def test_non_negative_step_rewards_are_accepted_if_every_cycle_is_negative(minutes):
    mdp = create_cycle_model(minutes)
    demos = simulate_soft_expert(mdp, [-1, 0])
    fit = irl.max_causal_entropy(mdp, demos, l2=0, fixed={"toll": 0})
    assert fit.weights == pytest.approx([find_mle_weight(mdp, demos, -3, -0.7, [0]), 0], abs=1e-3)
    assert fit.standard_errors[1] == 0


def test_fit_rejects_cycle_with_non_negative_reward_for_all_weights():
    with pytest.raises(ValueError, match="no weights on these features"):
        irl.max_causal_entropy(
            create_cycle_model([[1, 1, 0], [-1, -1, 0]]),
            irl.Demonstrations.from_arrays([[0, 1, 2]], [[0, 2]]),
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"fare": 1}}, "fixed contains the unknown feature 'fare'.* minutes, toll"),
        ({"fixed": {"toll": np.nan}}, r"fixed\['toll'\]"),
        ({"start": [1]}, "start has shape"),
    ],
)
def test_invalid_weights_are_named_in_error(options, message):
    mdp = create_cycle_model([[1, 2, 0], [1, 2, 0]])
    with pytest.raises(ValueError, match=message):
        irl.max_causal_entropy(mdp, simulate_soft_expert(mdp, [-1, 0]), **options)


def test_fit_with_all_weights_fixed_returns_reward_of_fixed_weights():
    mdp = create_cycle_model([[1, 2, 0], [1, 2, 0]])
    demos = simulate_soft_expert(mdp, [-1, 0])
    fit = irl.max_causal_entropy(mdp, demos, fixed={0: -2, "toll": 0.5})
    assert fit.log_likelihood == pytest.approx(irl.log_likelihood(mdp, mdp.reward([-2, 0.5]), demos).value)
    assert fit.standard_errors.tolist() == [0, 0]


def test_stop_reason_reports_cause_and_distance_from_optimum(monkeypatch):
    mdp = create_corridor(0.9)
    demos = simulate_soft_expert(mdp, [-1.5], initial_state=20)
    limited_fit = irl.max_causal_entropy(mdp, demos, max_iterations=2)
    assert not limited_fit.converged
    assert (
        f"max_iterations in iteration 2, about {limited_fit.history[-1]['gap'] ** 0.5:.2g} standard"
        in limited_fit.stop_reason
    )
    monkeypatch.setattr(SoftProbabilities, "solve_nearby", lambda solution, weights: None)
    with pytest.warns(ConvergenceWarning, match="found no ascent step"):
        assert not irl.max_causal_entropy(mdp, demos, max_iterations=50).converged
