"""Chooses one or two batch shapes for a dataset, and assigns each shard's samples to them.

A sample's size is its width in network columns, increased if its text is dense or the image is very narrow. A
limit on a strip's total size therefore also bounds its tokens and segments, so packing is one-dimensional.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ngi_jax.data.strips import StripStream, count_strips

_WIDTH_MULTIPLE, _TOKEN_MULTIPLE = 32, 8
# The fractions of all columns that are spent on padding to lower the token capacity and segment capacity.
_TOKEN_PADDING, _SEGMENT_PADDING = 0.015, 0.003
_SIZE_STEPS = 48  # sizes are rounded up to about the mean over this, so that many samples are interchangeable
_OUTLIER_COLUMNS, _OUTLIER_SAMPLES = 0.15, 0.01  # outliers are at most one of these fractions of the data
_MAX_FILLER_FRACTION = 0.25  # of a shard's other columns, which join the outliers in the wide strips
# The cost model that ranks strip widths; a column of a full, narrow strip costs 1.
_CANDIDATE_COUNT = 40
_QUADRATIC_WIDTH = 4096  # attention and the CTC lattice double the cost of a column at this strip width
_SECOND_SHAPE_COST = 0.05  # for its compilation
_BATCH_MISMATCH_COST = 0.15  # per factor e between the requested batch size and a whole row count's size


class BatchShape(NamedTuple):
    """The global sizes of a `PackedBatch`; `width` is in network columns."""

    row_count: int
    width: int
    token_capacity: int
    segment_capacity: int


class ShapePlan(NamedTuple):
    """The batches of one shape.

    Attributes:
        shape: the sizes of these batches.
        streams: the strips of each shard.
    """

    shape: BatchShape
    streams: list[StripStream]

    @property
    def steps_per_epoch(self) -> float:
        return sum(stream.strip_count for stream in self.streams) / self.shape.row_count


def plan_batches(
    widths: Float[np.ndarray, " sample"],
    token_counts: Int[np.ndarray, " sample"],
    shard_members: list[Int[np.ndarray, " member"]],
    batch_columns: int,
    round_row_count: Callable[[float], int],
) -> list[ShapePlan]:
    """Returns the plan of the main shape, and of a wider one if outliers make that cheaper.

    Args:
        widths: each sample's `compute_packed_width`.
        token_counts: each sample's characters plus one.
        shard_members: for each shard, the sample indices of one epoch. They may repeat.
        batch_columns: the requested rows times width.
        round_row_count: returns the nearest row count that divides between the shards and the devices.
    """
    members = np.concatenate(shard_members)
    sizes = _compute_sizes(widths, token_counts, members)

    def get_row_count(width: int) -> int:
        return round_row_count(batch_columns / width)

    def plan_shape(width: int, pools: list[np.ndarray]) -> ShapePlan:
        streams = [StripStream(pool, sizes, token_counts, width) for pool in pools]
        token_capacity = _round_up(max(stream.token_capacity for stream in streams), _TOKEN_MULTIPLE)
        segment_capacity = max(stream.segment_capacity for stream in streams)
        return ShapePlan(BatchShape(get_row_count(width), width, token_capacity, segment_capacity), streams)

    width = _choose_width(np.sort(sizes[members]), len(shard_members), batch_columns, get_row_count)
    if (max_width := _round_up(sizes[members].max(), _WIDTH_MULTIPLE)) <= width:
        return [plan_shape(width, shard_members)]

    # Inliers fill the wide strips up to a full batch, so that no step trains on a few outliers alone.
    outliers = [pool[sizes[pool] > width] for pool in shard_members]
    strip_count = max(count_strips(sizes[pool], max_width) for pool in outliers)
    strip_count = max(strip_count, get_row_count(max_width) // len(shard_members))
    main_pools, wide_pools = [], []
    for pool, shard_outliers in zip(shard_members, outliers, strict=True):
        inliers = np.random.default_rng(0).permutation(pool[sizes[pool] <= width])
        free_columns = min(
            strip_count * max_width - sizes[shard_outliers].sum(), _MAX_FILLER_FRACTION * sizes[inliers].sum()
        )
        count = int(np.searchsorted(np.cumsum(sizes[inliers]), free_columns, side="right"))
        while count_strips(sizes[np.append(shard_outliers, inliers[:count])], max_width) > strip_count:
            count = int(0.95 * count)
        main_pools.append(inliers[count:])
        wide_pools.append(np.append(shard_outliers, inliers[:count]))
    return [plan_shape(width, main_pools), plan_shape(max_width, wide_pools)]


def _compute_sizes(widths: np.ndarray, token_counts: np.ndarray, members: np.ndarray) -> np.ndarray:
    def increase_sizes(sizes: np.ndarray, counts: np.ndarray, padding: float) -> np.ndarray:
        """Reserves as many columns for each of `counts` as `padding` allows."""
        member_sizes, member_counts = sizes[members], counts[members]
        low, high, limit = 0.0, member_sizes.sum() / member_counts.sum(), (1 + padding) * member_sizes.sum()
        for _ in range(12):
            middle = (low + high) / 2
            fits = np.maximum(member_sizes, middle * member_counts).sum() <= limit
            low, high = (middle, high) if fits else (low, middle)
        return np.maximum(sizes, low * counts)

    sizes = increase_sizes(widths, token_counts, _TOKEN_PADDING)
    sizes = increase_sizes(sizes, np.ones(len(sizes)), _SEGMENT_PADDING)
    step = 2 ** int(np.clip(math.log2(sizes[members].mean() / _SIZE_STEPS), 1, math.log2(_WIDTH_MULTIPLE)))
    return (np.ceil(sizes / step) * step).astype(np.int32)


def _choose_width(
    sorted_sizes: np.ndarray, shard_count: int, batch_columns: int, get_row_count: Callable[[int], int]
) -> int:
    """Returns the main strip width with the lowest estimated cost per column of data."""
    cumulative = np.cumsum(sorted_sizes)
    total, max_width = cumulative[-1], _round_up(sorted_sizes[-1], _WIDTH_MULTIPLE)
    column_quantile = sorted_sizes[np.searchsorted(cumulative, (1 - _OUTLIER_COLUMNS) * total)]
    sample_quantile = sorted_sizes[int((1 - _OUTLIER_SAMPLES) * len(sorted_sizes))]
    min_width = _round_up(min(column_quantile, sample_quantile), _WIDTH_MULTIPLE)

    def estimate_cost(width: int) -> float:
        count = np.searchsorted(sorted_sizes, width, side="right")
        shard = sorted_sizes[:count][::-shard_count]
        cost = (1 + width / _QUADRATIC_WIDTH) * count_strips(shard, width) * width / shard.sum()
        if width < max_width:
            one_batch_fraction = min(get_row_count(max_width) * max_width / total, _MAX_FILLER_FRACTION)
            wide_fraction = max(1 - cumulative[count - 1] / total, one_batch_fraction)
            wide_cost = (1 + max_width / _QUADRATIC_WIDTH) / 0.85  # wide strips are about this full
            cost += wide_fraction * max(wide_cost - cost, 0) + _SECOND_SHAPE_COST
        return cost + _BATCH_MISMATCH_COST * abs(math.log(get_row_count(width) * width / batch_columns))

    candidates = np.geomspace(min_width, 3 * column_quantile, _CANDIDATE_COUNT)
    return min(
        sorted({max_width, *(_round_up(round(c), _WIDTH_MULTIPLE) for c in candidates)}), key=estimate_cost
    )


def _round_up(value: float, multiple: int) -> int:
    return multiple * math.ceil(value / multiple)
