"""Reads the tables of a PAGE file: Transkribus's `TableCell`s, or regions with a `TableCellRole`."""

from collections.abc import Sequence

import numpy as np

from gap_jax import Cell, Table
from ngi_jax import DetectedLine
from ngi_jax.pages.document import Document
from ngi_jax.pages.layout import Element, Layout, Points, parse_custom_property
from ngi_jax.pages.page import Page
from register_jax.grid import Grid

_TRANSKRIBUS_ATTRIBUTES = "row", "col", "rowSpan", "colSpan"
_ROLE_ATTRIBUTES = "rowIndex", "columnIndex", "rowSpan", "colSpan"
_HEADER_TYPES = ("header", "heading", "table-header")


def parse_grids(page: Page, layout: Layout) -> list[Grid]:
    """Returns each `TableRegion` that has cells, in file order. Slots that it omits are empty cells.

    Args:
        page: the file.
        layout: its layout in pixels.

    Raises:
        ValueError: the cells of a table overlap, or one has an invalid position.
    """
    # A `Page` keeps no tree, so the elements are those of its layout's lines if it has any.
    root = (
        layout.lines[0].element.getroottree() if layout.lines else Document.parse(page.file.read_bytes()).root
    )
    polygons = {region.id: region.polygon for region in layout.regions if region.id}
    grids = []
    for region in root.iter("{*}TableRegion"):
        try:
            cells = {element: cell for element in region.iterfind("*") if (cell := _parse_cell(element))}
            if not cells:
                continue
            header_flags = {cell: _is_header(element) for element, cell in cells.items()}
            table = Table.padded(cells.values(), _count_header_rows(header_flags))
        except ValueError as error:
            raise ValueError(f"the table {region.get('id', '')} has an invalid grid: {error}") from error
        indices = {element: int(table.grid[cell.row, cell.column]) for element, cell in cells.items()}
        cell_polygons = [np.zeros((0, 2))] * len(table.cells)
        for element, index in indices.items():
            cell_polygons[index] = polygons.get(element.get("id", ""), cell_polygons[index])
        cell_lines: list[list[int]] = [[] for _ in table.cells]
        for line_index, line in enumerate(layout.lines):
            if (parent := next(filter(indices.__contains__, line.element.iterancestors()), None)) is not None:
                cell_lines[indices[parent]].append(line_index)
        grids.append(Grid(table, cell_polygons, cell_lines, np.ones(len(table.cells))))
    return grids


def assign_lines(grid: Grid, lines: Sequence[DetectedLine]) -> Grid:
    """Puts each line in the first cell whose outline contains its center, from top to bottom."""
    centers = np.array([(line.polygon.min(axis=0) + line.polygon.max(axis=0)) / 2 for line in lines]).reshape(
        -1, 2
    )
    order, is_free, cell_lines = centers[:, 1].argsort(), np.ones(len(lines), bool), []
    for polygon in grid.polygons:
        is_inside = is_free & _contains_points(polygon, centers)
        cell_lines.append(order[is_inside[order]].tolist())
        is_free &= ~is_inside
    return grid._replace(cell_lines=cell_lines)


def _contains_points(polygon: Points, points: Points) -> np.ndarray:
    """The winding number test."""
    vertices = (polygon @ [1, 1j])[None] - (points @ [1, 1j])[:, None]
    return np.abs(np.angle(np.roll(vertices, -1, axis=1) * vertices.conj()).sum(axis=1)) > np.pi


def _parse_cell(element: Element) -> Cell | None:
    role = element.find("{*}Roles/{*}TableCellRole")
    source, names = (element, _TRANSKRIBUS_ATTRIBUTES) if role is None else (role, _ROLE_ATTRIBUTES)
    if source.get(names[0]) is None:
        return None
    row, column, row_span, column_span = (int(source.get(name, "1")) for name in names)
    return Cell(row, column, row_span, column_span)


def _is_header(element: Element) -> bool:
    role = element.find("{*}Roles/{*}TableCellRole")
    if role is not None and role.get("header") in ("true", "1"):
        return True
    return (parse_custom_property(element, "structure", "type") or "").strip().lower() in _HEADER_TYPES


def _count_header_rows(header_flags: dict[Cell, bool]) -> int:
    """Returns the number of rows above the first body cell, or 0 if a cell would cross that boundary."""
    count = min((cell.row for cell, is_header in header_flags.items() if not is_header), default=0)
    is_crossed = any(cell.row < count < cell.row + cell.row_span for cell in header_flags)
    return 0 if is_crossed or not any(header_flags.values()) else count
