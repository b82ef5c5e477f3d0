"""Formats predicted tables as HTML, CSV, TSV, Markdown and JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any, NamedTuple

from core_jax.io.delimited import escape_formula
from core_jax.io.xml_text import replace_invalid_characters
from gap_jax.formats.html import to_html
from gap_jax.prediction import ReadBox, TableReading

_HTML_PREAMBLE = """<!DOCTYPE html>
<meta charset="utf-8">
<title>Tables</title>
<style>
body { font-family: sans-serif }
table { border-collapse: collapse }
td { border: 1px solid #999; padding: 0.2em 0.5em }
thead { font-weight: bold }
.doubtful { background: #ffe699 }
.unassigned { color: #666 }
</style>
"""
_UNASSIGNED_LABEL = "In no cell:"
_MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"[\\`*_\[\]|~$]")


class OutputFormat(NamedTuple):
    """A text output format.

    Attributes:
        format_table: takes the image name, its prediction, and whether the output has multiple tables.
        header: written once, before the first table.
    """

    format_table: Callable[[str, TableReading, bool], str]
    header: str = ""


def _format_html(filename: str, reading: TableReading, multiple_tables: bool) -> str:
    details = [
        {
            "data-row": cell.row,
            "data-column": cell.column,
            "data-boxes": " ".join(str(box.number) for box in cell.boxes),
            "data-confidence": f"{cell.confidence:.4f}",
        }
        | ({"class": "doubtful"} if cell.is_doubtful else {})
        for cell in reading.cells
    ]
    parts = [f"<h2>{escape(_format_title(filename, reading))}</h2>"] if multiple_tables else []
    parts.append(to_html(reading.table, details).replace("<tr>", "\n<tr>"))
    if reading.unassigned_lines:
        lines = "<br>".join(escape(line, quote=False) for line in reading.unassigned_lines)
        parts.append(f'<p class="unassigned">{_UNASSIGNED_LABEL}<br>{lines}</p>')
    return replace_invalid_characters("\n".join(parts)) + "\n"


def _format_delimited(delimiter: str, filename: str, reading: TableReading, multiple_tables: bool) -> str:
    """Formats only the grid, since unassigned text would be mistaken for table rows."""
    rows = [[_format_title(filename, reading)], *reading.rows, []] if multiple_tables else reading.rows
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(escape_formula, row) for row in rows)
    return text.getvalue()


def _format_markdown(filename: str, reading: TableReading, multiple_tables: bool) -> str:
    """Formats a Markdown table, which has no spans and exactly one header row."""
    blocks = [f"## {_escape_markdown(_format_title(filename, reading))}"] if multiple_tables else []
    if rows := [[_escape_markdown(text) for text in row] for row in reading.rows]:
        header = rows.pop(0) if reading.table.header_rows else [""] * reading.table.columns
        widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = (map(str.ljust, row, widths) for row in (header, ["-" * width for width in widths], *rows))
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    if reading.unassigned_lines:
        blocks.append(f"{_UNASSIGNED_LABEL} {' / '.join(map(_escape_markdown, reading.unassigned_lines))}")
    return replace_invalid_characters("\n\n".join(blocks)) + "\n" * (1 + multiple_tables)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", text).replace("&", "&amp;").replace("<", "&lt;")


def _format_json(filename: str, reading: TableReading, multiple_tables: bool) -> str:
    record = {
        "file": filename,
        **_serialize_location(reading),
        "rows": reading.table.rows,
        "columns": reading.table.columns,
        "html": replace_invalid_characters(reading.html),
        "cells": [
            cell._asdict()
            | {"confidence": round(cell.confidence, 4), "boxes": list(map(_serialize_box, cell.boxes))}
            for cell in reading.cells
        ],
        "unassigned": list(map(_serialize_box, reading.unassigned)),
    }
    return json.dumps(record, ensure_ascii=False) + "\n"


def _serialize_location(reading: TableReading) -> dict[str, Any]:
    parts = [part._asdict() | {"bbox": [round(x, 2) for x in part.bbox]} for part in reading.parts]
    return {"page": parts[0]["page"], "bbox": parts[0]["bbox"], "parts": parts} if parts else {}


def _format_title(filename: str, reading: TableReading) -> str:
    return f"{filename}, page {reading.page}" if reading.parts else filename


def _serialize_box(box: ReadBox) -> dict[str, Any]:
    return box._asdict() | {"bbox": [round(x, 2) for x in box.bbox], "confidence": round(box.confidence, 4)}


FORMATS = {
    "html": OutputFormat(_format_html, _HTML_PREAMBLE),
    "csv": OutputFormat(partial(_format_delimited, ",")),
    "tsv": OutputFormat(partial(_format_delimited, "\t")),
    "markdown": OutputFormat(_format_markdown),
    "jsonl": OutputFormat(_format_json),
}
