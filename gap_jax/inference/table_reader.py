"""Reads upright tables: groups their words, runs the engine, applies the rules and fills in the text."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from gap_jax.boxes import Boxes, group_boxes_by_cell, group_reading_lines, join_texts
from gap_jax.calibration import calibrate_structure_confidence
from gap_jax.imaging.rules import Rules, find_rules
from gap_jax.inference.engine import Engine, validate_input
from gap_jax.prediction import ReadBox, ReadCell, TableReading
from gap_jax.refinement.headers import split_fused_header
from gap_jax.refinement.phrases import group_phrases
from gap_jax.refinement.ruled_grid import apply_rules
from gap_jax.refinement.words import level_vertical_words, split_across_columns
from gap_jax.structure import TableStructure
from gap_jax.table import Table


class TableInput(NamedTuple):
    """One table to read.

    Attributes:
        image: upright and grayscale.
        boxes: in pixels of `image`.
        source_bounds: the same boxes as they are reported: in the units of the original image or page.
    """

    image: Image.Image
    boxes: Boxes
    source_bounds: Float[np.ndarray, "box 4"]


class _PreparedTable(NamedTuple):
    """All that is kept of a table while the engine runs. It has no image, so many can be pending."""

    words: Boxes
    numbers: Int[np.ndarray, " word"]  # indices into `TableInput.boxes`
    source_bounds: Float[np.ndarray, "word 4"]
    phrases: Boxes
    phrase_indices: Int[np.ndarray, " word"]
    rules: tuple[Rules, Rules]


def read_tables[KeyT](
    engine: Engine, jobs: Iterable[tuple[KeyT, Sequence[TableInput]]]
) -> Iterator[tuple[KeyT, list[TableReading | ValueError]]]:
    """Yields each job's key with the results of its tables, in order. Tables are batched across jobs."""
    pending: deque[tuple[KeyT, list[_PreparedTable | ValueError]]] = deque()

    def generate_inputs() -> Iterator[tuple[Image.Image, Boxes]]:
        for key, tables in jobs:
            pending.append((key, prepared_tables := list(map(_prepare_table, tables))))
            for table, prepared in zip(tables, prepared_tables, strict=True):
                yield table.image, Boxes() if isinstance(prepared, ValueError) else prepared.phrases

    results: list[TableReading | ValueError] = []
    for structure in engine.predict_structures(generate_inputs()):
        while not pending[0][1]:
            yield pending.popleft()[0], []
        prepared = pending[0][1][len(results)]
        if isinstance(prepared, ValueError):
            results.append(prepared)
        else:
            results.append(
                structure if isinstance(structure, ValueError) else _build_reading(structure, prepared)
            )
        if len(results) == len(pending[0][1]):
            yield pending.popleft()[0], results
            results = []
    yield from ((key, []) for key, _ in pending)


def _prepare_table(table: TableInput) -> _PreparedTable | ValueError:
    try:
        validate_input(table.image, table.boxes)
    except ValueError as error:
        return error.with_traceback(None)
    words, numbers = split_across_columns(level_vertical_words(table.boxes))
    rules = find_rules(table.image, table.boxes, words.compute_text_height())
    return _PreparedTable(
        words, numbers, table.source_bounds[numbers], *group_phrases(words, rules[0]), rules
    )


def _build_reading(structure: TableStructure, prepared: _PreparedTable) -> TableReading:
    """Corrects the predicted grid, and fills it with the texts of the words in reading order."""
    words = prepared.words
    if not len(words):
        return TableReading(Table(), (), (), ())
    structure = replace(structure, cell_confidence=calibrate_structure_confidence(structure.cell_confidence))
    structure = apply_rules(
        split_fused_header(structure, prepared.phrases), prepared.phrases, *prepared.rules
    )
    cell_indices = structure.cell_indices[prepared.phrase_indices]
    box_fields = zip(
        prepared.numbers.tolist(),
        map(tuple, prepared.source_bounds.tolist()),
        words.texts,
        structure.box_confidence[prepared.phrase_indices].tolist(),
        strict=True,
    )
    read_boxes = [ReadBox(*fields) for fields in box_fields]
    grid, read_cells, filled_cells = structure.table, [], []
    boxes_by_cell = group_boxes_by_cell(cell_indices, len(grid.cells))
    for cell, box_indices, confidence in zip(
        grid.cells, boxes_by_cell, structure.cell_confidence.tolist(), strict=True
    ):
        reading_order = [index for line in group_reading_lines(words, box_indices) for index in line]
        text = join_texts(words, reading_order)
        if words.confidences is not None:
            confidence *= float(words.confidences[box_indices].prod())
        filled_cells.append(cell._replace(text=text))
        cell_boxes = tuple(read_boxes[index] for index in reading_order)
        read_cells.append(ReadCell(*cell[:4], grid.is_header(cell), text, confidence, cell_boxes))
    unassigned_lines = group_reading_lines(words, np.flatnonzero(cell_indices < 0).tolist())
    return TableReading(
        replace(grid, cells=tuple(filled_cells)),
        tuple(read_cells),
        tuple(read_boxes[index] for line in unassigned_lines for index in line),
        tuple(filter(None, (join_texts(words, line) for line in unassigned_lines))),
    )
