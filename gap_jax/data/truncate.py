"""Truncates tables to the first rows that fit a bucket."""

import numpy as np
from jaxtyping import Bool, Int

from gap_jax.data.sample_batch import SampleBatch, compute_segment_ranges, reindex_cells, take_rows
from gap_jax.preprocessing import BucketShape

MAX_HEIGHT_RATIO = 1.25  # of an image to its bucket; a taller image is truncated instead of resized


def truncate_rows(batch: SampleBatch, shape: BucketShape, max_rows: np.ndarray | None = None) -> SampleBatch:
    """Keeps the first rows of each table that fit `shape` and `max_rows`, avoiding cuts through spans."""
    row_counts, column_counts = batch.grid_size.T
    if column_counts.max() >= shape.tag_count:
        raise ValueError(
            f"a table has {column_counts.max()} columns, and its entry of data.shapes has only "
            f"{shape.tag_count} tags; use more tags than columns"
        )
    row_limits = np.minimum(
        shape.tag_count // (column_counts + 1), row_counts if max_rows is None else max_rows
    )
    boxes, table_count, max_height = batch.boxes, batch.table_count, MAX_HEIGHT_RATIO * shape.height
    y0, y1 = boxes.bounds[:, 1], boxes.bounds[:, 3]
    top, bottom = compute_segment_ranges(y0, y1, boxes.table_index, table_count)
    box_counts = np.bincount(boxes.table_index, minlength=table_count)
    fits_entirely = (
        (box_counts <= shape.box_count) & (row_counts <= row_limits) & (bottom - top <= max_height)
    )
    if fits_entirely.all():
        return batch

    # Boxes above the table count with its first row, and other boxes in no cell are dropped.
    inside = boxes.cell_index >= 0
    table_top, _ = compute_segment_ranges(y0[inside], y1[inside], boxes.table_index[inside], table_count)
    above = ~inside & (y0 < table_top[boxes.table_index])
    box_rows, padded_count = batch.cells.first[:, 0][boxes.cell_index], row_counts.max()
    flat_rows = (boxes.table_index * padded_count + box_rows)[inside]
    cumulative_counts = (
        np.bincount(flat_rows, minlength=table_count * padded_count).reshape(table_count, -1).cumsum(axis=1)
    )
    above_counts = np.bincount(boxes.table_index[above], minlength=table_count)
    heights = np.maximum.accumulate(batch.compute_line_extents(0, y0, y1)[1], axis=1) - top[:, None]
    fits = (
        (cumulative_counts > 0)
        & (cumulative_counts + above_counts[:, None] <= shape.box_count)
        & (heights <= max_height)
    )
    fits &= np.arange(padded_count)[None] < np.minimum(row_limits, row_counts)[:, None]
    first_occupied = np.minimum((cumulative_counts > 0).argmax(axis=1), row_limits - 1)
    last_rows = _find_last_true(fits & ~batch.find_spanned_borders(0), _find_last_true(fits, first_occupied))
    row_counts = np.where(fits_entirely, row_counts, last_rows + 1)

    # Boxes in cells have priority, in case a single row exceeds the box limit.
    keep_mask = inside & (box_rows < row_counts[boxes.table_index])
    kept_counts = np.bincount(boxes.table_index[keep_mask], minlength=table_count)
    keep_mask &= _rank_in_table(keep_mask, boxes.table_index) <= shape.box_count
    keep_mask |= above & (
        kept_counts[boxes.table_index] + _rank_in_table(above, boxes.table_index) <= shape.box_count
    )
    boxes = batch.filter_boxes(keep_mask | fits_entirely[boxes.table_index]).boxes
    sources = (batch.cells.first[:, 0] < row_counts[batch.cells.table_index]).nonzero()[0]
    cells = take_rows(batch.cells, sources)
    cells.last[:, 0] = np.minimum(cells.last[:, 0], row_counts[cells.table_index] - 1)
    return batch._replace(
        boxes=reindex_cells(boxes, sources, len(batch.cells.table_index)),
        cells=cells,
        grid_size=np.stack([row_counts, column_counts], axis=1),
        header_rows=np.minimum(batch.header_rows, row_counts),
    )


def _find_last_true(mask: Bool[np.ndarray, "table row"], default: np.ndarray) -> Int[np.ndarray, " table"]:
    return np.where(mask.any(axis=1), mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1), default)


def _rank_in_table(mask: Bool[np.ndarray, " box"], table_indices: np.ndarray) -> Int[np.ndarray, " box"]:
    """Returns the inclusive cumulative sum of `mask`, restarted for each table."""
    counts = np.bincount(table_indices[mask], minlength=table_indices[-1] + 1)
    return mask.cumsum() - (counts.cumsum() - counts)[table_indices]
