"""A table as cells that tile a grid."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

MAX_CELLS = 20_000
MAX_SLOTS = 200_000


class Cell(NamedTuple):
    """A rectangle of slots with its plain text. `row` and `column` are the zero-based top-left slot."""

    row: int
    column: int
    row_span: int = 1
    column_span: int = 1
    text: str = ""

    @property
    def slots(self) -> tuple[slice, slice]:
        """The slots that the cell covers, as an index into a `[rows, columns]` array."""
        return slice(self.row, self.row + self.row_span), slice(self.column, self.column + self.column_span)


@dataclass(frozen=True)
class Table:
    """Cells that cover each slot of a rectangular grid exactly once.

    Attributes:
        cells: sorted in reading order of their top-left slots, which is the order of their tags in HTML
            and in OTSL.
        header_rows: the number of leading rows that form the header. No cell may span header and body.
        grid: `[rows, columns]`, the index of the cell that covers each slot.

    Raises:
        ValueError: if the cells overlap, leave a slot uncovered, span header and body, or exceed `MAX_CELLS`
            or `MAX_SLOTS`.
    """

    cells: tuple[Cell, ...] = ()
    header_rows: int = 0
    grid: NDArray[np.int32] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        cells = tuple(sorted(self.cells))
        grid = _build_grid(cells)
        if (grid < 0).any():
            row, column = np.argwhere(grid < 0)[0]
            raise ValueError(f"no cell covers row {row}, column {column}; Table.padded fills such slots")
        if not 0 <= self.header_rows <= len(grid):
            raise ValueError(f"header_rows must be between 0 and {len(grid)}, got {self.header_rows}")
        for cell in cells:
            if cell.row < self.header_rows < cell.row + cell.row_span:
                raise ValueError(f"{cell} extends from the header into the body")
        grid.flags.writeable = False
        object.__setattr__(self, "cells", cells)
        object.__setattr__(self, "grid", grid)

    @classmethod
    def padded(cls, cells: Iterable[Cell], header_rows: int = 0) -> Self:
        """Builds a table, adding an empty cell in each slot that `cells` leave uncovered.

        Args:
            cells: non-overlapping cells, in any order.
            header_rows: the number of header rows.

        Raises:
            ValueError: as the constructor does, or if padding exceeds `MAX_CELLS`.
        """
        cells = tuple(cells)
        uncovered_slots = np.argwhere(_build_grid(cells) < 0)
        if len(cells) + len(uncovered_slots) > MAX_CELLS:
            raise ValueError(
                f"padding the short rows gives {len(cells) + len(uncovered_slots):,} cells; "
                f"the limit is {MAX_CELLS:,} cells"
            )
        return cls((*cells, *(Cell(row, column) for row, column in uncovered_slots.tolist())), header_rows)

    @property
    def rows(self) -> int:
        return self.grid.shape[0]

    @property
    def columns(self) -> int:
        return self.grid.shape[1]

    @property
    def positions(self) -> NDArray[np.int32]:
        """`[cells, 2]`, each cell's row and column: the `positions` of `gap_loss`."""
        return np.array([(cell.row, cell.column) for cell in self.cells], np.int32).reshape(-1, 2)

    @property
    def spans(self) -> NDArray[np.int32]:
        """`[cells, 2]`, each cell's row span and column span: the `spans` of `gap_loss`."""
        return np.array([(cell.row_span, cell.column_span) for cell in self.cells], np.int32).reshape(-1, 2)

    def collapse_redundant_lines(self) -> Self:
        """Removes each row and column in which no cell starts. The cells keep their order."""
        starts, ends = self.positions, self.positions + self.spans
        rows, columns = np.unique(starts[:, 0]), np.unique(starts[:, 1])
        if (len(rows), len(columns)) == self.grid.shape:
            return self
        starts, ends = (
            np.column_stack([rows.searchsorted(x[:, 0]), columns.searchsorted(x[:, 1])])
            for x in (starts, ends)
        )
        fields = np.hstack([starts, ends - starts]).tolist()
        cells = tuple(Cell(*values, text=cell.text) for values, cell in zip(fields, self.cells, strict=True))  # type: ignore[misc]
        return type(self)(cells, int(rows.searchsorted(self.header_rows)))

    def is_header(self, cell: Cell) -> bool:
        return cell.row < self.header_rows


def check_table_size(cell_count: int, row_count: int = 0, column_count: int = 0) -> None:
    """Raises `ValueError` above `MAX_CELLS` or `MAX_SLOTS`. Call it before allocating a table."""
    if cell_count > MAX_CELLS:
        raise ValueError(f"the table has {cell_count:,} cells; the limit is {MAX_CELLS:,}")
    if row_count * column_count > MAX_SLOTS:
        raise ValueError(
            f"the table has {row_count:,} rows and {column_count:,} columns; the limit is {MAX_SLOTS:,} slots"
        )


def _build_grid(cells: tuple[Cell, ...]) -> NDArray[np.int32]:
    """Returns the index of the cell that covers each slot, or -1."""
    row_count = max((cell.row + cell.row_span for cell in cells), default=0)
    column_count = max((cell.column + cell.column_span for cell in cells), default=0)
    check_table_size(len(cells), row_count, column_count)
    for cell in cells:
        if min(cell.row, cell.column) < 0 or min(cell.row_span, cell.column_span) < 1:
            raise ValueError(f"{cell} needs a position of 0 or more and spans of 1 or more")
    grid = np.full((row_count, column_count), -1, np.int32)
    for index, cell in enumerate(cells):
        grid[cell.slots] = index
    if np.count_nonzero(grid >= 0) < sum(cell.row_span * cell.column_span for cell in cells):
        overlapped_cell = next(cell for index, cell in enumerate(cells) if (grid[cell.slots] != index).any())
        raise ValueError(f"{overlapped_cell} overlaps another cell")
    return grid
