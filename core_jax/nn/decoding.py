"""Beam search over an arbitrary step function. Greedy search is the case of beam size 1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from core_jax.backend.policy import get_policy
from core_jax.nn.selection import select_argmax, select_top_k

NEG_INF = -1e9  # the score of a token that the step function masks out


class DecodedSequences(NamedTuple):
    """The best sequence of each example.

    Attributes:
        tokens: the token ids, padded with the end token.
        log_probs: each token's log-softmax over the scores of its step; 0 after the end token.
        scores: the sum of the step scores, plus the result of `rescore`.
        margins: the best hypothesis's score minus the second best's, at the step where the best one ended;
            0 for beam size 1.
    """

    tokens: Int[Array, "batch time"]
    log_probs: Float[Array, "batch time"]
    scores: Float[Array, " batch"]
    margins: Float[Array, " batch"]


class RowGroups(NamedTuple):
    """Lets one executable search with two beam sizes. It requires the CPU policy, unless `size` is 1.

    If `is_enabled`, each `size` consecutive rows hold the same example and form one beam, best row first.
    """

    size: int = 1
    is_enabled: Bool[Array, ""] | bool = False

    def take_first(self, x: Array) -> Array:
        """Replaces each row of `x` by the first row of its group."""
        return x if self.size == 1 else jnp.where(self.is_enabled, x[:: self.size].repeat(self.size, 0), x)


_NO_ROW_GROUPS = RowGroups()


class _BeamState(NamedTuple):
    position: Int[Array, ""]
    step_state: Any
    last_tokens: Int[Array, "batch beam"]
    scores: Float[Array, "batch beam"]
    # Tokens, log-probabilities and any parent beams, so that one kernel writes them all.
    history: Float[Array, "batch beam field time"]
    margins: Float[Array, " batch"]


def decode[State](
    step_function: Callable[
        [State, Int[Array, "batch beam"], Int[Array, ""]], tuple[Float[Array, "batch beam vocab"], State]
    ],
    state: State,
    start_tokens: Int[Array, "batch beam"],
    *,
    end_token: int,
    max_length: int,
    rescore: Callable[[Int[Array, "batch beam time"]], Float[Array, "batch beam"]] | None = None,
    return_all_beams: bool = False,
    row_groups: RowGroups = _NO_ROW_GROUPS,
) -> DecodedSequences:
    """Searches for the sequence with the highest sum of step scores, in one `lax.while_loop`.

    An example stops when its best hypothesis has ended, so its result is independent of the other examples.
    The loop exits when all examples have stopped.

    Args:
        step_function: maps `(state, previous_tokens, position)` to the scores of the tokens at `position`,
            [batch, beam, vocab], and the next state.
        state: the initial state. Its leaves are [batch, beam, ...], and are reordered along the beam axis.
        start_tokens: [batch, beam], the input of the first step. Its shape sets the beam size.
        end_token: the id that ends a sequence.
        max_length: the maximum number of steps.
        rescore: maps tokens [batch, beam, time] to scores [batch, beam], which are added before the best
            hypothesis is selected. If it is given, all hypotheses run until they end.
        return_all_beams: run all hypotheses until they end, and return them all, best first.
        row_groups: merges the beams of several rows.

    Returns:
        The best sequences, with `time` equal to `max_length`. With `return_all_beams`, all fields but
        `margins` have a beam axis after the batch axis.
    """
    batch_size, beam_size = start_tokens.shape
    batch_indices, runs_all_beams = jnp.arange(batch_size)[:, None], bool(rescore or return_all_beams)
    # Reordering the history takes time in proportion to `max_length`, but no kernel launches after the loop.
    is_cpu = get_policy().is_cpu
    uses_backpointers = is_cpu and beam_size > 1

    def get_ended_mask(beam_state: _BeamState) -> Bool[Array, "batch beam"]:
        has_ended = (beam_state.last_tokens == end_token) & (beam_state.position > 0)
        return has_ended if runs_all_beams else has_ended | row_groups.take_first(has_ended[:, :1])

    def should_continue(beam_state: _BeamState) -> Bool[Array, ""]:
        is_finished = get_ended_mask(beam_state)
        if runs_all_beams:  # masked tokens fill a beam that has too few hypotheses, and may never end
            is_finished |= beam_state.scores < NEG_INF / 2
        return (beam_state.position < max_length) & ~is_finished.all()

    def run_step(beam_state: _BeamState) -> _BeamState:
        scores, state = step_function(beam_state.step_state, beam_state.last_tokens, beam_state.position)
        has_ended, history, margins = get_ended_mask(beam_state), beam_state.history, beam_state.margins
        end_only_scores = jnp.where(jnp.arange(scores.shape[-1]) == end_token, 0, NEG_INF)[None, None]
        scores = jnp.where(has_ended[..., None], end_only_scores, scores)
        if return_all_beams and not rescore:
            # Once the best hypothesis has ended, no score may rise, so that it remains the best.
            scores = jnp.where(row_groups.take_first(has_ended[:, :1, None]), jnp.minimum(scores, 0), scores)
        total_scores, parent_indices, last_tokens, log_probs = _select_hypotheses(
            beam_state.scores, scores, row_groups
        )
        if uses_backpointers:
            state = jax.tree.map(lambda leaf: _take_hypotheses(leaf, parent_indices), state)
        elif beam_size > 1:
            # Fused with the step, a gather would read the buffer that it writes, which costs a copy.
            state = jax.lax.optimization_barrier(state)
            state, history = jax.tree.map(lambda leaf: take_per_row(leaf, parent_indices), (state, history))
        if runs_all_beams:
            margins = jnp.where(has_ended[:, 0], margins, _compute_margins(total_scores))
        fields = [last_tokens, log_probs, parent_indices][: history.shape[2]]
        entry = jnp.stack(fields, axis=2, dtype=history.dtype)[..., None]
        if is_cpu:
            history = jax.lax.dynamic_update_slice_in_dim(history, entry, beam_state.position, axis=3)
        else:
            is_current = jnp.arange(max_length) == beam_state.position
            history = jnp.where(is_current[None, None, None], entry, history)
        return _BeamState(beam_state.position + 1, state, last_tokens, total_scores, history, margins)

    is_first_row = row_groups.take_first(batch_indices) == batch_indices
    empty_entry = jnp.array([end_token, 0, 0][: 2 + uses_backpointers], jnp.float32)
    beam_state = _BeamState(
        position=jnp.zeros((), jnp.int32),
        step_state=state,
        last_tokens=start_tokens,
        # All hypotheses are identical at the start, so only the first is expanded.
        scores=jnp.where(is_first_row & (jnp.arange(beam_size) == 0)[None], jnp.float32(0), NEG_INF),
        history=jnp.broadcast_to(empty_entry[:, None], (batch_size, beam_size, len(empty_entry), max_length)),
        margins=jnp.zeros(batch_size),
    )
    beam_state = jax.lax.while_loop(should_continue, run_step, beam_state)
    history = _backtrack(beam_state.history, beam_state.position) if uses_backpointers else beam_state.history
    tokens, log_probs = history[:, :, 0].astype(jnp.int32), history[:, :, 1]
    scores = beam_state.scores + rescore(tokens) if rescore else beam_state.scores
    best_indices = (
        (batch_indices, select_top_k(scores, beam_size)[1])
        if return_all_beams
        else (batch_indices[:, 0], scores.argmax(axis=1))
    )
    # Unless `runs_all_beams`, an example's scores have not changed since its best hypothesis ended.
    margins = beam_state.margins if runs_all_beams else _compute_margins(beam_state.scores)
    return DecodedSequences(tokens[best_indices], log_probs[best_indices], scores[best_indices], margins)


def take_per_row(x: Array, indices: Int[Array, "batch beam"]) -> Array:
    """Returns `x[row, indices[row]]` for each row. The indices must be in bounds and not negative."""

    def take_from_row(row: Array, row_indices: Array) -> Array:
        return row.at[row_indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.vmap(take_from_row)(x, indices)


def _take_hypotheses(x: Array, indices: Int[Array, "batch beam"]) -> Array:
    """Gathers from the flattened batch and beam axes of `x`."""
    return x.reshape(-1, *x.shape[2:]).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _backtrack(history: Float[Array, "batch beam 3 time"], length: Int[Array, ""]) -> Array:
    """Follows the parent beams from the last step, so that each beam holds one hypothesis's entries."""

    def reorder_step(distance: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        result, beam_indices = carry
        position = length - 1 - distance
        entry = _take_hypotheses(jax.lax.dynamic_slice_in_dim(history, position, 1, axis=3), beam_indices)
        result = jax.lax.dynamic_update_slice_in_dim(result, entry, position, axis=3)
        return result, entry[:, :, 2, 0].astype(jnp.int32)

    beam_indices = jnp.arange(history.shape[0] * history.shape[1]).reshape(history.shape[:2])
    return jax.lax.fori_loop(0, length, reorder_step, (history, beam_indices))[0]


def _compute_margins(total_scores: Float[Array, "batch beam"]) -> Float[Array, " batch"]:
    return total_scores[:, 0] - total_scores[:, min(1, total_scores.shape[1] - 1)]


def _select_hypotheses(
    total_scores: Float[Array, "batch beam"], scores: Float[Array, "batch beam vocab"], row_groups: RowGroups
) -> tuple[Array, Array, Array, Array]:
    """Returns the best extensions' total scores, parents, tokens and token log-probabilities.

    A parent is an index in the flattened batch under the CPU policy, and otherwise in the row.
    """
    (batch_size, beam_size, vocab_size), is_cpu = scores.shape, get_policy().is_cpu
    if beam_size == 1 and not is_cpu:
        max_scores, tokens, log_probs = select_argmax(scores)
        return total_scores + max_scores, jnp.zeros_like(tokens), tokens, log_probs
    candidates = total_scores[..., None] + scores

    def select_in_groups(size: int) -> tuple[Array, Array]:
        groups = candidates.reshape(batch_size // size, -1)
        top_scores, indices = select_top_k(groups, size * beam_size)
        if is_cpu:
            indices += jnp.arange(0, groups.size, groups.shape[1])[:, None]
        return top_scores.reshape(batch_size, beam_size), indices.reshape(batch_size, beam_size)

    if row_groups.size == 1:
        total_scores, indices = select_in_groups(1)
    else:
        total_scores, indices = jax.lax.cond(
            row_groups.is_enabled, lambda: select_in_groups(row_groups.size), lambda: select_in_groups(1)
        )
    log_probs = jax.nn.log_softmax(scores).reshape(batch_size, -1)
    log_probs = (_take_hypotheses if is_cpu else take_per_row)(log_probs, indices)
    return total_scores, jax.lax.div(indices, vocab_size), jax.lax.rem(indices, vocab_size), log_probs
