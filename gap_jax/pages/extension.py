"""Extends a detected table to the rows and the row labels that the detector left outside."""

import numpy as np

from gap_jax.boxes import Boxes, compute_union, group_text_lines, is_inside
from gap_jax.pages.layout import is_prose, select_words

_MAX_ROW_GAP = 0.8  # in text heights
_MIN_COLUMN_GAP = 1.5
_MIN_LABELED_FRACTION = 0.6  # of the rows


def merge_row_labels(words: Boxes, regions: np.ndarray) -> np.ndarray:
    """Merges each region of a single column into the region to its right, whose row labels it is."""
    regions, is_kept = regions.copy(), np.ones(len(regions), bool)
    for index in np.argsort(regions[:, 0]).tolist():
        _, top, right, bottom = region = regions[index]
        overlaps = np.minimum(regions[:, 3], bottom) - np.maximum(regions[:, 1], top)
        is_beside = (overlaps > (bottom - top) / 2) & (regions[:, 0] > region[0]) & (regions[:, 2] > right)
        if not is_beside.any():
            continue
        inside = words.take(is_inside(words.centres, region))
        lines = group_text_lines(inside, range(len(inside)))
        if 2 * sum(
            _count_column_gaps(inside, line, inside.compute_text_height()) > 0 for line in lines
        ) <= len(lines):
            neighbor = np.where(is_beside, regions[:, 0], np.inf).argmin()
            regions[neighbor], is_kept[index] = compute_union(regions[[index, neighbor]]), False
    return regions[is_kept]


def extend_region(words: Boxes, region: np.ndarray, other_regions: np.ndarray) -> np.ndarray:
    """Returns `region` with the adjacent `words` that belong to its table and are in no other region."""
    for other_region in other_regions:
        words = words.take(~is_inside(words.centres, other_region) | is_inside(words.centres, region))
    is_selected = select_words(words, region)
    if not is_selected.any():
        return region
    inside, outside = words.take(is_selected), words.take(~is_selected)
    region = compute_union(np.vstack([region, inside.bounds, _find_row_labels(inside, outside)]))
    return compute_union(np.vstack([region, _find_adjacent_rows(inside, outside, region)]))


def _find_row_labels(inside: Boxes, outside: Boxes) -> np.ndarray:
    """Returns the bounds of the words to the left, if most rows start with a number and have such a label."""
    left, top, _, bottom = compute_union(inside.bounds)
    x, y = outside.centres.T
    labels = outside.take((x < left) & (y > top) & (y < bottom))
    starts = inside.take([line[0] for line in group_text_lines(inside, range(len(inside)))])
    is_number = np.array([not any(map(str.isalpha, text)) for text in starts.texts])
    offsets = np.abs(starts.centres[:, None, 1] - labels.centres[None, :, 1])
    has_label = (offsets < inside.compute_text_height() / 5).any(axis=1)
    is_missed = (is_number & has_label).mean() >= _MIN_LABELED_FRACTION and not is_prose(
        labels, min_fraction=0.5
    )
    return labels.bounds if is_missed else labels.bounds[:0]


def _find_adjacent_rows(inside: Boxes, outside: Boxes, region: np.ndarray) -> np.ndarray:
    """Returns the bounds of the consecutive lines above and below that have several column gaps."""
    height, (_, top, _, bottom) = inside.compute_text_height(), compute_union(inside.bounds)
    outside = outside.take((outside.bounds[:, 2] > region[0]) & (outside.bounds[:, 0] < region[2]))
    y, rows = outside.centres[:, 1], []
    above, below = (
        group_text_lines(outside, np.flatnonzero(mask).tolist()) for mask in (y < top, y > bottom)
    )
    for lines in (above[::-1], below):
        for line in lines:
            bounds = compute_union(outside.bounds[line])
            is_adjacent = max(top - bounds[3], bounds[1] - bottom) < _MAX_ROW_GAP * height
            if not is_adjacent or _count_column_gaps(outside, line, height) < 2:
                break
            rows.append(bounds)
            top, bottom = min(top, bounds[1]), max(bottom, bounds[3])
    return np.reshape(rows, (-1, 4))


def _count_column_gaps(words: Boxes, line: list[int], text_height: float) -> int:
    gaps = words.bounds[line[1:], 0] - words.bounds[line[:-1], 2]
    return int((gaps > _MIN_COLUMN_GAP * text_height).sum())
