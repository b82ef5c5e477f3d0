"""The tables that a page's lines are arranged in, and their markup in PAGE XML."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from lxml import etree

from ngi_jax.pages.layout import (
    Element,
    Line,
    Points,
    add_child,
    compute_bounding_box,
    deduplicate_ids,
    remove_elements,
)
from ngi_jax.pages.page_xml import format_points, get_text, write_reading_order


class GridCell(NamedTuple):
    """A cell whose top-left slot is at the zero-based `row` and `column`.

    Attributes:
        polygon: the outline, in the units of `Grid.size`.
        line_indices: the indices of the cell's lines among those of the page.
        assignment_confidence: the probability that these lines belong to the cell.
    """

    row: int
    column: int
    row_span: int
    column_span: int
    header: bool
    polygon: tuple[tuple[float, float], ...]
    line_indices: tuple[int, ...]
    assignment_confidence: float
    is_doubtful: bool


class GridTable(NamedTuple):
    column_names: tuple[str, ...]  # "" for a column without a header
    cells: tuple[GridCell, ...]  # in row-major order


class Grid(NamedTuple):
    tables: Sequence[GridTable]
    size: tuple[float, float]  # (width, height) of the page


def insert_grid(root: Element, lines: Sequence[Line], grid: Grid) -> None:
    """Adds a `TableRegion` for each table, and moves the lines of its cells there, in place.

    Args:
        root: a document as `page_xml.build_document` creates it, with the final text.
        lines: the document's lines, which `GridCell.line_indices` refers to.
        grid: the tables. They precede the other regions, also in the reading order.
    """
    (page,) = root.iterfind("{*}Page")
    remove_elements(page.findall("{*}ReadingOrder"))
    scale = np.divide([float(page.attrib[name]) for name in ("imageWidth", "imageHeight")], grid.size)[None]
    old_regions = {region: len(region.findall("{*}TextLine")) for region in page.iterfind("{*}TextRegion")}
    old_ids = [element.attrib["id"] for element in page.iterfind(".//*[@id]")]
    new_regions = []
    for index, (column_names, cells) in enumerate(grid.tables):
        row_count = max(cell.row + cell.row_span for cell in cells)
        table_id = f"table_{index + 1}"
        table = add_child(
            page, "TableRegion", index, id=table_id, rows=str(row_count), columns=str(len(column_names))
        )
        polygons = [np.reshape(cell.polygon, (-1, 2)) * scale for cell in cells]
        add_child(table, "Coords", points=_format_bounding_box(polygons))
        new_regions.append(table)
        for cell, polygon in zip(cells, polygons, strict=True):
            region = add_child(table, "TextRegion", id=f"{table_id}_cell_{cell.row}_{cell.column}")
            add_child(region, "Coords", points=format_points(polygon))
            _write_cell(region, cell, [lines[index].element for index in cell.line_indices])
            new_regions.append(region)
    ids = list(deduplicate_ids([*map(str, old_ids), *(region.get("id", "") for region in new_regions)], ""))
    for region, region_id in zip(new_regions, ids[len(old_ids) :], strict=True):
        region.set("id", region_id)

    polygon_by_line = {line.element: line.polygon for line in lines}
    for region, old_line_count in old_regions.items():
        polygons = [polygon_by_line[line] for line in region.iterfind("{*}TextLine")]
        if not polygons:
            remove_elements([region])
        elif len(polygons) < old_line_count:
            next(region.iterfind("{*}Coords")).set("points", _format_bounding_box(polygons))
    ordered_regions = page.iterchildren("{*}TableRegion", "{*}TextRegion")
    write_reading_order(page, [region.get("id", "") for region in ordered_regions])
    etree.indent(root)


def _write_cell(region: Element, cell: GridCell, lines: Sequence[Element]) -> None:
    add_child(
        add_child(region, "Roles"),
        "TableCellRole",
        rowIndex=str(cell.row),
        columnIndex=str(cell.column),
        rowSpan=str(cell.row_span),
        colSpan=str(cell.column_span),
        header=str(bool(cell.header)).lower(),
    )
    if not lines:
        return
    if orientation := next(lines[0].iterancestors()).get("orientation"):
        region.set("orientation", orientation)
    region.extend(lines)
    line_confidences = (float(next(line.iterfind("{*}TextEquiv")).get("conf", 1)) for line in lines)
    confidence = cell.assignment_confidence * math.prod(line_confidences)
    text_equiv = add_child(region, "TextEquiv", conf=f"{confidence:.4f}")
    add_child(text_equiv, "Unicode").text = "\n".join(map(get_text, lines))


def _format_bounding_box(polygons: Sequence[Points]) -> str:
    points = np.concatenate(polygons)
    return format_points(compute_bounding_box(points) if len(points) else points)
