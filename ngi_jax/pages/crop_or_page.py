"""Decides whether an image may have several lines, in a small fraction of the time that reading it takes.

A row through the middle of a line crosses many strokes, and a row between two lines crosses few. Counting
edges along the rows ignores the polarity, shading and horizontal rules.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from ngi_jax.pages.layout import Points
from ngi_jax.preprocessing.arrays import GrayArray, Mask, to_array

MIN_PAGE_SIDE = 600  # pixels; an image with a shorter side is a page only if it shows several lines

_MAX_CROP_HEIGHT = 64  # pixels; such an image has no room for two lines at the network's resolution
_SAMPLED_ROW_COUNT, _MAX_RESOLVED_HEIGHT, _MAX_WORD_STROKE_COUNT = 24, 200, 14
_MIN_ROW_COUNT, _MAX_FACTOR = 48, 4  # an image is downsampled by an integer factor, within these limits
_MIN_EDGE_STEP, _EDGE_FRACTION = 12, 0.2  # gray levels, and the fraction of the largest step
_STRIP_COUNT = 8
_MAX_SLOPE, _SLOPE_COUNT = 0.1, 17
_MIN_STROKE_COUNT = 2.5  # in the middle row of a line
_MIN_VERTICAL_ELONGATION, _MAX_VERTICAL_STROKE_COUNT = 1.8, 3  # height over width; mean strokes per row
_MAX_VALLEY = 0.4  # the count between two lines, relative to that of the shorter line
_MAX_BORDER = 0.2  # the count in the first or last row, relative to that of a line that is not truncated
_EXTENT_LEVEL = 0.1  # of the stroke count in the middle row
_MIN_HEIGHT_RATIO, _MIN_EXTENT_RATIO = 0.4, 0.5  # to the main line; a lower band is a row of accents
_MIN_COUNT_RATIO = 0.13  # to the main line; a band with fewer strokes consists of ascenders or descenders
# A caption is a short label in capitals, above larger writing. Capitals have no ascenders.
_MAX_CAPTION_RATIO, _MAX_CAPITALS_EXTENT, _MAX_CAPTION_STROKE_COUNT = 0.85, 1.5, 16
_MAX_CLEAR_VALLEY, _MIN_CLEAR_COUNT_RATIO = 0.2, 0.25  # for `LineEstimate.bands`
_MIN_SPACING = 1.5  # between the middle rows of two lines, in heights of the main line
_MAX_LINE_CROSSINGS, _MIN_PAGE_CROSSINGS = 3, 6  # the median number of strokes in a column
_MIN_CROP_FILL = 0.1  # the height of a line over that of an image that is too tight to be a page


class LineEstimate(NamedTuple):
    """Attributes:
    may_be_page: whether the line detector should examine the image.
    is_single_line: whether the image shows exactly one line.
    bands: the polygons of two or more clearly separate lines, from the top, if the image is not large.
    """

    may_be_page: bool
    is_single_line: bool = False
    bands: tuple[Points, ...] = ()


class _Peak(NamedTuple):
    row: int
    stroke_count: float
    height: int  # the number of rows with at least half of `stroke_count`
    extent: int  # the number of rows that includes the ascenders and descenders


def estimate_lines(image: Image.Image) -> LineEstimate:
    """Examines a grayscale image. Fragments of adjacent lines, and smaller captions, are not lines."""
    is_large = min(image.size) >= MIN_PAGE_SIDE
    if min(image.height, 2 * image.width) <= _MAX_CROP_HEIGHT or (not is_large and _has_one_peak(image)):
        return LineEstimate(may_be_page=False)
    factor = min(image.height // _MIN_ROW_COUNT, _MAX_FACTOR, image.width // _MIN_ROW_COUNT + 1)
    pixels = to_array(image.reduce(factor))
    strokes, threshold = _find_strokes(pixels)
    row_counts = np.add.reduce(strokes, axis=1, dtype=np.int32)
    is_tall = not is_large and image.height >= _MIN_VERTICAL_ELONGATION * image.width
    if is_tall and row_counts.sum() <= _MAX_VERTICAL_STROKE_COUNT * np.count_nonzero(row_counts):
        return LineEstimate(may_be_page=False)  # the letters of vertical writing would give peaks
    profile, offset, slope = _compute_profile(strokes, row_counts)
    floor = np.sort(row_counts)[len(row_counts) // 10]  # vertical rules cross every row
    peaks = _select_lines(_find_peaks((profile - floor).clip(0)), row_counts - floor)
    crossings = _count_column_crossings(pixels, threshold)
    if len(peaks) == 1 and crossings <= _MAX_LINE_CROSSINGS:
        return LineEstimate(is_large and peaks[0].height < _MIN_CROP_FILL * len(pixels), is_single_line=True)
    if len(peaks) < 2 or is_large:  # the lines of a page may be turned, curved or too close to give peaks
        return LineEstimate(is_large or min(crossings, np.median(row_counts)) >= _MIN_PAGE_CROSSINGS)
    rows = [_find_valley(profile, upper.row, lower.row) for upper, lower in pairwise(peaks)]
    counts = [peak.stroke_count for peak in peaks]
    if profile[rows].max() - floor > _MAX_CLEAR_VALLEY * min(counts) or min(
        counts
    ) < _MIN_CLEAR_COUNT_RATIO * max(counts):
        return LineEstimate(may_be_page=True)
    width, rise = image.width, slope * image.width / 2
    limits = [-abs(rise), *((row + 0.5 - offset) * factor for row in rows), image.height + abs(rise)]
    bands = (
        np.array([[0, top - rise], [width, top + rise], [width, bottom + rise], [0, bottom - rise]])
        for top, bottom in pairwise(limits)
    )
    return LineEstimate(True, bands=tuple(band.clip(0, [image.size]) for band in bands))


def _has_one_peak(image: Image.Image) -> bool:
    """A quick test on a few rows, which most words and lines pass."""
    size = max(3, image.width * _MAX_CROP_HEIGHT // max(image.height, _MAX_CROP_HEIGHT)), _SAMPLED_ROW_COUNT
    strokes, _ = _find_strokes(to_array(image.resize(size, Image.Resampling.NEAREST)))
    counts = np.add.reduce(strokes, axis=1, dtype=np.int32).tolist()
    floor, peak = min(counts), max(counts)
    is_broad = sum(2 * count > peak for count in counts) > 0.6 * len(counts)
    if image.height > max(image.width, _MAX_RESOLVED_HEIGHT) or (is_broad and peak > _MAX_WORD_STROKE_COUNT):
        return False  # the lines may be skewed, or more than these rows resolve
    for side in counts[counts.index(peak) :], counts[counts.index(peak) :: -1]:
        valley = peak
        for count in side:
            valley = min(valley, count)
            if count - floor >= max(2 * (valley - floor) + 1, _MIN_STROKE_COUNT, _MIN_COUNT_RATIO * peak):
                return False
    return True


def _find_strokes(pixels: GrayArray) -> tuple[Mask, int]:
    """Returns one pixel for each stroke that a row crosses, and the step that counts as an edge."""
    steps = np.subtract(pixels[:, 2:], pixels[:, :-2], dtype=np.int16)
    threshold = max(_MIN_EDGE_STEP, int(_EDGE_FRACTION * steps.max()))
    is_edge = steps > threshold
    return is_edge[:, 1:] > is_edge[:, :-1], threshold


def _compute_profile(
    strokes: np.ndarray, row_counts: np.ndarray
) -> tuple[Float[np.ndarray, " row"], int, float]:
    """Returns the smoothed stroke counts along the slope that best separates the lines.

    Returns:
        The counts; the index of the image's first row in them, at the central column; and the slope.
    """
    height, width = strokes.shape
    profile, offset, slope = row_counts, 0, 0.0
    if width >= 2 * height:
        strip_width = width // _STRIP_COUNT
        strips = strokes[:, : strip_width * _STRIP_COUNT].reshape(height, _STRIP_COUNT, strip_width)
        slopes = np.arange(-(_SLOPE_COUNT // 2), _SLOPE_COUNT // 2 + 1) / (_SLOPE_COUNT // 2)
        slopes *= min(_MAX_SLOPE, 0.7 * height / width)
        centers = (np.arange(_STRIP_COUNT) - (_STRIP_COUNT - 1) / 2) * strip_width
        shifts = np.rint(slopes[:, None] * centers[None]).astype(int)
        offset = int(shifts.max())
        padded = np.zeros((_STRIP_COUNT, height + 4 * offset), np.int32)
        padded[:, 2 * offset : 2 * offset + height] = np.add.reduce(strips, axis=2, dtype=np.int32).T
        windows = np.lib.stride_tricks.sliding_window_view(padded, height + 2 * offset, axis=1)
        profiles = windows[np.arange(_STRIP_COUNT)[None], shifts + offset].sum(axis=1)
        best = int((profiles * profiles).sum(axis=1).argmax())
        profile, slope = profiles[best], float(slopes[best])
    return np.convolve(profile, [0.25, 0.5, 0.25], "same"), offset, slope


def _find_peaks(profile: np.ndarray) -> list[_Peak]:
    """Returns the maxima that valleys separate from each other, from the top."""
    counts, rows = [*profile.tolist(), 0.0], []
    peak_row, valley = None, 0.0
    for row, count in enumerate(counts):
        if peak_row is None:
            valley = min(valley, count)
            if count >= _MIN_STROKE_COUNT and _MAX_VALLEY * count > valley:
                peak_row = row
        elif count > counts[peak_row]:
            peak_row = row
        elif count < _MAX_VALLEY * counts[peak_row]:
            rows.append(peak_row)
            peak_row, valley = None, count
    limits = [0, *(_find_valley(profile, *pair) for pair in pairwise(rows)), len(profile)]
    return [
        _Peak(
            row,
            counts[row],
            *(
                int(np.count_nonzero(profile[top:bottom] >= level * counts[row]))
                for level in (0.5, _EXTENT_LEVEL)
            ),
        )
        for row, (top, bottom) in zip(rows, pairwise(limits), strict=False)
    ]


def _find_valley(profile: np.ndarray, start: int, stop: int) -> int:
    minima = np.flatnonzero(profile[start:stop] == profile[start:stop].min())
    return start + int(minima[len(minima) // 2])


def _select_lines(peaks: list[_Peak], row_counts: np.ndarray) -> list[_Peak]:
    """Returns the peaks that are complete lines."""
    for end in 0, -1:
        # One or two strokes in the outermost row are ascenders or descenders.
        if peaks and row_counts[end] > max(2, _MAX_BORDER * peaks[end].stroke_count):
            del peaks[end]
    lines: list[_Peak] = []
    for peak in sorted(peaks, key=lambda peak: -peak.stroke_count * peak.height):
        if not lines or (
            peak.height >= _MIN_HEIGHT_RATIO * lines[0].height
            and peak.extent >= _MIN_EXTENT_RATIO * lines[0].extent
            and peak.stroke_count >= _MIN_COUNT_RATIO * lines[0].stroke_count
            and all(abs(peak.row - line.row) >= _MIN_SPACING * lines[0].height for line in lines)
        ):
            lines.append(peak)
    lines.sort()
    is_captioned = (
        len(lines) == 2
        and lines[0].extent
        < min(_MAX_CAPTION_RATIO * lines[1].extent, _MAX_CAPITALS_EXTENT * lines[0].height)
        and lines[0].stroke_count <= _MAX_CAPTION_STROKE_COUNT
    )
    return lines[1:] if is_captioned else lines


def _count_column_crossings(pixels: GrayArray, threshold: int) -> float:
    """Returns the median number of strokes in the columns that have any."""
    is_edge = np.subtract(pixels[2:, ::4], pixels[:-2, ::4], dtype=np.int16) > threshold
    counts = np.count_nonzero(is_edge[1:] > is_edge[:-1], axis=0)
    return float(np.median(counts[counts > 0])) if counts.any() else 0.0
