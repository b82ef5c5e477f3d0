"""The grid model's view of a line: a box of fixed height on its baseline."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from gap_jax import Boxes
from ngi_jax import DetectedLine
from register_jax.layout.rectification import Rectification
from register_jax.layout.ridges import LINE_HEIGHT

type Bounds = Float[np.ndarray, "line 4"]  # x0, y0, x1, y1 in the rectified page

# Polygons of adjacent lines overlap, and their height depends on the tool that drew them.
_ASCENT, _DESCENT = 0.6 * LINE_HEIGHT, 0.15 * LINE_HEIGHT


def compute_bounds(lines: Sequence[DetectedLine], rectification: Rectification) -> Bounds:
    """Returns a box for each line. A vertical line gets a square at its center."""
    bounds = np.zeros((len(lines), 4))
    for index, line in enumerate(lines):
        baseline = rectification.rectify_points(line.baseline)
        width, height = np.ptp(baseline, axis=0)
        if height > max(width, LINE_HEIGHT):
            x, y = rectification.rectify_points(line.polygon).mean(axis=0)
            left, right = x - _ASCENT / 2, x + _ASCENT / 2
        else:
            left, right, y = baseline[:, 0].min(), baseline[:, 0].max(), baseline[:, 1].mean()
        bounds[index] = left, y - _ASCENT, max(right, left + 1), y + _DESCENT
    return bounds


def compute_centers(bounds: Bounds) -> Float[np.ndarray, "2 line"]:
    """Returns the x and the y of each box's center."""
    return ((bounds[:, :2] + bounds[:, 2:]) / 2).T


def count_covering_boxes(bounds: Bounds, x: Float[np.ndarray, " position"]) -> Int[np.ndarray, " position"]:
    """Returns the number of boxes that extend over each of `x`."""
    return ((bounds[:, :1] < x[None]) & (x[None] < bounds[:, 2:3])).sum(axis=0)


def to_boxes(bounds: Bounds) -> Boxes:
    """The boxes have no text: the grid is built first, since it selects each line's n-gram."""
    return Boxes(bounds.astype(np.float32), ("",) * len(bounds))
