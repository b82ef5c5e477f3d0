"""Structural augmentation: drops, repeats, shuffles and respaces rows and columns, and warps the image."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from gap_jax.data.sample_batch import (
    SampleBatch,
    check_lines_kept,
    compute_segment_ranges,
    select_tables,
    take_rows,
)
from gap_jax.data.sharded_rng import ShardedRng

_MIN_COLUMN_GAP, _MAX_COLUMN_GAP = 0.4, 15  # text heights
_MAX_COPIES = 2  # of each line in the result


class _LineExtents(NamedTuple):
    """The start and end of each line's text, in pixels. Padding values are finite."""

    low: Float[np.ndarray, "table line"]
    high: Float[np.ndarray, "table line"]
    line_count: Int[np.ndarray, " table"]

    @property
    def end(self) -> Float[np.ndarray, " table"]:
        return self.high[np.arange(len(self.high)), self.line_count - 1]


def rearrange_lines(
    batch: SampleBatch,
    axis: int,
    rng: ShardedRng,
    reorder: Bool[np.ndarray, " table"],
    respace: Bool[np.ndarray, " table"],
    max_columns: int,
) -> SampleBatch:
    """Changes the rows (`axis` 0) or the columns of the tables in the masks `reorder` and `respace`.

    A table is unchanged if its lines overlap or lack boxes, or if the result would be inconsistent.
    """
    bounds, line_mask = batch.boxes.bounds, batch.get_line_mask(axis)
    low, high = batch.compute_line_extents(axis, bounds[:, 1 - axis], bounds[:, 3 - axis])
    occupied = np.isfinite(low)
    old = _LineExtents(np.where(occupied, low, 0), np.where(occupied, high, 0), batch.grid_size[:, axis])
    is_ordered = ((np.diff(old.low) >= 1) | ~line_mask[:, 1:]).all(axis=1)
    active = (reorder | respace) & (old.line_count > 1) & (occupied == line_mask).all(axis=1) & is_ordered

    order, positions = _draw_order(batch, axis, rng, reorder & active)
    new_count = (positions >= 0).sum(axis=(1, 2))
    gap_indices = np.minimum(order, np.maximum(old.line_count - 2, 0)[:, None])
    gaps = _gather_columns(np.roll(old.low, -1, axis=1) - old.high, gap_indices)
    unit = (batch.compute_text_heights() * batch.aspect_ratio**axis)[:, None]
    gaps = np.where(respace[:, None], _draw_gaps(gaps / unit, new_count, axis, rng) * unit, gaps)
    sizes = _gather_columns(old.high - old.low, order)
    steps = np.maximum(sizes + gaps, 1)
    low = old.low[:, :1] + steps.cumsum(axis=1) - steps
    new = _LineExtents(low, low + sizes, new_count)

    changed, text_fits = _move_cells(batch, axis, old, new, positions, active)
    accepted = active & text_fits & (changed.grid_size[:, 1] <= max_columns)
    accepted &= ~reorder | check_lines_kept(batch, changed, 1 - axis)
    return select_tables(accepted, _add_warps(changed, axis, old, new, order, gap_indices), batch)


def _draw_order(
    batch: SampleBatch, axis: int, rng: ShardedRng, reorder: Bool[np.ndarray, " table"]
) -> tuple[Int[np.ndarray, "table new_line"], Int[np.ndarray, "table copy line"]]:
    """Returns the old index of each new line, and the new index of each copy of an old line (or -1).

    Lines that a cell spans form an indivisible block, unless the cell spans all lines. The blocks of the
    header, or of the first column, stay first.
    """
    line_mask, cells = batch.get_line_mask(axis), batch.cells
    table_count, line_count = line_mask.shape
    is_partial = (cells.last - cells.first)[:, axis] < batch.grid_size[cells.table_index, axis] - 1
    ends_block = ~batch.find_spanned_borders(axis, is_partial) & line_mask
    blocks = ends_block.cumsum(axis=1) - ends_block
    fixed_count = batch.header_rows[:, None] if axis == 0 else 1
    head_count = np.where(np.arange(line_count)[None] < fixed_count, blocks + 1, 0).max(axis=1)
    body_count = ends_block.sum(axis=1) - head_count
    body_blocks = blocks - head_count[:, None]
    is_body = (body_blocks >= 0) & reorder[:, None]

    noise = np.zeros(line_mask.shape)
    noise[line_mask] = rng.draw_uniform(tables=line_mask.nonzero()[0])
    noise = _gather_columns(noise, np.minimum(blocks, line_count - 1))  # the same for the lines of a block
    kind = np.searchsorted([0.3, 0.5, 0.65, 0.85], rng.draw_uniform())[:, None]
    subsample, window, shuffle, duplicate, extend = (is_body & (kind == index) for index in range(5))
    start = rng.draw_integers(body_count)[:, None]
    stop = start + 1 + rng.draw_integers(body_count)[:, None]
    dropped = subsample & (noise >= rng.draw_uniform(0.4, 1)[:, None])
    dropped |= window & ((body_blocks < start) | (body_blocks >= stop))
    dropped &= ~((blocks == 0) & (dropped | ~line_mask).all(axis=1, keepdims=True))
    repeated = (duplicate & (noise < 0.4)) | (extend & (body_blocks >= start))

    # Sorting the copies by these keys gives the new order.
    first_keys = np.where(shuffle, head_count[:, None] + noise, blocks)
    second_keys = blocks + np.where(extend, line_count, 0.5)
    present = np.stack([line_mask & ~dropped, line_mask & repeated], axis=1)
    keys = np.where(present, np.stack([first_keys, second_keys], axis=1), np.inf)
    ranking = keys.reshape(table_count, -1).argsort(axis=1, kind="stable")
    positions = np.empty_like(ranking)
    np.put_along_axis(positions, ranking, np.arange(_MAX_COPIES * line_count)[None], axis=1)
    order = ranking[:, : present.sum(axis=(1, 2)).max()] % line_count
    return order, np.where(present, positions.reshape(present.shape), -1)


def _draw_gaps(gaps: np.ndarray, line_counts: np.ndarray, axis: int, rng: ShardedRng) -> np.ndarray:
    """Returns resampled `[table, line]` gaps, in text heights."""
    if axis == 0:  # one change for all rows, since the gap size distinguishes rows from text lines
        extra = -0.25 * np.log1p(-rng.draw_uniform()) * rng.draw_bernoulli(0.5)
        return np.where(gaps > 0, gaps * rng.draw_uniform(0.5, 1.5)[:, None], gaps) + extra[:, None]
    line_mask, noise = np.arange(gaps.shape[1])[None] < line_counts[:, None], np.zeros(gaps.shape)
    noise[line_mask] = rng.draw_normal(0.4, line_mask.nonzero()[0])
    factors = np.exp(rng.draw_normal(0.6)[:, None] - 0.2 + noise)
    return np.clip(gaps * factors, np.minimum(gaps, _MIN_COLUMN_GAP), np.maximum(gaps, _MAX_COLUMN_GAP))


def _move_cells(
    batch: SampleBatch,
    axis: int,
    old: _LineExtents,
    new: _LineExtents,
    positions: np.ndarray,
    active: np.ndarray,
) -> tuple[SampleBatch, Bool[np.ndarray, " table"]]:
    """Returns the `active` tables with the new lines, and whether the text of their spanning cells fits."""
    boxes, table = batch.boxes, batch.cells.table_index
    old_first, old_last = batch.cells.first[:, axis], batch.cells.last[:, axis]
    spans_all = old_last - old_first == old.line_count[table] - 1
    starts = np.where(spans_all[:, None], [[0, -1]], positions[table, :, old_first])  # [cell, copy]
    present = (starts >= 0) & active[table, None]
    flat_sources = present.ravel().nonzero()[0]
    source = flat_sources // _MAX_COPIES
    cells, old_first, old_last = take_rows(batch.cells, source), old_first[source], old_last[source]
    table, first = cells.table_index, starts.take(flat_sources)
    last = np.where(spans_all[source], new.line_count[table] - 1, first + old_last - old_first)
    cells.first[:, axis], cells.last[:, axis] = first, last

    # A spanning cell's text keeps its alignment: its shift interpolates those of its first and last lines.
    box_low, box_high = boxes.bounds[:, 1 - axis], boxes.bounds[:, 3 - axis]
    text_low, text_high = compute_segment_ranges(box_low, box_high, boxes.cell_index, len(present) + 1)
    text_low, text_size = text_low[source], np.maximum(text_high - text_low, 0)[source]
    old_low, old_high = old.low[table, old_first], old.high[table, old_last]
    new_low, new_high = new.low[table, first], new.high[table, last]
    slack = old_high - old_low - text_size
    overflows = np.isfinite(text_low) & (new_high - new_low - text_size < np.minimum(slack, 0) - 2)
    alignment = np.clip((text_low - old_low) / np.maximum(slack, 1e-3), 0, 1)
    shifts = (1 - alignment) * (new_low - old_low) + alignment * (new_high - old_high)

    # A box in no cell that is beyond the end of the table shifts with that end.
    centers, old_end, new_end = (
        (box_low + box_high) / 2,
        old.end[boxes.table_index],
        new.end[boxes.table_index],
    )
    is_beyond = centers > old_end
    new_cells = np.full((len(present) + 1, _MAX_COPIES), -1)
    new_cells.ravel()[flat_sources] = np.arange(len(source))
    box_cells = new_cells.take(boxes.cell_index, axis=0)
    keep_mask = box_cells >= 0
    keep_mask[:, 0] |= (boxes.cell_index < 0) & active[boxes.table_index] & (is_beyond | (centers < new_end))
    flat_boxes = keep_mask.ravel().nonzero()[0]
    box_sources = flat_boxes // _MAX_COPIES
    boxes = take_rows(boxes, box_sources)._replace(cell_index=box_cells.take(flat_boxes))
    outside_shifts = ((new_end - old_end) * is_beyond)[box_sources]
    box_shifts = np.where(boxes.cell_index < 0, outside_shifts, np.append(shifts, 0)[boxes.cell_index])
    boxes.bounds[:, 1 - axis] += box_shifts
    boxes.bounds[:, 3 - axis] += box_shifts

    grid_size = batch.grid_size.copy()
    grid_size[:, axis] = new.line_count
    text_fits = np.bincount(table[overflows], minlength=batch.table_count) == 0
    return batch._replace(boxes=boxes, cells=cells, grid_size=grid_size), text_fits


def _add_warps(
    batch: SampleBatch,
    axis: int,
    old: _LineExtents,
    new: _LineExtents,
    order: np.ndarray,
    gap_indices: np.ndarray,
) -> SampleBatch:
    """Adds image warps that copy text and stretch gaps.

    Rules often touch the boxes, so each gap extends slightly into the adjacent boxes.
    """
    inset = np.minimum(1, (new.high - new.low) / 4)
    last = np.arange(batch.table_count), new.line_count - 1
    next_low, next_inset = np.roll(new.low, -1, axis=1), np.roll(inset, -1, axis=1)
    next_low[last] = np.inf
    ends, source_low = np.minimum(new.high - inset, next_low), _gather_columns(old.low, order)
    gap_low = _gather_columns(old.high, gap_indices) - inset
    gap_high = _gather_columns(np.roll(old.low, -1, axis=1), gap_indices) + next_inset
    gap_low[last], gap_high[last] = old.end - inset[last], np.maximum(batch.image_size[:, axis], old.end)
    gap_ends = next_low + next_inset
    gap_ends[last] = ends[last] + gap_high[last] - gap_low[last]

    # Four knots per line: the start and end of its text, then those of the following gap.
    new_knots = np.stack([new.low + inset, ends, ends, gap_ends], axis=2)
    old_knots = np.stack([source_low + inset, source_low + ends - new.low, gap_low, gap_high], axis=2)
    knots = np.stack([new_knots, old_knots], axis=1).reshape(batch.table_count, 2, -1)
    margin = knots[:, :, :1] - np.maximum(knots[:, :1, :1], 1)  # the margin shifts with the first line
    knots = np.concatenate([margin, knots], axis=2)
    warps, image_size = batch.warps.copy(), batch.image_size.copy()
    for index, count in enumerate(new.line_count.tolist()):
        warps[index, axis] = knots[index, :, : 1 + 4 * count]
    image_size[:, axis] = np.maximum(gap_ends[last], 1)
    return batch._replace(warps=warps, image_size=image_size)


def _gather_columns(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Computes `np.take_along_axis(values, indices, axis=1)`, but faster."""
    return values.take(indices + values.shape[1] * np.arange(len(values))[:, None])
