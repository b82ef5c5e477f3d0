"""Turns a page into upright tables with their words, from a words file, the text layer or OCR."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from core_jax.io.documents import DocumentPage
from gap_jax.boxes import Boxes, compute_union
from gap_jax.detection.detector import TableDetector
from gap_jax.detection.network import DetectorBundle
from gap_jax.detection.regions import compute_intersections
from gap_jax.formats.pdf_text import extract_words, has_unmapped_text
from gap_jax.imaging.rotation import estimate_skew
from gap_jax.inference.engine import validate_boxes
from gap_jax.inference.ocr import MissingOcrError, Ocr
from gap_jax.inference.table_reader import TableInput
from gap_jax.pages import layout as page_layout
from gap_jax.pages.extension import extend_region, merge_row_labels
from gap_jax.pages.joining import Surroundings, find_surroundings
from gap_jax.pages.layout import Layout
from gap_jax.pages.upright import UprightPage
from gap_jax.registration.correction import register_boxes

_CROP_MARGIN = 3  # in glyph heights, so that a crop includes the table's outer rules
_MIN_PAGE_COVERAGE = 0.2  # of the glyphs; a scan's text layer may be only a stamp or a page number
_MIN_VISIBLE_CONTRAST = 12  # gray levels


class TableLocation(NamedTuple):
    bbox: tuple[float, ...]  # in page units
    surroundings: Surroundings


class PageAnalysis(NamedTuple):
    """The tables of a page, each with its location. `locations` is None for an image of one table."""

    tables: list[TableInput]
    locations: list[TableLocation] | None


class PageAnalyzer:
    """Finds the words and the tables of pages. The detector and OCR are loaded when they are first needed.

    Args:
        detector: None selects the pretrained detector.
    """

    def __init__(self, detector: DetectorBundle | None = None) -> None:
        self._detector_model = detector

    def analyze_page(self, source: DocumentPage, words: Boxes | None, layout: Layout) -> PageAnalysis:
        """Makes a page upright, and crops its tables.

        Args:
            source: the page.
            words: its given boxes, if any, in pixels of `source.image`.
            layout: "table" takes the whole page as one table, and "page" detects tables. "auto" detects
                them too, but takes an image as one table if it shows little else.

        Raises:
            ValueError: if `words` are invalid, or the page needs OCR and that is not installed.
        """
        is_single_image = not source.is_pdf and source.page_count == 1
        page, recognize_words = self._load_page(source, words, layout)
        is_table = layout == "table" or (words is not None and not len(words))
        regions = np.zeros((0, 4)) if is_table else self._detect_tables(page)
        may_be_table = layout == "auto" and is_single_image and not is_table
        if may_be_table and not len(regions):
            is_table = page_layout.is_cropped_table(regions, page.glyphs, source.image.size)
        if recognize_words and (is_table or len(regions)):
            page.words = recognize_words()
        regions = page_layout.sort_regions(merge_row_labels(page.words, regions))
        if may_be_table and len(regions):
            is_table = page_layout.is_cropped_table(regions, page.glyphs, source.image.size)
        if is_table and (layout == "table" or not page_layout.is_prose(page.words)):
            bounds = source.to_page_units(page.to_source(page.words.bounds))
            location = TableLocation((0, 0, *source.size), Surroundings([], [], 1))
            return PageAnalysis(
                [TableInput(page.image, page.words, bounds)], None if is_single_image else [location]
            )

        analysis = PageAnalysis([], locations := [])
        for index, region in enumerate(regions):
            regions[index] = extend_region(page.words, region, np.delete(regions, index, axis=0))
            has_text_layer = source.is_pdf and words is None and not recognize_words
            if table := self._crop_table(source, page, regions[index], has_text_layer):
                analysis.tables.append(table[0])
                locations.append(table[1])
        return analysis

    @cached_property
    def _ocr(self) -> Ocr:
        return Ocr()

    @cached_property
    def _detector(self) -> TableDetector:
        return TableDetector(self._detector_model or DetectorBundle.load())

    def _detect_tables(self, page: UprightPage) -> np.ndarray:
        if not page.glyphs.height:
            return np.zeros((0, 4))
        return self._detector.detect_tables(page.image, page.glyphs)

    def _load_page(
        self, source: DocumentPage, words: Boxes | None, layout: Layout
    ) -> tuple[UprightPage, Callable[[], Boxes] | None]:
        """Returns the upright page and, for a scan, a function that runs OCR, which only a table needs."""
        if words is not None:
            validate_boxes(words)
            return UprightPage.from_words(*register_boxes(source.image, words)), None
        if not source.is_pdf:
            return self._load_scan(source.image)
        boxes, angles = extract_words(source.pdf_page)
        boxes = replace(boxes, bounds=boxes.bounds / np.tile(source.units_per_pixel, (1, 2)))
        orientation = int(np.bincount(angles, list(map(len, boxes.texts)), 1).argmax())
        page = UprightPage.from_words(source.image, boxes, orientation)
        extent = np.array([0, 0, *page.image.size])
        is_complete = page_layout.are_glyphs_covered(page.words, page.glyphs, extent, _MIN_PAGE_COVERAGE)
        if is_complete and not (layout == "table" and has_unmapped_text(boxes.texts)):
            return page, None
        try:
            return self._load_scan(source.image)
        except MissingOcrError:
            if layout == "table" or not len(boxes):
                raise
            return page, None  # such as a full-page figure; `_crop_table` raises if there is a table

    def _load_scan(self, image: Image.Image) -> tuple[UprightPage, Callable[[], Boxes]]:
        ocr, page = self._ocr, UprightPage.create(image, 0)
        if skew := estimate_skew(page.glyphs.bounds):
            page = UprightPage.create(image, skew)
        lines = ocr.detect_lines(page.image)
        if not (orientation := ocr.estimate_orientation(lines)):
            return page, lambda: ocr.recognize_words(lines)
        page = UprightPage.create(image, orientation + skew)
        return page, lambda: ocr.detect_words(page.image)

    def _crop_table(
        self, source: DocumentPage, page: UprightPage, region: np.ndarray, has_text_layer: bool
    ) -> tuple[TableInput, TableLocation] | None:
        words = page.words.take(page_layout.select_words(page.words, region))
        words, region = page_layout.trim_caption_and_notes(words, region)
        extent = compute_union(np.vstack([words.bounds, region]))
        crop_region = page_layout.expand_region(extent, _CROP_MARGIN * page.glyphs.height)
        crop_region = np.rint(crop_region).clip(0, page.image.size * 2).astype(int)
        image, offset = page.image.crop(tuple(crop_region.tolist())), np.tile(crop_region[:2], (1, 2))
        if has_text_layer:
            words = words.take(_is_visible(image, words.bounds - offset))
            if has_unmapped_text(words.texts) or not page_layout.are_glyphs_covered(
                words, page.glyphs, region
            ):
                words = self._ocr.detect_words(image)  # the table is an image, or its font has no mapping
                words = replace(words, bounds=words.bounds + offset)
                words = words.take(page_layout.select_words(words, region))
        has_rules = compute_intersections(region[None], page.glyphs.graphics).any()
        if not len(words) or (not has_rules and page_layout.is_prose(words)):
            return None
        bounds = source.to_page_units(page.to_source(np.vstack([words.bounds, extent])))
        bbox = tuple(bounds[-1].clip(0, source.size * 2).tolist())
        table = TableInput(image, replace(words, bounds=words.bounds - offset), bounds[:-1])
        return table, TableLocation(bbox, find_surroundings(page.words, extent, page.image.height))


def _is_visible(image: Image.Image, bounds: np.ndarray) -> np.ndarray:
    """Returns false for the boxes of white or covered text, in which the image is uniform."""
    pixels = np.asarray(image)
    crops = (pixels[y0 : y1 + 1, x0 : x1 + 1] for x0, y0, x1, y1 in bounds.astype(int).clip(0).tolist())
    return np.array([crop.size and np.ptp(crop) >= _MIN_VISIBLE_CONTRAST for crop in crops], bool)
