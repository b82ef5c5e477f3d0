"""Finds the pixels of thin straight lines, such as rules, in an upright page."""

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image, ImageFilter

from gap_jax.imaging.filters import open_runs

LINE_HEIGHT = 20  # pixels; pages are scaled to it, and all lengths in `register_jax.layout` assume it

_SMOOTHING_RADIUS = 4  # along a rule, which bridges its gaps and averages noise
_MIN_LENGTH = 2 * LINE_HEIGHT
_VERTICAL_THICKNESS, _HORIZONTAL_THICKNESS = 11, 5  # the limits; the second excludes rows of letters
_MIN_CONTRAST, _NOISE_FACTOR = 4, 2  # in gray levels, and in medians of the response


def find_vertical_ridges(
    image: Image.Image, max_thickness: int = _VERTICAL_THICKNESS
) -> Bool[np.ndarray, "height width"]:
    """Returns the pixels of nearly vertical dark lines. Each line is widened by a pixel on both sides."""
    darkness = ~np.asarray(image.filter(ImageFilter.BoxBlur((0, _SMOOTHING_RADIUS))))
    response = _dilate_rows(darkness - open_runs(darkness, max_thickness, axis=1))
    threshold = max(_MIN_CONTRAST, _NOISE_FACTOR * np.median(response[::5, ::5]) + 1)
    return open_runs(response >= threshold, _MIN_LENGTH, axis=0)


def find_horizontal_ridges(image: Image.Image) -> Bool[np.ndarray, "height width"]:
    """Like `find_vertical_ridges`, for nearly horizontal lines."""
    return find_vertical_ridges(image.transpose(Image.Transpose.TRANSPOSE), _HORIZONTAL_THICKNESS).T


def _dilate_rows(values: UInt8[np.ndarray, "height width"]) -> UInt8[np.ndarray, "height width"]:
    padded = np.pad(values, ((0, 0), (1, 1)))
    return np.maximum(np.maximum(padded[:, :-2], padded[:, 2:]), values)
