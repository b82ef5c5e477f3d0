"""Resolves ambiguous table structures by PubTables-1M's conventions, so that each image has one label."""

from bisect import bisect_left
from collections.abc import Sequence

from gap_jax.table import Cell, Table


def select_subtable(table: Table, rows: Sequence[int], columns: Sequence[int]) -> Table:
    """Keeps only `rows` and `columns`, which must be ascending. Spanning cells shrink accordingly."""
    if (len(rows), len(columns)) == table.grid.shape:
        return table
    cells = []
    for cell in table.cells:
        top, bottom = bisect_left(rows, cell.row), bisect_left(rows, cell.row + cell.row_span)
        left, right = bisect_left(columns, cell.column), bisect_left(columns, cell.column + cell.column_span)
        if top < bottom and left < right:
            cells.append(Cell(top, left, bottom - top, right - left, cell.text))
    return Table(tuple(cells), bisect_left(rows, table.header_rows) if cells else 0)


def truncate_table(table: Table, max_rows: int, max_words: int) -> Table:
    """Keeps the first rows within `max_rows` and `max_words`, and always the first row that has text."""
    end_row, word_count = min(table.rows, max_rows), 0
    first_row = next(cell.row for cell in table.cells if cell.text)
    for cell in table.cells:
        word_count += len(cell.text.split())
        if word_count > max_words:
            end_row = min(end_row, cell.row)
            break
    return select_subtable(table, range(first_row, max(end_row, first_row + 1)), range(table.columns))


def canonicalize_table(table: Table, body_row_spans: bool) -> Table:
    """Removes structure that an image cannot show.

    - Every row and column has text, and empty cells do not span.
    - A header cell extends over the empty slots above and below it.
    - A body row with text only in its first column is one cell.
    - A cell of the first column extends over the empty slots below it.
    - Unless `body_row_spans` is set, no other body cell spans rows.
    """
    nonempty_cells = [cell for cell in table.cells if cell.text]
    table = select_subtable(
        table, sorted({c.row for c in nonempty_cells}), sorted({c.column for c in nonempty_cells})
    )
    header_rows = table.header_rows if table.header_rows < table.rows else 0
    cells = [
        cell if body_row_spans or not cell.column or cell.row < header_rows else cell._replace(row_span=1)
        for cell in table.cells
        if cell.text
    ]
    free = [[True] * table.columns for _ in range(table.rows)]

    def try_occupy(row: int, cell: Cell) -> bool:
        """Marks the columns of `cell` in `row` as occupied if all are free, and returns whether they were."""
        columns = cell.slots[1]
        if all_free := all(free[row][columns]):
            free[row][columns] = [False] * cell.column_span
        return all_free

    for cell in cells:
        for row in range(cell.row, cell.row + cell.row_span):
            try_occupy(row, cell)
    for index, cell in enumerate(cells):
        top, bottom = cell.row, cell.row + cell.row_span
        if top < header_rows:
            while bottom < header_rows and try_occupy(bottom, cell):
                bottom += 1
            while top and try_occupy(top - 1, cell):
                top -= 1
        elif cell.column:
            continue
        elif cell.row_span == 1 and all(free[top][cell.column_span :]):
            cell = cell._replace(column_span=table.columns)
        else:
            while bottom < table.rows and try_occupy(bottom, cell):
                bottom += 1
        cells[index] = cell._replace(row=top, row_span=bottom - top)
    empty_cells = [Cell(row, c) for row, line in enumerate(free) for c, is_free in enumerate(line) if is_free]
    section_rows = {cell.row for cell in cells if cell.column_span == table.columns}
    return Table((*cells, *(cell for cell in empty_cells if cell.row not in section_rows)), header_rows)
