"""Batched decoding: predict the grid size, decode tags under the grammar, and assign each box to a cell."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from core_jax.backend.policy import get_policy
from core_jax.nn.decoding import NEG_INF, decode
from core_jax.nn.incremental import IncrementalDecoder, KVCache
from gap_jax.model import grammar
from gap_jax.model.geometry import Inputs, get_extents
from gap_jax.model.network import EncoderOutputs, Network
from gap_jax.model.slots import GridAssignment


class DecodedTable(NamedTuple):
    """The result for one table or a batch. If the grid does not fit in `tags`, only `size` is valid."""

    size: Int[Any, " 2"]
    tags: Int[Any, " tag"]
    tag_log_probs: Float[Any, " tag"]
    empty_log_probs: Float[Any, " tag"]  # that a tag's cell has no box
    pointers: Int[Any, " box"]  # the position of a `C` tag, or -1
    box_log_probs: Float[Any, " box"]  # of the in-table decision plus the pointer
    slots: Int[Any, "box 2"]
    count_log_probs: Float[Any, "box 2"]  # of the row and column increments at each box


class _JacobiState(NamedTuple):
    tags: Int[Array, "batch tag"]
    log_probs: Float[Array, "batch tag"]
    iteration_count: Int[Array, ""]
    has_changed: Bool[Array, ""]


def decode_tables(model: Network, inputs: Inputs, tag_count: int) -> DecodedTable:
    """Decodes a batch of tables greedily.

    Args:
        model: the network.
        inputs: tables with a leading batch axis.
        tag_count: the static, padded length of the tag sequence.

    Returns:
        A `DecodedTable` whose arrays have a leading batch axis.
    """

    def assign_boxes(
        encoded: EncoderOutputs, assignment: GridAssignment, slot_embeddings: Array, tags: Array
    ) -> tuple[Array, ...]:
        states = model.compute_tag_states(encoded, assignment, slot_embeddings, tags)
        pointer_logits = model.compute_pointer_logits(encoded, assignment, states, tags)
        log_probs = jax.nn.log_softmax(jnp.where((tags == grammar.C)[None], pointer_logits, NEG_INF))
        in_table_log_probs = jax.nn.log_sigmoid(
            jnp.where(assignment.in_table_mask, encoded.in_table_logits, -encoded.in_table_logits)
        )
        return (
            jax.nn.log_sigmoid(model.empty_head(states)[:, 0]),
            jnp.where(assignment.in_table_mask, log_probs.argmax(axis=1), -1),
            in_table_log_probs + jnp.where(assignment.in_table_mask, log_probs.max(axis=1), 0),
        )

    encoded, assignment, slot_embeddings, count_log_probs = jax.vmap(
        lambda table: encode_table(model, table, tag_count)
    )(inputs)
    tags, tag_log_probs = decode_tags(model, encoded, assignment, slot_embeddings)
    empty_log_probs, pointers, box_log_probs = jax.vmap(assign_boxes)(
        encoded, assignment, slot_embeddings, tags
    )
    return DecodedTable(
        assignment.size,
        tags,
        tag_log_probs,
        empty_log_probs,
        pointers,
        box_log_probs,
        assignment.slots,
        count_log_probs,
    )


def encode_table(
    model: Network, table: Inputs, tag_count: int
) -> tuple[EncoderOutputs, GridAssignment, Array, Array]:
    """Encodes one table and predicts its grid assignment.

    Returns:
        The encoder's outputs, the grid assignment, the `[tag_count, width]` slot embeddings, and the
        `[box, 2]` log-probabilities of the row and column increments.
    """
    encoded = model.encode(table)
    # Keep the box with the highest logit even if it is negative, so that the table is not empty.
    max_logit = jnp.where(table.box_mask, encoded.in_table_logits, NEG_INF).max()
    in_table_mask = table.box_mask & (encoded.in_table_logits >= jnp.minimum(max_logit, 0))
    grid_indices = [
        predictor(encoded.box_states, extent, in_table_mask)
        for predictor, extent in zip(model.counters, get_extents(table.bounds), strict=True)
    ]
    slots, size, log_probs = jax.tree.map(lambda *axes: jnp.stack(axes, axis=-1), *grid_indices)
    assignment = GridAssignment(in_table_mask, slots, size)
    return encoded, assignment, model.embed_slots(encoded, table.bounds, assignment, tag_count), log_probs


def decode_tags(
    model: Network,
    encoded: EncoderOutputs,
    assignment: GridAssignment,
    slot_embeddings: Float[Array, "batch tag width"],
) -> tuple[Int[Array, "batch tag"], Float[Array, "batch tag"]]:
    """Returns the greedy tags and their log-probabilities, using the backend's faster algorithm."""
    if get_policy().is_cpu:
        return _decode_sequentially(model, encoded, assignment, slot_embeddings)
    return decode_in_parallel(model, encoded, assignment, slot_embeddings)[:2]


def decode_in_parallel(
    model: Network,
    encoded: EncoderOutputs,
    assignment: GridAssignment,
    slot_embeddings: Float[Array, "batch tag width"],
) -> tuple[Int[Array, "batch tag"], Float[Array, "batch tag"], Int[Array, ""]]:
    """Decodes greedily by Jacobi iteration (Santilli et al., 2023), and also returns the iteration count.

    Each iteration predicts all tags in parallel from the previous estimate, starting from a table without
    spans. A tag depends only on earlier tags, so each iteration finalizes at least one more, and the only
    fixed point is the greedy sequence. Most tags are correct after the first iteration, so few are needed.
    """
    batch_size, tag_count, _ = slot_embeddings.shape
    positions = jnp.arange(tag_count)

    def initialize_tags(size: Array) -> Array:
        row, column = grammar.locate_slots(positions, size)
        marker = jnp.where(row == 0, grammar.HEAD, grammar.BODY)
        return jnp.where(row >= size[0], grammar.END, jnp.where(column < 0, marker, grammar.C))

    def predict_tags(
        encoded: EncoderOutputs, assignment: GridAssignment, slot_embeddings: Array, tags: Array
    ) -> Array:
        logits = model.tag_head(model.compute_tag_states(encoded, assignment, slot_embeddings, tags))
        return _compute_log_probs(logits, tags, positions, assignment.size)

    def refine_tags(state: _JacobiState) -> _JacobiState:
        log_probs = jax.vmap(predict_tags)(encoded, assignment, slot_embeddings, state.tags)
        tags = log_probs.argmax(axis=-1)
        return _JacobiState(
            tags, log_probs.max(axis=-1), state.iteration_count + 1, jnp.any(tags != state.tags)
        )

    state = _JacobiState(
        jax.vmap(initialize_tags)(assignment.size),
        jnp.zeros((batch_size, tag_count)),
        jnp.int32(0),
        jnp.bool(True),
    )
    return jax.lax.while_loop(
        lambda state: state.has_changed & (state.iteration_count < tag_count), refine_tags, state
    )[:3]


def _decode_sequentially(
    model: Network,
    encoded: EncoderOutputs,
    assignment: GridAssignment,
    slot_embeddings: Float[Array, "batch tag width"],
) -> tuple[Int[Array, "batch tag"], Float[Array, "batch tag"]]:
    """Decodes one tag at a time with a KV cache, which needs the fewest FLOPs."""
    batch_size, tag_count, _ = slot_embeddings.shape
    decoder = IncrementalDecoder(
        model.decoder, [model.tag_head], model.decoder.compute_cross_attention_kv(encoded.box_states)
    )

    def decode_step(
        state: tuple[KVCache, Array], previous_tag: Array, position: Array
    ) -> tuple[Array, tuple[KVCache, Array]]:
        cache, tags = state
        positions = position[None]
        tags = tags.at[:, :, jnp.maximum(position - 1, 0)].set(previous_tag)
        context = jax.vmap(grammar.gather_context, (0, None, 0))(tags[:, 0], positions, assignment.size)
        bias = jax.vmap(model.slots.compute_attention_bias, (0, None))(assignment, positions)
        (logits,), cache = decoder.step(
            slot_embeddings[:, positions] + model.embed_tag_context(context), cache, position, bias
        )
        log_probs = jax.vmap(_compute_log_probs, (0, 0, None, 0))(
            logits, tags[:, 0], positions, assignment.size
        )
        return log_probs, (cache, tags)

    initial_tags = jnp.full((batch_size, 1, tag_count), grammar.END)
    decoded = decode(
        decode_step,
        (decoder.create_cache(1), initial_tags),
        initial_tags[:, :, 0],
        end_token=grammar.END,
        max_length=tag_count,
    )
    return decoded.tokens, decoded.log_probs


def _compute_log_probs(
    logits: Float[Array, "tag vocabulary"], tags: Int[Array, " tag"], positions: Array, size: Array
) -> Float[Array, "tag vocabulary"]:
    """Applies the grammar, and keeps every counted row: no label merges a whole row into the one above."""
    allowed_mask = grammar.compute_allowed_mask(
        grammar.gather_context(tags, positions, size), positions, size
    )
    is_merge = jnp.arange(grammar.VOCABULARY_SIZE) == grammar.U
    allowed_mask &= ~(grammar.must_start_cell(tags, positions, size)[:, None] & is_merge[None])
    return jax.nn.log_softmax(jnp.where(allowed_mask, logits, NEG_INF))
