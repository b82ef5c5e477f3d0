"""Splits documents into pages of cropped lines, with the layout or the annotated grid of each table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from core_jax.io.documents import DocumentPage
from core_jax.io.images import format_file_error
from core_jax.io.page_selection import PageSelection
from ngi_jax import DetectedLine, LineReading, PageReading
from ngi_jax.inference.segmentation import (
    DocumentSource,
    PageError,
    create_page_reading,
    is_layout_path,
    list_annotated_lines,
    open_layout_file,
    segment_pages,
)
from ngi_jax.pages.crop import crop_line
from ngi_jax.pages.layout import Layout, Points
from ngi_jax.pages.page import Page
from ngi_jax.pages.results import UNREAD_LINE, to_polyline
from ngi_jax.pages.word_positions import compute_ink_profile
from register_jax.annotated_grid import assign_lines, parse_grids
from register_jax.grid import Grid
from register_jax.layout.double_page import DoublePageMode
from register_jax.layout.page import TableLayout, analyze_page
from register_jax.layout.rows import StructurePredictor

_MAX_CROP_HEIGHT = 80  # pixels; the crops of many pages wait in memory


class SegmentedPage(NamedTuple):
    """Attributes:
    reading: the page, whose lines are still to be read.
    crops: the image of each line, or None if it has an error or keeps its text.
    tables: either the layouts that were found, or the grids of a PAGE file.
    """

    reading: PageReading
    crops: list[Image.Image | None]
    tables: Sequence[TableLayout | Grid]


@dataclass(frozen=True)
class Segmenter:
    """Attributes:
    pages: the pages to read in each image, TIFF or PDF file.
    detect_lines: the line detector's `detect` method.
    predict: runs the grid model.
    keep_text: whether a line that has text in its ALTO or PAGE file keeps it, instead of being read.
    """

    pages: PageSelection
    detect_lines: Callable[[Image.Image], Sequence[DetectedLine]]
    predict: StructurePredictor
    double_pages: DoublePageMode
    keep_text: bool

    def segment_document(self, source: DocumentSource, index: int) -> Iterator[SegmentedPage | PageError]:
        """Yields at least one item. `index` is the position of `source` in the input."""
        if isinstance(source, Page) or is_layout_path(source):
            yield self._segment_layout_file(source, index)
        else:
            yield from segment_pages(source, self.pages, index, self._segment_page)

    def _segment_page(self, page: DocumentPage, source: Any, index: int) -> SegmentedPage:
        lines, tables = analyze_page(
            page.image, self.detect_lines(page.image), self.predict, self.double_pages, True
        )
        readings, crops = _crop_detected_lines(page.image, lines, page.to_page_units)
        return SegmentedPage(create_page_reading(page, source, index, readings), crops, tables)

    def _segment_layout_file(self, source: Any, index: int) -> SegmentedPage | PageError:
        try:
            page, image, layout = open_layout_file(source)
        except ValueError as error:
            return PageError(str(error), index)
        reading = PageReading(
            str(page.file), (), image.size, image.size, "annotated", index=index, source=page
        )
        try:
            grids = parse_grids(page, layout)
            if layout.lines:
                return self._segment_annotated_page(reading, page, image, layout, grids)
            lines, tables = analyze_page(
                image, self.detect_lines(image), self.predict, self.double_pages, True
            )
        except ValueError as error:
            return PageError(format_file_error(page.file, error), index)
        readings, crops = _crop_detected_lines(image, lines, np.asarray)
        reading = replace(
            reading, file=str(page.image), lines=tuple(readings), kind="detected", source=page.image
        )
        return SegmentedPage(
            reading, crops, [assign_lines(grid, lines) for grid in grids] if grids else tables
        )

    def _segment_annotated_page(
        self, reading: PageReading, page: Page, image: Image.Image, layout: Layout, grids: list[Grid]
    ) -> SegmentedPage:
        shapes = [(line.polygon, line.baseline) for line in layout.lines]
        readings, crops = _crop_lines(image, list_annotated_lines(page, layout, self.keep_text), shapes)
        reading = replace(reading, lines=tuple(readings))
        if grids:
            return SegmentedPage(reading, crops, grids)
        indices = np.flatnonzero([not line.error for line in readings])
        lines = [DetectedLine.from_annotation(layout.lines[index]) for index in indices]
        tables = analyze_page(image, lines, self.predict, self.double_pages, False)[1]
        return SegmentedPage(
            reading, crops, [table._replace(line_indices=indices[table.line_indices]) for table in tables]
        )


def _crop_detected_lines(
    image: Image.Image, lines: Sequence[DetectedLine], to_page_units: Callable[[Points], Points]
) -> tuple[list[LineReading], list[Image.Image | None]]:
    readings = [
        LineReading(
            UNREAD_LINE, to_polyline(to_page_units(line.polygon)), to_polyline(to_page_units(line.baseline))
        )
        for line in lines
    ]
    return _crop_lines(image, readings, [(line.polygon, line.baseline) for line in lines])


def _crop_lines(
    image: Image.Image, lines: Sequence[LineReading], shapes: Sequence[tuple[Points, Points]]
) -> tuple[list[LineReading], list[Image.Image | None]]:
    """`shapes` has the polygon and the baseline of each of `lines`, in pixels of `image`."""
    results: list[tuple[LineReading, Image.Image | None]] = []
    for line, (polygon, baseline) in zip(lines, shapes, strict=True):
        try:
            crop = None if line.error or line.text else crop_line(image, polygon, baseline, line.rotation)
        except ValueError as error:
            line, crop = replace(line, error=str(error)), None
        if crop:
            crop.thumbnail((crop.width, _MAX_CROP_HEIGHT), Image.Resampling.BILINEAR)
            line = replace(line, ink_profile=compute_ink_profile(crop))
        results.append((line, crop))
    return [line for line, _ in results], [crop for _, crop in results]
