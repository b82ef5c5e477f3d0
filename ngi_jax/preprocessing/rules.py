"""Finds the frame or the vertical rules around writing, which would set its scale or be read as strokes.

A horizontal rule alone is left to the network, which is trained on such rules: erasing one cuts the letters
on it.
"""

import numpy as np

from ngi_jax.preprocessing.arrays import Mask, find_row_extent, reduce_windows

_MAX_SLOPE, _MAX_SLOPE_COUNT = 0.05, 41
_MIN_ELONGATION = 10  # a rule's length over its thickness
_SPAN = 0.8  # the fraction of the foreground's extent that a rule spans
_LONG = 5  # a horizontal rule of this many foreground heights need not span the foreground
_MAX_WRITING_HEIGHT = 0.85  # of a vertical rule's length; a stem such as that of an "l" is no taller


def find_frame(foreground: Mask) -> Mask | None:
    """Returns the pixels of the rules to erase, or None if the crop has no vertical rule.

    Args:
        foreground: the crop's dark pixels; at least one.
    """
    (top, bottom), (left, right) = find_row_extent(foreground), find_row_extent(foreground.T)
    height = bottom - top
    if not _may_have_vertical_rule(foreground[:, left:right], height):
        return None
    vertical = _find_lines(foreground.T, round(_SPAN * height)).T
    if not vertical.any():
        return None
    horizontal = _find_lines(foreground, round(min(_SPAN * (right - left), _LONG * height)))
    is_box = min(_count_lines(horizontal), _count_lines(vertical.T)) > 1

    writing = foreground & ~horizontal & ~vertical
    writing &= (writing.sum(axis=1) > 2)[:, None] & (writing.sum(axis=0) > 1)[None]  # without specks
    if not writing.any():
        return horizontal | vertical if is_box else None  # an empty cell, or a letter such as "L"
    (top, bottom), (left, right) = find_row_extent(writing), find_row_extent(writing.T)
    rule_top, rule_bottom = find_row_extent(vertical)
    is_taller = bottom - top <= _MAX_WRITING_HEIGHT * (rule_bottom - rule_top)
    spans_crop = rule_top == 0 and rule_bottom == len(foreground)
    is_underlined = horizontal[:, left:right].any(axis=0).all()
    if not (is_box or (is_taller and (spans_crop or is_underlined))):
        return None
    horizontal[top:bottom, left:right] = False
    return horizontal | (vertical & ~_find_crossings(vertical, writing))


def _may_have_vertical_rule(foreground: Mask, height: int) -> bool:
    """A quick test: a side of the foreground is almost solid, or a column spans the crop."""
    margin = height // 16 + 2
    sides = foreground[:, :margin], foreground[:, -margin:]
    if any(np.count_nonzero(np.logical_or.reduce(side, axis=1)) >= 0.9 * height for side in sides):
        return True
    return height == len(foreground) and bool(foreground[:: max(1, (height - 1) // 4)].all(axis=0).any())


def _find_lines(foreground: Mask, length: int) -> Mask:
    """Returns the thin, straight, nearly horizontal runs of at least `length` pixels, with their fringe."""
    height, width = foreground.shape
    if length < _MIN_ELONGATION:
        return np.zeros_like(foreground)
    step_count = min(int(_MAX_SLOPE * length / 1.5), _MAX_SLOPE_COUNT // 2)
    slopes = sorted(np.linspace(-_MAX_SLOPE, _MAX_SLOPE, 2 * step_count + 1) if step_count else [0], key=abs)
    margin = int(_MAX_SLOPE * width) + 2
    offsets = margin + np.rint(np.outer(slopes, np.arange(width))).astype(np.intp)
    ys, xs = np.nonzero(foreground)
    projections = [np.bincount(ys + row[xs]).astype(float) for row in offsets]
    best = int(np.argmax([np.sum(counts**4) for counts in projections]))
    if projections[best].max() < 0.7 * length:
        return np.zeros_like(foreground)

    shear = np.arange(height)[:, None] + offsets[best][None], np.arange(width)[None]
    level = np.zeros((height + 2 * margin, width), bool)
    level[shear] = foreground
    if slopes[best]:  # rounding moves a sloping line by a pixel
        level[1:] |= level[:-1].copy()
    lines = _open(level, 1, length)
    lines &= ~_open(lines, length // _MIN_ELONGATION + 2, 1)
    return reduce_windows(np.maximum, np.pad(lines, ((1, 1), (0, 0))), 3, 1)[shear]


def _open(mask: Mask, height: int, width: int) -> Mask:
    """Keeps the pixels that lie in a solid `height` x `width` rectangle."""
    padded = np.pad(mask, ((height - 1, height - 1), (width - 1, width - 1)))
    return reduce_windows(np.maximum, reduce_windows(np.minimum, padded, height, width), height, width)


def _find_crossings(vertical: Mask, writing: Mask) -> Mask:
    """The pixels with writing close by on both sides."""
    reach = int(vertical.sum(axis=1).max()) // max(_count_lines(vertical.T), 1) + 1
    nearby = reduce_windows(np.maximum, np.pad(writing, ((1, 1), (reach, reach))), 3, reach)
    return nearby[:, : writing.shape[1]] & nearby[:, -writing.shape[1] :]


def _count_lines(horizontal: Mask) -> int:
    return int(np.count_nonzero(np.diff(horizontal.any(axis=1), prepend=0) > 0))
