"""Synthetic lines made of real word crops, and blank fields."""

import random
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw


def stitch_words(words: Sequence[Image.Image], rng: random.Random) -> Image.Image:
    """Joins `words` horizontally without rescaling. Their backgrounds are whitened to hide the seams."""
    height = max(word.height for word in words)
    gap = rng.uniform(0.0, 0.4) * height
    line = Image.new("L", (sum(word.width + height for word in words), height), 255)
    left = 0
    for word in words:
        whitened = np.asarray(word) * (255 / max(np.median(np.asarray(word)), 1))
        line.paste(
            Image.fromarray(whitened.clip(0, 255).astype(np.uint8)), (left, (height - word.height) // 2)
        )
        left += word.width + round(gap * rng.uniform(0.6, 1.4))
    return line


def draw_blank_field(rng: random.Random) -> Image.Image:
    """Returns a field without text, with a ruled line or specks."""
    image = Image.new("L", (width := rng.randint(60, 200), 64), 255)
    image_draw, is_ruled = ImageDraw.Draw(image), rng.random() < 0.7
    if is_ruled:
        image_draw.line((0, y := rng.randint(30, 55), width, y + rng.randint(-2, 2)), 0, rng.randint(1, 2))
    for _ in range(rng.randint(0, 3) if is_ruled else rng.randint(3, 8)):
        image_draw.circle((rng.randrange(width), rng.randrange(64)), rng.uniform(0.3, 1), rng.randint(0, 150))
    return image
