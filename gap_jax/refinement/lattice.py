"""Builds the grid that a table's rules form, if they separate all of its columns."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from gap_jax.boxes import Boxes, compute_union
from gap_jax.imaging.rules import Rules

_MIN_COVERAGE = 0.8  # of a slot's side, for a rule to be there
_MIN_HEIGHT_FRACTION = 0.3  # of the table's height, for a vertical rule to separate columns
_MIN_BLANK_SIZE = 0.9  # in text heights; a narrower band without text is the inside of a double rule
_CORNER_SIZE = 0.25  # in text heights; this much of each end of a side is ignored


class Lattice(NamedTuple):
    """A grid of rules. The first and the last edge on each axis are those of the table.

    Attributes:
        xs: the column edges, in pixels.
        ys: the row edges.
        vertical: one rule for each inner column edge.
        horizontal: one rule for each inner row edge.
        in_table_mask: whether each box is in the grid.
    """

    xs: Float[np.ndarray, " column_edge"]
    ys: Float[np.ndarray, " row_edge"]
    vertical: Rules
    horizontal: Rules
    in_table_mask: Bool[np.ndarray, " box"]


def build_lattice(
    boxes: Boxes, in_table_mask: np.ndarray, vertical: Rules, horizontal: Rules
) -> Lattice | None:
    """Returns the grid around the boxes of `in_table_mask`, or None if it has no inner vertical rule."""
    height, (x, y) = boxes.compute_text_height(), boxes.centres.T
    left, top, right, bottom = compute_union(boxes.bounds[in_table_mask]).tolist()
    vertical = vertical.take(
        vertical.compute_coverage(np.array([top]), np.array([bottom]))[:, 0] >= _MIN_HEIGHT_FRACTION
    )
    inner = vertical.take(
        (vertical.positions > x[in_table_mask].min()) & (vertical.positions < x[in_table_mask].max())
    )
    if not len(inner.positions):
        return None

    # The table extends as far as the inner rules that pass through it.
    run_edges = (
        np.flatnonzero(np.diff(inner.masks.any(axis=0), prepend=False, append=False)).reshape(-1, 2)
        * inner.step
    )
    runs = run_edges[(run_edges[:, 1] > top) & (run_edges[:, 0] < bottom)]
    top, bottom = min(top, runs.min()), max(bottom, runs.max())
    left, right = min(left, vertical.positions[0]), max(right, vertical.positions[-1])
    is_beside_rule = ((y[:, None] > runs[None, :, 0]) & (y[:, None] < runs[None, :, 1])).any(axis=1)
    in_table_mask = in_table_mask | (
        is_beside_rule & (x > left) & (x < right) & _is_enclosed(boxes, horizontal)
    )

    xs = np.array(
        [left, *vertical.positions[(vertical.positions > left) & (vertical.positions < right)], right]
    )
    is_wide = np.diff(xs) > _MIN_BLANK_SIZE * height
    is_drawn = find_drawn_sides(horizontal, xs, height)
    horizontal = horizontal.take(
        is_drawn[:, is_wide].any(axis=1)
        & (horizontal.positions > top - height)
        & (horizontal.positions < bottom + height)
    )
    xs, column_rules = _select_edges(vertical, horizontal, (left, right), x[in_table_mask], height)
    ys, row_rules = _select_edges(horizontal, column_rules, (top, bottom), y[in_table_mask], height)
    return Lattice(xs, ys, column_rules, row_rules, in_table_mask) if len(xs) > 2 else None


def find_drawn_sides(rules: Rules, edges: np.ndarray, text_height: float) -> Bool[np.ndarray, "rule band"]:
    """Returns whether each rule is drawn between each two consecutive `edges`."""
    corner_sizes = np.minimum(_CORNER_SIZE * text_height, np.diff(edges) / 4)
    return rules.compute_coverage(edges[:-1] + corner_sizes, edges[1:] - corner_sizes) >= _MIN_COVERAGE


def _is_enclosed(boxes: Boxes, horizontal: Rules) -> np.ndarray:
    """Returns whether each box has a rule above it and a rule below it."""
    is_spanned = horizontal.compute_coverage(boxes.bounds[:, 0], boxes.bounds[:, 2]) >= _MIN_COVERAGE
    is_above = horizontal.positions[:, None] < boxes.centres[None, :, 1]
    return (is_spanned & is_above).any(axis=0) & (is_spanned & ~is_above).any(axis=0)


def _select_edges(
    rules: Rules, crossing_rules: Rules, extent: tuple[float, float], centers: np.ndarray, text_height: float
) -> tuple[np.ndarray, Rules]:
    """Returns the edges of the bands that have text or are ruled blanks, and the rule between each two."""
    rules = rules.take((rules.positions > extent[0]) & (rules.positions < extent[1]))
    edges = np.array([extent[0], *rules.positions, extent[1]])
    is_crossed = 2 * find_drawn_sides(crossing_rules, edges, text_height).sum(axis=0) > len(
        crossing_rules.positions
    )
    is_ruled_blank = is_crossed & (np.diff(edges) > _MIN_BLANK_SIZE * text_height)
    bands = np.flatnonzero((np.histogram(centers, edges)[0] > 0) | is_ruled_blank).tolist()
    positions = np.array([rules.positions[start:end].mean() for start, end in pairwise(bands)])
    masks = np.array([rules.masks[start:end].any(axis=0) for start, end in pairwise(bands)], bool)
    inner_rules = Rules(positions, masks.reshape(-1, rules.masks.shape[1]), rules.step)
    return np.array([edges[bands[0]], *positions, edges[bands[-1] + 1]]), inner_rules
