"""Chooses and writes the output files of `gap-jax read`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from pathlib import Path

import click

from core_jax.cli.output_options import is_directory_argument
from core_jax.cli.runner import open_output
from core_jax.io.output_guard import OutputGuard
from core_jax.io.output_paths import assign_output_paths
from gap_jax.formats.numbers import DecimalSeparator
from gap_jax.prediction import TableReading
from gap_jax.writers.text import FORMATS

SUFFIXES_BY_FORMAT = {  # the first is the default
    "html": (".html", ".htm"),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "xlsx": (".xlsx",),
    "markdown": (".md", ".markdown"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
}
FORMAT_BY_SUFFIX = {suffix: name for name, suffixes in SUFFIXES_BY_FORMAT.items() for suffix in suffixes}
DELIMITED_FORMATS = ("csv", "tsv")

type PageTables = tuple[int, Sequence[TableReading]]  # the index of an input, and the tables of one page


def list_accepted_suffixes(format_option: str | None, input_count: int) -> list[str]:
    if format_option:
        return [*SUFFIXES_BY_FORMAT[format_option], *[".txt"] * (format_option != "xlsx")]
    # JSON Lines is valid JSON only if it has one record.
    return [suffix for suffix in FORMAT_BY_SUFFIX if suffix != ".json" or input_count == 1]


def resolve_output_paths(inputs: Sequence[Path], output_format: str, out: str | None) -> list[Path] | None:
    """Returns one output path per input, or None if all tables go to a single output."""
    suffix = SUFFIXES_BY_FORMAT[output_format][0]
    if not out:
        if output_format != "xlsx":
            return None
        # Never overwrite with a default name: NAME.xlsx may be the source of NAME.png.
        default_paths = assign_output_paths(inputs, Path(), suffix)
        existing_paths = (
            path for directory in {path.parent for path in default_paths} for path in directory.glob("*")
        )
        return assign_output_paths(inputs, Path(), suffix, existing_paths)
    has_format_suffix = Path(out).suffix.lower() == suffix
    needs_separate_files = output_format == "xlsx" or (
        output_format in DELIMITED_FORMATS and len(inputs) > 1 and not Path(out).is_char_device()
    )
    if is_directory_argument(out) or (needs_separate_files and not has_format_suffix):
        if Path(out).is_file():
            raise ValueError(f"{out} is a file; -o must be a directory, for one {suffix} file per input")
        return assign_output_paths(inputs, Path(out), suffix)
    return None


@dataclass(frozen=True)
class TableWriter:
    """Writes the tables of `inputs` as they are read. Nothing is written for an input with no readable page.

    Attributes:
        inputs: the images and documents.
        output_format: a key of `SUFFIXES_BY_FORMAT`.
        guard: decides which files may be replaced.
        decimal: the decimal separator for XLSX, or None to infer it.
    """

    inputs: Sequence[Path]
    output_format: str
    guard: OutputGuard
    decimal: DecimalSeparator | None

    def write_one_output(self, pages: Iterator[PageTables], path: Path | None) -> None:
        """Writes all tables to `path`, or to standard output."""
        if first_page := next(pages, None):
            self._write_tables(chain([first_page], pages), path, len(self.inputs) > 1)

    def write_separate_outputs(
        self, pages: Iterable[PageTables], paths: Sequence[Path], print_paths: bool
    ) -> bool:
        """Writes each input's tables to its entry of `paths`, and returns whether all were written."""
        is_complete, reserved_paths = True, set(paths)
        for index, input_pages in groupby(pages, key=lambda page: page[0]):
            try:
                for path, file_pages in self._assign_files(input_pages, paths[index]):
                    if path != paths[index] and path in reserved_paths:
                        raise ValueError(f"{path} is also the output of another input; rename that input")
                    self._write_tables(file_pages, path, has_titles=False)
                    if print_paths:
                        click.echo(f"wrote {path}", err=True)
            except ValueError as error:
                click.echo(f"error: {self.inputs[index]}: {error}", err=True)
                is_complete = False
        return is_complete

    def _assign_files(
        self, pages: Iterable[PageTables], path: Path
    ) -> Iterator[tuple[Path, Iterable[PageTables]]]:
        """Gives each table of a page its own CSV or TSV file, so that every file is one rectangle."""
        if self.output_format not in DELIMITED_FORMATS:
            yield path, pages
            return
        for index, tables in pages:
            for number, table in enumerate(tables, 1):
                stem = f"{path.stem}-page{table.page}-table{number}" if table.parts else path.stem
                yield path.with_stem(stem), [(index, [table])]

    def _write_tables(self, pages: Iterable[PageTables], path: Path | None, has_titles: bool) -> None:
        tables = ((str(self.inputs[index]), table) for index, page_tables in pages for table in page_tables)
        if self.output_format == "xlsx":
            from gap_jax.writers.xlsx import save_xlsx

            assert path is not None
            with self.guard.write_file(path) as temporary_path:
                save_xlsx(tables, temporary_path, self.decimal)
            return
        first_tables = list(islice(tables, 2))
        if len(first_tables) > 1 and path and path.suffix.lower() == ".json" and not has_titles:
            raise ValueError(f"{path}: several tables cannot be written as .json; use the suffix .jsonl")
        text_format = FORMATS[self.output_format]
        with open_output(path, self.guard) as stream:
            stream.write(text_format.header)
            for filename, table in chain(first_tables, tables):
                stream.write(text_format.format_table(filename, table, has_titles or len(first_tables) > 1))
