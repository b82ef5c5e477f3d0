"""Renders the images in samples/towns. They are synthetic: script fonts with blur and reduced contrast.

Run launch/get_fonts.sh, then `python samples/render.py`. The fonts are under the SIL Open Font License.
"""

import random
from pathlib import Path

from PIL import Image, ImageFilter

from ngi_jax.synthetic.fonts import Font

FONT_BY_TEXT = {
    "Kamouraska": "script/allura",
    "Chibougamau": "script/zeyada",
    "Maniwaki": "script/mr-de-haviland",
}
SAMPLES_DIRECTORY = Path(__file__).parent


def render_sample(text: str, font_name: str) -> Image.Image:
    font_path = SAMPLES_DIRECTORY.parent / f"fonts/{font_name}-latin-400-normal.ttf"
    image = Font(str(font_path)).draw_text(text, random.Random(0)).filter(ImageFilter.GaussianBlur(1.2))
    return image.crop((24, 28, image.width - 24, 120)).point(lambda gray_level: 30 + gray_level * 0.8)


if __name__ == "__main__":
    for index, sample in enumerate(FONT_BY_TEXT.items(), 1):
        render_sample(*sample).save(SAMPLES_DIRECTORY / "towns" / f"{index}.png", optimize=True)
