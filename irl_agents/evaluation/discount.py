"""Estimate the discount from its profile likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize_scalar

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import require_actions, split_labeled
from irl_agents.inference.estimation import ROUNDING_TOLERANCE, Maximizer, parse_weights
from irl_agents.inference.model_selection import estimate_weights
from irl_agents.learners.max_causal_entropy import max_causal_entropy
from irl_agents.models.tabular import get_choice_model
from irl_agents.models.tasks import Tasks, as_model
from irl_agents.priors.defaults import create_normal_prior
from irl_agents.results.soft import SoftFit
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_envs.mdp import Model, TabularMDP

DISCOUNT_GRID = (0, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 0.9999)
PRIOR_PRECISION = 1e-6  # a stronger prior would favor the discount that needs the smallest weights
RELATIVE_TOLERANCE = 1 / 300  # of the distance between two discounts that were tried


@dataclass(frozen=True, repr=False)
class DiscountEstimate:
    """The result of ``estimate_discount``.

    Attributes:
        estimate: The maximum-likelihood discount.
        low_95: The lower limit of its 95% confidence interval.
        high_95: The upper limit of that interval.
        identified: False if every discount fits the data about as well. ``estimate`` is then NaN.
        profile: The maximum ``log_likelihood`` at each discount that was tried.
        fit: The fit at ``estimate``, whose standard errors include the uncertainty of the discount. If the
            discount is not identified, the fit at the model's discount.
    """

    estimate: float
    low_95: float
    high_95: float
    identified: bool
    profile: pd.DataFrame
    fit: SoftFit

    def __repr__(self) -> str:
        if not self.identified:
            return "The discount is not identified: every value from 0 to 1 fits the data about as well."
        interval = f"from {self.low_95:.4g} to {self.high_95:.4g}"
        return f"The discount is {self.estimate:.4g}, with a 95% interval {interval}."


@limit_blas_threads
def estimate_discount(model: Model, demos: Demonstrations, **options: Any) -> DiscountEstimate:
    """Estimate the discount factor by maximizing the profile likelihood.

    The weights of ``max_causal_entropy`` are re-estimated at each candidate discount. The model's own
    discount does not affect the estimate.

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations, with actions.
        **options: Keyword arguments of ``max_causal_entropy``.

    Returns:
        The estimate, with an interval from the profile likelihood that is widened by the design effect.

    Raises:
        ValueError: If ``demos`` has no actions or does not match ``model``.
    """
    mdp = as_model(model)
    expert_demos = split_labeled(mdp, demos)[0]
    require_actions(expert_demos, "estimating the discount")
    profile = _ProfileLikelihood(
        mdp, expert_demos, parse_weights("fixed", options.get("fixed"), mdp.feature_names)
    )
    grid_values = np.array([profile(discount) for discount in DISCOUNT_GRID])
    max_index = int(grid_values.argmax())
    if np.ptp(grid_values) > 1:
        bounds = (
            DISCOUNT_GRID[max(max_index - 1, 0)],
            DISCOUNT_GRID[min(max_index + 1, len(DISCOUNT_GRID) - 1)],
        )
        tolerance = RELATIVE_TOLERANCE * np.ptp(bounds)
        minimize_scalar(lambda discount: -profile(discount), bounds=bounds, options={"xatol": tolerance})
    best_discount = max(profile.maxima, key=profile)
    fit = max_causal_entropy(mdp.replace(discount=best_discount), demos, **options)
    design_effect = 1.0 if fit.design_effects is None else fit.design_effects.mean()
    threshold = profile(best_discount) - design_effect * fit.critical_value**2 / 2
    if grid_values.min() >= threshold:
        fit = max_causal_entropy(model, demos, **options)
        return DiscountEstimate(np.nan, 0, 1, False, profile.to_dataframe(), fit)
    low, high = profile.find_interval(threshold)
    # The change in the weights per standard error of the discount.
    shift = (profile.fit_discount(high)[1] - profile.fit_discount(low)[1]) / (2 * fit.critical_value)
    fit = fit.add_covariance(np.outer(shift, shift), "the estimated discount")
    return DiscountEstimate(
        best_discount, low, 1.0 if high == DISCOUNT_GRID[-1] else high, True, profile.to_dataframe(), fit
    )


class _ProfileLikelihood:
    """The maximum log-likelihood as a function of the discount. ``maxima`` caches it with its weights."""

    def __init__(self, mdp: TabularMDP | Tasks, demos: Demonstrations, fixed: np.ndarray) -> None:
        self._mdp = mdp
        self._demos = demos
        self._fixed = fixed
        self.maxima: dict[float, tuple[float, np.ndarray]] = {}

    def __call__(self, discount: float) -> float:
        return self.fit_discount(discount)[0]

    def fit_discount(self, discount: float) -> tuple[float, np.ndarray]:
        """Return the maximum log-likelihood and its weights, warm-started from the nearest cached one."""
        if discount not in self.maxima:
            nearest = min(
                self.maxima, key=lambda cached_discount: abs(cached_discount - discount), default=None
            )
            likelihood = get_choice_model(self._mdp.replace(discount=discount)).create_likelihood(self._demos)
            estimate = estimate_weights(
                likelihood,
                np.ones(self._demos.states.size),
                Maximizer(),
                tolerance=ROUNDING_TOLERANCE,
                prior=create_normal_prior(PRIOR_PRECISION * likelihood.feature_scales**2),
                lapse_rate=0,
                fixed=self._fixed,
                start=self.maxima[nearest][1] if nearest else None,
            )
            self.maxima[float(discount)] = estimate.evaluation.value, estimate.weights
        return self.maxima[discount]

    def find_interval(self, threshold: float) -> tuple[float, float]:
        """Return the smallest and the largest discount whose log-likelihood reaches ``threshold``."""
        discounts = sorted(self.maxima)
        accepted_indices = [index for index, discount in enumerate(discounts) if self(discount) >= threshold]

        def find_crossing(inner: int, outer: int) -> float:
            if not 0 <= outer < len(discounts):
                return discounts[inner]
            bracket = discounts[inner], discounts[outer]
            tolerance = RELATIVE_TOLERANCE * np.ptp(bracket)
            return float(brentq(lambda discount: self(discount) - threshold, *bracket, xtol=tolerance))

        low = find_crossing(accepted_indices[0], accepted_indices[0] - 1)
        high = find_crossing(accepted_indices[-1], accepted_indices[-1] + 1)
        return low, high

    def to_dataframe(self) -> pd.DataFrame:
        discounts = pd.Index(sorted(self.maxima), name="discount")
        return pd.DataFrame({"log_likelihood": list(map(self, discounts))}, index=discounts)
