"""The default prior agrees with unpenalized maximum likelihood wherever that is well determined."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import irl_agents as irl
from irl_agents.optimize import newton
from irl_envs import TabularMDP

TRUE_WEIGHTS = np.array([-0.08, -0.6])


def create_static_choice_problem(features, chosen, allowed=None, last_row=0.0):
    """Return a model and episodes in which each choice set is a state, and every action terminates."""
    count, option_count, _ = features.shape
    transitions = np.zeros((count + 1, option_count, count + 1))
    transitions[..., -1] = 1
    mdp = TabularMDP(
        transitions,
        discount=1,
        terminal=np.arange(count + 1) == count,
        features=np.concatenate([features, np.full((1, *features.shape[1:]), last_row)]),
        allowed=None if allowed is None else np.vstack([allowed, np.ones(option_count)]),
    )
    return mdp, irl.Demonstrations.from_arrays([[state, count] for state in range(count)], chosen[:, None])


def simulate_mode_choices(count=300, seed=0):
    """Return travel times and fares of four modes, and logit choices among the first three."""
    rng = np.random.default_rng(seed)
    features = rng.uniform([5, 0], [60, 5], (count, 4, 2))
    return features, (features[:, :3] @ TRUE_WEIGHTS + rng.gumbel(size=(count, 3))).argmax(axis=1)


def fit_default_weights(*problem, **options):
    return irl.max_causal_entropy(*create_static_choice_problem(*problem, **options)).weights


@pytest.mark.parametrize("count", [12, 300])
@pytest.mark.parametrize("fill_value", [999, np.nan])
def test_weights_are_invariant_to_masked_entries_terminal_rows_offsets_and_zero_features(count, fill_value):
    features, chosen = simulate_mode_choices(count)
    expected = fit_default_weights(features[:, :3], chosen)
    modified_features = features.copy()
    modified_features[:, 3] = fill_value
    modified_features += np.random.default_rng(1).uniform(0, 1440, (count, 1, 2))
    modified_features = np.dstack([modified_features, np.zeros((count, 4, 40))])
    allowed = np.tile([1, 1, 1, 0], (count, 1))
    assert fit_default_weights(modified_features, chosen, allowed, last_row=fill_value)[:2] == pytest.approx(
        expected, rel=1e-4
    )


@pytest.mark.parametrize("minutes", [1e3, 1e6, 1e12])
@pytest.mark.parametrize("stride", [1, 7, 100])
def test_unchosen_outlier_option_does_not_change_weights(minutes, stride):
    features, chosen = simulate_mode_choices()
    mle_fit = irl.max_causal_entropy(*create_static_choice_problem(features[:, :3], chosen), l2=0)
    allowed = np.ones((300, 4), bool)
    features[:, 3, 0] = minutes
    allowed[:, 3] = np.arange(300) % stride == 0
    fit = irl.max_causal_entropy(*create_static_choice_problem(features, chosen, allowed))
    assert (np.abs(fit.weights - mle_fit.weights) < 0.25 * mle_fit.standard_errors).all()
    assert fit.standard_errors == pytest.approx(mle_fit.standard_errors, rel=0.1)


@pytest.mark.parametrize("use_conjugate_gradients", [False, True])
def test_large_weight_among_irrelevant_features_is_not_overshrunk(use_conjugate_gradients, monkeypatch):
    rng = np.random.default_rng(0)
    differences = rng.normal(size=(1200, 30))
    chosen = (12 * differences[:, 0] + rng.logistic(size=1200) > 0).astype(int)
    problem = create_static_choice_problem(
        np.stack([np.zeros_like(differences), differences], axis=1), chosen
    )
    mle_fit = irl.max_causal_entropy(*problem, l2=0)
    reference = LogisticRegression(C=1e12, fit_intercept=False, tol=1e-10, max_iter=5000).fit(
        differences, chosen
    )
    assert mle_fit.weights == pytest.approx(reference.coef_[0], abs=2e-3)
    if use_conjugate_gradients:
        monkeypatch.setattr(newton, "MAX_CHOLESKY_COST", 0)
    assert (
        np.abs(irl.max_causal_entropy(*problem).weights - mle_fit.weights) < 0.5 * mle_fit.standard_errors
    ).all()


def test_default_prior_has_lower_error_than_maximum_likelihood_on_few_choices():
    def compute_error(seed, **options):
        features, chosen = simulate_mode_choices(8, seed)
        weights = irl.max_causal_entropy(
            *create_static_choice_problem(features[:, :3], chosen), **options
        ).weights
        return np.sum((weights / TRUE_WEIGHTS - 1) ** 2)

    errors = np.array([[compute_error(seed), compute_error(seed, l2=1e-9)] for seed in range(30)])
    assert errors[:, 0].mean() < errors[:, 1].mean() / 2


def create_membership_problem(features):
    mdp = TabularMDP(np.full((2, 2, 2), 0.5), discount=0, features=features, feature_names=["buy", "member"])
    return mdp, irl.Demonstrations.from_arrays([[0] * 30 + [1] * 8], [[0] * 20 + [1] * 18])


def test_separating_feature_is_named_in_warning():
    problem = create_membership_problem([[[0, 0], [1, 0]], [[0, 0], [1, 1]]])
    with pytest.warns(UserWarning, match="separated by member:"):
        mle_fit = irl.max_causal_entropy(*problem, l2=0)
    assert mle_fit.weights[0] == pytest.approx(-np.log(2), abs=1e-3)
    assert mle_fit.standard_errors == pytest.approx([np.sqrt(3 / 20), np.inf], rel=0.02)
    assert irl.max_causal_entropy(*problem).separating.tolist() == [False, True]


def test_jointly_separating_features_are_named_in_warning():
    with pytest.warns(UserWarning, match="separated by buy, member:"):
        fit = irl.max_causal_entropy(*create_membership_problem([[[0, 0], [1, 1]], [[0, 0], [1, 2]]]), l2=0)
    assert np.isinf(fit.standard_errors).all()


@pytest.mark.parametrize("first_year", [0, 2000])
def test_trend_with_intercept_is_invariant_to_first_year(first_year):
    rng = np.random.default_rng(0)
    years = rng.integers(21, size=400)
    features = np.zeros((400, 2, 2))
    features[:, 1] = np.column_stack([np.ones(400), first_year + years])
    chosen = (rng.logistic(size=400) < 3 - 0.3 * years).astype(int)
    mle_weight = LogisticRegression(C=1e9).fit(years[:, None], chosen).coef_[0, 0]
    # The tolerance is half a standard error.
    assert fit_default_weights(features, chosen)[1] == pytest.approx(mle_weight, abs=0.015)


def test_nearly_collinear_features_keep_weights_and_standard_errors():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 3, 3))
    features[..., 1] = features[..., 0] + 0.003 * rng.normal(size=(400, 3))
    problem = create_static_choice_problem(
        features, (features @ [300, -300, 0.5] + rng.gumbel(size=(400, 3))).argmax(axis=1)
    )
    default_fit = irl.max_causal_entropy(*problem)
    mle_fit = irl.max_causal_entropy(*problem, l2=0)
    assert (np.abs(default_fit.weights - mle_fit.weights) < mle_fit.standard_errors / 2).all()
    assert default_fit.standard_errors == pytest.approx(mle_fit.standard_errors, rel=0.15)


def test_conjugate_gradients_reach_same_default_estimate(monkeypatch):
    rng = np.random.default_rng(0)
    mdp = TabularMDP(np.full((200, 4, 200), 1 / 200), discount=0.5, features=rng.normal(size=(200, 4, 40)))
    policy = irl.soft_solve(mdp, mdp.reward(rng.choice([-1.0, 1.0], 40))).policy
    demos = irl.rollout(mdp, policy, episodes=100, steps=100, seed=0)
    cholesky_fit = irl.max_causal_entropy(mdp, demos)
    monkeypatch.setattr(newton, "MAX_CHOLESKY_COST", 0)
    matrix_free_fit = irl.max_causal_entropy(mdp, demos)
    assert matrix_free_fit.weights == pytest.approx(cholesky_fit.weights, abs=1e-4)
    assert len(matrix_free_fit.history) < 2 * len(cholesky_fit.history)
