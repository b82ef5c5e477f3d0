"""Arranges the lines of a header in cells."""

from collections import defaultdict

import numpy as np
from jaxtyping import Int

from gap_jax import Cell
from register_jax.layout.boxes import Bounds, compute_centers

_MIN_OVERLAP = 0.25  # of a line's width, or twice that of a column's, for the line to span the column


def find_columns(bounds: Bounds, edges: np.ndarray) -> Int[np.ndarray, " line"]:
    """Returns the column that has most of each box. `edges` includes both outer edges."""
    return _compute_overlaps(bounds, edges).argmax(axis=1)


def build_header_cells(bounds: Bounds, edges: np.ndarray) -> dict[Cell, list[int]]:
    """Returns the line indices of each header cell. A heading over several columns adds a first row."""
    if not len(bounds):
        return {}
    overlaps, columns, y = (
        _compute_overlaps(bounds, edges),
        find_columns(bounds, edges),
        compute_centers(bounds)[1],
    )
    min_overlaps = np.minimum.outer(bounds[:, 2] - bounds[:, 0], 2 * np.diff(edges)) * _MIN_OVERLAP
    is_spanned = overlaps >= min_overlaps
    groups: list[range] = []
    for index in np.argsort(-is_spanned.sum(axis=1), kind="stable").tolist():
        spanned = np.flatnonzero(is_spanned[index]).tolist()
        if len(spanned) > 1 and not any(column in group for group in groups for column in spanned):
            groups.append(range(spanned[0], spanned[-1] + 1))

    cells: dict[Cell, list[int]] = defaultdict(list)
    for group in groups:
        is_member = np.isin(columns, group)
        bottom = y[is_member & (is_spanned.sum(axis=1) > 1)].max(initial=-np.inf)
        cells[Cell(0, group.start, 1, len(group))] = np.flatnonzero(is_member & (y <= bottom)).tolist()
        for column in group:
            cells[Cell(1, column)] = np.flatnonzero((columns == column) & (y > bottom)).tolist()
    for column in range(len(edges) - 1):
        if not any(column in group for group in groups):
            cells[Cell(0, column, 1 + bool(groups))] = np.flatnonzero(columns == column).tolist()
    return dict(cells)


def _compute_overlaps(bounds: Bounds, edges: np.ndarray) -> np.ndarray:
    """Returns [line, column] lengths, which are negative where the two are apart."""
    return np.minimum.outer(bounds[:, 2], edges[1:]) - np.maximum.outer(bounds[:, 0], edges[:-1])
