"""The result of a likelihood-based learner, which predicts actions and has standard errors."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.inference.covariance import compute_matrix_root
from irl_agents.inference.estimation import Estimate, WeightsLike, parse_weights
from irl_agents.inference.identification import DIRECTION_TOLERANCE
from irl_agents.inference.sampling import sample_posterior
from irl_agents.inference.standard_errors import MAX_FEATURES, UNCERTAINTY_FIELDS, Resampler, Uncertainty
from irl_agents.io.episodes import NO_ACTION
from irl_agents.models.tabular import get_choice_model
from irl_agents.models.tasks import as_model
from irl_agents.priors.distributions import WeightPrior
from irl_agents.results.fields import Array, MaybeNone, Plain
from irl_agents.results.fit import Fit, count_initial_states
from irl_agents.results.identification_report import describe_identification, warn_of_unobserved_features
from irl_agents.results.policies import FittedPolicies
from irl_agents.results.population import Population
from irl_agents.results.tables import create_labeled_table
from irl_agents.results.terminal_states import (
    count_terminal_states,
    describe_terminal_states,
    warn_of_missing_terminal_features,
)
from irl_envs import checks
from irl_envs.limits import check_limit
from irl_envs.mdp import Model
from irl_envs.sampling import Seed

if TYPE_CHECKING:
    import pandas as pd

MIN_PSEUDO_R_SQUARED = 0.05
_PER_FEATURE_FIELDS = (
    "l2",
    "standard_errors",
    "design_effects",
    "separating",
    "from_level",
    "unmet",
    "unidentified",
)
_TRANSFERRED_FIELDS = (
    "converged",
    "degrees_of_freedom",
    "error_method",
    "lapse_rate",
    "draw_scale",
    "extras",
)
_POSTERIOR_FIELDS = ("choice_counts", "prior_parameters", "prior_precision_matrix")


@dataclass(kw_only=True, eq=False, repr=False)
class SoftFit(Fit):
    """The estimated reward weights of a soft-optimal (dynamic logit) demonstrator, with their uncertainty.

    The model is that of Ziebart, Bagnell and Dey (2010) and of Rust (1987). See ``Fit`` for the inherited
    fields.

    Attributes:
        soft_policy: Shape (S, A), the predicted action probabilities, including lapses.
        lapse_rate: The probability that an action is uniformly random.
        perseveres: Whether ``policy`` is termination-constrained: it continues, as the demonstrators do,
            where the reward's optimal policy would terminate.
        endings: The number of terminal states that the episodes reach in one MDP, if it is at least two.
        log_likelihood: The log-likelihood of the demonstrations, in nats.
        uniform_log_likelihood: Their log-likelihood under the uniform policy, in nats.
        decisions: The number of actions that were fitted.
        action_counts: The sorted counts of the actions, which identify the data set.
        l2: Shape (K,), the precision of the prior on each weight, at the estimate.
        matches_features: Whether the prior came from feature expectations, as the dynamics were contradicted.
        stop_reason: How the optimizer stopped, and how far from the optimum.
        covariance: Shape (K, K). Along an unidentified direction it is the prior's, or zero.
        standard_errors: Shape (K,). Infinite for a weight that the data do not identify by itself.
        error_method: A description of the covariance estimator.
        degrees_of_freedom: The degrees of freedom of the Student's t intervals, or None for normal ones.
        design_effects: Shape (K,), each variance as a multiple of that for independent decisions.
        parameters: The number of identified combinations of the weights.
        from_level: Shape (K,), a mask of the weights that are identified only up to a common constant. Their
            errors are those of their deviations from their mean.
        unidentified: Shape (M, K), directions in which the weights can move without worsening the fit.
        separating: Shape (K,), a mask of the weights that separate the choices, so that only the prior keeps
            them finite.
        unmet: Shape (K,), a mask of the features that occur in no demonstrated step.
        draw_scale: 1 if normal draws are plausible. Otherwise the factor that would make them so.
        choice_counts: Shape (M, 3), rows of state, action and count. This and the next two fields define
            the posterior, and are stored only if ``draw_scale`` is below 1.
        prior_parameters: Shape (3, K), the locations, precisions and tail indices of the prior.
        prior_precision_matrix: Shape (K, K), the precision matrix of the prior.
        unlabeled_weights: Shape (U,), 1 for each unlabeled episode that was pooled, and otherwise 0.
    """

    weights: Array[np.ndarray] = Array("K")
    soft_policy: Array[np.ndarray | MaybeNone] = Array("SA")
    lapse_rate: Plain[float] = Plain(int, float, default=0.0)
    perseveres: Plain[bool] = Plain(bool, default=False)
    endings: Plain[int | None] = Plain(int)
    log_likelihood: Plain[float | None] = Plain(int, float)
    uniform_log_likelihood: Plain[float | None] = Plain(int, float)
    decisions: Plain[float | None] = Plain(int, float)
    action_counts: Array[np.ndarray | MaybeNone] = Array("*")
    l2: Array[np.ndarray | MaybeNone] = Array("K")
    matches_features: Plain[bool] = Plain(bool, default=False)
    stop_reason: Plain[str | None] = Plain(str)
    covariance: Array[np.ndarray | MaybeNone] = Array("KK")
    standard_errors: Array[np.ndarray | MaybeNone] = Array("K")
    error_method: Plain[str | None] = Plain(str)
    degrees_of_freedom: Plain[float | None] = Plain(int, float)
    design_effects: Array[np.ndarray | MaybeNone] = Array("K")
    parameters: Plain[int | None] = Plain(int)
    from_level: Array[np.ndarray | MaybeNone] = Array("K")
    unidentified: Array[np.ndarray | MaybeNone] = Array("*K")
    separating: Array[np.ndarray | MaybeNone] = Array("K")
    unmet: Array[np.ndarray | MaybeNone] = Array("K")
    draw_scale: Plain[float] = Plain(int, float, default=1.0)
    choice_counts: Array[np.ndarray | MaybeNone] = Array("**")
    prior_parameters: Array[np.ndarray | MaybeNone] = Array("*K")
    prior_precision_matrix: Array[np.ndarray | MaybeNone] = Array("KK")
    unlabeled_weights: Array[np.ndarray | MaybeNone] = Array("*")
    _source: "SoftFit | None" = field(default=None)  # the fit that this one was transferred from

    @classmethod
    def from_estimate(
        cls,
        learner: str,
        model: Model,
        demos: Demonstrations,
        estimate: Estimate,
        covariance_type: str = "robust",
        resample: Resampler | None = None,
        **fields: object,
    ) -> Self:
        """Create a fit from an optimizer's estimate. Its policies and errors are computed on first use.

        Args:
            learner: The learner name to report.
            model: A model, or an environment that has one.
            demos: The encoded episodes that were fitted.
            estimate: The estimated parameters, with their likelihood and prior.
            covariance_type: The covariance estimator, as for ``errors`` in ``max_causal_entropy``.
            resample: A function that re-estimates the weights on resampled data, for the bootstrap.
            **fields: Other fields.

        Returns:
            The fit.
        """
        choice_model = get_choice_model(model)
        counts = estimate.evaluation.term.counts
        choice_mask = (demos.actions != NO_ACTION) & (estimate.row_weights > 0)
        constrained_states = demos.states[choice_mask] if choice_model.can_end_early else None
        fields |= _create_policy_fields(
            model, estimate.weights, estimate.lapse_rate, demos.states, constrained_states
        )
        terminal_state_count = count_terminal_states(model, demos)
        if terminal_state_count:
            warn_of_missing_terminal_features(model, demos, terminal_state_count)
        if choice_model.n_features <= MAX_FEATURES:
            uncertainty = Uncertainty(estimate, demos, covariance_type, resample)
            uncertainty.report_problems(choice_model.feature_names)
            fields |= {name: partial(uncertainty.compute_field, name) for name in UNCERTAINTY_FIELDS}
            posterior = demos, estimate.row_weights, estimate.prior, uncertainty
            fields |= {
                name: partial(_compute_posterior_field, name, *posterior) for name in _POSTERIOR_FIELDS
            }
        prior = estimate.prior.evaluate(estimate.weights)
        return cls.from_weights(
            learner,
            model,
            estimate.weights,
            lapse_rate=estimate.lapse_rate,
            endings=terminal_state_count,
            initial_counts=count_initial_states(demos),
            log_likelihood=estimate.evaluation.value,
            uniform_log_likelihood=float(
                counts @ np.log(estimate.solution.choice_sets.uniform_probabilities)
            ),
            decisions=float(counts.sum()),
            action_counts=np.sort(
                np.unique(demos.actions[demos.actions != NO_ACTION], return_counts=True)[1]
            ),
            l2=prior.diagonals.semidefinite + prior.coupling.diagonal(),
            **fields,
        )

    @property
    def policy_description(self) -> str:
        return (
            "its best policy that avoids early termination" if self.perseveres else super().policy_description
        )

    @property
    def critical_value(self) -> float:
        """The number of standard errors on each side of a 95% interval."""
        return float(stdtrit(self.degrees_of_freedom or np.inf, 0.975))

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self._compute_information_criterion(2)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self._compute_information_criterion(np.log(self.decisions or 1))

    def add_covariance(self, extra: np.ndarray, cause: str) -> Self:
        """Add another source of uncertainty to the covariance.

        Args:
            extra: Shape (K, K), the covariance to add.
            cause: A description of its source, which is appended to ``error_method``.

        Returns:
            A copy with the larger covariance and standard errors, or this fit if it has no covariance.
        """
        if self.covariance is None or self.standard_errors is None:
            return self
        return self.replace(
            covariance=self.covariance + extra,
            standard_errors=np.sqrt(self.standard_errors**2 + extra.diagonal()),
            error_method=f"{self.error_method}, allowing for {cause}",
        )

    def contrast(self, coefficients: WeightsLike) -> "pd.Series":
        """Estimate a linear combination of the weights.

        Args:
            coefficients: Shape (K,), or the nonzero ones by name, such as ``{"water": 1, "home": -1}``.

        Returns:
            The estimate, its standard error and its 95% interval. The error is finite if the data identify
            the combination, even if they identify none of its weights.

        Raises:
            ValueError: If a name is not a feature, or the fit has no covariance.
        """
        import pandas as pd

        vector = np.nan_to_num(parse_weights("The contrast", coefficients, self.model.feature_names))
        estimate = vector @ self.weights
        error = np.sqrt(max(vector @ self._get_covariance() @ vector, 0))
        assert self.unidentified is not None
        tolerances = DIRECTION_TOLERANCE * (np.abs(self.unidentified) @ np.abs(vector))
        if (np.abs(self.unidentified @ vector) > tolerances).any() or vector[self.unmet].any():
            error = np.inf
        return pd.Series({"estimate": estimate} | self._compute_interval(estimate, error))

    def draws(self, n: int, seed: Seed = 0) -> np.ndarray:
        """Draw weights from the approximate posterior.

        They are normal with the fit's ``covariance`` where that approximates the posterior. Elsewhere, as
        where the choices separate, they come from Hamiltonian Monte Carlo, which needs the fit's model.

        Args:
            n: The number of draws.
            seed: The random seed or generator.

        Returns:
            An array of shape (n, K).

        Raises:
            ValueError: If ``n`` is not a positive integer, or the fit has no covariance.
        """
        count = checks.validate_integer("n", n)
        check_limit(f"With n={count:,}, the draws", count * self.weights.size, "cells")
        rng = np.random.default_rng(seed)
        if self.draw_scale < 1 and self._source is not None:
            return self._source.draws(count, rng)[:, self._source.match_features(self.model.feature_names)]
        covariance_factor = compute_matrix_root(self._get_covariance())
        if self.draw_scale < 1:
            if estimate := self._restore_estimate():
                return sample_posterior(estimate, covariance_factor, self.draw_scale, count, rng)
            warnings.warn(
                "This posterior is far from normal, and the fit has no model to sample it with. The draws "
                "are plausible but underdispersed; use Fit.load(path, model) with the fitted model.",
                stacklevel=2,
            )
        normal_draws = rng.standard_normal((count, len(covariance_factor)))
        return self.weights + self.draw_scale * normal_draws @ covariance_factor.T

    def get_population(self) -> Population:
        return Population(self.weights[None], lapse_rates=np.array([self.lapse_rate]))

    def sample_populations(self, count: int, rng: np.random.Generator) -> list[Population]:
        """Draw populations from the uncertainty of the weights.

        Normal draws are antithetic, and are scaled to match the Student's t intervals.

        Args:
            count: The number of draws.
            rng: The random number generator.

        Returns:
            ``count`` populations in the format of ``get_population``.
        """
        if self.draw_scale < 1:
            offsets = self.draws(count, rng) - self.weights
        else:
            base_offsets = self.draws((count + 1) // 2, rng) - self.weights
            offsets = np.vstack([base_offsets, -base_offsets])[:count] * self.critical_value / ndtri(0.975)
        population = self.get_population()
        return [replace(population, weights=population.weights + offset) for offset in offsets]

    def transfer(self, model: Model) -> "SoftFit":
        """Apply the weights, with their uncertainty, to another model that has the same features.

        Args:
            model: A model, or an environment that has one. Features are matched by name.

        Returns:
            A fit with the reward and the policies of ``model``.

        Raises:
            ValueError: If the features do not match.
        """
        choice_model = get_choice_model(model)
        order = self.match_features(choice_model.feature_names)
        weights = self.weights[order]
        fields = {name: vars(self)[name] for name in _TRANSFERRED_FIELDS}
        for name in (*_PER_FEATURE_FIELDS, "covariance"):
            array = getattr(self, name)
            if array is not None:
                fields[name] = array[order][:, order] if name == "covariance" else array[..., order]
        if "unmet" in fields and not choice_model.task_names:
            warn_of_unobserved_features(choice_model.mdp, fields["unmet"] & (weights == 0))
        constrained_states = np.arange(choice_model.n_states) if self.perseveres else None
        fields |= _create_policy_fields(model, weights, self.lapse_rate, None, constrained_states)
        return SoftFit.from_weights(self.learner, model, weights, _source=self, **fields)

    def summary(self) -> "pd.DataFrame":
        """Tabulate the weights with their standard errors and 95% intervals.

        Returns:
            A table by feature, with the columns ``weight``, ``standard_error``, ``low_95``, ``high_95`` and
            ``unidentified``, or only ``weight`` if the fit has no errors. ``attrs["errors"]`` names the
            covariance estimator, and ``attrs["unidentified"]`` lists what the data do not identify.
        """
        if self.standard_errors is None:
            return super().summary()
        weight_notes, unidentified, notes = describe_identification(
            self.model, self.standard_errors, self.unidentified, self.unmet, self.from_level, self.separating
        )
        columns = {"weight": self.weights} | self._compute_interval(self.weights, self.standard_errors)
        method = self.error_method or "from the outer product of the scores"  # as in version 1 of the file
        return create_labeled_table(
            "feature",
            self.model.feature_names,
            columns | {"unidentified": weight_notes},
            [f"Standard errors: {method}.", *notes],
            unidentified=unidentified,
            errors=method,
        )

    def by_state(self) -> "pd.DataFrame":
        """Tabulate the reward and the policies, in the model's labels.

        Returns:
            The table of ``Fit.by_state``, with a probability column ``p(action)`` for each action.
        """
        table = super().by_state()
        assert self.soft_policy is not None
        column_names = (f"p({name})" for name in self.model.action_names)
        columns = dict(zip(column_names, self.soft_policy.T, strict=True))
        return table.join(create_labeled_table("state", self.model.state_names, columns))

    def notes(self) -> list[str]:
        notes = super().notes()
        if not self.converged and self.stop_reason:
            notes.append(self.stop_reason)
        if uninformative := self._describe_uninformative_fit():
            notes.append(uninformative)
        if self.lapse_rate:
            notes.append(f"{self.lapse_rate:.1%} of the actions are treated as random lapses.")
        if self.matches_features:
            notes.append(
                "The demonstrated transitions contradict the estimated dynamics, so the reward mainly "
                "follows the features that the demonstrators visited. Its standard errors are those of a "
                "narrow prior."
            )
        if self.endings:
            notes.append(describe_terminal_states(self.endings))
        if self.perseveres:
            notes.append(
                "The demonstrators continue where the reward alone would terminate, because continuing adds "
                "an entropy bonus. The policy is constrained to continue as they do."
            )
        pooled = self.unlabeled_weights
        if pooled is not None:
            notes.append(
                f"{pooled.sum():.0f} of {len(pooled)} unlabeled episodes were pooled with the expert's."
            )
        return notes

    def warn_if_uninformative(self) -> None:
        """Warn if the fit predicts the actions no better than the uniform policy."""
        if message := self._describe_uninformative_fit():
            warnings.warn(message, stacklevel=4)

    def _describe_uninformative_fit(self) -> str | None:
        """Return a warning unless the gain reaches one nat per weight (AIC) or a minimum McFadden R²."""
        if self.log_likelihood is None or self.uniform_log_likelihood is None:
            return None
        gain = self.log_likelihood - self.uniform_log_likelihood
        if gain >= min(self.weights.size, -MIN_PSEUDO_R_SQUARED * self.uniform_log_likelihood):
            return None
        return (
            f"The fit is no better than the uniform policy: its log-likelihood is {self.log_likelihood:,.1f} "
            f"against {self.uniform_log_likelihood:,.1f}. The features or the dynamics do not explain "
            "the actions."
        )

    def _restore_estimate(self) -> Estimate | None:
        """Rebuild the estimate from the stored posterior fields, or return None if any is missing.

        The design effect tempers the likelihood (Ribatet, Cooley and Davison 2012).
        """
        if self.mdp is None or self.choice_counts is None or self.prior_parameters is None:
            return None
        assert self.design_effects is not None
        states, actions = self.choice_counts[:, :2].astype(int).T
        choices = Demonstrations.from_flat(states, actions, np.arange(states.size + 1))
        free_mask = self._get_covariance().diagonal() > 0
        solution = (
            get_choice_model(self.mdp).create_likelihood(choices).solve_feasible(self.weights, free_mask)
        )
        locations, precisions, tail_indices = self.prior_parameters
        prior = WeightPrior(
            locations, precisions, tail_indices, sparse.csr_array(self.prior_precision_matrix)
        )
        row_weights = self.choice_counts[:, 2] / np.median(self.design_effects[free_mask])
        return Estimate(solution, row_weights, prior, free_mask, self.lapse_rate)

    def _compute_information_criterion(self, parameter_penalty: float) -> float:
        if self.parameters is None or self.log_likelihood is None:
            raise ValueError("This fit has no log-likelihood or no count of identified parameters.")
        return float(parameter_penalty * (self.parameters + (self.lapse_rate > 0)) - 2 * self.log_likelihood)

    def _compute_interval(self, estimate: np.ndarray, error: np.ndarray) -> dict[str, np.ndarray]:
        half_width = self.critical_value * error
        return {"standard_error": error, "low_95": estimate - half_width, "high_95": estimate + half_width}

    def _get_covariance(self) -> np.ndarray:
        if self.covariance is None:
            raise ValueError(
                f"This fit has no covariance: it has over {MAX_FEATURES:,} features, or was saved by "
                "irl-suite 0.1 and must be fitted again."
            )
        return self.covariance


def _create_policy_fields(
    model: Model,
    weights: np.ndarray,
    lapse_rate: float,
    visited_states: np.ndarray | None,
    constrained_states: np.ndarray | None,
) -> dict[str, Callable[[], object]]:
    if not get_choice_model(model).lists_states:
        return {}
    mdp = as_model(model)
    return FittedPolicies(
        mdp, mdp.reward(weights), lapse_rate, visited_states, constrained_states
    ).create_fields()


def _compute_posterior_field(
    name: str, demos: Demonstrations, row_weights: np.ndarray, prior: WeightPrior, uncertainty: Uncertainty
) -> np.ndarray | None:
    """Return one of the ``_POSTERIOR_FIELDS``, or None if normal draws suffice."""
    if uncertainty.compute_field("draw_scale") == 1:
        return None
    if name == "prior_parameters":
        return np.array([prior.locations, prior.precisions, prior.tail_indices])
    if name == "prior_precision_matrix":
        return prior.precision_matrix.toarray()
    rows = np.flatnonzero((demos.actions != NO_ACTION) & (row_weights > 0))
    counts = sparse.coo_array((row_weights[rows], (demos.states[rows], demos.actions[rows])))
    counts.sum_duplicates()
    return np.column_stack([counts.row, counts.col, counts.data])
