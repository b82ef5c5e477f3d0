"""Parses the fields of one text box, under the names that common tools give them."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

type Fields = dict[str, Any]
"""A JSON object whose names have no case or punctuation."""

# Field names, without case or punctuation, in order of preference.
TEXT_FIELDS = ("text", "word", "content", "transcription", "description", "value", "txt", "label")
SHAPE_FIELDS: tuple[str, ...] = (
    "bbox",
    "box",
    "boundingbox",
    "bounds",
    "rect",
    "polygon",
    "poly",
    "boundingpoly",
)
SHAPE_FIELDS += ("boundingpolygon", "points", "vertices", "normalizedvertices", "geometry", "coordinates")
CORNER_FIELDS = (
    ("x0", "y0", "x1", "y1"),
    ("x0", "top", "x1", "bottom"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("left", "top", "right", "bottom"),
)
EXTENT_FIELDS = (("left", "top", "width", "height"), ("x", "y", "width", "height"), ("x", "y", "w", "h"))


def parse_positional_entry(entry: Any) -> Fields | None:
    """Returns the `box` and `text` fields of a box that is written as a list, or None for any other list."""
    match entry:
        case [str() | int() | float(), _, _, _, str(text), *_]:  # PyMuPDF
            return {"box": entry[:4], "text": text}
        case [list() | tuple() | np.ndarray() as box, str(text) | [str(text), _], *_]:  # EasyOCR; PaddleOCR 2
            return {"box": box, "text": text} if _is_shape(box) else None
        case [str(text), list() | tuple() | np.ndarray() as box, *_]:
            return {"box": box, "text": text}
    return None


def _is_shape(box: Any) -> bool:
    return len(box) >= 4 and parse_positional_entry(box) is None


def parse_bounds(shape: Any) -> tuple[float, float, float, float]:
    try:
        x0, y0, x1, y1 = _parse_corners(shape)
    except (TypeError, ValueError, LookupError, RecursionError) as error:
        raise ValueError("no coordinates; expected four numbers [x0, y0, x1, y1] or corner points") from error
    if not all(abs(value) < 1e7 for value in (x0, y0, x1, y1)):
        raise ValueError(f"a coordinate of {[x0, y0, x1, y1]} is not a finite number below 1e7")
    if x1 < x0 or y1 < y0:
        raise ValueError(
            f"[{x0:g}, {y0:g}, {x1:g}, {y1:g}] ends before it starts; four numbers are x0, y0, x1, y1 from "
            "the top left, and a size needs the names x, y, width and height"
        )
    return x0, y0, x1, y1


def _parse_corners(shape: Any) -> list[float]:
    if isinstance(shape, Mapping):
        fields = normalize_fields(shape)
        if name := next((name for name in SHAPE_FIELDS if _has_value(fields, name)), None):
            return _parse_corners(fields[name])
        # pdfplumber's y0 and y1 count from the bottom, and come with a top and a bottom.
        schemes = [names for names in (*CORNER_FIELDS, *EXTENT_FIELDS) if fields.keys() >= set(names)]
        names = CORNER_FIELDS[1] if CORNER_FIELDS[1] in schemes else next(iter(schemes), CORNER_FIELDS[0])
        a, b, c, d = (parse_coordinate(fields[name]) for name in names)
        return [a, b, a + c, b + d] if names in EXTENT_FIELDS else [a, b, c, d]
    if isinstance(shape, str):
        raise TypeError
    if len(shape) and isinstance(shape[0], Mapping):  # Google omits coordinates that are 0
        shape = [(point.get("x", 0), point.get("y", 0)) for point in map(normalize_fields, shape)]
    if len(shape) and not isinstance(shape[0], str | Real):
        shape = [number for x, y in shape for number in (x, y)]
    if len(numbers := list(map(parse_coordinate, shape))) == 4:
        return numbers
    if len(numbers) < 8 or len(numbers) % 2 or any(map(math.isnan, numbers)):
        raise ValueError
    return [min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])]


def _has_value(fields: Fields, name: str) -> bool:
    """Protocol buffers and data classes are serialized with their unset fields as empty lists or nulls."""
    return (value := fields.get(name)) is not None and not (isinstance(value, list) and not value)


def parse_coordinate(value: Any) -> float:
    """Parses a number. Pixel coordinates have no thousands separator, so a comma is a decimal separator."""
    return float(value.replace(",", ".") if isinstance(value, str) else value)


def normalize_fields(record: Mapping[Any, Any]) -> Fields:
    return {_normalize_field_name(name): value for name, value in record.items()}


@lru_cache(256)
def _normalize_field_name(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name)).casefold()
