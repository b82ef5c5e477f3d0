"""Position embeddings for a decoder that is not told which boxes lie in which slot, as in TFLOP."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from core_jax.nn.layers import Linear
from core_jax.nn.transformer import MASK_VALUE
from gap_jax.model import grammar
from gap_jax.model.geometry import MISSING_DISTANCE, Inputs, get_extents
from gap_jax.model.slots import GridAssignment

_FREQUENCIES = (1, 2, 3, 5, 8, 13)  # half periods per table
COORDINATE_FEATURE_COUNT = 4 * 2 * len(_FREQUENCIES)


def compute_box_coordinates(inputs: Inputs) -> Float[Array, "box feature"]:
    """Encodes each box's center along each axis, as a fraction of the extent and of the box count."""
    fractions, box_mask = [], inputs.box_mask
    for extent in get_extents(inputs.bounds):
        low = jnp.where(box_mask, extent.low, MISSING_DISTANCE).min()
        high = jnp.where(box_mask, extent.high, -MISSING_DISTANCE).max()
        is_before = (extent.high[None] <= extent.center[:, None]) & box_mask[None]
        is_after = (extent.low[None] >= extent.center[:, None]) & box_mask[None]
        balance = (is_before.sum(axis=1) - is_after.sum(axis=1)) / jnp.maximum(box_mask.sum(), 1)
        fractions += [(extent.center - low) / jnp.maximum(high - low, 1), (1 + balance) / 2]
    return _encode_fractions(fractions)


class TagPositionEncoder(nnx.Module):
    """Replaces `SlotEncoder`. It uses the grid's size, and never the boxes' slots."""

    def __init__(self, width: int, head_count: int, rngs: nnx.Rngs) -> None:
        self.head_count = head_count
        self.positions = Linear(COORDINATE_FEATURE_COUNT, width, rngs=rngs)

    def __call__(self, size: Array, positions: Array) -> Float[Array, "tag width"]:
        fractions = []
        for axis, index in enumerate(grammar.locate_slots(positions, size)):
            fractions += [(index + 0.5) / size[axis], 1 / (index + 2)]
        return self.positions(_encode_fractions(fractions))

    def compute_attention_bias(
        self, assignment: GridAssignment, positions: Array
    ) -> Float[Array, "position heads box"]:
        """Returns a cross-attention bias that only masks the boxes outside the table."""
        bias = jnp.where(assignment.in_table_mask, 0.0, MASK_VALUE)
        return jnp.broadcast_to(bias, (len(positions), self.head_count, len(bias)))


def _encode_fractions(fractions: list[Array]) -> Float[Array, "item feature"]:
    angles = jnp.concatenate([jnp.outer(values, jnp.pi * jnp.array(_FREQUENCIES)) for values in fractions], 1)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1)
