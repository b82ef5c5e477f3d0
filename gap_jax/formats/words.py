"""Parses text boxes from JSON (manual or OCR output), Tesseract's TSV, or similar delimited text."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from core_jax.io import delimited
from core_jax.io.images import EncodedImage
from gap_jax.boxes import Boxes
from gap_jax.errors import prefix_source_errors
from gap_jax.formats.box_fields import (
    CORNER_FIELDS,
    EXTENT_FIELDS,
    TEXT_FIELDS,
    Fields,
    normalize_fields,
    parse_bounds,
    parse_positional_entry,
)
from gap_jax.formats.ocr_json import PageSize, iterate_entries, parse_json
from gap_jax.formats.ocr_validation import MULTIPLE_PAGES_MESSAGE, PAGE_NUMBER_FIELDS, get_page_key

MAX_BYTES = 50_000_000

_ASPECT_RATIO_TOLERANCE = 0.01  # between a declared page size and the image
_TESSERACT_GROUP_LEVELS = ("1", "2", "3", "4")  # page, block, paragraph and line
_COLUMN_ALIASES = {name: [name] for names in (*CORNER_FIELDS, *EXTENT_FIELDS) for name in names}
_COLUMN_ALIASES |= {"text": list(TEXT_FIELDS), "level": ["level"], "page": list(PAGE_NUMBER_FIELDS)}


def find_words_file(image: Path) -> Path | None:
    """Returns NAME_words.json or NAME_words.tsv in the directory of `image`, or None if neither exists."""
    paths = (image.with_name(f"{image.stem}_words{suffix}") for suffix in (".json", ".tsv"))
    return next((path for path in paths if path.exists()), None)


def load_words(path: str | os.PathLike[str] | EncodedImage, size: tuple[int, int] | None = None) -> Boxes:
    """Reads text boxes from a file in any supported format.

    Args:
        path: a file or an archive member.
        size: the image's width and height in pixels. Required if the coordinates are fractions. If the
            file declares its page size, as in PDF points or inches, the boxes are scaled to `size`.

    Returns:
        The boxes in file order, with `[box, 4]` bounds in pixels.

    Raises:
        ValueError: if the file is malformed, exceeds `MAX_BYTES`, contains several pages, or is an error
            response.
    """
    with prefix_source_errors(path):
        if not isinstance(path, str | os.PathLike):  # a file in an archive
            return parse_words(path.read_bytes(), size)
        with Path(path).open("rb") as file:
            return parse_words(file.read(MAX_BYTES + 1), size)


def parse_words(content: bytes, size: tuple[int, int] | None = None) -> Boxes:
    """Parses the bytes of a words file. See `load_words`."""
    if len(content) > MAX_BYTES:
        raise ValueError(f"the file exceeds the limit of {MAX_BYTES:,} bytes")
    text = content.decode(json.detect_encoding(content)).replace("\r\n", "\n").replace("\r", "\n").strip()
    if text.startswith(("[", "{")):
        return to_boxes(parse_json(text), size)
    for names in (*CORNER_FIELDS, *EXTENT_FIELDS):
        if (rows := delimited.parse_records(text, _COLUMN_ALIASES, names)) is not None:
            return _collect_boxes(((f"line {line}", row) for line, row in rows), size)
    raise ValueError("expected JSON, Tesseract's TSV, or a table with the columns text, x0, y0, x1 and y1")


def to_boxes(words: Any, size: tuple[int, int] | None = None) -> Boxes:
    """Converts decoded JSON, such as a list of `{"bbox": ..., "text": ...}`, to boxes. See `load_words`."""
    entries = list(iterate_entries(words))
    page_size = next((entry for entry in entries if isinstance(entry, PageSize)), None)
    box_entries = enumerate((entry for entry in entries if not isinstance(entry, PageSize)), 1)
    return _collect_boxes(((f"box {number}", entry) for number, entry in box_entries), size, page_size)


def _collect_boxes(
    entries: Iterator[tuple[str, Any]], size: tuple[int, int] | None, page_size: PageSize | None = None
) -> Boxes:
    corners, texts, page_keys = [], [], set()
    for location, entry in entries:
        fields = (
            normalize_fields(entry) if isinstance(entry, Mapping) else parse_positional_entry(entry) or {}
        )
        if _is_tesseract_non_word(fields):
            continue
        text = next((fields[name] for name in TEXT_FIELDS if name in fields), None)
        with prefix_source_errors(location):
            if not isinstance(text, str | int | float) or _is_nan(text):
                raise ValueError('no text; expected a box such as {"bbox": [x0, y0, x1, y1], "text": "..."}')
            corners.append(parse_bounds(fields))
        # PDF tools can emit lone surrogates, which no output format can encode.
        texts.append(" ".join(str(text).encode(errors="replace").decode().split()))
        page_keys.add(get_page_key(fields))
    if len(page_keys) > 1:
        raise ValueError(MULTIPLE_PAGES_MESSAGE)
    bounds = np.array(corners, np.float32).reshape(-1, 4)
    return Boxes(_scale_to_pixels(bounds, size, page_size) if texts else bounds, tuple(texts))


def _is_tesseract_non_word(fields: Fields) -> bool:
    """Detects Tesseract's blocks and lines, and rules that it takes for words. In pandas, they are NaN."""
    if not fields.keys() >= {"level", "text"}:
        return False
    text = fields["text"]
    if text is None or _is_nan(text) or not str(text).strip():
        return True
    return text == "nan" and str(fields["level"]) in _TESSERACT_GROUP_LEVELS


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _scale_to_pixels(
    bounds: np.ndarray, size: tuple[int, int] | None, page_size: PageSize | None
) -> np.ndarray:
    if np.abs(bounds).max() < 1.5 and not (page_size and page_size.is_in_inches):
        if size is None:
            raise ValueError("the coordinates are fractions, and the image's size is not known")
        return bounds * np.array([size * 2], np.float32)
    if size and page_size:
        x_scale, y_scale = size[0] / page_size.width, size[1] / page_size.height
        if math.isclose(x_scale, y_scale, rel_tol=_ASPECT_RATIO_TOLERANCE):  # else the image is not the page
            return bounds * np.array([(x_scale, y_scale) * 2], np.float32)
    return bounds
