"""`gap-jax read`."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import click

from core_jax.backend.runtime import prepare_process
from core_jax.cli.output_options import is_directory_argument, list_model_inputs, overwrite_option
from core_jax.cli.progress import ProgressDisplay
from core_jax.io.documents import count_pages, find_documents
from core_jax.io.images import UnreadableImage
from core_jax.io.output_guard import OutputGuard
from core_jax.io.page_selection import PageSelection
from gap_jax.commands import read_output
from gap_jax.formats.numbers import DecimalSeparator, parse_numbers
from gap_jax.formats.words import find_words_file
from gap_jax.pages.layout import LAYOUTS, Layout
from gap_jax.prediction import DOUBT_THRESHOLD, UNREADABLE_TEXT, PageReading, TableReading

model_option = click.option(
    "--model", metavar="M", help="A model file or training directory. [default: the pretrained model]"
)
detector_option = click.option(
    "--detector",
    metavar="M",
    help="A table detector's model file or training directory. [default: the pretrained detector]",
)


@click.command()
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--layout",
    type=click.Choice(LAYOUTS),
    default="auto",
    show_default=True,
    help="`page` detects the tables, `table` reads each image or page as one table, and `auto` decides.",
)
@click.option(
    "--pages", metavar="RANGES", help="The pages to read in each file, such as 1-3,7. [default: all]"
)
@click.option(
    "--join/--no-join", default=True, show_default=True, help="Join tables that continue across pages."
)
@model_option
@detector_option
@click.option(
    "--words",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="One image's text boxes, as JSON or Tesseract's TSV. "
    "[default: NAME_words.json or NAME_words.tsv next to NAME.png, a PDF's text layer, else OCR]",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(list(read_output.SUFFIXES_BY_FORMAT), case_sensitive=False),
    help="[default: inferred from the suffix of OUT, else html]",
)
@click.option(
    "--decimal",
    type=click.Choice([".", ","]),
    help="The document's decimal separator, for numbers in XLSX. [default: inferred for each column]",
)
@click.option(
    "-o",
    "--out",
    metavar="OUT",
    help="A file, or a directory (end a new one with /) for one file per input. "
    "[default: standard output; for xlsx, new files in the current directory]",
)
@overwrite_option
def read(
    paths: Sequence[Path],
    layout: Layout,
    pages: str | None,
    join: bool,
    model: str | None,
    detector: str | None,
    words: Path | None,
    output_format: str | None,
    decimal: DecimalSeparator | None,
    out: str | None,
    overwrite: bool,
) -> int:
    """Recognize tables. PATH is a PDF, an image of a page or of one table, or a directory of such files."""
    inputs, selection = list(find_documents(paths)), PageSelection.parse(pages)
    if words and len(inputs) > 1:
        raise ValueError(
            f"--words gives one image's boxes, but there are {len(inputs):,} images; "
            "put NAME_words.json next to each NAME.png"
        )
    output_file = Path(out) if out and not is_directory_argument(out) else None
    suffixes = read_output.list_accepted_suffixes(output_format, len(inputs))
    output_suffix = (output_file or Path()).suffix.lower()
    output_format = output_format or read_output.FORMAT_BY_SUFFIX.get(output_suffix, "html")
    output_paths = read_output.resolve_output_paths(inputs, output_format, out)
    guard = OutputGuard("gap-jax read", overwrite)
    model_paths = chain(list_model_inputs("gap_jax", model), list_model_inputs("gap_jax", detector))
    input_paths = chain(inputs, map(find_words_file, inputs), [words], model_paths)
    guard.check_paths(dict.fromkeys([output_file, *(output_paths or ())]), input_paths, suffixes)

    from gap_jax.inference.recognizer import TableRecognizer

    prepare_process()
    recognizer = TableRecognizer.load(model, detector)
    reporter = _Reporter(inputs, output_format, decimal)
    writer = read_output.TableWriter(inputs, output_format, guard, decimal)
    page_count = sum(count_pages(path, selection) if path.is_file() else 1 for path in inputs)
    with ProgressDisplay(page_count, "pages", is_enabled=bool(out) or not sys.stdout.isatty()) as progress:
        results = recognizer.stream_pages(
            inputs, selection, words=words, layout=layout, join=join, on_page=progress.advance
        )
        if output_paths is None:
            writer.write_one_output(reporter.filter_results(results), output_file)
        elif not writer.write_separate_outputs(reporter.filter_results(results), output_paths, not out):
            reporter.has_errors = True
    reporter.print_summary()
    return int(reporter.has_errors)


class _Reporter:
    """Prints the errors, and what the user should check or the output format omits, to standard error."""

    def __init__(self, inputs: Sequence[Path], output_format: str, decimal: DecimalSeparator | None) -> None:
        self._inputs, self._format, self._decimal = inputs, output_format, decimal
        self._table_counts: dict[int, int] = {}
        self._counts: Counter[str] = Counter()
        self.has_errors = False

    def filter_results(
        self, results: Iterable[tuple[int, PageReading | UnreadableImage]]
    ) -> Iterator[read_output.PageTables]:
        """Yields the tables that can be written."""
        for index, result in results:
            if isinstance(result, UnreadableImage):
                self._print_error(str(result))
                continue
            self._table_counts[index] = self._table_counts.get(index, 0) + len(result.tables)
            tables = [table for table in result.tables if self._check_table(self._inputs[index], table)]
            if tables or not result.tables:
                yield index, tables

    def print_summary(self) -> None:
        for index in (index for index, count in self._table_counts.items() if not count):
            _print_note(
                f"{self._inputs[index]}: no table found; --layout table reads a whole page as one table"
            )
        if doubtful_count := self._counts["doubtful"]:
            marking = "they are shaded" if self._format in ("html", "xlsx") else "HTML and XLSX shade them"
            _print_note(
                f"{doubtful_count:,} of {self._counts['cells']:,} cells are doubtful "
                f"(confidence below {DOUBT_THRESHOLD}); {marking}"
            )
        if ambiguous_count := self._counts["ambiguous"]:
            _print_note(
                f"{ambiguous_count:,} values such as 1,234 stay text because their decimal separator is "
                "ambiguous; pass --decimal . or --decimal , to convert them"
            )
        if self._counts["unassigned"]:
            _print_note("text in no cell is in the sheet Unassigned")

    def _check_table(self, path: Path, table: TableReading) -> bool:
        name = f"{path}: page {table.page}" if table.parts else str(path)
        if self._format == "xlsx":
            from gap_jax.writers.xlsx import check_text_lengths

            try:
                check_text_lengths(table)
            except ValueError as error:
                self._print_error(f"{name}: {error}")
                return False
            ambiguous_count = len(parse_numbers(table.table, self._decimal).ambiguous_indices)
            self._counts.update(ambiguous=ambiguous_count, unassigned=len(table.unassigned))
        self._counts.update(cells=len(table.cells), doubtful=sum(cell.is_doubtful for cell in table.cells))
        if unreadable_count := sum(UNREADABLE_TEXT in cell.text for cell in table.cells):
            _print_note(
                f"{name}: the text of {unreadable_count:,} cells could not be read and is marked "
                f"{UNREADABLE_TEXT}; for a script that OCR lacks, provide a words file"
            )
        if not table.cells and not table.unassigned:
            _print_note(f"{name}: no text, so the table is empty")
        elif table.unassigned_lines and self._format in read_output.DELIMITED_FORMATS:
            lines = " / ".join(map(repr, table.unassigned_lines))
            _print_note(f"{name}: in no cell, so not in the {self._format.upper()}: {lines}")
        return True

    def _print_error(self, message: str) -> None:
        click.echo(f"error: {message}", err=True)
        self.has_errors = True


def _print_note(message: str) -> None:
    click.echo(f"note: {message}", err=True)
