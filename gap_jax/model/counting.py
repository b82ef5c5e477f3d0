"""Predicts each box's row and column index, and the size of the grid.

Boxes sorted by their centers along an axis have nondecreasing row (or column) indices. The model predicts the
index increment at each box, and the cumulative sum gives the index, for a table of any length. Each increment
is conditioned on the first box of the current row, so that a boundary that is spread over two boxes is
not counted twice. Training also conditions on the first box of the previous row, as decoding does after it
has missed a boundary, so that a later box of the same text line can still start the row.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int

from core_jax.nn.layers import Head, Linear
from gap_jax.model.geometry import MISSING_DISTANCE, Extent, apply_signed_log

INCREMENT_COUNT = 4  # increments are 0 to 3; one above 1 skips rows or columns without text
_RECOVERY_WEIGHT = 0.3  # of the loss after a missed boundary; below 1, since every box of the line is a retry
_RECOVERY_WINDOW = 0.8  # in text heights; boxes this close to the first of their row learn to recover
_POOLING_WINDOW = 0.5  # in text heights; states of boxes this close along the axis are averaged


class GridIndices(NamedTuple):
    indices: Int[Array, " box"]  # each box's row or column index
    size: Int[Array, ""]  # the row or column count
    log_probs: Float[Array, " box"]  # of the increment at each box


class _SortedBoxes(NamedTuple):
    order: Int[Array, " box"]  # boxes in the table come first
    extent: Extent
    query: Float[Array, "box width"]  # a box's contribution to its own increment
    start_key: Float[Array, "box width"]  # its contribution to later increments, if it starts a row


class GridIndexPredictor(nnx.Module):
    """Predicts grid indices along one axis. The comments say "row"; columns work the same way."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.context = Linear(4 * width, 2 * width, rngs=rngs)
        self.gaps_input = Linear(9, width, rngs=rngs)
        self.start_input = Linear(4, width, rngs=rngs)
        self.hidden = Linear(width, width // 2, rngs=rngs)
        self.step_head = Head(width // 2, INCREMENT_COUNT, rngs=rngs)
        self.end_head = Head(width, INCREMENT_COUNT, rngs=rngs)  # empty rows after the last box

    def compute_losses(
        self, states: Array, extent: Extent, in_table_mask: Bool[Array, " box"], indices: Array, size: Array
    ) -> Float[Array, " box"]:
        """Returns the cross-entropy of each increment, in sorted order along the axis."""
        boxes = self._encode_sorted_boxes(states, extent, in_table_mask)
        indices, positions = indices[boxes.order], jnp.arange(len(in_table_mask))
        last_position = in_table_mask.sum() - 1
        increments = jnp.diff(indices, prepend=0)
        starts = jax.lax.cummax(_shift_right(jnp.where(increments > 0, positions, 0)))
        end_logits = self.end_head(states[boxes.order[last_position]])
        losses = -_select_log_prob(self._compute_increment_logits(boxes, positions, starts), increments)
        previous_starts = starts[starts]
        recovery_logits = self._compute_increment_logits(boxes, positions, previous_starts)
        # Deeper in a row, a box looks the same whether or not the boundary was missed.
        is_near_start = boxes.extent.center - boxes.extent.center[starts] < _RECOVERY_WINDOW
        can_recover = (increments == 0) & (starts > 0) & is_near_start
        losses -= (_RECOVERY_WEIGHT * can_recover) * _select_log_prob(
            recovery_logits, indices - indices[previous_starts]
        )
        losses -= (positions == last_position) * _select_log_prob(
            end_logits, size - 1 - indices[last_position]
        )
        return jnp.where(positions <= last_position, losses, 0)

    def __call__(
        self, states: Float[Array, "box width"], extent: Extent, in_table_mask: Bool[Array, " box"]
    ) -> GridIndices:
        """Decodes the increments greedily. The results are in the order of `states`."""
        boxes = self._encode_sorted_boxes(states, extent, in_table_mask)
        last_position = in_table_mask.sum() - 1

        def decode_increment(start: Array, position: Array) -> tuple[Array, tuple[Array, Array]]:
            log_probs = jax.nn.log_softmax(self._compute_increment_logits(boxes, position, start))
            increment = jnp.where(position <= last_position, log_probs.argmax(), 0)
            return jnp.where(increment > 0, position, start), (increment, log_probs.max())

        outputs: tuple[Array, Array] = jax.lax.scan(
            decode_increment, jnp.zeros((), int), jnp.arange(len(in_table_mask))
        )[1]
        increments, log_probs = outputs
        size = increments.sum() + 1 + self.end_head(states[boxes.order[last_position]]).argmax()
        inverse_order = jnp.argsort(boxes.order)
        return GridIndices(jnp.cumsum(increments)[inverse_order], size, log_probs[inverse_order])

    def _encode_sorted_boxes(self, states: Array, extent: Extent, in_table_mask: Array) -> _SortedBoxes:
        order = jnp.argsort(jnp.where(in_table_mask, extent.center, MISSING_DISTANCE))
        states, in_table_mask = states[order], in_table_mask[order]
        extent = Extent(extent.low[order], extent.high[order])
        low, high, center = *extent, extent.center
        positions = jnp.arange(len(in_table_mask))
        is_earlier = in_table_mask[None] & (positions[None] < positions[:, None])
        is_later = in_table_mask[None] & ~is_earlier
        next_window = is_later & (center[None] < center[:, None] + _POOLING_WINDOW)
        previous_window = is_earlier & (center[None] > _shift_right(center)[:, None] - _POOLING_WINDOW)
        pooled_states = [compute_masked_mean(window, states) for window in (next_window, previous_window)]
        context = self.context(jnp.concatenate([states, _shift_right(states), *pooled_states], axis=1))

        previous_max_high = jnp.where(is_earlier, high[None], -MISSING_DISTANCE).max(axis=1)
        next_min_low = jnp.where(is_later, low[None], MISSING_DISTANCE).min(axis=1)
        lengths = [center - _shift_right(center), low - _shift_right(high), low - _shift_right(low)]
        lengths += [high - _shift_right(high), next_min_low - previous_max_high, low - previous_max_high]
        # The number of boxes that a boundary between this box and the previous one would cross.
        crossing_counts = (
            (is_earlier & (high[None] > low[:, None])).sum(axis=1),
            (is_later & (low[None] < _shift_right(high)[:, None])).sum(axis=1),
        )
        gaps = jnp.stack(
            [
                *map(apply_signed_log, lengths),
                *(apply_signed_log(count / 2) for count in crossing_counts),
                positions == 0,
            ],
            axis=1,
        )
        query, start_key = jnp.split(context, 2, axis=1)
        return _SortedBoxes(order, extent, query + self.gaps_input(gaps), start_key)

    def _compute_increment_logits(
        self, boxes: _SortedBoxes, position: Array, start: Array
    ) -> Float[Array, "*position increment"]:
        low, high, center = *boxes.extent, boxes.extent.center
        lengths = [values[position] - values[start] for values in (low, high, center)]
        start_offsets = apply_signed_log(jnp.stack([*lengths, low[position] - high[start]], axis=-1))
        x = nnx.relu(boxes.query[position] + boxes.start_key[start] + self.start_input(start_offsets))
        return self.step_head(nnx.relu(self.hidden(x)))


def compute_masked_mean(mask: Bool[Array, "*group box"], values: Float[Array, "box width"]) -> Array:
    """Returns the mean of `values` under each mask, or zero where the mask is empty."""
    return mask.astype(values.dtype) @ values / jnp.maximum(mask.sum(axis=-1, keepdims=True), 1)


def _shift_right(values: Array) -> Array:
    return jnp.concatenate([values[:1], values[:-1]])


def _select_log_prob(logits: Array, increments: Array) -> Array:
    log_probs = jax.nn.log_softmax(logits)
    one_hot = jax.nn.one_hot(jnp.clip(increments, 0, INCREMENT_COUNT - 1), INCREMENT_COUNT)
    return (log_probs * one_hot).sum(axis=-1)
