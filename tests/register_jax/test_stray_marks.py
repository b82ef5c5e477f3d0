import numpy as np

from gap_jax import Cell, Table
from ngi_jax import LineReading, Reading
from register_jax.grid import Grid
from register_jax.stray_marks import remove_stray_rows


def test_only_a_row_with_one_short_doubtful_line_is_removed():
    readings = [("N", 0.1), (":", 0.2), ("4", 0.9), ("Total", 0.1), ("1", 0.2), ('"', 0.2)]
    lines = [LineReading(Reading(*values), ()) for values in readings]
    cell_lines = [[0], [], [], [1], [2], [], [3], [], [4], [5]]
    grid = Grid(Table.padded([Cell(4, 1)], 1), [np.zeros((0, 2))] * 10, cell_lines, np.ones(10))
    result = remove_stray_rows(grid, lines)
    assert (result.table.rows, result.table.header_rows) == (4, 1)
    assert result.cell_lines == [[0], [], [2], [], [3], [], [4], [5]]
