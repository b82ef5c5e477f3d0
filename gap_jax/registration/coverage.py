"""Measures how well text boxes coincide with the text of an image."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from gap_jax.boxes import Boxes

_MIN_TEXT_HEIGHT, _MIN_PIXELS = 8, 150_000  # an image is not downscaled below either limit
_MIN_GRADIENT, _MAX_GRADIENT = 8, 30  # gray levels; the range of the edge threshold
_NOISE_FACTOR = 12  # times the lower quartile of the gradients: 4 standard deviations of Gaussian noise
_RULE_LENGTH_FACTOR = 2.0  # a vertical edge this much longer than a tall stroke is a rule
_SEGMENT_LENGTH = 0.8  # in multiples of the shorter side of a box
_SEGMENT_INSET = 0.25  # fraction of the shorter side that is excluded along each longer side
_MAX_SEGMENTS = 32  # per box
_EXTENT_QUANTILE = 0.001  # fraction of the stroke pixels that is ignored as noise on each side

type Rectangles = Float[np.ndarray, "*batch rectangle 4"]


class Coverage(NamedTuple):
    """The agreement of boxes and image, for each of several transforms.

    Attributes:
        precision: the fraction of the boxes' segments that contain a stroke.
        recall: the fraction of the stroke pixels that are inside a box.
    """

    precision: Float[np.ndarray, "*transform"]
    recall: Float[np.ndarray, "*transform"]

    @property
    def error(self) -> Float[np.ndarray, "*transform"]:
        return 2 - self.precision - np.minimum(self.recall, 1)

    def take(self, index: int) -> "Coverage":
        """Returns the coverage of one transform."""
        return Coverage(self.precision[index], self.recall[index])


class StrokeMap:
    """The pixels of an image that belong to glyph strokes, as a summed-area table.

    Attributes:
        pixel_count: the number of stroke pixels, at the map's resolution.
    """

    def __init__(self, image: Image.Image, text_height: float) -> None:
        """Detects the strokes of a grayscale image. `text_height`, in pixels, limits the downscaling."""
        max_factor = math.sqrt(math.prod(image.size) / _MIN_PIXELS)
        self._factor = max(1, int(min(text_height / _MIN_TEXT_HEIGHT, max_factor)))
        self._mask = _detect_strokes(np.asarray(image.reduce(self._factor), np.int16))
        self._sums = np.zeros(np.add(self._mask.shape, 1), np.int32)
        np.cumsum(self._mask.cumsum(axis=1, dtype=np.int32), axis=0, out=self._sums[1:, 1:])
        self.pixel_count = int(self._sums[-1, -1])

    def compute_extent(self) -> Float[np.ndarray, " 4"]:
        """Returns the bounds of the strokes in image pixels."""
        counts = self.pixel_count * np.array([_EXTENT_QUANTILE, 1 - _EXTENT_QUANTILE])
        (x0, x1), (y0, y1) = (np.searchsorted(sums, counts) for sums in (self._sums[-1], self._sums[:, -1]))
        return np.array([x0 - 1, y0 - 1, x1, y1], float) * self._factor

    def measure_coverage(self, bounds: Rectangles, segments: Rectangles) -> Coverage:
        """Scores boxes and their `split_into_segments`. Both have a leading transform axis."""
        return Coverage(
            (self._count_pixels(segments) > 0).mean(axis=-1),
            self._count_pixels(bounds).sum(axis=-1) / self.pixel_count,
        )

    def _count_pixels(self, rectangles: Rectangles) -> np.ndarray:
        height, width = self._mask.shape
        x0, y0, x1, y1 = (
            round_edge(rectangles[..., index] / self._factor).clip(0, limit).astype(np.intp)
            for index, (round_edge, limit) in enumerate(
                [(np.floor, width), (np.floor, height), (np.ceil, width), (np.ceil, height)]
            )
        )
        return self._sums[y1, x1] - self._sums[y0, x1] - self._sums[y1, x0] + self._sums[y0, x0]


def split_into_segments(boxes: Boxes) -> Rectangles:
    """Splits the center band of each box into segments of one or two characters.

    Boxes without a letter or digit are omitted, because dashes and dots have too few strokes.
    """
    bounds = boxes.bounds[np.array([any(map(str.isalnum, text)) for text in boxes.texts], bool)]
    sizes = np.maximum(bounds[:, 2:] - bounds[:, :2], 1e-3)
    is_long_axis = np.arange(2)[None] == sizes.argmax(axis=1)[:, None]
    counts = (sizes.max(axis=1) / sizes.min(axis=1) / _SEGMENT_LENGTH).clip(1, _MAX_SEGMENTS).astype(int)
    box_indices = np.repeat(np.arange(len(bounds)), counts)
    segment_indices = np.arange(len(box_indices)) - (counts.cumsum() - counts)[box_indices]
    corners = [
        bounds[box_indices, :2]
        + sizes[box_indices]
        * np.where(is_long_axis[box_indices], (indices / counts[box_indices])[:, None], fraction)
        for indices, fraction in [
            (segment_indices, _SEGMENT_INSET),
            (segment_indices + 1, 1 - _SEGMENT_INSET),
        ]
    ]
    return np.hstack(corners).astype(np.float32)


def _detect_strokes(pixels: np.ndarray) -> Bool[np.ndarray, "height width"]:
    """Finds short vertical edges. This excludes rules and shading, and works for either polarity."""
    gradients = np.zeros(pixels.shape, np.int16)
    gradients[:, 1:-1] = np.abs(pixels[:, 2:] - pixels[:, :-2])
    threshold = min(max(int(gradients.max()) // 4, _MIN_GRADIENT), _MAX_GRADIENT)
    threshold = max(threshold, _NOISE_FACTOR * int(np.quantile(gradients[::4, ::4], 0.25)))
    # One column per row, with a separator, so that vertical runs are contiguous.
    columns = np.zeros((pixels.shape[1], pixels.shape[0] + 1), bool)
    columns[:, :-1] = (gradients > threshold).T
    indices = np.flatnonzero(columns)
    if len(indices):
        run_starts = np.flatnonzero(np.diff(indices, prepend=-2) > 1)
        run_lengths = np.diff(run_starts, append=len(indices))
        is_rule = run_lengths > _RULE_LENGTH_FACTOR * np.quantile(run_lengths, 0.9)
        columns.ravel()[indices[np.repeat(is_rule, run_lengths)]] = False
    return np.ascontiguousarray(columns[:, :-1].T)
