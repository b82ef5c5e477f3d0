"""Converts PDF table datasets to the files that `gap-jax` reads: NAME.png, NAME.html and NAME_words.json.

python -m gap_jax.data.pdf_tables icdar2013 DIRECTORY_OR_TAR OUT
python -m gap_jax.data.pdf_tables fintabnet FinTabNet_1.0.0_cell_test.jsonl OUT/test
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import pypdfium2 as pdfium
from lxml import etree
from PIL import Image

from core_jax.cli.output_options import overwrite_option
from core_jax.cli.runner import run_command
from core_jax.errors import prefix_errors
from core_jax.io.image_locator import list_tar_members
from core_jax.io.images import EncodedImage
from core_jax.io.output_guard import OutputGuard
from core_jax.io.xml_text import replace_invalid_characters
from gap_jax.boxes import Boxes
from gap_jax.data.labelled import Region
from gap_jax.data.render.conventions import select_subtable
from gap_jax.formats.collection import extract_html, parse_json
from gap_jax.formats.html import from_html, to_html
from gap_jax.formats.pdf_text import extract_words
from gap_jax.table import Cell, Table

MARGIN_POINTS = 4
_DEFAULT_GUARD = OutputGuard("gap_jax.data.pdf_tables")


class PdfTable(NamedTuple):
    name: str
    pdf: EncodedImage
    page_index: int
    region: Region  # in points from the page's bottom left
    table: Table


def read_icdar2013(source: Path) -> Iterator[PdfTable]:
    """Yields the tables of each NAME-str.xml that has a NAME.pdf, which excludes alternative ground truths.

    Args:
        source: a directory or an uncompressed tar file.

    Raises:
        ValueError: if an annotation file is malformed.
    """
    all_files: list[EncodedImage] = (
        [*sorted(source.rglob("*"))] if source.is_dir() else [*list_tar_members(source)]
    )
    files = {Path(file.name).name: file for file in all_files}
    for stem in sorted(name.removesuffix(".pdf") for name in files if name.endswith(".pdf")):
        if (xml_file := files.get(f"{stem}-str.xml")) is not None:
            yield from read_icdar_document(files[f"{stem}.pdf"], xml_file)


def read_icdar_document(pdf: EncodedImage, xml_file: EncodedImage) -> list[PdfTable]:
    """Returns the tables of one NAME-str.xml, with one for each page of a table that has several."""
    with _translate_annotation_errors(xml_file, "ICDAR 2013"):
        return list(_parse_icdar_document(Path(pdf.name).stem, pdf, xml_file.read_bytes()))


def _parse_icdar_document(stem: str, pdf: EncodedImage, xml: bytes) -> Iterator[PdfTable]:
    root = etree.fromstring(xml, etree.XMLParser(resolve_entities=False))
    for table_number, element in enumerate(root.iter("table"), 1):
        pages = groupby(element.iter("region"), key=lambda region: int(region.attrib["page"]))
        for part_index, (page_number, regions) in enumerate(pages):
            name = f"{stem}-{table_number}" + (f"-{part_index + 1}" if part_index else "")
            yield PdfTable(name, pdf, page_number - 1, *_parse_icdar_table(list(regions)))


def _parse_icdar_table(regions: list[Any]) -> tuple[Region, Table]:
    cells, boxes = [], []
    for region in regions:
        for cell in region.iter("cell"):
            row, column = int(cell.get("start-row")), int(cell.get("start-col"))
            spans = int(cell.get("end-row", row)) - row + 1, int(cell.get("end-col", column)) - column + 1
            position = row + int(region.get("row-increment", 0)), column + int(region.get("col-increment", 0))
            if text := " ".join(cell.findtext("content", "").split()):
                cells.append(Cell(*position, *spans, text))
                boxes.append([float(cell.find("bounding-box").get(key)) for key in ("x1", "y1", "x2", "y2")])
    if not cells:
        raise ValueError("a table has no cell with text")
    top, left = min(cell.row for cell in cells), min(cell.column for cell in cells)
    table = Table.padded(cell._replace(row=cell.row - top, column=cell.column - left) for cell in cells)
    # ICDAR's indices also count blank lines, so rows and columns without text are removed.
    has_text = np.array([bool(cell.text) for cell in table.cells])[table.grid]
    rows, columns = (np.flatnonzero(has_text.any(axis=axis)).tolist() for axis in (1, 0))
    x0, y0, x1, y1 = zip(*boxes, strict=True)
    return (min(x0), min(y0), max(x1), max(y1)), select_subtable(table, rows, columns)


def read_fintabnet(source: Path) -> Iterator[PdfTable]:
    """Yields the tables of a FinTabNet annotation file.

    Args:
        source: a JSON Lines file in the same directory as FinTabNet's `pdf` directory.

    Raises:
        ValueError: if a record is malformed.
    """
    with source.open("rb") as lines:
        for line_number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            with _translate_annotation_errors(f"{source}: line {line_number}", "FinTabNet"):
                record = parse_json(line)
                name, pdf = str(record["table_id"]), source.parent / "pdf" / record["filename"]
                region, table = tuple(map(float, record["bbox"])), from_html(extract_html(record))
                if len(region) != 4 or not all(map(math.isfinite, region)):
                    raise ValueError(f'"bbox" must be four finite numbers, got {record["bbox"]}')
            yield PdfTable(name, pdf, 0, region, table)


@contextmanager
def _translate_annotation_errors(location: object, dataset_name: str) -> Iterator[None]:
    """Converts the errors of a malformed annotation to a `ValueError` that starts with `location`."""
    with prefix_errors(location):
        try:
            yield
        except etree.XMLSyntaxError as error:
            raise ValueError(f"not valid XML: {error.msg}") from error
        except KeyError as error:
            raise ValueError(f"the {dataset_name} field {error} is missing") from error
        except (TypeError, AttributeError) as error:
            raise ValueError(
                f"a field of {dataset_name} is missing or has the wrong type ({error})"
            ) from error


def write_table(
    pdf_table: PdfTable, output_directory: Path, dpi: int, guard: OutputGuard = _DEFAULT_GUARD
) -> None:
    """Writes NAME.png, NAME.html and NAME_words.json for one table.

    The words come from the PDF's text layer, so they do not leak the cell structure.

    Args:
        pdf_table: the table, which is cropped with a margin of `MARGIN_POINTS`.
        output_directory: created if it does not exist.
        dpi: the resolution of the image.
        guard: decides which existing files may be replaced.

    Raises:
        ValueError: if the page cannot be loaded, or the region is outside the page.
    """
    image, words, height = _render_page(pdf_table.pdf, pdf_table.page_index, dpi)
    x0, y0, x1, y1 = pdf_table.region
    margins = MARGIN_POINTS * np.array([-1, -1, 1, 1])
    edges = (np.array([x0, height - y1, x1, height - y0]) + margins) * dpi / 72
    left, top, right, bottom = np.rint(edges).clip(0, image.size * 2).astype(int).tolist()
    if left >= right or top >= bottom:
        raise ValueError(
            f"{pdf_table.pdf}: region {pdf_table.region} of table {pdf_table.name} "
            "is empty or outside the page"
        )
    table_words = []
    for text, points in zip(words.texts, words.bounds.tolist(), strict=True):
        box = np.array(points) * dpi / 72 - [left, top, left, top]
        if 0 < box[::2].mean() < right - left and 0 < box[1::2].mean() < bottom - top:
            table_words.append({"bbox": box.round(1).tolist(), "text": text})
    image_path, words_path, label_path = _list_output_paths(pdf_table, output_directory)
    with guard.write_file(image_path) as path:
        image.crop((left, top, right, bottom)).save(path)
    guard.write_bytes(words_path, json.dumps(table_words).encode())
    guard.write_bytes(label_path, replace_invalid_characters(to_html(pdf_table.table)).encode())


def _list_output_paths(pdf_table: PdfTable, output_directory: Path) -> list[Path]:
    return [output_directory / f"{pdf_table.name}{suffix}" for suffix in (".png", "_words.json", ".html")]


def _render_page(pdf: EncodedImage, page_index: int, dpi: int) -> tuple[Image.Image, Boxes, float]:
    """Returns the page's image, its words, and its height in points."""
    try:
        with pdfium.PdfDocument(pdf.read_bytes()) as document:
            page = document[page_index]
            image, words = page.render(dpi / 72, grayscale=True).to_pil(), extract_words(page).boxes
            _, bottom, _, top = page.get_cropbox()
    except pdfium.PdfiumError as error:
        raise ValueError(f"{pdf}: cannot read page {page_index + 1}: {error}") from error
    return image, words, top - bottom  # ICDAR 2013 uses the unrotated height, even on a rotated page


READERS: dict[str, Callable[[Path], Iterator[PdfTable]]] = {
    "icdar2013": read_icdar2013,
    "fintabnet": read_fintabnet,
}


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("kind", type=click.Choice(list(READERS)))
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--dpi", type=click.IntRange(36, 600), default=144, show_default=True, help="Image resolution.")
@overwrite_option
def convert_dataset(kind: str, source: Path, out: Path, dpi: int, overwrite: bool) -> None:
    """Convert a PDF table dataset to NAME.png, NAME.html and NAME_words.json files in the directory OUT.

    SOURCE is a directory or tar file for icdar2013, and a JSON Lines file next to the pdf directory for
    fintabnet.
    """
    guard, table_count = replace(_DEFAULT_GUARD, overwrite=overwrite), 0
    for pdf_table in READERS[kind](source):
        guard.check_paths(_list_output_paths(pdf_table, out), [source])
        write_table(pdf_table, out, dpi, guard)
        table_count += 1
    if not table_count:
        raise ValueError(f"{source}: no {kind} tables found; see --help for the expected SOURCE")
    print(f"{table_count:,} tables in {out}", file=sys.stderr)


def main() -> None:
    run_command(convert_dataset)


if __name__ == "__main__":
    main()
