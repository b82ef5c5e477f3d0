"""Formats predictions as plain text, TSV, CSV or JSON Lines, one row per crop or page line."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from core_jax.io.delimited import escape_formula
from ngi_jax.pages.results import LineReading, PageReading


class OutputColumns(NamedTuple):
    has_line_id: bool = False  # whether any row is a line of a page; adds `line` and `error_rate`
    n_best: int = 1
    has_position: bool = False  # whether any line was detected; adds `page` and the bounding box


class OutputFormat(NamedTuple):
    """A line-oriented output format.

    Attributes:
        format_row: maps a file path, a page, one of its lines and the columns to one output line.
        format_header: maps the columns to the header line, or to "" if the format has none.
        unreadable_placeholder: the output for an unreadable image.
        page_separator: the output between two pages of a document.
        suffixes: the file name suffixes that select the format; the first is the default.
        is_dataset: whether the output loads as a labels table, whose paths are relative to its directory.
    """

    format_row: Callable[[str, PageReading, LineReading, OutputColumns], str]
    format_header: Callable[[OutputColumns], str] = lambda columns: ""
    unreadable_placeholder: str = ""
    page_separator: str = ""
    suffixes: tuple[str, ...] = ()
    is_dataset: bool = False


def _format_text_row(file: str, page: PageReading, line: LineReading, columns: OutputColumns) -> str:
    return f"{line.text}\n"


def _format_table_header(join_cells: Callable[[list[str]], str], columns: OutputColumns) -> str:
    names = ["file", *["page"] * columns.has_position, *["line"] * columns.has_line_id, "text", "confidence"]
    names += [f"{name}_{rank}" for rank in range(2, columns.n_best + 1) for name in ("text", "confidence")]
    return join_cells(
        names + ["error_rate"] * columns.has_line_id + ["x0", "y0", "x1", "y1"] * columns.has_position
    )


def _format_table_row(
    join_cells: Callable[[list[str]], str],
    file: str,
    page: PageReading,
    line: LineReading,
    columns: OutputColumns,
) -> str:
    hypotheses = line.reading.alternatives or [(line.text, line.confidence)]
    cells = [file, *[str(page.number)] * columns.has_position, *[line.id] * columns.has_line_id]
    cells += [cell for text, confidence in hypotheses for cell in (text, f"{confidence:.4f}")]
    cells += ["", ""] * (columns.n_best - len(hypotheses))
    if columns.has_line_id:
        cells.append(f"{line.error_rate:.4f}")
    if columns.has_position:
        cells += map(str, _round_box(line.bbox, page))
    return join_cells(cells)


def _round_box(box: Iterable[float], page: PageReading) -> list[float]:
    return [round(float(value), 1) if page.is_pdf else round(value) for value in box]


def _join_tsv_cells(cells: list[str]) -> str:
    return "\t".join(map(_escape_cell, cells)) + "\n"


def _join_csv_cells(cells: list[str]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(map(escape_formula, cells))
    return line.getvalue()


def _create_table_format(join_cells: Callable[[list[str]], str], suffix: str) -> OutputFormat:
    return OutputFormat(
        partial(_format_table_row, join_cells),
        partial(_format_table_header, join_cells),
        suffixes=(suffix,),
        is_dataset=True,
    )


def _escape_cell(text: str) -> str:
    text = re.sub(r"[\t\r\n]", " ", text)
    # A spreadsheet would parse a leading double quote as quoting, and strip it.
    return f"'{text}" if text.startswith('"') else escape_formula(text)


def _format_json_row(file: str, page: PageReading, line: LineReading, columns: OutputColumns) -> str:
    row: dict[str, object] = {"file": file}
    words = _to_scored_records(line.words)
    if page.kind != "crop":
        row |= {"page": page.number, "line": line.id, "bbox": _round_box(line.bbox, page)}
        for word, (polygon, _) in zip(words, line.word_positions, strict=True):
            corners = polygon.clip([line.bbox[:2]], [line.bbox[2:]])
            word["bbox"] = _round_box([*corners.min(axis=0), *corners.max(axis=0)], page)
    row |= {
        "text": line.text,
        "confidence": round(line.confidence, 4),
        "error_rate": round(line.error_rate, 4),
        "words": words,
        "characters": [round(confidence, 3) for confidence in line.reading.characters],
    }
    if columns.n_best > 1:
        row["alternatives"] = _to_scored_records(line.reading.alternatives or [(line.text, line.confidence)])
    return json.dumps(row, ensure_ascii=False) + "\n"


def _to_scored_records(scored_texts: Iterable[tuple[str, float]]) -> list[dict[str, object]]:
    return [{"text": text, "confidence": round(confidence, 4)} for text, confidence in scored_texts]


FORMATS = {
    # Plain text has no file column, so an empty line keeps the output aligned with the input images.
    "text": OutputFormat(
        _format_text_row, unreadable_placeholder="\n", page_separator="\f", suffixes=(".txt",)
    ),
    "tsv": _create_table_format(_join_tsv_cells, ".tsv"),
    "csv": _create_table_format(_join_csv_cells, ".csv"),
    "jsonl": OutputFormat(_format_json_row, suffixes=(".jsonl", ".ndjson")),
}
