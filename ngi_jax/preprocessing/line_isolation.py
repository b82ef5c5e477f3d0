"""Isolates the main text line of a crop that also contains a caption, a rule or parts of adjacent lines."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

_GAP_FRACTION = 0.1  # maximum projection of a row between two lines, relative to the median nonzero row
# An image with more bands or lines is a page, and must not be reduced to one of its lines.
_MAX_BAND_COUNT, _MAX_LINE_COUNT = 8, 4
_MIN_LINE_ASPECT = 1.8  # in main band heights; a narrower band is an accent or a loop of the main line
_MAX_CAPTION_ASPECT = 10  # width over height
_TRUNCATED_WEIGHT = 0.45  # score factor of a band that touches the top or bottom edge of the crop
_MIN_SCORE_RATIO = 1.15  # of the main band to a caption or truncated band that is removed


class _Band(NamedTuple):
    """A run of consecutive rows whose projection exceeds the gap threshold."""

    top: int
    height: int
    width: int
    foreground_column_count: int
    is_truncated: bool
    is_rule: bool

    @property
    def score(self) -> float:
        """Increases with size, because handwriting is usually taller and wider than its caption."""
        return self.height * float(self.width**0.5) * (_TRUNCATED_WEIGHT if self.is_truncated else 1)

    def is_clutter(self, main_band: "_Band") -> bool:
        """Returns whether the band can be removed.

        A complete second line is not clutter: removing it would drop text without lowering the confidence.
        """
        is_caption = self.top < main_band.top and self.width < _MAX_CAPTION_ASPECT * self.height
        has_lower_score = self.score * _MIN_SCORE_RATIO <= main_band.score
        return (
            self.is_rule
            or 2 * self.height < main_band.height
            or (has_lower_score and (self.is_truncated or is_caption))
        )


def find_main_line(
    foreground_mask: Bool[np.ndarray, "height width"], row_projection: Int[np.ndarray, " height"]
) -> tuple[int, int]:
    """Finds the rows of the main text line. Ambiguous rows are kept.

    Args:
        foreground_mask: binarized image of shape `[height, width]`.
        row_projection: number of foreground pixels in each row, of shape `[height]`.

    Returns:
        The half-open row range `(start, stop)`.
    """
    start, stop = 0, len(row_projection)
    sorted_projection = np.sort(row_projection)
    # The median is used because the maximum may be that of a rule.
    median_projection = sorted_projection[-1 - np.count_nonzero(row_projection) // 2]
    row_flags = b"\0" + (row_projection > _GAP_FRACTION * median_projection).tobytes() + b"\0"
    if not 1 < row_flags.count(b"\0\1") <= _MAX_BAND_COUNT:
        return start, stop
    edges = np.flatnonzero(np.diff(np.frombuffer(row_flags, np.int8))).reshape(-1, 2).tolist()
    bands = [_measure_band(foreground_mask, top, bottom) for top, bottom in edges]
    if (main_band := max(bands, key=lambda band: (not band.is_rule, band.score))).is_rule:
        return start, stop
    min_column_count = _MIN_LINE_ASPECT * main_band.height
    lines = [band for band in bands if band is main_band or band.foreground_column_count >= min_column_count]
    if sum(not band.is_rule for band in lines) > _MAX_LINE_COUNT:
        return start, stop
    text_indices = [index for index, band in enumerate(lines) if not band.is_clutter(main_band)]
    first_index, last_index = text_indices[0], text_indices[-1]
    if first_index > 0:
        start = _find_separator_row(row_projection, lines[first_index - 1], lines[first_index])
    if last_index + 1 < len(lines):
        stop = _find_separator_row(row_projection, lines[last_index], lines[last_index + 1])
    return start, stop


def _measure_band(foreground_mask: np.ndarray, top: int, bottom: int) -> _Band:
    column_projection = foreground_mask[top:bottom].sum(axis=0, dtype=np.int32)
    columns, height = np.flatnonzero(column_projection), bottom - top
    width = int(columns[-1] + 1 - columns[0])
    is_uniform = column_projection.max() <= 1.5 * column_projection.sum() / len(columns) + 1
    is_rule = bool(is_uniform) and width > _MAX_CAPTION_ASPECT * height
    return _Band(top, height, width, len(columns), top == 0 or bottom == len(foreground_mask), is_rule)


def _find_separator_row(row_projection: np.ndarray, upper_band: _Band, lower_band: _Band) -> int:
    """Returns the row of minimum projection between two bands, or the middle one if several are tied."""
    start = upper_band.top + upper_band.height
    gap_projection = row_projection[start : lower_band.top]
    minima = np.flatnonzero(gap_projection == gap_projection.min())
    return start + int(minima[len(minima) // 2])
