"""Geometric features of boxes and of box pairs.

No feature depends on a box's absolute position, except for its clipped distance to the table's edges, so the
features generalize to tables larger than those in training.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, Int8, UInt8

from core_jax.nn.microbatch import ALL_ROWS, RowIndex, map_row_blocks

MISSING_DISTANCE = 1e4  # in text heights; sentinel distance to a box that does not exist
DIRECTION_COUNT = 4  # left, right, up, down
BOX_FEATURE_COUNT, PAIR_FEATURE_COUNT = 90, 16
_ALIGNMENT_TOLERANCE = 0.2  # in text heights; edges closer than this count as aligned


class Inputs(NamedTuple):
    """The network's inputs for one table, or for a batch if every array has a leading axis."""

    image: Int8[Any, "height width"]
    image_scale: Float[Any, " 2"]  # pixels of `image` per text height, in x and y
    bounds: Float[Any, "box 4"]  # x0, y0, x1, y1 in text heights
    text_features: UInt8[Any, "box text_feature"]
    box_mask: Bool[Any, " box"]  # false for padding


class Extent(NamedTuple):
    """Intervals along one axis."""

    low: Array
    high: Array

    @property
    def center(self) -> Array:
        return (self.low + self.high) / 2

    @property
    def size(self) -> Array:
        return self.high - self.low


def get_extents(bounds: Float[Array, "... 4"]) -> tuple[Extent, Extent]:
    """Returns the y and x intervals, in that order to match (row, column)."""
    return Extent(bounds[..., 1], bounds[..., 3]), Extent(bounds[..., 0], bounds[..., 2])


def apply_signed_log(length: Array) -> Array:
    """Compresses lengths logarithmically, with high resolution near 0 and saturation at ±40."""
    return jnp.sign(length) * jnp.log1p(4 * jnp.minimum(jnp.abs(length), 40)) / 2


def find_neighbors(
    bounds: Float[Array, "box 4"], box_mask: Bool[Array, " box"]
) -> Int[Array, "box direction"]:
    """Returns the nearest facing box to the left, right, top and bottom, or the box's own index if none."""
    y_extent, x_extent = get_extents(bounds)
    neighbor_indices = []
    for extent, cross_extent in ((x_extent, y_extent), (y_extent, x_extent)):
        is_facing = (
            box_mask[None] & (_compute_overlaps(cross_extent) > 0.25) & (_compute_overlaps(extent) < 0.6)
        )
        offset = _compute_offsets(extent.center)
        # Among the words of the adjacent line, prefer the one whose start is aligned with this box.
        cost = _compute_gaps(extent) + 0.1 * jnp.minimum(jnp.abs(_compute_offsets(cross_extent.low)), 5)
        for is_on_side in (offset < 0, offset > 0):
            costs = jnp.where(is_facing & is_on_side, cost, MISSING_DISTANCE)
            neighbor_indices.append(
                jnp.where(
                    costs.min(axis=1) < MISSING_DISTANCE, costs.argmin(axis=1), jnp.arange(len(box_mask))
                )
            )
    return jnp.stack(neighbor_indices, axis=1)


def compute_box_features(
    bounds: Float[Array, "box 4"],
    box_mask: Bool[Array, " box"],
    neighbor_indices: Int[Array, "box direction"],
) -> Float[Array, "box feature"]:
    """Computes each box's size, its gaps to its neighbors, and counts of aligned and crossing boxes."""
    is_missing = neighbor_indices == jnp.arange(len(box_mask))[:, None]
    lengths, counts = [], []
    for axis, extent in enumerate(get_extents(bounds)):
        neighbors = Extent(extent.low[neighbor_indices], extent.high[neighbor_indices])
        low, high, center = extent.low[:, None], extent.high[:, None], extent.center[:, None]
        gaps = jnp.where(
            is_missing, MISSING_DISTANCE, jnp.maximum(neighbors.low - high, low - neighbors.high)
        )
        axis_gaps = gaps[:, 2:] if axis == 0 else gaps[:, :2]
        gap_before, gap_after = axis_gaps[:, :1], axis_gaps[:, 1:]
        has_neighbor = axis_gaps < MISSING_DISTANCE
        mean_gap = jnp.where(has_neighbor & box_mask[:, None], axis_gaps, 0).sum() / jnp.maximum(
            (has_neighbor & box_mask[:, None]).sum(), 1
        )
        lengths += [high - low, gaps, neighbors.low - low, neighbors.high - high, neighbors.center - center]
        lengths += [neighbors.size, gap_before - gap_after, axis_gaps - mean_gap]
        lengths += [
            low - jnp.where(box_mask, extent.low, MISSING_DISTANCE).min(),
            jnp.where(box_mask, extent.high, -MISSING_DISTANCE).max() - high,
        ]

        box_counts = map_row_blocks(
            partial(_count_related_boxes, extent, get_extents(bounds)[1 - axis], box_mask), len(box_mask)
        )
        counts += [
            jnp.log1p(jnp.minimum(box_counts, 30)) / 2,
            box_counts[:, :5] / jnp.maximum(box_counts[:, 2:3], 1),
        ]
    count_features = jnp.minimum(jnp.concatenate(counts, axis=1), 3)
    return jnp.concatenate(
        [apply_signed_log(jnp.concatenate(lengths, axis=1)), count_features, is_missing], axis=1
    )


def _count_related_boxes(
    extent: Extent, cross_extent: Extent, box_mask: Bool[Array, " box"], rows: RowIndex
) -> Float[Array, "row count"]:
    low, high, center = extent.low[rows, None], extent.high[rows, None], extent.center[rows, None]
    overlaps = _compute_overlaps(extent, rows) > 0.25
    offsets = _compute_offsets(extent.center, rows)
    cross_offsets = _compute_offsets(cross_extent.center, rows)
    probes = (low - 0.2, low - 0.7, center, high + 0.2, high + 0.7)
    pairs = [(extent.low[None] < probe) & (probe < extent.high[None]) for probe in probes]
    pairs += [_compute_alignments(edge, rows) for edge in (extent.low, extent.high, extent.center)]
    pairs += [
        overlaps & is_on_side
        for is_on_side in (offsets < -0.3, offsets > 0.3, cross_offsets < 0, cross_offsets > 0)
    ]
    return jnp.stack([jnp.sum(pair * box_mask[None], axis=1) for pair in pairs], axis=1)


def compute_pair_features(
    bounds: Float[Array, "box 4"], rows: RowIndex = ALL_ROWS
) -> Float[Array, "row feature box"]:
    """Computes the features of every box relative to each of the boxes that `rows` selects."""
    features = []
    for extent in get_extents(bounds):
        offset = apply_signed_log(_compute_offsets(extent.center, rows))
        features += [
            offset,
            jnp.abs(offset),
            apply_signed_log(_compute_gaps(extent, rows)),
            _compute_overlaps(extent, rows),
        ]
        features += [apply_signed_log(_compute_offsets(extent.low, rows))]
        features += [_compute_alignments(edge, rows) for edge in (extent.low, extent.high, extent.center)]
    return jnp.stack(features, axis=1)


def _compute_offsets(values: Float[Array, " box"], rows: RowIndex = ALL_ROWS) -> Float[Array, "row box"]:
    return values[None] - values[rows, None]


def _compute_gaps(extent: Extent, rows: RowIndex = ALL_ROWS) -> Float[Array, "row box"]:
    """Returns pairwise gaps, which are negative where two intervals overlap."""
    low, high = extent
    return jnp.maximum(low[None], low[rows, None]) - jnp.minimum(high[None], high[rows, None])


def _compute_overlaps(extent: Extent, rows: RowIndex = ALL_ROWS) -> Float[Array, "row box"]:
    """Returns pairwise overlaps, as fractions of the shorter interval."""
    size = extent.size
    return jnp.maximum(-_compute_gaps(extent, rows), 0) / jnp.maximum(
        jnp.minimum(size[None], size[rows, None]), 0.01
    )


def _compute_alignments(edges: Float[Array, " box"], rows: RowIndex = ALL_ROWS) -> Float[Array, "row box"]:
    return 1 / (1 + (_compute_offsets(edges, rows) / _ALIGNMENT_TOLERANCE) ** 4)
