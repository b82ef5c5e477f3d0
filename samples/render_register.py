"""Renders samples/register.pdf, a synthetic register of two pages: a printed form, filled in a script font.

Run launch/get_fonts.sh, then `python samples/render_register.py`. The font is under the SIL Open Font
License. The entries are synthetic. The tests also render their pages with `draw_register`.
"""

import random
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

from core_jax.io.fonts import open_font

HEADER = ["Ordre", "Destination", "Marchandise", "Date", "Observations"]
PAGES = [
    [
        ["101", "Kamouraska", "Farine", "1908", "Reçu en bon état"],
        ["102", "Maniwaki", "Laine", "1908", "Deux caisses sont restées\nsur le quai de la gare"],
        ["103", "Chibougamau", '"', "1908", ""],
        ["104", "Rimouski", "Sucre", "1909", "Payé comptant"],
        ["105", "Tadoussac", "Bois", "1909", "Parti par le bateau\ndu lundi matin"],
        ["106", "Kamouraska", "Tabac", "1909", ""],
    ],
    [
        ["107", "Maniwaki", "Papier", "1909", ""],
        ["108", "Rimouski", "Farine", "1910", ""],
        ["109", "Tadoussac", '"', "1910", ""],
        ["110", "Chibougamau", "Cuir", "1910", ""],
    ],
]
COLUMN_WIDTHS, LINE_SPACING, MARGIN = (150, 300, 240, 150, 460), 56, 90
SAMPLES_DIRECTORY = Path(__file__).parent
FONT_PATH = SAMPLES_DIRECTORY.parent / "fonts/script/la-belle-aurore-latin-400-normal.ttf"


def draw_register(
    rows: Sequence[Sequence[str]],
    header: Sequence[str] = HEADER,
    font_path: str | None = None,
    is_ruled: bool = True,
    column_widths: Sequence[int] = COLUMN_WIDTHS,
) -> Image.Image:
    """Draws a page. A newline in a cell wraps it, and an empty `header` is omitted."""
    xs, rng = list(accumulate(column_widths, initial=MARGIN)), random.Random(0)
    page = Image.new("L", (xs[-1] + MARGIN, 2 * MARGIN + LINE_SPACING * (2 * len(rows) + 2)), 238)
    draw, font, y = ImageDraw.Draw(page), open_font(font_path, 38 if font_path else 30), MARGIN
    for name, left, width in zip(header, xs, column_widths, strict=False):
        draw.text((left + width / 2, y + 45), name, 30, open_font(None, 26), anchor="mm")
    y += 90 * bool(header)
    horizontal_rules = {MARGIN, y}
    for row in rows:
        for text, left in zip(row, xs, strict=False):
            for index, line in enumerate(text.splitlines(), 1):
                position = left + rng.uniform(16, 30), y + index * LINE_SPACING + rng.uniform(-3, 3)
                if line == '"':  # a font has it above the capitals, and a writer among the small letters
                    position = position[0] + 40, position[1] + 16
                draw.text(position, line, 35, font, anchor="ls")
        y += LINE_SPACING * max(text.count("\n") + 1 for text in row) + 10
    if is_ruled:
        for rule_y in horizontal_rules:
            draw.line((xs[0], rule_y, xs[-1], rule_y), 90, 2)
        for x in xs:
            draw.line((x, MARGIN, x, page.height - MARGIN), 90, 2)
    return page.filter(ImageFilter.GaussianBlur(0.6))


if __name__ == "__main__":
    first_page, *other_pages = (
        draw_register(rows, font_path=str(FONT_PATH)).rotate(angle, Image.Resampling.BICUBIC, fillcolor=238)
        for rows, angle in zip(PAGES, (1.2, -0.8), strict=True)
    )
    first_page.save(
        SAMPLES_DIRECTORY / "register.pdf", save_all=True, append_images=other_pages, resolution=150
    )
