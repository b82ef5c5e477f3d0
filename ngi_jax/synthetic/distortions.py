"""Random distortions of text images that simulate writing styles, pens and scanners."""

import math
import random
from itertools import pairwise

import numpy as np
from PIL import Image, ImageFilter


def crop_to_foreground(image: Image.Image) -> Image.Image:
    """Crops `image` to its dark pixels, with a margin of one pixel."""
    pixels = np.asarray(image)
    foreground_mask = pixels <= 255 - _compute_contrast(image) / 3
    rows, columns = (np.flatnonzero(foreground_mask.any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        return image
    return Image.fromarray(
        pixels[max(rows[0] - 1, 0) : rows[-1] + 2, max(columns[0] - 1, 0) : columns[-1] + 2]
    )


def distort_text_image(image: Image.Image, rng: random.Random, is_cursive: bool) -> Image.Image:
    """Varies the slant, width, size and baseline along the text.

    With `is_cursive`, some images get the strong slant and stretch of historical cursive.
    """
    height, is_extreme = image.height, is_cursive and rng.random() < 0.35
    slant = rng.uniform(0.1, 0.8) if is_extreme else rng.gauss(0, 0.12)
    stretch = rng.uniform(1, 1.7) if is_extreme else math.exp(rng.gauss(0.05, 0.15))
    jitter, margin = rng.uniform(0.4, 1.5), height // 4 + 8
    overhang = (abs(slant) + 0.3) * (height / 2 + margin)

    # Each vertical mesh edge: its x in the output, and its top and bottom points in `image`.
    edges: list[tuple[int, tuple[float, float], tuple[float, float]]] = []
    x, source_x, baseline_shift = 0, -overhang, 0.0
    while not edges or edges[-1][1][0] < image.width + overhang or edges[-1][2][0] < image.width:
        half_height = (height / 2 + margin) * math.exp(rng.gauss(0, 0.08 * jitter))
        baseline_shift = 0.8 * baseline_shift + rng.gauss(0, 0.9 * jitter)
        shear = slant / stretch * half_height + rng.gauss(0, 1.6 * jitter)
        center_y = height / 2 + baseline_shift
        edges.append(
            (x, (source_x - shear, center_y - half_height), (source_x + shear, center_y + half_height))
        )
        step = rng.uniform(12, 30)
        x, source_x = (
            x + max(2, round(step * stretch * math.exp(rng.gauss(0, 0.16 * jitter)))),
            source_x + step,
        )
    mesh = [
        ((left, 0, right, height + 2 * margin), (*top_left, *bottom_left, *bottom_right, *top_right))
        for (left, top_left, bottom_left), (right, top_right, bottom_right) in pairwise(edges)
    ]
    size = edges[-1][0], height + 2 * margin
    return image.transform(size, Image.Transform.MESH, mesh, Image.Resampling.BILINEAR, fillcolor=255)


def vary_stroke_width(image: Image.Image, rng: random.Random) -> Image.Image:
    """Blurs `image` and applies a random soft threshold, which changes stroke width and fills small loops."""
    blurred = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1.3)))
    threshold, softness = rng.uniform(0.28, 0.65), rng.uniform(0.3, 0.7)
    intensity = ((255 - np.arange(256)) / _compute_contrast(blurred) - threshold * (1 - softness)) / softness
    return blurred.point((255 * (1 - intensity.clip(0, 1))).astype(int).tolist())


def simulate_scan(image: Image.Image, rng: random.Random) -> Image.Image:
    """Downscales `image`, and binarizes it with probability 0.3."""
    scale = rng.uniform(0.4, 0.8)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    downscaled = image.resize(size, Image.Resampling.BILINEAR)
    threshold = 255 - _compute_contrast(downscaled) * rng.uniform(0.25, 0.45)
    return downscaled.point(lambda level: 255 * (level > threshold)) if rng.random() < 0.3 else downscaled


def _compute_contrast(image: Image.Image) -> int:
    """Returns the difference between white and the darkest pixel, at least 1."""
    return max(255 - int(np.asarray(image).min()), 1)
