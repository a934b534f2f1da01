"""Classification of ``done`` flags as termination or truncation, from the log alone."""

import numpy as np

from irl_agents.io.episodes import NO_ACTION, Episodes

# If truncated episodes vary in length, a state without outgoing transitions is classified as terminal
# only when at least this many episodes end in it.
MIN_TERMINATION_COUNT = 5
TERMINATION_ADVICE = (
    "Read the column as columns={'terminated': 'done'} (--column terminated=done) if it always means "
    "termination, or as {'truncated': 'done'} if it always means truncation; otherwise log the two separately"
)


def classify_done_flags(demos: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks of shape (E,): the terminated episodes, and those whose ``done`` flag is ambiguous."""
    if not demos.done.any():
        return demos.terminated, demos.done
    last_rows = demos.last_rows
    transition_rows = demos.transition_rows
    states = np.unique(demos.states, return_inverse=True)[1]
    pairs = _factorize_pairs(states, demos.actions)
    last_states = states[last_rows]
    unobserved_mask = demos.actions[last_rows] != NO_ACTION  # the state after the last action is not logged
    early_mask = find_early_terminations(demos)

    continues_elsewhere_mask = np.where(
        unobserved_mask,
        np.isin(pairs[last_rows], pairs[transition_rows]),
        np.isin(last_states, states[transition_rows]),
    )
    truncated_mask = demos.done & continues_elsewhere_mask & ~(unobserved_mask & early_mask)
    # A transition that ends the episode whenever it occurs is not a truncation, whatever its logged next
    # state: vector environments, for example, log the next episode's initial state as the final state.
    incoming_transitions = _factorize_pairs(np.roll(pairs, 1), states)
    final_transitions = incoming_transitions[last_rows[truncated_mask & ~unobserved_mask]]
    interior_transitions = incoming_transitions[transition_rows[demos.steps[transition_rows] > 0]]
    if not np.isin(final_transitions, interior_transitions).any():
        truncated_mask &= unobserved_mask

    candidate_mask = demos.done & ~continues_elsewhere_mask & ~unobserved_mask
    termination_counts = np.bincount(last_states[candidate_mask & early_mask], minlength=states.max() + 1)
    min_count = MIN_TERMINATION_COUNT if (truncated_mask & early_mask).any() else 1
    terminal_state_mask = termination_counts >= min_count
    terminal_state_mask[last_states[demos.terminated & ~demos.done & ~unobserved_mask]] = True
    terminated_mask = candidate_mask & terminal_state_mask[last_states]
    ambiguous_mask = demos.done & ~terminated_mask & ~truncated_mask
    return np.where(demos.done, terminated_mask, demos.terminated), ambiguous_mask


def find_early_terminations(demos: Episodes) -> np.ndarray:
    """Return a mask (E,) of the episodes shorter than the longest, which a time limit cannot have ended."""
    step_counts = demos.lengths - (demos.actions[demos.last_rows] == NO_ACTION)
    return step_counts < step_counts.max()


def _factorize_pairs(first_codes: np.ndarray, second_values: np.ndarray) -> np.ndarray:
    """Return one integer code per distinct pair. ``first_codes`` must be non-negative."""
    distinct, second_codes = np.unique(second_values, return_inverse=True)
    return np.unique(first_codes * distinct.size + second_codes, return_inverse=True)[1]
