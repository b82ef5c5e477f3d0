"""Draws charts and diagrams, whose grids and aligned numbers resemble a table."""

from random import Random

import numpy as np
from PIL import Image, ImageDraw

from gap_jax.data.render import phrases
from gap_jax.data.render.fonts import FontFace


def draw_figure(rng: Random, face: FontFace, width: int, height: int) -> Image.Image:
    """Returns a random chart, diagram or photograph-like texture of the given size."""
    figure = _Figure(rng, face, width, height)
    draw = rng.choices(
        [
            figure.draw_chart,
            figure.draw_bar_list,
            figure.draw_pie,
            figure.draw_flowchart,
            figure.draw_texture,
        ],
        [10, 3, 2, 3, 1],
    )[0]
    draw()
    if rng.random() < 0.5:
        figure.canvas.rectangle((0, 0, width - 1, height - 1), outline=rng.randint(0, 150))
    return figure.image


class _Figure:
    def __init__(self, rng: Random, face: FontFace, width: int, height: int) -> None:
        self.rng, self.face, self.width, self.height = rng, face, width, height
        self.image = Image.new("L", (width, height), rng.choice([255, 255, 255, rng.randint(215, 245)]))
        self.canvas = ImageDraw.Draw(self.image)

    def draw_text(self, x: float, y: float, text: str, alignment: float = 0.5, angle: int = 0) -> None:
        """Draws `text` centered on `y`. `alignment` is the fraction of its width that is left of `x`."""
        mask = self.face.render_mask(text).rotate(angle, expand=True)
        self.canvas.bitmap((round(x - alignment * mask.width), round(y - mask.height / 2)), mask, 0)

    def draw_chart(self) -> None:
        """Draws vertical bars, lines or points between axes, with optional grid lines and a legend."""
        rng, em, legend_side = self.rng, self.face.size, self.rng.choice(["right", "bottom", ""])
        left, top = 5 * em, 2.5 * em
        right = max(self.width - em * (9 if legend_side == "right" else 1.5), left + 4 * em)
        bottom = max(self.height - em * (5 if legend_side == "bottom" else 3), top + 3 * em)
        self.canvas.rectangle((left, top, right, bottom), rng.choice([255, 255, 200]), rng.choice([0, None]))
        self.draw_text(self.width / 2, em, phrases.generate_phrase(rng, 4))
        self.draw_text(em, (top + bottom) / 2, phrases.generate_phrase(rng, 2), angle=90)
        grid_gray, step = rng.randint(0, 200), rng.choice([1, 5, 10, 200, 5000])
        has_rows, has_columns, has_values = (rng.random() < p for p in (0.7, 0.25, 0.35))
        tick_count = max(2, min(rng.randint(4, 11), int((bottom - top) / em / 1.2)))
        for index, y in enumerate(np.linspace(bottom, top, tick_count).tolist()):
            self.draw_text(left - em / 2, y, f"{index * step:,}", 1)
            self.canvas.line((left - 3, y, right if has_rows or not index else left, y), grid_gray)
        category_count = max(2, min(rng.randint(3, 20), int((right - left) / em / 2.5)))
        spacing, angle = (right - left) / category_count, rng.choice([0, 0, 0, 45, 90])
        xs = left + spacing * (np.arange(category_count) + 0.5)
        for index, x in enumerate(xs.tolist()):
            self.draw_text(x, bottom + 1.3 * em, str(1990 + index), angle=angle)
            self.canvas.line(
                (x - spacing / 2, top if has_columns or not index else bottom - 3, x - spacing / 2, bottom),
                grid_gray,
            )
        kind, series_count = rng.choice(["bars", "stacked", "lines", "lines", "points"]), rng.randint(1, 4)
        bases = np.full(category_count, bottom)
        for series in range(series_count):
            gray, level = rng.randint(0, 220), rng.uniform(0.2, 0.8)
            heights = np.array([rng.gauss(level, 0.12) for _ in xs]).clip(0.02, 1) * (bottom - top)
            ys = bases - heights / (series_count if kind == "stacked" else 1)
            if kind == "lines":
                self.canvas.line(
                    list(zip(xs.tolist(), ys.tolist(), strict=True)), gray // 2, rng.randint(1, 3)
                )
            bar_width = 0.7 * spacing / (series_count if kind == "bars" else 1)
            for x, y, base in zip(xs.tolist(), ys.tolist(), bases.tolist(), strict=True):
                if kind in ("bars", "stacked"):
                    x += bar_width * (series + 0.5) - 0.35 * spacing if kind == "bars" else 0
                    self.canvas.rectangle((x - bar_width / 2, y, x + bar_width / 2, base), gray, 0)
                else:
                    self.canvas.ellipse((x - 2, y - 2, x + 2, y + 2), gray // 2)
                if has_values:
                    self.draw_text(x, y + em * (0.7 if kind == "stacked" else -0.7), str(rng.randint(1, 99)))
            bases = ys if kind == "stacked" else bases
            if legend_side:
                x = right + em if legend_side == "right" else left + 8 * em * series
                y = top + 1.6 * em * (series + 1) if legend_side == "right" else self.height - 1.2 * em
                self.canvas.rectangle((x, y - 3, x + em, y + 3), gray)
                self.draw_text(x + 1.4 * em, y, phrases.generate_word(rng), 0)

    def draw_bar_list(self) -> None:
        rng, em = self.rng, self.face.size
        left, spacing, gray = (
            self.width * rng.uniform(0.2, 0.45),
            em * rng.uniform(1.3, 3),
            rng.randint(0, 190),
        )
        bottom, has_grid = self.height - 2 * em, rng.random() < 0.5
        for index, x in enumerate(np.linspace(left, self.width - 2 * em, rng.randint(4, 8)).tolist()):
            self.canvas.line((x, em if has_grid or not index else bottom - 3, x, bottom), 90)
            self.draw_text(x, bottom + em, f"{10 * index}%")
        for y in np.arange(2 * em, bottom - em / 2, spacing).tolist():
            right = left + rng.uniform(0.05, 0.85) * (self.width - left)
            self.draw_text(left - em / 2, y, phrases.generate_phrase(rng, 3), 1)
            self.canvas.rectangle((left, y - spacing / 3, right, y + spacing / 3), gray)
            self.draw_text(right + em / 2, y, f"{rng.uniform(0, 99):.1f}", 0)

    def draw_pie(self) -> None:
        rng, em, radius = self.rng, self.face.size, 0.35 * min(self.width, self.height)
        x, y = 0.35 * self.width, self.height / 2
        angles = sorted(rng.uniform(0, 360) for _ in range(rng.randint(3, 8)))
        for index, (start, end) in enumerate(zip(angles, [*angles[1:], angles[0] + 360], strict=True)):
            gray, legend_y, middle = (
                rng.randint(30, 240),
                y - radius + 1.5 * em * index,
                np.radians(start + end) / 2,
            )
            self.canvas.pieslice((x - radius, y - radius, x + radius, y + radius), start, end, gray, 0)
            self.draw_text(
                x + 1.2 * radius * np.cos(middle), y + 1.2 * radius * np.sin(middle), f"{end - start:.0f}%"
            )
            self.canvas.rectangle((0.7 * self.width, legend_y - 3, 0.7 * self.width + 6, legend_y + 3), gray)
            self.draw_text(0.7 * self.width + em, legend_y, phrases.generate_phrase(rng, 2), 0)

    def draw_flowchart(self) -> None:
        rng, em, fill = self.rng, self.face.size, self.rng.choice([255, 255, 215])
        centers = [
            (x, y)
            for y in np.arange(2.5 * em, self.height - 2 * em, em * rng.uniform(5, 7)).tolist()
            for x in np.arange(
                rng.uniform(6, 10) * em, self.width - 5 * em, em * rng.uniform(12, 16)
            ).tolist()
            if rng.random() < 0.8
        ]
        for index, center in enumerate(centers[1:], 1):
            self.canvas.line((center, rng.choice(centers[max(index - 3, 0) : index])), 0)
        for x, y in centers:
            self.canvas.rounded_rectangle(
                (x - 5 * em, y - 1.7 * em, x + 5 * em, y + 1.7 * em), rng.choice([0, 6]), fill, 0
            )
            for offset in (-0.6, 0.6):
                self.draw_text(x, y + offset * em, phrases.generate_phrase(rng, 2))

    def draw_texture(self) -> None:
        side = self.rng.choice([6, 20, 80])
        noise = Image.frombytes("L", (side, side), self.rng.randbytes(side * side))
        self.image.paste(noise.resize(self.image.size, Image.Resampling.BICUBIC))
