"""Levels a sloped or curved line, and finds the rows of its lowercase letters.

Both count the strokes that each row crosses, not its foreground pixels: a rule or a shadow covers a whole
row, but counts as one stroke.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ngi_jax.preprocessing.arrays import Mask, reduce_windows
from ngi_jax.preprocessing.foreground import Foreground

_MIN_LEVELING_STROKES = 14  # in the densest row; a shorter word's ascenders and descenders look like a slope
_MAX_BLOCK_COUNT, _STROKES_PER_BLOCK = 16, 3
_MAX_PROFILE_ROWS = 64
_MAX_SLOPE, _MAX_CURVATURE = 0.15, 0.25  # rise over run; sag as a fraction of the crop's height
_CANDIDATES = np.linspace(-1, 1, 21)
_MIN_SHARPNESS_GAIN = 1.06  # a line that gains less is level already
_BAND_THRESHOLD = 0.55  # of the densest row's stroke count
_THIN_PEAK_DIVISOR = 11  # the crop's height over that of the thinnest band of letters
_MAX_PEAK_RATIO = 1.4  # of a row of letters to the profile without thin peaks
_EDGE_PENALTY = 0.6  # the fraction by which a row at the crop's edge is less likely to be the main line's


class XHeightBand(NamedTuple):
    """The rows between the baseline and the top of the lowercase letters."""

    center: float
    height: float
    stroke_count: float  # in its densest row


def level_baseline(foreground: Foreground, stroke_starts: Mask, max_stroke_count: int) -> Foreground:
    """Shifts columns vertically so that the baseline is horizontal. Returns a level `foreground` itself.

    Args:
        foreground: the crop.
        stroke_starts: the leftmost pixel of each run of foreground pixels.
        max_stroke_count: the maximum over the rows of `stroke_starts` of their sums.
    """
    if max_stroke_count < _MIN_LEVELING_STROKES:
        return foreground
    height, width = foreground.mask.shape
    row_step = -(-height // _MAX_PROFILE_ROWS)
    block_count = min(max_stroke_count // _STROKES_PER_BLOCK, _MAX_BLOCK_COUNT)
    edges = np.arange(block_count) * width // block_count
    profiles = np.add.reduceat(stroke_starts[::row_step], edges, axis=1, dtype=np.int16).T

    def compute_shapes(count: int) -> Float[np.ndarray, "2 count"]:
        """Returns the largest slope and curvature, as the shifts of `count` columns."""
        x = (2 * np.arange(count) + 1) / count - 1
        return np.stack(
            [min(_MAX_SLOPE * width, 0.8 * height) / 2 * x, _MAX_CURVATURE * height * (x * x - 1 / 3)]
        )

    shapes, coefficients = compute_shapes(block_count) / row_step, np.zeros(2)
    for index, shape in enumerate(shapes):
        sharpness = _compute_sharpness(profiles, coefficients @ shapes + _CANDIDATES[:, None] * shape)
        if sharpness.max() > _MIN_SHARPNESS_GAIN * sharpness[len(_CANDIDATES) // 2]:
            coefficients[index] = _CANDIDATES[sharpness.argmax()]
    if not coefficients.any():
        return foreground
    shifts = np.rint(coefficients @ compute_shapes(width)).astype(int)
    return foreground._replace(
        pixels=_shift_columns(foreground.pixels, shifts, foreground.background_level),
        mask=_shift_columns(foreground.mask, shifts, False),
    )


def find_x_height_band(stroke_counts: Int[np.ndarray, " height"], start: int, stop: int) -> XHeightBand:
    """Finds the densest band among the rows from `start` to `stop`, preferring the middle of the crop."""
    limited = np.minimum(stroke_counts, _MAX_PEAK_RATIO * remove_thin_peaks(stroke_counts, stop - start))
    radius = (stop - start) // 32 + 1
    profile = np.convolve(limited, np.full(2 * radius + 1, 1 / (2 * radius + 1)))[radius:-radius]
    offsets = np.arange(start, stop) * (2 / len(profile)) - 1
    peak = start + int((profile[start:stop] * (1 - _EDGE_PENALTY * offsets * offsets)).argmax())
    is_outside = b"\1" + (profile < _BAND_THRESHOLD * profile[peak]).tobytes() + b"\1"
    top, bottom = is_outside.rfind(1, 0, peak + 1), is_outside.find(1, peak + 1) - 1
    return XHeightBand((top + bottom) / 2, bottom - top, float(profile[peak]))


def remove_thin_peaks(
    stroke_counts: Int[np.ndarray, " height"], line_height: int
) -> Int[np.ndarray, " height"]:
    """A morphological opening. It removes peaks too thin for letters, such as a dotted or broken rule's."""
    margin = line_height // _THIN_PEAK_DIVISOR + 1
    opened = np.zeros(len(stroke_counts) + 2 * margin, np.int16)
    opened[margin:-margin] = stroke_counts
    for operation in np.minimum, np.maximum:
        opened = reduce_windows(operation, opened, margin + 1, 1)
    return opened


def _compute_sharpness(
    profiles: Int[np.ndarray, "block height"], shifts: Float[np.ndarray, "candidate block"]
) -> Float[np.ndarray, " candidate"]:
    """Returns the sum of squares of the row profile of the line with each candidate's blocks shifted down."""
    offsets = np.rint(shifts).astype(int)
    offsets = offsets.max() - offsets
    block_count, height = profiles.shape
    padding = int(offsets.max())
    padded = np.zeros((block_count, height + 2 * padding), np.float32)
    padded[:, padding : padding + height] = profiles
    # Sliding windows; `sliding_window_view` takes longer than the rest of this function.
    windows = np.ndarray(
        (block_count, padding + 1, height + padding), np.float32, padded, 0, (*padded.strides, 4)
    )
    totals = windows[np.arange(block_count), offsets].sum(axis=1)
    totals = totals[:, 1:] + totals[:, :-1]  # so that one row's noise does not decide
    return np.einsum("ch,ch->c", totals, totals)


def _shift_columns(array: np.ndarray, shifts: Int[np.ndarray, " width"], fill: int) -> np.ndarray:
    shifts = shifts - shifts.min()
    shifted = np.full((len(array) + shifts.max(), array.shape[1]), fill, array.dtype)
    edges = [0, *(np.flatnonzero(np.diff(shifts)) + 1).tolist(), len(shifts)]
    for left, right in pairwise(edges):
        shifted[shifts[left] : shifts[left] + len(array), left:right] = array[:, left:right]
    return shifted
