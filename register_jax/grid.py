"""A page's table before its lines are read."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from gap_jax import Table
from ngi_jax.pages.layout import Points


class Grid(NamedTuple):
    """Attributes:
    table: the cells, without texts.
    polygons: the outline of each of `table.cells`, in pixels of the page. It may have no points.
    cell_lines: the indices of each cell's lines among those of the page, in reading order.
    confidences: the probability that each cell has the right lines.
    """

    table: Table
    polygons: list[Points]
    cell_lines: list[list[int]]
    confidences: Float[np.ndarray, " cell"]

    def compute_cell_indices(self, line_count: int) -> Int[np.ndarray, " line"]:
        """Returns each line's index into `table.cells`, or -1."""
        cell_indices = np.full(line_count, -1, np.int32)
        for index, line_indices in enumerate(self.cell_lines):
            cell_indices[line_indices] = index
        return cell_indices

    def remove_rows(self, is_removed: Bool[np.ndarray, " row"]) -> "Grid":
        """Removes body rows that no cell spans. Their lines are then in no cell."""
        shifts, cells = is_removed.cumsum().tolist(), self.table.cells
        kept = [index for index, cell in enumerate(cells) if not is_removed[cell.row]]
        kept_cells = (cells[index] for index in kept)
        moved = tuple(cell._replace(row=cell.row - shifts[cell.row]) for cell in kept_cells)
        return Grid(
            Table(moved, self.table.header_rows),
            [self.polygons[index] for index in kept],
            [self.cell_lines[index] for index in kept],
            self.confidences[kept],
        )
