"""Rendering of a grid: its terrain and walls, the agent, and the trail of visited states."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from irl_envs.drawing import palette
from irl_envs.drawing.canvas import Box, Canvas, Point, draw_sprite, draw_text
from irl_envs.drawing.overlay import LEGEND_HEIGHT, Overlay
from irl_envs.drawing.tiles import Tile, assign_tiles
from irl_envs.layout import FLOOR, WALL, MapLayout

# Lengths in pixels.
GRID_SIZE = 576  # of the longer side
MIN_IMAGE_WIDTH = 336
MARGIN = 12
MIN_DETAILED_CELL_SIZE = 10  # in smaller cells, grid lines and symbols would hide the colors

MAX_TRAIL_LENGTH = 250  # states
MAX_TEXT_SIZE = 64  # characters per side
# The (x, y) vertices of the flame symbol, as fractions of a cell.
_FLAME_VERTICES = np.column_stack(
    [
        [0.52, 0.62, 0.63, 0.70, 0.75, 0.73, 0.63, 0.50, 0.37, 0.27, 0.25, 0.32, 0.38, 0.42],
        [0.16, 0.33, 0.47, 0.39, 0.57, 0.70, 0.80, 0.83, 0.80, 0.70, 0.56, 0.36, 0.47, 0.31],
    ]
)


class GridScene:
    """The ``Scene`` of a ``MapLayout``.

    Args:
        layout: The arrangement of the states, and the terrain.
        overlay: A reward heatmap that replaces the terrain colors. Walls, outlines and symbols remain.
        tiles: The tiles of terrain characters, which extend or override ``DEFAULT_TILES``.
    """

    def __init__(self, layout: MapLayout, overlay: Overlay | None, tiles: Mapping[str, Tile]) -> None:
        height, width = layout.states.shape
        self._layout = layout
        self._overlay = overlay
        self._shape = height, width
        self._terrain = np.full(self._shape, FLOOR) if layout.terrain is None else layout.terrain
        self._cell_size = height // len(self._terrain)  # states per side of a terrain cell
        self._tiles = assign_tiles(np.unique(self._terrain).tolist(), tiles)
        self._state_pixels = GRID_SIZE / max(height, width)
        self._cell_pixels = self._state_pixels * self._cell_size
        # Video encoders require even dimensions.
        image_width = 2 * math.ceil(width * self._state_pixels / 2) + 2 * MARGIN
        image_height = 2 * math.ceil(height * self._state_pixels / 2) + 2 * MARGIN
        if overlay:
            image_height += LEGEND_HEIGHT
        self._image_size = max(image_width, MIN_IMAGE_WIDTH), image_height
        self._left_margin = (self._image_size[0] - width * self._state_pixels) / 2

    def picture(self, trail: Sequence[int]) -> Image.Image:
        """Return an image of the grid, with the agent in the last state of ``trail``."""
        image = self._background.copy()
        cells = [divmod(state, self._shape[1]) for state in trail[-MAX_TRAIL_LENGTH:]]
        points = [self._to_point(row + 0.5, column + 0.5) for row, column in cells]
        image.paste(palette.FOREGROUND, mask=self._create_trail_mask(points))
        draw_sprite(image, self._agent_sprite, points[-1])
        return image

    def text(self, trail: Sequence[int]) -> str:
        """Return the terrain as text, with ``*`` on visited states and ``@`` on the current one."""
        height, width = self._shape
        stride = math.ceil(max(height, width) / MAX_TEXT_SIZE)
        rows, columns = (np.arange(0, length, stride) // self._cell_size for length in self._shape)
        characters = self._terrain[np.ix_(rows, columns)]
        for character, states in (("*", trail[-MAX_TRAIL_LENGTH:]), ("@", trail[-1:])):
            rows, columns = np.divmod(states, width)
            characters[rows // stride, columns // stride] = character
        return "".join("".join(line) + "\n" for line in characters)

    def _to_point(self, row: float, column: float) -> Point:
        return self._left_margin + column * self._state_pixels, MARGIN + row * self._state_pixels

    def _get_grid_box(self) -> Box:
        return (*self._to_point(0, 0), *self._to_point(*self._shape))

    def _get_cell_box(self, row: int, column: int) -> Box:
        left, top = self._to_point(row * self._cell_size, column * self._cell_size)
        return left, top, left + self._cell_pixels, top + self._cell_pixels

    def _create_trail_mask(self, points: list[Point]) -> Image.Image:
        """Return the trail's alpha mask, which fades with age. It is supersampled by 2 for antialiasing."""
        mask = Image.new("L", (2 * self._image_size[0], 2 * self._image_size[1]))
        draw = ImageDraw.Draw(mask)
        half_width = min(max(round(self._state_pixels / 3), 2), 6)
        for age, (start, end) in zip(range(len(points) - 1, 0, -1), pairwise(points), strict=True):
            opacity = round(220 - 180 * age / MAX_TRAIL_LENGTH)
            if start[0] != end[0] and start[1] != end[1]:
                draw.line([(2 * x, 2 * y) for x, y in (start, end)], opacity, 2 * half_width)
                continue
            left, right = sorted((start[0], end[0]))
            top, bottom = sorted((start[1], end[1]))
            box = (
                2 * left - half_width,
                2 * top - half_width,
                2 * right + half_width - 1,
                2 * bottom + half_width - 1,
            )
            draw.rectangle(box, opacity)
        return mask.reduce(2)

    @cached_property
    def _agent_sprite(self) -> Image.Image:
        radius = min(max(round(0.3 * self._state_pixels), 7), 28)
        center = radius + 4
        canvas = Canvas((2 * center, 2 * center))
        for border_width, color in ((3.5, palette.FOREGROUND), (2.5, palette.WHITE), (0, palette.BLUE)):
            canvas.draw_disc((center, center), radius + border_width, color)
        return canvas.to_image()

    @cached_property
    def _background(self) -> Image.Image:
        canvas = Canvas(self._image_size, palette.WHITE)
        canvas.draw_image(self._create_color_image(), self._get_grid_box())
        symbol_cells = []
        if self._cell_pixels >= MIN_DETAILED_CELL_SIZE:
            self._draw_grid_lines(canvas)
            symbol_cells = [
                (character, self._get_cell_box(*index))
                for index, character in np.ndenumerate(self._terrain)
                if character not in (FLOOR, WALL)
            ]
        for character, box in symbol_cells:
            self._draw_symbol(canvas, character, box)
        self._draw_walls(canvas)
        self._draw_markers(canvas)
        canvas.draw_box(self._get_grid_box(), None, outline=palette.SECONDARY)
        image = canvas.to_image()
        font_size = round(0.45 * self._cell_pixels)
        for character, (left, top, right, bottom) in symbol_cells:
            if self._tiles[character].mark == "letter":
                center = (left + right) / 2, (top + bottom) / 2
                draw_text(image, center, character, font_size, anchor="mm", bold=True)
        if self._overlay:
            self._overlay.add_legend(image)
        return image

    def _create_color_image(self) -> Image.Image:
        """Return one pixel per state of the overlay or, without an overlay, one per terrain cell."""
        if self._overlay:
            return self._overlay.to_pixels(self._overlay.values[self._layout.states])
        pixels = np.empty((*self._terrain.shape, 3), np.uint8)
        for character, tile in self._tiles.items():
            pixels[self._terrain == character] = ImageColor.getrgb(tile.fill)
        return Image.fromarray(pixels)

    def _draw_grid_lines(self, canvas: Canvas) -> None:
        height, width = self._shape
        for row in range(0, height, self._cell_size):
            canvas.draw_line([self._to_point(row, 0), self._to_point(row, width)], palette.GRID_LINE)
        for column in range(0, width, self._cell_size):
            canvas.draw_line([self._to_point(0, column), self._to_point(height, column)], palette.GRID_LINE)

    def _draw_walls(self, canvas: Canvas) -> None:
        if WALL in self._tiles:
            wall_mask = Image.fromarray(self._terrain == WALL)
            canvas.draw_stencil(wall_mask, self._get_grid_box(), self._tiles[WALL].fill)
        line_width = max(self._state_pixels / 10, 1)
        for endpoints in self._layout.get_fence_lines():
            points = [self._to_point(*endpoint) for endpoint in endpoints]
            canvas.draw_line(points, palette.DARK_GRAY, line_width)

    def _draw_markers(self, canvas: Canvas) -> None:
        for row, column, outer_color, inner_color in self._layout.markers:
            center = self._to_point(row + 0.5, column + 0.5)
            discs = (0.4, palette.WHITE), (0.36, outer_color), (0.2, palette.WHITE), (0.16, inner_color)
            for radius, color in discs:
                canvas.draw_disc(center, radius * self._state_pixels, color)

    def _draw_symbol(self, canvas: Canvas, character: str, box: Box) -> None:
        """Draw the ``mark`` of a tile. Letters are drawn separately, after downsampling."""

        def to_point(x_fraction: float, y_fraction: float) -> Point:
            return box[0] + x_fraction * self._cell_pixels, box[1] + y_fraction * self._cell_pixels

        symbol = self._tiles[character].mark
        if symbol == "waves":
            phases = np.linspace(0, 1, 25)
            for x, y in ((0.14, 0.28), (0.42, 0.72)):
                points = [
                    to_point(x + 0.44 * phase, y + 0.03 * math.sin(4 * math.pi * phase)) for phase in phases
                ]
                canvas.draw_line(points, palette.BLUE, 1.4)
        elif symbol == "planks":
            for x in np.arange(1, 6) / 6:
                canvas.draw_line([to_point(x, 0), to_point(x, 1)], palette.BROWN)
        elif symbol == "flames":
            outer_flame = [to_point(x, y) for x, y in _FLAME_VERTICES]
            inner_flame = [to_point(0.25 + x / 2, 0.41 + y / 2) for x, y in _FLAME_VERTICES]
            canvas.draw_polygon(outer_flame, palette.VERMILION)
            canvas.draw_polygon(inner_flame, palette.YELLOW)
        elif symbol == "frame":
            frame_box = (*to_point(0.12, 0.12), *to_point(0.88, 0.88))
            canvas.draw_box(frame_box, None, outline=palette.FOREGROUND, width=1.4)
        if self._overlay and symbol != "waves":
            canvas.draw_box(box, None, outline=palette.SECONDARY, width=1.4)
