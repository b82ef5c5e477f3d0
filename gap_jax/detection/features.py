"""Converts a page to the detector's input: low-resolution maps of text, rules and shading.

The maps are scaled by the glyph height, so they depend neither on the resolution nor on the font size. They
need no OCR, and are the same for a rendered PDF and a scan.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from gap_jax.imaging.filters import compute_gradient, open_runs
from gap_jax.imaging.glyphs import estimate_background

VERSION = 1  # of this module and of `find_glyphs`; stored in model files
CHANNEL_COUNT = 4
MAX_SIDE = 640  # feature pixels; a page with smaller text is downscaled further

_GLYPH_HEIGHT = 2  # feature pixels
_POOLING_SIZE = 3  # edges are found at this multiple of the features' resolution
_RULE_LENGTHS = 24, 15  # of horizontal and vertical rules, in pixels before pooling
_SQUARE_ROOTS = np.sqrt(np.arange(256) * 255).astype(np.uint8)  # makes faint rules and shading visible


class PageFeatures(NamedTuple):
    """The detector's input.

    Attributes:
        maps: the strength of glyph strokes, horizontal rules, vertical rules and shading.
        scale: feature pixels per image pixel, in x and y.
    """

    maps: UInt8[np.ndarray, "height width channel"]
    scale: Float[np.ndarray, " 2"]


def compute_features(image: Image.Image, glyph_height: float) -> PageFeatures:
    """Computes the features of a grayscale page whose `Glyphs.height` is `glyph_height`."""
    scale = min(_GLYPH_HEIGHT / max(glyph_height, 1), MAX_SIDE / max(image.size))
    width, height = (min(math.ceil(side * scale), MAX_SIDE) for side in image.size)
    resized = image.resize((width * _POOLING_SIZE, height * _POOLING_SIZE), Image.Resampling.BILINEAR)
    pixels = np.asarray(resized)
    x_edges, y_edges = (compute_gradient(pixels, axis) for axis in (1, 0))
    horizontal_rules = open_runs(y_edges, _RULE_LENGTHS[0], axis=1)
    vertical_rules = open_runs(x_edges, _RULE_LENGTHS[1], axis=0)
    strokes = np.asarray(Image.fromarray(x_edges - vertical_rules).reduce(_POOLING_SIZE), np.float32)
    shading = np.abs(np.asarray(resized.reduce(_POOLING_SIZE), np.int16) - estimate_background(resized))
    maps = [
        (strokes * (255 / max(float(strokes.max()), 32))).astype(np.uint8),
        *(_SQUARE_ROOTS[_pool_maximum(rules)] for rules in (horizontal_rules, vertical_rules)),
        _SQUARE_ROOTS[shading],
    ]
    return PageFeatures(np.stack(maps, axis=-1), np.divide((width, height), image.size))


def _pool_maximum(values: np.ndarray) -> np.ndarray:
    rows = np.maximum.reduce([values[offset::_POOLING_SIZE] for offset in range(_POOLING_SIZE)])
    return np.maximum.reduce([rows[:, offset::_POOLING_SIZE] for offset in range(_POOLING_SIZE)])
