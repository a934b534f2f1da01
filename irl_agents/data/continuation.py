"""Model-based completion of truncated episodes in MDPs that have terminal states."""

import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.solvers.policies import compute_frequency_policy
from irl_agents.solvers.proper_policies import randomize_improper_states
from irl_agents.solvers.undiscounted import create_bounded_system
from irl_envs.mdp import TabularMDP


class Continuation:
    """The expected remainder of each truncated episode.

    The remainder follows the empirical policy of the demonstrations, which is uniform in unvisited states.

    Attributes:
        observed_time: Shape (N,), the discount weight of each row; 0 for a final state without an action.
    """

    def __init__(self, mdp: TabularMDP, demos: Demonstrations) -> None:
        self.mdp = mdp
        last_rows = demos.last_rows
        states = demos.states[last_rows]
        actions = demos.actions[last_rows]
        action_mask = actions != NO_ACTION
        self.observed_time = mdp.discount**demos.steps
        self.observed_time[last_rows[~action_mask]] = 0
        # An episode resumes in its last state or, if that has an action, in the next-state distribution.
        distributions = sparse.vstack([sparse.eye_array(mdp.n_states), mdp.transitions], format="csr")
        resume_rows = np.where(action_mask, mdp.n_states + states * mdp.n_actions + actions, states)
        discounts = mdp.discount ** (demos.steps[last_rows] + action_mask) * ~demos.terminated
        self._initial_weights = sparse.diags_array(discounts, format="csr") @ distributions[resume_rows]
        self._policy = compute_frequency_policy(mdp, _compute_expected_counts(mdp, demos))
        if mdp.discount == 1:
            self._policy = randomize_improper_states(mdp, self._policy)
        # A recurrent class that cannot reach a terminal state is treated as terminal.
        self._system = create_bounded_system(mdp, self._policy, counted_mask=np.zeros(mdp.n_states, bool))

    def sum_features(self, episode_weights: sparse.csr_array) -> np.ndarray:
        """Return the remaining discounted features, shape (G, K), summed with ``episode_weights`` (G, E)."""
        initial_weights = episode_weights @ self._initial_weights
        non_terminal_selector = sparse.diags_array((~self.mdp.terminal).astype(float), format="csr")
        step_features = non_terminal_selector @ self.mdp.feature_map.average_over_policy(self._policy)
        return self._system.project_solution(initial_weights, step_features)

    def compute_tail_fraction(self) -> float:
        """Return the fraction of the total discounted time that lies after the truncations."""
        tail_time = (self._initial_weights @ self._system.solve((~self.mdp.terminal).astype(float))).sum()
        return float(tail_time / (tail_time + self.observed_time.sum() or 1))


def _compute_expected_counts(mdp: TabularMDP, demos: Demonstrations) -> np.ndarray:
    """Return state-action counts (S, A). An unobserved action is split by its posterior probabilities."""
    counts = demos.count_pairs(mdp.n_states, mdp.n_actions).astype(float)
    unobserved_rows = demos.transition_rows[demos.actions[demos.transition_rows] == NO_ACTION]
    if unobserved_rows.size:
        states = demos.states[unobserved_rows]
        next_states = demos.states[unobserved_rows + 1]
        pairs = states[:, None] * mdp.n_actions + np.arange(mdp.n_actions)
        likelihoods = mdp.transitions[pairs.ravel(), next_states.repeat(mdp.n_actions)].reshape(pairs.shape)
        likelihoods = likelihoods * mdp.allowed[states]
        np.add.at(counts, states, likelihoods / likelihoods.sum(axis=1, keepdims=True))
    return counts
