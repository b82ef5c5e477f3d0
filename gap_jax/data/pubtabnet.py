"""Reads JSON Lines datasets: PubTabNet, SynthTabNet, the OTSL edition of FinTabNet, or plain HTML."""

import json
import re
from array import array
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from core_jax.io.image_locator import ImageLocator
from core_jax.io.images import EncodedImage
from core_jax.splits import normalize_split_name
from gap_jax.boxes import Boxes
from gap_jax.data.labelled import LabelledTable
from gap_jax.data.lazy_dataset import Partition, TableReference
from gap_jax.errors import prefix_source_errors
from gap_jax.formats.collection import extract_html, parse_json, read_tables
from gap_jax.formats.html import build_table, from_html
from gap_jax.formats.markup import find_tables, read_sections
from gap_jax.table import Table

SUFFIXES = (".jsonl", ".ndjson")

# Quotes inside JSON strings are escaped, so these match only keys.
_SPLIT_FIELD = re.compile(rb'"split"\s*:\s*"([^"]*)"')
_TOKENS_FIELD = re.compile(rb'"tokens"\s*:')
_PREFIX_BYTE_COUNT = 1 << 20


def find_annotation_files(directory: Path) -> list[Path]:
    """Returns the JSON Lines files with cell tokens in `directory` or one level below it (SynthTabNet)."""
    for pattern in ("[!.]*", "[!.]*/[!.]*"):
        files = sorted(path for suffix in SUFFIXES for path in directory.glob(pattern + suffix))
        if files := [path for path in files if _TOKENS_FIELD.search(_read_prefix(path))]:
            return files
    return []


def find_partitions(path: Path, image_directory: Path) -> list[Partition]:
    """Indexes the byte offset of each line by split, without parsing. Images are under `image_directory`."""
    images = ImageLocator(image_directory)
    if path.suffix.lower() not in SUFFIXES:
        return [
            Partition(
                "",
                list(read_tables(path).items()),
                partial(_locate_html, path, images),
                needs_validation=True,
            )
        ]
    if not json.detect_encoding(_read_prefix(path)).startswith("utf-8"):
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8")
    offsets: dict[bytes, array[int]] = defaultdict(lambda: array("q"))
    with path.open("rb") as file:
        offset = 0
        for line in file:
            if not line.isspace():
                split = _SPLIT_FIELD.search(line)
                offsets[split[1] if split else b""].append(offset)
            offset += len(line)
    lines_file = _JsonLinesFile(
        path.absolute(), image_directory.absolute(), ImageLocator(image_directory.absolute())
    )
    return [
        Partition(normalize_split_name(split.decode().strip()), keys, lines_file.locate)
        for split, keys in offsets.items()
    ]


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_PREFIX_BYTE_COUNT)


def _locate_html(path: Path, images: ImageLocator, split: str, named_html: tuple[str, str]) -> TableReference:
    name, html = named_html
    with prefix_source_errors(f"{path}: {name}"):
        image = images.find(name)
    load = partial(_load_from_html, path, name, split, image, html)
    return TableReference(name, load, (html.encode(errors="surrogatepass"), image))


def _load_from_html(path: Path, name: str, split: str, image: EncodedImage, html: str) -> LabelledTable:
    with prefix_source_errors(f"{path}: {name}"):
        return LabelledTable.without_boxes(name, split, image, from_html(html))


def _load_from_line(path: Path, name: str, split: str, image: EncodedImage, line: bytes) -> LabelledTable:
    with prefix_source_errors(f"{path}: {name}"):
        record = parse_json(line)
        html = extract_html(record)
        if not isinstance(record["html"], dict | list):
            return LabelledTable.without_boxes(name, split, image, from_html(html))
        cells = record["html"]["cells"] if isinstance(record["html"], dict) else record["cells"][0]
        table, cell_indices = _parse_with_cell_indices(html, len(cells))
        return _attach_cell_boxes(LabelledTable.without_boxes(name, split, image, table), cells, cell_indices)


@dataclass(frozen=True)
class _JsonLinesFile:
    path: Path
    image_directory: Path
    images: ImageLocator

    def locate(self, split: str, offset: int) -> TableReference:
        with self.path.open("rb") as file:
            file.seek(offset)
            line = file.readline()
        with prefix_source_errors(f"{self.path}: the line at byte {offset:,}"):
            record = parse_json(line)
            name = record.get("filename", record.get("file")) if isinstance(record, dict) else None
            if not isinstance(name, str):
                raise ValueError('a record needs its image\'s name as "filename"')
        with prefix_source_errors(f"{self.path}: {name}"):
            if name.lower().endswith(".pdf"):
                raise ValueError(
                    "expected an image, got a PDF; convert FinTabNet with `python -m gap_jax.data.pdf_tables`"
                )
            image = self._find_image(name, str(record.get("split", "")))
        return TableReference(
            name, partial(_load_from_line, self.path, name, split, image, line), (line, image)
        )

    def _find_image(self, name: str, split: str) -> EncodedImage:
        """Tries the published paths first, which avoids searching half a million files."""
        standard_paths = (self.image_directory / split / name, self.image_directory / "images" / split / name)
        return next((path for path in standard_paths if path.is_file()), None) or self.images.find(name)


def _parse_with_cell_indices(html: str, cell_count: int) -> tuple[Table, list[int]]:
    """Returns the table and the index in `table.cells` of each HTML cell, which padding of rows can shift."""
    sections = read_sections(find_tables(html)[0])
    texts: list[str] = []
    for row in (row for section in sections for row in section.rows):
        for column, parsed_cell in enumerate(row):
            row[column] = parsed_cell._replace(content=str(len(texts)))
            texts.append(parsed_cell.text)
    if len(texts) != cell_count:
        raise ValueError(f"the structure has {len(texts)} cells, but {cell_count} are listed")
    indexed_table = build_table(sections)
    cell_indices = {
        int(cell.text): cell_index for cell_index, cell in enumerate(indexed_table.cells) if cell.text
    }
    cells = tuple(cell._replace(text=cell.text and texts[int(cell.text)]) for cell in indexed_table.cells)
    return Table(cells, indexed_table.header_rows), [
        cell_indices[html_index] for html_index in range(cell_count)
    ]


def _attach_cell_boxes(
    labelled: LabelledTable, cells: list[dict[str, Any]], cell_indices: list[int]
) -> LabelledTable:
    """Adds one box for each non-empty cell. Boxes of empty cells would leak the structure."""
    texts = [cell.text for cell in labelled.table.cells]
    bounds_by_cell = {
        index: cell["bbox"]
        for index, cell in zip(cell_indices, cells, strict=True)
        if texts[index] and cell.get("bbox")
    }
    try:
        bounds = np.array([box[:4] for box in bounds_by_cell.values()], np.float32).reshape(
            len(bounds_by_cell), 4
        )
    except (TypeError, ValueError, KeyError) as error:
        raise ValueError('"bbox" must be [x0, y0, x1, y1]') from error
    if not np.isfinite(bounds).all():
        raise ValueError('"bbox" contains a value that is not a finite number')
    boxes = Boxes(bounds.clip(0, [labelled.region[2:] * 2]), tuple(texts[index] for index in bounds_by_cell))
    return replace(labelled, boxes=boxes, cell_of=np.array(list(bounds_by_cell), np.int32))
