"""Predict the behavior of the fitted population after a change to the model or the weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
import pandas as pd

from irl_agents.evaluation.intervals import LOWER_QUANTILE, UPPER_QUANTILE
from irl_agents.evaluation.predicted_statistics import format_link_names
from irl_agents.evaluation.scenarios import RouteScenarios, StatisticsPair, TabularScenarios
from irl_agents.inference.estimation import parse_weights
from irl_agents.io.labels import format_truncated_list
from irl_agents.io.table import Source
from irl_agents.models.protocol import ChoiceModel
from irl_agents.models.routes import RouteNetwork
from irl_agents.models.tabular import get_choice_model
from irl_agents.results.fit import Fit
from irl_agents.results.population import Population
from irl_agents.results.routes import is_recursive_logit, replace_demand
from irl_agents.results.tables import attach_notes
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs import checks
from irl_envs.limits import check_limit
from irl_envs.mdp import Model
from irl_envs.sampling import Seed

STAGES = ("before", "after", "change")
SOFT_VALUE_NOTE = (
    'The value "with choice" is the soft value (log-sum surplus): the expected reward plus the entropy bonus.'
)
MAX_SHOWN_LINKS = 10
MAX_EXACT_WORK = 10**6  # links times destinations, up to which every draw is solved
CHANGE_RELATIVE_TOLERANCE = 1e-7  # a smaller difference is solver error, and is reported as 0
STEPS_PER_STANDARD_ERROR = 100  # sets the finite-difference step of each weight
# A statistic is unidentified if a step along the unidentified directions changes it by more than the
# tolerance. The step is relative to the largest weight.
NULL_SPACE_STEP = 0.01
NULL_SPACE_TOLERANCE = 1e-6

# Maps a population to its statistics (3, rows) in the STAGES.
OutcomeFunction = Callable[[Population], np.ndarray]


@dataclass(frozen=True, repr=False)
class Counterfactual:
    """The result of ``counterfactual``.

    Attributes:
        table: A row for each quantity and name. The columns are ``before``, ``after`` and ``change``, each
            with the limits of its 95% interval, such as ``change_low_95`` and ``change_high_95``.
        per_episode: Whether visits and features are totals per episode. Otherwise they are long-run means.
        notes: Caveats on the predictions.
        networks: The route networks before and after the change, or None for other models.
    """

    table: pd.DataFrame
    per_episode: bool
    notes: list[str]
    networks: tuple[RouteNetwork, RouteNetwork] | None = None

    @property
    def actions(self) -> pd.DataFrame:
        """Each action's fraction of the decisions or, on a route network, the trips on each link."""
        return self.table.loc["action"]

    @property
    def visits(self) -> pd.DataFrame:
        """Each state's expected visits per episode, terminal states included, or its long-run frequency."""
        return self.table.loc["visits"]

    @property
    def features(self) -> pd.DataFrame:
        """Each feature's expected total per episode, or its long-run mean."""
        return self.table.loc["feature"]

    @property
    def value(self) -> pd.DataFrame:
        """The expected discounted return (``reward``) and the soft value (``with choice``).

        The soft value, or log-sum surplus, adds the discounted entropy of the policy to the return.
        """
        return self.table.loc["value"]

    @property
    def titles(self) -> dict[str, str]:
        """The headings of ``actions``, ``visits``, ``features`` and ``value``."""
        period = "per episode" if self.per_episode else "in the long run"
        return {
            "actions": "Trips on each link" if self.networks else "Action frequencies",
            "visits": "Trips through each state" if self.networks else f"Visits {period}",
            "features": f"Features {period}",
            "value": "Value",
        }

    def plot(self, path: str | PathLike[str]) -> None:
        """Plot the changes in actions, visits and value or, on a network with coordinates, in link flows.

        Args:
            path: The image file to write. Its suffix selects the format.
        """
        from irl_agents.plots.changes import plot_changes
        from irl_agents.plots.networks import plot_flow_changes

        if self.networks and all(network.links.coordinates is not None for network in self.networks):
            before, after = self.networks
            before_names = format_link_names(before.links)
            after_names = format_link_names(after.links)
            if len(before_names) >= len(after_names):
                links = before.links
                names = before_names
            else:
                links = after.links
                names = after_names
            closed_mask = ~pd.Index(names).isin(after_names)
            plot_flow_changes(links, self.actions["change"][names].to_numpy(), closed_mask, path)
            return
        tables = {
            self.titles["actions"]: self.actions,
            self.titles["visits"]: self.visits,
            'Value\n"with choice": soft value (log-sum surplus)': self.value,
        }
        plot_changes(tables, path)

    def __repr__(self) -> str:
        summary = self.table.loc[
            ["action", "value"], ["before", "after", "change", "change_low_95", "change_high_95"]
        ]
        if self.networks:
            largest = self.actions["change"].abs().nlargest(MAX_SHOWN_LINKS).index
            summary = summary.loc[
                [*(("action", name) for name in largest), ("value", "reward"), ("value", "with choice")]
            ]
        return repr(attach_notes(summary.round(4), [SOFT_VALUE_NOTE, *self.notes]))


@limit_blas_threads
def counterfactual(
    fit: Fit,
    changed_model: Model | None = None,
    *,
    weights: Mapping[str, float] | Mapping[int, float] | None = None,
    scale: Mapping[str, float] | Mapping[int, float] | None = None,
    model: Model | None = None,
    demand: Source | None = None,
    draws: int = 200,
    seed: Seed = 0,
) -> Counterfactual:
    """Predict the behavior of the observed population before and after a change.

    The population has the fit's rewards in their proportions, and its tasks and initial states as they
    occur in the demonstrations.

    Args:
        fit: A fit that has weights.
        changed_model: The model after the change. Features, tasks and states are matched by name. If it was
            given a different initial distribution than the fit's model, that one applies after the change.
        weights: New values of weights, by feature name or index. They apply to every reward of the fit.
        scale: Factors by which to multiply weights, such as ``{"fare": 2}``.
        model: The model before the change, if the fit was loaded without it.
        demand: On a route network, a table ``origin,destination[,trips]`` that replaces the observed trips.
        draws: The number of Monte Carlo draws of the weights and the estimated dynamics, for the intervals.
        seed: The seed of the draws.

    Returns:
        The predicted actions, visits, features and values, with 95% intervals if the fit has a covariance.

    Raises:
        TypeError: If ``fit`` is not a ``Fit``.
        ValueError: If the fit has no weights or no model, if ``changed_model`` does not match it, or if a
            changed weight is identified only up to a constant.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP([[[1], [1]]], discount=0.5, features=[[[0], [1]]], feature_names=["fare"])
        >>> demos = irl.Demonstrations.from_arrays([[0] * 100], [[0] * 75 + [1] * 25])
        >>> fit = irl.max_causal_entropy(mdp, demos, l2=0)
        >>> result = irl.counterfactual(fit, scale={"fare": 2}, draws=20)
        >>> result.actions["after"].round(2).tolist()
        [0.9, 0.1]
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be a Fit, not {type(fit).__name__}.")
    draw_count = checks.validate_integer("draws", draws, minimum=2)
    if model is not None:
        fit = fit.attach_model(model)
    if fit.mdp is None:
        raise ValueError("fit was loaded without its model; use Fit.load(path, model) or pass model=.")
    population = fit.get_population()
    components = fit.components or [fit]
    before = get_choice_model(fit.mdp)
    after = before if changed_model is None else get_choice_model(changed_model)
    feature_order = fit.match_features(after.feature_names)
    set_weights = parse_weights("weights", weights, fit.model.feature_names)
    factors = parse_weights("scale", scale, fit.model.feature_names)
    for component in components:
        _validate_changes(component, ~np.isnan(set_weights), ~np.isnan(factors))
    scenarios = _create_scenarios(fit, before, after, demand)
    indexes = [statistics.create_index() for statistics in scenarios.statistics]
    index = indexes[0].union(indexes[1], sort=False)
    rows = [index.get_indexer(stage_index) for stage_index in indexes]

    def compute_outcome(
        population_draw: Population, pair: StatisticsPair = scenarios.statistics
    ) -> np.ndarray:
        scaled_weights = population_draw.weights * np.nan_to_num(factors, nan=1)
        new_weights = np.where(np.isnan(set_weights), scaled_weights, set_weights)
        stages = np.zeros((len(STAGES), len(index)))
        stages[0, rows[0]] = pair[0].compute_statistics(population_draw)
        stages[1, rows[1]] = pair[1].compute_statistics(
            replace(population_draw, weights=new_weights[:, feature_order])
        )
        equal_mask = np.isclose(stages[1], stages[0], rtol=CHANGE_RELATIVE_TOLERANCE, atol=0)
        stages[2] = (stages[1] - stages[0]) * ~equal_mask
        return stages

    notes = list(scenarios.notes)
    with np.errstate(invalid="ignore"):  # the difference of two infinite totals is NaN
        estimate = compute_outcome(population)
        limits = np.full((2, *estimate.shape), np.nan)
        if all(component.covariance is not None for component in components):
            check_limit(f"With draws={draw_count:,}, the table", draw_count * estimate.size, "array elements")
            rng = np.random.default_rng(seed)
            populations = fit.sample_populations(draw_count, rng)

            def sample_outcome(population_draw: Population) -> np.ndarray:
                return compute_outcome(population_draw, scenarios.sample_statistics(rng))

            evaluate_draw: OutcomeFunction = sample_outcome
            if scenarios.networks and _needs_linearization(scenarios.networks[0], population):
                evaluate_draw = _linearize_outcome(compute_outcome, estimate, population, populations)
                notes.append("The intervals assume that the statistics are linear in the weights.")
            limits = _compute_limits(evaluate_draw, estimate, populations)
            unidentified_mask = _find_unidentified_statistics(
                compute_outcome, estimate, population, components, rng
            )
            limits[:, unidentified_mask] = [[-np.inf], [np.inf]]
            notes += _describe_identification(components)
    if np.isinf(estimate).any():
        notes.append(
            "Some episodes never terminate, so the visits and features that recur in them are infinite."
        )
    if scenarios.statistics[0].per_episode != scenarios.statistics[1].per_episode:
        notes.append(
            "Episodes terminate in only one of the two models, so visits and features are not comparable."
        )
    columns: dict[str, np.ndarray] = {}
    for stage, values, low, high in zip(STAGES, estimate, *limits, strict=True):
        columns |= {stage: values, f"{stage}_low_95": low, f"{stage}_high_95": high}
    table = pd.DataFrame(columns, index=index)
    return Counterfactual(table, scenarios.statistics[1].per_episode, notes, scenarios.networks)


def _create_scenarios(
    fit: Fit, before: ChoiceModel, after: ChoiceModel, demand: Source | None
) -> RouteScenarios | TabularScenarios:
    networks = [model for model in (before, after) if isinstance(model, RouteNetwork)]
    if len(networks) == 2:
        return RouteScenarios(replace_demand(networks[0], demand), networks[1])
    if networks or demand is not None:
        raise ValueError(
            "demand requires route networks, and changed_model must be a route network if and only if the "
            "fit's model is one."
        )
    return TabularScenarios(fit.get_population(), before, after, fit.get_initial_distribution(before.mdp))


def _validate_changes(fit: Fit, set_mask: np.ndarray, scaled_mask: np.ndarray) -> None:
    names = np.array(fit.model.feature_names, object)
    conflict_mask = set_mask & scaled_mask
    if conflict_mask.any():
        raise ValueError(
            f"The weight of {format_truncated_list(list(names[conflict_mask]))} is both set and scaled; "
            "choose one."
        )
    relative_mask = False if fit.from_level is None else fit.from_level
    changed_mask = (set_mask | scaled_mask) & relative_mask
    if changed_mask.any() and (changed_mask != relative_mask).any():
        raise ValueError(
            f"The weight of {format_truncated_list(list(names[changed_mask]))} is identified only relative "
            "to the other weights, so setting or scaling it is ambiguous. Normalize the reward first: fit "
            "with fixed={feature: 0}."
        )


def _needs_linearization(network: RouteNetwork, population: Population) -> bool:
    return not is_recursive_logit(population) or len(network) * network.links.tails.size > MAX_EXACT_WORK


def _linearize_outcome(
    compute_outcome: OutcomeFunction, estimate: np.ndarray, center: Population, draws: Sequence[Population]
) -> OutcomeFunction:
    """Return the first-order approximation at ``center``, from one more evaluation for each parameter."""

    def flatten_parameters(population: Population) -> np.ndarray:
        return np.column_stack([population.weights, population.mixing_weights]).ravel()

    steps = (
        np.std(
            [flatten_parameters(population_draw) - flatten_parameters(center) for population_draw in draws],
            axis=0,
        )
        / STEPS_PER_STANDARD_ERROR
    )
    jacobian = np.zeros((steps.size, *estimate.shape))
    for index in np.flatnonzero(steps):
        parameters = flatten_parameters(center)
        parameters[index] += steps[index]
        matrix = parameters.reshape(len(center.weights), -1)
        perturbed = replace(center, weights=matrix[:, :-1], mixing_weights=matrix[:, -1])
        jacobian[index] = (compute_outcome(perturbed) - estimate) / steps[index]
    return lambda population_draw: (
        estimate + np.tensordot(flatten_parameters(population_draw) - flatten_parameters(center), jacobian, 1)
    )


def _compute_limits(
    evaluate_draw: OutcomeFunction, estimate: np.ndarray, populations: Sequence[Population]
) -> np.ndarray:
    """Return the lower and upper quantiles (2, 3, rows) of the outcomes."""

    def iterate_deviations() -> Iterator[np.ndarray]:
        for population in populations:
            try:
                yield evaluate_draw(population) - estimate
            except UnboundedError:  # weights with unbounded values have zero likelihood
                continue

    deviations: np.ndarray = np.fromiter(iterate_deviations(), np.dtype((np.float32, estimate.shape)))
    if not len(deviations):
        return np.full((2, *estimate.shape), np.nan)
    quantiles = np.quantile(
        deviations, [LOWER_QUANTILE, UPPER_QUANTILE], axis=0, overwrite_input=True, method="weibull"
    )
    return estimate + np.where(np.isfinite(estimate), quantiles, 0)


def _find_unidentified_statistics(
    compute_outcome: OutcomeFunction,
    estimate: np.ndarray,
    population: Population,
    components: Sequence[Fit],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a mask (3, rows) of the statistics that depend on a direction without data or a prior."""
    directions = np.array(
        [rng.uniform(0.5, 1, len(basis)) @ basis for basis in map(_get_unpenalized_directions, components)]
    )
    if not directions.any():
        return np.zeros(estimate.shape, bool)
    step = NULL_SPACE_STEP * np.abs(population.weights).max() / np.abs(directions).max()
    perturbed = compute_outcome(replace(population, weights=population.weights + step * directions))
    return np.abs(perturbed - estimate) > NULL_SPACE_TOLERANCE * (1 + np.abs(estimate[:2]).max(axis=0))


def _get_unpenalized_directions(fit: Fit) -> np.ndarray:
    return fit.unidentified[~((fit.unidentified != 0) & (fit.l2 > 0)).any(axis=1)]


def _describe_identification(components: Sequence[Fit]) -> list[str]:
    notes = []
    if any(
        len(fit.unidentified) - len(_get_unpenalized_directions(fit)) > fit.from_level.any()
        for fit in components
    ):
        notes.append("Some weights are not identified, so the intervals depend partly on the prior.")
    if any(fit.from_level.any() for fit in components):
        notes.append(
            "The reward is identified only up to a constant, so only changes in value are meaningful."
        )
    return notes
