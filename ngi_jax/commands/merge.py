"""The `ngi-jax merge` command."""

import logging
from collections.abc import Sequence
from pathlib import Path

import click

from core_jax.cli.output_options import is_directory_argument, overwrite_option
from core_jax.io.output_guard import OutputGuard

_FILE_SUFFIXES = (".csv", ".json", ".pdf", ".tsv", ".txt", ".xml", ".zip")

logger = logging.getLogger(__name__)


@click.command()
@click.argument(
    "paths",
    metavar="CORRECTIONS...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@click.option(
    "-o",
    "--out",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False),
    help="The output directory. It keeps the corrections that were merged into it before.",
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["alto", "page", "text", "pdf"], case_sensitive=False),
    help="[default: that of each ALTO or PAGE file, and PAGE for detected lines]",
)
@click.option(
    "--replace-text",
    is_flag=True,
    help="Replace the existing text of unedited lines with the predictions. By default, only a page without "
    "text gets them.",
)
@overwrite_option
def merge(
    paths: Sequence[Path], out: str, format_name: str | None, replace_text: bool, overwrite: bool
) -> int:
    """Write corrected lines into copies of their pages.

    CORRECTIONS is a file saved by the review page of `ngi-jax read --format html`. If several files have a
    line, its latest edit applies.
    """
    # Imported here to reduce the startup time of the other commands.
    from ngi_jax.commands.merge_output import MergeWriter
    from ngi_jax.review.corrections import load_corrections

    if Path(out).suffix.lower() in _FILE_SUFFIXES and not is_directory_argument(out):
        raise ValueError(f"-o must be a directory, got {out}; select the file format with --format")
    pages = [page for path in paths for page in load_corrections(path)]
    writer = MergeWriter(
        pages, paths, Path(out), format_name, replace_text, OutputGuard("ngi-jax merge", overwrite)
    )
    errors = writer.write_files()
    for message in errors:
        click.echo(f"error: {message}", err=True)
    lines = [line for page in writer.pages for line in page.lines]
    checked_count = sum(line.is_checked for line in lines)
    edited_count = sum(line.corrected_text is not None for line in lines) - checked_count
    logger.info(
        "%s: of %s lines, %s are checked and %s are edited but not checked",
        out,
        *(f"{count:,}" for count in (len(lines), checked_count, edited_count)),
    )
    return int(bool(errors))
