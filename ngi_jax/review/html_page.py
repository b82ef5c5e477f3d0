"""Writes the review page: one HTML file with its script, its styles and the image of every line."""

import base64
import hashlib
import json
import logging
import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from importlib import resources
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from PIL import Image

from core_jax.cli.html_report import encode_data_uri, render_html_report
from ngi_jax.pages.document import Document
from ngi_jax.pages.grid_reading import GridPageReading, get_tables
from ngi_jax.pages.page import Page
from ngi_jax.pages.results import UNREAD_LINE, LineReading, PageReading
from ngi_jax.pages.serialization import build_layout
from ngi_jax.review import corrections
from ngi_jax.review.corrections import ReviewLine, ReviewPage
from ngi_jax.review.sources import hash_file

# An image is downscaled until it satisfies one of these. It is also training data, at up to 48 pixels.
_MAX_IMAGE_HEIGHT, _MAX_IMAGE_AREA = 96, 100_000
_MAX_SCAN_EXTENT = 1600  # pixels; a scan only locates the cells, since each line has its own image
_MAX_WEBP_EXTENT = 16_383
_BACKGROUND_LEVEL, _MAX_BRIGHTNESS = 240, 2.5
_MAX_RECOMMENDED_LINE_COUNT = 10_000
_SCRIPT_NAMES = ("store.js", "line_view.js", "scan_view.js", "review.js")  # concatenated into one module

logger = logging.getLogger(__name__)


class ReviewWriter:
    """Writes a review page incrementally, so that memory does not grow with the number of images.

    Args:
        stream: receives the HTML.
        title: the page's heading, and the stem of the name of its corrections file.
    """

    def __init__(self, stream: TextIO, title: str) -> None:
        self._stream, self._keys = stream, set[str]()
        # The pages of a document are consecutive.
        self._hash_file: Callable[..., str] = lru_cache(maxsize=1)(hash_file)
        templates = resources.files(__package__) / "templates"
        script = "".join((templates / name).read_text("utf-8") for name in _SCRIPT_NAMES)
        html = render_html_report(
            __package__,
            "review.html",
            title=title,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            format_name=corrections.FORMAT_NAME,
            format_version=corrections.FORMAT_VERSION,
        )
        stream.write(html)

    def add_page(self, page: PageReading) -> None:
        """Appends a page, whose image is decoded again.

        Raises:
            ValueError: the page's files are no longer readable.
            OSError: likewise.
        """
        images, file = list(page.crop_lines()), corrections.abbreviate_path(page.file)
        layout, image_hash, existing_texts = b"", "", [""] * len(images)
        if isinstance(source := page.source, Page) and page.kind == "annotated":
            layout, image_hash = source.file.read_bytes(), self._hash_file(source.image)
            existing_texts = [line.text for line in source.lines]
        elif source and page.kind == "detected":  # `merge` estimates the word boxes, from the corrected text
            scan = source.image if isinstance(source, Page) else source
            file, image_hash = corrections.abbreviate_path(str(scan)), self._hash_file(scan)
            empty_lines = tuple(replace(line, reading=UNREAD_LINE) for line in page.lines)
            # The layout omits the tables, so that its lines keep their order.
            document = Document.build(build_layout(replace(page, lines=empty_lines), ""), "page")
            layout = document.serialize_with_predictions(
                [None if line.error else UNREAD_LINE for line in page.lines]
            )
        lines = [
            self._build_line(page, image_hash, line, image)
            for line, image in zip(page.lines, images, strict=True)
        ]
        review_page = ReviewPage(
            file,
            page.kind,
            lines,
            page.number,
            page.page_count,
            page.size,
            page.is_pdf,
            layout and corrections.compress_layout(layout),
            image_hash,
            tables=get_tables(page),
        )
        record = corrections.serialize_page(review_page)
        for line_record, image, existing_text in zip(record["lines"], images, existing_texts, strict=True):
            if image:
                line_record |= {
                    "size": _compute_image_size(image),
                    "brightness": _compute_brightness(image),
                    "existing_text": existing_text,
                }
        if isinstance(page, GridPageReading):
            _add_scan(record, page)
        # Without `<`, the content can neither end the element nor start a comment.
        content = json.dumps(record, separators=(",", ":")).replace("<", "\\u003c")
        self._stream.write(f'\n<script type="application/json">{content}</script>')

    def finish(self) -> None:
        self._stream.write("\n</body>\n</html>\n")
        if len(self._keys) > _MAX_RECOMMENDED_LINE_COUNT:
            logger.warning(
                "the review page has %s lines and will open slowly; review at most %s at a time",
                f"{len(self._keys):,}",
                f"{_MAX_RECOMMENDED_LINE_COUNT:,}",
            )

    def _build_line(
        self, page: PageReading, image_hash: str, line: LineReading, image: Image.Image | None
    ) -> ReviewLine:
        # The key omits the directory and the prediction, so edits survive a move and a change of model.
        location = json.dumps([Path(page.file).name, image_hash, page.number, line.id]).encode()
        digest = hashlib.sha256(location + (image.tobytes() if image else b""))
        while (key := digest.hexdigest()[:24]) in self._keys:  # an identical file in another directory
            digest.update(os.fsencode(page.file))
        self._keys.add(key)
        if not image:
            return ReviewLine(key, line.id, None)
        data_uri = encode_data_uri(image, *_compute_image_size(image))
        ink_profile = line.ink_profile if page.kind == "detected" else None
        return ReviewLine(key, line.id, line.reading, data_uri, ink_profile=ink_profile)


def _add_scan(record: dict[str, Any], page: GridPageReading) -> None:
    """Adds the downscaled scan to the `record` of `page`, and the outline of each line that is in no cell."""
    image = page.load_image()
    record["scan"] = {
        "image": encode_data_uri(image, _MAX_SCAN_EXTENT, _MAX_SCAN_EXTENT),
        "brightness": _compute_brightness(image),
    }
    assigned_indices = {index for table in page.tables for cell in table.cells for index in cell.line_indices}
    for index, line in enumerate(page.lines):
        if index not in assigned_indices:
            record["lines"][index]["polygon"] = line.polygon


def _compute_brightness(image: Image.Image) -> float:
    """Returns the display gain for an underexposed scan. The stored pixels are not changed."""
    background_level = np.searchsorted(np.cumsum(image.histogram()), 0.9 * math.prod(image.size))
    return round(float(np.clip(_BACKGROUND_LEVEL / max(background_level, 1), 1, _MAX_BRIGHTNESS)), 2)


def _compute_image_size(image: Image.Image) -> tuple[int, int]:
    scale = max(_MAX_IMAGE_HEIGHT / image.height, math.sqrt(_MAX_IMAGE_AREA / math.prod(image.size)))
    scale = min(scale, 1, _MAX_WEBP_EXTENT / max(image.size))
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))
