"""The Gridworld-v0 environment."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from irl_envs import checks
from irl_envs.drawing import palette
from irl_envs.drawing.tiles import Tile
from irl_envs.layout import FLOOR, MapLayout, create_plain_layout
from irl_envs.limits import check_limit
from irl_envs.registry import vectorised
from irl_envs.worlds.macrocells import GridEnv

if TYPE_CHECKING:
    from irl_envs.drawing.overlay import Overlay
    from irl_envs.drawing.scene import Scene

NONZERO_WEIGHT_PROBABILITY = 0.1


class Gridworld(GridEnv):
    """A stochastic grid with sparse rewards on macrocells (Abbeel and Ng 2004; Valko et al., section 4.1).

    Actions: north, west, south, east.
    Observation: row * size + column, with row 0 at the top. The initial distribution is uniform.
    Reward: each macrocell's weight is 0 with probability 0.9 and otherwise uniform on [0, 1]. The
        weights are resampled until at least two are non-zero, then normalized to sum to 1.
    Termination: none. Episodes are truncated after 500 steps.

    Args:
        size: The number of states per side: a multiple of ``cell_size``, and at least twice it.
        cell_size: The number of states per side of a macrocell.
        slip: The probability of moving in a direction other than the chosen one.
        discount: The discount factor.
        world_seed: The seed of the reward weights.
        render_mode: ``"human"``, ``"rgb_array"``, ``"ansi"`` or None.
    """

    task = "Reach the highest-reward macrocell and stay in it."

    def __init__(
        self,
        size: int = 64,
        cell_size: int = 8,
        slip: float = 0.3,
        discount: float = 0.99,
        world_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        check_limit("The grid", checks.validate_integer("size", size) ** 2, "states")
        cells_per_side, remainder = divmod(size, checks.validate_integer("cell_size", cell_size))
        if remainder or cells_per_side < 2:
            raise ValueError(
                f"size ({size}) must be a multiple of cell_size ({cell_size}), at least twice it."
            )
        rng = np.random.default_rng(checks.validate_integer("world_seed", world_seed, minimum=0))
        weights = np.zeros((cells_per_side, cells_per_side))
        while np.count_nonzero(weights) < 2:
            weights = (rng.random(weights.shape) < NONZERO_WEIGHT_PROBABILITY) * rng.random(weights.shape)
        super().__init__(
            weights / weights.sum(),
            cell_size=cell_size,
            slip=slip,
            discount=discount,
            render_mode=render_mode,
        )

    def scene(self, overlay: "Overlay | None" = None) -> "Scene":
        from irl_envs.drawing.grid_scene import GridScene
        from irl_envs.drawing.overlay import Overlay

        rewarded_mask = self.true_weights.reshape(self.shape[0] // self.cell_size, -1) > 0
        layout = replace(self.map_layout(), terrain=np.where(rewarded_mask, "+", FLOOR))
        return GridScene(
            layout, overlay or Overlay(self.true_reward, "True reward"), {"+": Tile(palette.BACKGROUND)}
        )

    def map_layout(self) -> MapLayout:
        return create_plain_layout(self.mdp, self.shape)


copies = vectorised(Gridworld)  # the vector entry point; Minari data sets store this name
