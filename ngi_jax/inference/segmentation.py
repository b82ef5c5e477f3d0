"""Splits documents into normalized line images. Worker processes import this module, so it avoids JAX."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from core_jax.io.documents import DocumentPage, iter_pages
from core_jax.io.images import ImageSource, UnreadableImage, format_file_error
from core_jax.io.page_selection import PageSelection
from ngi_jax.detection.line import DetectedLine
from ngi_jax.pages.crop import crop_line
from ngi_jax.pages.crop_or_page import MIN_PAGE_SIDE, estimate_lines
from ngi_jax.pages.discovery import PageFinder
from ngi_jax.pages.layout import Layout, Points
from ngi_jax.pages.page import Page
from ngi_jax.pages.results import UNREAD_LINE, LineReading, PageReading, to_polyline
from ngi_jax.pages.word_positions import compute_ink_profile
from ngi_jax.prediction import Reading
from ngi_jax.preprocessing import normalization

type DocumentSource = ImageSource | Page
type LayoutMode = Literal["auto", "line", "page"]
LAYOUT_MODES = ("auto", "line", "page")


class SegmentedPage(NamedTuple):
    """A page whose lines have no readings yet, and the normalized image of each line."""

    page: PageReading
    images: list[np.ndarray]


class PageError(UnreadableImage):
    """The error of a document or of one of its pages.

    Attributes:
        index: the position of the document in the input, counted from 0.
    """

    def __init__(self, message: str, index: int) -> None:
        ValueError.__init__(self, message)
        self.index = index


@dataclass(frozen=True)
class Segmenter:
    """Attributes:
    height: the height of the normalized images, in pixels.
    layout: how the lines of an image or PDF page are found.
    pages: the pages to read in each image, TIFF or PDF file.
    detect_lines: the line detector's `detect` method.
    keep_text: whether a line that has text in its ALTO or PAGE file keeps it, instead of being read.
    """

    height: int
    layout: LayoutMode
    pages: PageSelection
    detect_lines: Callable[[Image.Image], Sequence[DetectedLine]]
    keep_text: bool = False

    def segment_document(self, source: DocumentSource, index: int) -> Iterator[SegmentedPage | PageError]:
        """Yields at least one item. `index` is the position of `source` in the input."""
        if isinstance(source, Page) or is_layout_path(source):
            yield self._segment_layout_file(source, index)
        else:
            yield from segment_pages(source, self.pages, index, self._segment_page)

    def _segment_layout_file(self, source: Any, index: int) -> SegmentedPage | PageError:
        try:
            page, image, layout = open_layout_file(source)
        except ValueError as error:
            return PageError(str(error), index)
        lines = [
            self._crop_line(image, empty_line, line.polygon, line.baseline)
            for empty_line, line in zip(
                list_annotated_lines(page, layout, self.keep_text), layout.lines, strict=True
            )
        ]
        result = PageReading(
            str(page.file), (), image.size, image.size, "annotated", index=index, source=page
        )
        return _assemble_page(result, lines)

    def _segment_page(self, page: DocumentPage, source: ImageSource, index: int) -> SegmentedPage:
        lines = self._detect_lines(page)
        is_crop = lines is None and page.page_count == 1 and not page.is_pdf
        if lines is None:
            width, height = page.size
            polygon = (0, 0), (width, 0), (width, height), (0, height)
            line = LineReading(UNREAD_LINE, polygon, id="" if is_crop else "line_1")
            lines = [(line, normalization.normalize_orientations(page.image, self.height))]
        result = create_page_reading(page, source, index, [line for line, _ in lines], is_crop)
        return SegmentedPage(result, [image for _, image in lines])

    def _detect_lines(self, page: DocumentPage) -> list[tuple[LineReading, np.ndarray]] | None:
        """Returns None if the page is to be read as one line."""
        if self.layout == "line":
            return None
        detected_lines = (
            self.detect_lines(page.image) if self.layout == "page" else self._detect_several_lines(page)
        )
        if detected_lines is None:
            return None
        lines = []
        for number, line in enumerate(detected_lines, 1):
            polygon, baseline = (
                to_polyline(page.to_page_units(points)) for points in (line.polygon, line.baseline)
            )
            empty_line = LineReading(UNREAD_LINE, polygon, baseline, f"line_{number}", line.region)
            lines.append(self._crop_line(page.image, empty_line, line.polygon, line.baseline))
        return lines

    def _detect_several_lines(self, page: DocumentPage) -> Sequence[DetectedLine] | None:
        """Returns None for a word or line image, which the detector would only crop differently."""
        estimate = estimate_lines(page.image)
        if not estimate.may_be_page:
            return None
        lines = self.detect_lines(page.image)
        if estimate.bands and len(lines) <= len(estimate.bands):  # a band cannot cut off an ascender
            return [DetectedLine(np.zeros((0, 2)), band) for band in estimate.bands]
        if len(lines) > 1:
            return lines
        if estimate.is_single_line:
            return lines if lines and (page.is_pdf or page.page_count > 1) else None
        return lines if min(page.image.size) >= MIN_PAGE_SIDE else None

    def _crop_line(
        self, image: Image.Image, line: LineReading, polygon: Points, baseline: Points
    ) -> tuple[LineReading, np.ndarray]:
        """`polygon` and `baseline` are those of `line`, in pixels of `image`."""
        if not line.error:
            try:
                crop = crop_line(image, polygon, baseline, line.rotation)
                line = replace(line, ink_profile=compute_ink_profile(crop))
                if not line.text:
                    return line, normalization.normalize_orientations(crop, self.height)
            except ValueError as error:
                line = replace(line, error=str(error))
        return replace(line, reading=UNREAD_LINE) if line.error else line, np.zeros(
            (self.height, 0), np.uint8
        )


def segment_pages[T](
    source: ImageSource,
    pages: PageSelection,
    index: int,
    segment: Callable[[DocumentPage, ImageSource, int], T],
) -> Iterator[T | PageError]:
    """Yields the result of `segment`, or an error, for each page of an image, TIFF or PDF file."""
    for page in iter_pages(source, pages, index):
        if isinstance(page, UnreadableImage):
            yield PageError(str(page), index)
            continue
        try:
            result: T | PageError = segment(page, source, index)
        except ValueError as error:
            name = f"{source}: page {page.number}" if page.page_count > 1 else source
            result = PageError(str(UnreadableImage(name, index, error)), index)
        yield result


def is_layout_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".xml")


def open_layout_file(source: Any) -> tuple[Page, Image.Image, Layout]:
    """Opens a `Page` or the path of an ALTO or PAGE file. Returns its image, and its layout in pixels.

    Raises:
        ValueError: the file or its image cannot be read. The message names the file.
    """
    try:
        page = source if isinstance(source, Page) else PageFinder().open_page(Path(source))
    except (ValueError, OSError) as error:
        raise ValueError(format_file_error(source, error)) from error
    return page, *page.load_image_and_layout()


def list_annotated_lines(page: Page, layout: Layout, keep_text: bool) -> list[LineReading]:
    """Returns the lines of `layout`. They are unread, unless they have text and `keep_text` is set."""
    regions = [number for number, region in enumerate(layout.regions) for _ in region.lines]
    return [
        LineReading(
            Reading(line.text, 1.0) if keep_text and line.text else UNREAD_LINE,
            to_polyline(line.polygon),
            to_polyline(line.baseline),
            line.id,
            region,
            unscaled_line.geometry_error,
            line.rotation,
        )
        for line, region, unscaled_line in zip(layout.lines, regions, page.lines, strict=True)
    ]


def create_page_reading(
    page: DocumentPage, source: ImageSource, index: int, lines: Sequence[LineReading], is_crop: bool = False
) -> PageReading:
    """`index` is the position of the page's document, `source`, in the input."""
    file = Path(source) if isinstance(source, str) else source
    is_file = not isinstance(file, Image.Image | np.ndarray)
    return PageReading(
        str(source) if is_file else "",
        tuple(lines),
        page.size,
        page.image.size,
        "crop" if is_crop else "detected",
        page.number,
        page.page_count,
        page.is_pdf,
        index,
        file if is_file else None,  # type: ignore[arg-type]
    )


def _assemble_page(page: PageReading, lines: list[tuple[LineReading, np.ndarray]]) -> SegmentedPage:
    return SegmentedPage(replace(page, lines=tuple(line for line, _ in lines)), [image for _, image in lines])
