"""Reads the segmented pages of one volume, a chunk at a time, with the columns that earlier chunks set."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from ngi_jax import LineReading, Reading, UnreadableImage
from ngi_jax.inference.lm_cache import LmSource
from ngi_jax.pages.layout import enclose_polygons
from ngi_jax.pages.results import to_points, to_polyline
from register_jax import headers
from register_jax.adaptation import ColumnVocabularies, is_doubtful
from register_jax.ditto_marks import correct_ditto_mark
from register_jax.grid import Grid
from register_jax.layout.alignment import ColumnTemplates
from register_jax.layout.cells import build_grid
from register_jax.layout.page import TableLayout
from register_jax.prediction import RegisterCell, RegisterPage, RegisterTable
from register_jax.segmentation import SegmentedPage
from register_jax.stray_marks import remove_stray_rows

type ColumnLms = Mapping[int | str, LmSource]
type LineReader = Callable[[list[Image.Image], list[LmSource]], Iterable[Reading | UnreadableImage]]
type _ColumnKey = tuple[int, int]  # the index of a sheet, and of one of its columns


@dataclass
class _Sheet:
    names: headers.Names
    first_row: headers.Names = ()  # for selecting a column of a table whose header is not marked
    lms: dict[int, LmSource] = field(default_factory=dict)


@dataclass
class _PendingPage:
    segmented: SegmentedPage
    lines: list[LineReading]
    grids: list[tuple[int, Grid]] = field(default_factory=list)  # each with the index of its sheet
    read_indices: set[int] = field(default_factory=set)

    @property
    def has_own_grid(self) -> bool:
        return any(isinstance(table, Grid) for table in self.segmented.tables)

    def list_columns(self) -> list[_ColumnKey | None]:
        """Returns the column of each line that is below a header."""
        columns: list[_ColumnKey | None] = [None] * len(self.lines)
        for sheet, grid in self.grids:
            for cell, line_indices in zip(grid.table.cells, grid.cell_lines, strict=True):
                for index in [] if grid.table.is_header(cell) else line_indices:
                    columns[index] = sheet, cell.column
        return columns

    def join_header_texts(self, grid: Grid) -> headers.Names:
        return headers.join_header_texts(grid, [line.text for line in self.lines])


class VolumeReader:
    """Holds what the pages of a volume share: their columns, the columns' names and their n-grams.

    Args:
        read_lines: recognizes line images, each with its n-gram.
        lms: the n-gram of a column, by its number from 1 or its header's text.
        adapt: whether the other columns build an n-gram from their confident lines.
    """

    def __init__(self, read_lines: LineReader, lms: ColumnLms, adapt: bool) -> None:
        self._read_lines, self._lms = read_lines, lms
        self._vocabularies = ColumnVocabularies() if adapt else None
        self._templates, self._sheets = ColumnTemplates(), list[_Sheet]()
        self._sheet_indices: dict[tuple[str, int], int] = {}

    def read_chunk(self, segmented_pages: Sequence[SegmentedPage]) -> list[RegisterPage]:
        """Returns one result for each page.

        Raises:
            ValueError: this is the first chunk with a table, and no table has a column of `lms`.
        """
        pages = [_PendingPage(page, list(page.reading.lines)) for page in segmented_pages]
        known_count = len(self._sheets)
        self._build_grids(pages)

        # The headers come first, since they select the n-grams of the other lines.
        self._read_pending((page, index, None) for page in pages for index in _list_header_lines(page))
        for index in range(known_count, len(self._sheets)):
            self._name_columns(index, pages)
        if self._sheets and not known_count:
            self._check_columns()
        for page in pages:
            if not page.has_own_grid:
                page.grids = [
                    (
                        sheet,
                        headers.correct_header(grid, page.join_header_texts(grid), self._sheets[sheet].names),
                    )
                    for sheet, grid in page.grids
                ]

        columns = [
            (page, index, column) for page in pages for index, column in enumerate(page.list_columns())
        ]
        lms = [self._sheets[column[0]].lms.get(column[1]) if column else None for *_, column in columns]
        self._read_pending(
            (page, index, lm)
            for (page, index, _), lm in zip(columns, lms, strict=True)
            if lm is not None or index not in page.read_indices
        )
        if self._vocabularies:
            unlisted = [item for item, lm in zip(columns, lms, strict=True) if item[2] and lm is None]
            self._read_adapted(unlisted, self._vocabularies)
        for page in pages:
            if not page.has_own_grid:
                page.grids = [(sheet, remove_stray_rows(grid, page.lines)) for sheet, grid in page.grids]
        return [self._assemble_page(page) for page in pages]

    def _build_grids(self, pages: Sequence[_PendingPage]) -> None:
        layouts = [
            table for page in pages for table in page.segmented.tables if isinstance(table, TableLayout)
        ]
        aligned = iter(self._templates.align_pages([layout.edges for layout in layouts]))
        tables = []
        for page in pages:
            for table in page.segmented.tables:
                if isinstance(table, Grid):
                    tables.append((page, ("annotated", table.table.columns), table))
                else:
                    template_index, edges = next(aligned)
                    tables.append((page, ("detected", template_index), build_grid(table, edges)))
        # The most common layout is numbered first, so that a cover page does not become the first sheet.
        for (key, column_count), _ in Counter(
            (key, grid.table.columns) for _, key, grid in tables
        ).most_common():
            if key not in self._sheet_indices:
                self._sheet_indices[key] = len(self._sheets)
                self._sheets.append(_Sheet(("",) * column_count))
        for page, key, grid in tables:
            page.grids.append((self._sheet_indices[key], grid))

    def _name_columns(self, sheet_index: int, pages: Sequence[_PendingPage]) -> None:
        sheet = self._sheets[sheet_index]
        tables = [(page, grid) for page in pages for index, grid in page.grids if index == sheet_index]
        texts = [page.join_header_texts(grid) for page, grid in tables]
        marked = [
            names if grid.table.header_rows else None for names, (_, grid) in zip(texts, tables, strict=True)
        ]
        own_names = next(filter(None, marked), None) if tables[0][0].has_own_grid else None
        sheet.names, sheet.first_row = headers.estimate_names(marked) or own_names or sheet.names, texts[0]
        keys: dict[int, int | str] = {}
        for key, lm in self._lms.items():
            if (column := self._find_column(sheet, key)) is not None:
                if keys.setdefault(column, key) != key:
                    raise ValueError(
                        f"{keys[column]!r} and {key!r} are both column {column + 1}; give it once"
                    )
                sheet.lms[column] = lm

    @staticmethod
    def _find_column(sheet: _Sheet, key: int | str) -> int | None:
        if isinstance(key, str):
            return headers.find_column(key, sheet.names if any(sheet.names) else sheet.first_row)
        return key - 1 if key <= len(sheet.names) else None

    def _check_columns(self) -> None:
        for key in self._lms:
            if all(self._find_column(sheet, key) is None for sheet in self._sheets):
                columns = "; or ".join(headers.describe_columns(sheet.names) for sheet in self._sheets)
                raise ValueError(f"the register has no column {key!r}; its columns are {columns}")

    def _read_pending(
        self, jobs: Iterable[tuple[_PendingPage, int, LmSource]], keep_better: bool = False
    ) -> None:
        """Reads each page's line with its n-gram, all in shared batches."""
        items = [(page, index, lm, crop) for page, index, lm in jobs if (crop := page.segmented.crops[index])]
        if not items:
            return
        results = self._read_lines([item[3] for item in items], [item[2] for item in items])
        for (page, index, _, crop), result in zip(items, results, strict=True):
            line = page.lines[index]
            page.read_indices.add(index)
            if isinstance(result, UnreadableImage):
                page.lines[index] = replace(line, error=str(result).partition(": ")[2])
            elif not keep_better or result.confidence > line.confidence:
                page.lines[index] = replace(line, reading=correct_ditto_mark(result, crop))

    def _read_adapted(
        self, lines: Sequence[tuple[_PendingPage, int, _ColumnKey | None]], vocabularies: ColumnVocabularies
    ) -> None:
        for page, index, column in lines:
            vocabularies.add_reading(column, page.lines[index].reading)
        ngrams = vocabularies.estimate_ngrams()
        jobs = [
            (page, index, ngrams[column])
            for page, index, column in lines
            if column in ngrams and is_doubtful(page.lines[index].reading)
        ]
        self._read_pending(jobs, keep_better=True)

    def _assemble_page(self, page: _PendingPage) -> RegisterPage:
        reading, lines = page.segmented.reading, page.lines
        in_cells = [index for _, grid in page.grids for indices in grid.cell_lines for index in indices]
        outside = sorted(set(range(len(lines))) - set(in_cells))
        order: Sequence[int] = range(len(lines))
        if reading.kind == "detected":
            order = [*in_cells, *outside]
            for number, index in enumerate(order, 1):
                lines[index] = replace(lines[index], id=f"line_{number}")
        scale = np.divide(reading.size, reading.image_size)[None]
        tables = tuple(
            RegisterTable(sheet, self._sheets[sheet].names, tuple(_build_cells(grid, lines, scale)))
            for sheet, grid in page.grids
        )
        reading = replace(reading, lines=tuple(lines[index] for index in order))
        return RegisterPage(reading, tables, tuple(lines[index] for index in outside), page.has_own_grid)


def _list_header_lines(page: _PendingPage) -> Iterator[int]:
    """Yields the lines of each table's header, or of its first row, which may be one."""
    for _, grid in page.grids:
        for cell, line_indices in zip(grid.table.cells, grid.cell_lines, strict=True):
            if cell.row < max(grid.table.header_rows, 1):
                yield from line_indices


def _build_cells(grid: Grid, lines: Sequence[LineReading], scale: np.ndarray) -> Iterator[RegisterCell]:
    """`scale` converts pixels to the units of the page."""
    for cell, polygon, indices, confidence in zip(grid.table.cells, *grid[1:], strict=True):
        cell_lines = tuple(lines[index] for index in indices)
        outline = (
            polygon * scale
            if len(polygon)
            else enclose_polygons([to_points(line.polygon) for line in cell_lines])
        )
        yield RegisterCell(
            *cell[:4], grid.table.is_header(cell), to_polyline(outline), cell_lines, float(confidence)
        )
