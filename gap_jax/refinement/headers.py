"""Separates a heading over several columns from the column header that the network fused it with."""

import numpy as np

from gap_jax.boxes import Boxes, compute_union, group_boxes_by_cell, group_text_lines
from gap_jax.structure import TableStructure
from gap_jax.table import Cell, Table

_ALIGNMENT_TOLERANCE = 0.7  # in text heights
_MAX_CENTER_ERROR = 0.12  # of the width of the spanned columns
_CORRECTED_CONFIDENCE = 0.9


def split_fused_header(structure: TableStructure, boxes: Boxes) -> TableStructure:
    """Adds a first row if a header cell's first line is centered over several columns instead of its own."""
    table = structure.table
    if not 0 < table.header_rows < table.rows:
        return structure
    members = group_boxes_by_cell(structure.cell_indices, len(table.cells))
    headings: list[tuple[Cell, list[int]]] = []
    for column, cell_index in enumerate(table.grid[0].tolist()):
        lines = group_text_lines(boxes, members[cell_index])
        is_free = not headings or column >= headings[-1][0].column + headings[-1][0].column_span
        if is_free and len(lines) > 1 and table.cells[cell_index].column_span == 1:
            span = _find_spanned_columns(table, boxes, members, column, lines)
            if span and (not headings or span.start >= headings[-1][0].column + headings[-1][0].column_span):
                headings.append((Cell(0, span.start, 1, len(span)), lines[0]))
    if not headings:
        return structure

    spanned_columns = {column for cell, _ in headings for column in range(table.columns)[cell.slots[1]]}
    cells = [
        cell._replace(row=cell.row + 1)
        if cell.row or cell.column in spanned_columns
        else cell._replace(row_span=cell.row_span + 1)
        for cell in table.cells
    ]
    result = Table((*cells, *(cell for cell, _ in headings)), table.header_rows + 1)
    new_indices = np.array([*(result.grid[cell.row, cell.column] for cell in cells), -1], np.int32)
    cell_indices, cell_confidence = (
        new_indices[structure.cell_indices],
        np.full(len(result.cells), _CORRECTED_CONFIDENCE),
    )
    cell_confidence[new_indices[:-1]] = structure.cell_confidence
    for cell, line in headings:
        cell_indices[line] = result.grid[0, cell.column]
    return TableStructure(result, cell_indices, structure.box_confidence, cell_confidence)


def _find_spanned_columns(
    table: Table, boxes: Boxes, members: list[list[int]], column: int, lines: list[list[int]]
) -> range | None:
    """Returns the columns that `lines[0]` heads, if it is not aligned with the other lines of its cell."""
    left, _, right, bottom = compute_union(boxes.bounds[lines[0]])
    rest_left, _, rest_right, _ = compute_union(boxes.bounds[np.concatenate(lines[1:])])
    height, center = boxes.compute_text_height(), (left + right) / 2
    offsets = left - rest_left, right - rest_right, center - (rest_left + rest_right) / 2
    if np.abs(offsets).min() < _ALIGNMENT_TOLERANCE * height:
        return None

    def get_extent(index: int) -> np.ndarray | None:
        """Returns the bounds of a column whose header is entirely below the heading."""
        header = [box for box in members[table.grid[0, index]] if box not in lines[0]]
        if (
            not header
            or table.cells[table.grid[0, index]].column_span > 1
            or boxes.centres[header, 1].min() < bottom
        ):
            return None
        body = [
            box
            for cell in table.grid[1:, index]
            if table.cells[cell].column_span == 1
            for box in members[cell]
        ]
        return compute_union(boxes.bounds[header + body])

    extents = list(map(get_extent, range(table.columns)))
    errors = {}
    for start in range(max(column - 3, 0), column + 1):
        for end in range(max(column + 1, start + 2), min(column + 4, table.columns) + 1):
            if len(spanned := [extent for extent in extents[start:end] if extent is not None]) == end - start:
                low, high = spanned[0][0], spanned[-1][2]
                errors[range(start, end)] = abs(center - (low + high) / 2) / max(high - low, height)
    return next((span for span in sorted(errors, key=len) if errors[span] < _MAX_CENTER_ERROR), None)
