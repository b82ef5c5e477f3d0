"""Normalizes a word or line crop: bright text on a zero background, centered and scaled by the text size.

This removes variation in margins, background color, contrast, resolution and character spacing, so that the
network does not have to learn invariance to them.
"""

import math
from bisect import bisect_left
from functools import lru_cache
from itertools import accumulate

import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image

from ngi_jax.preprocessing.arrays import Mask, find_row_extent, to_array
from ngi_jax.preprocessing.baseline import XHeightBand, find_x_height_band, level_baseline, remove_thin_peaks
from ngi_jax.preprocessing.foreground import FOREGROUND_THRESHOLD, Foreground, extract_foreground
from ngi_jax.preprocessing.line_isolation import find_main_line

VERSION = 1  # model files store the preprocessing version that they were trained with
MAX_ASPECT = 256  # maximum width over height of a line, about 800 characters

_MIN_WINDOW_HEIGHT = 14  # pixels; limits the magnification of very thin content
_STROKES_PER_WINDOW = 9  # minimum window height in stroke widths, so that a dash or dot does not fill it
_X_HEIGHTS_PER_WINDOW, _X_HEIGHT_UNCERTAINTY = 3.2, 6.0
_ASCENT_FRACTION = 0.54  # of a window's height, above the center of the x-height band
_MIN_LINE_STROKES, _MIN_KEPT_FRACTION = 16, 0.8  # a band with fewer strokes must keep this much foreground
_MIN_SINGLE_LINE_FRACTION = 0.7  # of the foreground of a crop whose top and bottom edges cut nothing
_MARGIN_FRACTION = 0.12  # left and right margin, as a fraction of the window height
_TARGET_PITCH = 0.31  # horizontal distance between strokes, as a fraction of the window height
_PITCH_ROW_COUNT = 40  # the pitch is measured after downsampling to at least this many rows
_MIN_STRETCH, _MAX_STRETCH = 0.8, 1.6  # range of the horizontal scale factor
# An image that exceeds both limits is rejected as a page. A single line has 1 to 3 crossings per column.
_MAX_CROSSINGS_PER_COLUMN, _MAX_CORE_HEIGHT = 6.5, 200
# Vertical writing is tall and narrow, and a column crosses more strokes than in any one character.
_MIN_VERTICAL_ELONGATION, _MIN_VERTICAL_CROSSINGS, _MAX_LINE_CROSSINGS = 1.8, 3.3, 3.5


def normalize_image(image: Image.Image, height: int) -> UInt8[np.ndarray, "height width"]:
    """Crops, inverts and rescales the text of a word or line image.

    Args:
        image: grayscale image (mode "L"). Its polarity, shading, border and frame do not matter.
        height: output height in pixels.

    Returns:
        A uint8 array of shape `[height, width]`, in which 0 is background. A blank image has width 0.

    Raises:
        ValueError: if the image is a page, or the aspect ratio of its text exceeds `MAX_ASPECT`.
    """
    return _scale_line(extract_foreground(image), height)


def normalize_orientations(image: Image.Image, height: int) -> UInt8[np.ndarray, "*orientation height width"]:
    """`normalize_image`, except that vertical writing gives a stack of its two horizontal orientations."""
    foreground = extract_foreground(image)
    if foreground is None or not _is_vertical(foreground.mask):
        return _scale_line(foreground, height)
    rotated = normalize_image(image.transpose(Image.Transpose.ROTATE_90), height)
    return np.stack([rotated, rotated[::-1, ::-1]])


def _is_vertical(mask: Mask) -> bool:
    column_count = np.count_nonzero(np.logical_or.reduce(mask))
    if len(mask) < _MIN_VERTICAL_ELONGATION * column_count:
        return False
    if (
        row_count := np.count_nonzero(np.logical_or.reduce(mask, axis=1))
    ) < _MIN_VERTICAL_ELONGATION * column_count:
        return False
    crossings_per_column = np.count_nonzero(mask[1:] > mask[:-1]) / column_count
    crossings_per_row = np.count_nonzero(mask[:, 1:] > mask[:, :-1]) / row_count
    return bool(crossings_per_column >= _MIN_VERTICAL_CROSSINGS and crossings_per_row <= _MAX_LINE_CROSSINGS)


def _scale_line(foreground: Foreground | None, height: int) -> UInt8[np.ndarray, "height width"]:
    if foreground is None:
        return np.zeros((height, 0), np.uint8)
    stroke_starts, stroke_counts = _find_stroke_starts(foreground.mask)
    is_truncated = bool(foreground.mask[0].any() or foreground.mask[-1].any())
    leveled = level_baseline(foreground, stroke_starts, int(stroke_counts.max()))
    if leveled is not foreground:
        stroke_counts = _find_stroke_starts(leveled.mask)[1]
    pixels, foreground_mask, background, contrast = leveled
    row_projection = foreground_mask.sum(axis=1, dtype=np.int32)
    start, stop = find_main_line(foreground_mask, row_projection)
    top, bottom = (
        start + row for row in _compute_row_window(foreground_mask[start:stop], row_projection[start:stop])
    )
    band = find_x_height_band(stroke_counts, start, stop)
    top, bottom = _limit_row_window(top, bottom, band, row_projection, is_truncated)
    left, right = find_row_extent(foreground_mask[max(top, start) : min(bottom, stop)].T)
    margin = round(_MARGIN_FRACTION * (bottom - top))
    aspect = (right - left + 2 * margin) / (bottom - top)
    if aspect > MAX_ASPECT:
        raise ValueError(
            f"the line's aspect ratio (width / height) is {aspect:.0f}, and the limit is {MAX_ASPECT}"
        )

    left, right = left - margin, right + margin
    crop = pixels[max(top, 0) : bottom, max(left, 0) : right]
    intensity_table = _build_intensity_table(background, contrast)
    intensities = np.frombuffer(crop.tobytes().translate(intensity_table), np.uint8)
    window = np.zeros((bottom - top, right - left), np.uint8)
    window[max(-top, 0) :, max(-left, 0) :][: len(crop), : crop.shape[1]] = intensities.reshape(crop.shape)
    window_image = Image.frombuffer("L", window.shape[::-1], window, "raw", "L", 0, 1)
    reduction_factor = len(window) // _PITCH_ROW_COUNT  # so that pixel noise is not counted as strokes
    downsampled = to_array(window_image.reduce(reduction_factor)) if reduction_factor > 1 else window
    aspect = min(aspect * _compute_stretch_factor(downsampled), MAX_ASPECT)
    return to_array(window_image.resize((math.ceil(aspect * height), height), Image.Resampling.BILINEAR))


def _find_stroke_starts(mask: Mask) -> tuple[Mask, Int[np.ndarray, " height"]]:
    """Returns the leftmost pixel of each run of foreground pixels, and their number in each row."""
    stroke_starts = mask[:, 1:] > mask[:, :-1]
    return stroke_starts, np.add.reduce(stroke_starts, axis=1, dtype=np.int16)


def _limit_row_window(
    top: int, bottom: int, band: XHeightBand, row_projection: Int[np.ndarray, " height"], is_truncated: bool
) -> tuple[int, int]:
    """Shrinks a window that other marks have enlarged to a fixed multiple of the x-height.

    The multiple is larger for a short word, whose few strokes measure the x-height less reliably.
    """
    x_height_count = _X_HEIGHTS_PER_WINDOW + _X_HEIGHT_UNCERTAINTY / max(band.stroke_count, 1e-3)
    height = max(round(x_height_count * band.height), _MIN_WINDOW_HEIGHT)
    if height >= bottom - top:
        return top, bottom
    new_top = min(max(round(band.center - _ASCENT_FRACTION * height), top), bottom - height)
    kept_count, count = (
        row_projection[max(start, 0) : stop].sum()
        for start, stop in ((new_top, new_top + height), (top, bottom))
    )
    if band.stroke_count < _MIN_LINE_STROKES and kept_count < _MIN_KEPT_FRACTION * count:
        return top, bottom  # the band may be a printed caption, or noise
    if not is_truncated and kept_count < _MIN_SINGLE_LINE_FRACTION * count:
        return top, bottom  # dropping a complete second line would lose text without lowering the confidence
    return new_top, new_top + height


def _compute_stretch_factor(window: UInt8[np.ndarray, "height width"]) -> float:
    """Returns the horizontal scale factor that brings the stroke pitch toward `_TARGET_PITCH`.

    Without it, several characters of condensed handwriting would fall into one encoder frame.
    """
    foreground_mask = window > int(FOREGROUND_THRESHOLD * 255)  # a float would convert every pixel
    stroke_counts = _find_stroke_starts(foreground_mask)[1]
    opened = remove_thin_peaks(stroke_counts, len(window))
    stroke_counts = np.where(stroke_counts > 2 * opened.max() + 4, opened, stroke_counts).astype(float)
    column_count = int(np.count_nonzero(np.logical_or.reduce(foreground_mask)))
    strokes_per_row = stroke_counts @ stroke_counts / max(stroke_counts.sum(), 1)  # weighted by stroke count
    factor = _TARGET_PITCH * len(window) * float(strokes_per_row) / max(column_count, 1)
    return min(max(factor, _MIN_STRETCH), _MAX_STRETCH)


@lru_cache(maxsize=4096)
def _build_intensity_table(background: int, contrast: int) -> bytes:
    """Returns the lookup table that maps gray level `background` to 0 and `background - contrast` to 255."""
    return np.clip((background - np.arange(256)) * (255 / contrast), 0, 255).astype(np.uint8).tobytes()


def _compute_row_window(foreground_mask: np.ndarray, row_projection: np.ndarray) -> tuple[int, int]:
    """Returns the half-open range of rows to crop, which may extend beyond the image.

    The window surrounds the core, the rows that contain the central 80% of the foreground pixels. It includes
    ascenders and descenders, and excludes marks far from the core.
    """
    cumulative_counts = list(accumulate(row_projection.tolist()))
    foreground_count = cumulative_counts[-1]
    first_row, core_top, core_bottom, last_row = (
        bisect_left(cumulative_counts, fraction * foreground_count) for fraction in (0.001, 0.1, 0.9, 0.999)
    )
    core_height, center = core_bottom + 1 - core_top, (core_top + core_bottom + 1) / 2
    vertical_crossings = int(np.count_nonzero(foreground_mask[1:] != foreground_mask[:-1])) / 2
    horizontal_crossings = int(np.count_nonzero(foreground_mask[:, 1:] != foreground_mask[:, :-1])) / 2
    if core_height > _MAX_CORE_HEIGHT and (
        vertical_crossings > _MAX_CROSSINGS_PER_COLUMN * np.count_nonzero(foreground_mask.any(axis=0))
    ):
        raise ValueError(
            "expected one word or line, but the image appears to be a whole page; read it with "
            "`ngi-jax read --layout page` or `Recognizer.read_pages`"
        )
    stroke_width = foreground_count / max(
        vertical_crossings + horizontal_crossings, math.sqrt(foreground_count)
    )
    min_half_height = max(
        min(1.15 * core_height, 0.72 * (last_row + 1 - first_row)),
        _STROKES_PER_WINDOW * stroke_width / 2,
        _MIN_WINDOW_HEIGHT / 2,
    )
    ascent, descent = (
        max(min_half_height, min(1.05 * extent, 2.2 * core_height))
        for extent in (center - first_row, last_row + 1 - center)
    )
    return math.floor(center - ascent), math.ceil(center + descent)
