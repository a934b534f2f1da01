"""The Highway-v0 environment."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from irl_envs.env import RENDER_MODES, TabularEnv
from irl_envs.layout import MapLayout
from irl_envs.mdp import TabularMDP
from irl_envs.registry import vectorised
from irl_envs.worlds.highway.rules import (
    ACTIONS,
    AXES,
    N_COLUMNS,
    N_LANES,
    N_ROWS,
    N_SPEEDS,
    compute_reward,
    is_off_road,
    list_successors,
)

if TYPE_CHECKING:
    from irl_envs.drawing.overlay import Overlay
    from irl_envs.drawing.scene import Scene

MAX_INITIAL_TRAFFIC_ROW = 3  # for recording: up to this row, a collision is avoidable at any speed


class Highway(TabularEnv):
    """A driving task that rewards speed and penalizes collisions (Klein et al. 2012, section 6).

    Actions: keep, faster, slower, left, right. They are deterministic, and clipped to the valid range.
    Observation: 243 * speed + 27 * column + 3 * traffic_row + traffic_lane. The initial distribution is
        uniform. The traffic car approaches at the speed before the action. After it has passed, a new one
        appears in a uniformly sampled lane.
    Reward, first match: -1 in a collision, -0.5 off the road, +1 at top speed, otherwise 0.
    Termination: none. Episodes are truncated after 200 steps.

    Args:
        discount: The discount factor.
        render_mode: ``"human"``, ``"rgb_array"``, ``"ansi"`` or None.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 5}  # noqa: RUF012
    task = "Drive fast, stay on the road and miss the traffic."
    keys = {"faster": "up", "slower": "down"}  # noqa: RUF012
    idle_action = "keep"

    def __init__(self, discount: float = 0.9, render_mode: str | None = None) -> None:
        states = list(np.ndindex(N_SPEEDS, N_COLUMNS, N_ROWS, N_LANES))
        successors = [list_successors(state, *controls) for state in states for controls in ACTIONS.values()]
        successor_counts = np.array([len(pair_successors) for pair_successors in successors])
        next_states = np.ravel_multi_index(
            np.array([state for pair_successors in successors for state in pair_successors]).T,
            (N_SPEEDS, N_COLUMNS, N_ROWS, N_LANES),
        )
        transitions = sparse.csr_array(
            (
                np.repeat(1 / successor_counts, successor_counts),
                next_states,
                np.r_[0, successor_counts.cumsum()],
            ),
            shape=(len(successors), len(states)),
        )
        mdp = TabularMDP(transitions, discount=discount, state_names=AXES, action_names=list(ACTIONS))
        self.true_weights = np.array([compute_reward(*state) for state in states])
        self.fair_starts = np.array(
            [row <= MAX_INITIAL_TRAFFIC_ROW and not is_off_road(column) for _, column, row, _ in states]
        )
        super().__init__(mdp, self.true_weights, render_mode)

    def scene(self, overlay: "Overlay | None" = None) -> "Scene":
        from irl_envs.worlds.highway.scene import HighwayScene

        return HighwayScene(overlay)

    def map_layout(self) -> MapLayout:
        """Return a layout with one block per combination of speed and traffic lane."""
        blocks = (
            np.arange(len(AXES)).reshape(N_SPEEDS, N_COLUMNS, N_ROWS, N_LANES)[::-1].transpose(0, 2, 3, 1)
        )
        return MapLayout(
            states=blocks.reshape(N_SPEEDS * N_ROWS, N_LANES * N_COLUMNS),
            arrows=np.array(list(ACTIONS.values())) * (-1, 1),
            row_labels=[f"speed {speed}" for speed in range(N_SPEEDS)[::-1]],
            column_labels=[f"traffic {side}" for side in ("left", "center", "right")],
            caption="In each block, x is the agent's column, and the traffic car is nearer in lower rows. "
            "Arrows: the policy; up is faster.",
        )


copies = vectorised(Highway)  # the vector entry point; Minari data sets store this name
