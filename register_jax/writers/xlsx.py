"""Writes a register as one workbook."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from openpyxl import Workbook
from openpyxl.utils import get_column_letter

from core_jax.io.workbook_writing import (
    DOUBTFUL_FILL,
    MAX_ROW_COUNT,
    RecordSheet,
    append_header,
    create_number_cell,
    create_text_cell,
    set_column_widths,
    write_workbook,
)
from gap_jax.formats.numbers import DecimalSeparator
from ngi_jax import LineReading, PageReading
from register_jax.numbers import ColumnNumberParser
from register_jax.prediction import RegisterCell, RegisterPage, RegisterTable, SheetRow, format_column_labels
from register_jax.writers.text import SOURCE_COLUMNS

_TEXT_COLUMNS = "text", "confidence", "error_rate", "x0", "y0", "x1", "y1", *SOURCE_COLUMNS
_CELL_COLUMNS = "sheet", "cell", "row", "column", "row_span", "column_span", "header", *_TEXT_COLUMNS


def save_xlsx(pages: Iterable[RegisterPage], path: Path, decimal: DecimalSeparator | None = None) -> int:
    """Writes the worksheets Register, Register 2 and so on, Unassigned if it is needed, and Cells.

    The rows are stored in a temporary file until the last page, since a column's type depends on all of them.

    Args:
        pages: the pages of a volume.
        path: the output file.
        decimal: the decimal separator. By default it is inferred for each column.

    Returns:
        The number of values that stay text because their decimal separator is ambiguous.

    Raises:
        ValueError: a text or a sheet exceeds the limits of XLSX.
    """
    with write_workbook(path) as workbook, TemporaryFile("w+", encoding="ascii") as spool:
        sheets: dict[int, _RegisterSheet] = {}
        cells_sheet = RecordSheet(workbook, "Cells", _CELL_COLUMNS, 0)
        unassigned_sheet = None
        for page in pages:
            for table in page.tables:
                if table.sheet not in sheets:
                    sheets[table.sheet] = _RegisterSheet(
                        workbook, sum(index < table.sheet for index in sheets), table, decimal
                    )
                sheet = sheets[table.sheet]
                for record in sheet.list_cell_records(page.reading, table):
                    cells_sheet.append(record)
                for cells in table.body_rows:
                    row = sheet.add_row(SheetRow(page.reading.file, page.reading.number, cells))
                    spool.write(json.dumps([table.sheet, *row]) + "\n")
            for line in page.unassigned:
                unassigned_sheet = unassigned_sheet or RecordSheet(
                    workbook, "Unassigned", _TEXT_COLUMNS, len(sheets)
                )
                unassigned_sheet.append(_list_text_fields(page.reading, line))
        for sheet in sheets.values():
            sheet.write_header()
        spool.seek(0)
        for index, *fields in map(json.loads, spool):
            sheets[index].write_row(_StoredRow(*fields))
    return sum(parser.ambiguous_count for sheet in sheets.values() for parser in sheet.number_parsers)


class _StoredRow(NamedTuple):
    texts: list[str]
    doubtful_columns: list[int]
    file: str
    page: int


class _RegisterSheet:
    """The worksheet of one layout. `add_row` is the first pass over its rows, and `write_row` the second."""

    def __init__(
        self, workbook: Workbook, index: int, table: RegisterTable, decimal: DecimalSeparator | None
    ) -> None:
        self._title = f"Register {table.sheet + 1}" if table.sheet else "Register"
        self._sheet: Any = workbook.create_sheet(self._title, index)
        self._header = [*format_column_labels(table.column_names), *SOURCE_COLUMNS]
        self._text_lengths, self._row_count = list(map(len, self._header)), 1
        self.number_parsers = [ColumnNumberParser(name, decimal) for name in table.column_names]

    def list_cell_records(self, page: PageReading, table: RegisterTable) -> Iterator[tuple[Any, ...]]:
        """Yields the rows of the worksheet Cells. Call it before adding the rows of `table`."""
        first_body_row = min((cell.row for cell in table.cells if not cell.header), default=0)
        for cell in table.cells:
            row_number = 1 if cell.header else self._row_count + cell.row - first_body_row + 1
            address = f"{get_column_letter(cell.column + 1)}{row_number}"
            position = cell.row, cell.column, cell.row_span, cell.column_span, cell.header
            yield self._title, address, *position, *_list_text_fields(page, cell)

    def add_row(self, row: SheetRow) -> _StoredRow:
        if self._row_count == MAX_ROW_COUNT:
            raise ValueError(
                f"a sheet has over {MAX_ROW_COUNT - 1:,} rows, the limit in XLSX; select fewer pages"
            )
        self._row_count += 1
        texts = row.texts
        for parser, text in zip(self.number_parsers, texts, strict=True):
            parser.add_text(text)
        self._text_lengths = list(map(max, self._text_lengths, map(len, [*texts, row.file, str(row.page)])))
        doubtful_columns = [cell.column for cell in row.cells if cell and cell.is_doubtful]
        return _StoredRow(texts, doubtful_columns, row.file, row.page)

    def write_header(self) -> None:
        set_column_widths(self._sheet, self._text_lengths)
        append_header(self._sheet, self._header)

    def write_row(self, row: _StoredRow) -> None:
        cells = [
            create_number_cell(self._sheet, *number)
            if (number := parser.parse_text(text))
            else create_text_cell(self._sheet, text)
            for parser, text in zip(self.number_parsers, row.texts, strict=True)
        ]
        for column in row.doubtful_columns:
            cells[column].fill = DOUBTFUL_FILL
        self._sheet.append([*cells, create_text_cell(self._sheet, row.file), row.page])


def _list_text_fields(page: PageReading, item: RegisterCell | LineReading) -> tuple[str | float, ...]:
    return item.text, *map(float, (item.confidence, item.error_rate, *item.bbox)), page.file, page.number
