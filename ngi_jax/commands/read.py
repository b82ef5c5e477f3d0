"""The `ngi-jax read` command."""

import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import click

from core_jax.cli.output_options import list_model_inputs, overwrite_option
from core_jax.cli.progress import ProgressDisplay
from core_jax.io.documents import count_pages
from core_jax.io.images import EncodedImage
from core_jax.io.output_guard import OutputGuard
from core_jax.io.page_selection import PageSelection
from ngi_jax.commands.options import (
    ReportingRecognizer,
    add_recognizer_options,
    detector_option,
    keep_text_option,
    list_recognizer_inputs,
    resolve_lms,
)
from ngi_jax.commands.read_output import FORMAT_NAMES, create_writer
from ngi_jax.commands.writers.base import OutputOptions, require_page
from ngi_jax.data.inputs import InputItem, collect_inputs

_MULTI_PAGE_SUFFIXES = (".pdf", ".tif", ".tiff")
_MAX_COUNTED_DOCUMENTS = 1000  # more are crops, which opening twice would slow down


@click.command()
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--layout",
    type=click.Choice(["auto", "line", "page"], case_sensitive=False),
    default="auto",
    help="`page` detects the lines, and `line` reads each image as one word or line. [default: auto]",
)
@click.option(
    "--pages", metavar="RANGES", help="The pages to read in each file, such as 1-3,7. [default: all]"
)
@keep_text_option
@add_recognizer_options
@detector_option
@click.option(
    "--n-best", type=int, default=1, metavar="N", help="Output up to N hypotheses per line. [default: 1]"
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(FORMAT_NAMES, case_sensitive=False),
    help="[default: inferred from the suffix of OUT, else text]",
)
@click.option(
    "-o",
    "--out",
    metavar="OUT",
    help="A file, or a directory (end a new one with /) for one file per page or input; for alto and "
    "page, also a .zip file. [default: standard output]",
)
@overwrite_option
def read(
    paths: Sequence[Path],
    layout: str,
    pages: str | None,
    keep_text: bool,
    model: str | None,
    lm: Sequence[str],
    beam: int | None,
    precision: str,
    detector: str | None,
    n_best: int,
    format_name: str | None,
    out: str | None,
    overwrite: bool,
) -> int:
    """Transcribe words, lines and pages.

    PATH is a PDF; an image of a page, a line or a word; an ALTO or PAGE file; a directory or zip file of
    these; or a manifest: a table with a `file` column and an optional `lm` column, which selects an n-gram
    per file.
    """
    selection = PageSelection.parse(pages)
    inputs = collect_inputs(paths, preferred_format="alto" if format_name == "alto" else "page")
    for message in inputs.errors:
        click.echo(f"error: {message}", err=True)
    if len(inputs.items) == sum(not page.lines for page in inputs.pages):
        if inputs.errors:
            return 1
        raise ValueError(
            "nothing to read: PATH contains no image, no PDF, and no ALTO or PAGE file with lines"
        )
    options = OutputOptions.parse(out, OutputGuard("ngi-jax read", overwrite), n_best, selection, keep_text)
    writer = create_writer(inputs, options, format_name)
    lms = resolve_lms([item.lm for item in inputs.items], lm)
    detector_inputs = list_model_inputs("ngi_jax", detector) if detector else ()
    writer.check_paths(chain(inputs.files, list_recognizer_inputs(model, [*lms, tuple(lm)]), detector_inputs))

    recognizer = ReportingRecognizer(model, precision, beam, detector)
    page_count = estimate_page_count(inputs.items, selection)
    unit = "pages" if inputs.pages or page_count > len(inputs.items) else "images"
    with ProgressDisplay(page_count, unit, is_enabled=bool(out) or not sys.stdout.isatty()) as progress:
        sources = [item.source for item in inputs.items]
        results = recognizer.read_pages(
            sources,
            lms,
            n_best,
            pages=selection,
            layout=layout,
            keep_text=keep_text,
            report_progress=progress.advance,
        )
        if (readable := require_page(results) if out else results) is None:
            raise ValueError(f"no image could be read, so {out} was not written")
        writer.write_pages(readable)
    recognizer.errors.report_unread_line_count()
    return int(recognizer.errors.failed or bool(inputs.errors))


def estimate_page_count(items: Sequence[InputItem], selection: PageSelection) -> int:
    documents = [
        source
        for source, file, _ in items
        if file.lower().endswith(_MULTI_PAGE_SUFFIXES) and isinstance(source, EncodedImage)
    ]
    if len(documents) > _MAX_COUNTED_DOCUMENTS:
        return len(items)
    return len(items) + sum(count_pages(source, selection) - 1 for source in documents)
