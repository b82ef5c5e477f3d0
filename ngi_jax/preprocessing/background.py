"""Gives a crop dark writing on a uniform background, whatever its polarity, shading and surround."""

import numpy as np
from PIL import Image, ImageFilter

from ngi_jax.preprocessing.arrays import GrayArray, reduce_windows, to_array

_WINDOW_FRACTION, _MIN_WINDOW = 0.4, 9  # of the crop's shorter side, and in pixels: wider than any stroke
_MAX_VARIATION = 0.2  # of the contrast; the network reads a background that varies less better as it is
_PLAIN_RANGE = 0.15  # of the contrast; a row or column with a smaller range holds no writing
_NOISE_FLOOR = 0.05  # of the contrast; a closing leaves patches this faint on noisy paper
_POLARITY_SIZE = 40  # the shorter side to which a crop is reduced to decide its polarity
_MIN_LIGHT_SKEWNESS = 0.35  # light writing is rare, so dense strokes with no clear skew count as dark
_MAX_GAIN = 2.0  # limits the amplification of noise in black regions


def flatten_background(
    image: Image.Image, pixels: GrayArray, darkest: int, median: int, lightest: int
) -> GrayArray:
    """Returns `pixels` itself if its writing is dark and its background uniform, else a corrected copy.

    Args:
        image: the crop.
        pixels: the same as an array.
        darkest: its minimum.
        median: its median.
        lightest: its maximum.
    """
    may_be_light = lightest - median > 0.35 * (median - darkest) or _has_dark_inset(pixels, darkest, lightest)
    if may_be_light and _has_light_writing(pixels, lightest - darkest):
        pixels, darkest = ~pixels, 255 - lightest
        image = Image.fromarray(pixels)
    window = max(round(_WINDOW_FRACTION * min(pixels.shape)), _MIN_WINDOW)
    if _is_uniform(image, pixels, window, darkest):
        return pixels
    background = _estimate_background(pixels, window)
    level = max(int(background.max()), 1)
    gains = level / np.maximum(np.arange(256, dtype=np.float32), level / _MAX_GAIN)
    darkness = (background - pixels) * gains[background]
    darkness -= np.median(darkness[::2, ::2]) + _NOISE_FLOOR * darkness.max()
    return 255 - darkness.clip(0, 255).astype(np.uint8)


def _has_dark_inset(pixels: GrayArray, darkest: int, lightest: int) -> bool:
    """Whether the center is mostly dark, as that of a negative on a light surround is."""
    height, width = pixels.shape
    center = pixels[height // 3 : height - height // 3, width // 3 : width - width // 3]
    return 2 * np.count_nonzero(center < (darkest + lightest) // 2) > center.size


def _is_uniform(image: Image.Image, pixels: GrayArray, window: int, darkest: int) -> bool:
    """Compares the lightest pixels of each window, the corners (vignetting) and the edges (a border)."""
    factor = max(2, window // 8)
    reduced = to_array(image.reduce(factor))  # with less noise
    size = -(-window // factor)
    maxima = reduce_windows(np.maximum, reduced, min(size, len(reduced)), min(size, reduced.shape[1]))
    ends = np.s_[: max(size // 2, 1)], np.s_[-max(size // 2, 1) :]
    corners = sorted(reduced[rows, columns].max() for rows in ends for columns in ends)
    edges = [edge.max() for edge in (pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1])]
    lowest = int(min(maxima.min(), corners[1], *edges))  # writing may fill one corner
    highest = int(maxima.max())
    return highest - lowest <= _MAX_VARIATION * (highest - darkest)


def _estimate_background(pixels: GrayArray, window: int) -> GrayArray:
    """A morphological closing, which removes strokes and follows gradients and edges exactly.

    The crop is extended by its edge pixels, so that a thin border is background too.
    """
    dilated = reduce_windows(np.maximum, np.pad(pixels, window - 1, "edge"), window, window)
    return reduce_windows(np.minimum, dilated, window, window)


def _has_light_writing(pixels: GrayArray, contrast: int) -> bool:
    """Strokes skew the differences from the local mean toward their own side; gradients and edges do not."""
    for _ in range(3):  # a surround, then a margin, is trimmed if it is plain
        is_varied = [np.ptp(pixels, axis=axis) > _PLAIN_RANGE * contrast for axis in (1, 0)]
        if not all(map(np.any, is_varied)):
            break
        rows, columns = map(np.flatnonzero, is_varied)
        inner = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        is_plain = np.ptp(inner) <= _PLAIN_RANGE * contrast  # as the inside of a dash is
        if inner.shape == pixels.shape or is_plain or min(inner.shape) < _MIN_WINDOW:
            break
        pixels = inner
    image = Image.fromarray(pixels).reduce(max(1, min(pixels.shape) // _POLARITY_SIZE))
    blurred = image.filter(ImageFilter.BoxBlur(max(min(image.size) / 4, 2)))
    differences = (np.asarray(image, np.float32) - np.asarray(blurred)).ravel()
    squares = differences * differences
    return bool((squares * differences).mean() > _MIN_LIGHT_SKEWNESS * squares.mean() ** 1.5)
