"""Recognizes a ditto mark by its shape.

The recognizer scales each line to one height, so it cannot tell two short strokes from the number 11.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

from ngi_jax import Reading
from ngi_jax.preprocessing.foreground import extract_foreground

_MAX_CONFIDENCE, _MAX_TEXT_LENGTH = 0.7, 3  # a more confident or a longer reading is kept
_MAX_HEIGHT = 0.45  # of the crop's height
_MAX_ASPECT_RATIO, _MAX_STROKE_ASPECT_RATIO = 2.5, 1.4  # width over height
_MIN_STROKE_AREA = 0.3  # of the largest component's; smaller ones are noise


def correct_ditto_mark(reading: Reading, crop: Image.Image) -> Reading:
    """Returns `"` with the confidence of `reading`, if that is doubtful and `crop` has a ditto mark."""
    is_doubtful = reading.confidence < _MAX_CONFIDENCE and len(reading.text) <= _MAX_TEXT_LENGTH
    return Reading('"', reading.confidence) if is_doubtful and _has_two_short_strokes(crop) else reading


def _has_two_short_strokes(crop: Image.Image) -> bool:
    if (foreground := extract_foreground(crop)) is None:
        return False
    labels, _ = ndimage.label(foreground.mask, np.ones((3, 3)))
    boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)])
    is_rule = ((boxes[:, 2:] - boxes[:, :2]) > 0.8 * np.array([crop.size])).any(axis=1)
    areas = np.bincount(labels.ravel())[1:] * ~is_rule
    if len(strokes := boxes[areas > _MIN_STROKE_AREA * areas.max()]) != 2:
        return False
    widths, heights = (strokes[:, 2:] - strokes[:, :2]).T
    width, height = strokes[:, 2:].max(axis=0) - strokes[:, :2].min(axis=0)
    is_side_by_side = heights.min() > height / 2 and (widths <= _MAX_STROKE_ASPECT_RATIO * heights).all()
    return bool(
        is_side_by_side and height <= _MAX_HEIGHT * crop.height and width <= _MAX_ASPECT_RATIO * height
    )
