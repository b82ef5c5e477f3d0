"""Opens PDF files and renders their pages with PDFium. Use it through `core_jax.io.documents`."""

import io
import math
import threading
from typing import BinaryIO

import pypdfium2 as pdfium
from PIL import Image

from core_jax.io.images import MAX_PIXELS

POINTS_PER_INCH = 72
# PDFium is not thread-safe, even across documents. Hold this lock during every call.
PDFIUM_LOCK = threading.RLock()
PAGES_PER_HANDLE = 8  # PDFium retains every stream that it has parsed until the document is closed

_MAX_RENDERED_PIXELS = 25_000_000  # an A3 sheet at 360 dpi
_MIN_LONG_SIDE = 1600  # pixels; a scan's text mask may have a higher resolution than PDFium reports
_MIN_SCAN_COVERAGE, _MIN_STRIP_COVERAGE = 0.25, 0.02  # of the page's area, by all images and by one
_JPEG_END_MARKER = b"\xff\xd9"


def open_pdf(file: BinaryIO) -> pdfium.PdfDocument:
    """Opens a PDF, which reads from `file` until it is closed.

    Raises:
        ValueError: the file needs a password, or is corrupt.
    """
    try:
        document = pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise ValueError(
                "the PDF is encrypted; open it with its password and save a copy without encryption"
            ) from None
        raise ValueError("the PDF is corrupt, is truncated, or has no pages") from None
    document.init_forms()  # otherwise the values of form fields are not rendered
    return document


def render_page(document: pdfium.PdfDocument, index: int, dpi: float) -> tuple[pdfium.PdfPage, Image.Image]:
    """Renders a page's crop box in grayscale, with the page's rotation applied.

    Args:
        document: from `open_pdf`.
        index: the page, counted from 0.
        dpi: the resolution of a page that is not a scan. A scan is rendered at its own resolution.

    Raises:
        ValueError: the page is corrupt, or contains an image over `MAX_PIXELS`.
    """
    try:
        page = document[index]
        images = list(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
        # `render` rounds the size up, so a rounding error would add a pixel and resample the scan.
        scale = _compute_scale(page, images, dpi) * (1 - 1e-5)
        rendered = page.render(scale, grayscale=True).to_pil()
        # PDFium omits an image that it cannot decode, and reports nothing.
        is_uniform = len(set(rendered.getextrema())) == 1
        for image in images:
            if is_uniform:
                image.get_bitmap().close()
            if _compute_area(image) >= _MIN_SCAN_COVERAGE * math.prod(page.get_size()):
                _check_jpeg_is_complete(image)
    except pdfium.PdfiumError as error:
        raise ValueError(f"the page is corrupt ({str(error).rstrip('.')})") from error
    return page, rendered


def _compute_scale(page: pdfium.PdfPage, images: list[pdfium.PdfImage], dpi: float) -> float:
    """Returns the pixels per point."""
    page_area, scale = math.prod(page.get_size()), dpi / POINTS_PER_INCH
    sizes = [(math.prod(image.get_px_size()), _compute_area(image)) for image in images]
    if any(pixel_count > MAX_PIXELS for pixel_count, _ in sizes):
        raise ValueError(f"the page contains an image over the limit of {MAX_PIXELS:,} pixels")
    strips = [(pixel_count, area) for pixel_count, area in sizes if area >= _MIN_STRIP_COVERAGE * page_area]
    if sum(area for _, area in strips) >= _MIN_SCAN_COVERAGE * page_area:
        scan_scale = max(math.sqrt(pixel_count / area) for pixel_count, area in strips)
        scale = max(scan_scale, min(scale, _MIN_LONG_SIDE / max(page.get_size())))
    return min(scale, math.sqrt(_MAX_RENDERED_PIXELS / page_area))


def _compute_area(page_object: pdfium.PdfObject) -> float:
    """Returns the area of an image in square points. Its matrix is relative to the form that contains it."""
    a, b, c, d, _, _ = page_object.get_matrix().get()
    return abs(a * d - b * c) * (_compute_area(page_object.container) if page_object.container else 1)


def _check_jpeg_is_complete(image: pdfium.PdfImage) -> None:
    if image.get_filters() != ["DCTDecode"]:
        return
    content = bytes(image.get_data())
    if _JPEG_END_MARKER not in content[-4096:]:
        try:
            with Image.open(io.BytesIO(content)) as jpeg:
                jpeg.draft("L", (1, 1))
                jpeg.load()
        except OSError as error:
            raise ValueError("the page is corrupt (its JPEG image is invalid or truncated)") from error
