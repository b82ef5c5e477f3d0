"""Embeds each grid slot from the boxes in and around it, as input to the decoder."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int

from core_jax.nn.layers import Linear
from core_jax.nn.transformer import MASK_VALUE
from gap_jax.model import grammar
from gap_jax.model.counting import compute_masked_mean
from gap_jax.model.geometry import MISSING_DISTANCE, Extent, apply_signed_log, get_extents

_GROUP_COUNT = 7  # the slot, its row and column, and the nearest slot with text on each side
_FEATURE_COUNT = 71
_EDGE_DISTANCE_COUNT = 4  # distances to the table's edges are one-hot encoded up to this count


class GridAssignment(NamedTuple):
    """The boxes' slots and the grid's size, predicted by `GridIndexPredictor` or taken from the labels."""

    in_table_mask: Bool[Array, " box"]  # false for padding, and for boxes outside the table
    slots: Int[Array, "box 2"]  # the row and column that contain each box's center
    size: Int[Array, " 2"]  # row count and column count


class SlotEncoder(nnx.Module):
    def __init__(self, width: int, head_count: int, rngs: nnx.Rngs) -> None:
        self.summary = Linear(width, width // 2, rngs=rngs)
        self.contents = Linear(width + (_GROUP_COUNT - 1) * (width // 2), width, rngs=rngs)
        self.geometry = Linear(_FEATURE_COUNT, width, rngs=rngs)
        # Initially, heads attend along the row, along the column, or around the slot.
        slopes = jnp.array([[2.0, -1.5], [-1.5, 2.0], [0.0, 0.0], [0.5, -1.0]])
        self.slopes_head = nnx.Param(jnp.resize(slopes, (head_count, 2)).ravel())

    def __call__(
        self,
        states: Float[Array, "box width"],
        bounds: Float[Array, "box 4"],
        assignment: GridAssignment,
        positions: Array,
    ) -> tuple[Float[Array, "tag width"], Float[Array, "tag 4"]]:
        """Returns the embedding and the bounding box of the slot at each of the tag `positions`."""
        slot = grammar.locate_slots(positions, assignment.size)
        offsets = [assignment.slots[None, :, axis] - slot[axis][:, None] for axis in range(2)]
        in_row, in_column = (assignment.in_table_mask[None] & (offset == 0) for offset in offsets)
        groups, features = [in_row & in_column, in_row, in_column], []
        for line_mask, offset in ((in_row, offsets[1]), (in_column, offsets[0])):
            for distance in (offset, -offset):
                distances = jnp.where(line_mask & (distance > 0), distance, MISSING_DISTANCE)
                min_distance = distances.min(axis=1, keepdims=True)
                groups.append((distances == min_distance) & (min_distance < MISSING_DISTANCE))
                features.append(1 / min_distance)
        summaries = self.summary(states)
        contents = [
            compute_masked_mean(groups[0], states),
            *(compute_masked_mean(group, summaries) for group in groups[1:]),
        ]
        is_nonempty = jnp.stack([group.any(axis=1) for group in groups], axis=1)
        features.append(is_nonempty)

        slot_extents = []
        for axis, extent in enumerate(get_extents(bounds)):
            low = jnp.stack(
                [jnp.where(group, extent.low[None], MISSING_DISTANCE).min(axis=1) for group in groups], 1
            )
            high = jnp.stack(
                [jnp.where(group, extent.high[None], -MISSING_DISTANCE).max(axis=1) for group in groups], 1
            )
            line_mask = groups[1 + axis]
            count = jnp.maximum(line_mask.sum(axis=1, keepdims=True), 1)
            mean = Extent(
                *(jnp.where(line_mask, edge[None], 0).sum(axis=1, keepdims=True) / count for edge in extent)
            )
            # A row spans all of its boxes. A column uses their mean, because headers can span columns.
            slot_extents.append(Extent(low[:, 1:2], high[:, 1:2]) if axis == 0 else mean)
            lengths = low - mean.low, high - mean.high, (low + high) / 2 - mean.center
            features += [jnp.where(is_nonempty, apply_signed_log(length), 0) for length in lengths]
            edge_distances = slot[axis] + axis, assignment.size[axis] - 1 - slot[axis]
            features += [jax.nn.one_hot(distance, _EDGE_DISTANCE_COUNT) for distance in edge_distances]
            features.append(apply_signed_log(mean.size))
        x = self.contents(jnp.concatenate(contents, axis=1)) + self.geometry(
            jnp.concatenate(features, axis=1)
        )
        y_extent, x_extent = slot_extents
        return x, jnp.concatenate([x_extent.low, y_extent.low, x_extent.high, y_extent.high], axis=1)

    def compute_attention_bias(
        self, assignment: GridAssignment, positions: Array
    ) -> Float[Array, "*position heads box"]:
        """Returns a cross-attention bias that decreases with the grid distance from tag to box."""
        slopes = jnp.exp(self.slopes_head[...]).reshape(-1, 2)
        row, column = grammar.locate_slots(positions[:, None, None], assignment.size)
        bias = -slopes[None, :, :1] * jnp.abs(assignment.slots[None, None, :, 0] - row)
        bias -= slopes[None, :, 1:] * jnp.abs(assignment.slots[None, None, :, 1] - column)
        return jnp.where(assignment.in_table_mask[None, None], bias, MASK_VALUE)
