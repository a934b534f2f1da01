"""Rewards that switch by a hidden Markov chain whose transitions depend on the state.

The model is that of SWIRL (Ke, Wu, Wang, Markowitz and Wu).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.data.validation import get_expert_mask, require_actions
from irl_agents.inference.estimation import Callback
from irl_agents.learners.mixture.components import create_components
from irl_agents.learners.mixture.em import EMState, run_em, run_restarts, select_objectives
from irl_agents.learners.mixture.learner import RESTART_CONCENTRATION
from irl_agents.learners.mixture.partition import create_initial_estimate
from irl_agents.likelihood import hmm
from irl_agents.models.tabular import get_choice_model
from irl_agents.results.mixture import SwitchingFit
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_agents.solvers.convergence import IterationLimit
from irl_envs import checks
from irl_envs.limits import check_limit
from irl_envs.mdp import Model
from irl_envs.sampling import Seed

INITIAL_PERSISTENCE = 0.7
INITIAL_RUN_LENGTH = 3  # consecutive decisions to which a random start gives the same responsibilities
SHRINKAGE = 5.0  # pseudocounts of the shared matrix in each state's matrix
PSEUDOCOUNT = 0.1


@limit_blas_threads
def switching_rewards(
    model: Model,
    demos: Demonstrations,
    n: int = 2,
    *,
    by_state: bool = True,
    restarts: int = 4,
    seed: Seed = 0,
    workers: int = -1,
    max_iterations: int | None = None,
    callback: Callback | None = None,
) -> SwitchingFit:
    """Fit a hidden Markov model of ``n`` rewards, one of which is active at each decision.

    The demonstrator is soft-optimal for the active reward, and does not anticipate switches. The model is
    fitted by expectation maximization (EM).

    Source: SWIRL (Ke, Wu, Wang, Markowitz and Wu).

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations, with actions.
        n: The number of rewards.
        by_state: Whether the probability of a switch may depend on the state just entered.
        restarts: The number of random starts, of which the best one runs to convergence.
        seed: The seed of the random starts.
        workers: The number of processes for the random starts. -1 is one per core.
        max_iterations: The maximum number of EM iterations. The default is 500, and warns if reached.
        callback: Called with each new row of the history.

    Returns:
        The fit, with one ``SoftFit`` for each reward.

    Raises:
        ValueError: If no episode has two decisions, ``n`` exceeds the number of decisions, or the
            demonstrations are invalid.

    Example:
        >>> import numpy as np
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.ones((1, 2, 1)), discount=0, features=[[[0], [1]]])
        >>> demos = irl.Demonstrations.from_arrays([[0] * 30], [[0] * 20 + [1] * 10])
        >>> fit = irl.switching_rewards(mdp, demos, n=2)
        >>> fit.segmentation[[0, -1]].tolist()
        [0, 1]
    """
    choice_model = get_choice_model(model)
    rng = np.random.default_rng(seed)
    iteration_limit = IterationLimit(max_iterations, default=500)
    n = checks.validate_integer("n", n)
    restarts = checks.validate_integer("restarts", restarts)
    demos = choice_model.encode(demos)
    demos = demos[get_expert_mask(demos)]
    require_actions(demos, "switching rewards")
    rows = np.flatnonzero(demos.actions != NO_ACTION)
    states, state_indices = np.unique(demos.states, return_inverse=True)
    matrix_indices = hmm.compute_matrix_indices(state_indices[rows], demos.episode_indices[rows])
    if (matrix_indices < 0).all():
        raise ValueError("No episode has two decisions, so no switch is observable; use reward_mixture.")
    if n > rows.size:
        raise ValueError(f"n={n} exceeds the number of decisions, {rows.size}.")
    check_limit(f"With n={n}, the fit", n, "components")
    check_limit("The switching transition matrices", states.size * n * n, "array elements")

    initial = create_initial_estimate(choice_model.create_likelihood(demos), np.ones(demos.states.size))
    shared_matrix = INITIAL_PERSISTENCE * np.eye(n) + (1 - INITIAL_PERSISTENCE) / n
    chain = RewardChain(
        rows,
        matrix_indices,
        np.full(n, 1 / n),
        shared_matrix,
        np.tile(shared_matrix, (states.size, 1, 1)),
        by_state,
    )
    runs = np.arange(demos.states.size) // INITIAL_RUN_LENGTH
    starts = [
        EMState([initial] * n, chain, rng.dirichlet(np.full(n, RESTART_CONCENTRATION), runs[-1] + 1)[runs])
        for _ in range(restarts if n > 1 else 1)
    ]
    state = run_restarts(starts, iteration_limit.limit, workers, callback)
    if state.converged:
        state = run_em(select_objectives(state), iteration_limit.limit + 1, callback)
    if not state.converged:
        iteration_limit.warn_if_default("switching_rewards")

    chain = state.latent
    log_emissions = state.log_emissions
    memberships = state.responsibilities[rows]
    totals = memberships.sum(axis=0)
    order = np.argsort(-totals, kind="stable")
    run_counts = totals - chain.smooth_posteriors(log_emissions)[1].sum(axis=0).diagonal()
    path = hmm.find_viterbi_path(np.exp(log_emissions[rows]), matrix_indices, chain.initial, chain.matrices)
    components = create_components("switching_rewards", model, demos, state, demos.episode_indices, rng)
    return SwitchingFit.from_components(
        model,
        [components[index] for index in order],
        memberships=memberships[:, order],
        shares=totals[order] / rows.size,
        segmentation=np.argsort(order)[path],
        durations=(totals / run_counts.clip(hmm.MIN_EMISSION))[order],
        first=chain.initial[order],
        switching=chain.shared_matrix[order][:, order],
        switching_states=states,
        switching_by_state=chain.matrices[:, order][:, :, order],
        log_likelihood=state.log_likelihood,
        history=state.history,
        converged=state.converged,
        planner_calls=state.planner_calls + 1,
    )


@dataclass(frozen=True)
class RewardChain:
    """The hidden chain on the ``rows`` (D,) that have a decision.

    Each state's transition matrix in ``matrices`` (V, n, n) is shrunk toward ``shared_matrix``.
    """

    rows: np.ndarray
    matrix_indices: np.ndarray
    initial: np.ndarray
    shared_matrix: np.ndarray
    matrices: np.ndarray
    by_state: bool

    warmup_iterations = 12  # unconstrained from the start, the matrices would explain the actions themselves

    @property
    def log_prior(self) -> float:
        return float(SHRINKAGE * (self.shared_matrix * np.log(self.matrices / self.shared_matrix)).sum())

    def update_parameters(
        self, log_emissions: np.ndarray, iteration: int
    ) -> tuple[np.ndarray, float, "RewardChain"]:
        posteriors, counts, log_likelihood = self.smooth_posteriors(log_emissions)
        shared_matrix = _normalize_counts(counts.sum(axis=0) + PSEUDOCOUNT)
        is_state_dependent = self.by_state and iteration + 1 >= self.warmup_iterations
        state_counts = counts if is_state_dependent else np.zeros_like(counts)
        updated = replace(
            self,
            initial=_normalize_counts(posteriors[self.matrix_indices < 0].sum(axis=0) + PSEUDOCOUNT),
            shared_matrix=shared_matrix,
            matrices=_normalize_counts(state_counts + SHRINKAGE * shared_matrix),
        )
        responsibilities = np.zeros(log_emissions.shape)
        responsibilities[self.rows] = posteriors
        return responsibilities, log_likelihood, updated

    def smooth_posteriors(self, log_emissions: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the posteriors (D, n), the expected transition counts (V, n, n) and the log-likelihood."""
        predicted, posteriors, log_likelihood = self._filter_forward(log_emissions)
        counts = hmm.smooth_backward(self.matrix_indices, self.matrices, predicted, posteriors)
        return posteriors, counts, log_likelihood

    def create_sampler(self, log_emissions: np.ndarray) -> Callable[[np.random.Generator], np.ndarray]:
        filtered = self._filter_forward(log_emissions)[1]

        def sample_rewards(rng: np.random.Generator) -> np.ndarray:
            rewards = np.zeros(len(log_emissions), int)
            rewards[self.rows] = hmm.sample_path(
                filtered, self.matrix_indices, self.matrices, rng.random(len(filtered))
            )
            return rewards

        return sample_rewards

    def _filter_forward(self, log_emissions: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        return hmm.filter_forward(
            np.exp(log_emissions[self.rows]), self.matrix_indices, self.initial, self.matrices
        )


def _normalize_counts(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(axis=-1, keepdims=True)
