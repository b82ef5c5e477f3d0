"""Removes the rows that a stain or a pen stroke would add to a table."""

from collections.abc import Sequence

import numpy as np

from ngi_jax import LineReading
from register_jax.grid import Grid

_MAX_CONFIDENCE, _MAX_TEXT_LENGTH = 0.5, 2


def remove_stray_rows(grid: Grid, lines: Sequence[LineReading]) -> Grid:
    """Removes each body row whose only line is a doubtful mark. `lines` are those of the page."""
    table = grid.table
    is_stray = np.zeros(table.rows, bool)
    for row in range(table.header_rows, table.rows):
        cell_indices = sorted(set(table.grid[row].tolist()))
        row_lines = [lines[index] for cell_index in cell_indices for index in grid.cell_lines[cell_index]]
        if len(row_lines) == 1 and all(table.cells[index].row_span == 1 for index in cell_indices):
            (line,) = row_lines
            is_stray[row] = len(line.text) <= _MAX_TEXT_LENGTH and line.confidence < _MAX_CONFIDENCE
    return grid if is_stray.all() else grid.remove_rows(is_stray)
