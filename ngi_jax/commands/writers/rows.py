"""Writes text, TSV, CSV or JSON Lines, with one row per line."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TextIO

from core_jax.cli.output_options import is_stream
from core_jax.cli.runner import open_output
from core_jax.io.output_guard import InputPaths
from core_jax.io.output_paths import assign_output_paths, rebase_path
from ngi_jax.commands.writers.base import OutputOptions, PageResults, assign_page_paths, group_by_document
from ngi_jax.data.inputs import ReadInputs
from ngi_jax.formats.predictions import FORMATS, OutputColumns
from ngi_jax.pages.results import PageReading

FORMAT_BY_SUFFIX = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}
_MAX_SPOOL_MEMORY_BYTES = 16 << 20


class RowWriter:
    """Writes to standard output, to one file, or to a directory: text per page, other formats per input."""

    def __init__(self, inputs: ReadInputs, options: OutputOptions, format_name: str | None) -> None:
        name = (
            format_name or FORMAT_BY_SUFFIX.get(options.suffix) or ("jsonl" if options.n_best > 1 else "text")
        )
        if name == "text" and options.n_best > 1:
            raise ValueError(
                f"--format text does not support --n-best {options.n_best}; choose another --format"
            )
        self._format, self._options = FORMATS[name], options
        self._columns = OutputColumns(has_line_id=bool(inputs.pages), n_best=options.n_best)
        self._may_detect_lines = len(inputs.items) > len(inputs.pages)
        self._rebase_path = lru_cache(maxsize=1)(rebase_path)
        self._suffixes = list(FORMAT_BY_SUFFIX)
        self._suffix_remedy = "" if format_name else ".pdf, .html, .xml or .zip"
        if format_name:
            self._suffixes = [
                *dict.fromkeys((*self._format.suffixes, ".txt")),
                *[".json"] * (name == "jsonl"),
            ]
        self._page_paths: dict[tuple[int, int], Path] = {}
        self._document_paths: list[Path] = []
        if options.path and options.is_directory and name == "text":
            self._page_paths = assign_page_paths(inputs.items, options.pages, options.path, ".txt")
        elif options.path and options.is_directory:
            files = [Path(item.file) for item in inputs.items]
            self._document_paths = assign_output_paths(files, options.path, self._format.suffixes[0])

    def check_paths(self, input_paths: InputPaths) -> None:
        paths = [*self._page_paths.values(), *self._document_paths]
        self._options.guard.check_paths(
            paths or [self._options.path], input_paths, self._suffixes, self._suffix_remedy
        )

    def write_pages(self, results: PageResults) -> None:
        """A file in a directory is written only if one of its pages was read."""
        if self._page_paths:
            for index, page in results:
                if page:
                    self._write_rows(self._page_paths[index, page.number], [page])
        elif self._document_paths:
            for index, document_results in group_by_document(results):
                self._write_rows(self._document_paths[index], (page for _, page in document_results))
        else:
            self._write_rows(self._options.path, (page for _, page in results))

    def _write_rows(self, path: Path | None, pages: Iterable[PageReading | None]) -> None:
        directory = (
            path.parent.resolve() if path and self._format.is_dataset and not is_stream(path) else None
        )
        with open_output(path, self._options.guard) as stream:
            columns, pages = self._columns, iter(pages)
            if self._format.is_dataset and self._may_detect_lines:
                columns, pages = self._start_table(stream, pages, directory)
            else:
                stream.write(self._format.format_header(columns))
            previous_index = None
            for page in pages:
                if page and page.index == previous_index:
                    stream.write(self._format.page_separator)
                previous_index = page.index if page else previous_index
                stream.write(self._format_page(page, directory, columns))

    def _start_table(
        self, stream: TextIO, pages: Iterator[PageReading | None], directory: Path | None
    ) -> tuple[OutputColumns, Iterator[PageReading | None]]:
        """Writes the header and the rows before the first page with detected lines, which adds columns.

        Returns:
            The columns, and the remaining pages.
        """
        variants = self._columns, self._columns._replace(has_line_id=True, has_position=True)
        with _open_spool() as plain_rows, _open_spool() as positioned_rows:
            columns, rows = variants[0], plain_rows
            for page in pages:
                if page and page.kind == "detected":
                    columns, rows, pages = variants[1], positioned_rows, chain([page], pages)
                    break
                plain_rows.write(self._format_page(page, directory, variants[0]))
                positioned_rows.write(self._format_page(page, directory, variants[1]))
            stream.write(self._format.format_header(columns))
            rows.seek(0)
            stream.writelines(rows)
        return columns, pages

    def _format_page(self, page: PageReading | None, directory: Path | None, columns: OutputColumns) -> str:
        if page is None:
            return self._format.unreadable_placeholder
        file = self._rebase_path(page.file, directory) if directory else page.file
        return "".join([self._format.format_row(file, page, line, columns) for line in page.lines])


def _open_spool() -> IO[str]:
    return SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES, "w+", encoding="utf-8", errors="surrogateescape")
