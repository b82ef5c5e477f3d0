"""Finds the column edges of one page, from its rules and from the gaps between the predicted columns."""

from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from register_jax.layout.boxes import Bounds, compute_centers, count_covering_boxes
from register_jax.layout.ridges import LINE_HEIGHT
from register_jax.layout.rules import Rules

_MIN_BLANK_WIDTH = 1.3 * LINE_HEIGHT  # a narrower band without writing is part of a double rule
# Where rules separate the other columns, an unruled one needs more evidence.
_MIN_GAP, _MIN_RULED_GAP = 0.0, 0.8 * LINE_HEIGHT
_MIN_SHARED_ROWS, _MIN_RULED_SHARED_ROWS = 0.1, 0.5  # the fraction of rows that have both columns
_MIN_MARGIN_ROWS = 0.5  # the fraction of rows with writing outside the frame, for that to be a column


def find_unruled_edges(
    bounds: Bounds,
    rows: Int[np.ndarray, " line"],
    columns: Int[np.ndarray, " line"],
    rule_positions: np.ndarray,
) -> Float[np.ndarray, " edge"]:
    """Returns an edge between each two predicted columns that no rule separates, if a gap does.

    Args:
        bounds: the lines below the header.
        rows: their predicted rows.
        columns: their predicted columns.
        rule_positions: the x of each rule.
    """
    x, row_count, edges = compute_centers(bounds)[0], len(set(rows.tolist())), []
    is_ruled = len(x) and np.count_nonzero((rule_positions > x.min()) & (rule_positions < x.max())) > 1
    min_gap, min_rows = (_MIN_RULED_GAP, _MIN_RULED_SHARED_ROWS) if is_ruled else (_MIN_GAP, _MIN_SHARED_ROWS)
    masks = [
        mask for column in np.unique(columns) if (mask := columns == column).sum() >= min_rows * row_count
    ]
    for left, right in pairwise(masks):
        start, stop = np.median(x[left]), np.median(x[right])
        if stop - start < 2 or ((rule_positions > start) & (rule_positions < stop)).any():
            continue
        gap = np.quantile(bounds[right, 0], 0.25) - np.quantile(bounds[left, 2], 0.75)
        if gap > min_gap and (
            not is_ruled or len(np.intersect1d(rows[left], rows[right])) >= min_rows * row_count
        ):
            candidates = np.arange(start, stop)
            counts = count_covering_boxes(bounds, candidates)
            # The right end of the gap varies less from page to page, since most columns are aligned left.
            edges.append(np.quantile(candidates[counts == counts.min()], 0.8, method="nearest"))
    return np.array(edges)


def select_edges(
    rules: Rules, gaps: np.ndarray, bounds: Bounds, rows: np.ndarray, is_header: np.ndarray
) -> Float[np.ndarray, " edge"]:
    """Returns the edges of a table's columns, including the outer two. Margins and gutters are no columns.

    Args:
        rules: the ruled edges.
        gaps: the unruled ones.
        bounds: the lines in the table; at least one.
        rows: their rows.
        is_header: whether each is in the header.
    """
    positions = np.union1d(rules.positions, gaps)
    bands, band_count = np.searchsorted(positions, compute_centers(bounds)[0]), len(positions) + 1
    row_counts = np.array(
        [len(set(rows[(bands == band) & ~is_header].tolist())) for band in range(band_count)]
    )
    has_header = np.bincount(bands[is_header], minlength=band_count) > 0
    is_used = has_header | (row_counts > 0)
    edges = np.array([bounds[:, 0].min() - 1, *positions, bounds[:, 2].max() + 1])
    if len(rules.positions) > len(gaps) + 1:
        is_margin = ~has_header & (row_counts < _MIN_MARGIN_ROWS * row_counts.max())
        # A framed form labels all of its columns, so only a full one is added.
        if has_header.sum() > 2 and not (has_header[0] or has_header[-1]):
            is_margin = ~has_header & (row_counts < 0.9 * row_counts.max())
        left, right = _find_frame(rules)
        is_margin &= (np.append(-np.inf, positions) < left) | (np.append(positions, np.inf) > right)
        is_used &= ~(np.logical_and.accumulate(is_margin) | np.logical_and.accumulate(is_margin[::-1])[::-1])
    used = np.flatnonzero(is_used)
    if has_header.sum() <= 2:  # a blank ruled column keeps its number
        is_used[used[0] : used[-1]] |= np.diff(edges)[used[0] : used[-1]] > _MIN_BLANK_WIDTH
    used = np.flatnonzero(is_used)
    inner = [edges[left + 1 : right + 1].mean() for left, right in pairwise(used)]
    return np.array([edges[used[0]], *inner, edges[used[-1] + 1]])


def _find_frame(rules: Rules) -> tuple[float, float]:
    """Returns the x of the outer rules that start where most do. The edge of the paper starts higher."""
    tops = rules.find_tops()
    positions = rules.positions[(np.abs(tops - np.median(tops)) < LINE_HEIGHT) & (tops > LINE_HEIGHT / 2)]
    return positions.min(initial=np.inf), positions.max(initial=-np.inf)
