"""Reachability in the transition graph of a model."""

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.solvers.dynamics import get_dynamics
from irl_agents.solvers.kernels import Csr
from irl_envs.compiled import compile_kernel
from irl_envs.mdp import TabularMDP


def find_reachable_states(mdp: TabularMDP, states: ArrayLike) -> np.ndarray:
    """Find the states that some policy visits with positive probability when it starts in ``states``.

    Masked actions and the transitions of terminal states are not followed. ``mdp.initial`` and
    ``mdp.discount`` are ignored.

    Args:
        mdp: The model.
        states: Integer indices of the source states. May be empty or contain duplicates.

    Returns:
        Boolean mask of shape (S,), which includes ``states`` themselves.

    Raises:
        ValueError: If ``states`` contains anything but integers from 0 to S - 1.
    """
    source_states = np.ravel(states)
    reachable_mask = np.zeros(mdp.n_states, bool)
    if not source_states.size:
        return reachable_mask
    if source_states.dtype.kind not in "iu":
        raise ValueError(f"states must contain integer indices, but has dtype {source_states.dtype}.")
    invalid_states = source_states[(source_states < 0) | (source_states >= mdp.n_states)]
    if invalid_states.size:
        raise ValueError(f"states contains {invalid_states[0]}; expected 0 to {mdp.n_states - 1}.")
    reachable_mask[source_states] = True
    if not reachable_mask.all():
        _expand_mask(get_dynamics(mdp).csr, mdp.n_actions, reachable_mask)
    return reachable_mask


@compile_kernel
def _expand_mask(transitions: Csr, action_count: int, reachable_mask: np.ndarray) -> None:
    """Add all descendants of the states in ``reachable_mask`` to it, by breadth-first search."""
    indptr, indices, _ = transitions
    queue = np.empty(reachable_mask.size, np.int64)
    tail = 0
    for state in range(reachable_mask.size):
        if reachable_mask[state]:
            queue[tail] = state
            tail += 1
    head = 0
    while head < tail:
        first_row = queue[head] * action_count
        head += 1
        for entry in range(indptr[first_row], indptr[first_row + action_count]):
            next_state = indices[entry]
            if not reachable_mask[next_state]:
                reachable_mask[next_state] = True
                queue[tail] = next_state
                tail += 1
