"""Random augmentation of a batch: changes rows and columns, and simulates other sources of boxes."""

from dataclasses import dataclass

import numpy as np

from gap_jax.data.image_transform import ImageTransform
from gap_jax.data.rearrange import rearrange_lines
from gap_jax.data.sample_batch import (
    SampleBatch,
    check_lines_kept,
    compute_segment_ranges,
    expand_counts,
    select_tables,
)
from gap_jax.data.samples import CELLS, LINES, WORDS
from gap_jax.data.sharded_rng import ShardedRng
from gap_jax.data.truncate import truncate_rows
from gap_jax.preprocessing import BucketShape


@dataclass(frozen=True)
class AugmentConfig:
    """The probability of each augmentation, per table."""

    lines: float = 0.3  # a box for each line of text
    cells: float = 0.1  # a box for each cell
    mixed: float = 0.08  # words in some cells and lines in others
    captions: float = 0.45  # the words around the table are kept
    reorder: float = 0.5  # drawn independently for rows and columns
    respace: float = 0.4
    blank: float = 0.12  # the boxes of some body cells are removed
    few_rows: float = 0.02  # at most the first three rows are kept
    shorten: float = 0.15
    zoom: float = 0.6
    resize: float = 0.5  # all boxes grow or shrink, as they do between OCR engines
    tight: float = 0.15  # boxes fit the glyphs instead of the line height
    jitter: float = 0.35
    no_text: float = 0.15
    no_picture: float = 0.12


def augment_batch(
    batch: SampleBatch, shape: BucketShape, config: AugmentConfig, rng: ShardedRng
) -> tuple[SampleBatch, ImageTransform]:
    """Applies random augmentations to each table.

    Args:
        batch: tables with boxes at all granularities.
        shape: the bucket that the tables must fit.
        config: augmentation probabilities.
        rng: generators for the tables of `batch`.

    Returns:
        The tables, with one box granularity per cell, and the transform that the training step applies to
            their images.
    """
    batch = _select_granularity(batch, config, rng)
    for axis in (1, 0):
        reorder, respace = rng.draw_bernoulli(config.reorder), rng.draw_bernoulli(config.respace)
        batch = rearrange_lines(batch, axis, rng, reorder, respace, max_columns=shape.tag_count - 1)
    batch = truncate_rows(_blank_cells(batch, rng.draw_bernoulli(config.blank), rng), shape)
    few_rows, max_rows = rng.draw_bernoulli(config.few_rows), 1 + rng.draw_integers(3)
    if few_rows.any():
        truncated = truncate_rows(batch, shape, max_rows)
        batch = select_tables(few_rows & check_lines_kept(batch, truncated, 1), truncated, batch)
    batch = _shorten_boxes(batch, rng.draw_bernoulli(config.shorten), rng)

    # Simulate a different box height (scale) and a different glyph width (aspect ratio).
    zoom = rng.draw_bernoulli(config.zoom)
    log_scale = rng.draw_normal(0.12)[:, None] + np.stack([rng.draw_normal(0.06) for _ in "xy"], axis=1)
    batch = batch._replace(aspect_ratio=batch.aspect_ratio * np.exp(zoom * rng.draw_normal(0.1)))
    batch = _perturb_boxes(batch, config, rng)

    contrast = np.where(rng.draw_bernoulli(0.5), rng.draw_uniform(0.5, 1), 1)
    contrast[rng.draw_bernoulli(config.no_picture)] = 0
    boxes = batch.boxes
    has_text = ~rng.draw_bernoulli(config.no_text)[boxes.table_index] & ~rng.draw_bernoulli(
        0.03, boxes.table_index
    )
    batch = batch._replace(boxes=boxes._replace(text_features=boxes.text_features * has_text[:, None]))
    return batch, ImageTransform(np.exp(zoom[:, None] * log_scale), contrast)


def _select_granularity(batch: SampleBatch, config: AugmentConfig, rng: ShardedRng) -> SampleBatch:
    """Keeps the word, line or cell boxes of each cell, and optionally the boxes around the table."""
    boxes, cell_tables = batch.boxes, batch.cells.table_index
    kind = np.cumsum([config.lines, config.cells, config.mixed]).searchsorted(rng.draw_uniform(), "right")
    is_mixed = kind == 2
    cell_granularities = np.array([LINES, CELLS, WORDS, WORDS])[kind][cell_tables]
    cell_granularities[is_mixed[cell_tables] & rng.draw_bernoulli(0.5, cell_tables)] = LINES
    caption_granularities = np.where((kind < 2) | (is_mixed & rng.draw_bernoulli(0.5)), LINES, WORDS)
    caption_granularities[~rng.draw_bernoulli(config.captions)] = -1
    inside = boxes.cell_index >= 0
    keep_mask = boxes.granularity == np.where(
        inside, cell_granularities[boxes.cell_index], caption_granularities[boxes.table_index]
    )

    # Simulate a crop that includes only part of the surrounding text.
    y, heights = boxes.bounds[:, 1], batch.compute_text_heights()
    top, bottom = compute_segment_ranges(y, y, np.where(inside, boxes.table_index, -1), batch.table_count + 1)
    is_cropped = rng.draw_bernoulli(0.3)
    above, below = (np.where(is_cropped, rng.draw_uniform(0, 4) * heights, np.inf) for _ in range(2))
    keep_mask &= ((top[:-1] - above)[boxes.table_index] <= y) & (
        y <= (bottom[:-1] + below)[boxes.table_index]
    )
    return batch.filter_boxes(keep_mask)


def _blank_cells(batch: SampleBatch, table_mask: np.ndarray, rng: ShardedRng) -> SampleBatch:
    """Removes the boxes of some body cells outside the first column, unless that would empty a line."""
    table, first, last = batch.cells
    spans = last - first + 1
    is_body = (first[:, 0] >= batch.header_rows[table]) & (first[:, 1] > 0)
    candidates = (table_mask[table] & is_body).nonzero()[0]
    slot_probability = rng.draw_uniform(0.02, 0.5)[table[candidates]]
    probability = 1 - (1 - slot_probability) ** spans[candidates].prod(axis=1)
    is_blank = np.zeros(len(table) + 1, bool)
    is_blank[candidates] = rng.draw_bernoulli(probability, table[candidates])
    if not (removed := is_blank[batch.boxes.cell_index]).any():
        return batch
    blanked = batch.filter_boxes(~removed)
    accepted = check_lines_kept(batch, blanked, 0) & check_lines_kept(batch, blanked, 1)
    return batch.filter_boxes(~(removed & accepted[batch.boxes.table_index]))


def _shorten_boxes(batch: SampleBatch, table_mask: np.ndarray, rng: ShardedRng) -> SampleBatch:
    """Reduces the width of some boxes to simulate shorter words."""
    boxes, bounds = batch.boxes, batch.boxes.bounds.copy()
    candidates = table_mask[boxes.table_index].nonzero()[0]
    selected = candidates[rng.draw_bernoulli(0.4, boxes.table_index[candidates])]
    x0, y0, x1, y1 = bounds.T
    width_reductions = (x1[selected] - x0[selected]) * rng.draw_uniform(0, 0.5, boxes.table_index[selected])

    # Shorten only the last box of a text line in a cell, so that no gap opens between words.
    groups = np.where(boxes.cell_index < 0, -1 - boxes.table_index, boxes.cell_index)
    members = candidates[groups[candidates].argsort(kind="stable")]
    starts, ends = (groups[members].searchsorted(groups[selected], side) for side in ("left", "right"))
    selected_indices, offsets = expand_counts(ends - starts)
    box, other, middle = selected[selected_indices], members[starts[selected_indices] + offsets], y0 + y1
    is_followed = (x0[box] < x0[other]) & (np.abs(middle[box] - middle[other]) < y1[box] - y0[box])
    width_reductions[selected_indices[is_followed]] = 0
    bounds[selected, 2] -= width_reductions
    return batch.replace_bounds(bounds)


def _perturb_boxes(batch: SampleBatch, config: AugmentConfig, rng: ShardedRng) -> SampleBatch:
    """Tightens, resizes and jitters the boxes."""
    table, bounds, extenders = batch.boxes.table_index, batch.boxes.bounds, batch.boxes.extenders
    tight = rng.draw_bernoulli(config.tight)
    vertical_padding, shift = rng.draw_uniform(-0.17, 0.25), rng.draw_normal(0.05)
    horizontal_padding = np.maximum(vertical_padding, 0) * rng.draw_uniform(0, 1.5)
    resize = ~tight & rng.draw_bernoulli(config.resize)
    offsets = (
        np.stack(
            [-horizontal_padding, shift - vertical_padding, horizontal_padding, shift + vertical_padding]
        )
        * resize[None]
    ).take(table, axis=1)
    offsets[1] += tight[table] * np.where(extenders[:, 0], 0.15, 0.33)  # [side, box], in text heights
    offsets[3] -= tight[table] * np.where(extenders[:, 1], 0.03, 0.2)

    jitter = rng.draw_bernoulli(config.jitter)
    jittered = jitter[table].nonzero()[0]
    noise = rng.draw_normal(1, table[jittered].repeat(4)).reshape(-1, 4).T
    offsets[:, jittered] += noise * rng.draw_uniform(0.01, 0.09)[None, table[jittered]]
    slope = jitter * rng.draw_bernoulli(0.3) * rng.draw_normal(0.25)  # simulates a skewed scan
    x0, table_count = bounds[:, 0], batch.table_count
    left, right = compute_segment_ranges(x0, x0, table, table_count)
    mean = np.bincount(table, x0, table_count) / np.maximum(np.bincount(table, minlength=table_count), 1)
    offsets[1::2] += ((x0 - mean[table]) * (slope / np.maximum(right - left, 1))[table])[None]

    heights = batch.compute_text_heights()
    new_bounds = bounds.T + offsets * np.stack([heights * batch.aspect_ratio, heights] * 2).take(
        table, axis=1
    )
    new_bounds[2:] = np.maximum(new_bounds[2:], new_bounds[:2] + 0.5)
    return batch.replace_bounds(np.ascontiguousarray(new_bounds.T, np.float32))
