"""Parses delimited text and XLSX sheets, and escapes cells for spreadsheet applications."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from core_jax.io import workbooks
from core_jax.io.file_types import identify_format

DELIMITERS = "\t;,"
_MAX_HEADER_LINE = 20  # title lines may precede the header
# Most TSV is unquoted, and a `"` in it is text. Quoted TSV is detected by a quoted first header cell,
# or by a quoted cell that contains a doubled quote or a line break.
_QUOTED_TSV = re.compile(r'\A"|(?:^|\t)"[^"\t]*(?:""|\n)(?:[^"\t]|"")*"(?:\t|$)', re.MULTILINE)
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"([^"\t\n]*)"(?![^\t\n])')
_MAX_HEADER_LENGTH = 100_000  # characters; below the field size limit of `csv`
_ENCODING_HINT = 'save the file as UTF-8 (in Excel, as "CSV UTF-8")'
# A signed number, with an optional exponent and percent sign, is not a formula; nor is a run of dashes.
_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?![\d.,]*(?:[eE][+-]?\d+)?%?$|-+$))")


class Header(NamedTuple):
    line_number: int
    offset: int  # of the line in the text
    delimiter: str
    cells: list[str]
    column_indices: dict[str, int]  # by column name, for the columns that the header has


def decode_text(content: bytes) -> str:
    """Decodes UTF-8, or UTF-16 ("Unicode text" on Windows), and normalizes line endings to LF.

    Raises:
        ValueError: `content` has an invalid byte sequence or a NUL, or is in a known binary format.
    """
    if format_name := identify_format(content):
        raise ValueError(f"the file is {format_name}, not plain text; save it as UTF-8 text or CSV")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line_number} is not UTF-8 text; {_ENCODING_HINT}") from error
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"line {line_number} contains a NUL byte, so this is not UTF-8 text; {_ENCODING_HINT}"
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_table(content: bytes, columns: Mapping[str, Collection[str]], required: Collection[str]) -> str:
    """Like `decode_text`, but converts an XLSX workbook to quoted TSV with one line per row.

    `columns` and `required`, as in `parse_records`, select among several sheets.

    Raises:
        ValueError: `content` cannot be decoded, or the choice of sheet is ambiguous.
    """
    if not workbooks.is_workbook(content):
        return decode_text(content)
    sheets = {title: _format_sheet(rows) for title, rows in workbooks.read_sheets(content).items()}
    texts = [text for text in sheets.values() if any(find_headers(text, columns, required))]
    if len(sheets) > 1 and len(texts) != 1:
        raise ValueError(
            f"the workbook has {len(sheets)} sheets ({', '.join(sheets)}); hide or delete all but one"
        )
    return next(iter(texts or sheets.values()), "")


def _format_sheet(rows: list[list[str]]) -> str:
    indices = sorted({index for row in rows for index, cell in enumerate(row) if cell})
    output = io.StringIO()
    csv.writer(output, delimiter="\t", quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
        [row[index] if index < len(row) else "" for index in indices] if any(row) else [] for row in rows
    )
    return output.getvalue()


def check_cell(cell: str, line_number: int) -> str:
    """Returns `cell`, or raises `ValueError` if it is a workbook cell that has no text."""
    if cell.startswith(workbooks.INVALID_CELL_PREFIX):
        raise ValueError(f"row {line_number} has {cell[1:]}; format the column as Text and retype the cell")
    return cell


def _is_quoted_tsv(text: str) -> bool:
    if _QUOTED_TSV.search(text):
        return True
    # Excel also quotes exactly those cells that contain the locale's list separator.
    quoted_cells, remainder = _QUOTED_CELL.findall(text), _QUOTED_CELL.sub("", text)
    return '"' not in remainder and any(
        separator not in remainder and all(separator in cell for cell in quoted_cells) for separator in ",;"
    )


def parse_rows(text: str, delimiter: str, first_line: int = 1) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the stripped, unescaped cells of each nonempty row.

    Args:
        text: from `decode_text`.
        delimiter: one of `DELIMITERS`.
        first_line: the line number of the start of `text`.

    Raises:
        ValueError: a quote is misplaced or unclosed.
    """
    is_quoted = delimiter != "\t" or ('"' in text and _is_quoted_tsv(text))
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line_number = first_line
    try:
        for row in reader:
            if any(cells := [unescape_formula(cell.strip()) for cell in row]):
                yield line_number, cells
            line_number = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {line_number} has a stray or unclosed quote ({error})") from error


def parse_records(
    text: str, columns: Mapping[str, Collection[str]], required: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]] | None:
    """Finds the header and the delimiter, and parses the rows after the header.

    Args:
        text: from `decode_text`. The header must be within the first `_MAX_HEADER_LINE` lines.
        columns: for each column name, its accepted headings in order of preference, case-folded and with
            letters and digits only.
        required: the names of the columns that the header must have.

    Returns:
        An iterator of (line number, cells by column name), with only the columns that the header has; or
        None if no line has all required columns.

    Raises:
        ValueError: the header has a duplicate column, or, during iteration, a row is malformed.
    """
    header = next(find_headers(text, columns, required), None)
    return parse_records_below(text, header, required) if header else None


def find_headers(
    text: str, columns: Mapping[str, Collection[str]], required: Collection[str]
) -> Iterator[Header]:
    """Yields each leading line that has all required columns. See `parse_records` for the arguments."""
    for line_number, match in enumerate(islice(re.finditer(r".*\n|.+", text), _MAX_HEADER_LINE), 1):
        line = match[0][:_MAX_HEADER_LENGTH]
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            cells = [
                cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
            headings = [normalize_heading(cell) for cell in cells]
            matches = {
                name: [headings.index(alias) for alias in aliases if alias in headings]
                for name, aliases in columns.items()
            }
            if all(matches[name] for name in required):
                column_indices = {name: indices[0] for name, indices in matches.items() if indices}
                yield Header(line_number, match.start(), delimiter, cells, column_indices)
                break


def normalize_heading(cell: str) -> str:
    """Returns the letters and digits of `cell`, case-folded and in NFC."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", cell)).casefold()


def parse_records_below(
    text: str, header: Header, required: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Parses the rows after `header`, a result of `find_headers`. See `parse_records`."""
    headings = [normalize_heading(cell) for cell in header.cells]
    for name, index in header.column_indices.items():
        if headings.count(headings[index]) > 1:
            raise ValueError(f"the header on line {header.line_number} has two {name} columns")
    rows = parse_rows(text[header.offset :], header.delimiter, header.line_number)
    records = _generate_records(rows, header.column_indices, required)
    if workbooks.INVALID_CELL_PREFIX not in text:
        return records
    return (
        (line_number, {name: check_cell(cell, line_number) for name, cell in cells.items()})
        for line_number, cells in records
    )


def _generate_records(
    rows: Iterator[tuple[int, list[str]]], column_indices: Mapping[str, int], required: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    _, header = next(rows)
    min_cell_count = max(column_indices[name] for name in required) + 1
    for line_number, cells in rows:
        if cells == header:  # repeated in concatenated files
            continue
        if any(cells[len(header) :]) or len(cells) < min_cell_count:
            cause = "a cell that contains the delimiter must be quoted"
            if len(cells) < min_cell_count:
                cause = f"it ends after {cells[-1][-40:]!r}"
            raise ValueError(
                f"line {line_number} has {len(cells)} cells and the header {len(header)}; {cause}"
            )
        yield (
            line_number,
            {name: cells[index] if index < len(cells) else "" for name, index in column_indices.items()},
        )


def escape_formula(text: str) -> str:
    """Prefixes an apostrophe if a spreadsheet would evaluate `text`, or `unescape_formula` would alter it."""
    return f"'{text}" if _FORMULA.match(text) or unescape_formula(text) != text else text


def unescape_formula(cell: str) -> str:
    """Removes the apostrophe that escapes a formula or a leading `"`. Any other, as in `'tis`, is text."""
    text = cell.lstrip("'")
    return cell.removeprefix("'") if text.startswith('"') or _FORMULA.match(text) else cell
