"""Decides whether an open book shows one table across its fold, or the same form on each half."""

from typing import Literal

import numpy as np
from scipy import ndimage

from register_jax.layout.boxes import Bounds, compute_centers, count_covering_boxes
from register_jax.layout.ridges import LINE_HEIGHT
from register_jax.layout.rules import Rules

type DoublePageMode = Literal["auto", "join", "split"]
DOUBLE_PAGE_MODES = ("auto", "join", "split")

_FOLD_RANGE = 0.4, 0.6  # of the width of the writing
_MIN_CORRELATION = 0.7  # of the two halves' columns
_MIN_CORRELATION_LEAD = 0.15  # over that at any shorter shift, which columns of equal width would match too
_MIN_GUTTER, _MIN_UNRULED_GUTTER = 0.5 * LINE_HEIGHT, 3 * LINE_HEIGHT
_MIN_ALIGNED_FRACTION = 0.85  # of each half's lines, that are level with a line of the other half
_MIN_HALF_WIDTH = 14 * LINE_HEIGHT


def find_fold(bounds: Bounds, rules: Rules, mode: DoublePageMode) -> float | None:
    """Returns the x between two tables, or None if the page has one."""
    if mode == "join":
        return None
    left, right = int(bounds[:, 0].min()), int(np.ceil(bounds[:, 2].max()))
    x = np.arange(left, right) + 0.5
    coverage = count_covering_boxes(bounds, x)
    start, stop = (round(fraction * len(x)) for fraction in _FOLD_RANGE)
    is_gap = coverage <= coverage[start : stop + 1].min() + 0.05 * coverage.max()
    labels, _ = ndimage.label(is_gap)
    gutter = x[labels == np.bincount(labels[start : stop + 1], is_gap[start : stop + 1]).argmax()]
    fold = float(gutter.mean())
    if mode == "split":
        return fold
    centers, y = compute_centers(bounds)
    is_left = centers < fold
    if len(gutter) < _MIN_GUTTER or min(fold - left, right - fold) < _MIN_HALF_WIDTH:
        return None
    if min(is_left.sum(), (~is_left).sum()) < 0.1 * len(bounds):
        return None
    # One table may repeat its columns, as for a groom and a bride. It has one frame, and level rows.
    is_level = np.abs(y[is_left, None] - y[None, ~is_left]) < 0.3 * LINE_HEIGHT
    is_aligned = min(is_level.any(axis=axis).mean() for axis in range(2)) > _MIN_ALIGNED_FRACTION
    rule_count = np.count_nonzero(np.abs(rules.positions - fold) < len(gutter) / 2 + LINE_HEIGHT / 2)
    if is_aligned and (rule_count == 1 or (not rule_count and len(gutter) < _MIN_UNRULED_GUTTER)):
        return None
    return fold if _is_repeated(_compute_profiles(bounds, rules, x), fold - left) else None


def _compute_profiles(bounds: Bounds, rules: Rules, x: np.ndarray) -> np.ndarray:
    """Returns the density along `x` of line starts and, if there are rules, that of rules."""
    features = [bounds[:, 0], *[rules.positions] * (len(rules.positions) > 3)]
    counts = np.array([np.histogram(values, len(x), (x[0], x[-1]))[0] for values in features], float)
    return ndimage.gaussian_filter1d(counts, 0.7 * LINE_HEIGHT, axis=1, mode="constant")


def _is_repeated(profiles: np.ndarray, half_width: float) -> bool:
    """Compares the left half with the profiles at each shift. The right half may be narrower or wider."""
    width = round(half_width)
    padded = np.pad(profiles, ((0, 0), (0, 2 * width)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, width, axis=1)[:, : round(1.3 * width) : 2]
    windows = windows - windows.mean(axis=2, keepdims=True)
    windows /= np.linalg.norm(windows, axis=2, keepdims=True) + 1e-9
    correlations = np.einsum("fw,fsw->s", windows[:, 0], windows) / len(profiles)
    best = correlations[round(0.4 * width) :].max()
    shorter = correlations[LINE_HEIGHT : round(0.35 * width)].max()
    return bool(best > _MIN_CORRELATION and best > shorter + _MIN_CORRELATION_LEAD)
