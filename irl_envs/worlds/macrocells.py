"""The base class of ``Gridworld`` and ``TwoGoals``: a stochastic grid of macrocells."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from irl_envs import checks
from irl_envs.env import RENDER_MODES, TabularEnv
from irl_envs.grid import ACTION_OFFSETS, grid_moves
from irl_envs.limits import check_limit
from irl_envs.mdp import TabularMDP
from irl_envs.names import Axes


class GridEnv(TabularEnv):
    """A grid whose reward is constant on square macrocells, with one indicator feature for each.

    ``grid_moves`` defines the state indices and the transitions.

    Args:
        cell_rewards: Shape (rows, columns), the true reward of each macrocell.
        cell_size: The number of states per side of a macrocell.
        slip: The probability of moving in a direction other than the chosen one.
        discount: The discount factor.
        start_cell_mask: Shape (rows, columns), the macrocells on which the initial distribution is
            uniform. The default is all of them.
        cell_features: Shape (rows, columns), each macrocell's index into ``feature_names``, if
            macrocells share features.
        feature_names: The names of the features. The default is the coordinates of the macrocells.
        render_mode: ``"human"``, ``"rgb_array"``, ``"ansi"`` or None.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        cell_rewards: np.ndarray,
        *,
        cell_size: int,
        slip: float,
        discount: float,
        start_cell_mask: np.ndarray | None = None,
        cell_features: np.ndarray | None = None,
        feature_names: Sequence[str] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.cell_size = checks.validate_integer("cell_size", cell_size)
        cell_rows, cell_columns = cell_rewards.shape
        height = cell_rows * self.cell_size
        width = cell_columns * self.cell_size
        self.shape = height, width
        check_limit("The grid", height * width, "states")
        feature_indices = np.arange(cell_rewards.size) if cell_features is None else cell_features.ravel()
        self.true_weights = np.zeros(len(feature_names or feature_indices))
        self.true_weights[feature_indices] = cell_rewards.ravel()
        rows, columns = np.indices(self.shape, dtype=np.int32).reshape(2, -1)
        state_cells = rows // cell_size * cell_columns + columns // cell_size
        start_mask = None if start_cell_mask is None else start_cell_mask.ravel()[state_cells]
        mdp = TabularMDP(
            grid_moves(self.shape, slip),
            discount=discount,
            features=sparse.csr_array(
                (
                    np.ones(state_cells.size),
                    feature_indices.astype(np.int32)[state_cells],
                    np.arange(state_cells.size + 1, dtype=np.int32),
                ),
                shape=(state_cells.size, self.true_weights.size),
            ),
            initial=None if start_mask is None else start_mask / start_mask.sum(),
            state_names=Axes(row=height, column=width),
            action_names=list(ACTION_OFFSETS),
            feature_names=feature_names or Axes(cell_row=cell_rows, cell_column=cell_columns),
        )
        super().__init__(mdp, cell_rewards.ravel()[state_cells], render_mode)
