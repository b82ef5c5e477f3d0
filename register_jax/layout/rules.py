"""Finds the vertical rules that separate columns, and splits the lines that the detector joined over them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image
from scipy import ndimage

from gap_jax.imaging.filters import open_runs
from ngi_jax import DetectedLine
from ngi_jax.pages.crop import densify_polygon
from register_jax.layout.boxes import Bounds, compute_centers
from register_jax.layout.rectification import Rectification
from register_jax.layout.ridges import LINE_HEIGHT, find_vertical_ridges

_MIN_COVERAGE, _MIN_PROMINENCE = 0.5, 0.3  # fractions of the height of the writing
_MIN_RULE_DISTANCE = 0.6 * LINE_HEIGHT  # closer rules are one double rule
_MIN_OVERHANG = 0.5 * LINE_HEIGHT  # a line that extends less far beyond a rule does not cross it
_MIN_GAP = 0.45 * LINE_HEIGHT  # between the writing of two columns, including the rule
_GAP_REACH = round(0.5 * LINE_HEIGHT)  # the maximum distance from a rule to such a gap
_MAX_OVERFLOW = 4 * LINE_HEIGHT  # a line that extends further on both sides is split even without a gap
_MIN_COLUMN_WIDTH = 1.1 * LINE_HEIGHT  # unless it has a header
_MAX_WRITTEN_OVER_FRACTION, _MAX_CROSSED_FRACTION = 0.4, 0.2  # of the lines beside a rule
_INK_FRACTION = 0.3  # of the contrast of the darkest strokes


class Rules(NamedTuple):
    """Vertical rules, or other boundaries between columns."""

    positions: Float[np.ndarray, " rule"]  # ascending
    masks: Bool[np.ndarray, "rule height"]  # where each is drawn

    def take(self, selection: np.ndarray) -> "Rules":
        return Rules(self.positions[selection], self.masks[selection])

    def find_tops(self) -> Int[np.ndarray, " rule"]:
        """Returns the y at which each rule starts. Short runs, such as the stems of a title, are ignored."""
        return open_runs(self.masks, 4 * LINE_HEIGHT, axis=1).argmax(axis=1)

    def is_drawn(self, bounds: Bounds) -> Bool[np.ndarray, "rule line"]:
        """Returns whether each rule is drawn at the height of each box."""
        return self.masks[:, compute_centers(bounds)[1].astype(int).clip(0, self.masks.shape[1] - 1)]

    def find_crossings(
        self, bounds: Bounds, min_overhang: float = _MIN_OVERHANG
    ) -> Bool[np.ndarray, "rule line"]:
        positions = self.positions[:, None]
        overhangs = np.minimum(positions - bounds[None, :, 0], bounds[None, :, 2] - positions)
        return (overhangs > min_overhang) & self.is_drawn(bounds)

    def count_nearby_lines(self, bounds: Bounds) -> Int[np.ndarray, " rule"]:
        """The result is at least 3, so that one line is no large fraction of it."""
        return np.maximum(self.find_crossings(bounds, -LINE_HEIGHT).sum(axis=1), 3)


def find_column_rules(image: Image.Image, bounds: Bounds) -> tuple[Rules, Bool[np.ndarray, "height width"]]:
    """Returns the rules that separate columns, and the mask of the writing without any vertical rule."""
    ridges = find_vertical_ridges(image)
    top, bottom = np.quantile(bounds[:, 1], 0.05), np.quantile(bounds[:, 3], 0.95)
    coverage = ridges[max(int(top), 0) : int(bottom) + 1].mean(axis=0)
    # Dense writing also has ridges, but in wide areas.
    prominence = coverage - ndimage.median_filter(coverage, 3 * LINE_HEIGHT)
    columns = np.flatnonzero((coverage > _MIN_COVERAGE) & (prominence > _MIN_PROMINENCE))
    groups = (
        np.split(columns, np.flatnonzero(np.diff(columns) > _MIN_RULE_DISTANCE) + 1) if len(columns) else []
    )
    masks = np.array([ridges[:, group].any(axis=1) for group in groups], bool).reshape(-1, len(ridges))
    rules = Rules(np.array([group.mean() + 0.5 for group in groups]), ~open_runs(~masks, LINE_HEIGHT, axis=1))

    ink = _find_ink(np.asarray(image), bounds)
    ink[:, columns] &= ~ridges[:, columns]
    return rules.take(_is_separator(rules, bounds, ink)), ink


def drop_subdivisions(rules: Rules, bounds: Bounds, is_header: Bool[np.ndarray, " line"]) -> Rules:
    """Drops the rules within a column, such as one between francs and cents.

    Such a rule starts below the header, or it has no header line on one side and some lines cross it.
    """
    header, body = bounds[is_header], bounds[~is_header]
    is_kept = rules.is_drawn(header).any(axis=1)
    if 2 * is_kept.sum() <= len(is_kept):
        return rules
    rules = rules.take(is_kept)
    first_bands, last_bands = (
        np.searchsorted(rules.positions, header[:, [0, 2]] @ weights) for weights in ([0.8, 0.2], [0.2, 0.8])
    )
    has_header = np.bincount(first_bands[first_bands == last_bands], minlength=len(rules.positions) + 1) > 0
    is_crossed = rules.find_crossings(body).sum(axis=1) > _MAX_CROSSED_FRACTION * rules.count_nearby_lines(
        body
    )
    is_narrow = np.diff(rules.positions, prepend=-np.inf) < _MIN_COLUMN_WIDTH
    is_inner = (rules.positions > header[:, 0].min()) & (rules.positions < header[:, 2].max())
    is_unlabeled = is_inner & (
        (is_crossed & ~(has_header[:-1] & has_header[1:])) | (is_narrow & ~has_header[:-1])
    )
    return rules.take(~is_unlabeled)


def split_lines(
    lines: Sequence[DetectedLine], bounds: Bounds, rules: Rules, ink: np.ndarray, rectification: Rectification
) -> list[list[DetectedLine]]:
    """Returns the parts of each line. A word that runs over a rule is not cut."""
    parts = []
    for line, box, is_crossed in zip(lines, bounds, rules.find_crossings(bounds).T, strict=True):
        cuts = []
        for position in rules.positions[is_crossed].tolist():
            if (gap_center := _find_gap(ink, box, position)) is not None:
                cuts.append(gap_center)
            elif min(position - box[0], box[2] - position) > _MAX_OVERFLOW:
                cuts.append(position)
        edges = [box[0], *sorted({cut for cut in cuts if box[0] + 2 < cut < box[2] - 2}), box[2]]
        ink_columns = np.flatnonzero(_get_band(ink, box).any(axis=0))
        extents = [
            (max(left, columns[0] - 2.0), min(right, columns[-1] + 3.0))
            for left, right in pairwise(edges)
            if len(columns := ink_columns[(ink_columns > left) & (ink_columns < right)]) > 1
        ]
        is_split = len(edges) > 2 and extents
        parts.append([_clip_line(line, *extent, rectification) for extent in extents] if is_split else [line])
    return parts


def _find_ink(pixels: np.ndarray, bounds: Bounds) -> Bool[np.ndarray, "height width"]:
    darkness = ~pixels
    # An opening along the rows also removes the horizontal rules.
    contrast = darkness - open_runs(darkness, LINE_HEIGHT, axis=1)
    boxes = bounds.astype(int).clip(0).tolist()
    level = np.median([contrast[y0:y1, x0:x1].max(initial=0) for x0, y0, x1, y1 in boxes])
    return contrast > _INK_FRACTION * level


def _is_separator(rules: Rules, bounds: Bounds, ink: np.ndarray) -> Bool[np.ndarray, " rule"]:
    """Rejects the rules that the writing ignores, such as those of squared paper."""
    written_over_counts = np.array(
        [
            sum(_find_gap(ink, box, position) is None for box in bounds[is_crossed])
            for position, is_crossed in zip(
                rules.positions.tolist(), rules.find_crossings(bounds), strict=True
            )
        ]
    )
    return written_over_counts <= _MAX_WRITTEN_OVER_FRACTION * rules.count_nearby_lines(bounds)


def _get_band(ink: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Returns the rows of a line's lowercase letters."""
    return ink[max(int(box[1] + 0.1 * LINE_HEIGHT), 0) : max(int(box[3] - 0.15 * LINE_HEIGHT), 0)]


def _find_gap(ink: np.ndarray, box: np.ndarray, position: float) -> float | None:
    """Returns the point nearest to `position` in the widest gap of a line's writing there, if any."""
    columns = np.concatenate([[-1], np.flatnonzero(_get_band(ink, box).any(axis=0)), [ink.shape[1]]])
    starts, stops = columns[:-1] + 1, columns[1:]
    widths = (stops - starts) * ((starts < position + _GAP_REACH) & (stops > position - _GAP_REACH))
    index = widths.argmax()
    return (
        float(np.clip(position, starts[index] + 1, stops[index] - 1)) if widths[index] >= _MIN_GAP else None
    )


def _clip_line(line: DetectedLine, left: float, right: float, rectification: Rectification) -> DetectedLine:
    outline = rectification.rectify_points(densify_polygon(line.polygon))
    baseline = rectification.rectify_points(line.baseline)
    baseline = baseline[baseline[:, 0].argsort()]
    x = np.linspace(left, right, 2 + int((right - left) / LINE_HEIGHT))
    is_above = outline[:, 1] < np.interp(outline[:, 0], *baseline.T)
    top, middle, bottom = (
        np.column_stack([x, np.interp(x, *points[points[:, 0].argsort()].T)])
        for points in (
            outline[is_above] if is_above.any() else baseline,
            baseline,
            baseline if is_above.all() else outline[~is_above],
        )
    )
    polygon = np.concatenate([top, bottom[::-1]])
    return DetectedLine(rectification.restore_points(middle), rectification.restore_points(polygon))
