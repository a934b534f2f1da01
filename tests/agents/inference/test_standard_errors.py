"""Standard errors, against the formulas of a logit and against repeated samples."""

import numpy as np
import pytest
import score_intervals
from scipy import stats
from scipy.special import expit, logit

import irl_agents as irl
from irl_envs import TabularMDP

DESIGN = np.column_stack([np.ones(8), np.linspace(-1, 1, 8)])
LOGIT_MDP = TabularMDP(
    np.full((8, 2, 8), 1 / 8), discount=0, features=np.stack([np.zeros_like(DESIGN), DESIGN], axis=1)
)


def simulate_demonstrators(demonstrator_count, weight_scale, has_names=True):
    """Return two episodes of 15 choices for each demonstrator, who has individual weights."""
    rng = np.random.default_rng(0)
    states = rng.integers(8, size=(2 * demonstrator_count, 15))
    individual_weights = [0.3, 1] + weight_scale * rng.normal(size=(demonstrator_count, 2))
    utilities = (DESIGN[states] @ individual_weights.repeat(2, axis=0)[..., None])[..., 0]
    actions = utilities + rng.logistic(size=states.shape) > 0
    names = [f"person {index // 2}" for index in range(2 * demonstrator_count)] if has_names else ""
    return irl.Demonstrations.from_arrays(states, actions.astype(int), performers=names)


def compute_reference_covariances(demos, weights, rows_per_cluster):
    design = DESIGN[demos.states]
    probabilities = expit(design @ weights)
    scores = design * (demos.actions - probabilities)[:, None]
    bread = np.linalg.inv((design.T * probabilities * (1 - probabilities)) @ design)
    sums = scores.reshape(-1, rows_per_cluster, 2).sum(axis=1)
    return {
        "information": bread,
        "outer_product": np.linalg.inv(scores.T @ scores),
        "cluster": len(sums) / (len(sums) - 1) * bread @ sums.T @ sums @ bread,
    }


@pytest.mark.parametrize("covariance_type", ["information", "outer_product", "cluster"])
def test_covariance_matches_logit_formula(covariance_type):
    demos = simulate_demonstrators(12, 1)
    fit = irl.max_causal_entropy(LOGIT_MDP, demos, l2=0, errors=covariance_type, tol=1e-12)
    assert fit.covariance == pytest.approx(
        compute_reference_covariances(demos, fit.weights, 30)[covariance_type], rel=1e-4
    )
    assert fit.critical_value == pytest.approx(
        stats.t.ppf(0.975, 11 if covariance_type == "cluster" else np.inf)
    )


@pytest.mark.parametrize(
    ("has_names", "rows", "description"), [(True, 30, "performer, 60 clusters"), (False, 15, "episode, 120 ")]
)
def test_default_errors_match_cluster_errors_for_heterogeneous_demonstrators(has_names, rows, description):
    demos = simulate_demonstrators(60, 1.5, has_names)
    fit = irl.max_causal_entropy(LOGIT_MDP, demos, l2=0)
    assert fit.standard_errors == pytest.approx(
        np.diag(compute_reference_covariances(demos, fit.weights, rows)["cluster"]) ** 0.5, rel=0.03
    )
    assert description in fit.summary().attrs["errors"] and description in repr(fit.summary().round(2))


def test_robust_errors_exist_where_the_outer_product_is_singular():
    mdp = TabularMDP(np.ones((1, 4, 1)), discount=0, features=[[[0, 0], [1, 1], [1, 0], [0, 1]]])
    actions = [0] * 30 + [1] * 20
    demos = irl.Demonstrations.from_arrays([[0] * 50], [actions])
    assert irl.max_causal_entropy(mdp, demos, l2=0).standard_errors == pytest.approx([12**-0.5] * 2, rel=1e-3)
    with pytest.raises(ValueError, match="outer product of the scores is singular"):
        irl.max_causal_entropy(mdp, demos, l2=0, errors="outer_product")


@pytest.mark.parametrize(("demonstrator_count", "weight_scale"), [(4, 0), (12, 0), (12, 1.5)])
def test_robust_errors_match_morel_bokossa_neerchal_correction(demonstrator_count, weight_scale):
    demos = simulate_demonstrators(demonstrator_count, weight_scale)
    fit = irl.max_causal_entropy(LOGIT_MDP, demos, l2=0)
    expected = compute_reference_covariances(demos, fit.weights, 30)
    design_effect = np.trace(np.linalg.solve(expected["information"], expected["cluster"])) / 2
    correction = min(0.5, 2 / (demonstrator_count - 2)) * max(design_effect, 1)
    assert fit.covariance == pytest.approx(
        expected["cluster"] + correction * expected["information"], rel=1e-4
    )
    assert fit.degrees_of_freedom == pytest.approx(
        (demonstrator_count - 1) * (1 + correction / design_effect) ** 2, rel=1e-4
    )


@pytest.mark.parametrize("lapse_rate", [0, "auto"])
def test_cluster_errors_use_the_observed_hessian(lapse_rate):
    """The demonstrator is epsilon-greedy, so the observed Hessian differs from the Fisher information."""
    rng = np.random.default_rng(0)
    mdp = TabularMDP(
        rng.dirichlet(np.full(8, 0.2), (8, 3)), discount=0.9, features=rng.normal(size=(8, 3, 2))
    )
    policy = 0.8 * irl.soft_solve(mdp, mdp.reward([4, -2])).policy + 0.2 / 3
    demos = irl.rollout(mdp, policy, episodes=40, steps=100, seed=0)
    fit = irl.max_causal_entropy(mdp, demos, l2=0, lapse_rate=lapse_rate, errors="cluster")
    assert (fit.lapse_rate > 0) == (lapse_rate == "auto")

    def compute_episode_log_likelihoods(parameters):
        rate = expit(parameters[2:]).sum()
        probabilities = (1 - rate) * irl.soft_solve(mdp, mdp.reward(parameters[:2])).policy + rate / 3
        decision_mask = demos.actions >= 0
        return np.bincount(
            demos.episode_indices[decision_mask],
            np.log(probabilities[demos.states[decision_mask], demos.actions[decision_mask]]),
        )

    def compute_derivatives(function, parameters):
        steps = 1e-3 * np.eye(parameters.size)
        return np.array([function(parameters + step) - function(parameters - step) for step in steps]) / 2e-3

    estimate = np.append(fit.weights, logit([fit.lapse_rate]) if fit.lapse_rate else [])
    scores = compute_derivatives(compute_episode_log_likelihoods, estimate)
    hessian = compute_derivatives(
        lambda x: compute_derivatives(compute_episode_log_likelihoods, x).sum(axis=1), estimate
    )
    influences = np.linalg.solve(hessian, scores)[:2]
    assert fit.covariance == pytest.approx(40 / 39 * influences @ influences.T, rel=0.02)


def test_bootstrap_matches_sandwich_for_any_worker_count():
    demos = simulate_demonstrators(40, 1)
    serial, parallel = (
        irl.max_causal_entropy(LOGIT_MDP, demos, l2=0, errors="bootstrap", resamples=150, workers=n)
        for n in (1, 2)
    )
    assert serial.covariance.tolist() == parallel.covariance.tolist()
    assert serial.standard_errors == pytest.approx(
        np.diag(compute_reference_covariances(demos, serial.weights, 30)["cluster"]) ** 0.5, rel=0.15
    )
    with pytest.raises(ValueError, match="at least two episodes or performers"):
        irl.max_causal_entropy(LOGIT_MDP, demos[0], errors="bootstrap")


def test_errors_with_estimated_dynamics_match_joint_bootstrap():
    mdp, demos, _ = score_intervals.sample_estimated_dynamics(np.random.default_rng(3))
    robust_errors, information_errors, bootstrap_errors = (
        irl.max_causal_entropy(mdp, demos, errors=covariance_type, resamples=100, workers=1).standard_errors
        for covariance_type in ("robust", "information", "bootstrap")
    )
    assert (robust_errors / information_errors).max() > 1.25
    assert robust_errors == pytest.approx(bootstrap_errors, rel=0.2)


@pytest.mark.parametrize(
    "setting", ["10 heterogeneous demonstrators", "one weight per state, weight scale 5"]
)
def test_robust_intervals_keep_coverage_when_information_intervals_undercover(setting):
    rows = [score_intervals.score_coverage(seed, setting) for seed in range(500, 525)]
    assert 89 < np.mean([row["robust"] for row in rows]) < 99.5
    assert np.mean([row["information"] for row in rows]) < 89


def test_weights_shifted_unequally_by_constant_have_infinite_errors():
    """A constant value shift c adds (1 - discount) c to the step weight and c to the goal weight."""
    corridor = TabularMDP(
        np.eye(4)[[[0, 1], [0, 2], [1, 3], [3, 3]]],
        discount=0.9,
        terminal=[0, 0, 0, 1],
        initial=[1, 0, 0, 0],
        features=[[1, 0]] * 3 + [[0, 1]],
    )
    policy = irl.soft_solve(corridor, corridor.reward([-1, 1])).policy
    fit = irl.max_causal_entropy(corridor, irl.rollout(corridor, policy, episodes=50, steps=100, seed=0))
    assert np.isinf(fit.standard_errors).all()


def test_intervals_account_for_attenuation_from_noisy_dynamics():
    coverage_flags = []
    for seed in range(10):
        mdp, demos, weights = score_intervals.sample_diffuse_dynamics(
            np.random.default_rng(seed), concentration=0.3
        )
        table = irl.max_causal_entropy(mdp, demos).summary()
        coverage_flags += list((table["low_95"] < weights) & (weights < table["high_95"]))
    assert np.mean(coverage_flags) > 0.85
