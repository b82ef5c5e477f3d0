"""An HTML report with the scores, and the lowest-scoring tables drawn over their images."""

from bisect import insort
from collections.abc import Sequence
from typing import Any

from gap_jax.evaluation.grid import compute_cell_rectangles
from gap_jax.evaluation.runner import TableResult, is_cell_correct
from gap_jax.table import Table

MAX_DISPLAYED_TABLES = 40


class Report:
    """Accumulates results, and retains only the `MAX_DISPLAYED_TABLES` lowest-scoring ones."""

    def __init__(self) -> None:
        self._worst_results: list[TableResult] = []
        self._table_count = self._exact_match_count = 0

    def add_result(self, result: TableResult) -> None:
        self._table_count += 1
        self._exact_match_count += result.score.teds == 1
        insort(
            self._worst_results, result, key=lambda other: other.score.teds + other.score.position_accuracy
        )
        del self._worst_results[MAX_DISPLAYED_TABLES:]

    def render_html(
        self, summary: dict[str, Any], error_messages: Sequence[str], data: str, model: str
    ) -> str:
        """Renders the report. `data` and `model` are the names to display."""
        from core_jax.cli.html_report import render_html_report

        return render_html_report(
            "gap_jax.evaluation",
            "report.html",
            scores=summary,
            table_count=self._table_count,
            exact_match_count=self._exact_match_count,
            error_messages=error_messages,
            data=data,
            model=model,
            displayed_tables=[_build_table_context(result) for result in self._worst_results],
        )


def _build_table_context(result: TableResult) -> dict[str, Any]:
    reading, reference = result.reading, result.reference
    boxes = [
        (box, f"row {cell.row + 1}, column {cell.column + 1}") for cell in reading.cells for box in cell.boxes
    ]
    return {
        "name": reference.name,
        "image": reference.image,
        "score": result.score,
        "cells": list(zip(reading.cells, compute_cell_rectangles(reading).tolist(), strict=False)),
        "misplaced": [
            (box, location)
            for box, location in (*boxes, *((box, "no cell") for box in reading.unassigned))
            if box.number in result.misassigned_boxes
        ],
        "unassigned": reading.unassigned,
        "predicted": _compare_cells(reading.table, reference.table),
        "reference": _compare_cells(reference.table, reading.table),
    }


def _compare_cells(table: Table, other_table: Table) -> dict[str, Any]:
    """Returns the rows of `table`, pairing each cell with whether `other_table` has the same cell."""
    rows: list[list[object]] = [[] for _ in range(table.rows)]
    for cell in table.cells:
        rows[cell.row].append((cell, is_cell_correct(cell, other_table)))
    return {"rows": rows, "columns": table.columns, "header_rows": table.header_rows}
