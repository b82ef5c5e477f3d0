"""Renders printed pages, tables and blank sheets, of which the labeled collections have few."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from core_jax.io.fonts import open_font
from ngi_jax.detection.line import DetectedLine
from ngi_jax.synthetic.texts import build_vocabularies

_PAGE_SIDE = 900  # pixels
_ASCENT, _DESCENT = 0.9, 0.3  # the polygon's extent around the baseline, in font sizes
_BLANK_PROBABILITY = 0.08


class _Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


def render_page(seed: int, font_paths: Sequence[str]) -> tuple[Image.Image, list[DetectedLine]]:
    """Returns a random page and its lines. Without `font_paths`, it uses Pillow's default font."""
    renderer = _PageRenderer(random.Random(seed), font_paths)
    renderer.draw_page()
    return renderer.image, renderer.lines


class _PageRenderer:
    def __init__(self, rng: random.Random, font_paths: Sequence[str]) -> None:
        self._rng, self._font_paths = rng, font_paths
        self.image = Image.new("L", (_PAGE_SIDE, _PAGE_SIDE), rng.randint(200, 255))
        self.lines: list[DetectedLine] = []
        self._draw, self._ink = ImageDraw.Draw(self.image), rng.randint(0, 90)
        self._size = rng.uniform(18, 26)
        self._is_blank = rng.random() < _BLANK_PROBABILITY
        self._vocabularies = build_vocabularies((), 0)

    def draw_page(self) -> None:
        rng, top = self._rng, self._rng.uniform(10, 60)
        while top < _PAGE_SIDE - 80:
            margin = rng.uniform(10, 70)
            box = _Box(margin, top, _PAGE_SIDE - margin, min(top + rng.uniform(150, 500), _PAGE_SIDE - 10))
            draw_section = rng.choices(
                [self._draw_columns, self._draw_table, self._draw_heading, self._draw_figure], [5, 4, 3, 1]
            )[0]
            top = draw_section(box) + self._size * rng.uniform(0.3, 2)

    def _draw_heading(self, box: _Box) -> float:
        font = self._sample_font(self._size * self._rng.uniform(1, 2.6))
        text = self._sample_text(
            font, (box.right - box.left) * self._rng.uniform(0.2, 1), self._sample_words()
        )
        self._draw_line(text, font, box, box.top + font.size, self._rng.choice([0, 0.5]))
        return box.top + 1.3 * font.size

    def _draw_columns(self, box: _Box) -> float:
        rng, font = self._rng, self._sample_font(self._size)
        column_count, gutter = rng.choice([1, 2, 2, 3]), font.size * rng.uniform(1.1, 3)
        width = (box.right - box.left + gutter) / column_count - gutter
        spacing, is_justified = font.size * rng.uniform(1.1, 1.7), rng.random() < 0.6
        words = self._sample_words()
        for left in box.left + np.arange(column_count) * (width + gutter):
            for y in np.arange(box.top + font.size, box.bottom, spacing):
                is_last = rng.random() < 0.15
                text = self._sample_text(font, width * (rng.random() if is_last else 1), words)
                alignment = None if is_justified and not is_last else 0
                self._draw_line(text, font, box._replace(left=left, right=left + width), y, alignment)
        return box.bottom

    def _draw_table(self, box: _Box) -> float:
        rng, font = self._rng, self._sample_font(self._size)
        fractions = np.cumsum([0, *(rng.uniform(1, 4) for _ in range(rng.randint(2, 7)))])
        xs = box.left + fractions / fractions[-1] * (box.right - box.left)
        ys = np.arange(box.top, box.bottom, spacing := font.size * rng.uniform(1.3, 2.6))
        has_vertical_rules, level = rng.random() < 0.65, rng.randint(self._ink, 170)
        for x in xs if has_vertical_rules else []:
            self._draw.line([x, ys[0], x, ys[-1]], level, rng.choice([1, 1, 2]))
        for y in ys if rng.random() < 0.6 else ys[:2]:
            self._draw.line([xs[0], y, xs[-1], y], level)
        padding = font.size * (rng.uniform(0.15, 0.5) if has_vertical_rules else 0.8)
        for left, right in zip(xs[:-1] + padding, xs[1:] - padding, strict=True):
            words = self._vocabularies[-2].words if rng.random() < 0.4 else self._sample_words()
            alignment, fill_probability = rng.choice([0, 0, 0.5, 1]), rng.choice([1, 1, 0.7, 0.3])
            for y in ys[:-1] + spacing / 2 + 0.3 * font.size:
                if rng.random() < fill_probability:
                    text = self._sample_text(font, (right - left) * rng.uniform(0.4, 1), words)
                    self._draw_line(text, font, box._replace(left=left, right=right), y, alignment)
        return float(ys[-1])

    def _draw_figure(self, box: _Box) -> float:
        """Draws a texture and outlines, which are not text."""
        rng, size = self._rng, (int(box.right - box.left), int(box.bottom - box.top))
        generator = np.random.default_rng(rng.getrandbits(32))
        texture = np.full(size[::-1], rng.uniform(60, 220))
        for period in (2, 6, 20, 70):
            noise = generator.standard_normal((size[1] // period + 1, size[0] // period + 1), np.float32)
            texture += rng.uniform(0, 30) * np.asarray(Image.fromarray(noise).resize(size))
        if rng.random() < 0.6:
            self.image.paste(
                Image.fromarray(texture.clip(0, 255).astype(np.uint8)), (int(box.left), int(box.top))
            )
        for _ in range(rng.randint(0, 25)):
            corners = np.sort(generator.uniform(box[:2], box[2:], (2, 2)), axis=0).ravel().tolist()
            draw_shape = getattr(self._draw, rng.choice(["ellipse", "rectangle", "line"]))
            draw_shape(corners, width=rng.randint(1, 4))
        return box.bottom

    def _sample_font(self, size: float) -> ImageFont.FreeTypeFont:
        return open_font(self._rng.choice(self._font_paths) if self._font_paths else None, size)

    def _sample_words(self) -> Sequence[str]:
        """Returns a vocabulary, which is lowercase more often than not."""
        return self._rng.choice(self._vocabularies[:-2]).words

    def _sample_text(self, font: ImageFont.FreeTypeFont, width: float, words: Sequence[str]) -> str:
        text = ""
        while font.getlength(text) < width:
            word = self._rng.choice(words)[: self._rng.choice([2, 3, 20, 20])]
            text += self._rng.choices([word, word.title(), f"{word},", f"{word}."], [12, 1, 1, 1])[0] + " "
        while text and font.getlength(text) > width:
            text = text[:-1]
        return text.strip()

    def _draw_line(
        self, text: str, font: ImageFont.FreeTypeFont, box: _Box, y: float, alignment: float | None
    ) -> None:
        """Draws `text` on the baseline `y`. `alignment` is 0 for left, 1 for right and None for justified."""
        if not text or self._is_blank:
            return
        words, slack = text.split(), box.right - box.left - font.getlength(text)
        space = font.getlength(" ") + (slack / max(1, len(words) - 1) if alignment is None else 0)
        left = x = box.left + slack * (alignment or 0)
        for word in words:
            self._draw.text((x, y), word, self._ink, font, "ls")
            x += font.getlength(word) + space
        right, top, bottom = x - space, y - _ASCENT * font.size, y + _DESCENT * font.size
        polygon = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        self.lines.append(DetectedLine(np.array([[left, y], [right, y]]), polygon))
