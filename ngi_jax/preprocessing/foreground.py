"""Separates a crop's writing from its background, its shading and its rules."""

import math
from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from PIL import Image

from ngi_jax.preprocessing.arrays import GrayArray, Mask, find_row_extent, to_array
from ngi_jax.preprocessing.background import flatten_background
from ngi_jax.preprocessing.rules import find_frame

_MIN_CONTRAST = 12  # gray levels between the background and the darkest stroke
_CLEAR_CONTRAST = 9  # in quartile deviations of the background; with less, the noise is measured
_NOISE_CONTRAST = 3.2  # noise alone, averaged over 2 x 2 pixels, stays within this many of its deviations
FOREGROUND_THRESHOLD = 0.3  # the fraction of the contrast at which a pixel is foreground


class Foreground(NamedTuple):
    """Attributes:
    pixels: dark writing on a uniform background.
    mask: the pixels of the writing; at least one.
    background_level: the background's gray level.
    contrast: the gray levels from the background to the darkest strokes.
    """

    pixels: GrayArray
    mask: Mask
    background_level: int
    contrast: int


def extract_foreground(image: Image.Image) -> Foreground | None:
    """Returns the writing in a grayscale crop, or None if nothing but rules stands out from its noise."""
    pixels, quantiles = to_array(image), _compute_quantiles(image)
    if (flattened := flatten_background(image, pixels, *quantiles[::2])) is not pixels:
        pixels, image = flattened, Image.fromarray(flattened)
        quantiles = _compute_quantiles(image)
    foreground = _apply_threshold(image, pixels, quantiles)
    if foreground is None or (frame := find_frame(foreground.mask)) is None:
        return foreground
    pixels = np.where(frame, np.uint8(foreground.background_level), pixels)
    image = Image.fromarray(pixels)
    return _apply_threshold(image, pixels, _compute_quantiles(image))


def _apply_threshold(image: Image.Image, pixels: GrayArray, quantiles: list[int]) -> Foreground | None:
    darkest, lower, level, upper, _ = quantiles
    if level - darkest < _MIN_CONTRAST:
        return None
    if level - darkest < _CLEAR_CONTRAST * min(level - lower, upper - level) and _is_noise(
        image, pixels, level
    ):
        return None

    # Measured again around the darkest strokes, the levels do not depend on the margins.
    darker_half = pixels < math.ceil((level + darkest) / 2)
    (top, bottom), (left, right) = find_row_extent(darker_half), find_row_extent(darker_half.T)
    black, nearby_level = _compute_quantiles(image.crop((left, top, right, bottom)), (0.01, 0.7))
    level = nearby_level if nearby_level - black >= (level - black) / 2 else level
    contrast = max(level - black, _MIN_CONTRAST)
    return Foreground(pixels, pixels < math.ceil(level - FOREGROUND_THRESHOLD * contrast), level, contrast)


def _is_noise(image: Image.Image, pixels: GrayArray, background_level: int) -> bool:
    """Differences between neighboring pixels measure the noise however much of the crop is writing."""
    if min(pixels.shape) < 2:
        return False
    deviation = float(np.median(np.abs(np.diff(pixels.astype(np.int16)))))
    return background_level - int(to_array(image.reduce(2)).min()) < _NOISE_CONTRAST * deviation


def _compute_quantiles(
    image: Image.Image, fractions: tuple[float, ...] = (0, 0.25, 0.5, 0.75, 1)
) -> list[int]:
    counts = list(accumulate(image.histogram()))
    return [bisect_left(counts, max(1, fraction * counts[-1])) for fraction in fractions]
