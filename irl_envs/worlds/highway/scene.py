"""Top-down rendering of the highway: lanes, shoulders, both cars, the speed and the collision count."""

import math
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from PIL import Image, ImageDraw

from irl_envs.drawing import palette
from irl_envs.drawing.canvas import Box, Canvas, draw_sprite, draw_text
from irl_envs.drawing.overlay import LEGEND_HEIGHT, Overlay
from irl_envs.worlds.highway.rules import (
    AXES,
    N_COLUMNS,
    N_LANES,
    N_ROWS,
    N_SPEEDS,
    get_lane_column,
    is_collision,
    is_off_road,
)

AGENT_ROW = 7

# Lengths in pixels.
WIDTH = 500
DASHBOARD_HEIGHT = 56
ROAD_HEIGHT = 544
COLUMN_WIDTH = 42
ROW_HEIGHT = 54
TABLE_ROW_HEIGHT = 18
# A car spans between one and two columns and rows, so the sprites overlap exactly in a collision.
CAR_WIDTH = 54
CAR_LENGTH = 96
DASH_LENGTH = 44
DASH_PERIOD = 96
SCROLL_PER_SPEED = 14
TABLE_TOP = DASHBOARD_HEIGHT + ROAD_HEIGHT + 6


class HighwayScene:
    """The ``Scene`` of the highway.

    Args:
        overlay: A reward to show below the road, as a heatmap over column and speed for the current
            position of the traffic car.
    """

    def __init__(self, overlay: Overlay | None) -> None:
        self._overlay = overlay
        states = np.ndindex(*AXES.sizes.values())
        self._collision_mask = np.array([is_collision(*state[1:]) for state in states])

    def picture(self, trail: Sequence[int]) -> Image.Image:
        speed, column, traffic_row, traffic_lane = AXES.coordinates(trail[-1])
        image = self._background.copy()
        _draw_lane_lines(image, trail)
        agent_x = _to_x(column)
        agent_y = _to_y(AGENT_ROW)
        traffic_x = _to_x(get_lane_column(traffic_lane))
        traffic_y = _to_y(traffic_row)
        draw_sprite(image, _create_car_sprite(palette.ORANGE), (traffic_x, traffic_y))
        draw_sprite(image, _create_car_sprite(palette.BLUE), (agent_x, agent_y))
        if self._collision_mask[trail[-1]]:
            midpoint = (agent_x + traffic_x) / 2, (agent_y + traffic_y) / 2
            draw_sprite(image, _create_collision_sprite(), midpoint)
        self._draw_dashboard(image, speed, trail)
        if self._overlay:
            _draw_reward_table(image, self._overlay, trail[-1])
        return image

    def text(self, trail: Sequence[int]) -> str:
        speed, column, traffic_row, traffic_lane = AXES.coordinates(trail[-1])
        empty_row = [":" if is_off_road(road_column) else "." for road_column in range(N_COLUMNS)]
        characters = np.array([empty_row] * N_ROWS)
        characters[traffic_row, get_lane_column(traffic_lane)] = "#"
        characters[AGENT_ROW, column] = "X" if self._collision_mask[trail[-1]] else "@"
        status = f"speed {speed}, collisions {self._count_collisions(trail)}"
        if warning := self._get_warning(trail[-1]):
            status += f", {warning}"
        return "".join(" ".join(line) + "\n" for line in characters) + status + "\n"

    def _count_collisions(self, trail: Sequence[int]) -> int:
        """Return the number of collisions. Consecutive steps in collision count as one."""
        return int(np.count_nonzero(np.diff(self._collision_mask[np.asarray(trail)], prepend=0) > 0))

    def _get_warning(self, state: int) -> str:
        if self._collision_mask[state]:
            return "collision"
        return "off the road" if is_off_road(AXES.coordinates(state)[1]) else ""

    def _draw_dashboard(self, image: Image.Image, speed: int, trail: Sequence[int]) -> None:
        center_y = DASHBOARD_HEIGHT // 2
        draw = ImageDraw.Draw(image)
        draw_text(image, (16, center_y), f"Speed {speed}", 17, palette.WHITE)
        for bar in range(N_SPEEDS):
            box = 98 + 14 * bar, center_y + 1 - 7 * bar, 107 + 14 * bar, center_y + 9
            draw.rectangle(box, palette.SKY_BLUE if bar <= speed else palette.DARK_GRAY)
        warning = self._get_warning(trail[-1]).upper()
        draw_text(image, (WIDTH / 2, center_y), warning, 16, palette.YELLOW, anchor="mm", bold=True)
        collision_label = f"Collisions {self._count_collisions(trail)}"
        draw_text(image, (WIDTH - 16, center_y), collision_label, 17, palette.WHITE, anchor="rm")

    @cached_property
    def _background(self) -> Image.Image:
        top = DASHBOARD_HEIGHT
        bottom = DASHBOARD_HEIGHT + ROAD_HEIGHT
        height = TABLE_TOP + N_SPEEDS * TABLE_ROW_HEIGHT + LEGEND_HEIGHT if self._overlay else bottom
        left = _to_x(get_lane_column(0) - 1)
        right = _to_x(get_lane_column(N_LANES - 1) + 1)
        canvas = Canvas((WIDTH, height), palette.WHITE)
        canvas.draw_box((0, top, WIDTH, bottom), palette.LIGHT_GREEN)
        canvas.draw_box((left - 6, top, right + 6, bottom), palette.DARK_GRAY)
        for edge in (left, right):
            canvas.draw_line([(edge, top), (edge, bottom)], palette.WHITE, 3)
        canvas.draw_box((0, 0, WIDTH, top), palette.FOREGROUND)
        image = canvas.to_image()
        if self._overlay:
            self._overlay.add_legend(image)
            for speed in range(N_SPEEDS):
                position = _to_x(-0.5) - 4, _get_table_y(speed) + TABLE_ROW_HEIGHT / 2
                draw_text(image, position, f"speed {speed}", 11, palette.SECONDARY, anchor="rm")
        return image


def _to_x(column: float) -> int:
    return round(WIDTH / 2 + (column - (N_COLUMNS - 1) / 2) * COLUMN_WIDTH)


def _to_y(row: float) -> int:
    return round(DASHBOARD_HEIGHT + ROAD_HEIGHT / 2 + (row - (N_ROWS - 1) / 2) * ROW_HEIGHT)


def _get_table_y(speed: int) -> int:
    return TABLE_TOP + (N_SPEEDS - 1 - speed) * TABLE_ROW_HEIGHT


def _get_table_box(speed: int, column: int) -> Box:
    return _to_x(column - 0.5), _get_table_y(speed), _to_x(column + 0.5), _get_table_y(speed - 1)


def _draw_lane_lines(image: Image.Image, trail: Sequence[int]) -> None:
    """Draw the dashed lane lines, offset by the distance driven so that speed appears as motion."""
    speeds = np.asarray(trail) // (len(AXES) // N_SPEEDS)
    shift = int((speeds[:-1] + 1).sum()) * SCROLL_PER_SPEED % DASH_PERIOD
    draw = ImageDraw.Draw(image)
    for start in range(shift - DASH_PERIOD, ROAD_HEIGHT, DASH_PERIOD):
        top = max(start, 0)
        bottom = min(start + DASH_LENGTH, ROAD_HEIGHT - 1)
        if top >= bottom:
            continue
        for lane in range(1, N_LANES):
            x = _to_x(get_lane_column(lane) - 1)
            draw.rectangle(
                (x - 1, DASHBOARD_HEIGHT + top, x + 1, DASHBOARD_HEIGHT + bottom), palette.GRID_LINE
            )


def _draw_reward_table(image: Image.Image, overlay: Overlay, state: int) -> None:
    speed, column, traffic_row, traffic_lane = AXES.coordinates(state)
    rewards = overlay.values.reshape(*AXES.sizes.values())[::-1, :, traffic_row, traffic_lane]
    size = N_COLUMNS * COLUMN_WIDTH, N_SPEEDS * TABLE_ROW_HEIGHT
    image.paste(overlay.to_pixels(rewards).resize(size, Image.Resampling.NEAREST), (_to_x(-0.5), TABLE_TOP))
    draw = ImageDraw.Draw(image)
    for cell in np.ndindex(N_SPEEDS, N_COLUMNS):
        draw.rectangle(_get_table_box(*cell), outline=palette.GRID_LINE)
    draw.rectangle(_get_table_box(speed, column), outline=palette.FOREGROUND, width=2)


@cache
def _create_car_sprite(color: str) -> Image.Image:
    canvas = Canvas((CAR_WIDTH, CAR_LENGTH))
    right = CAR_WIDTH
    back = CAR_LENGTH
    for axle in (15, back - 31):
        canvas.draw_box((0, axle, right, axle + 17), palette.FOREGROUND, radius=3)
    canvas.draw_box((3, 0, right - 3, back - 1), color, radius=15, outline=palette.WHITE, width=1.5)
    canvas.draw_polygon([(10, 27), (right - 10, 27), (right - 14, 42), (14, 42)], palette.FOREGROUND)
    canvas.draw_polygon([(14, 70), (right - 14, 70), (right - 11, 80), (11, 80)], palette.FOREGROUND)
    for left in (11, right - 20):
        canvas.draw_box((left, 5, left + 9, 9), palette.WHITE, radius=2)
    return canvas.to_image()


@cache
def _create_collision_sprite() -> Image.Image:
    center = 32
    vertex_count = 18
    canvas = Canvas((2 * center, 2 * center))
    points = []
    for vertex in range(vertex_count):
        radius = 15 if vertex % 2 else 31
        angle = 2 * math.pi * vertex / vertex_count
        points.append((center + radius * math.sin(angle), center - radius * math.cos(angle)))
    canvas.draw_polygon(points, palette.YELLOW, palette.VERMILION)
    return canvas.to_image()
