"""Converts a transparent image to opaque grayscale, so that writing of any color keeps its contrast."""

import numpy as np
from PIL import Image, ImageChops, ImageOps

_MIN_LIGHT_LEVEL = 128
_NOISE_LEVEL = 12  # a smaller difference between adjacent gray levels is not an edge
_MAX_STROKE_WIDTH = 0.3  # as a fraction of the shorter side; a sheet of paper measures 0.5 or more


def flatten_transparency(image: Image.Image) -> Image.Image:
    """Returns `image` in mode L, composited onto white unless that would erase light writing.

    If the visible pixels are strokes, as opposed to a cutout of paper with writing on it, and some are light,
    the result is dark writing on white.
    """
    image = image.convert("RGBA")
    alpha, gray = image.getchannel("A"), image.convert("L")
    if alpha.getextrema()[0] != 255:
        outline, light_outline, interior = _measure_edges(np.asarray(gray), np.asarray(alpha))
        if light_outline > 0.05 * outline and _consists_of_strokes(alpha, outline, interior):
            if interior < 0.02 * outline:  # the alpha channel alone defines the writing
                return ImageOps.invert(alpha)
            if light_outline > 0.8 * outline and interior < 0.5 * outline:  # light text beside filled shapes
                return ImageOps.invert(ImageChops.multiply(gray, alpha))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("L")


def _measure_edges(gray: np.ndarray, alpha: np.ndarray) -> tuple[int, int, int]:
    """Sums the differences between adjacent pixels.

    Returns:
        The sum for alpha; the part of it where the more opaque pixel is light; and the sum for the gray level
        between visible pixels, without the gradient that premultiplied alpha causes.
    """
    outline = light_outline = interior = 0
    for levels, opacity in ((gray, alpha), (gray.T, alpha.T)):
        alpha_steps = np.abs(np.subtract(opacity[1:], opacity[:-1], dtype=np.int16))
        is_light = np.where(opacity[1:] > opacity[:-1], levels[1:], levels[:-1]) >= _MIN_LIGHT_LEVEL
        gray_steps = np.abs(np.subtract(levels[1:], levels[:-1], dtype=np.int16)) - alpha_steps
        is_edge = (gray_steps > _NOISE_LEVEL) & (np.minimum(opacity[1:], opacity[:-1]) >= 32)
        outline += int(alpha_steps.sum(dtype=np.int64))
        light_outline += int(alpha_steps[is_light].sum(dtype=np.int64))
        interior += int(gray_steps[is_edge].sum(dtype=np.int64))
    return outline, light_outline, interior


def _consists_of_strokes(alpha: Image.Image, outline: int, interior: int) -> bool:
    """Returns whether the visible shapes are thin, by the estimate 2 * area / perimeter."""
    opacity = np.asarray(alpha)
    border = sum(int(side.sum()) for side in (opacity[0], opacity[-1], opacity[:, 0], opacity[:, -1]))
    stroke_width = 2 * int(opacity.sum(dtype=np.int64)) / (outline + border)
    # A lone dash fills its bounding box, so a shape without interior edges is compared with the whole image.
    visible_region = alpha.crop(alpha.getbbox()) if interior else alpha
    return stroke_width < _MAX_STROKE_WIDTH * min(visible_region.size)
