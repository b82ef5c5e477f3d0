"""Renders samples/letter.pdf, a synthetic scan of two pages: a script font on shaded, slightly turned paper.

Run launch/get_fonts.sh, then `python samples/render_letter.py`. The font is under the SIL Open Font License.
"""

import random
from pathlib import Path

from PIL import Image, ImageChops, ImageFilter, ImageOps

from ngi_jax.synthetic.fonts import Font

PAGES = [
    [
        "Kamouraska, le 12 mai 1909",
        "Ma chère soeur,",
        "Nous sommes arrivés hier soir par le train.",
        "La maison est grande et le jardin",
        "descend jusqu'au bord du fleuve.",
    ],
    ["Nous partirons pour Maniwaki en juin.", "Donne-moi vite de tes nouvelles."],
]
PAGE_SIZE, DPI = (1165, 1654), 200  # A5
SAMPLES_DIRECTORY = Path(__file__).parent
FONT_PATH = SAMPLES_DIRECTORY.parent / "fonts/script/la-belle-aurore-latin-400-normal.ttf"


def render_page(lines: list[str], font: Font, rng: random.Random) -> Image.Image:
    page = Image.new("L", PAGE_SIZE, 255)
    for index, text in enumerate(lines):
        layer = Image.new("L", PAGE_SIZE, 255)
        layer.paste(font.draw_text(text, rng), (70 + rng.randrange(20), 130 + 105 * index))
        page = ImageChops.darker(page, layer)
    page = page.rotate(rng.uniform(-1.5, 1.5), Image.Resampling.BICUBIC, fillcolor=255)
    shading = Image.radial_gradient("L").resize(PAGE_SIZE).point(lambda level: 255 - level // 8)
    page = ImageChops.multiply(page.filter(ImageFilter.GaussianBlur(0.7)), shading)
    return ImageOps.colorize(page, "#2a2238", "#f4ecd8")


if __name__ == "__main__":
    font, rng = Font(str(FONT_PATH)), random.Random(0)
    first_page, *other_pages = (render_page(lines, font, rng) for lines in PAGES)
    first_page.save(
        SAMPLES_DIRECTORY / "letter.pdf", save_all=True, append_images=other_pages, resolution=DPI
    )
