"""Finds a table's rules: its ruling lines, and the edges of its shaded areas."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from gap_jax.boxes import Boxes
from gap_jax.imaging.filters import compute_gradient, open_runs

_MIN_TEXT_HEIGHT = 12  # pixels; the image is downscaled by an integer factor down to this
_MIN_GRADIENT = 16  # gray levels
_NOISE_FACTOR = 4  # times the lower quartile of the gradients
_MIN_LENGTHS = 1.1, 1.5  # of vertical and horizontal rules, in text heights
_BOX_INSETS = 0.2, 0.15  # in text heights; a rule may touch this much of a word's box, in x and y
_NEIGHBORHOOD_INSETS = -0.3, 0.1
_MAX_THICKNESS = 0.3  # in text heights; closer edges are one rule


class Rules(NamedTuple):
    """Parallel rules.

    Attributes:
        positions: ascending, in pixels across the rules.
        masks: where along its length each rule is drawn.
        step: the pixels per element of a mask.
    """

    positions: Float[np.ndarray, " rule"]
    masks: Bool[np.ndarray, "rule length"]
    step: int

    def take(self, selection: np.ndarray) -> "Rules":
        return Rules(self.positions[selection], self.masks[selection], self.step)

    def compute_coverage(self, starts: np.ndarray, ends: np.ndarray) -> Float[np.ndarray, "rule interval"]:
        """Returns the fraction of each interval, in pixels along the rules, in which each rule is drawn."""
        sums = np.pad(self.masks.cumsum(axis=1), ((0, 0), (1, 0)))
        low = (starts / self.step).astype(int).clip(0, self.masks.shape[1] - 1)
        high = (ends / self.step).astype(int).clip(low + 1, self.masks.shape[1])
        return (sums[:, high] - sums[:, low]) / (high - low)[None]


def find_rules(image: Image.Image, boxes: Boxes, text_height: float) -> tuple[Rules, Rules]:
    """Returns the vertical and the horizontal rules of an upright grayscale image, outside of `boxes`."""
    step = max(1, int(text_height / _MIN_TEXT_HEIGHT))
    pixels, height = np.asarray(image.reduce(step)), text_height / step
    is_text, is_near_text = np.zeros((2, *pixels.shape), bool)
    for mask, insets in ((is_text, _BOX_INSETS), (is_near_text, _NEIGHBORHOOD_INSETS)):
        offsets = height * np.array([[*insets, *np.negative(insets)]])
        for x0, y0, x1, y1 in np.rint(boxes.bounds / step + offsets).astype(int).clip(0).tolist():
            mask[y0:y1, x0:x1] = True
    x_gradient, y_gradient = compute_gradient(pixels, axis=1), compute_gradient(pixels, axis=0)
    # Aligned glyphs, such as a column of parentheses, also have edges, but not ones that are uniform.
    is_glyph_edge = is_near_text & (y_gradient > x_gradient // 4)

    def find_parallel_rules(gradient: np.ndarray, is_free: np.ndarray, min_length: float) -> Rules:
        threshold = max(_MIN_GRADIENT, _NOISE_FACTOR * int(np.quantile(gradient[::5, ::5], 0.25)))
        length = min(max(round(min_length * height), 4), gradient.shape[1] + 1)
        mask = open_runs((gradient >= threshold) & is_free, length, axis=1)
        counts = mask.sum(axis=1)
        indices = np.flatnonzero(counts)
        groups = np.split(indices, np.flatnonzero(np.diff(indices) > max(_MAX_THICKNESS * height, 1)) + 1)
        groups = groups if len(indices) else []
        positions = [(np.average(group, weights=counts[group] ** 2) + 0.5) * step for group in groups]
        masks = np.array([mask[group].any(axis=0) for group in groups], bool).reshape(-1, mask.shape[1])
        return Rules(np.array(positions), masks, step)

    return (
        find_parallel_rules(x_gradient.T, ~(is_text | is_glyph_edge).T, _MIN_LENGTHS[0]),
        find_parallel_rules(y_gradient, ~is_text, _MIN_LENGTHS[1]),
    )
