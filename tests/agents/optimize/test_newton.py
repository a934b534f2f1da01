"""The optimizer and the objective, on terms that are independent of MDPs."""

import numpy as np
import pytest
from hypothesis import given
from random_models import compute_central_differences, seeds
from scipy import optimize, sparse, stats
from scipy.special import expit

from irl_agents.optimize.newton import iterate_newton
from irl_agents.optimize.objective import Curvature, Evaluation, Objective, ParameterBlock
from irl_agents.priors.defaults import create_normal_prior
from irl_agents.priors.distributions import LogitBeta, WeightPrior


class PoissonTerm(Evaluation):
    """A Poisson regression on the concatenated blocks. It serves as its own evaluation."""

    curvature_cost = 1

    def __init__(self, block_names, design, counts, coefficients=None):
        self.block_names = block_names
        self.design = design
        self.counts = counts
        if coefficients is not None:
            self.rates = np.exp(design @ coefficients)
            self.value = counts @ design @ coefficients - self.rates.sum()

    def evaluate(self, parameters, previous):
        coefficients = np.concatenate([parameters[name] for name in self.block_names])
        if np.abs(coefficients).max() > 20:
            return None
        return PoissonTerm(self.block_names, self.design, self.counts, coefficients)

    @property
    def gradient(self):
        return (self.counts - self.rates) @ self.design

    def compute_curvature(self):
        return Curvature(*[(self.design.T * self.rates) @ self.design] * 2)

    def multiply_curvature(self, vector):
        return self.compute_curvature().exact @ vector


def create_initial_point(seed):
    """Evaluate an objective whose two terms share the block ``weights``. Its last parameter is fixed."""
    rng = np.random.default_rng(seed)
    terms = [
        PoissonTerm(names, rng.normal(size=(30, size)), rng.poisson(3, 30))
        for names, size in ((("weights",), 3), (("offset", "weights"), 4))
    ]
    blocks = {
        "weights": ParameterBlock(create_normal_prior(np.ones(3)), np.array([1, 3, 1]), np.arange(3) < 2),
        "offset": ParameterBlock(LogitBeta(2, 3), np.ones(1), np.ones(1, bool)),
    }
    return Objective(terms, blocks).evaluate({"weights": np.array([1, -1, 0.3]), "offset": np.zeros(1)})


@given(seeds)
def test_objective_derivatives_match_finite_differences(seed):
    point = create_initial_point(seed)
    hessian = compute_central_differences(lambda step: point.apply_step(step).gradient, 3)
    assert point.gradient == pytest.approx(
        compute_central_differences(lambda step: point.apply_step(step).value, 3), rel=1e-4, abs=1e-3
    )
    assert point.compute_curvature().exact == pytest.approx(-hessian, rel=1e-4, abs=1e-3)
    assert point.multiply_curvature(np.ones(3)) == pytest.approx(point.compute_curvature().exact.sum(axis=1))


@pytest.mark.parametrize("curvature_cost", [1, np.inf], ids=["Cholesky", "conjugate gradients"])
@pytest.mark.parametrize("seed", range(3))
def test_newton_converges_to_same_maximum_as_scipy(seed, curvature_cost, monkeypatch):
    monkeypatch.setattr(PoissonTerm, "curvature_cost", curvature_cost)
    start = create_initial_point(seed)
    points = [iterate.point for iterate in iterate_newton(start, tolerance=1e-12, damping=1)]
    reference = optimize.minimize(
        lambda step: -start.apply_step(step).value, np.zeros(3), bounds=[(-5, 5)] * 3, tol=1e-14
    )
    for name, expected in start.compute_parameters(reference.x).items():
        assert points[-1].parameters[name] == pytest.approx(expected, abs=1e-5)
    assert points[-1].parameters["weights"][2] == 0.3
    assert (np.diff([point.value for point in points]) > -1e-8).all()


def test_weight_prior_is_a_product_of_named_densities():
    coupling = np.array([[2.0, 1], [1, 3]])
    locations = np.array([0.0, 5])
    prior = WeightPrior(locations, np.array([2.5, 4]) ** -2, np.array([1.0, 0]), sparse.csr_array(coupling))

    def compute_expected_log_density(values):
        normal_factor = stats.multivariate_normal(locations, np.linalg.inv(coupling)).logpdf(values)
        return stats.cauchy(0, 2.5).logpdf(values[0]) + stats.norm(5, 4).logpdf(values[1]) + normal_factor

    values = np.array([7.0, 2])
    evaluation = prior.evaluate(values)
    assert evaluation.value == pytest.approx(
        compute_expected_log_density(values) - compute_expected_log_density(locations)
    )
    assert evaluation.gradient == pytest.approx(
        compute_central_differences(lambda x: compute_expected_log_density(values + x), 2)
    )
    assert -evaluation.compute_curvature().exact == pytest.approx(
        compute_central_differences(lambda x: prior.evaluate(values + x).gradient, 2)
    )


def test_logit_beta_is_the_density_of_the_log_odds():
    rate = expit(-1.5)
    expected = stats.beta(0.5, 4).logpdf(rate) + np.log(rate * (1 - rate))
    assert LogitBeta(0.5, 4).evaluate(np.array([-1.5])).value == pytest.approx(expected)
