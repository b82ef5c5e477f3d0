"""Reads the PubTables-1M structure dataset: PASCAL VOC boxes of rows, columns and spans, and PDF words."""

import json
from collections import defaultdict

import numpy as np
from lxml import etree
from numpy.typing import NDArray

from core_jax.io.images import EncodedImage
from gap_jax.boxes import Boxes, group_boxes_by_cell, join_texts
from gap_jax.data.labelled import LabelledTable, Region
from gap_jax.errors import prefix_source_errors
from gap_jax.table import Cell, Table, check_table_size

_COORDINATE_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_table(
    name: str, split: str, image: EncodedImage, xml: EncodedImage, words: EncodedImage
) -> LabelledTable:
    """Builds the grid from the row and column boxes, and assigns each word to a slot by its center."""
    with prefix_source_errors(words):
        boxes = _parse_words(words.read_bytes())
    with prefix_source_errors(xml):
        objects = parse_objects(xml.read_bytes())
        if not (objects["table"] and objects["table row"] and objects["table column"]):
            raise ValueError("a structure annotation needs a `table`, a `table row` and a `table column`")
        rows = np.array(sorted((y0, y1) for _, y0, _, y1 in objects["table row"]))
        columns = np.array(sorted((x0, x1) for x0, _, x1, _ in objects["table column"]))
        check_table_size(0, len(rows), len(columns))
        structure = _build_structure(objects, rows, columns)
    row, column = (
        _find_containing_bands(rows, boxes.centres[:, 1]),
        _find_containing_bands(columns, boxes.centres[:, 0]),
    )
    cell_indices = np.where((row >= 0) & (column >= 0), structure.grid[row, column], -1).astype(np.int32)
    # The reference text keeps the PDF's word order, so that reading-order errors are penalized.
    texts = (
        join_texts(boxes, members) for members in group_boxes_by_cell(cell_indices, len(structure.cells))
    )
    cells = tuple(Cell(*cell[:4], text) for cell, text in zip(structure.cells, texts, strict=True))
    return LabelledTable(
        name, split, image, boxes, cell_indices, Table(cells, structure.header_rows), objects["table"][0]
    )


def _parse_words(content: bytes) -> Boxes:
    """Parses PubTables-1M words. The format detection of `load_words` would dominate the loading time."""
    words = json.loads(content)
    try:
        return Boxes(np.array([word["bbox"] for word in words]), tuple(word["text"] for word in words))
    except (KeyError, TypeError) as error:
        raise ValueError('expected a list of {"bbox": [x0, y0, x1, y1], "text": "..."}') from error


def parse_objects(xml: bytes) -> dict[str, list[Region]]:
    """Returns the rectangles of a PASCAL VOC file by object name."""
    objects = defaultdict(list)
    try:
        for element in etree.fromstring(xml, etree.XMLParser(resolve_entities=False)).iter("object"):
            coordinates = {child.tag: child.text or "" for child in element.iter(*_COORDINATE_TAGS)}
            x0, y0, x1, y1 = (float(coordinates[tag]) for tag in _COORDINATE_TAGS)
            objects[element.findtext("name") or ""].append((x0, y0, x1, y1))
    except etree.XMLSyntaxError as error:
        raise ValueError(f"not valid XML: {error.msg}") from error
    except KeyError as error:
        raise ValueError(f"an object has no {error.args[0]}") from error
    return objects


def _build_structure(
    objects: dict[str, list[Region]], rows: NDArray[np.float64], columns: NDArray[np.float64]
) -> Table:
    """Returns the table without texts. Of two overlapping spanning cells, the first is kept."""
    occupied = np.zeros((len(rows), len(columns)), bool)
    cells = []
    for x0, y0, x1, y1 in objects["table spanning cell"] + objects["table projected row header"]:
        row_indices, column_indices = (
            _find_bands_centered_in(rows, y0, y1),
            _find_bands_centered_in(columns, x0, x1),
        )
        if row_indices and column_indices:
            cell = Cell(
                row_indices[0],
                column_indices[0],
                row_indices[-1] - row_indices[0] + 1,
                column_indices[-1] - column_indices[0] + 1,
            )
            if not occupied[cell.slots].any():
                occupied[cell.slots] = True
                cells.append(cell)
    header_indices = [
        row
        for _, y0, _, y1 in objects["table column header"]
        for row in _find_bands_centered_in(rows, y0, y1)
    ]
    header_rows = max(header_indices, default=-1) + 1
    for cell in sorted(cells):
        if cell.row < header_rows:
            header_rows = max(header_rows, cell.row + cell.row_span)
    return Table(
        (*cells, *(Cell(row, column) for row, column in np.argwhere(~occupied).tolist())), header_rows
    )


def _find_bands_centered_in(bands: NDArray[np.float64], low: float, high: float) -> list[int]:
    centers = bands.mean(axis=1)
    return np.flatnonzero((low <= centers) & (centers <= high)).tolist()


def _find_containing_bands(bands: NDArray[np.float64], points: NDArray[np.float32]) -> NDArray[np.intp]:
    """Returns the index of the band that contains each point, or -1."""
    band = np.searchsorted(bands[:, 0], points, side="right") - 1
    return np.where(points <= bands[band, 1], band, -1)
