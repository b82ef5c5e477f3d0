"""Draws the writing, print and rules of a composed register, and records each line's geometry."""

from random import Random

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from ngi_jax import DetectedLine
from register_jax.training.ink_pieces import BASELINE, HEIGHT, Ink


class Canvas:
    """A page of `size` pixels, on which `line_height` is the least height of a line's polygon."""

    def __init__(self, size: tuple[int, int], line_height: float) -> None:
        self._ink, self._line_height = Image.new("L", size), line_height

    def draw_writing(self, ink: Ink, left: float, baseline: float, scale: float, gain: float) -> DetectedLine:
        """Draws `ink`, scaled by `scale` and with `gain` as its darkness, from 0 to 1."""
        size = max(round(ink.shape[1] * scale), 2), round(HEIGHT * scale)
        image = Image.fromarray((ink * gain).astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
        top = baseline - BASELINE * scale
        self._paste(image, left, top)
        # A narrow mark gets a margin, as annotation tools give it.
        margin = max(0.1 * self._line_height, (0.7 * self._line_height - size[0]) / 2)
        return _create_line(left - margin, top, left + size[0] + margin, top + size[1], baseline)

    def draw_print(
        self,
        text: str,
        font: ImageFont.FreeTypeFont,
        center: float,
        baseline: float,
        is_vertical: bool = False,
    ) -> DetectedLine:
        """Draws `text` centered on the x `center`. Vertical text starts at the y `baseline` and runs up."""
        width, ascent, height = round(font.getlength(text)) + 4, font.size, round(1.35 * font.size)
        image = Image.new("L", (width, height))
        ImageDraw.Draw(image).text((2, ascent), text, 220, font, anchor="ls")
        if not is_vertical:
            left, top = center - width / 2, baseline - ascent
            self._paste(image, left, top)
            return _create_line(left, top, left + width, top + height, baseline)
        left = center - height / 2
        self._paste(image.transpose(Image.Transpose.ROTATE_90), left, baseline - width)
        line = _create_line(0, 0, width, height, ascent)
        matrix, origin = np.array([[0, -1], [1, 0]]), np.array([[left, baseline]])
        return DetectedLine(line.baseline @ matrix + origin, line.polygon @ matrix + origin)

    def draw_rule(
        self, start: tuple[float, float], end: tuple[float, float], level: int, width: int = 1
    ) -> None:
        (x0, y0), (x1, y1) = start, end
        size = max(round(x1 - x0), width), max(round(y1 - y0), width)
        self._paste(Image.new("L", size, level), x0, y0)

    def render_page(self, height: int, rng: Random) -> Image.Image:
        """Returns the first `height` rows on paper. Training adds noise, shading and skew."""
        ink = self._ink.crop((0, 0, self._ink.width, height)).filter(ImageFilter.BoxBlur(rng.uniform(0, 0.7)))
        paper_level, contrast = rng.uniform(170, 250), rng.uniform(0.45, 1)
        return ink.point([round(paper_level * (1 - contrast * value / 255)) for value in range(256)])

    def _paste(self, image: Image.Image, left: float, top: float) -> None:
        box = round(left), round(top), round(left) + image.width, round(top) + image.height
        self._ink.paste(ImageChops.screen(self._ink.crop(box), image), box)


def _create_line(left: float, top: float, right: float, bottom: float, baseline: float) -> DetectedLine:
    polygon = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)
    return DetectedLine(np.array([[left, baseline], [right, baseline]], float), polygon)
