"""Finds the connected components of an image that have the size of a character."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

_MAX_PIXELS = 2_500_000  # a larger image is downscaled by an integer factor
_BACKGROUND_BLOCK_SIZE = 8  # pixels
_MIN_CONTRAST, _CONTRAST_FRACTION = 24, 0.4
_MIN_HEIGHT = 4  # pixels; smaller components are dots and noise
_MAX_ASPECT_RATIO = 8  # letters merge into words at a low resolution
_MIN_GRAPHIC_WIDTH = 16  # in glyph heights
_HEIGHT_RANGE = 0.6, 2.2  # in multiples of the median


class Glyphs(NamedTuple):
    """The characters of an image, or its words where their letters touch.

    Attributes:
        bounds: x0, y0, x1, y1 in pixels.
        height: their median height in pixels, which is about half the font size; 0 if there are none.
        graphics: the bounds of the components that are wider than any word, such as rules and grids.
    """

    bounds: Float[np.ndarray, "glyph 4"]
    height: float
    graphics: Float[np.ndarray, "graphic 4"]

    @property
    def centers(self) -> Float[np.ndarray, "glyph 2"]:
        return (self.bounds[:, :2] + self.bounds[:, 2:]) / 2


def find_glyphs(image: Image.Image) -> Glyphs:
    """Finds the glyphs of a grayscale image, which may be dark on light or light on dark."""
    factor = math.ceil(math.sqrt(math.prod(image.size) / _MAX_PIXELS))
    bounds = find_components(image.reduce(factor))
    widths, heights = (bounds[:, 2:] - bounds[:, :2]).T
    is_glyph = (heights >= _MIN_HEIGHT) & (widths <= _MAX_ASPECT_RATIO * heights)
    is_glyph &= heights <= 2 * _MAX_ASPECT_RATIO * widths
    if not is_glyph.any():
        return Glyphs(bounds[:0], 0.0, bounds[:0])
    # The weights keep numerous specks from outvoting the text, without letting a few frames do so.
    height = np.quantile(heights[is_glyph], 0.5, weights=np.sqrt(heights[is_glyph]), method="inverted_cdf")
    is_glyph &= (heights >= _HEIGHT_RANGE[0] * height) & (heights <= _HEIGHT_RANGE[1] * height)
    is_graphic = widths > _MIN_GRAPHIC_WIDTH * height
    return Glyphs(bounds[is_glyph] * factor, float(height * factor), bounds[is_graphic] * factor)


def find_components(
    image: Image.Image, contrast_fraction: float = _CONTRAST_FRACTION
) -> Float[np.ndarray, "component 4"]:
    """Returns the bounds of each connected area with at least `contrast_fraction` of the top contrast."""
    from scipy import ndimage

    slices = ndimage.find_objects(ndimage.label(_binarize(image, contrast_fraction), np.ones((3, 3)))[0])
    return np.array([(x.start, y.start, x.stop, y.stop) for y, x in slices], np.float32).reshape(-1, 4)


def estimate_background(image: Image.Image) -> int:
    """Returns the median gray level."""
    return int(np.searchsorted(np.cumsum(image.histogram()), math.prod(image.size) / 2))


def _binarize(image: Image.Image, contrast_fraction: float) -> Bool[np.ndarray, "height width"]:
    """Thresholds the contrast to the local background, so that shadows and shaded cells are background."""
    from scipy import ndimage

    if estimate_background(image) < 100:
        image = image.point(lambda value: 255 - value)
    blocks = ndimage.maximum_filter(np.asarray(image.reduce(_BACKGROUND_BLOCK_SIZE)), 3)
    background = np.asarray(Image.fromarray(blocks).resize(image.size, Image.Resampling.NEAREST))
    contrast = background - np.minimum(np.asarray(image), background)
    return contrast > max(_MIN_CONTRAST, contrast_fraction * int(contrast.max()))
