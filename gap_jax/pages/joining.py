"""Joins a table with its continuation on the next page."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz

from gap_jax.boxes import Boxes, group_reading_lines, join_texts
from gap_jax.formats.numbers import is_number, is_placeholder
from gap_jax.pages.layout import CAPTION_PATTERN
from gap_jax.prediction import TableReading
from gap_jax.table import MAX_CELLS, MAX_SLOTS, Cell, Table

_HEADER_FRACTION, _FOOTER_FRACTION = 0.075, 0.9  # of the page's height, for running headers and footers
_MIN_BOTTOM_FRACTION = 0.7  # a table that ends higher on its page was not cut off by it
_MIN_SIMILARITY = 90  # percent; tolerates OCR errors
_MAX_COLUMN_SHIFT = 0.06  # of the table's width
_CONTINUED = re.compile(
    r"\b(?:continu(?:ed|ation|es)|cont['’]?d|cont\.|suite|fortsetzung|continuación|segue|vervolg)|续",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"(?:grand )?total\W*$", re.IGNORECASE)


class TextLine(NamedTuple):
    text: str
    y: float  # its center, as a fraction of the page's height


class Surroundings(NamedTuple):
    """The text of a page above and below a table, and where the table ends as a fraction of the page."""

    above: list[TextLine]
    below: list[TextLine]
    bottom: float


class PageTable(NamedTuple):
    reading: TableReading
    surroundings: Surroundings


def find_surroundings(words: Boxes, region: np.ndarray, page_height: float) -> Surroundings:
    """Collects the lines of `words` above and below `region`, which is in the same pixels."""
    y = words.centres[:, 1]
    above, below = (
        [
            TextLine(join_texts(words, line), float(y[line[0]]) / page_height)
            for line in group_reading_lines(words, np.flatnonzero(mask).tolist())
        ]
        for mask in (y < region[1], y > region[3])
    )
    return Surroundings(above, below, float(region[3]) / page_height)


def find_repeated_rows(parts: Sequence[PageTable], candidate: PageTable) -> int | None:
    """Decides whether `candidate`, the first table of a page, continues `parts`, which end the previous page.

    Returns:
        The number of header rows that `candidate` repeats, or None if it is another table.
    """
    first, last, table = parts[0].reading, parts[-1], candidate.reading.table
    tables = [table, *(part.reading.table for part in parts)]
    if table.columns != first.table.columns or sum(len(table.cells) for table in tables) > MAX_CELLS:
        return None
    if sum(table.grid.size for table in tables) > MAX_SLOTS:
        return None
    captions = [_find_caption_label(part.surroundings) for part in (parts[0], candidate)]
    if captions[1] and captions[0] != captions[1]:
        return None
    is_announced = bool(captions[1]) or any(
        _CONTINUED.search(line.text) and len(line.text) < 120
        for line in (*last.surroundings.below[:2], *candidate.surroundings.above[-2:])
    )
    repeated_count = _count_repeated_rows(first, candidate.reading)
    if not is_announced and (
        _has_text_between(last.surroundings, candidate.surroundings) or _TOTAL.match(last.reading.rows[-1][0])
    ):
        return None
    if repeated_count:
        return repeated_count
    is_cut_off = is_announced or last.surroundings.bottom >= _MIN_BOTTOM_FRACTION
    return (
        0
        if is_cut_off
        and _starts_with_data(last.reading, candidate.reading)
        and _are_columns_aligned(last.reading, candidate.reading)
        else None
    )


def join_tables(readings: Sequence[TableReading], repeated_counts: Sequence[int]) -> TableReading:
    """Concatenates the rows of `readings`, without the first `repeated_counts` rows of each.

    The boxes of the omitted rows become unassigned, and box numbers continue from one part to the next.
    """
    if len(readings) == 1:
        return readings[0]
    header_rows = max(repeated_counts) or readings[0].table.header_rows
    if not _is_row_boundary(readings[0].table, header_rows):
        header_rows = readings[0].table.header_rows
    cells, unassigned, parts, row_count, box_count = [], [], [], 0, 0
    for reading, repeated_count in zip(readings, repeated_counts, strict=True):
        parts.append(reading.parts[0]._replace(first_row=row_count))
        unassigned += [box._replace(number=box.number + box_count) for box in reading.unassigned]
        for cell in reading.cells:
            boxes = tuple(box._replace(number=box.number + box_count) for box in cell.boxes)
            if cell.row < repeated_count:
                unassigned += boxes
            else:
                row = cell.row - repeated_count + row_count
                cells.append(cell._replace(row=row, header=row < header_rows, boxes=boxes))
        row_count += reading.table.rows - repeated_count
        box_count += len(
            {box.number for cell in reading.cells for box in cell.boxes}
            | {box.number for box in reading.unassigned}
        )
    return replace(
        readings[0],
        table=Table(tuple(Cell(*cell[:4], cell.text) for cell in cells), header_rows),
        cells=tuple(cells),
        unassigned=tuple(unassigned),
        unassigned_lines=tuple(line for reading in readings for line in reading.unassigned_lines),
        parts=tuple(parts),
    )


def _find_caption_label(surroundings: Surroundings) -> str | None:
    matches = (CAPTION_PATTERN.match(line.text) for line in reversed(surroundings.above[-4:]))
    return next((match[1] for match in matches if match), None)


def _has_text_between(previous: Surroundings, following: Surroundings) -> bool:
    """Looks for text other than a running footer, and a header that is in the margin or on both pages."""

    def is_running(line: TextLine, other_lines: list[TextLine]) -> bool:
        text = re.sub(r"(?i)(?<=page )\d+|^\d+\b|\b\d{1,3}$", "", line.text)
        return any(abs(line.y - other.y) < 0.01 and text in other.text for other in other_lines)

    footer_texts = [
        line for line in previous.below if line.y < _FOOTER_FRACTION and not is_running(line, following.below)
    ]
    header_texts = [line for line in following.above if not is_running(line, previous.above)]
    # A heading at the top of the page is as high as a running header, which the first page may lack.
    return bool(footer_texts) or any(
        line.y > _HEADER_FRACTION
        or (previous.above and previous.above[0].y < _HEADER_FRACTION and len(line.text) > 12)
        for line in header_texts
    )


def _count_repeated_rows(first: TableReading, following: TableReading) -> int:
    count = 0
    for row, (expected, actual) in enumerate(zip(first.rows, following.rows, strict=False), 1):
        expected_text, actual_text = "|".join(expected), "|".join(actual)
        is_same = fuzz.ratio(expected_text, actual_text) >= _MIN_SIMILARITY
        if not is_same or re.findall(r"\d+", expected_text) != re.findall(r"\d+", actual_text):
            break
        # Equal rows of data are not a header.
        if row > max(first.table.header_rows, following.table.header_rows) and any(map(is_number, actual)):
            break
        if _is_row_boundary(following.table, row):
            count = row
    return count


def _is_row_boundary(table: Table, row: int) -> bool:
    return not any(cell.row < row < cell.row + cell.row_span for cell in table.cells)


def _starts_with_data(previous: TableReading, following: TableReading) -> bool:
    """Returns whether the first row of `following` has numbers where the body of `previous` has them."""
    body = previous.rows[previous.table.header_rows :]
    numeric_texts = [
        text
        for text, *column in zip(following.rows[0], *body, strict=True)
        if 2 * sum(map(is_number, column)) > len(column) and not is_placeholder(text)
    ]
    is_years = len(numeric_texts) > 1 and all(re.fullmatch(r"(19|20)\d\d", text) for text in numeric_texts)
    return all(map(is_number, numeric_texts)) and not is_years


def _are_columns_aligned(previous: TableReading, following: TableReading) -> bool:
    """Compares the columns' positions up to a shift, since left and right pages may differ in margins."""
    offsets = []
    for reading in (previous, following):
        centers = np.full((reading.table.columns, 2), np.nan)
        for column in range(reading.table.columns):
            if bounds := [
                box.bbox
                for cell in reading.cells
                if (cell.column, cell.column_span) == (column, 1)
                for box in cell.boxes
            ]:
                centers[column] = np.median(np.reshape(bounds, (-1, 2, 2)).mean(axis=1), axis=0)
        offsets.append(centers)
    offsets = [centers[~np.isnan(offsets[0] + offsets[1]).any(axis=1)] for centers in offsets]
    if len(offsets[0]) < 2:
        return False
    axis = np.ptp(offsets[0], axis=0).argmax()  # y, if the page is sideways
    shifts = (offsets[0] - offsets[1])[:, axis]
    return bool(np.ptp(shifts) <= 2 * _MAX_COLUMN_SHIFT * np.ptp(offsets[0][:, axis]))
