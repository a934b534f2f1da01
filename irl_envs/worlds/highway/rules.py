"""The dynamics and the reward of the highway."""

from irl_envs.names import Axes

N_SPEEDS = 3
N_COLUMNS = 9
N_ROWS = 9
N_LANES = 3
AXES = Axes(speed=N_SPEEDS, column=N_COLUMNS, traffic_row=N_ROWS, traffic_lane=N_LANES)
# The (acceleration, steering) of each action.
ACTIONS = {"keep": (0, 0), "faster": (1, 0), "slower": (-1, 0), "left": (0, -1), "right": (0, 1)}
TRAFFIC_ROWS = (tuple(range(N_ROWS)), (1, 3, 5, 7), (1, 4, 7))  # the traffic car's positions, by speed


def get_lane_column(lane: int) -> int:
    """Return the column at the center of ``lane``."""
    return 2 * lane + 2


def is_collision(column: int, traffic_row: int, traffic_lane: int) -> bool:
    """Return whether the agent's car in ``column`` overlaps the traffic car."""
    return traffic_row >= 6 and abs(column - get_lane_column(traffic_lane)) <= 1


def is_off_road(column: int) -> bool:
    """Return whether ``column`` is outside the lanes."""
    return not 2 <= column <= 6


def list_successors(
    state: tuple[int, ...], acceleration: int, steering: int
) -> list[tuple[int, int, int, int]]:
    """Return the coordinates of the possible next states, which are equally likely."""
    speed, column, traffic_row, traffic_lane = state
    next_speed = min(max(speed + acceleration, 0), N_SPEEDS - 1)
    next_column = min(max(column + steering, 0), N_COLUMNS - 1)
    for row in TRAFFIC_ROWS[speed]:
        if row > traffic_row:
            return [(next_speed, next_column, row, traffic_lane)]
    return [(next_speed, next_column, TRAFFIC_ROWS[speed][0], lane) for lane in range(N_LANES)]


def compute_reward(speed: int, column: int, traffic_row: int, traffic_lane: int) -> float:
    """Return the true reward of the state with these coordinates."""
    if is_collision(column, traffic_row, traffic_lane):
        return -1.0
    if is_off_road(column):
        return -0.5
    return 1.0 if speed == N_SPEEDS - 1 else 0.0
