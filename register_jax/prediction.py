"""The result types of register recognition. Coordinates are in the units of `PageReading.size`."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from gap_jax.formats.dataframe import import_pandas
from gap_jax.formats.numbers import DecimalSeparator
from ngi_jax import LineReading, PageReading
from ngi_jax.pages.results import Box, Polyline, compute_box
from register_jax.numbers import ColumnNumberParser

if TYPE_CHECKING:
    import pandas

MAX_TRUSTED_ERROR_RATE = 0.1  # a cell with a higher expected character error rate is doubtful
MIN_TRUSTED_ASSIGNMENT = 0.5  # as is one with a lower `assignment_confidence`


@dataclass(frozen=True)
class RegisterCell:
    """A cell whose top-left slot is at the zero-based `row` and `column` of its page's table.

    Attributes:
        polygon: the cell's outline on the page.
        lines: its lines in reading order. An empty cell has none.
        assignment_confidence: the grid model's probability that `lines` belong to this row.
    """

    row: int
    column: int
    row_span: int
    column_span: int
    header: bool
    polygon: Polyline = field(repr=False)
    lines: tuple[LineReading, ...] = field(default=(), repr=False)
    assignment_confidence: float = 1.0

    @property
    def text(self) -> str:
        """The texts of `lines`, joined by spaces."""
        return " ".join(line.text for line in self.lines if line.text)

    @property
    def confidence(self) -> float:
        """The product of `assignment_confidence` and the confidences of `lines`."""
        confidence = self.assignment_confidence
        for line in self.lines:
            confidence *= line.confidence
        return confidence

    @property
    def error_rate(self) -> float:
        """The expected character error rate of `text`. Unlike `confidence`, it ranks long cells."""
        lengths = [max(len(line.text), 1) for line in self.lines]
        error_count = sum(line.error_rate * length for line, length in zip(self.lines, lengths, strict=True))
        return error_count / max(sum(lengths), 1)

    @property
    def is_doubtful(self) -> bool:
        return self.error_rate > MAX_TRUSTED_ERROR_RATE or self.assignment_confidence < MIN_TRUSTED_ASSIGNMENT

    @property
    def bbox(self) -> Box:
        """(x0, y0, x1, y1) of the writing, or of `polygon` if the cell is empty."""
        return compute_box(tuple(point for line in self.lines for point in line.polygon) or self.polygon)


@dataclass(frozen=True)
class RegisterTable:
    """The part of a sheet that is on one page.

    Attributes:
        sheet: the index of the table's layout among those of the volume. 0 is the most common at its start.
        column_names: the header text of each column, or "". All tables of a sheet have the same.
        cells: they cover the grid exactly once, in row-major order. Header rows come first.
    """

    sheet: int
    column_names: tuple[str, ...]
    cells: tuple[RegisterCell, ...]

    @property
    def body_rows(self) -> list[list[RegisterCell | None]]:
        """One item per column of each row below the header. It is None where a spanning cell continues."""
        body = [cell for cell in self.cells if not cell.header]
        start = min((cell.row for cell in body), default=0)
        stop = max((cell.row + cell.row_span for cell in body), default=0)
        rows: list[list[RegisterCell | None]] = [[None] * len(self.column_names) for _ in range(start, stop)]
        for cell in body:
            rows[cell.row - start][cell.column] = cell
        return rows


@dataclass(frozen=True)
class RegisterPage:
    """One page.

    Attributes:
        reading: the page's file, number and size, and all of its lines: cell by cell, then `unassigned`.
        tables: usually one. A double page may have two, and a page without columns has none.
        unassigned: the lines in no cell, such as a title, a page number or a marginal note.
        has_own_grid: whether the cells are those of the PAGE file that was read.
    """

    reading: PageReading
    tables: tuple[RegisterTable, ...]
    unassigned: tuple[LineReading, ...]
    has_own_grid: bool = False


class SheetRow(NamedTuple):
    file: str
    page: int  # counted from 1 in `file`
    cells: list[RegisterCell | None]  # as in `RegisterTable.body_rows`

    @property
    def texts(self) -> list[str]:
        return [cell.text if cell else "" for cell in self.cells]


@dataclass(frozen=True)
class Sheet:
    """The rows of all pages that have the same columns."""

    column_names: tuple[str, ...]
    rows: tuple[SheetRow, ...]

    @property
    def column_labels(self) -> list[str]:
        return format_column_labels(self.column_names)

    def to_pandas(self, decimal: DecimalSeparator | None = None) -> "pandas.DataFrame":
        """Returns the rows as a data frame with numeric columns, indexed by file and page.

        Args:
            decimal: the decimal separator, "." or ",". By default it is inferred for each column.

        Raises:
            ImportError: if the `pandas` extra is not installed.
        """
        pandas = import_pandas()
        index = pandas.MultiIndex.from_tuples([row[:2] for row in self.rows], names=["file", "page"])
        rows, columns = [row.texts for row in self.rows], {}
        for column, name in enumerate(self.column_names):
            parser, texts = ColumnNumberParser(name, decimal), [row[column] for row in rows]
            for text in texts:
                parser.add_text(text)
            columns[column] = [
                number.value if (number := parser.parse_text(text)) else text or None for text in texts
            ]
        return pandas.DataFrame(columns, index).set_axis(self.column_labels, axis="columns")


@dataclass(frozen=True)
class RegisterReading:
    """The pages of a volume."""

    pages: tuple[RegisterPage, ...]

    @cached_property
    def sheets(self) -> list[Sheet]:
        """One sheet for each layout of columns. Most volumes have one."""
        located = [(table.sheet, table, page.reading) for page in self.pages for table in page.tables]
        sheets = []
        for _, group in groupby(sorted(located, key=lambda item: item[0]), lambda item: item[0]):
            items = list(group)
            rows = (SheetRow(page.file, page.number, row) for _, t, page in items for row in t.body_rows)
            sheets.append(Sheet(items[0][1].column_names, tuple(rows)))
        return sheets

    @property
    def rows(self) -> list[list[str]]:
        """The texts of the rows of all sheets, without headers."""
        return [row.texts for rows in map(attrgetter("rows"), self.sheets) for row in rows]


def format_column_labels(column_names: tuple[str, ...]) -> list[str]:
    """Returns `column_names`, with "Column 3" for an unnamed third column."""
    return [name or f"Column {number}" for number, name in enumerate(column_names, 1)]
