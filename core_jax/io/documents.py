"""The document loader: images, multi-page TIFF and PDF, one page at a time, in constant memory.

>>> for page in iter_pages("letters.pdf", pages="1-3,7"):  # doctest: +SKIP
...     if not isinstance(page, UnreadableImage):
...         print(page.number, page.to_page_units([[10, 20], [110, 50]]))
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from jaxtyping import Float
from PIL import Image

from core_jax.io.images import (
    IMAGE_SUFFIXES,
    MAX_PAGE_COUNT,
    EncodedImage,
    ImageSource,
    UnreadableImage,
    decode_frame,
    find_images,
    load_grayscale,
    open_binary,
    open_frames,
)
from core_jax.io.page_selection import PageSelection, PageSelectionLike

if TYPE_CHECKING:
    import pypdfium2
    from numpy.typing import ArrayLike

DOCUMENT_SUFFIXES = IMAGE_SUFFIXES | {".pdf"}
DEFAULT_DPI = 200

_PDF_SIGNATURE, _PDF_HEADER_BYTE_COUNT = b"%PDF-", 1024


@dataclass(frozen=True, eq=False)
class DocumentPage:
    """One decoded page.

    Page units are the points of a PDF or the pixels of an image. Their origin is the top left corner of the
    page as a viewer displays it: after the crop box, the page rotation and the EXIF orientation.

    Attributes:
        image: the page in mode L.
        number: the page's position in its document, counted from 1.
        page_count: the number of pages in the document, selected or not.
        size: (width, height) in page units.
        pdf_page: the PDFium page, for its text layer, or None for an image. It is closed when `iter_pages`
            advances. Hold `pdf_rendering.PDFIUM_LOCK` if other threads use PDFium.
    """

    image: Image.Image
    number: int
    page_count: int
    size: tuple[float, float]
    pdf_page: "pypdfium2.PdfPage | None" = field(default=None, repr=False)

    @property
    def is_pdf(self) -> bool:
        return self.pdf_page is not None

    @property
    def units_per_pixel(self) -> Float[np.ndarray, " 2"]:
        """The (x, y) scale from the pixels of `image` to page units."""
        return np.divide(self.size, self.image.size)

    def to_page_units(self, points: "ArrayLike") -> np.ndarray:
        """Converts pixels of `image`, as (x, y) points or as (x0, y0, x1, y1) boxes, on the last axis."""
        points = np.asarray(points, float)
        return points * np.resize(self.units_per_pixel, points.shape[-1])


class UnreadablePage(UnreadableImage):
    """The error of one page, in a document whose other pages may be readable.

    Attributes:
        number: the page, counted from 1.
    """

    number: int


def iter_pages(
    source: ImageSource, pages: PageSelectionLike = None, index: int = 0, dpi: float = DEFAULT_DPI
) -> Iterator[DocumentPage | UnreadableImage]:
    """Decodes the pages of a document lazily. The format is detected from the content.

    Args:
        source: an image, TIFF or PDF file, a PIL image or an array.
        pages: the pages to decode, such as "1-3,7". By default, all.
        index: the position of `source` in the input, by which an error names an in-memory image.
        dpi: the resolution of a PDF page that is not a scan. A scan keeps its own, up to 25 megapixels.

    Yields:
        For each selected page, the page or an `UnreadablePage`. A document that cannot be opened, or an
        unreadable image of one page, yields one `UnreadableImage`.

    Raises:
        ValueError: `pages` is malformed.
    """
    selection = PageSelection.parse(pages)
    try:
        if isinstance(source, Image.Image | np.ndarray):
            selection.list_numbers(1)
            yield DocumentPage(image := load_grayscale(source), 1, 1, image.size)
            return
        with open_binary(source) as file:
            is_pdf = _has_pdf_header(file, source)
            results = _iter_pdf_pages(file, selection, dpi) if is_pdf else _iter_image_pages(file, selection)
            try:
                for number, result in results:
                    if isinstance(result, DocumentPage):
                        yield result
                    else:
                        page_error = UnreadablePage(f"{source}: page {number}", index, result)
                        page_error.number = number
                        yield page_error
            finally:
                results.close()  # type: ignore[attr-defined]
    except (ValueError, OSError) as error:
        yield UnreadableImage(source, index, error)


def list_pages(source: ImageSource, pages: PageSelectionLike = None) -> tuple[list[int], int]:
    """Returns the selected page numbers and the document's page count, without decoding a page.

    A document that `iter_pages` rejects counts as one page.
    """
    selection = PageSelection.parse(pages)
    if not isinstance(source, Image.Image | np.ndarray):
        with suppress(ValueError, OSError), open_binary(source) as file:
            page_count = (
                _count_pdf_pages(file) if _has_pdf_header(file, source) else len(open_frames(file)[1])
            )
            return _select_pages(selection, page_count), page_count
    return [1], 1


def count_pages(source: ImageSource, pages: PageSelectionLike = None) -> int:
    """Returns the number of items that `iter_pages` yields, without decoding a page."""
    return len(list_pages(source, pages)[0])


def find_documents(paths: Iterable[Path]) -> Iterator[Path]:
    """Like `find_images`, but also finds the PDF files in a directory."""
    return find_images(paths, DOCUMENT_SUFFIXES)


def is_pdf(source: ImageSource) -> bool:
    """Returns whether `source` is a PDF file, by its content.

    Raises:
        OSError: the file cannot be opened.
    """
    if isinstance(source, Image.Image | np.ndarray):
        return False
    with open_binary(source) as file:
        return _has_pdf_header(file, source)


def _has_pdf_header(file: BinaryIO, source: str | os.PathLike[str] | EncodedImage) -> bool:
    if not file.seekable():  # a pipe, which only Pillow can buffer
        return False
    header = file.read(_PDF_HEADER_BYTE_COUNT)
    file.seek(0)
    # PDF viewers accept other bytes before the signature, but an image's metadata may contain it too.
    offset = header.find(_PDF_SIGNATURE)
    return offset == 0 or (offset > 0 and str(source).lower().endswith(".pdf"))


def _select_pages(selection: PageSelection, page_count: int) -> list[int]:
    if page_count > MAX_PAGE_COUNT:
        raise ValueError(f"the file is over the limit of {MAX_PAGE_COUNT:,} pages; split it")
    return selection.list_numbers(page_count)


def _iter_image_pages(
    file: BinaryIO, selection: PageSelection
) -> Iterator[tuple[int, DocumentPage | ValueError]]:
    frames, frame_indices = open_frames(file)
    page_count = len(frame_indices)
    for number in _select_pages(selection, page_count):
        try:
            image = decode_frame(frames, frame_indices[number - 1])
        except ValueError as error:
            if page_count == 1:
                raise
            yield number, error
        else:  # Pillow decodes the next frame into the same buffer
            yield (
                number,
                DocumentPage(image.copy() if page_count > 1 else image, number, page_count, image.size),
            )


def _count_pdf_pages(file: BinaryIO) -> int:
    from core_jax.io.pdf_rendering import PDFIUM_LOCK, open_pdf  # imports PDFium, which images do not need

    with PDFIUM_LOCK, open_pdf(file) as document:
        return len(document)


def _iter_pdf_pages(
    file: BinaryIO, selection: PageSelection, dpi: float
) -> Iterator[tuple[int, DocumentPage | ValueError]]:
    from core_jax.io.pdf_rendering import PAGES_PER_HANDLE, PDFIUM_LOCK, open_pdf, render_page

    def close_handle(handle: "pypdfium2.PdfDocument | pypdfium2.PdfPage") -> None:
        with PDFIUM_LOCK:
            handle.close()

    page_count = _count_pdf_pages(file)
    for numbers in batched(_select_pages(selection, page_count), PAGES_PER_HANDLE):
        with ExitStack() as stack:
            with PDFIUM_LOCK:
                stack.callback(close_handle, document := open_pdf(file))
            for number in numbers:
                try:
                    with PDFIUM_LOCK:
                        pdf_page, image = render_page(document, number - 1, dpi)
                        size = pdf_page.get_size()
                except ValueError as error:
                    yield number, error
                else:
                    yield number, DocumentPage(image, number, page_count, size, pdf_page)
                    close_handle(pdf_page)
