"""Generates pages of tables among prose, lists and figures, with the tables' rectangles."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from core_jax.io.images import load_grayscale
from gap_jax.data.labelled import LabelledTable, Region
from gap_jax.data.render import RenderConfig, fonts, phrases, render_table
from gap_jax.data.render.layout import wrap_text
from gap_jax.detection.training.figures import draw_figure

_MIN_TABLE_SCALE = 0.62  # of a table's text relative to the page's; a wider table is not used
_CROP_PROBABILITY = 0.12  # of an image of one table with little or no margin


def generate_page(
    config: RenderConfig, seed: int, tables: Sequence[LabelledTable] = ()
) -> tuple[Image.Image, list[Region]]:
    """Generates a page, or sometimes a cropped table.

    Args:
        config: the fonts, and the options of rendered tables.
        seed: determines the result, together with the other arguments.
        tables: real tables to use before rendered ones.

    Returns:
        A grayscale image, and the rectangle of each table in pixels.
    """
    rng = Random(seed)
    page = _Page(rng, config, list(tables))
    if rng.random() < _CROP_PROBABILITY:
        table = page.sample_table()
        table = table.cropped() if rng.random() < 0.5 else table
        return load_grayscale(table.image), [table.region]
    page.draw_columns()
    return page.image, page.regions


class _Page:
    """Fills columns from top to bottom. Each `draw_` method advances `y`."""

    def __init__(self, rng: Random, config: RenderConfig, tables: list[LabelledTable]) -> None:
        self.rng, self.config, self.tables, self.em = rng, config, tables, rng.randint(11, 14)
        self.faces = fonts.load_faces(rng.choice(fonts.find_families(tuple(config.fonts))), self.em)
        size = round(self.em * rng.uniform(52, 68)), round(self.em * rng.uniform(68, 84))
        self.image = Image.new("L", size[::-1] if rng.random() < 0.12 else size, 255)
        self.canvas = ImageDraw.Draw(self.image)
        self.leading, self.is_justified = self.em * rng.choice([1.15, 1.2, 1.3, 1.5, 2]), rng.random() < 0.5
        self.regions: list[Region] = []
        self.x = self.y = self.width = self.bottom = 0.0

    def draw_columns(self) -> None:
        rng, em = self.rng, self.em
        margin, gutter = em * rng.uniform(2, 7), em * rng.uniform(1.2, 3)
        self.x, self.y, self.width = margin, em * rng.uniform(1, 3), self.image.width - 2 * margin
        self.bottom = self.image.height - 4 * em
        for y in (self.y, self.bottom + 1.5 * em):  # the running header and footer
            self._draw_text(margin, y, phrases.generate_phrase(rng, 5), self.faces.italic)
            self._draw_text(margin + self.width - 2 * em, y, str(rng.randint(1, 300)), self.faces.regular)
            if rng.random() < 0.4:
                rule_y = y + 1.4 * em if y == self.y else y - 0.3 * em
                self.canvas.line((margin, rule_y, margin + self.width, rule_y), 0)
        self.y += 3 * em
        column_count, table_weight = rng.choice([1, 1, 1, 2, 2, 3]), rng.choice([0, 3, 5, 12])
        if table_weight and rng.random() < 0.6:
            self.draw_table()
        top, self.width = self.y, (self.width + gutter) / column_count - gutter
        blocks = [self.draw_paragraph, self.draw_heading, self.draw_list, self.draw_figure, self.draw_frame]
        blocks += [self.draw_contents, self.draw_table]
        for column in range(column_count):
            self.x, self.y = margin + column * (self.width + gutter), top
            while self.y < self.bottom - 2 * em:
                rng.choices(blocks, [6, 2, 2.5, 3, 0.7, 0.3, table_weight])[0]()
                self.y += em * rng.uniform(0.2, 1.5)

    def draw_paragraph(self) -> None:
        sentences = (phrases.generate_footnote(self.rng) for _ in range(self.rng.randint(1, 4)))
        self._draw_wrapped(" ".join(sentences), self.faces.regular)

    def draw_heading(self) -> None:
        self._draw_text(self.x, self.y, f"{self.rng.randint(1, 9)}.{self.rng.randint(1, 9)}", self.faces.bold)
        self._draw_wrapped(
            phrases.generate_phrase(self.rng, 6), self.faces.bold, self.em * self.rng.uniform(2, 4)
        )

    def draw_list(self) -> None:
        rng = self.rng
        marker, max_words = rng.choice(["•", "•", "-", "{}.", "({})", "[{}]", "{}"]), rng.choice([3, 8, 30])
        indent, hanging_indent, gap = (
            self.em * rng.uniform(*limits) for limits in ((0, 2), (1.5, 3.5), (0, 0.7))
        )
        for index in range(1, rng.randint(3, 9)):
            self._draw_text(self.x + indent, self.y, marker.format(index), self.faces.regular)
            self._draw_wrapped(
                phrases.generate_phrase(rng, max_words), self.faces.regular, indent + hanging_indent
            )
            self.y += gap

    def draw_contents(self) -> None:
        face = self.faces.regular
        for index in range(1, self.rng.randint(5, 16)):
            title = f"{index}. {phrases.generate_phrase(self.rng, max(1, int(self.width / self.em / 7)))} "
            dot_count = int((self.width - 2 * self.em - face.measure_width(title)) / face.measure_width("."))
            self._draw_text(self.x, self.y, f"{title}{'.' * dot_count} {7 * index}", face)
            self.y += self.leading

    def draw_frame(self) -> None:
        top = self.y
        self.x, self.y, self.width = self.x + self.em, self.y + self.em / 2, self.width - 2 * self.em
        self.draw_heading()
        self.rng.choice([self.draw_paragraph, self.draw_list])()
        self.x, self.y, self.width = self.x - self.em, self.y + self.em / 2, self.width + 2 * self.em
        region = round(self.x), round(top), round(self.x + self.width), round(self.y)
        gray = self.rng.choice([255, self.rng.randint(200, 240)])
        self.image.paste(self.image.crop(region).point(lambda value: value * gray // 255), region)
        self.canvas.rectangle(region, outline=self.rng.choice([0, gray]))

    def draw_figure(self) -> None:
        width, height = (
            round(self.width * self.rng.uniform(0.7, 1)),
            round(self.em * self.rng.uniform(11, 26)),
        )
        if self.y + height + 3 * self.em < self.bottom:
            face = self.rng.choice(
                [self.faces.regular, fonts.load_faces(fonts.FontFamily(), self.em - 3).regular]
            )
            self._paste_with_caption(draw_figure(self.rng, face, width, height))

    def draw_table(self) -> None:
        if self.y + 9 * self.em > self.bottom:
            return
        table = self.sample_table().cropped(2)
        image, text_height = load_grayscale(table.image), np.median(np.diff(table.boxes.bounds[:, 1::2]))
        natural_scale = 1.15 * self.em / text_height
        scale = min(natural_scale * self.rng.uniform(0.8, 1.05), self.width / image.width)
        if scale >= _MIN_TABLE_SCALE * natural_scale and table.table.rows > 1 and table.table.columns > 1:
            image = image.resize(
                [max(1, round(side * scale)) for side in image.size], Image.Resampling.BICUBIC
            )
            height = min(image.height, int(self.bottom - self.y - 4 * self.em))
            self.regions.append(self._paste_with_caption(image.crop((0, 0, image.width, height))))

    def sample_table(self) -> LabelledTable:
        if self.tables and self.rng.random() < 0.6:
            return self.tables.pop()
        max_columns = min(
            self.config.max_columns, max(3, int((self.width or self.image.width) / self.em / 5))
        )
        config = replace(self.config, sizes=(self.em,), max_columns=max_columns)
        return render_table(config, self.rng.getrandbits(31))

    def _paste_with_caption(self, image: Image.Image) -> Region:
        rng = self.rng
        if rng.random() < 0.75:
            caption = " ".join(phrases.generate_caption(rng).split()[: int(self.width / self.em / 2)])
            self._draw_wrapped(caption, rng.choice(self.faces))
        x, y = (
            round(self.x + rng.choice([0, 0.5]) * (self.width - image.width)),
            round(self.y + self.em * rng.random()),
        )
        self.image.paste(image, (x, y))
        self.y = y + image.height + self.em * rng.uniform(0.1, 0.8)
        if rng.random() < 0.5:
            self._draw_wrapped(
                rng.choice([phrases.generate_footnote(rng), "Source: own data"]), self.faces.regular
            )
        self.y += self.em / 2
        return x, y, x + image.width, y + image.height

    def _draw_wrapped(self, text: str, face: fonts.FontFace, indent: float = 0) -> None:
        lines = wrap_text(text, face, self.width - indent)
        for index, line in enumerate(lines, 1):
            if self.y > self.bottom:
                break
            if self.is_justified and index < len(lines) and " " in line:
                x, space = self.x + indent, (self.width - indent - face.measure_width(line)) / line.count(" ")
                for word in line.split():
                    self._draw_text(x, self.y, word, face)
                    x += face.measure_width(f"{word} ") + space
            else:
                self._draw_text(self.x + indent, self.y, line, face)
            self.y += self.leading

    def _draw_text(self, x: float, y: float, text: str, face: fonts.FontFace) -> None:
        self.canvas.bitmap((round(x), round(y)), face.render_mask(text), 0)
