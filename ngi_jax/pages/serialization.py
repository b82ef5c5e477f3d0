"""Converts a page's readings to ALTO or PAGE."""

from dataclasses import replace
from itertools import groupby
from operator import attrgetter

import numpy as np
from lxml import etree

from core_jax.io.xml_text import replace_invalid_characters
from ngi_jax.pages.document import Document
from ngi_jax.pages.grid import Grid
from ngi_jax.pages.grid_reading import GridPageReading, get_tables
from ngi_jax.pages.layout import Layout, Line, Region
from ngi_jax.pages.page import Page
from ngi_jax.pages.results import LineReading, PageReading, to_polyline


def serialize_page(page: PageReading, format_name: str, image_name: str) -> bytes:
    """Returns the UTF-8 encoded XML of a page.

    Args:
        page: if it was read from an ALTO or PAGE file, the result is a copy of that file with the new text,
            unless it has tables that the file lacks.
        format_name: "alto" or "page".
        image_name: the image path that a new document declares.
    """
    predictions = [
        None if line.error else replace(line.reading, text=replace_invalid_characters(line.text))
        for line in page.lines
    ]
    has_new_tables = isinstance(page, GridPageReading) and bool(page.tables) and not page.has_own_grid
    if isinstance(page.source, Page) and page.kind == "annotated" and not has_new_tables:
        return page.source.serialize_with_predictions(predictions, format_name)
    document = Document.build(build_layout(page, image_name), format_name)
    return document.serialize_with_predictions(predictions, Grid(get_tables(page), page.size))


def build_layout(page: PageReading, image_name: str) -> Layout:
    """Returns the regions, lines and words of `page`, in pixels of the image that was read."""
    # Only consecutive lines form a region, so that the reading order is preserved.
    regions = [
        Region(f"region_{number}", np.zeros((0, 2)), [_build_line(page, line) for line in lines])
        for number, (_, lines) in enumerate(groupby(page.lines, attrgetter("region")), 1)
    ]
    return Layout(replace_invalid_characters(image_name), page.image_size, regions)


def _build_line(page: PageReading, line: LineReading) -> Line:
    text = replace_invalid_characters(line.text)
    words = [
        (word.text, page.to_pixels(to_polyline(position.polygon)).clip(0, [page.image_size]))
        for word, position in zip(line.words, line.word_positions if text else (), strict=True)
    ]
    return Line(
        line.id or "line_1",
        text,
        page.to_pixels(line.polygon),
        page.to_pixels(line.baseline),
        etree.Element("TextLine"),
        line.rotation,
        words=[(replace_invalid_characters(word), polygon) for word, polygon in words],
    )
