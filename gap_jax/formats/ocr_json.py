"""Finds the text boxes in the JSON layouts of OCR and PDF tools."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gap_jax.formats.box_fields import (
    SHAPE_FIELDS,
    TEXT_FIELDS,
    Fields,
    normalize_fields,
    parse_bounds,
    parse_coordinate,
    parse_positional_entry,
)
from gap_jax.formats.ocr_validation import PAGE_LIST_FIELDS, validate_response, validate_single_page

_MAX_DEPTH = 24
_MAX_FRAGMENT_GAP = 0.2  # in text heights, between two parts of one word
# Only the first of these fields is read, since tools that list both words and lines repeat each text.
_GROUP_FIELDS = (
    *("words", "tokens", *PAGE_LIST_FIELDS, "textlines", "lines", "paragraphs", "blocks", "regions", "boxes"),
    *("readresult", "analyzeresult", "fulltextannotation", "overallocrres", "prunedresult"),
    *("results", "result", "res", "data"),
)
_FIELD_BY_COLUMN = {"rec_texts": "text", "rec_polys": "box", "txts": "text", "boxes": "box"}


class PageSize(NamedTuple):
    """The size of the page in the unit of the coordinates, as declared by Azure, Google and PyMuPDF."""

    width: float
    height: float
    is_in_inches: bool


def parse_json(text: str) -> Any:
    """Parses JSON or JSON Lines. Numbers are kept as strings, so that the text 1.50 does not become 1.5."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    try:
        first, end = decoder.raw_decode(text)
        if end == len(text):
            return first
        return [decoder.decode(line) for line in text.split("\n") if line.strip()]
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from error
    except RecursionError as error:
        raise ValueError("the JSON nests too deeply") from error


def iterate_entries(node: Any, depth: int = 0) -> Iterator[Any]:
    """Yields the innermost records of `node`, each of which should describe one box, and any `PageSize`.

    Raises:
        ValueError: if `node` is an error response, has several pages, or is malformed.
    """
    if depth > _MAX_DEPTH:
        raise ValueError("the JSON nests too deeply")
    if isinstance(node, str) and node.startswith("{"):  # EasyOCR's output_format="json"
        node = parse_json(node)
    if isinstance(node, Mapping):
        yield from _iterate_object(normalize_fields(node), depth + 1)
    elif isinstance(node, list | tuple):
        if (fields := parse_positional_entry(node)) is None:
            validate_single_page(node)
            for child in node:
                yield from iterate_entries(child, depth + 1)
        elif not fields["text"].startswith("<image: "):  # an image in PyMuPDF's "blocks"
            yield fields
    elif node is not None:  # PaddleOCR 2 gives [null] for a blank page
        yield node


def _iterate_object(fields: Fields, depth: int) -> Iterator[Any]:
    groups = [fields[name] for name in _GROUP_FIELDS if isinstance(fields.get(name), list | Mapping)]
    has_shape = not fields.keys().isdisjoint(SHAPE_FIELDS)
    if any(groups) or fields.keys().isdisjoint(TEXT_FIELDS):
        validate_response(fields)
        yield from _iterate_page_size(fields)
    if isinstance(fields.get("boundingbox"), str):  # Azure's OCR API, with "left,top,width,height"
        extent = zip(("left", "top", "width", "height"), fields["boundingbox"].split(","), strict=False)
        fields["boundingbox"] = dict(extent)

    if fields.keys() >= {"cells", "unassigned"}:  # what `gap-jax read` writes
        yield from iterate_entries([fields["cells"], fields["unassigned"]], depth)
    elif "rectexts" in fields:  # PaddleOCR 3
        shapes = (fields[name] for name in ("recpolys", "recboxes") if len(_to_list(fields.get(name)) or ()))
        yield from _transpose_columns({"rec_texts": fields["rectexts"], "rec_polys": next(shapes, ())})
    elif fields.keys() >= {"txts", "boxes"}:  # RapidOCR
        yield from _transpose_columns({"txts": fields["txts"], "boxes": fields["boxes"]})
    elif isinstance(fields.get("textannotations"), list) and not _list_children(
        fields.get("fulltextannotation"), "pages"
    ):  # Google Cloud Vision; entry 0 is the page
        yield from fields["textannotations"][1:]
    elif _to_list(fields.get("text")) is not None:  # one list per column, as from pytesseract and pandas
        yield from _transpose_columns(fields)
    elif "blocktype" in fields and "paragraphs" not in fields:  # Textract; Google's blocks without text
        if fields["blocktype"] == "WORD":
            yield fields
    elif any("symbols" in word for word in _list_children(fields, "words")[:1]):
        yield from _merge_fragments(map(_parse_google_word, _list_children(fields, "words")))
    elif any("bbox" in span for span in _list_children(fields, "spans")):
        yield from _merge_fragments(_iterate_pymupdf_fragments(_list_children(fields, "spans")))
    elif fields.keys() >= {"number", "type", "bbox"} and str(fields["type"]) != "0" and "text" not in fields:
        return  # PyMuPDF's image and vector blocks
    elif "text" in fields and _is_polygon(fields.get("boxes")):  # EasyOCR's output_format="dict"
        yield fields | {"box": fields["boxes"]}
    elif any(groups) or (groups and not has_shape):
        yield from iterate_entries(next(filter(None, groups), []), depth)
    elif fields:  # Google's response for a blank image is {}
        yield fields


def _iterate_page_size(fields: Fields) -> Iterator[PageSize]:
    if "unit" in fields or "blocks" in fields:
        with suppress(KeyError, TypeError, ValueError):
            width, height = parse_coordinate(fields["width"]), parse_coordinate(fields["height"])
            if width > 0 and height > 0:
                yield PageSize(width, height, fields.get("unit") == "inch")


def _list_children(node: Any, name: str) -> list[Fields]:
    children = node.get(name) if isinstance(node, Mapping) else None
    if not isinstance(children, list | tuple):
        return []
    return [normalize_fields(child) for child in children if isinstance(child, Mapping)]


def _to_list(column: Any) -> list[Any] | None:
    """Returns the values of a column, which pandas writes as an object by row index, or else None."""
    if isinstance(column, Mapping):
        return list(column.values())
    return list(column) if isinstance(column, list | tuple | np.ndarray) else None


def _is_polygon(value: Any) -> bool:
    points = _to_list(value)
    return bool(points and isinstance(points[0], list | tuple | np.ndarray) and len(points[0]) == 2)


def _transpose_columns(columns: Mapping[str, Any]) -> Iterator[Fields]:
    lists = {name: values for name, column in columns.items() if (values := _to_list(column)) is not None}
    if len({len(values) for values in lists.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(values):,}" for name, values in lists.items())
        raise ValueError(f"the lists differ in length: {lengths}")
    names = [_FIELD_BY_COLUMN.get(name, name) for name in lists]
    return (dict(zip(names, row, strict=True)) for row in zip(*lists.values(), strict=True))


def _parse_google_word(word: Fields) -> Fields:
    """Joins the symbols of a word. The text ends with a space if a break follows, unlike before a comma."""
    symbols = _list_children(word, "symbols")
    has_break = any(
        isinstance(properties := node.get("property"), Mapping)
        and normalize_fields(properties).get("detectedbreak")
        for node in (word, *symbols[-1:])
    )
    return word | {"text": "".join(str(symbol.get("text", "")) for symbol in symbols) + " " * has_break}


def _iterate_pymupdf_fragments(spans: list[Fields]) -> Iterator[Fields]:
    """Yields the spans of a line, each of which has one font, or their characters for "rawdict"."""
    for span in spans:
        if "chars" in span:
            yield from (char | {"text": char.get("c", "")} for char in _list_children(span, "chars"))
        else:
            yield span


def _merge_fragments(fragments: Iterable[Fields]) -> Iterator[Fields]:
    """Merges consecutive fragments that touch and have no whitespace between them, and drops blank ones."""
    words: list[Fields] = []
    is_open = False
    for fragment in fragments:
        if not (text := str(fragment.get("text", ""))).strip():
            is_open = False
            continue
        bounds = np.array(parse_bounds(fragment))
        if is_open and not text[0].isspace():
            previous = words[-1]["bbox"]
            gap = (np.maximum(previous[:2], bounds[:2]) - np.minimum(previous[2:], bounds[2:])).max()
            if gap < _MAX_FRAGMENT_GAP * min(previous[3] - previous[1], bounds[3] - bounds[1]):
                bounds = np.hstack([np.minimum(previous, bounds)[:2], np.maximum(previous, bounds)[2:]])
                text = words.pop()["text"] + text
        words.append({"bbox": bounds, "text": text})
        is_open = not text[-1].isspace()
    yield from words
