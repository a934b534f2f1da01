"""Antialiased shapes and text. Pillow does not antialias shapes, so they are supersampled."""

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from irl_envs.drawing.palette import FOREGROUND

Point = tuple[float, float]  # x, y
Box = tuple[float, float, float, float]  # left, top, right, bottom
Color = str | tuple[int, ...]

SUPERSAMPLING = 3
TRANSPARENT = (0, 0, 0, 0)


class Canvas:
    """A supersampled drawing surface. All coordinates are in pixels of the output image."""

    def __init__(self, size: tuple[int, int], background: Color = TRANSPARENT) -> None:
        mode = "RGBA" if background == TRANSPARENT else "RGB"
        self._image = Image.new(mode, (size[0] * SUPERSAMPLING, size[1] * SUPERSAMPLING), background)
        self._draw = ImageDraw.Draw(self._image)

    def draw_box(
        self,
        box: Box,
        fill: Color | None,
        *,
        radius: float = 0,
        outline: Color | None = None,
        width: float = 1,
    ) -> None:
        """Draw a rectangle with corner ``radius`` and an ``outline`` of the given ``width``."""
        self._draw.rounded_rectangle(
            _scale_lengths(*box), radius * SUPERSAMPLING, fill, outline, *_scale_lengths(width)
        )

    def draw_disc(self, center: Point, radius: float, fill: Color) -> None:
        x, y = center
        self._draw.ellipse(_scale_lengths(x - radius, y - radius, x + radius, y + radius), fill)

    def draw_line(self, points: Iterable[Point], color: Color, width: float = 1) -> None:
        scaled_points = [_scale_lengths(*point) for point in points]
        self._draw.line(scaled_points, color, _scale_lengths(width)[0], joint="curve")

    def draw_polygon(self, points: Iterable[Point], fill: Color, outline: Color | None = None) -> None:
        self._draw.polygon([_scale_lengths(*point) for point in points], fill, outline, 2 * SUPERSAMPLING)

    def draw_image(self, image: Image.Image, box: Box) -> None:
        """Resize ``image`` to ``box`` with nearest-neighbor interpolation, and paste it there."""
        left, top, right, bottom = _scale_lengths(*box)
        self._image.paste(image.resize((right - left, bottom - top), Image.Resampling.NEAREST), (left, top))

    def draw_stencil(self, mask: Image.Image, box: Box, fill: Color) -> None:
        """Resize ``mask`` to ``box``, and fill its non-zero pixels."""
        left, top, right, bottom = _scale_lengths(*box)
        resized_mask = mask.resize((right - left, bottom - top), Image.Resampling.NEAREST)
        self._draw.bitmap((left, top), resized_mask, fill)

    def to_image(self) -> Image.Image:
        """Return the drawing, downsampled to the output size."""
        return self._image.reduce(SUPERSAMPLING)


def draw_text(
    image: Image.Image,
    position: Point,
    text: str,
    size: int,
    color: Color = FOREGROUND,
    *,
    anchor: str = "lm",
    bold: bool = False,
) -> None:
    """Draw ``text`` at ``position``, aligned by Pillow's two-letter ``anchor``."""
    ImageDraw.Draw(image).text(position, text, color, load_font(size, bold), anchor)


def draw_sprite(image: Image.Image, sprite: Image.Image, center: Point) -> None:
    """Paste the RGBA image ``sprite`` onto ``image``, centered on ``center``."""
    image.paste(sprite, (round(center[0] - sprite.width / 2), round(center[1] - sprite.height / 2)), sprite)


@cache
def load_font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    """Load DejaVu Sans, the font of the plots, from matplotlib's files without the slow import."""
    package_directory = Path(str(getattr(find_spec("matplotlib"), "origin", ""))).parent
    file_name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(package_directory / "mpl-data" / "fonts" / "ttf" / file_name, size)


def _scale_lengths(*lengths: float) -> tuple[int, ...]:
    """Convert output pixels to supersampled pixels."""
    return tuple(round(length * SUPERSAMPLING) for length in lengths)
