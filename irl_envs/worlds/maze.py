"""The Maze-v0 environment."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irl_envs.env import TabularEnv
from irl_envs.grid import ACTION_OFFSETS, grid_moves
from irl_envs.layout import FLOOR, START, WALL
from irl_envs.mdp import TabularMDP
from irl_envs.names import Axes
from irl_envs.registry import vectorised
from irl_envs.text_maps import TextMap, as_rows, read_map

DEFAULT_MAP = """
###########
#S..~~~..G#
#.#.~~~.#.#
#.#..~..#.#
#.#L...L#.#
#...#.#...#
#S..L.~...#
###########
"""

# By map character: a reward, or a mapping with some fields of ``TerrainType``.
TerrainOptions = Mapping[str, float | Mapping[str, str | float | bool]]


class TerrainType(NamedTuple):
    """A terrain type. The field names are the keys that ``Maze(terrain=...)`` accepts.

    Attributes:
        name: The name of its indicator feature.
        reward: The true weight of that feature.
        ends: Whether its cells are terminal states.
    """

    name: str
    reward: float
    ends: bool = False


# At the default discount, lava costs as much as staying on the floor forever, so entering it never helps.
DEFAULT_TERRAIN_TYPES = {
    FLOOR: TerrainType("floor", -0.01),
    "~": TerrainType("water", -0.05),
    "L": TerrainType("lava", -1.0, ends=True),
    "G": TerrainType("goal", 1.0, ends=True),
}


class Maze(TabularEnv):
    """A maze defined by a text map. Its features are terrain indicators, so rewards transfer between maps.

    Actions: north, west, south, east. A move into a wall or off the grid leaves the state unchanged.
    Observation: row * width + column, with row 0 at the top. Episodes start uniformly in the S cells,
        which count as floor.
    Reward: -0.01 for a step from floor and -0.05 from water, plus +1 for entering G and -1 for lava.
    Termination: on entering G or lava. Episodes are truncated after 500 steps.

    Args:
        text_map: Rows of the characters ``# S G L ~ .``, or the path of a file that contains them.
        terrain: Additional terrain types or changes to the default ones, by character. A value is a reward,
            as in ``{"M": -0.03}``, or any fields of ``{"name": "mud", "reward": -0.03, "ends": False}``,
            where ``ends`` makes the cells terminal.
        slip: The probability of moving in a direction other than the chosen one.
        discount: The discount factor.
        render_mode: ``"human"``, ``"rgb_array"``, ``"ansi"`` or None.
    """

    task = "Reach G. Lava ends the episode, and water is costly."

    def __init__(
        self,
        text_map: TextMap = DEFAULT_MAP,
        terrain: TerrainOptions | None = None,
        slip: float = 0.0,
        discount: float = 0.99,
        render_mode: str | None = None,
    ) -> None:
        types_by_character = DEFAULT_TERRAIN_TYPES | _parse_terrain({} if terrain is None else terrain)
        terrain_types = list(types_by_character.values())
        cells = read_map(text_map, [WALL, START, *types_by_character])
        self.terrain = cells
        self.resolved_options = {"text_map": as_rows(cells)}
        start_mask = cells.ravel() == START
        if not start_mask.any():
            raise ValueError("text_map has no 'S' (start).")
        if not terrain and "G" not in cells:
            raise ValueError("text_map has no 'G' (goal).")
        if terrain:
            self.task = ", ".join(
                f"{terrain_type.name} {terrain_type.reward:+g}"
                for character, terrain_type in types_by_character.items()
                if character in cells and character != FLOOR
            )
        state_characters = np.where(start_mask, FLOOR, cells.ravel())
        type_mask = state_characters[:, None] == np.array(list(types_by_character))
        terminal_mask = type_mask[:, [terrain_type.ends for terrain_type in terrain_types]].any(axis=1)
        # Walls are unreachable, but at discount 1 a non-terminal wall would be treated as a dead-end state.
        terminal_mask |= (cells.ravel() == WALL) & (discount == 1)
        mdp = TabularMDP(
            grid_moves(cells.shape, slip, walls=cells == WALL),
            discount=discount,
            features=sparse.csr_array(type_mask),
            initial=start_mask / start_mask.sum(),
            terminal=terminal_mask,
            state_names=Axes(row=cells.shape[0], column=cells.shape[1]),
            action_names=list(ACTION_OFFSETS),
            feature_names=[terrain_type.name for terrain_type in terrain_types],
        )
        self.true_weights = np.array([terrain_type.reward for terrain_type in terrain_types], dtype=float)
        super().__init__(mdp, mdp.reward(self.true_weights), render_mode)


def _parse_terrain(terrain: TerrainOptions) -> dict[str, TerrainType]:
    """Validate the ``terrain`` argument of ``Maze``, and fill in the fields that it omits."""
    if not isinstance(terrain, Mapping):
        raise ValueError(f'terrain must map characters to rewards, as in {{"M": -0.03}}, not {terrain!r}.')
    types_by_character: dict[str, TerrainType] = {}
    for key, value in terrain.items():
        if not isinstance(key, str) or len(key) != 1 or key.isspace() or key in f"{WALL}{START}/,;":
            raise ValueError(
                f"terrain has the key {key!r}; use one character other than {WALL} {START} / , ;"
            )
        fields = dict(value) if isinstance(value, Mapping) else {"reward": value}
        if unknown_fields := [field for field in fields if field not in TerrainType._fields]:
            raise ValueError(
                f"terrain[{key!r}] has {unknown_fields[0]!r}; choose from {', '.join(TerrainType._fields)}."
            )
        default_type = DEFAULT_TERRAIN_TYPES.get(key, TerrainType(key, DEFAULT_TERRAIN_TYPES[FLOOR].reward))
        terrain_type = default_type._replace(**fields)
        if not isinstance(terrain_type.reward, Real) or not math.isfinite(terrain_type.reward):
            raise ValueError(
                f"The reward of terrain[{key!r}] must be a finite number, not {terrain_type.reward!r}."
            )
        if terrain_type.ends not in (True, False):
            raise ValueError(f"terrain[{key!r}]['ends'] must be True or False, not {terrain_type.ends!r}.")
        types_by_character[key] = terrain_type
    return types_by_character


copies = vectorised(Maze)  # the vector entry point; Minari data sets store this name
