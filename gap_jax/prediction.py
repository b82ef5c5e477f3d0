"""The result types of table recognition."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from core_jax.io.images import UnreadableImage
from gap_jax.formats.dataframe import build_dataframe
from gap_jax.formats.html import to_html
from gap_jax.formats.numbers import DecimalSeparator
from gap_jax.table import Table

if TYPE_CHECKING:
    import pandas

__all__ = ["PageReading", "ReadBox", "ReadCell", "TablePart", "TableReading", "UnreadableImage"]

DOUBT_THRESHOLD = 0.95  # a cell with a lower confidence is doubtful
UNREADABLE_TEXT = "\ufffd"  # stands for text that OCR detects and cannot read


class ReadBox(NamedTuple):
    """A text box. `confidence` is the probability of its assignment to a cell (or none), not of its text."""

    number: int  # its zero-based index among the input boxes
    bbox: tuple[float, ...]  # x0, y0, x1, y1
    text: str
    confidence: float


class ReadCell(NamedTuple):
    """A cell whose top-left slot is at the zero-based `row` and `column`, with its boxes in reading order."""

    row: int
    column: int
    row_span: int
    column_span: int
    header: bool
    text: str
    confidence: float
    boxes: tuple[ReadBox, ...]

    @property
    def is_doubtful(self) -> bool:
        return self.confidence < DOUBT_THRESHOLD


class TablePart(NamedTuple):
    """The part of a table that is on one page."""

    page: int  # counted from 1
    bbox: tuple[float, ...]  # x0, y0, x1, y1 from the top left, in points of a PDF or pixels of an image
    first_row: int


@dataclass(frozen=True)
class TableReading:
    """A recognized table. Each input box is in exactly one of `cells`, or in `unassigned`.

    Attributes:
        table: the grid and its texts.
        cells: in the order of `table.cells`.
        unassigned: the boxes that lie in no cell, such as a caption's, in reading order.
        unassigned_lines: their text, one string per line.
        parts: where the table is, with one part per page. Empty for an image that was read as one table.
    """

    table: Table
    cells: tuple[ReadCell, ...]
    unassigned: tuple[ReadBox, ...]
    unassigned_lines: tuple[str, ...]
    parts: tuple[TablePart, ...] = ()

    @property
    def page(self) -> int | None:
        """The page on which the table starts."""
        return self.get_page(0)

    @property
    def bbox(self) -> tuple[float, ...] | None:
        """The table's rectangle on `page`."""
        return self.parts[0].bbox if self.parts else None

    def get_page(self, row: int) -> int | None:
        """Returns the page that has the zero-based `row`."""
        return max((part.page for part in self.parts if part.first_row <= row), default=None)

    @property
    def html(self) -> str:
        """The table without unassigned text, in the markup that TEDS is computed on."""
        return to_html(self.table)

    @property
    def rows(self) -> list[list[str]]:
        """One text per slot. A spanning cell's text is in its top-left slot, and the rest are empty."""
        rows = [[""] * self.table.columns for _ in range(self.table.rows)]
        for cell in self.cells:
            rows[cell.row][cell.column] = cell.text
        return rows

    def to_pandas(self, decimal: DecimalSeparator | None = None) -> "pandas.DataFrame":
        """Returns the body as a data frame with numeric columns, labeled by the header rows.

        Args:
            decimal: the decimal separator, "." or ",". By default it is inferred for each column.

        Raises:
            ImportError: if the `pandas` extra is not installed.
        """
        return build_dataframe(self.table, decimal)


@dataclass(frozen=True)
class PageReading:
    """The tables of one page.

    Attributes:
        number: the page's position in its document, counted from 1.
        size: its width and height, in points of a PDF or pixels of an image.
        tables: the tables that start on this page, in reading order.
    """

    number: int
    size: tuple[float, float]
    tables: tuple[TableReading, ...]
