"""A register page with its labels, and its PAGE file."""

from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from lxml import etree
from PIL import Image

from gap_jax import Cell, Table
from ngi_jax import DetectedLine, Reading
from ngi_jax.pages.document import Document
from ngi_jax.pages.grid import Grid, GridCell, GridTable
from ngi_jax.pages.layout import Layout, Line, Region, enclose_polygons
from ngi_jax.pages.results import to_polyline


class LabeledLine(NamedTuple):
    line: DetectedLine
    text: str = ""


class LabeledPage(NamedTuple):
    image: Image.Image
    header_rows: int
    lines: dict[Cell | None, list[LabeledLine]]  # by cell; None has those outside the table

    def save(self, directory: Path, name: str) -> None:
        """Writes `name`.jpg and `name`.xml. A cell's outline encloses its lines."""
        table = Table.padded([cell for cell in self.lines if cell], self.header_rows)
        labeled = [line for cell in (*table.cells, None) for line in self.lines.get(cell, [])]
        lines = [
            Line(f"line_{number}", text, line.polygon, line.baseline, etree.Element("TextLine"))
            for number, (line, text) in enumerate(labeled, 1)
        ]
        line_indices, cells = count(), []
        for cell in table.cells:
            indices = tuple(islice(line_indices, len(self.lines.get(cell, []))))
            outline = to_polyline(enclose_polygons([lines[index].polygon for index in indices]))
            cells.append(GridCell(*cell[:4], table.is_header(cell), outline, indices, 1.0, False))
        grid = Grid([GridTable(("",) * table.columns, tuple(cells))], self.image.size)
        layout = Layout(f"{name}.jpg", self.image.size, [Region("outside", np.zeros((0, 2)), lines)])
        readings = [Reading(line.text, 1.0) for line in lines]
        directory.mkdir(parents=True, exist_ok=True)
        self.image.save(directory / f"{name}.jpg", quality=88)
        (directory / f"{name}.xml").write_bytes(
            Document.build(layout, "page").serialize_with_predictions(readings, grid)
        )
