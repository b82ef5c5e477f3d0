"""Labeled tables prepared for training: scaled once, with boxes at three granularities."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from core_jax.io.images import load_grayscale
from gap_jax.boxes import Boxes, build_cell_texts, group_boxes_by_cell
from gap_jax.data.labelled import LabelledTable
from gap_jax.model.grammar import count_tags
from gap_jax.model.text_features import compute_text_features
from gap_jax.preprocessing import ScaledTable, scale_table
from gap_jax.refinement.words import level_vertical_words

WORDS, LINES, CELLS = range(3)  # box granularities; words are grouped in phrases
_X_HEIGHT_CHARACTERS, _DESCENDER_CHARACTERS = set("acegmnopqrsuvwxyz.,:;-–−=+<>_"), set("gjpqy()[],;/_")


class Sample(NamedTuple):
    scaled_table: ScaledTable
    cell_indices: Int[np.ndarray, " box"]  # -1 for a box outside the table
    granularity: Int[np.ndarray, " box"]
    extenders: Bool[np.ndarray, "box 2"]  # whether the text has ascenders, and descenders
    cells: Int[np.ndarray, "cell 4"]  # the first row and column, then the last
    grid_size: tuple[int, int]  # row count and column count
    header_rows: int


def create_sample(table: LabelledTable, density: tuple[float, float]) -> Sample:
    """Scales a table and derives its line and cell boxes.

    Args:
        table: a table with at least one box in a cell.
        density: horizontal and vertical pixels per text height.

    Returns:
        A sample whose `box` axis concatenates the phrase, line and cell boxes.
    """
    # Some labels have a header row in which no cell starts. Nothing in the image shows it.
    table = replace(
        table, table=table.table.collapse_redundant_lines(), boxes=level_vertical_words(table.boxes)
    )
    phrases, lines = table.in_phrases(), table.in_lines()
    box_sets = (phrases.boxes, phrases.cell_of), (lines.boxes, lines.cell_of), _merge_cell_boxes(lines)
    texts = [text for boxes, _ in box_sets for text in boxes.texts]
    bounds = np.concatenate([boxes.bounds for boxes, _ in box_sets])
    return Sample(
        scale_table(load_grayscale(phrases.image), bounds, compute_text_features(texts), density),
        np.concatenate([cell_indices for _, cell_indices in box_sets]).astype(np.int32),
        np.repeat(np.array([WORDS, LINES, CELLS], np.int8), [len(boxes) for boxes, _ in box_sets]),
        np.array(
            [
                (not _X_HEIGHT_CHARACTERS.issuperset(text), not _DESCENDER_CHARACTERS.isdisjoint(text))
                for text in texts
            ]
        ),
        np.hstack([table.table.positions, table.table.positions + table.table.spans - 1]).astype(np.int32),
        (table.table.rows, table.table.columns),
        table.table.header_rows,
    )


def measure_sample(sample: Sample) -> tuple[int, int, int]:
    """Returns the number of words in cells, the number of tags, and the image's height."""
    word_count = int(((sample.granularity == WORDS) & (sample.cell_indices >= 0)).sum())
    return word_count, count_tags(*sample.grid_size), len(sample.scaled_table.image)


def _merge_cell_boxes(table: LabelledTable) -> tuple[Boxes, np.ndarray]:
    """Returns one bounding box for each non-empty cell, as in PubTabNet, and the indices of those cells."""
    cell_count, bounds = len(table.table.cells), table.boxes.bounds
    members, texts = (
        group_boxes_by_cell(table.cell_of, cell_count),
        build_cell_texts(table.boxes, table.cell_of, cell_count),
    )
    nonempty_cells = [cell for cell in range(cell_count) if members[cell]]
    cell_bounds = [
        (*bounds[members[cell], :2].min(0), *bounds[members[cell], 2:].max(0)) for cell in nonempty_cells
    ]
    return Boxes(np.array(cell_bounds), tuple(texts[cell] for cell in nonempty_cells)), np.array(
        nonempty_cells
    )
