"""Detect the features that describe terminal states, and count the episodes that reached them."""

import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.likelihood.base import TerminalFeatures
from irl_agents.solvers.dynamics import get_dynamics
from irl_envs.mdp import TabularMDP

RIDGE = 1e-12  # relative; makes terminal states that are always entered together solvable
RESIDUAL_TOLERANCE = 1e-6  # relative


def find_terminal_features(
    mdp: TabularMDP,
    demos: Demonstrations,
    row_weights: np.ndarray,
    features: sparse.csr_array,
) -> TerminalFeatures:
    """Find the features that equal the expectation of a one-signed function of the terminal state entered.

    ``features`` has a row for each valid pair.
    """
    from scipy.sparse.linalg import splu

    transitions = get_dynamics(mdp).matrix[np.flatnonzero(mdp.valid_pair_mask)]
    terminal_states = np.flatnonzero(mdp.terminal & (transitions.sum(axis=0) > 0))
    entry_probabilities = transitions[:, terminal_states]
    terminating_mask = np.diff(entry_probabilities.indptr) > 0
    magnitudes = abs(features)
    candidates = np.flatnonzero((~terminating_mask @ magnitudes == 0) & (terminating_mask @ magnitudes > 0))
    entry_values = np.zeros(mdp.n_features)
    arrival_counts = np.zeros(mdp.n_features)
    # If every action is equally likely to terminate, as in a static choice, there is nothing to outweigh.
    if candidates.size and np.ptp(entry_probabilities.sum(axis=1)) > RESIDUAL_TOLERANCE:
        design = entry_probabilities[terminating_mask]
        targets = features[terminating_mask][:, candidates].toarray()
        gram = design.T @ design
        gram += sparse.diags_array(RIDGE * gram.diagonal())
        values = splu(sparse.csc_matrix(gram)).solve(design.T @ targets)
        extreme_values = values[np.abs(values).argmax(axis=0), np.arange(candidates.size)]
        tolerances = RESIDUAL_TOLERANCE * np.abs(targets).max(axis=0)
        accepted_mask = (np.abs(design @ values - targets) < tolerances).all(axis=0)
        accepted_mask &= (values * np.sign(extreme_values) > -tolerances).all(axis=0)
        arrivals = count_arrivals(mdp, demos, row_weights)[terminal_states]
        entry_values[candidates] = extreme_values * accepted_mask
        arrival_counts[candidates] = arrivals @ (np.abs(values) > tolerances) * accepted_mask

    decision_states = demos.states[demos.actions != NO_ACTION]
    horizon = max(decision_states.size / len(demos), 1 / (1 - mdp.discount) if mdp.discount < 1 else 0)
    entropy = np.log(mdp.allowed.sum(axis=1)[decision_states]).mean()
    return TerminalFeatures(
        entry_values, arrival_counts, row_weights[demos.offsets[:-1]].sum(), float(entropy * horizon)
    )


def count_arrivals(mdp: TabularMDP, demos: Demonstrations, row_weights: np.ndarray) -> np.ndarray:
    """Return the number (S,) of episodes that terminated in each state.

    An episode that omits its final state contributes the transition probabilities of its last action.
    """
    last_rows = demos.last_rows[demos.terminated]
    omitted_rows = last_rows[demos.actions[last_rows] != NO_ACTION]
    next_states = get_dynamics(mdp).matrix[
        demos.states[omitted_rows] * mdp.n_actions + demos.actions[omitted_rows]
    ]
    counts = np.bincount(demos.states[last_rows], row_weights[last_rows], mdp.n_states)
    return (counts + row_weights[omitted_rows] @ next_states) * mdp.terminal
