"""The likelihood-ratio test of two nested fits."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsmr
from scipy.special import chdtrc, fdtrc

from irl_agents.io.labels import format_truncated_list
from irl_agents.models.tabular import get_choice_model
from irl_agents.results.fit import Fit
from irl_envs.mdp import Model

LSMR_TOLERANCE = 1e-10
LSMR_MAX_ITERATIONS = 2000
MAX_RELATIVE_RESIDUAL = 1e-3  # of a reward that lies in the span of the features


def likelihood_ratio_test(smaller: Fit, larger: Fit) -> pd.Series:
    """Test a restricted fit against a more general fit to the same decisions.

    The decisions of one demonstrator are correlated, so the statistic is divided by the mean design effect of
    the added weights before the p-value is computed. This is the first-order correction of Rao and Scott.

    Args:
        smaller: The restricted fit of ``max_causal_entropy``, which lacks some features or has fixed weights.
        larger: The general fit.

    Returns:
        A series of ``statistic`` (twice the increase in log-likelihood, uncorrected), ``degrees_of_freedom``,
        ``design_effect``, ``p_value``, ``aic`` and ``bic``. The last two are the criterion of ``larger``
        minus that of ``smaller``, so a negative value favors ``larger``.

    Raises:
        ValueError: If a fit has no standard errors, if the fits differ in their data or discount, or if they
            are not nested.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> coin = TabularMDP([[[1], [1]]], discount=0, features=[[[0], [1]]])
        >>> demos = irl.Demonstrations.from_arrays([[0] * 100], [[1] * 75 + [0] * 25])
        >>> restricted = irl.max_causal_entropy(coin, demos, l2=0, fixed={0: 0.5})
        >>> general = irl.max_causal_entropy(coin, demos, l2=0)
        >>> print(irl.likelihood_ratio_test(restricted, general)["p_value"].round(3))
        0.007
    """
    for name, fit in (("smaller", smaller), ("larger", larger)):
        if getattr(fit, "parameters", None) is None:
            raise ValueError(f"{name} must be a fit of max_causal_entropy with standard errors.")
    if smaller.decisions != larger.decisions:
        raise ValueError(
            f"The fits are to different data: {smaller.decisions:,.0f} and {larger.decisions:,.0f} decisions."
        )
    _require_nested(smaller, larger)
    degrees_of_freedom = larger.parameters - smaller.parameters
    if degrees_of_freedom < 1:
        raise ValueError(
            f"larger must identify more weights than smaller, but they identify {larger.parameters} "
            f"and {smaller.parameters}."
        )
    statistic = max(2 * (larger.log_likelihood - smaller.log_likelihood), 0)
    free_names = {
        name
        for name, error in zip(smaller.model.feature_names, smaller.standard_errors, strict=True)
        if error
    }
    added_mask = np.array([name not in free_names for name in larger.model.feature_names])
    added_mask &= larger.standard_errors > 0
    design_effects = larger.design_effects[added_mask] if added_mask.any() else larger.design_effects
    design_effect = float(design_effects.mean())
    return pd.Series(
        {
            "statistic": statistic,
            "degrees_of_freedom": degrees_of_freedom,
            "design_effect": design_effect,
            "p_value": _compute_p_value(
                statistic / design_effect, degrees_of_freedom, larger.degrees_of_freedom
            ),
            "aic": larger.aic - smaller.aic,
            "bic": larger.bic - smaller.bic,
        }
    )


def _require_nested(smaller: Fit, larger: Fit) -> None:
    action_counts = (smaller.action_counts, larger.action_counts)
    if all(counts is not None for counts in action_counts) and not np.array_equal(*action_counts):
        raise ValueError("The fits are to different data: their action counts differ.")
    smaller_discount = smaller.model.parts["discount"]
    larger_discount = larger.model.parts["discount"]
    if smaller_discount != larger_discount:
        raise ValueError(
            f"The fits have different discounts, {smaller_discount} and {larger_discount}; "
            "see estimate_discount."
        )
    if (smaller.lapse_rate > 0) != (larger.lapse_rate > 0):
        raise ValueError(
            f"The fits are not nested: their lapse rates are {smaller.lapse_rate:.3g} and "
            f"{larger.lapse_rate:.3g}. Fit both with the same numeric lapse_rate, such as 0."
        )
    larger_names = set(larger.model.feature_names)
    missing_names = [name for name in smaller.model.feature_names if name not in larger_names]
    if missing_names and _is_outside_feature_span(larger.mdp, smaller.reward):
        raise ValueError(
            "The fits are not nested: the features of larger cannot express "
            f"{format_truncated_list(missing_names)}. Compare their aic, or use cross_validate."
        )


def _is_outside_feature_span(model: Model | None, reward: np.ndarray | None) -> bool:
    """Return whether no weights reproduce ``reward`` up to a constant, or False if that cannot be checked."""
    if model is None or reward is None:
        return False
    choice_model = get_choice_model(model)
    if choice_model.task_names or len(reward) != choice_model.n_states:  # stacking tasks may be too expensive
        return False
    feature_map = choice_model.mdp.feature_map
    states, actions = np.nonzero(choice_model.mdp.valid_pair_mask)
    target = reward[states] if reward.ndim == 1 else reward[states, actions]
    features = feature_map.matrix[feature_map.get_rows(states, actions)]
    scaled_features = features @ sparse.diags_array(1 / feature_map.ranges)
    residual_norm = lsmr(
        sparse.hstack([scaled_features, np.ones((states.size, 1))]),
        target,
        atol=LSMR_TOLERANCE,
        btol=LSMR_TOLERANCE,
        maxiter=LSMR_MAX_ITERATIONS,
    )[3]
    return bool(residual_norm > MAX_RELATIVE_RESIDUAL * np.linalg.norm(target))


def _compute_p_value(statistic: float, numerator_df: int, denominator_df: float) -> float:
    """Return the chi-squared tail probability, or that of F if the design effect comes from few clusters."""
    if np.isinf(denominator_df):
        return float(chdtrc(numerator_df, statistic))
    return float(fdtrc(numerator_df, denominator_df, statistic / numerator_df))
