"""Writes XLSX workbooks row by row. A string is never interpreted as a formula, a number or a date."""

import errno
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lxml import etree
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font, PatternFill
from openpyxl.utils import get_column_letter

from core_jax.io.xml_text import replace_invalid_characters

type CellValue = str | float | None

MAX_TEXT_LENGTH = 32_767  # the XLSX limit; openpyxl would silently truncate longer text
MAX_ROW_COUNT = 1_048_576
HEADER_FONT = Font(bold=True)
DOUBTFUL_FILL = PatternFill("solid", fgColor="FFFFE699")
_MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH = 8, 60  # in characters
_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # Excel shows _x0041_ as A


@contextmanager
def write_workbook(path: Path) -> Iterator[Workbook]:
    """Yields a workbook whose rows are streamed to temporary files, and then saves it to `path`."""
    workbook = Workbook(write_only=True)
    try:
        yield workbook
        # Save to memory first: on a full disk, openpyxl cannot close its zip file.
        workbook.save(content := io.BytesIO())
    except BaseException as error:
        for sheet in workbook.worksheets:  # an open sheet would print an error when it is garbage-collected
            with suppress(Exception):
                sheet.close()
        if isinstance(error, etree.SerialisationError):  # lxml's form of an OSError, such as IO_ENOSPC
            code = getattr(errno, str(error).removeprefix("IO_"), errno.EIO)
            raise OSError(code, os.strerror(code)) from error
        raise
    path.write_bytes(content.getbuffer())


class RecordSheet:
    """A worksheet with one row per record. After `MAX_ROW_COUNT` rows it continues in "`title` 2".

    Args:
        workbook: from `write_workbook`.
        title: the worksheet's name.
        header: the column names.
        index: the worksheet's index in `workbook`, as in `list.insert`.
    """

    def __init__(self, workbook: Workbook, title: str, header: Sequence[str], index: int) -> None:
        self._workbook, self._title, self._header = workbook, title, header
        self._record_count = 0
        self._sheet = self._create_sheet(title, index)

    def append(self, values: Iterable[CellValue]) -> None:
        full_sheet_count, row_index = divmod(self._record_count, MAX_ROW_COUNT - 1)
        if full_sheet_count and not row_index:
            index = self._workbook.index(self._sheet) + 1
            self._sheet = self._create_sheet(f"{self._title} {full_sheet_count + 1}", index)
        self._record_count += 1
        row: list[Any] = [round(value, 4) if isinstance(value, float) else value for value in values]
        self._sheet.append([create_text_cell(self._sheet, x) if isinstance(x, str) else x for x in row])

    def _create_sheet(self, title: str, index: int) -> Any:
        append_header(sheet := self._workbook.create_sheet(title, index), self._header)
        return sheet


def append_header(sheet: Any, names: Iterable[str]) -> None:
    """Writes the first row of `sheet`, in bold type, and freezes it."""
    sheet.freeze_panes = "A2"
    cells = [create_text_cell(sheet, name) for name in names]
    for cell in cells:
        cell.font = HEADER_FONT
    sheet.append(cells)


def set_column_widths(sheet: Any, text_lengths: Iterable[int]) -> None:
    """Fits each column to its item of `text_lengths`. It has no effect after the first row is appended."""
    for number, length in enumerate(text_lengths, 1):
        width = min(max(length + 2, _MIN_COLUMN_WIDTH), _MAX_COLUMN_WIDTH)
        sheet.column_dimensions[get_column_letter(number)].width = width


def create_text_cell(sheet: Any, text: str) -> Any:
    """Returns a cell of `sheet`, which is blank if `text` is empty. Raises as `escape_cell_text`."""
    if not text:
        return WriteOnlyCell(sheet)
    cell = WriteOnlyCell(sheet, escape_cell_text(text))
    cell.data_type = "s"
    cell.quotePrefix = True  # keeps the value as text after editing
    return cell


def create_number_cell(sheet: Any, value: float, number_format: str) -> Any:
    cell = WriteOnlyCell(sheet, value)
    cell.number_format = number_format
    return cell


def escape_cell_text(text: str) -> str:
    """Returns `text` as XLSX stores it. Raises `ValueError` if that is longer than `MAX_TEXT_LENGTH`."""
    text = _ESCAPE.sub("_x005F_", replace_invalid_characters(text))
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"a cell has {len(text):,} characters; the limit in XLSX is {MAX_TEXT_LENGTH:,}")
    return text
