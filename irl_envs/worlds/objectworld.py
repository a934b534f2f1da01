"""The Objectworld-v0 environment."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from irl_envs import checks
from irl_envs.drawing import palette
from irl_envs.env import TabularEnv
from irl_envs.grid import ACTION_OFFSETS, grid_moves
from irl_envs.layout import MapLayout, create_plain_layout
from irl_envs.limits import check_limit
from irl_envs.mdp import TabularMDP
from irl_envs.names import Axes
from irl_envs.registry import vectorised

if TYPE_CHECKING:
    from irl_envs.drawing.overlay import Overlay
    from irl_envs.drawing.scene import Scene

COLORS = {"blue": palette.SKY_BLUE, "black": palette.FOREGROUND}
FEATURE_RADII = range(1, 6)
OBJECTS_PER_CELL = 15 / 256


class Objectworld(TabularEnv):
    """A grid whose reward is nonlinear in the features (Levine, Popović and Koltun 2011).

    Actions: north, west, south, east. The original's fifth action, to stay in place, is omitted.
    Observation: row * size + column, with row 0 at the top. The initial distribution is uniform.
    Features: for each outer and each inner color, whether an object of that color is within a Euclidean
        distance of 1 to 5 cells. They have the same meaning on every map.
    Reward: +1 within distance 3 of outer blue and 2 of outer black, -1 within 3 of outer blue only, and
        0 otherwise. The inner colors are distractors.
    Termination: none. Episodes are truncated after 50 steps.

    Args:
        size: The number of states per side.
        n_objects: The number of objects. The default is 15 per 256 cells, and at least 2.
        slip: The probability of moving in a direction other than the chosen one.
        discount: The discount factor.
        world_seed: The seed of the objects' positions and colors.
        render_mode: ``"human"``, ``"rgb_array"``, ``"ansi"`` or None.

    Attributes:
        objects: Shape (n_objects, 4), the row, column, outer color and inner color of each object.
    """

    task = "Stay near both a blue ring and a black ring. Blue alone costs."

    def __init__(
        self,
        size: int = 16,
        n_objects: int | None = None,
        slip: float = 0.3,
        discount: float = 0.9,
        world_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        n_states = checks.validate_integer("size", size, minimum=2) ** 2
        check_limit("The grid", n_states, "states")
        n_objects = max(round(OBJECTS_PER_CELL * n_states), 2) if n_objects is None else n_objects
        if checks.validate_integer("n_objects", n_objects) > n_states:
            raise ValueError(f"n_objects ({n_objects}) exceeds the grid's {n_states} cells.")
        rng = np.random.default_rng(checks.validate_integer("world_seed", world_seed, minimum=0))
        rows, columns = np.divmod(rng.choice(n_states, n_objects, replace=False), size)
        outer_colors, inner_colors = rng.integers(len(COLORS), size=(2, n_objects))
        positions = np.column_stack([rows, columns])
        self.objects = np.column_stack([positions, outer_colors, inner_colors])
        self.shape = size, size
        features = {
            f"{part} {name} within {radius}": _find_cells_within(radius, positions[colors == color], size)
            for part, colors in (("outer", outer_colors), ("inner", inner_colors))
            for color, name in enumerate(COLORS)
            for radius in FEATURE_RADII
        }
        mdp = TabularMDP(
            grid_moves(self.shape, slip),
            discount=discount,
            features=np.column_stack(list(features.values())),
            state_names=Axes(row=size, column=size),
            action_names=list(ACTION_OFFSETS),
            feature_names=list(features),
        )
        near_blue_mask = features["outer blue within 3"]
        near_black_mask = features["outer black within 2"]
        reward = np.where(near_blue_mask, np.where(near_black_mask, 1, -1), 0)
        super().__init__(mdp, reward, render_mode)

    def map_layout(self) -> MapLayout:
        colors = list(COLORS.values())
        markers = [
            (row, column, colors[outer], colors[inner]) for row, column, outer, inner in self.objects.tolist()
        ]
        caption = "Arrows: the policy. Discs: objects, with an outer and an inner color."
        return replace(create_plain_layout(self.mdp, self.shape), markers=markers, caption=caption)

    def scene(self, overlay: "Overlay | None" = None) -> "Scene":
        from irl_envs.drawing.overlay import Overlay

        return super().scene(overlay or Overlay(self.true_reward, "True reward"))


def _find_cells_within(radius: int, positions: np.ndarray, size: int) -> np.ndarray:
    """Return a mask (S,) of the cells within Euclidean distance ``radius`` of any ``positions`` (N, 2)."""
    offsets = np.indices((2 * radius + 1,) * 2).reshape(2, -1).T - radius
    cells = (positions[:, None] + offsets[(offsets**2).sum(axis=1) <= radius**2]).reshape(-1, 2)
    in_bounds_mask = ((cells >= 0) & (cells < size)).all(axis=1)
    cell_mask = np.zeros((size, size), bool)
    cell_mask[tuple(cells[in_bounds_mask].T)] = True
    return cell_mask.ravel()


copies = vectorised(Objectworld)  # the vector entry point; Minari data sets store this name
