"""Applies the corrections of a page to its lines."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from core_jax.io.images import EncodedImage
from ngi_jax.pages.document import Document
from ngi_jax.pages.grid import Grid, GridTable
from ngi_jax.pages.layout import Layout
from ngi_jax.pages.results import UNREAD_LINE, LineReading, PageReading, to_polyline
from ngi_jax.pages.serialization import serialize_page
from ngi_jax.pages.word_positions import compute_ink_profile
from ngi_jax.prediction import Correction, Reading
from ngi_jax.review.corrections import ReviewLine, ReviewPage
from ngi_jax.review.line_matching import match_lines
from ngi_jax.review.sources import LayoutSource

logger = logging.getLogger(__name__)


def get_correction(line: ReviewLine) -> Correction | None:
    """Returns the line's checked text, or else its edited text, or else its prediction if it has one."""
    if not line.prediction:
        return None
    if line.corrected_text is None:
        return Correction(line.prediction, is_checked=False)
    confidence = 1.0 if line.is_checked else 1 - line.prediction.error_rate
    return Correction(Reading(line.corrected_text, confidence), line.is_checked)


class DetectedPageMerge:
    """A page whose lines were detected, with its corrections. Its other lines have their predictions.

    Args:
        page: the page of a corrections file.
        scan: the result of `SourceFinder.find_scan`.

    Raises:
        ValueError: the stored layout is corrupt.
    """

    def __init__(self, page: ReviewPage, scan: EncodedImage | None) -> None:
        self._page, self._scan, self._layout = page, scan, parse_stored_layout(page).layout
        self._corrections = {
            index: correction for index, line in enumerate(page.lines) if (correction := get_correction(line))
        }
        self.errors: list[str] = []

    def list_texts(self) -> list[str]:
        return [line.text for line in self.build_reading().lines]

    def build_reading(self) -> PageReading:
        """Returns the page as `Recognizer.read_pages` would, had it predicted the corrected texts."""
        page, layout = self._page, self._layout
        if not layout.size:
            raise ValueError("the stored layout has no page size")
        scale = np.divide(page.size, layout.size)[None]
        readings = [
            self._corrections[index].reading if index in self._corrections else None
            for index in range(len(page.lines))
        ]
        lines = _build_line_readings(layout.scale_to_image((1, 1), scale), readings)
        return PageReading(
            str(self._scan or page.file),
            tuple(
                replace(line, ink_profile=old.ink_profile)
                for line, old in zip(lines, page.lines, strict=True)
            ),
            page.size,
            (round(layout.size[0]), round(layout.size[1])),
            "detected",
            page.number,
            page.page_count,
            page.is_pdf,
            source=self._scan,
        )

    def serialize(self, format_name: str | None, image_name: str) -> bytes:
        """Returns a new PAGE or ALTO document, whose word boxes are estimated from the corrected text."""
        document = Document.parse(serialize_page(self.build_reading(), format_name or "page", image_name))
        return document.serialize_with_corrections(
            self._corrections, Grid(self._page.tables, self._page.size)
        )


class AnnotatedPageMerge:
    """An ALTO or PAGE file with its corrections.

    Args:
        page: the page of a corrections file.
        source: the result of `SourceFinder.find_layout`. If None, the stored copy is used.
        replace_text: whether predictions replace the text of the lines that the user did not edit. Otherwise
            they are written only to a page that has no text.

    Attributes:
        errors: a message for each correction whose line is no longer in the file.

    Raises:
        ValueError: the stored layout is corrupt.
    """

    def __init__(self, page: ReviewPage, source: LayoutSource | None, replace_text: bool) -> None:
        self._page, self._source = page, source
        self._document = stored = parse_stored_layout(page)
        indices: Sequence[int | None] = range(len(page.lines))
        if source and (content := source.file.read_bytes()) != page.decompress_layout():
            self._document = Document.parse(content)
            indices = match_lines(stored.layout, self._document.layout)
        # The cells of the file itself take precedence, also those that were drawn after the review.
        tables = () if self._document.has_table_cells else page.tables
        self._grid = Grid([_reindex_lines(table, indices) for table in tables], page.size)
        current_texts = [line.text for line in self._document.layout.lines]
        writes_predictions = replace_text or not any(current_texts)

        self._corrections: dict[int, Correction] = {}
        self.errors: list[str] = []
        for line, stored_line, index in zip(page.lines, stored.layout.lines, indices, strict=True):
            if not line.prediction or not (correction := get_correction(line)):
                continue
            name = page.describe_line(line)
            if line.corrected_text is None:
                if writes_predictions and index is not None and current_texts[index] == stored_line.text:
                    self._corrections[index] = correction
            elif index is None:
                self.errors.append(
                    f"{name}: {line.corrected_text!r} was not merged, because the line has been moved, split "
                    "or deleted since the review page was written"
                )
            else:
                if current_texts[index] not in (stored_line.text, line.prediction.text, line.corrected_text):
                    logger.warning(
                        "%s: the correction replaces %r, which was entered after the review page was written",
                        name,
                        current_texts[index],
                    )
                self._corrections[index] = correction

    def list_texts(self) -> list[str]:
        return [
            self._corrections[index].reading.text if index in self._corrections else line.text
            for index, line in enumerate(self._document.layout.lines)
        ]

    def build_reading(self) -> PageReading:
        """Returns the merged page in pixels of its image. Raises ValueError if that was not found."""
        if not (page := self._source and self._source.page):
            raise ValueError("its image was not found")
        image, layout = page.load_image_and_layout()
        lines = list(_build_line_readings(layout, [Reading(text, 1.0) for text in self.list_texts()]))
        for index, line in enumerate(layout.lines):
            try:
                if line.geometry_error:
                    raise ValueError(line.geometry_error)
                lines[index] = replace(lines[index], ink_profile=compute_ink_profile(page.crop_line(index)))
            except ValueError as error:
                lines[index] = replace(lines[index], reading=UNREAD_LINE, error=str(error))
        return PageReading(str(page.file), tuple(lines), image.size, image.size, "annotated", source=page)

    def serialize(self, format_name: str | None) -> bytes:
        """Returns a copy of the document, or a new one if `format_name` is the other format.

        Tables that the document lacks also require a new one, which is PAGE by default.
        """
        document, adds_tables = self._document, bool(self._grid.tables) and format_name != "alto"
        format_name = "page" if adds_tables else format_name
        if adds_tables or format_name not in (None, document.format):
            layout = document.layout
            if layout.units_per_inch or not layout.size:
                if not (self._source and self._source.page):
                    remedy = "run the command in its directory" if adds_tables else "omit --format"
                    raise ValueError(f"converting its coordinates to pixels requires its image; {remedy}")
                layout = self._source.page.load_image_and_layout()[1]
            image_name = layout.image or PurePosixPath(self._page.file).stem
            document = Document.build(replace(layout, image=image_name), str(format_name))
        return document.serialize_with_corrections(self._corrections, self._grid)


def parse_stored_layout(page: ReviewPage) -> Document:
    """Raises ValueError if the layout of a page that is not a crop is corrupt."""
    document = Document.parse(page.decompress_layout())
    if [line.id for line in document.layout.lines] != [line.id for line in page.lines]:
        raise ValueError("the corrections file is corrupt: its lines differ from those of its stored layout")
    return document


def _reindex_lines(table: GridTable, new_indices: Sequence[int | None]) -> GridTable:
    """Replaces each line index by its item of `new_indices`, and omits the line if that is None."""
    cells = []
    for cell in table.cells:
        indices = (new_indices[index] for index in cell.line_indices)
        cells.append(cell._replace(line_indices=tuple(index for index in indices if index is not None)))
    return table._replace(cells=tuple(cells))


def _build_line_readings(layout: Layout, readings: Sequence[Reading | None]) -> tuple[LineReading, ...]:
    regions = [number for number, region in enumerate(layout.regions) for _ in region.lines]
    return tuple(
        LineReading(
            reading or UNREAD_LINE,
            to_polyline(line.polygon),
            to_polyline(line.baseline),
            line.id,
            region,
            "" if reading else "the line was not read",
            line.rotation,
        )
        for line, region, reading in zip(layout.lines, regions, readings, strict=True)
    )
