"""A mixture of rewards, by EM as in Babeş-Vroman, Marivate, Subramanian and Littman (2011)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.data.validation import append_unlabeled, get_clusters, require_actions
from irl_agents.inference.estimation import Callback, Estimate
from irl_agents.learners.mixture.components import create_components
from irl_agents.learners.mixture.em import EMState, run_em, run_restarts, select_objectives
from irl_agents.learners.mixture.partition import ClusterScorer, compute_visit_weights
from irl_agents.learners.mixture.split_merge import search_partitions
from irl_agents.models.tabular import get_choice_model
from irl_agents.results.mixture import MixtureFit
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_agents.solvers.convergence import IterationLimit
from irl_envs import checks
from irl_envs.limits import check_limit
from irl_envs.mdp import Model
from irl_envs.sampling import Seed

# The prior odds of one more component. A single episode that ends at a lower-reward goal resembles a separate
# component, whereas a demonstrator with several episodes does not.
PERFORMER_CONCENTRATION = 1.0
EPISODE_CONCENTRATION = 0.01
RESTART_CONCENTRATION = 0.3  # of the Dirichlet distribution of random responsibilities
MIN_RESPONSIBILITY = 1e-9


@limit_blas_threads
def reward_mixture(
    model: Model,
    demos: Demonstrations,
    n: int | str = "auto",
    *,
    unlabeled: Demonstrations | None = None,
    restarts: int = 4,
    seed: Seed = 0,
    workers: int = -1,
    max_iterations: int | None = None,
    callback: Callback | None = None,
) -> MixtureFit:
    """Fit a latent class model in which each performer, or else each episode, follows one of ``n`` rewards.

    A performer is a named demonstrator. A split-and-merge search over partitions initializes expectation
    maximization (EM).

    Source: Babeş-Vroman, Marivate, Subramanian and Littman (2011).

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations, with actions.
        n: The number of rewards. ``"auto"`` selects the partition with the highest posterior probability.
        unlabeled: More episodes, after those of ``demos``. If only some episodes are labeled, those all
            follow the first reward.
        restarts: The number of random starts for a given ``n``, in addition to the partition search.
        seed: The seed of the random starts.
        workers: The number of processes for the random starts. -1 is one per core.
        max_iterations: The maximum number of EM iterations. The default is 300, and warns if reached.
        callback: Called with each new row of the history.

    Returns:
        The fit, with one ``SoftFit`` for each reward.

    Raises:
        ValueError: If ``n`` exceeds the number of performers or episodes, or the demonstrations are invalid.

    Example:
        >>> import numpy as np
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.ones((1, 2, 1)), discount=0, features=[[[0], [1]]])
        >>> demos = irl.Demonstrations.from_arrays([[0] * 10] * 3, [[0] * 10, [0] * 10, [1] * 10])
        >>> fit = irl.reward_mixture(mdp, demos, n=2)
        >>> fit.memberships.argmax(axis=1).tolist()
        [0, 0, 1]
    """
    choice_model = get_choice_model(model)
    rng = np.random.default_rng(seed)
    iteration_limit = IterationLimit(max_iterations, default=300)
    restarts = checks.validate_integer("restarts", restarts)
    demos = append_unlabeled(choice_model, demos, unlabeled)
    require_actions(demos, "a mixture of rewards")
    units, unit_name = get_clusters(demos)
    anchored = bool(demos.labelled.any() and not demos.labelled.all())
    if anchored:
        # Merge all units that have a labeled episode into unit 0.
        labeled_mask = np.isin(units, units[demos.labelled])
        _, units = np.unique(np.where(labeled_mask, -1, units), return_inverse=True)
    unit_count = int(units.max()) + 1
    row_units = units[demos.episode_indices]
    requested_count = None
    if isinstance(n, str):
        checks.validate_choice("n", n, ["auto"])
    else:
        requested_count = checks.validate_integer("n", n)
        if requested_count > unit_count:
            raise ValueError(f"n={n} exceeds the number of {unit_name}s, {unit_count}.")
    check_limit(f"With n={n}, the mixture", requested_count or 1, "components")

    scorer = ClusterScorer(
        choice_model.create_likelihood(demos),
        compute_visit_weights(demos) if _has_deterministic_revisits(demos) else np.ones(demos.states.size),
        row_units,
        (np.arange(unit_count) == 0) & anchored,
        PERFORMER_CONCENTRATION if len(demos) >= 2 * unit_count else EPISODE_CONCENTRATION,
    )
    clusters = search_partitions(scorer, requested_count)
    component_count = requested_count or len(clusters)

    def create_state(estimates: list[Estimate], memberships: np.ndarray) -> EMState[MixingWeights]:
        latent = MixingWeights(np.full(len(estimates), 1 / len(estimates)), row_units, anchored)
        return EMState(estimates, latent, latent.expand_memberships(memberships))

    memberships = np.zeros((unit_count, component_count))
    memberships[:, : len(clusters)] = np.column_stack([cluster.member_mask for cluster in clusters])
    estimates = [cluster.estimate for cluster in clusters] + [scorer.initial] * (
        component_count - len(clusters)
    )
    state = create_state(estimates, memberships)
    if component_count > 1 and requested_count:
        random_memberships = rng.dirichlet(
            np.full(component_count, RESTART_CONCENTRATION), (restarts, unit_count)
        )
        starts = [
            state,
            *(create_state([scorer.initial] * component_count, draw) for draw in random_memberships),
        ]
        state = run_restarts(starts, iteration_limit.limit, workers, callback)
    while True:
        if state.converged or not state.history:
            extra_iterations = 1 if state.history else 0
            state = run_em(select_objectives(state), iteration_limit.limit + extra_iterations, callback)
        kept_indices = np.unique(state.responsibilities.argmax(axis=1))
        if requested_count or kept_indices.size == len(state.estimates):
            break
        _, first_rows = np.unique(row_units, return_index=True)
        memberships = state.responsibilities[first_rows][:, kept_indices]
        # EM emptied the other components.
        reduced = create_state([state.estimates[index] for index in kept_indices], memberships)
        state = replace(reduced, planner_calls=state.planner_calls)
    if not state.converged:
        iteration_limit.warn_if_default("The mixture")

    memberships = state.responsibilities[demos.offsets[:-1]]
    sizes = memberships.sum(axis=0)
    if anchored:
        sizes[0] = np.inf
    order = np.argsort(-sizes, kind="stable")
    components = create_components("reward_mixture", model, demos, state, row_units, rng)
    return MixtureFit.from_components(
        model,
        [components[index] for index in order],
        memberships=memberships[:, order],
        shares=state.latent.weights[order],
        episodes=demos.names.tolist(),
        performers=demos.performers.tolist(),
        log_likelihood=state.log_likelihood,
        history=state.history,
        converged=state.converged,
        planner_calls=scorer.planner_calls + state.planner_calls,
    )


@dataclass(frozen=True)
class MixingWeights:
    """A latent model in which each unit draws one component, with probabilities ``weights`` (n,).

    If ``anchored``, unit 0 always belongs to component 0.
    """

    weights: np.ndarray
    row_units: np.ndarray
    anchored: bool

    warmup_iterations = 0
    log_prior = 0.0

    def update_parameters(
        self, log_emissions: np.ndarray, iteration: int
    ) -> tuple[np.ndarray, float, "MixingWeights"]:
        memberships, log_likelihood = self._compute_posterior(log_emissions)
        free_memberships = memberships[1:] if self.anchored else memberships
        counts = free_memberships.sum(axis=0) + MIN_RESPONSIBILITY
        return (
            self.expand_memberships(memberships),
            log_likelihood,
            replace(self, weights=counts / counts.sum()),
        )

    def create_sampler(self, log_emissions: np.ndarray) -> Callable[[np.random.Generator], np.ndarray]:
        cumulative = self._compute_posterior(log_emissions)[0].cumsum(axis=1)[:, :-1]
        return lambda rng: (cumulative < rng.random((len(cumulative), 1))).sum(axis=1)[self.row_units]

    def expand_memberships(self, memberships: np.ndarray) -> np.ndarray:
        """Return the responsibilities (N, n) of the rows, given those (units, n) of the units."""
        if self.anchored:
            memberships[0] = np.arange(self.weights.size) == 0
        return memberships[self.row_units]

    def _compute_posterior(self, log_emissions: np.ndarray) -> tuple[np.ndarray, float]:
        log_priors = np.tile(np.log(self.weights), (self.row_units.max() + 1, 1))
        if self.anchored:
            log_priors[0] = np.where(np.arange(self.weights.size) == 0, 0, -np.inf)
        log_joint = log_priors + np.column_stack(
            [np.bincount(self.row_units, column) for column in log_emissions.T]
        )
        log_marginals = logsumexp(log_joint, axis=1)
        memberships = np.exp(log_joint - log_marginals[:, None])
        return memberships * (memberships > MIN_RESPONSIBILITY), float(log_marginals.sum())


def _has_deterministic_revisits(demos: Demonstrations) -> bool:
    """Return whether each episode repeats its action in a revisited state, so that revisits add nothing."""
    action_mask = demos.actions != NO_ACTION
    choices = np.column_stack([demos.episode_indices, demos.states, demos.actions])[action_mask]
    return len(np.unique(choices, axis=0)) == len(np.unique(choices[:, :2], axis=0))
