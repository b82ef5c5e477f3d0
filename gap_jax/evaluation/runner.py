"""Evaluates a recognizer on labeled tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from core_jax.io.images import UnreadableImage, format_file_error, load_grayscale
from gap_jax.data.labelled import LabelledTable
from gap_jax.formats.html import to_html
from gap_jax.metrics.scores import Markup, TableScore, score_table
from gap_jax.prediction import ReadCell, TableReading
from gap_jax.table import Cell, Table

if TYPE_CHECKING:
    from gap_jax.inference.recognizer import TableRecognizer

BoxSource = Literal["given", "lines", "ocr"]

_CHUNK_SIZE = 128  # tables in memory at a time


@dataclass(frozen=True)
class EvaluationConfig:
    """How a labeled table is prepared for the recognizer, and how the prediction is scored.

    Attributes:
        crop: whether to crop the image to the table plus 4 pixels, and drop the boxes outside its cells.
        boxes: the dataset's boxes, those boxes merged into one per line of each cell, or boxes from OCR.
        markup: as in `score_table`.
    """

    crop: bool = True
    boxes: BoxSource = "given"
    markup: Markup = "plain"

    def prepare_input(self, labeled: LabelledTable) -> LabelledTable:
        """Returns the table with its image decoded, and with `crop` and `boxes` applied."""
        if self.boxes != "ocr" and not len(labeled.boxes) and any(cell.text for cell in labeled.table.cells):
            raise ValueError("the table has no text boxes; use --boxes ocr to detect them in the image")
        labeled = labeled.cropped() if self.crop else replace(labeled, image=load_grayscale(labeled.image))
        return labeled.in_lines() if self.boxes == "lines" else labeled

    def score_prediction(self, html: str | None, reference: Table) -> TableScore:
        return score_table(html, to_html(reference), self.markup)


class TableResult(NamedTuple):
    """The result for one table.

    Attributes:
        reference: the labeled table after `EvaluationConfig.prepare_input`.
        reading: the prediction.
        score: its scores.
        misassigned_boxes: the indices of boxes whose predicted and reference cells start at different slots,
            or that are incorrectly inside or outside the table. OCR boxes have no reference cell, so for OCR
            these are the boxes of cells with incorrect text.
    """

    reference: LabelledTable
    reading: TableReading
    score: TableScore
    misassigned_boxes: frozenset[int]


class TableFailure(NamedTuple):
    """A table that could not be read. It scores 0, or has no score if its label is unreadable too."""

    message: str
    score: TableScore | None


def evaluate_tables(
    recognizer: "TableRecognizer", tables: Sequence[LabelledTable], config: EvaluationConfig
) -> Iterator[TableResult | TableFailure]:
    """Recognizes and scores each table, in bounded memory.

    Args:
        recognizer: the model to evaluate.
        tables: the labeled tables, which may be loaded lazily.
        config: the input preparation and the scoring mode.

    Yields:
        One result or failure per table, in order.
    """
    for start in range(0, len(tables), _CHUNK_SIZE):
        chunk = [
            _load_input(tables, index, config) for index in range(len(tables))[start : start + _CHUNK_SIZE]
        ]
        references = [reference for reference in chunk if isinstance(reference, LabelledTable)]
        words = [None if config.boxes == "ocr" else reference.boxes for reference in references]
        readings = recognizer.stream([reference.image for reference in references], words)
        for reference in chunk:
            if isinstance(reference, TableFailure):
                yield reference
            elif isinstance(reading := next(readings), UnreadableImage):
                yield TableFailure(
                    f"{reference.name}: {str(reading).partition(': ')[2]}",
                    config.score_prediction(None, reference.table),
                )
            else:
                misassigned = (
                    _find_boxes_in_incorrect_cells(reading, reference.table)
                    if config.boxes == "ocr"
                    else _find_misassigned_boxes(reading, reference)
                )
                yield TableResult(
                    reference,
                    reading,
                    config.score_prediction(reading.html, reference.table),
                    frozenset(misassigned),
                )


def is_cell_correct(cell: Cell | ReadCell, reference: Table) -> bool:
    """Returns whether `reference` has a cell with the same slots and text, ignoring whitespace."""
    if cell.row >= reference.rows or cell.column >= reference.columns:
        return False
    reference_cell = reference.cells[reference.grid[cell.row, cell.column]]
    return cell[:4] == reference_cell[:4] and "".join(cell.text.split()) == "".join(
        reference_cell.text.split()
    )


def _load_input(
    tables: Sequence[LabelledTable], index: int, config: EvaluationConfig
) -> LabelledTable | TableFailure:
    try:
        labeled = tables[index]
    except (ValueError, OSError) as error:
        return TableFailure(str(error), None)
    if not labeled.table.cells:
        return TableFailure(f"{labeled.name}: the reference table has no cells", None)
    try:
        return config.prepare_input(labeled)
    except (ValueError, OSError) as error:
        return TableFailure(
            format_file_error(labeled.name, error), config.score_prediction(None, labeled.table)
        )


def _find_misassigned_boxes(reading: TableReading, reference: LabelledTable) -> list[int]:
    slots = np.full((len(reference.boxes), 2), -1)
    for cell in reading.cells:
        slots[[box.number for box in cell.boxes]] = cell.row, cell.column
    reference_slots = np.vstack([reference.table.positions, [[-1, -1]]])[reference.cell_of]
    return np.flatnonzero((slots != reference_slots).any(axis=1)).tolist()


def _find_boxes_in_incorrect_cells(reading: TableReading, reference: Table) -> list[int]:
    return [
        box.number for cell in reading.cells if not is_cell_correct(cell, reference) for box in cell.boxes
    ]
