"""Estimates where each word of a line is, from the gaps in the writing and the lengths of the words."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from PIL import Image

from ngi_jax.pages.crop import compute_line_axes, densify_polygon
from ngi_jax.pages.layout import Points
from ngi_jax.preprocessing.foreground import extract_foreground

# Whether each column of a rectified line has writing, over the whole length of the line's polygon.
type InkProfile = Bool[np.ndarray, " column"]

_PROFILE_HEIGHT = 32  # pixels; a line is downsampled by the largest integer factor that keeps this
_CORE_QUANTILES = 0.12, 0.88  # slanted ascenders and descenders outside these rows would bridge the gaps
_WIDTH_VARIANCE = 0.2  # of a word's width, in squared characters per character
_GAP_WEIGHT, _MAX_GAP = 6.0, 1.5  # the cost reduction per character width of a gap, up to this width
_SPACE_WIDTH = 1.2  # in characters
_MAX_CUT_COUNT = 256
_CHARACTER_WIDTHS = dict.fromkeys(".,;:!'’`|", 0.35) | dict.fromkeys("iljtI1()-", 0.7)
_CHARACTER_WIDTHS |= dict.fromkeys("mw", 1.5)


class WordPosition(NamedTuple):
    """Attributes:
    polygon: the corners, clockwise from the top left of the upright word, of shape `[4, 2]`.
    baseline: the start and the end, of shape `[2, 2]`.
    """

    polygon: Points
    baseline: Points


def compute_ink_profile(line_image: Image.Image) -> InkProfile | None:
    """Returns None if the result of `crop_line` is blank."""
    foreground = extract_foreground(line_image.reduce(max(1, line_image.height // _PROFILE_HEIGHT)))
    if foreground is None:
        return None
    mask = foreground.mask
    # Stroke starts are counted, so that an underline has no weight.
    weights = np.count_nonzero(mask[:, 1:] > mask[:, :-1], axis=1).cumsum()
    top, bottom = np.searchsorted(weights, np.multiply(_CORE_QUANTILES, weights[-1]))
    core = mask[top : bottom + 1]
    profile = core[core.mean(axis=1) < 0.8].any(axis=0)
    return profile if profile.any() else None


def locate_words(
    words: Sequence[str], polygon: Points, baseline: Points, rotation: float, profile: InkProfile | None
) -> tuple[WordPosition, ...]:
    """Returns a position for each of `words`, in the coordinates of the line's `polygon` and `baseline`."""
    if not words:
        return ()
    axes = compute_line_axes(polygon, baseline, rotation)
    x, y = (densify_polygon(polygon) @ axes.T).T
    if len(baseline):
        knots = baseline @ axes.T
        knot_x, knot_y = knots[knots[:, 0].argsort()].T
    else:
        knot_x, knot_y = x[:1], [0.25 * y.min() + 0.75 * y.max()]
    positions = []
    for left, right in x.min() + np.ptp(x) * _split_profile(words, profile):
        nearby_y = y[(x >= left) & (x <= right)]
        top, bottom = (nearby_y.min(), nearby_y.max()) if len(nearby_y) > 3 else (y.min(), y.max())
        corners = [[left, top], [right, top], [right, bottom], [left, bottom]]
        ends = np.column_stack([[left, right], np.interp([left, right], knot_x, knot_y)])
        positions.append(WordPosition(corners @ axes, ends @ axes))
    return tuple(positions)


def _split_profile(words: Sequence[str], profile: InkProfile | None) -> np.ndarray:
    """Returns the start and end of each word as fractions of the line's length, of shape `[word, 2]`."""
    lengths = np.array([sum(map(_get_character_width, word)) for word in words])
    min_column_count = 8 * len(words)
    if profile is None or np.count_nonzero(profile) < min_column_count // 2:
        ends = (lengths + _SPACE_WIDTH).cumsum() - _SPACE_WIDTH
        return np.column_stack([ends - lengths, ends]) / ends[-1]

    # A cut is a gap, or has no width: words may touch.
    runs = np.flatnonzero(np.diff(profile, prepend=False, append=False)).reshape(-1, 2)
    start, end = runs[0, 0], runs[-1, 1]
    gaps = np.column_stack([runs[:-1, 1], runs[1:, 0]])
    gaps = gaps[np.argsort(gaps[:, 0] - gaps[:, 1], kind="stable")[:_MAX_CUT_COUNT]]
    columns = np.flatnonzero(profile)
    touching = np.unique(columns[np.linspace(1, len(columns) - 1, min_column_count).astype(int)])
    cuts = np.concatenate([[[start, start]], gaps, np.column_stack([touching, touching]), [[end, end]]])
    cuts = cuts[np.lexsort(cuts.T[::-1])]

    widest_gaps = np.diff(gaps[: len(words) - 1]).sum()
    character_width = (end - start - widest_gaps) / lengths.sum()
    widths = (cuts[None, :, 0] - cuts[:, None, 1]) / character_width  # [previous cut, next cut]
    gains = _GAP_WEIGHT * np.minimum((cuts[:, 1] - cuts[:, 0]) / character_width, _MAX_GAP)
    costs, predecessors = np.where(np.arange(len(cuts)) == 0, 0, np.inf), []
    for length in lengths:
        word_costs = np.where(widths > 0, (widths - length) ** 2 / (2 * _WIDTH_VARIANCE * length), np.inf)
        totals = costs[:, None] + word_costs
        predecessors.append(totals.argmin(axis=0))
        costs = totals.min(axis=0) - gains
    path = [len(cuts) - 1]
    for indices in reversed(predecessors):
        path.append(indices[path[-1]])
    return np.array([(cuts[left, 1], cuts[right, 0]) for left, right in pairwise(path[::-1])]) / len(profile)


def _get_character_width(character: str) -> float:
    return _CHARACTER_WIDTHS.get(character, 1.6 if character.isupper() else 1.0)
