"""Writes predicted tables as one workbook. Numbers are values, and all other text stays text."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.styles import Alignment
from openpyxl.worksheet.cell_range import CellRange

from core_jax.io.workbook_writing import (
    DOUBTFUL_FILL,
    HEADER_FONT,
    MAX_ROW_COUNT,
    RecordSheet,
    create_number_cell,
    create_text_cell,
    escape_cell_text,
    set_column_widths,
    write_workbook,
)
from gap_jax.formats.numbers import DecimalSeparator, parse_numbers
from gap_jax.prediction import TableReading

_WRAPPED_ALIGNMENT = Alignment(vertical="top", wrap_text=True)
_SOURCE_COLUMNS = "table", "file", "page"
_CELL_COLUMNS = "row", "column", "row_span", "column_span", "header", "text", "confidence", "boxes"
_UNASSIGNED_COLUMNS = "text", "box", "x0", "y0", "x1", "y1", "confidence"


def save_xlsx(
    readings: Iterable[tuple[str, TableReading]], path: Path, decimal: DecimalSeparator | None = None
) -> None:
    """Writes a sheet for each table, then Unassigned (boxes) if needed, and Cells (one row per cell).

    The sheet of a single table is named Table, and those of several Table 1, Table 2 and so on. Rows are
    streamed to temporary files, so a long document's cells are never all in memory.

    Args:
        readings: each table with the name of its file. Each must pass `check_text_lengths`.
        path: the output file.
        decimal: the decimal separator, as in `parse_numbers`.

    Raises:
        ValueError: if the sheet Cells would exceed the row limit of XLSX.
    """
    with write_workbook(path) as workbook:
        _write_sheets(workbook, readings, decimal)


def check_text_lengths(reading: TableReading) -> None:
    """Raises `ValueError` if a text of `reading` is too long for a cell."""
    for text in [cell.text for cell in reading.cells] + [box.text for box in reading.unassigned]:
        escape_cell_text(text)


def _write_sheets(
    workbook: Workbook, readings: Iterable[tuple[str, TableReading]], decimal: DecimalSeparator | None
) -> None:
    cells_sheet = RecordSheet(workbook, "Cells", (*_CELL_COLUMNS, *_SOURCE_COLUMNS), 0)
    unassigned_sheet: Any = None
    table_count = cell_count = 0
    for table_count, (filename, reading) in enumerate(readings, 1):
        if (cell_count := cell_count + len(reading.cells)) >= MAX_ROW_COUNT:
            raise ValueError(
                f"the tables have over {MAX_ROW_COUNT - 1:,} cells, the limit in XLSX; select fewer pages"
            )
        _write_grid(workbook.create_sheet(f"Table {table_count}", table_count - 1), reading, decimal)
        for cell in reading.cells:
            box_numbers = " ".join(str(box.number) for box in cell.boxes)
            values = *cell[:-1], box_numbers, table_count, filename, reading.get_page(cell.row)
            cells_sheet.append(values)
        if reading.unassigned and unassigned_sheet is None:
            unassigned_sheet = RecordSheet(
                workbook, "Unassigned", (*_UNASSIGNED_COLUMNS, *_SOURCE_COLUMNS), -1
            )
        for box in reading.unassigned:
            fields = box.text, box.number, *box.bbox, box.confidence, table_count, filename, reading.page
            unassigned_sheet.append(fields)
    if table_count == 1:
        workbook.worksheets[0].title = "Table"


def _write_grid(sheet: Any, reading: TableReading, decimal: DecimalSeparator | None) -> None:
    numbers = parse_numbers(reading.table, decimal).numbers
    text_lengths = [0] * reading.table.columns
    rows: list[list[Any]] = [[None] * reading.table.columns for _ in range(reading.table.rows)]
    for index, cell in enumerate(reading.cells):
        number = numbers.get(index)
        target = create_number_cell(sheet, *number) if number else create_text_cell(sheet, cell.text)
        target.alignment = _WRAPPED_ALIGNMENT
        if cell.header:
            target.font = HEADER_FONT
        if cell.is_doubtful:
            target.fill = DOUBTFUL_FILL
        rows[cell.row][cell.column] = target
        if cell.row_span * cell.column_span > 1:
            end = cell.column + cell.column_span, cell.row + cell.row_span
            sheet.merged_cells.add(CellRange(None, cell.column + 1, cell.row + 1, *end))
        if cell.column_span == 1:
            text_lengths[cell.column] = max(text_lengths[cell.column], len(cell.text))
    set_column_widths(sheet, text_lengths)
    for row in rows:
        sheet.append(row)
    sheet.close()
