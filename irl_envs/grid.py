"""Transitions on a grid. The state index is ``row * width + column``, with row 0 at the top."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from irl_envs import checks
from irl_envs.limits import check_limit

# The (row, column) offset of each action of ``grid_moves``, in action order.
ACTION_OFFSETS = {"north": (-1, 0), "west": (0, -1), "south": (1, 0), "east": (0, 1)}
# The offset of every action name that plots draw as an arrow.
DIRECTION_OFFSETS = {
    **ACTION_OFFSETS,
    **dict(zip(("up", "left", "down", "right"), ACTION_OFFSETS.values(), strict=True)),
    **{
        f"{vertical}-{horizontal}": (ACTION_OFFSETS[vertical][0], ACTION_OFFSETS[horizontal][1])
        for vertical in ("north", "south")
        for horizontal in ("west", "east")
    },
}


def grid_moves(shape: tuple[int, int], slip: float = 0.0, walls: ArrayLike | None = None) -> sparse.csr_array:
    """Build the transition matrix of a grid whose actions are north, west, south and east.

    The state index is ``row * width + column``, with row 0 at the top. A move off the grid, into a wall
    or out of a wall leaves the state unchanged.

    Args:
        shape: The grid's ``(height, width)``.
        slip: The probability of moving in a direction other than the chosen one. The other three
            directions are equally likely.
        walls: Shape (height, width), a mask of the wall cells, or None for no walls.

    Returns:
        Shape (S * 4, S), the transition probabilities, with row ``s * 4 + a``.

    Raises:
        ValueError: If ``slip`` is not from 0 to 1, ``walls`` is not a mask of the given ``shape``, or the
            grid exceeds the limit on states.

    Example:
        >>> from irl_envs import Axes, TabularMDP, grid_moves
        >>> transitions = grid_moves((2, 3), slip=0.3)
        >>> TabularMDP(transitions, discount=0.9, state_names=Axes(row=2, column=3))
        TabularMDP(6 states, 4 actions, 6 features, discount 0.9)
    """
    height, width = shape
    slip = checks.validate_number("slip", slip, maximum=1)
    n_states = height * width
    n_actions = len(ACTION_OFFSETS)
    check_limit("The grid", n_states, "states")
    rows, columns = np.indices(shape, dtype=np.int32).reshape(2, -1)
    next_states = np.column_stack(
        [
            np.clip(rows + row_offset, 0, height - 1) * width + np.clip(columns + column_offset, 0, width - 1)
            for row_offset, column_offset in ACTION_OFFSETS.values()
        ]
    )
    if walls is not None:
        wall_mask = checks.as_mask("walls", walls, shape).ravel()
        blocked_mask = wall_mask[next_states] | wall_mask[:, None]
        next_states = np.where(blocked_mask, (rows * width + columns)[:, None], next_states)
    probabilities = np.where(np.eye(n_actions, dtype=bool), 1 - slip, slip / (n_actions - 1))
    return sparse.csr_array(
        (
            np.tile(probabilities.ravel(), n_states),
            np.tile(next_states, n_actions).ravel(),
            np.arange(n_states * n_actions + 1, dtype=np.int32) * n_actions,
        ),
        shape=(n_states * n_actions, n_states),
    )
