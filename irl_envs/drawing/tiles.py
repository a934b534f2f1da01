"""The appearance of terrain characters."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Literal, NamedTuple

from irl_envs.drawing import palette


class Tile(NamedTuple):
    """The appearance of a terrain character in rendered frames.

    Attributes:
        fill: The background color, as a Pillow color string such as ``"#e6d3b3"``.
        mark: The symbol drawn on the cell: ``"letter"`` (the character itself), ``"waves"``, ``"planks"``,
            ``"flames"``, ``"frame"`` or None. It stays visible when a reward heatmap replaces ``fill``.
    """

    fill: str
    mark: Literal["letter", "waves", "planks", "flames", "frame"] | None = None


DEFAULT_TILES = {
    ".": Tile(palette.BACKGROUND),
    "#": Tile(palette.DARK_GRAY),
    "S": Tile(palette.LIGHT_GRAY, "letter"),
    "G": Tile(palette.MINT, "letter"),
    "L": Tile(palette.SALMON, "flames"),
    "~": Tile(palette.SKY_BLUE, "waves"),
    "!": Tile(palette.BACKGROUND, "frame"),
}
_FALLBACK_FILLS = (palette.SAND, palette.PINK, palette.ORANGE, palette.LIGHT_GREEN, palette.YELLOW)


def assign_tiles(characters: Iterable[str], overrides: Mapping[str, Tile]) -> dict[str, Tile]:
    """Return the tile of each character. One without a tile is drawn as a letter on a fallback color."""
    tiles = DEFAULT_TILES | dict(overrides)
    fills = cycle(_FALLBACK_FILLS)
    return {character: tiles.get(character) or Tile(next(fills), "letter") for character in characters}
