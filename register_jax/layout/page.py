"""Finds the tables of one page: their rows from the grid model, and their columns from it and the rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from ngi_jax import DetectedLine
from register_jax.layout.boxes import Bounds, compute_bounds, compute_centers
from register_jax.layout.columns import find_unruled_edges, select_edges
from register_jax.layout.double_page import DoublePageMode, find_fold
from register_jax.layout.rectification import Rectification, rectify_page
from register_jax.layout.rows import StructurePredictor, assign_lines, merge_level_rows, recover_lines
from register_jax.layout.rules import Rules, drop_subdivisions, find_column_rules, split_lines


class TableLayout(NamedTuple):
    """The lines of one table. Its columns become final when they are aligned with those of other pages.

    Attributes:
        line_indices: the position of each line among those of the page.
        rows: numbered from 0 below the header, and -1 in it.
        edges: the x of the column edges, including the outer two.
    """

    rectification: Rectification
    line_indices: Int[np.ndarray, " line"]
    bounds: Bounds
    rows: Int[np.ndarray, " line"]
    confidences: Float[np.ndarray, " line"]
    edges: Float[np.ndarray, " edge"]


class _Region(NamedTuple):
    """A page or one half of it, rectified."""

    lines: Sequence[DetectedLine]
    image: Image.Image
    rectification: Rectification
    bounds: Bounds
    rules: Rules
    ink: np.ndarray


def analyze_page(
    image: Image.Image,
    lines: Sequence[DetectedLine],
    predict: StructurePredictor,
    double_pages: DoublePageMode,
    can_split: bool,
) -> tuple[list[DetectedLine], list[TableLayout]]:
    """Finds the tables of a page.

    Args:
        image: the page in mode L.
        lines: its lines.
        predict: runs the grid model.
        double_pages: whether the page has a table on each half.
        can_split: whether a line that extends over several columns may be split.

    Returns:
        The lines, which are `lines` unless one was split, and the tables from left to right.

    Raises:
        ValueError: from `predict`.
    """
    if len(lines) < 2:
        return list(lines), []
    whole = _create_region(image, lines)
    groups, regions = [np.arange(len(lines))], [whole]
    if (fold := find_fold(whole.bounds, whole.rules, double_pages)) is not None:
        is_left = compute_centers(whole.bounds)[0] < fold
        groups = [np.flatnonzero(mask) for mask in (is_left, ~is_left) if mask.any()]
        regions = [_create_region(image, [lines[index] for index in group]) for group in groups]

    page_lines, tables = list(lines), []
    for group, region in zip(groups, regions, strict=True):
        parts, parents, table = _analyze_region(region, predict, can_split)
        # A line's first part takes its index, and the others are appended.
        indices, is_extra = group[parents], np.diff(parents, prepend=-1) == 0
        indices[is_extra] = len(page_lines) + np.arange(is_extra.sum())
        page_lines += [parts[0]] * int(is_extra.sum())
        for index, part in zip(indices.tolist(), parts, strict=True):
            page_lines[index] = part
        if table:
            tables.append(table._replace(line_indices=indices[table.line_indices]))
    return page_lines, tables


def _create_region(image: Image.Image, lines: Sequence[DetectedLine]) -> _Region:
    rectified, rectification = rectify_page(image, lines)
    bounds = compute_bounds(lines, rectification)
    return _Region(lines, rectified, rectification, bounds, *find_column_rules(rectified, bounds))


def _analyze_region(
    region: _Region, predict: StructurePredictor, can_split: bool
) -> tuple[Sequence[DetectedLine], Int[np.ndarray, " part"], TableLayout | None]:
    """Returns the parts of the lines, the line that each comes from, and the table that they form."""
    assignment, parents = (
        assign_lines(region.image, region.bounds, region.rules, predict),
        np.arange(len(region.lines)),
    )
    rules = drop_subdivisions(region.rules, region.bounds, assignment.is_header)
    if can_split:
        region, parents = _split_region(region, rules)
        if len(parents) > len(assignment.rows):
            assignment = assign_lines(region.image, region.bounds, region.rules, predict)

    is_body = ~np.isnan(assignment.rows) & ~assignment.is_header
    gaps = find_unruled_edges(region.bounds[is_body], *assignment.take(is_body)[:2], rules.positions)
    if can_split and len(gaps) and is_body.any():
        y = np.arange(region.image.height)
        mask = (y >= region.bounds[is_body, 1].min() - 1) & (y <= region.bounds[is_body, 3].max() + 1)
        region, gap_parents = _split_region(region, Rules(gaps, np.tile(mask, (len(gaps), 1))))
        assignment, parents = assignment.take(gap_parents), parents[gap_parents]

    assignment = merge_level_rows(recover_lines(assignment, region.bounds, rules), region.bounds)
    indices = np.flatnonzero(~np.isnan(assignment.rows))
    bounds, (rows, _, is_header, confidences) = region.bounds[indices], assignment.take(indices)
    edges = select_edges(rules, gaps, bounds, rows, is_header)
    x = compute_centers(bounds)[0]
    is_inside = (x > edges[0]) & (x < edges[-1])
    rows = np.where(is_header, -1, np.searchsorted(np.unique(rows[is_inside & ~is_header]), rows))
    slots = set(zip(rows[is_inside].tolist(), np.searchsorted(edges, x[is_inside]).tolist(), strict=True))
    header_count, *body_counts = np.bincount([row + 1 for row, _ in slots], minlength=1).tolist()
    full_row_count = sum(count > 1 for count in body_counts)
    is_ruled_form = len(rules.positions) > 1 and (full_row_count or header_count > 3)
    if full_row_count < 2 and not is_ruled_form:
        return region.lines, parents, None
    values = (values[is_inside] for values in (indices, bounds, rows, confidences))
    return region.lines, parents, TableLayout(region.rectification, *values, edges)  # type: ignore[call-arg]


def _split_region(region: _Region, rules: Rules) -> tuple[_Region, Int[np.ndarray, " part"]]:
    parts = split_lines(region.lines, region.bounds, rules, region.ink, region.rectification)
    lines = [line for line_parts in parts for line in line_parts]
    parents = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    return region._replace(lines=lines, bounds=compute_bounds(lines, region.rectification)), parents
