"""Writes the training pages of the grid model, as images with PAGE files. See configs/registers.py."""

from collections.abc import Sequence
from pathlib import Path

import click

from core_jax.cli.progress import track_progress
from core_jax.cli.runner import run_command
from core_jax.io.fonts import find_font_files
from ngi_jax.data.dataset import load_rows
from ngi_jax.pages.discovery import find_pages
from register_jax.training.composition import compose_page
from register_jax.training.ink_pieces import InkSource
from register_jax.training.lectaurep import label_page

_EXISTING_PATH = click.Path(exists=True, path_type=Path)


@click.group()
def prepare() -> None:
    """Write labeled register pages to a new or empty directory."""


def _check_empty(context: click.Context, parameter: click.Parameter, directory: Path) -> Path:
    if directory.exists() and any(directory.iterdir()):
        raise click.BadParameter(f"{directory} is not empty")
    return directory


_out_option = click.option(
    "-o", "--out", required=True, type=click.Path(file_okay=False, path_type=Path), callback=_check_empty
)


@prepare.command()
@click.argument("datasets", nargs=-1, required=True, type=_EXISTING_PATH)
@click.option("--fonts", multiple=True, help="A glob pattern of fonts for the headers.")
@click.option("--count", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--seed", default=0, show_default=True, help="That of the first page; each page adds 1.")
@_out_option
def compose(datasets: Sequence[Path], fonts: Sequence[str], count: int, seed: int, out: Path) -> None:
    """Compose pages from the training rows of word and line DATASETS. One must have single digits."""
    source = InkSource([row for path in datasets for row in load_rows(path) if row.split in ("", "train")])
    font_paths: list[str | None] = [*find_font_files(fonts)] or [None]
    for page_seed in track_progress(range(seed, seed + count), count):
        compose_page(source, font_paths, page_seed).save(out, f"{page_seed:06}")


@prepare.command()
@click.argument("files", nargs=-1, required=True, type=_EXISTING_PATH)
@_out_option
def lectaurep(files: Sequence[Path], out: Path) -> int:
    """Derive the cells of LECTAUREP's ALTO FILES: repertoires with column types, or registers of divorces."""
    pages, errors = find_pages(files)
    for page in track_progress(pages, len(pages)):
        try:
            label_page(page).save(out, Path(page.file.name).stem)
        except ValueError as error:
            errors.append(str(error))
    for message in errors:
        click.echo(f"error: {message}", err=True)
    return int(bool(errors))


if __name__ == "__main__":
    run_command(prepare)
