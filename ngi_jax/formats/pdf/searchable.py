"""Writes pages as one searchable PDF. Scans stay on disk until they are copied, so memory is bounded."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched, count, groupby
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import pikepdf
import pypdfium2 as pdfium

from core_jax.io.atomic_write import PARTIAL_PREFIX
from core_jax.io.images import EncodedImage, open_binary, open_frames
from core_jax.io.pdf_rendering import PAGES_PER_HANDLE, PDFIUM_LOCK, open_pdf
from ngi_jax.formats.pdf.existing_page import inspect_page
from ngi_jax.formats.pdf.font import add_font
from ngi_jax.formats.pdf.image_page import add_image_page
from ngi_jax.formats.pdf.text_layer import place_words, set_text_layer
from ngi_jax.pages.page import Page
from ngi_jax.pages.results import PageReading

_A4_SIZE = 595, 842  # points

logger = logging.getLogger(__name__)


def write_searchable_pdf(pages: Iterable[PageReading], path: Path) -> None:
    """Writes the scans of `pages`, with invisible text on each word.

    An input PDF is copied with all its pages. If it is the only input, it also keeps its bookmarks, metadata
    and permissions.

    Args:
        pages: at least one page, from files, in input order.
        path: the output file.
    """
    # The system's temporary directory may be in memory.
    parent = None if path.exists() and not path.is_file() else path.parent
    with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=parent) as directory:
        part_paths = (Path(directory, f"{number}.pdf") for number in count())
        parts: list[Path] = []
        for (_, source, is_pdf), document_pages in groupby(pages, attrgetter("index", "source", "is_pdf")):
            write_parts = _write_pdf_part if is_pdf else _write_image_parts
            parts += write_parts(
                source.image if isinstance(source, Page) else source, document_pages, part_paths
            )
        merged_path = parts[0] if len(parts) == 1 else _merge_parts(parts, next(part_paths))
        if parent:
            merged_path.replace(path)
        else:
            with merged_path.open("rb") as source, path.open("wb") as destination:
                shutil.copyfileobj(source, destination)


def _write_pdf_part(source: EncodedImage, pages: Iterator[PageReading], paths: Iterator[Path]) -> list[Path]:
    intact_source, hidden_text_count = _repair_pdf(source, next(paths)), 0
    with open_binary(intact_source) as file, open_binary(source) as pdfium_file, pikepdf.open(file) as pdf:
        font = add_font(pdf)
        for batch in batched(pages, PAGES_PER_HANDLE):
            with PDFIUM_LOCK, open_pdf(pdfium_file) as document:
                existing_pages = [inspect_page(document[page.number - 1]) for page in batch]
            for page, existing in zip(batch, existing_pages, strict=True):
                lines = [
                    existing.remove_duplicates(place_words(line, existing.transform)) for line in page.lines
                ]
                set_text_layer(pdf, pdf.pages[page.number - 1], font, lines)
                hidden_text_count += bool(existing.hidden_texts)
        pdf.save(path := next(paths), encryption=pdf.is_encrypted)
    if hidden_text_count:
        logger.info(
            "%s: kept the hidden text of another program on %d of its pages", source, hidden_text_count
        )
    return [path]


def _repair_pdf(source: EncodedImage, copy_path: Path) -> EncodedImage:
    """Returns `source` if pikepdf finds the pages that PDFium has read, and otherwise a copy of those pages.

    In the copy, a page that cannot be loaded is blank, so that the page numbers are unchanged.
    """
    with open_binary(source) as file, PDFIUM_LOCK, open_pdf(file) as document:
        with suppress(pikepdf.PdfError), open_binary(source) as same_file, pikepdf.open(same_file) as pdf:
            if len(pdf.pages) == len(document):
                return source
        with pdfium.PdfDocument.new() as copy:
            for index in range(len(document)):
                with suppress(pdfium.PdfiumError):
                    document[index].close()
                    copy.import_pages(document, [index])
                if len(copy) == index:
                    copy.new_page(*_A4_SIZE)
            copy.save(copy_path)
    return copy_path


def _write_image_parts(
    source: EncodedImage, pages: Iterator[PageReading], paths: Iterator[Path]
) -> list[Path]:
    parts = []
    with open_binary(source) as file:
        image, frame_indices = open_frames(file)
        for page in pages:
            with pikepdf.new() as pdf:
                transform = add_image_page(pdf, file, image, frame_indices[page.number - 1], page.image_size)
                lines = [place_words(line, transform) for line in page.lines]
                set_text_layer(pdf, pdf.pages[0], add_font(pdf), lines)
                pdf.save(path := next(paths), min_version="1.5")  # the first version with JPEG 2000
            parts.append(path)
    return parts


def _merge_parts(parts: list[Path], path: Path) -> Path:
    """Unlike `Pdf.pages.extend`, a job streams the scans from their files, and limits the open files."""
    files = [{"file": str(part.absolute()), "range": "1-z"} for part in parts]
    options = {"empty": "", "pages": files, "outputFile": str(path.absolute()), "noWarn": ""}
    pikepdf.Job(options).run()
    return path
