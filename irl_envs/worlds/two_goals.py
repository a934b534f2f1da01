"""The TwoGoals-v0 environment."""

import numpy as np

from irl_envs import checks
from irl_envs.drawing import palette
from irl_envs.drawing.tiles import Tile
from irl_envs.registry import vectorised
from irl_envs.text_maps import TextMap, as_rows, read_map
from irl_envs.worlds.macrocells import GridEnv

RIVER_MAP = """
....~..A
....~...
....~...
S...=...
S...=...
....~...
....~...
....~..B
"""
TERRAIN_NAMES = {".": "land", "~": "river", "=": "bridge", "S": "start", "A": "goal A", "B": "goal B"}
GOAL_REWARD = 0.01
RIVER_REWARD = -0.005
# The start and goal characters for each value of ``performer``.
ROUTES = {"to A": ("S", "A"), "to B": ("S", "B"), "reverse": ("A", "S")}


class TwoGoals(GridEnv):
    """A grid with a river, a bridge and two goals, of which A is rewarded (Valko et al., section 4.2).

    Actions: north, west, south, east.
    Observation: row * width + column, with row 0 at the top. Episodes start uniformly in the S macrocells.
    Reward: +0.01 in A, -0.005 in the river, 0 elsewhere.
    Termination: none. Episodes are truncated after 500 steps.

    Args:
        size: The width in states. Pass either this or ``cell_size``.
        cell_size: The number of states per side of a macrocell. The default is 8.
        slip: The probability of moving in a direction other than the chosen one.
        discount: The discount factor.
        text_map: One character per macrocell, from ``. ~ = S A B``. A list of rows, a string whose rows are
            separated by newlines, spaces or slashes, or the path of a file.
        performer: The demonstrator whose initial states and reward are used: the expert (``"to A"``) or one
            of the paper's non-experts (``"to B"``, ``"reverse"``). The dynamics and features are the same.
        render_mode: ``"human"``, ``"rgb_array"``, ``"ansi"`` or None.
        features: ``"macrocells"`` for one indicator per macrocell, or ``"terrain"`` for one per terrain
            type. Terrain features transfer to other maps.
    """

    tiles = {  # noqa: RUF012
        "=": Tile(palette.SAND, "planks"),
        "A": Tile(palette.ORANGE, "letter"),
        "B": Tile(palette.PINK, "letter"),
    }
    rival_options = (("size", "cell_size"),)

    def __init__(
        self,
        size: int | None = None,
        cell_size: int | None = None,
        slip: float = 0.3,
        discount: float = 0.99,
        text_map: TextMap = RIVER_MAP,
        performer: str = "to A",
        render_mode: str | None = None,
        features: str = "macrocells",
    ) -> None:
        terrain = read_map(text_map, TERRAIN_NAMES)
        self.terrain = terrain
        self.resolved_options = {} if text_map is RIVER_MAP else {"text_map": as_rows(terrain)}
        features = checks.validate_choice("features", features, ["macrocells", "terrain"])
        start, goal = ROUTES[checks.validate_choice("performer", performer, list(ROUTES))]
        for character in (start, goal):
            if character not in terrain:
                raise ValueError(f"text_map has no {character!r} ({TERRAIN_NAMES[character]}).")
        if features == "terrain":
            cell_features = (terrain[..., None] == np.array(list(TERRAIN_NAMES))).argmax(axis=2)
            feature_names = list(TERRAIN_NAMES.values())
        else:
            cell_features = None
            feature_names = [
                f"{TERRAIN_NAMES[character]} {index}" for index, character in np.ndenumerate(terrain)
            ]
        self.task = f"Reach {goal} and keep out of the river."
        super().__init__(
            np.select([terrain == goal, terrain == "~"], [GOAL_REWARD, RIVER_REWARD]),
            cell_size=_resolve_cell_size(size, cell_size, terrain.shape[1]),
            slip=slip,
            discount=discount,
            start_cell_mask=terrain == start,
            cell_features=cell_features,
            feature_names=feature_names,
            render_mode=render_mode,
        )


def _resolve_cell_size(size: int | None, cell_size: int | None, map_width: int) -> int:
    if size is None:
        return 8 if cell_size is None else cell_size
    implied_cell_size, remainder = divmod(checks.validate_integer("size", size), map_width)
    if remainder or cell_size not in (None, implied_cell_size):
        raise ValueError(f"size ({size}) must be the map's width ({map_width}) times an integer cell_size.")
    return implied_cell_size


copies = vectorised(TwoGoals)  # the vector entry point; Minari data sets store this name
