"""Derives the cells of LECTAUREP's registers from their line annotations. The result is model-labelled."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from core_jax.errors import prefix_errors
from gap_jax import Cell
from gap_jax.boxes import group_text_lines
from ngi_jax import DetectedLine
from ngi_jax.pages.layout import Element, Line
from ngi_jax.pages.page import Page
from register_jax.layout.boxes import Bounds, compute_bounds, compute_centers, to_boxes
from register_jax.layout.header import build_header_cells, find_columns
from register_jax.layout.rectification import rectify_page
from register_jax.layout.ridges import LINE_HEIGHT
from register_jax.training.labeled_page import LabeledLine, LabeledPage

_COLUMN_COUNT, _ENTRY_COLUMN = 7, 4
_SERIAL_NUMBER = re.compile(r"\d{2,3} ?\d{3}\.?")


class _Slots(NamedTuple):
    """Each line's row and column below the header, where -1 is no column, and the column edges."""

    rows: np.ndarray
    columns: np.ndarray
    is_header: np.ndarray
    edges: np.ndarray


def label_page(page: Page) -> LabeledPage:
    """Labels a page of a notary's repertoire or of a register of divorces. Both have seven columns.

    Raises:
        ValueError: the page cannot be loaded, or is neither.
    """
    image, layout = page.load_image_and_layout()
    annotated = [line for line in layout.lines if not line.geometry_error]
    lines = [DetectedLine.from_annotation(line) for line in annotated]
    rectification = rectify_page(image, lines)[1]
    bounds = compute_bounds(lines, rectification)
    region_xs = {
        _get_type(region.lines[0].element.getparent()): rectification.rectify_points(region.polygon)[:, 0]
        for region in layout.regions
        if region.lines
    }
    with prefix_errors(page.file):
        is_repertoire = f"Col_{_ENTRY_COLUMN + 1}" in region_xs
        slots = (
            _label_repertoire(annotated, bounds, region_xs)
            if is_repertoire
            else _label_divorces(annotated, bounds)
        )

    header_indices = np.flatnonzero(slots.is_header)
    header = build_header_cells(bounds[header_indices], slots.edges)
    header_rows = max((cell.row + 1 for cell in header), default=0)
    cells = {
        i: Cell(header_rows + int(slots.rows[i]), int(slots.columns[i]))
        for i in np.flatnonzero(slots.columns >= 0)
    }
    cells |= {header_indices[i]: cell for cell, indices in header.items() for i in indices}
    labeled: dict[Cell | None, list[LabeledLine]] = defaultdict(list, {cell: [] for cell in header})
    for line in group_text_lines(to_boxes(bounds), range(len(lines))):
        for index in line:
            # `^` marks superscripts, and `¥` a signature that was not transcribed.
            labeled[cells.get(index)].append(
                LabeledLine(lines[index], re.sub("[¥^]", "", annotated[index].text))
            )
    return LabeledPage(image, header_rows, labeled)


def _label_repertoire(lines: Sequence[Line], bounds: Bounds, region_xs: dict[str, np.ndarray]) -> _Slots:
    """The regions are typed `Col_1` to `Col_7` and `header`.

    A row starts at each line of the fifth column that is typed as a first line or a date, or that is level
    with a serial number in the first column. Any other line is in the row of the nearest line of that column.
    """
    region_types = [_get_type(line.element.getparent()) for line in lines]
    columns = np.array(
        [int(match[1]) - 1 if (match := re.match(r"Col_(\d)", t)) else -1 for t in region_types]
    )
    line_types = np.array([_get_type(line.element) for line in lines])
    is_number = (columns == 0) & np.array([any(map(str.isdigit, line.text)) for line in lines])
    rows = _derive_rows(bounds, columns == _ENTRY_COLUMN, line_types, is_number)
    return _Slots(rows, columns, np.array(region_types) == "header", _estimate_edges(region_xs, bounds))


def _label_divorces(lines: Sequence[Line], bounds: Bounds) -> _Slots:
    """The lines are annotated row by row, each from its serial number. The headers give the columns."""
    (x, y), texts = compute_centers(bounds), [line.text for line in lines]
    is_serial = np.array([bool(_SERIAL_NUMBER.fullmatch(text)) for text in texts])
    if "NUMÉROS" not in texts or not is_serial.any():
        raise ValueError("expected regions of the types Col_1 to Col_7, or a register of divorces")
    is_header = (y > y[texts.index("NUMÉROS")] - LINE_HEIGHT) & (y < y[is_serial][0] - 1.2 * LINE_HEIGHT)
    lefts, rights = np.sort(bounds[is_header, 0]), np.sort(bounds[is_header, 2])
    gaps = np.flatnonzero(lefts[1:] > rights[:-1] - LINE_HEIGHT / 2)
    if len(gaps) != _COLUMN_COUNT - 1:
        raise ValueError(f"the headers form {len(gaps) + 1} columns instead of {_COLUMN_COUNT}")
    edges = np.array(
        [lefts[0] - LINE_HEIGHT / 2, *(lefts[gaps + 1] + rights[gaps]) / 2, rights[-1] + LINE_HEIGHT]
    )
    edges[5], edges[6] = (
        rights[gaps[4]] + LINE_HEIGHT,
        lefts[gaps[5] + 1] - LINE_HEIGHT / 2,
    )  # around the entry
    rows, left = np.maximum(is_serial.cumsum() - 1, 0), np.median(bounds[is_serial, 0])
    is_body = (y > y[is_serial][0] - 1.2 * LINE_HEIGHT) & (x > left) & (x < edges[-1])
    return _Slots(rows, np.where(is_body, find_columns(bounds, edges), -1), is_header, edges)


def _derive_rows(
    bounds: Bounds, is_entry: np.ndarray, line_types: np.ndarray, is_number: np.ndarray
) -> np.ndarray:
    y = compute_centers(bounds)[1]
    entries = np.flatnonzero(is_entry)[y[is_entry].argsort()]
    nearest = np.abs(y[:, None] - y[entries][None]).argmin(axis=1)
    is_first, is_date = line_types[entries] == "First_line", line_types[entries] == "Main_date"
    starts = is_first | is_date | np.roll(is_date, 1)
    claimed = set()
    for index in np.flatnonzero(is_number).tolist():
        distances = np.where(is_first, np.abs(y[entries] - y[index]), np.inf)
        if distances.min() < 1.5 * LINE_HEIGHT and (first := int(distances.argmin())) not in claimed:
            nearest[index] = first
        claimed.add(int(nearest[index]))
        starts[nearest[index]] = True
    starts[0] = False
    return starts.cumsum()[nearest]


def _estimate_edges(region_xs: dict[str, np.ndarray], bounds: Bounds) -> np.ndarray:
    """Returns the column edges. An empty column has no region, and takes the space between its neighbors."""
    sides = np.full((2, _COLUMN_COUNT + 1), np.nan)
    for column in range(_COLUMN_COUNT):
        if (x := region_xs.get(f"Col_{column + 1}")) is not None and len(x):
            sides[0, column], sides[1, column + 1] = x.min(), x.max()
    edges = np.where(np.isnan(sides), sides[::-1], sides).mean(axis=0)
    edges[[0, -1]] = np.where(
        np.isnan(edges[[0, -1]]), [bounds[:, 0].min(), bounds[:, 2].max()], edges[[0, -1]]
    )
    known = np.flatnonzero(~np.isnan(edges))
    return np.interp(np.arange(len(edges)), known, edges[known])


def _get_type(element: Element | None) -> str:
    """Returns the label of the ALTO tag that `element` refers to, or ""."""
    assert element is not None
    labels = element.xpath("/*/*[local-name()='Tags']/*[@ID=$id]/@LABEL", id=element.get("TAGREFS", ""))
    return str(labels[0]) if labels else ""  # type: ignore[index]
