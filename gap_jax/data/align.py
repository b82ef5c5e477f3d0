"""Assigns text boxes to cells, given the reference cell texts but no cell coordinates.

Each row or column is a band (an interval on one axis) of the image. With the boxes sorted along one axis,
dynamic programming finds the band boundaries that maximize the similarity of box and cell texts. The two axes
are optimized alternately, so a repeated or misrecognized value is assigned by the positions of its neighbors.
"""

import unicodedata
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import fuzz, process
from rapidfuzz.distance import Levenshtein

from gap_jax.boxes import Boxes, build_cell_texts, group_text_lines
from gap_jax.data.labelled import LabelledTable
from gap_jax.table import Table

MIN_AGREEMENT = 0.75
MAX_PAIRS = 25_000_000  # box count times cell count
_REFINEMENT_ROUNDS = 2
_ROW_SPLIT_PENALTY = 3  # about the match score of a long word
_COLUMN_SPLIT_PENALTY = 1
_MAX_CAPTION_LINES = 8

type Scores = NDArray[np.float32]
type BandIndices = NDArray[np.intp]


def with_boxes(labelled: LabelledTable, boxes: Boxes) -> LabelledTable:
    """Replaces the boxes of a table and assigns the new boxes to its cells.

    Args:
        labelled: the table with its reference cell texts.
        boxes: text boxes in the pixel coordinates of `labelled.image`, in any order.

    Returns:
        A copy of `labelled` with `boxes` and the corresponding `cell_of`, of shape `[box]`.

    Raises:
        ValueError: if the agreement is below `MIN_AGREEMENT`, or the input exceeds `MAX_PAIRS`.
    """
    cell_indices = align_boxes(labelled.table, boxes)
    if (agreement := compute_agreement(labelled.table, boxes, cell_indices)) < MIN_AGREEMENT:
        raise ValueError(
            f"the aligned boxes match only {agreement:.0%} of the cell text, "
            f"and {MIN_AGREEMENT:.0%} is needed; "
            "check that the boxes belong to this table and that the image is not skewed"
        )
    return replace(labelled, boxes=boxes, cell_of=cell_indices)


def compute_agreement(table: Table, boxes: Boxes, cell_indices: NDArray[np.int32]) -> float:
    """Returns 1 minus the character error rate of the cell texts, ignoring case and whitespace."""
    actual_texts = build_cell_texts(boxes, cell_indices, len(table.cells))
    pairs = [
        (_normalize_text(text), _normalize_text(cell.text))
        for text, cell in zip(actual_texts, table.cells, strict=True)
    ]
    character_count = sum(max(map(len, pair)) for pair in pairs)
    return 1 - sum(Levenshtein.distance(*pair) for pair in pairs) / max(character_count, 1)


def align_boxes(table: Table, boxes: Boxes) -> NDArray[np.int32]:
    """Assigns each box to a cell.

    Args:
        table: the reference structure and cell texts.
        boxes: text boxes in any order.

    Returns:
        `[box]` indices into `table.cells`, with -1 for a box outside the table.

    Raises:
        ValueError: if the box count times the cell count exceeds `MAX_PAIRS`.
    """
    if len(boxes) * len(table.cells) > MAX_PAIRS:
        raise ValueError(
            f"{len(boxes):,} boxes times {len(table.cells):,} cells exceeds the limit of {MAX_PAIRS:,}"
        )
    if not len(boxes) or not table.cells:
        return np.full(len(boxes), -1, np.int32)
    match_scores = _compute_match_scores(table, boxes)
    cell_indices = _assign_cells(table, boxes, match_scores)
    # Caption words often match cell words. Drop leading or trailing lines if that improves the agreement.
    for direction in (1, -1):
        lines = group_text_lines(boxes, np.flatnonzero(cell_indices >= 0).tolist())[::direction][:-1]
        best_agreement, in_table_mask = compute_agreement(table, boxes, cell_indices), cell_indices >= 0
        for line in lines[:_MAX_CAPTION_LINES] if best_agreement < 1 else []:
            in_table_mask[line] = False
            candidate_indices = np.full(len(boxes), -1, np.int32)
            candidate_indices[in_table_mask] = _assign_cells(
                table, boxes.take(in_table_mask), match_scores[in_table_mask]
            )
            if (agreement := compute_agreement(table, boxes, candidate_indices)) > best_agreement:
                best_agreement, cell_indices = agreement, candidate_indices
    return cell_indices


def _assign_cells(table: Table, boxes: Boxes, match_scores: Scores) -> NDArray[np.int32]:
    grid, box_indices = table.grid, np.arange(len(boxes))[:, None]
    x, y = boxes.centres.T / max(float(np.median(boxes.bounds[:, 3] - boxes.bounds[:, 1])), 1e-3)

    # A box outside all rows has no column yet, and a box outside all columns does not affect the rows.
    row_scores = np.stack([match_scores[:, line].max(axis=1) for line in grid], axis=1)
    row = _assign_bands(y, row_scores, _ROW_SPLIT_PENALTY)
    for _ in range(_REFINEMENT_ROUNDS):
        in_rows, column = _assign_columns(x, row, grid, match_scores)
        scores = match_scores[box_indices, grid.T[column.clip(0, table.columns - 1)]]
        scores[(column < 0) | (column == table.columns)] = 0
        row = _assign_bands(y, np.where(in_rows[:, None], scores, row_scores - 0.5), _ROW_SPLIT_PENALTY)
    _, column = _assign_columns(x, row, grid, match_scores)
    return _resolve_cell_indices(boxes, table, row, column, match_scores)


def _assign_columns(
    x: NDArray[np.float32], row: BandIndices, grid: NDArray[np.int32], match_scores: Scores
) -> tuple[NDArray[np.bool_], BandIndices]:
    """Returns a `[box]` mask of the boxes within the table's rows, and `[box]` column indices."""
    in_rows = (row >= 0) & (row < len(grid))
    scores = np.take_along_axis(match_scores, grid[row.clip(0, len(grid) - 1)], axis=1)
    return in_rows, _assign_bands(x, scores * in_rows[:, None], _COLUMN_SPLIT_PENALTY)


def _normalize_text(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def _compute_match_scores(table: Table, boxes: Boxes) -> Scores:
    """Returns `[box, cell]` scores, positive for an approximate substring and larger for longer texts."""
    (box_texts, box_inverse), (cell_texts, cell_inverse) = (
        np.unique(np.array([_normalize_text(text) for text in texts], object), return_inverse=True)
        for texts in (boxes.texts, [cell.text for cell in table.cells])
    )
    full_ratio, partial_ratio = (
        process.cdist(box_texts, cell_texts, scorer=scorer, dtype=np.float32) / 100
        for scorer in (fuzz.ratio, fuzz.partial_ratio)
    )
    box_lengths, cell_lengths = (
        np.array([len(text) for text in texts], np.float32) for texts in (box_texts, cell_texts)
    )
    similarity = np.where(
        box_lengths[:, None] < cell_lengths[None, :], 0.85 * partial_ratio**2 + 0.15 * full_ratio, full_ratio
    )
    return ((similarity - 0.45) * 2 * np.sqrt(box_lengths)[:, None])[np.ix_(box_inverse, cell_inverse)]


def _assign_bands(positions: NDArray[np.float32], scores: Scores, split_penalty: float) -> BandIndices:
    """Returns band indices, monotonic in `positions`, that maximize the sum of `scores[box, band]`.

    Bands -1 and `scores.shape[1]` are outside the table and score 0. A cut earns a bonus that grows with its
    gap, and a cut between boxes at almost the same position costs `split_penalty`. `positions` are in text
    heights.
    """
    order = np.argsort(positions, kind="stable")
    gaps = np.diff(positions[order], prepend=-np.inf)
    cut_scores = 0.4 * np.log1p(np.minimum(gaps, 20)) - split_penalty * (gaps < 0.25)
    prefix_sums = np.pad(scores[order].astype(np.float64).cumsum(axis=0), ((1, 0), (0, 1)))
    ends = np.arange(len(order) + 1)
    best_scores = np.zeros(len(ends))  # by prefix length, using the bands processed so far
    starts = []
    for band, total in enumerate(prefix_sums.T):
        # The cut that ends the table gets no gap bonus, which would otherwise exclude the last row.
        start_scores = (
            best_scores[:-1]
            + (cut_scores if band < scores.shape[1] else np.minimum(cut_scores, 0))
            - total[:-1]
        )
        best_start_scores = np.maximum.accumulate(start_scores)
        nonempty_scores = np.append(-np.inf, best_start_scores) + total
        start = np.append(0, np.maximum.accumulate(np.where(start_scores == best_start_scores, ends[:-1], 0)))
        starts.append(np.where(nonempty_scores > best_scores, start, ends))
        best_scores = np.maximum(nonempty_scores, best_scores)
    bands, end = np.full(len(order), -1), len(order)
    for band in reversed(range(len(starts))):
        bands[order[starts[band][end] : end]] = band
        end = starts[band][end]
    return bands


def _resolve_cell_indices(
    boxes: Boxes, table: Table, row: BandIndices, column: BandIndices, match_scores: Scores
) -> NDArray[np.int32]:
    """Returns `[box]` cell indices, including unmatched boxes inside the matched boxes' bounding box.

    This recovers misrecognized boxes at the edge of the table.
    """
    cell_indices = table.grid[row.clip(0, table.rows - 1), column.clip(0, table.columns - 1)]
    in_grid = (row >= 0) & (row < table.rows) & (column >= 0) & (column < table.columns)
    matched_bounds = boxes.bounds[in_grid & (match_scores[np.arange(len(boxes)), cell_indices] > 0)]
    low, high = (
        matched_bounds[:, :2].min(axis=0, initial=np.inf),
        matched_bounds[:, 2:].max(axis=0, initial=-np.inf),
    )
    in_hull = ((boxes.centres >= low[None]) & (boxes.centres <= high[None])).all(axis=1)
    return np.where(in_grid | in_hull, cell_indices, -1).astype(np.int32)
