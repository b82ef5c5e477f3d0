"""Assigns the columns, frames and tokens of a packed row to its images."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from lm import END

NO_SEGMENT = -1


class Segments(NamedTuple):
    """Disjoint intervals along each row, in ascending order. An unused segment has width 0."""

    starts: Int[Array, "batch segment"]
    widths: Int[Array, "batch segment"]

    @classmethod
    def from_widths(cls, widths: Int[Array, " batch"]) -> Self:
        """Creates one segment at the start of each row."""
        return cls(jnp.zeros((len(widths), 1), jnp.int32), jnp.asarray(widths)[:, None])

    def downsample(self, stride: int) -> "Segments":
        """Returns the intervals after a convolution whose `stride` divides every start."""
        return Segments(self.starts // stride, -(-self.widths // stride))

    def compute_membership(self, length: int) -> Bool[Array, "batch segment length"]:
        offsets = jnp.arange(length)[None, None] - self.starts[..., None]
        return (offsets >= 0) & (offsets < self.widths[..., None])

    def compute_ids(self, length: int) -> Int[Array, "batch length"]:
        """Returns the segment that contains each position, or `NO_SEGMENT`."""
        indices = jnp.arange(self.starts.shape[1])[None, :, None]
        return jnp.where(self.compute_membership(length), indices, NO_SEGMENT).max(axis=1)

    def compute_means(self, x: Float[Array, "batch height length channel"]) -> Array:
        """Returns each segment's float32 mean, [batch, segment, channel]. `x` is 0 outside the segments."""
        if self.starts.shape[1] == 1:
            sums = x.sum(axis=(1, 2), dtype=jnp.float32)[:, None]
        else:
            membership = self.compute_membership(x.shape[2]).astype(x.dtype)
            sums = jnp.matmul(membership, x.sum(axis=1), preferred_element_type=jnp.float32)
        return sums / (jnp.maximum(self.widths, 1) * x.shape[1])[..., None]

    def broadcast(self, values: Float[Array, "batch segment channel"], length: int) -> Array:
        """Returns each position's value, [batch, #length, channel]; unspecified outside the segments."""
        if self.starts.shape[1] == 1:
            return values
        return self.compute_membership(length).astype(values.dtype).mT @ values


def compute_token_ids(labels: Int[Array, "batch token"], segments: Segments) -> Int[Array, "batch token"]:
    """Returns the segment of each token of packed `labels`, `END` included; `NO_SEGMENT` for padding."""
    is_end = labels == END
    ids = jnp.cumsum(is_end, axis=1) - is_end
    return jnp.where(ids < jnp.count_nonzero(segments.widths, axis=1)[:, None], ids, NO_SEGMENT)


def compute_positions(ids: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    """Returns each position's offset from the start of its run of equal `ids`."""
    indices = jnp.arange(ids.shape[1])[None]
    return indices - jax.lax.cummax(jnp.where(ids != shift_right(ids, 1, NO_SEGMENT), indices, 0), axis=1)


def take_by_id(values: Array, ids: Int[Array, "batch length"]) -> Array:
    """Gathers [batch, segment, ...] to [batch, length, ...]. `NO_SEGMENT` selects the first segment."""
    indices = jnp.expand_dims(jnp.maximum(ids, 0), range(2, values.ndim))
    return jnp.take_along_axis(values, indices, axis=1, mode="clip")


def shift_right(x: Array, count: int, fill: float) -> Array:
    """Shifts the last axis by `count` positions, and keeps its length."""
    return jax.lax.pad(x, jnp.full_like(x, fill, shape=()), [(0, 0, 0)] * (x.ndim - 1) + [(count, -count, 0)])
