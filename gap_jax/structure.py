"""A predicted grid, before it is filled with text."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gap_jax.table import Table


@dataclass(frozen=True, eq=False)
class TableStructure:
    """A predicted grid and the assignment of boxes to its cells.

    Attributes:
        table: the grid, with empty texts.
        cell_indices: `[boxes]`, in input order: an index into `table.cells`, or -1 for no cell.
        box_confidence: `[boxes]`, the probability of each assignment.
        cell_confidence: `[cells]`, the product of the probability of the cell's tags, that of its least
            confident box (or of being empty), and those of its least confident row and column boundaries.
    """

    table: Table
    cell_indices: NDArray[np.int32]
    box_confidence: NDArray[np.float32]
    cell_confidence: NDArray[np.float32]
