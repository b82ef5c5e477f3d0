"""The definition of the network's input and of its output maps, which training and decoding share.

A line's height is the median distance from the top of its polygon to the bottom. Its core is a band along its
lowercase letters, thin enough not to touch the core of another line.
"""

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageFilter

VERSION = 1

CORE = 0  # the logit of being in a line's core
END = 1  # the logit of being just beyond either end of a core
DIRECTION = slice(2, 4)  # the (x, y) unit vector of the writing direction
OFFSET = 4  # the distance down to the baseline, in units of `OFFSET_UNIT`
EXTENTS = slice(5, 7)  # the logarithms of the local ascent and descent, in units of `NOMINAL_HEIGHT`
HEIGHT = 7  # the logarithm of the line's height, in units of `NOMINAL_HEIGHT`
CHANNEL_COUNT = 8

NOMINAL_HEIGHT = 26.0  # pixels; the median line height in training
OFFSET_UNIT = 8.0  # pixels
CORE_RISE = 0.18  # the distance from the baseline up to the core's center, in line heights
CORE_INSET = 0.15  # the distance from each end of the baseline to the core, in line heights

_BACKGROUND_STRIDE, _BACKGROUND_RADIUS = 8, 2
_MIN_CONTRAST = 32  # gray levels; a lower contrast is not amplified, so blank paper stays blank
_CONTRAST_QUANTILE = 0.995
_INK_VALUE = 3.0


def normalize_contrast(image: Image.Image) -> Float[np.ndarray, "height width"]:
    """Returns how much darker than its surroundings each pixel is, scaled so that ink is about 3."""
    background = image.reduce(_BACKGROUND_STRIDE).filter(ImageFilter.BoxBlur(_BACKGROUND_RADIUS))
    background = background.resize(image.size, Image.Resampling.BILINEAR)
    darkness = np.asarray(background, np.float32) - np.asarray(image)
    contrast = max(float(np.quantile(np.abs(darkness[::3, ::3]), _CONTRAST_QUANTILE)), _MIN_CONTRAST)
    return darkness * (_INK_VALUE / contrast)


def compute_normals(directions: Float[np.ndarray, "*shape 2"]) -> Float[np.ndarray, "*shape 2"]:
    """Returns the vectors that point towards the descenders of text that is written along `directions`."""
    return np.stack([-directions[..., 1], directions[..., 0]], axis=-1)


def normalize_vectors(vectors: Float[np.ndarray, "*shape 2"]) -> Float[np.ndarray, "*shape 2"]:
    """Scales `vectors` to unit length. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
