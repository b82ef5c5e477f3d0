"""Converts a page to the input of the PAGE writer and the review page."""

from dataclasses import fields

from ngi_jax.pages.grid import GridCell, GridTable
from ngi_jax.pages.grid_reading import GridPageReading
from ngi_jax.pages.results import PageReading, to_points, to_polyline
from register_jax.prediction import RegisterCell, RegisterPage


def build_grid_reading(page: RegisterPage) -> GridPageReading:
    index_by_id = {line.id: index for index, line in enumerate(page.reading.lines)}

    def convert_cell(cell: RegisterCell) -> GridCell:
        return GridCell(
            cell.row,
            cell.column,
            cell.row_span,
            cell.column_span,
            cell.header,
            to_polyline(to_points(cell.polygon)),
            tuple(index_by_id[line.id] for line in cell.lines),
            round(float(cell.assignment_confidence), 4),
            bool(cell.is_doubtful),
        )

    tables = (GridTable(table.column_names, tuple(map(convert_cell, table.cells))) for table in page.tables)
    return GridPageReading(
        **{field.name: getattr(page.reading, field.name) for field in fields(PageReading)},
        tables=tuple(table for table in tables if table.cells),
        has_own_grid=page.has_own_grid,
    )
