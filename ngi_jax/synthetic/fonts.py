"""Draws text in a font, with random spacing and baseline jitter."""

import random
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw

from core_jax.io.fonts import find_font_files, open_font

_FONT_SIZE = 44
_BODY_HEIGHT = 27  # pixels; the mean of x-height and cap height, to which every font is scaled


class Font:
    """A font file scaled to a common letter height. Without `path`, it is Pillow's default font."""

    def __init__(self, path: str | None = None) -> None:
        self.name = Path(path).stem if path else "default"
        face = open_font(path, _FONT_SIZE)
        body_height = -sum(face.getbbox(letters, anchor="ls")[1] for letters in ("ecn", "EM")) / 2
        self._face = (
            face.font_variant(size=_FONT_SIZE * _BODY_HEIGHT / body_height)
            if path and body_height > 0
            else face
        )
        self._missing_glyph = self._rasterize_glyph("\uffff")
        self._drawable = {" ": True}

    def can_draw(self, text: str) -> bool:
        """Returns whether every character has a visible glyph. Some fonts map characters to empty glyphs."""
        for character in set(text) - set(self._drawable):
            glyph = self._rasterize_glyph(character)
            self._drawable[character] = any(glyph) and glyph != self._missing_glyph
        return all(self._drawable[character] for character in text)

    def draw_text(self, text: str, rng: random.Random, separate_letters: bool = False) -> Image.Image:
        """Returns `text` in black on white. `separate_letters` spaces the letters out, as on a form."""
        tracking = rng.uniform(0, 0.75 if text.isupper() else 0.2) * _FONT_SIZE * separate_letters
        space = rng.uniform(0.2, 0.65) * _FONT_SIZE + 1.5 * tracking
        x, placements = float(_FONT_SIZE), []
        for word in text.split():
            for fragment in word if separate_letters else [word]:
                placements.append(
                    (round(x), round(2 * _FONT_SIZE + rng.gauss(0, 0.025 * _FONT_SIZE)), fragment)
                )
                x += self._face.getlength(fragment) + tracking * rng.uniform(0.6, 1.4)
            x += space * rng.uniform(0.8, 1.2)
        image = Image.new("L", (round(x) + _FONT_SIZE, 3 * _FONT_SIZE), 255)
        image_draw = ImageDraw.Draw(image)
        for left, baseline, fragment in placements:
            image_draw.text((left, baseline), fragment, fill=0, font=self._face, anchor="ls")
        return image

    def _rasterize_glyph(self, character: str) -> bytes:
        image = Image.new("L", (2 * _FONT_SIZE, 3 * _FONT_SIZE))
        ImageDraw.Draw(image).text((_FONT_SIZE // 2, 2 * _FONT_SIZE), character, 255, self._face, anchor="ls")
        return image.tobytes()


@cache
def load_fonts(patterns: tuple[str, ...]) -> Sequence[Font]:
    """Loads the fonts that match the paths or glob `patterns`, or Pillow's default if there are none."""
    return list(map(Font, find_font_files(patterns))) or [Font()]
