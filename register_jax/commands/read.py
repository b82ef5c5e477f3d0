"""The `register-jax read` command."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import click

from core_jax.backend.runtime import prepare_process
from core_jax.cli.output_options import list_model_inputs, overwrite_option
from core_jax.cli.progress import ProgressDisplay
from core_jax.io.images import UnreadableImage
from core_jax.io.output_guard import OutputGuard
from core_jax.io.page_selection import PageSelection
from gap_jax.formats.numbers import DecimalSeparator
from ngi_jax.commands.error_reporter import ErrorReporter
from ngi_jax.commands.options import (
    beam_option,
    detector_option,
    keep_text_option,
    list_recognizer_inputs,
    model_option,
    precision_option,
)
from ngi_jax.commands.read import estimate_page_count
from ngi_jax.commands.writers.base import OutputOptions
from ngi_jax.data.inputs import collect_inputs
from register_jax.commands.column_lms import load_column_lms, parse_column_lms
from register_jax.commands.read_output import SUFFIXES_BY_FORMAT, create_writer, infer_format
from register_jax.commands.summary import VolumeSummary, print_note
from register_jax.prediction import RegisterPage


@click.command()
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--lm",
    multiple=True,
    metavar="COLUMN=FILE",
    help="A word list, a text/count table, an ARPA file, or `none`, for one column. COLUMN counts from 1, or "
    "is a header's text. Several files for a column are mixed. [default: the model's n-gram]",
)
@click.option(
    "--adapt",
    is_flag=True,
    help="Build an n-gram from the confident cells of each column without --lm, and read its doubtful cells "
    "again.",
)
@click.option(
    "--pages", metavar="RANGES", help="The pages to read in each file, such as 1-3,7. [default: all]"
)
@click.option(
    "--double-pages",
    type=click.Choice(["auto", "join", "split"], case_sensitive=False),
    default="auto",
    help="`join` reads one table across the fold, and `split` a table on each half. [default: auto]",
)
@keep_text_option
@model_option
@detector_option
@click.option(
    "--grid-model",
    metavar="M",
    help="A table model's file or training directory. [default: the pretrained model]",
)
@beam_option
@precision_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(SUFFIXES_BY_FORMAT), case_sensitive=False),
    help="[default: inferred from the suffix of OUT, else csv]",
)
@click.option(
    "--decimal",
    type=click.Choice([".", ","]),
    help="The register's decimal separator, for numbers in XLSX. [default: inferred for each column]",
)
@click.option(
    "-o",
    "--out",
    metavar="OUT",
    help="A file, or a directory (end a new one with /); for page, also a .zip file. "
    "[default: standard output; for xlsx, a new file in the current directory]",
)
@overwrite_option
def read(
    paths: Sequence[Path],
    lm: Sequence[str],
    adapt: bool,
    pages: str | None,
    double_pages: Any,
    keep_text: bool,
    model: str | None,
    detector: str | None,
    grid_model: str | None,
    beam: int | None,
    precision: str,
    format_name: str | None,
    decimal: DecimalSeparator | None,
    out: str | None,
    overwrite: bool,
) -> int:
    """Transcribe handwritten tables. All inputs form one volume, whose rows are written as one sheet.

    PATH is a PDF, a TIFF or another image of a page; an ALTO or PAGE file; or a directory or zip file of
    these, such as a Transkribus export.
    """
    selection, lm_files = PageSelection.parse(pages), parse_column_lms(lm)
    inputs = collect_inputs(paths, preferred_format="page")
    for message in inputs.errors:
        click.echo(f"error: {message}", err=True)
    if not inputs.items:
        if inputs.errors:
            return 1
        raise ValueError("nothing to read: PATH contains no image, no PDF, and no ALTO or PAGE file")
    if any(item.lm for item in inputs.items):
        print_note("the manifest's `lm` column is ignored; pass --lm COLUMN=FILE")
    guard = OutputGuard("register-jax read", overwrite)
    options = OutputOptions.parse(out, guard, n_best=1, pages=selection, keep_text=keep_text)
    writer = create_writer(inputs, options, format_name, decimal)
    writer.check_paths(
        chain(
            inputs.files,
            list_recognizer_inputs(model, list(map(tuple, lm_files.values()))),
            list_model_inputs("ngi_jax", detector) if detector else (),
            list_model_inputs("gap_jax", grid_model),
        )
    )
    lms = load_column_lms(lm_files)

    from register_jax.recognizer import RegisterRecognizer  # imports JAX

    prepare_process()
    recognizer = RegisterRecognizer.load(model, precision, detector, grid_model)
    errors, summary = ErrorReporter(), VolumeSummary()
    page_count = estimate_page_count(inputs.items, selection)
    with ProgressDisplay(page_count, "pages", is_enabled=bool(out) or not sys.stdout.isatty()) as progress:
        results = recognizer.stream(
            [item.source for item in inputs.items],
            lms,
            beam,
            pages=selection,
            adapt=adapt,
            double_pages=double_pages,
            keep_text=keep_text,
            report_progress=progress.advance,
        )
        readable_pages = _report_results(results, errors, summary)
        if first_page := next(readable_pages, None):
            writer.write_pages(chain([first_page], readable_pages))
        elif out:
            raise ValueError(f"no page could be read, so {out} was not written")
    summary.print_messages(format_name or infer_format(options))
    for note in writer.notes:
        print_note(note)
    errors.report_unread_line_count()
    return int(errors.failed or bool(inputs.errors))


def _report_results(
    results: Iterable[RegisterPage | UnreadableImage], errors: ErrorReporter, summary: VolumeSummary
) -> Iterator[RegisterPage]:
    """Yields the readable pages."""
    for result in results:
        if isinstance(result, UnreadableImage):
            errors.report_page(result)
        else:
            errors.report_page(result.reading)
            summary.add_page(result)
            yield result
