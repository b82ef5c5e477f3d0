"""The decoder's OTSL variant, and the constraints that make every decoded sequence a valid grid.

Each row is a marker followed by one tag per slot. The marker, `HEAD` or `BODY`, combines OTSL's `NL` with the
section of the row that it starts. Given the column count, a tag's position determines its row and column.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from gap_jax.formats.otsl import TAGS, from_otsl
from gap_jax.table import Table

C, L, U, X, HEAD, BODY, END = range(7)  # the first four as in `otsl.TAGS`
VOCABULARY_SIZE = END + 1


class TagContext(NamedTuple):
    """The previous tags that constrain a tag. `END` marks one that does not exist."""

    left: Array
    above: Array
    marker: Array  # of its row; for a marker, that of the row above
    marker_above: Array


def count_tags(row_count: int, column_count: int) -> int:
    """Returns the sequence length of a grid: one tag per slot, plus one marker per row."""
    return row_count * (column_count + 1)


def locate_slots(positions: Array, size: Int[Array, " 2"]) -> tuple[Array, Array]:
    """Returns the row and column of the tags at `positions`. A marker's column is -1."""
    return positions // (size[1] + 1), positions % (size[1] + 1) - 1


def gather_context(tags: Int[Array, " tag"], positions: Array, size: Int[Array, " 2"]) -> TagContext:
    """Returns the `TagContext` of each of `positions`. `size` is the row and column count."""
    stride = size[1] + 1
    marker = (positions - 1) // stride * stride
    context_positions = positions - 1, positions - stride, marker, marker - stride
    return TagContext(
        *(jnp.where(position < 0, END, tags[jnp.maximum(position, 0)]) for position in context_positions)
    )


def compute_allowed_mask(
    context: TagContext, positions: Array, size: Int[Array, " 2"]
) -> Bool[Array, "*position vocabulary"]:
    """Returns which tags keep the grid valid at each of `positions`."""
    row, column = locate_slots(positions, size)
    is_end = row >= size[0]
    is_marker, is_slot = ~is_end & (column < 0), ~is_end & (column >= 0)
    left_joins_up = (context.left == U) | (context.left == X)
    above_joins_left = (context.above == L) | (context.above == X)
    is_interior = left_joins_up & above_joins_left  # three corners of a rectangle force the fourth
    masks = [
        is_slot & ~is_interior,
        is_slot & (column > 0) & ~left_joins_up,
        is_slot & (context.marker == context.marker_above) & ~above_joins_left,
        is_slot & is_interior,
        is_marker & (context.marker != BODY),
        is_marker,
        is_end,
    ]
    return jnp.stack(masks, axis=-1)


def must_start_cell(
    tags: Int[Array, " tag"], positions: Array, size: Int[Array, " 2"]
) -> Bool[Array, " position"]:
    """Returns whether a `U` at each of `positions` would leave its row without a `C`.

    That is so if no cell has started in the row, and the cell above extends to the last column.
    """
    stride, indices, positions = size[1] + 1, jnp.arange(len(tags))[None], positions[:, None]
    marker = positions // stride * stride
    starts_cell = (marker < indices) & (indices < positions) & (tags == C)[None]
    ends_cell_above = (positions - stride < indices) & (indices < marker) & ((tags != L) & (tags != X))[None]
    return ~(starts_cell | ends_cell_above).any(axis=1)


def compute_spans(tags: Int[Array, " tag"], size: Int[Array, " 2"]) -> Int[Array, "tag 2"]:
    """Returns the row span and column span of the cell that each `C` tag starts."""
    positions = jnp.arange(len(tags))
    row, column = locate_slots(positions, size)
    is_later = positions[None] > positions[:, None]
    ends_row_span = is_later & (column[None] == column[:, None]) & (tags != U)[None]
    bottom = jnp.where(ends_row_span, row[None], size[0]).min(axis=1)
    end = jnp.where(is_later & (tags != L)[None], positions[None], len(tags)).min(axis=1)
    return jnp.stack([jnp.minimum(bottom, size[0]) - row, end - positions], axis=1)


def build_table(tags: Int[np.ndarray, " tag"], row_count: int, column_count: int) -> Table:
    """Converts a valid tag sequence, which may be padded, to a `Table` with empty texts."""
    tag_rows = tags[: count_tags(row_count, column_count)].reshape(row_count, -1).tolist()
    table = from_otsl(tag for row in tag_rows for tag in (*(TAGS[tag_index] for tag_index in row[1:]), "NL"))
    return Table(table.cells, sum(row[0] == HEAD for row in tag_rows))
