"""Two-dimensional layouts of states, and color ranges, for plots and rendered frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from irl_envs.grid import DIRECTION_OFFSETS
from irl_envs.mdp import TabularMDP
from irl_envs.names import Axes

# Terrain characters.
WALL = "#"
FLOOR = "."
START = "S"
TERMINAL = "!"

MAX_MARKED_STARTS = 4

Marker = tuple[int, int, str, str]  # row, column, outer color, inner color


@dataclass(frozen=True, kw_only=True)
class MapLayout:
    """An arrangement of states on a grid, used to draw a reward as a heatmap and a policy as arrows.

    Attributes:
        states: Shape (rows, columns), the state index of each cell.
        arrows: Shape (A, 2), the (row, column) offset of each action's arrow. Rows increase downward.
        terrain: One character per cell, or per square block of cells. ``#`` is a wall.
        fences: Shape (N, 2), pairs of adjacent cells that a thin wall separates. A cell's index is
            ``row * columns + column``.
        markers: Two-color discs to draw, each as ``(row, column, outer_color, inner_color)``.
        row_labels: Labels that divide the rows into equal blocks. With block labels, adjacent cells need
            not be adjacent states, so demonstrations are drawn as marked cells instead of lines.
        column_labels: Labels that divide the columns into equal blocks.
        caption: The text that explains the map in a plot.

    Example:
        >>> import numpy as np
        >>> from irl_envs import MapLayout
        >>> layout = MapLayout(states=np.arange(5).reshape(1, 5), arrows=np.array([(0, -1), (0, 1)]))
        >>> layout.states.shape
        (1, 5)
    """

    states: np.ndarray
    arrows: np.ndarray
    terrain: np.ndarray | None = None
    fences: Sequence[Sequence[int]] = ()
    markers: Sequence[Marker] = ()
    row_labels: Sequence[str] = ()
    column_labels: Sequence[str] = ()
    caption: str = "Arrows: the policy."

    def get_fence_lines(self) -> np.ndarray:
        """Return the line segments of the ``fences``.

        Returns:
            Shape (N, 2, 2), the (row, column) of both endpoints, relative to the map's top left corner.
        """
        cells = np.dstack(np.divmod(np.reshape(self.fences, (-1, 2)), self.states.shape[1]))
        midpoints = cells.mean(axis=1) + 0.5
        half_segments = (cells[:, 1] - cells[:, 0])[:, ::-1] / 2
        return np.stack([midpoints - half_segments, midpoints + half_segments], axis=1)


def create_plain_layout(mdp: TabularMDP, shape: tuple[int, int]) -> MapLayout:
    """Return a row-major layout without terrain."""
    return MapLayout(states=np.arange(mdp.n_states).reshape(shape), arrows=get_arrows(mdp.action_names))


def get_arrows(action_names: Sequence[str]) -> np.ndarray:
    """Return the offsets (A, 2) of actions that are named after directions, and (0, 0) for the others."""
    return np.array([DIRECTION_OFFSETS.get(name.casefold(), (0, 0)) for name in action_names])


def find_entered_states(mdp: TabularMDP) -> np.ndarray:
    """Return a mask (S,) of the initial states and next states. The reward of any other has no effect."""
    entered_mask = mdp.initial > 0
    entered_mask[mdp.transitions.indices] = True
    return entered_mask


def create_grid_layout(mdp: TabularMDP, terrain: np.ndarray | None = None) -> MapLayout | None:
    """Return the layout of states named ``Axes(row=..., column=...)``, or None for other state names.

    If ``terrain`` is None, the walls are inferred from the transitions.
    """
    axes = mdp.state_names
    if not isinstance(axes, Axes) or list(axes.sizes) != ["row", "column"]:
        return None
    layout = create_plain_layout(mdp, (axes.sizes["row"], axes.sizes["column"]))
    states = layout.states
    if terrain is not None:
        return replace(layout, terrain=_validate_terrain(terrain, states.shape))
    adjacency = _build_adjacency(mdp)
    is_uniform = np.unique(mdp.initial[~mdp.terminal]).size == 1
    # A uniform initial distribution may include the walls.
    start_mask = np.zeros(mdp.n_states, bool) if is_uniform else mdp.initial > 0
    wall_mask = (adjacency.sum(axis=0) == 0) & ~start_mask
    marked_start_mask = start_mask & (start_mask.sum() <= MAX_MARKED_STARTS)
    terrain = np.select([wall_mask, mdp.terminal, marked_start_mask], [WALL, TERMINAL, START], FLOOR)[states]
    return replace(layout, terrain=terrain, fences=_find_fences(mdp, states, adjacency, wall_mask))


def _validate_terrain(terrain: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows = [list(row) for row in terrain] if not isinstance(terrain, np.ndarray) else terrain
    block_size = shape[0] // max(len(rows), 1)
    if len(rows) * block_size != shape[0] or any(len(row) * block_size != shape[1] for row in rows):
        raise ValueError(f"terrain must be rows of characters that cover the {shape[0]} x {shape[1]} grid.")
    return np.asarray(rows, dtype=str)


def _build_adjacency(mdp: TabularMDP) -> sparse.csr_array:
    """Return an (S, S) matrix that is positive where a valid action can lead to a different state."""
    transitions = mdp.transitions.tocoo()
    sources = transitions.row // mdp.n_actions
    edge_mask = mdp.valid_pair_mask.ravel()[transitions.row] & (sources != transitions.col)
    return sparse.csr_array(
        (transitions.data[edge_mask], (sources[edge_mask], transitions.col[edge_mask])),
        shape=(mdp.n_states, mdp.n_states),
    )


def _find_fences(
    mdp: TabularMDP, states: np.ndarray, adjacency: sparse.csr_array, wall_mask: np.ndarray
) -> list[list[int]]:
    """Return the pairs of adjacent non-wall cells that have no transition in either direction."""
    pairs = np.vstack([np.column_stack([grid[:-1].ravel(), grid[1:].ravel()]) for grid in (states, states.T)])
    pairs = pairs[~wall_mask[pairs].any(axis=1) & ~mdp.terminal[pairs].all(axis=1)]
    if not pairs.size:
        return []
    disconnected_mask = (adjacency + adjacency.T)[pairs[:, 0], pairs[:, 1]] == 0
    # If no adjacent cells are connected, as with knight's moves, a missing transition implies no wall.
    return [] if disconnected_mask.all() else pairs[disconnected_mask].tolist()


def compute_state_rewards(
    mdp: TabularMDP, reward: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, str] | None:
    """Return the per-state rewards (S,) underlying a ``reward`` (S, A), and a suffix for their label.

    The result is None unless ``reward`` comes from ``weights`` on state features.
    """
    features = mdp.feature_map
    if weights is None or reward.ndim == 1:
        return None
    if features.has_state_features and features.entry_features is not None:
        return np.where(mdp.terminal, features.entry_features @ weights, features.input_matrix @ weights), ""
    if mdp.feature_names == mdp.state_names:
        return weights, "on arrival"
    return None


def compute_robust_range(values: np.ndarray) -> tuple[float, float] | None:
    """Return the 1st and 99th percentiles if outliers would dominate the color scale, and None otherwise.

    The rarely visited states of an estimated model can produce such outliers.
    """
    low, high = np.nanquantile(values, [0.01, 0.99])
    return (low, high) if 0 < 3 * (high - low) < np.nanmax(values) - np.nanmin(values) else None


def compute_color_limit(mdp: TabularMDP, values: np.ndarray) -> float:
    """Return the magnitude at which the color scale of ``values`` (S,) saturates, or infinity for no limit.

    A terminal reward is received only once, so it can be much larger than the per-step rewards and
    would otherwise dominate the scale.
    """
    step_values = values[find_entered_states(mdp) & ~mdp.terminal]
    if mdp.feature_map.entry_features is None or not step_values.size or np.ptp(step_values) == 0:
        return np.inf
    return 1.5 * float(np.abs(step_values).max())
