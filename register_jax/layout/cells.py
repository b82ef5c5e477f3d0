"""Builds the cells of a table from its rows and its final column edges."""

from collections import defaultdict

import numpy as np

from gap_jax import Cell, Table
from gap_jax.boxes import group_text_lines
from register_jax.grid import Grid
from register_jax.layout.boxes import to_boxes
from register_jax.layout.header import build_header_cells, find_columns
from register_jax.layout.page import TableLayout


def build_grid(layout: TableLayout, edges: np.ndarray) -> Grid:
    """Returns the table with the columns of `edges`. Each line is in the column that has most of it."""
    layout = _drop_margins(layout, edges)
    bounds, header_indices = layout.bounds, np.flatnonzero(layout.rows < 0)
    header = build_header_cells(bounds[header_indices], edges)
    header_rows = max((cell.row + 1 for cell in header), default=0)
    members = defaultdict(list, {cell: header_indices[indices].tolist() for cell, indices in header.items()})
    for index, (row, column) in enumerate(
        zip(layout.rows.tolist(), find_columns(bounds, edges).tolist(), strict=True)
    ):
        if row >= 0:
            members[Cell(header_rows + row, column)].append(index)
    if layout.rows.max() >= 0:  # so that padding adds a blank last column
        members.setdefault(Cell(header_rows, len(edges) - 2), [])
    table = Table.padded(members, header_rows)

    boxes, ys = to_boxes(bounds), _compute_row_edges(table, members, bounds)
    polygons, cell_lines = [], []
    for cell in table.cells:
        left, right = edges[[cell.column, cell.column + cell.column_span]]
        top, bottom = ys[[cell.row, cell.row + cell.row_span]]
        corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        polygons.append(layout.rectification.restore_points(corners))
        order = [index for line in group_text_lines(boxes, members[cell]) for index in line]
        cell_lines.append(layout.line_indices[order].tolist())
    confidences = [layout.confidences[members[cell]].min(initial=1) for cell in table.cells]
    return Grid(table, polygons, cell_lines, np.array(confidences))


def _drop_margins(layout: TableLayout, edges: np.ndarray) -> TableLayout:
    """Removes the lines beside the table, which formed a column on this page but not on the others."""
    is_inside = (layout.bounds[:, 2] > edges[0]) & (layout.bounds[:, 0] < edges[-1])
    if not is_inside.any():
        return layout
    rows = layout.rows[is_inside]
    return layout._replace(
        line_indices=layout.line_indices[is_inside],
        bounds=layout.bounds[is_inside],
        rows=np.where(rows < 0, -1, np.unique(rows[rows >= 0]).searchsorted(rows)),
        confidences=layout.confidences[is_inside],
    )


def _compute_row_edges(table: Table, members: dict[Cell, list[int]], bounds: np.ndarray) -> np.ndarray:
    """Returns the y midway between each two rows' writing, and that of the table's top and bottom."""
    tops, bottoms = np.full(table.rows, np.inf), np.full(table.rows, -np.inf)
    for cell, indices in members.items():
        if indices and cell.row_span == 1:
            tops[cell.row] = min(tops[cell.row], bounds[indices, 1].min())
            bottoms[cell.row] = max(bottoms[cell.row], bounds[indices, 3].max())
    top, bottom = bounds[:, 1].min(), bounds[:, 3].max()
    tops, bottoms = (
        np.minimum.accumulate(tops[::-1])[::-1].clip(top, bottom),
        np.maximum.accumulate(bottoms).clip(top),
    )
    margin = np.median(bounds[:, 3] - bounds[:, 1]) / 3
    return np.maximum.accumulate([top - margin, *(bottoms[:-1] + tops[1:]) / 2, bottom + margin])
