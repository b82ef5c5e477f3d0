"""The corrections file: the JSON document that the review page saves.

It is self-contained, because a browser saves it far from the scans. It has each page's layout and
predictions, and the image of each checked line. See docs/reference/corrections.md.
"""

import base64
import gzip
import json
import logging
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from core_jax.errors import prefix_errors
from core_jax.io.xml_text import replace_invalid_characters
from lm.tokens import normalize_text
from ngi_jax.pages.grid import GridCell, GridTable
from ngi_jax.prediction import Reading

FORMAT_NAME, FORMAT_VERSION = "ngi-jax corrections", 1
MERGED_FILENAME = "merged-corrections.json"  # in the output directory of `ngi-jax merge`

_MAX_LAYOUT_BYTES = 100_000_000

logger = logging.getLogger(__name__)


class Edit(NamedTuple):
    """The state in which a user left a line.

    Attributes:
        text: the line's text, or None if the user reverted to the prediction.
        is_checked: whether the user confirmed the entire text.
        time: the time of the last change, in milliseconds since the Unix epoch.
    """

    text: str | None
    is_checked: bool
    time: int


@dataclass(frozen=True, slots=True)
class ReviewLine:
    """A line of a page, or a crop.

    Attributes:
        key: a hash of the line's location and pixels. It identifies the line in every review of its file.
        id: the line's ID in its layout, or an empty string for a crop.
        prediction: None if the line was not read.
        image: the line's image as a data URI. In a corrections file it is empty unless the line is checked.
        edit: None if the user has not changed the line.
        ink_profile: that of a detected `LineReading`, from which the corrected words are located.
    """

    key: str
    id: str
    prediction: Reading | None
    image: str = ""
    edit: Edit | None = None
    ink_profile: np.ndarray | None = field(default=None, compare=False)

    @property
    def corrected_text(self) -> str | None:
        """The text that the user typed or confirmed, or None."""
        return self.edit.text if self.edit else None

    @property
    def is_checked(self) -> bool:
        return bool(self.edit and self.edit.is_checked)


@dataclass(frozen=True, slots=True)
class ReviewPage:
    """A page, or a crop with its single line.

    Attributes:
        file: the absolute POSIX path of the input. The home directory is abbreviated as `~`.
        kind: "annotated" if `file` is an ALTO or PAGE file, "detected" or "crop". See `PageReading`, also for
            `number`, `page_count`, `size` and `is_pdf`.
        lines: the lines of `layout`, in reading order.
        layout: the gzip-compressed ALTO or PAGE document. It is empty for a crop.
        image_hash: the SHA-256 digest of the page's image, TIFF or PDF file. It is empty for a crop.
        output: the relative path of the XML file that `ngi-jax merge` assigned to the page, or "".
        tables: the tables of a register, in the units of `size`.
    """

    file: str
    kind: str
    lines: Sequence[ReviewLine]
    number: int
    page_count: int
    size: tuple[float, float]
    is_pdf: bool
    layout: bytes = b""
    image_hash: str = ""
    output: str = ""
    tables: Sequence[GridTable] = ()

    @property
    def key(self) -> tuple[object, ...]:
        return tuple(line.key for line in self.lines) or (self.file, self.number, self.image_hash)

    @property
    def name(self) -> str:
        name = PurePosixPath(self.file).name
        return f"{name}, page {self.number}" if self.page_count > 1 else name

    def describe_line(self, line: ReviewLine) -> str:
        return f"{self.name}, line {line.id}" if line.id else self.name

    def decompress_layout(self) -> bytes:
        """Returns the XML of `layout`. Raises ValueError if it is corrupt or too large."""
        decompressor = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
        try:
            content = decompressor.decompress(self.layout, _MAX_LAYOUT_BYTES)
        except zlib.error as error:
            raise ValueError(f"the stored layout is corrupt ({error})") from error
        if not decompressor.eof:
            raise ValueError(f"the stored layout is truncated, or over {_MAX_LAYOUT_BYTES:,} bytes")
        return content


def compress_layout(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=6, mtime=0)


def abbreviate_path(file: str) -> str:
    """Returns the value of `ReviewPage.file`, which does not reveal the user's name in a shared review."""
    path = Path(file).resolve() if ".." in Path(file).parts else Path(file).absolute()
    return ("~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path).as_posix()


def is_corrections_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def load_corrections(path: Path) -> list[ReviewPage]:
    """Loads a corrections file.

    Raises:
        ValueError: the file is not a corrections file, is corrupt, or has a newer format version.
    """
    with prefix_errors(path):
        return _parse_corrections(path.read_bytes())


def combine_pages(pages: Sequence[ReviewPage]) -> list[ReviewPage]:
    """Returns each distinct page once, with the latest edit of each line. Logs superseded checked texts."""
    latest_lines: dict[str, ReviewLine] = {}
    edited_lines = [(line.edit.time, page, line) for page in pages for line in page.lines if line.edit]
    for _, page, line in sorted(edited_lines, key=lambda item: item[0]):
        previous = latest_lines.get(line.key)
        if previous and previous.is_checked and previous.corrected_text != line.corrected_text:
            logger.warning(
                "%s: the checked text %r is superseded by a later edit",
                page.describe_line(line),
                previous.corrected_text,
            )
        latest_lines[line.key] = line

    def apply_latest_edit(line: ReviewLine) -> ReviewLine:
        latest = latest_lines.get(line.key, line)
        return replace(line, edit=latest.edit, image=latest.image)

    return [
        replace(page, lines=list(map(apply_latest_edit, page.lines)))
        for page in {page.key: page for page in pages}.values()
    ]


def serialize_corrections(pages: Iterable[ReviewPage]) -> bytes:
    document = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "pages": list(map(serialize_page, pages))}
    return json.dumps(document, separators=(",", ":")).encode()


def serialize_page(page: ReviewPage) -> dict[str, Any]:
    """Returns the JSON object of `page`, which is the same in a review page and in a corrections file."""
    return {
        "file": page.file,
        "kind": page.kind,
        "number": page.number,
        "page_count": page.page_count,
        "width": page.size[0],
        "height": page.size[1],
        "is_pdf": page.is_pdf,
        "layout": base64.b64encode(page.layout).decode(),
        "image_hash": page.image_hash,
        "output": page.output,
        "lines": list(map(_serialize_line, page.lines)),
        "tables": [
            {"column_names": table.column_names, "cells": [cell._asdict() for cell in table.cells]}
            for table in page.tables
        ],
    }


def _serialize_line(line: ReviewLine) -> dict[str, Any]:
    reading, edit = line.prediction, line.edit
    return {
        "key": line.key,
        "id": line.id,
        "prediction": reading
        and {
            "text": replace_invalid_characters(reading.text),
            "confidence": round(reading.confidence, 4),
            "error_rate": round(reading.error_rate, 4),
            "words": [round(word.confidence, 4) for word in reading.words],
            "characters": [round(confidence, 2) for confidence in reading.characters],
        },
        "image": line.image,
        "edit": edit and {"text": edit.text, "checked": edit.is_checked, "time": edit.time},
        "ink_profile": None if line.ink_profile is None else _encode_bits(line.ink_profile),
    }


def _parse_corrections(content: bytes) -> list[ReviewPage]:
    remedy = "pass the .json file that the review page writes with `Save corrections`"
    if content.lstrip().startswith(b"<"):
        raise ValueError(f"this is HTML or XML, not a corrections file; {remedy}")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the file is truncated or is not JSON ({error}); {remedy}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise ValueError(f"this is not a corrections file; {remedy}")
    if (version := _get_field(document, "version", int)) > FORMAT_VERSION:
        raise ValueError(
            f"the file has format version {version} and this release supports up to {FORMAT_VERSION}; "
            "upgrade the package"
        )
    return list(map(_parse_page, _get_field(document, "pages", list)))


def _parse_page(record: object) -> ReviewPage:
    page = ReviewPage(
        _get_field(record, "file", str),
        _get_field(record, "kind", str),
        list(map(_parse_line, _get_field(record, "lines", list))),
        _get_field(record, "number", int),
        _get_field(record, "page_count", int),
        (_get_field(record, "width", int | float), _get_field(record, "height", int | float)),
        _get_field(record, "is_pdf", bool),
        base64.b64decode(_get_field(record, "layout", str), validate=True),
        _get_field(record, "image_hash", str),
        _get_field(record, "output", str),
        list(map(_parse_table, _get_field(record, "tables", list | None) or ())),
    )
    indices = [index for table in page.tables for cell in table.cells for index in cell.line_indices]
    if not all(isinstance(index, int) and 0 <= index < len(page.lines) for index in indices):
        raise ValueError(f"the file is corrupt: a cell of {page.file!r} refers to a line that does not exist")
    if not page.name or Path(page.output).anchor or ".." in Path(page.output).parts:
        raise ValueError(f"the file is corrupt: a page has file {page.file!r} and output {page.output!r}")
    return page


def _parse_table(record: object) -> GridTable:
    column_names, cells = (_get_field(record, name, list) for name in ("column_names", "cells"))
    if not cells:
        raise ValueError("the file is corrupt: a table has no cells")
    return GridTable(tuple(column_names), tuple(map(_parse_cell, cells)))


def _parse_cell(record: object) -> GridCell:
    points = _get_field(record, "polygon", list)
    try:
        polygon = tuple((float(x), float(y)) for x, y in points)
    except (TypeError, ValueError) as error:
        raise ValueError("the file is corrupt: the polygon of a cell is not a list of points") from error
    return GridCell(
        _get_field(record, "row", int),
        _get_field(record, "column", int),
        _get_field(record, "row_span", int),
        _get_field(record, "column_span", int),
        _get_field(record, "header", bool),
        polygon,
        tuple(_get_field(record, "line_indices", list)),
        _get_field(record, "assignment_confidence", int | float),
        _get_field(record, "is_doubtful", bool),
    )


def _parse_line(record: object) -> ReviewLine:
    prediction, edit = (_get_field(record, name, dict | None) for name in ("prediction", "edit"))
    return ReviewLine(
        _get_field(record, "key", str),
        _get_field(record, "id", str),
        None if prediction is None else _parse_prediction(prediction),
        _get_field(record, "image", str),
        None if edit is None else _parse_edit(edit),
        _decode_bits(bits) if (bits := _get_field(record, "ink_profile", str | None)) else None,
    )


def _parse_prediction(record: object) -> Reading:
    words, characters = (_get_field(record, name, list) for name in ("words", "characters"))
    confidence, error_rate = (_get_field(record, name, int | float) for name in ("confidence", "error_rate"))
    scores = (confidence, error_rate, *words, *characters)
    if not all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores):
        raise ValueError("the file is corrupt: a prediction has a score that is not between 0 and 1")
    return Reading.from_confidences(
        _get_field(record, "text", str), confidence, error_rate, words, characters
    )


def _parse_edit(record: object) -> Edit:
    is_checked = _get_field(record, "checked", bool)
    text = _get_field(record, "text", str if is_checked else str | None)
    return Edit(
        text and replace_invalid_characters(normalize_text(text)), is_checked, _get_field(record, "time", int)
    )


def _encode_bits(bits: np.ndarray) -> str:
    return base64.b64encode(np.packbits(np.append(bits, True)).tobytes()).decode()  # a set bit marks the end


def _decode_bits(text: str) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8)).astype(bool)
    return np.trim_zeros(bits, "b")[:-1]


def _get_field(record: object, name: str, expected_type: Any) -> Any:
    if not isinstance(record, dict) or not isinstance(record.get(name), expected_type):
        raise ValueError(f"the file is corrupt: the field {name!r} is missing or has the wrong type")
    return record.get(name)
