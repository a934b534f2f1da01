"""Planning and evaluation at discount 1, where an improper policy needs zero reward on its cycles."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from irl_agents.solvers.convergence import IterationLimit
from irl_agents.solvers.dynamics import Dynamics, get_dynamics
from irl_agents.solvers.policy_linear_system import ROUNDING_ERROR, PolicyLinearSystem
from irl_agents.solvers.reward_scaling import RewardMagnitudes, find_best_actions, solve_with_refinement
from irl_envs.mdp import TabularMDP

TIE_TOLERANCE = 256 * ROUNDING_ERROR  # relative
MAX_EPISODE_LENGTH = 1e11  # steps; in longer episodes, rounding error exceeds the rewards
WARM_START_ITERATION = 3
MIN_STATES_FOR_WARM_START = 1000
RECURRENCE_MESSAGE = "a policy revisits that state indefinitely and never terminates"


class UnboundedError(ValueError):
    """An undiscounted return is not finite. ``policy`` is the improper policy that caused it, if any."""

    policy: np.ndarray | None = None


def create_bounded_system(
    mdp: TabularMDP,
    policy: np.ndarray,
    *,
    counted_mask: np.ndarray | None = None,
    initial_mask: np.ndarray | None = None,
) -> PolicyLinearSystem:
    """Create the linear system of ``policy``. At discount 1, its recurrent states are treated as terminal.

    Raises:
        UnboundedError: If a recurrent state is in ``counted_mask`` and is reachable from ``initial_mask``.
            Both masks have shape (S,) and default to all states.
    """
    system = PolicyLinearSystem.from_policy(get_dynamics(mdp), policy)
    if mdp.discount < 1 or system.dynamics.acyclic:
        return system
    transitions = system.get_transition_matrix().copy()
    transitions.eliminate_zeros()  # csgraph treats an explicit zero as an edge
    recurrent_mask = find_recurrent_classes(mdp, transitions) >= 0
    unbounded_mask = recurrent_mask if counted_mask is None else recurrent_mask & counted_mask
    if initial_mask is not None and unbounded_mask.any():
        unbounded_mask = unbounded_mask & np.isfinite(compute_distances(transitions, initial_mask))
    if unbounded_mask.any():
        raise _create_unbounded_error(mdp, unbounded_mask, RECURRENCE_MESSAGE, policy)
    return PolicyLinearSystem.from_matrix(
        system.dynamics, sparse.diags_array((~recurrent_mask).astype(float), format="csr") @ transitions
    )


def plan_undiscounted(
    mdp: TabularMDP,
    rewards: np.ndarray,
    magnitudes: RewardMagnitudes,
    iteration_limit: IterationLimit,
    propose_policy: Callable[[np.ndarray], np.ndarray | None],
) -> tuple[np.ndarray, np.ndarray, bool, int]:
    """Run policy iteration at discount 1, starting from a policy with finite values.

    Only a strict improvement changes an action, so any cycle that a later policy closes has a positive mean
    reward, and the values are unbounded. A cycle with a negligible exit probability is numerically the same.
    ``propose_policy`` maps the current values to a better proper policy, or to None.

    Returns:
        The values (S,), the actions (S,), whether the iteration converged, and the iteration count.
    """
    dynamics = get_dynamics(mdp)
    states = np.arange(mdp.n_states)
    policy = _find_initial_policy(mdp, dynamics, rewards)
    max_value = np.inf
    policy_hashes = set[int]()
    for iteration in range(1, iteration_limit.limit + 1):
        policy_rewards = rewards[states, policy]
        try:
            values = solve_with_refinement(
                create_bounded_system(mdp, policy, counted_mask=policy_rewards != 0),
                policy_rewards,
                accuracy=0,
            )
        except RuntimeError:  # singular system: the termination probability underflowed
            raise _create_unbounded_error(mdp, policy_rewards > 0, RECURRENCE_MESSAGE, policy) from None
        if iteration == 1:
            max_value = max(MAX_EPISODE_LENGTH * magnitudes.maximum, 2 * np.abs(values).max())
        unbounded_mask = np.abs(values) > max_value
        if unbounded_mask.any():
            raise _create_unbounded_error(mdp, unbounded_mask, RECURRENCE_MESSAGE, policy)
        q = dynamics.compute_q_values(rewards, values)
        if magnitudes.has_large_penalty:
            optimal_mask = find_best_actions(
                dynamics, rewards, values, TIE_TOLERANCE * magnitudes.scale, TIE_TOLERANCE
            )
        else:
            optimal_mask = (
                q >= q.max(axis=1, keepdims=True) - TIE_TOLERANCE * np.abs(q[dynamics.valid_pair_mask]).max()
            )
        # A policy repeats only through rounding error.
        converged = bool(optimal_mask[states, policy].all()) or hash(policy.tobytes()) in policy_hashes
        if converged:
            break
        policy_hashes.add(hash(policy.tobytes()))
        policy = np.where(
            optimal_mask[states, policy], policy, np.where(optimal_mask, q, -np.inf).argmax(axis=1)
        )
        # If zero-reward cycles are possible, only improvements of the initial policy are guaranteed to be as
        # good as staying in them, so the warm start requires non-zero rewards.
        if (
            iteration == WARM_START_ITERATION
            and mdp.n_states >= MIN_STATES_FOR_WARM_START
            and rewards[mdp.valid_pair_mask].all()
        ):
            proposal = propose_policy(values)
            if proposal is not None:
                policy = proposal
    else:
        iteration_limit.warn_if_default("The planner")
    # Break ties by the lowest action index, unless that would postpone the reward indefinitely.
    lowest_actions = optimal_mask.argmax(axis=1)
    transitions = PolicyLinearSystem.from_policy(dynamics, lowest_actions).get_transition_matrix()
    improper_mask = (find_recurrent_classes(mdp, transitions) >= 0) & (
        (values != 0) | (rewards[states, lowest_actions] != 0)
    )
    reaches_improper_mask = np.isfinite(compute_distances(transitions.T, improper_mask))
    return values, np.where(reaches_improper_mask, policy, lowest_actions), converged, iteration


def _find_initial_policy(mdp: TabularMDP, dynamics: Dynamics, rewards: np.ndarray) -> np.ndarray:
    """Return actions (S,) that stay in a zero-reward closed set, or move toward one or a terminal state."""
    closed_mask = np.ones(mdp.n_states, bool)
    while True:
        staying_mask = (rewards == 0) & (dynamics.matrix @ ~closed_mask == 0).reshape(rewards.shape)
        if np.array_equal(staying_mask.any(axis=1), closed_mask):
            break
        closed_mask = staying_mask.any(axis=1)
    distances = compute_distances(dynamics.adjacency.T, closed_mask)
    if np.isinf(distances).any():
        raise _create_unbounded_error(mdp, np.isinf(distances), "no policy can end the episode from there")
    transitions = dynamics.matrix.tocoo()
    closer_mask = distances[transitions.col] < distances[transitions.row // mdp.n_actions]
    progress_probabilities = np.bincount(
        transitions.row, transitions.data * closer_mask, rewards.size
    ).reshape(rewards.shape)
    return np.where(closed_mask, staying_mask.argmax(axis=1), progress_probabilities.argmax(axis=1))


def find_recurrent_classes(mdp: TabularMDP, transitions: sparse.csr_array) -> np.ndarray:
    """Return the label (S,) of each state's recurrent class, or -1 for transient and terminal states."""
    from scipy.sparse.csgraph import connected_components

    _, classes = connected_components(transitions, connection="strong")
    sources, targets = (classes[endpoints] for endpoints in transitions.nonzero())
    return np.where(np.isin(classes, sources[sources != targets]) | mdp.terminal, -1, classes)


def compute_distances(graph: sparse.sparray, source_mask: np.ndarray) -> np.ndarray:
    """Return the number of edges (S,) from the nearest state in ``source_mask``, or inf if unreachable."""
    from scipy.sparse.csgraph import dijkstra

    if not source_mask.any():
        return np.full(source_mask.size, np.inf)
    return dijkstra(
        sparse.csr_matrix(graph, copy=True),
        indices=np.flatnonzero(source_mask),
        unweighted=True,
        min_only=True,
    )


def _create_unbounded_error(
    mdp: TabularMDP, unbounded_mask: np.ndarray, cause: str, policy: np.ndarray | None = None
) -> UnboundedError:
    state_name = mdp.state_names[int(unbounded_mask.argmax())]
    error = UnboundedError(
        f"At discount=1 the return is unbounded in state {state_name}: {cause}. Use a discount below 1."
    )
    error.policy = policy
    return error
