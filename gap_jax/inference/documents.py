"""Reads the pages of documents as one stream, and joins the tables that continue across pages."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from core_jax.io.documents import DocumentPage
from core_jax.io.images import ImageSource, UnreadableImage
from gap_jax.inference.engine import Engine
from gap_jax.inference.page_analyzer import PageAnalysis, TableLocation
from gap_jax.inference.table_reader import TableInput, read_tables
from gap_jax.pages.joining import PageTable, find_repeated_rows, join_tables
from gap_jax.prediction import PageReading, TablePart, TableReading

type PageResult = tuple[int, PageReading | UnreadableImage]  # with the index of its document


class LoadedPage(NamedTuple):
    document_index: int
    source: ImageSource
    page: DocumentPage | UnreadableImage
    analyze: Callable[[DocumentPage], PageAnalysis]


class _PageKey(NamedTuple):
    document_index: int
    name: ImageSource  # for error messages
    page: PageReading | UnreadableImage  # without its tables
    locations: list[TableLocation] | None


def read_documents(engine: Engine, pages: Iterable[LoadedPage], join: bool) -> Iterator[PageResult]:
    """Yields the reading of each page in order, after an error for each of its tables that is unreadable."""
    joiner = _Joiner()
    for (index, name, page, locations), results in read_tables(engine, map(_analyze_page, pages)):
        errors = [page] if isinstance(page, UnreadableImage) else []
        errors += [
            UnreadableImage(name, index, result) for result in results if isinstance(result, ValueError)
        ]
        if errors or locations is None:
            yield from joiner.flush()
            yield from ((index, error) for error in errors)
        if isinstance(page, UnreadableImage):
            continue
        if locations is None:
            if isinstance(results[0], TableReading):
                yield index, replace(page, tables=(results[0],))
            continue
        tables = [
            PageTable(
                replace(result, parts=(TablePart(page.number, location.bbox, 0),)), location.surroundings
            )
            for result, location in zip(results, locations, strict=True)
            if isinstance(result, TableReading)
            and (result.table.columns > 1 or location.bbox == (0, 0, *page.size))
        ]
        yield from joiner.add_page(index, page, tables)
        if not join:
            yield from joiner.flush()
    yield from joiner.flush()


def _analyze_page(loaded: LoadedPage) -> tuple[_PageKey, list[TableInput]]:
    index, name, page = loaded.document_index, loaded.source, loaded.page
    if isinstance(page, UnreadableImage):
        return _PageKey(index, "", page, None), []
    if page.is_pdf or page.page_count > 1:
        name = f"{name}: page {page.number}"
    try:
        tables, locations = loaded.analyze(page)
    except (ValueError, OSError) as error:
        return _PageKey(index, "", UnreadableImage(name, index, error), None), []
    return _PageKey(index, name, PageReading(page.number, page.size, ()), locations), tables


@dataclass
class _Joiner:
    """Holds back the pages from the start of the last table, until it is known where that table ends."""

    document_index: int = -1
    pages: list[PageReading] = field(default_factory=list)  # the first lacks the open table
    parts: list[PageTable] = field(default_factory=list)
    repeated_counts: list[int] = field(default_factory=list)

    def add_page(
        self, document_index: int, page: PageReading, tables: list[PageTable]
    ) -> Iterator[PageResult]:
        is_next_page = self.parts and (document_index, page.number) == (
            self.document_index,
            self.pages[-1].number + 1,
        )
        if is_next_page and tables and (count := find_repeated_rows(self.parts, tables[0])) is not None:
            self.parts.append(tables[0])
            self.repeated_counts.append(count)
            if not (tables := tables[1:]):
                self.pages.append(page)
                return
        yield from self.flush()
        self.document_index, self.parts, self.repeated_counts = document_index, tables[-1:], [0]
        self.pages = [replace(page, tables=tuple(table.reading for table in tables[:-1]))]

    def flush(self) -> Iterator[PageResult]:
        if self.parts:
            joined = join_tables([part.reading for part in self.parts], self.repeated_counts)
            self.pages[0] = replace(self.pages[0], tables=(*self.pages[0].tables, joined))
        yield from ((self.document_index, page) for page in self.pages)
        self.pages, self.parts = [], []
