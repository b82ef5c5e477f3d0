"""Reads the cells of an XLSX workbook as text."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from core_jax.io.file_types import ZIP_SIGNATURE

MAX_WORKBOOK_BYTES = 1 << 29  # uncompressed; a full sheet of ten columns is smaller
# Starts the description of a cell whose displayed text is not stored. XML cannot contain this character.
INVALID_CELL_PREFIX = "\0"


def is_workbook(content: bytes) -> bool:
    return content.startswith(ZIP_SIGNATURE) and b"xl/workbook.xml" in content


def read_sheets(content: bytes) -> dict[str, list[list[str]]]:
    """Returns the rows of each visible, nonempty sheet, by title. Rows vary in length.

    A date, an error value or a formula without a result starts with `INVALID_CELL_PREFIX`, so that the caller
    can reject it only in the columns that it uses.

    Raises:
        ValueError: the workbook is corrupt or exceeds `MAX_WORKBOOK_BYTES`.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist() if member.filename.endswith(".xml"))
        if size > MAX_WORKBOOK_BYTES:
            raise ValueError(f"{size:,} uncompressed bytes are over the limit of {MAX_WORKBOOK_BYTES:,}")
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about unsupported styles
            sheets = _format_sheets(content)
    except Exception as error:  # openpyxl raises many exception types
        raise ValueError(f"the workbook cannot be read ({error}); save it again as XLSX or CSV") from error
    return {title: rows for title, rows in sheets.items() if any(map(any, rows))}


def _format_sheets(content: bytes) -> dict[str, list[list[str]]]:
    sheets: dict[str, list[list[str]]] = {}
    has_formulas = False
    for title, row in _iterate_rows(content, data_only=False):
        sheets.setdefault(title, []).append([_format_cell(cell) for cell in row])
        has_formulas = has_formulas or any(cell.data_type == "f" for cell in row)
    if has_formulas:  # openpyxl loads either the formulas or their cached results
        for title, row in _iterate_rows(content, data_only=True):
            for cell in row:
                if cell.value is not None or cell.data_type == "str":  # "str" without a value is ""
                    sheets[title][cell.row - 1][cell.column - 1] = _format_cell(cell)
    return sheets


def _iterate_rows(content: bytes, data_only: bool) -> Iterator[tuple[str, Any]]:
    import openpyxl

    workbook: Any = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some writers declare a wrong range, which would truncate the sheet
            yield from ((sheet.title, row) for row in sheet.iter_rows())


def _format_cell(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "f":
        return f"{INVALID_CELL_PREFIX}a formula without a saved result"
    if cell.data_type == "e":
        return f"{INVALID_CELL_PREFIX}the error value {value}"
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return f"{INVALID_CELL_PREFIX}a date or time, whose spelling is not stored"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if digits := re.fullmatch(r"(0+(?:\.(0+))?)(%?)", cell.number_format or ""):  # 007, 1.50 or 12%
            return f"{value * (100 if digits[3] else 1):0{len(digits[1])}.{len(digits[2] or '')}f}{digits[3]}"
        return f"{value:.15g}"
    return " ".join((value or "").split())
