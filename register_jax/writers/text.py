"""Formats the tables of a register as CSV and JSON Lines."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

from core_jax.io.delimited import escape_formula
from ngi_jax.pages.results import LineReading, PageReading, compute_box
from register_jax.prediction import RegisterCell, RegisterPage, RegisterTable, SheetRow, format_column_labels

SOURCE_COLUMNS = "file", "page"  # they are last, so that the register's columns keep their numbers


def format_csv_header(table: RegisterTable) -> str:
    return _format_csv([[*format_column_labels(table.column_names), *SOURCE_COLUMNS]])


def format_csv_rows(page: PageReading, table: RegisterTable) -> str:
    """Formats the body rows of `table`, which is on `page`."""
    rows = (SheetRow(page.file, page.number, cells) for cells in table.body_rows)
    return _format_csv([*row.texts, row.file, str(row.page)] for row in rows)


def format_json_lines(page: RegisterPage) -> str:
    """Formats one object per table, or one without cells. The first has the page's unassigned lines."""
    lines = []
    for index, table in enumerate(page.tables or [None]):
        cells = table.cells if table else ()
        points = tuple(point for cell in cells for point in cell.polygon) or ((0, 0), page.reading.size)
        record = {
            "file": page.reading.file,
            "page": page.reading.number,
            "bbox": _round_coordinates(compute_box(points)),
            "sheet": table.sheet if table else None,
            "rows": max((cell.row + cell.row_span for cell in cells), default=0),
            "columns": len(table.column_names) if table else 0,
            "column_names": table.column_names if table else (),
            "cells": list(map(_serialize_cell, cells)),
            "unassigned": [] if index else list(map(_serialize_line, page.unassigned)),
        }
        lines.append(json.dumps(record, ensure_ascii=False) + "\n")
    return "".join(lines)


def _format_csv(rows: Iterable[Iterable[str]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(escape_formula, row) for row in rows)
    return text.getvalue()


def _serialize_cell(cell: RegisterCell) -> dict[str, Any]:
    return {
        "row": cell.row,
        "column": cell.column,
        "row_span": cell.row_span,
        "column_span": cell.column_span,
        "header": cell.header,
        **_serialize_text(cell),
        "doubtful": bool(cell.is_doubtful),
        "polygon": list(map(_round_coordinates, cell.polygon)),
        "lines": list(map(_serialize_line, cell.lines)),
    }


def _serialize_line(line: LineReading) -> dict[str, Any]:
    return {"line": line.id, **_serialize_text(line)}


def _serialize_text(item: RegisterCell | LineReading) -> dict[str, Any]:
    return {
        "text": item.text,
        "confidence": round(float(item.confidence), 4),
        "error_rate": round(float(item.error_rate), 4),
        "bbox": _round_coordinates(item.bbox),
    }


def _round_coordinates(values: Iterable[float]) -> list[float]:
    return [round(float(value), 2) for value in values]
