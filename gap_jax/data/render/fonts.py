"""Renders text from cached glyphs. Calling FreeType per line would take ten times as long as the rest."""

import re
from functools import cache
from typing import NamedTuple

from PIL import Image, ImageDraw

from core_jax.io.fonts import find_font_files, open_font

_SUPERSAMPLING = 3  # glyph scale factor, so that small text is spaced as in a rendered PDF
_BASELINE, _LINE_HEIGHT = 0.95, 1.2  # in units of the font size
_VARIANT = re.compile(r"bold|italic|oblique|regular|book|roman|\s")


class FontFamily(NamedTuple):
    """Font paths. `regular` defaults to Pillow's font, and a missing `bold` is synthesized with a stroke."""

    regular: str | None = None
    bold: str | None = None
    italic: str | None = None


class FontFace:
    """One font at one size. Each character uses its advance width, without kerning."""

    def __init__(self, path: str | None, size: int, synthetic_bold: bool = False) -> None:
        self.size, self.height = size, round(_LINE_HEIGHT * size)
        self._font = open_font(path, _SUPERSAMPLING * size)
        self._stroke_width = 0.02 * _SUPERSAMPLING * size * synthetic_bold
        self._glyphs = _GlyphCache(self)

    def measure_width(self, text: str) -> float:
        return len(self._concatenate_glyphs(text)) / (self.height * _SUPERSAMPLING)

    def render_mask(self, text: str) -> Image.Image:
        """Returns the coverage mask of one line of text."""
        columns = self._concatenate_glyphs(text)
        transposed = Image.frombytes("L", (self.height, len(columns) // self.height), columns)
        return transposed.reduce((1, _SUPERSAMPLING)).transpose(Image.Transpose.TRANSPOSE)

    def render_glyph(self, character: str) -> bytes:
        """Returns the glyph in column-major order, so that concatenated glyphs form a line of text."""
        advance = max(round(self._font.getlength(character) + self._stroke_width), 1)
        image = Image.new("L", (advance, _SUPERSAMPLING * self.height))
        origin = (0, round(_BASELINE * _SUPERSAMPLING * self.size))
        ImageDraw.Draw(image).text(origin, character, 255, self._font, "ls", stroke_width=self._stroke_width)
        return image.reduce((1, _SUPERSAMPLING)).transpose(Image.Transpose.TRANSPOSE).tobytes()

    def _concatenate_glyphs(self, text: str) -> bytes:
        return b"".join(map(self._glyphs.__getitem__, text))


class _GlyphCache(dict[str, bytes]):
    def __init__(self, face: FontFace) -> None:
        self._face = face

    def __missing__(self, character: str) -> bytes:
        return self.setdefault(character, self._face.render_glyph(character))


class FontFaces(NamedTuple):
    regular: FontFace
    bold: FontFace
    italic: FontFace


@cache
def load_faces(family: FontFamily, size: int) -> FontFaces:
    regular = FontFace(family.regular, size)
    bold = FontFace(family.bold or family.regular, size, synthetic_bold=not family.bold)
    return FontFaces(regular, bold, FontFace(family.italic, size) if family.italic else regular)


@cache
def find_families(patterns: tuple[str, ...]) -> list[FontFamily]:
    """Returns the fonts that match `patterns`, grouped by the family names in their metadata."""
    paths_by_family: dict[str, dict[tuple[bool, bool], str]] = {}
    for path in find_font_files(patterns):
        name = " ".join(map(str, open_font(path, 10).getname())).lower()
        variant = "bold" in name, "italic" in name or "oblique" in name
        paths_by_family.setdefault(_VARIANT.sub("", name), {})[variant] = path
    return [
        FontFamily(files[min(files)], files.get((True, False)), files.get((False, True)))
        for _, files in sorted(paths_by_family.items())
    ] or [FontFamily()]
