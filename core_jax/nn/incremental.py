"""Runs a `Transformer` one token at a time, with a KV cache."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from core_jax.backend.policy import get_policy
from core_jax.nn.folding import fold_linear, fold_norm
from core_jax.nn.layers import Linear
from core_jax.nn.transformer import CrossAttentionKV, DecoderBlock, Transformer, compute_attention

type _RingBuffer = Float[Array, "batch beam window head"]  # a ring buffer over the last `window` tokens
type KVCache = tuple[tuple[_RingBuffer, _RingBuffer], ...]  # each layer's keys and values

_MAX_FUSED_QUERIES = 8  # for one set of keys; with more, tensor cores gain more than their launches cost


class IncrementalDecoder:
    """Decodes one token per step. Create it before the decoding loop, because it folds the weights.

    Args:
        transformer: the decoder.
        heads: the layers that project the decoder's output.
        cross_attention_kv: from `Transformer.compute_cross_attention_kv`. The KV cache takes its dtype and
            batch size.
    """

    def __init__(
        self, transformer: Transformer, heads: Sequence[Linear], cross_attention_kv: CrossAttentionKV
    ) -> None:
        self._transformer, self._cross_attention_kv = transformer, cross_attention_kv
        self._blocks = [_IncrementalBlock(block) for block in transformer.blocks]
        self._project_heads = fold_norm(transformer.norm, heads)

    def create_cache(self, beam_size: int) -> KVCache:
        """Returns an empty KV cache for `beam_size` hypotheses per example."""
        keys, config = self._cross_attention_kv[0][0], self._transformer.config
        ring_buffer = jnp.zeros((len(keys), beam_size, config.window, keys.shape[-1]), keys.dtype)
        return ((ring_buffer, ring_buffer),) * config.layers

    def step(
        self,
        x: Float[Array, "batch beam width"],
        cache: KVCache,
        position: Int[Array, ""],
        cross_attention_bias: Float[Array, "batch #beam #heads source"],
        cross_attention_kv: CrossAttentionKV | None = None,
    ) -> tuple[list[Float[Array, "batch beam _"]], KVCache]:
        """Runs the decoder on one token. The result matches teacher forcing at `position`.

        Args:
            x: [batch, beam, width], the token embeddings.
            cache: the keys and values of the preceding tokens.
            position: the token's index in the sequence.
            cross_attention_bias: added to the cross-attention logits, [batch, beam, heads, source].
            cross_attention_kv: replaces the constructor's for this step.

        Returns:
            The output of each of `heads`, [batch, beam, features], and the cache with this token added.
        """
        batch_size, beam_size, window, _ = cache[0][0].shape
        distances = (position - jnp.arange(window)) % window
        self_bias = self._transformer.compute_causal_bias(jnp.where(distances <= position, distances, -1))
        x, new_cache = x.astype(cache[0][0].dtype).reshape(batch_size * beam_size, -1), []
        layers = zip(self._blocks, cache, cross_attention_kv or self._cross_attention_kv, strict=True)
        for block, ring_buffers, layer_kv in layers:
            x, ring_buffers = block(
                x, ring_buffers, position % window, self_bias, layer_kv, cross_attention_bias
            )
            new_cache.append(ring_buffers)
        return [y.reshape(batch_size, beam_size, -1) for y in self._project_heads(x)], tuple(new_cache)


class _IncrementalBlock:
    """A `DecoderBlock` with folded weights. Its input has one row per hypothesis."""

    def __init__(self, block: DecoderBlock) -> None:
        self_attention, cross_attention = block.self_attention, block.cross_attention
        self._head_count = self_attention.head_count
        self._self_in, self._self_out = (
            fold_norm(block.self_norm, [self_attention.query, self_attention.key_value]),
            fold_linear(self_attention.out),
        )
        self._cross_in = fold_norm(block.cross_norm, [cross_attention.query], defer_norm=True)
        self._cross_out = fold_linear(cross_attention.out)
        self._mlp_in, self._mlp_out = fold_norm(block.feed_norm, [block.expand]), fold_linear(block.contract)

    def __call__(
        self,
        x: Float[Array, "row width"],
        ring_buffers: tuple[_RingBuffer, _RingBuffer],
        index: Array,
        self_bias: Array,
        cross_attention_kv: tuple[Array, Array],
        cross_attention_bias: Array,
    ) -> tuple[Float[Array, "row width"], tuple[_RingBuffer, _RingBuffer]]:
        shape = *ring_buffers[0].shape[:2], self._head_count, -1
        queries, key_value = self._self_in(x)
        entries = jnp.split(key_value.reshape(*shape[:2], 1, -1), 2, axis=-1)
        keys, values = (
            _write_entry(ring_buffer, entry, index)
            for ring_buffer, entry in zip(ring_buffers, entries, strict=True)
        )
        x += self._self_out(
            _attend(queries.reshape(shape)[:, :, None], keys, values, self_bias).reshape(x.shape)
        )
        (queries,) = self._cross_in(x)
        x += self._cross_out(
            _attend(queries.reshape(shape), *cross_attention_kv, cross_attention_bias).reshape(x.shape)
        )
        return x + self._mlp_out(jax.nn.relu(*self._mlp_in(x))), (keys, values)


def _write_entry(
    ring_buffer: _RingBuffer, entry: Float[Array, "batch beam 1 head"], index: Int[Array, ""]
) -> _RingBuffer:
    """Writes `entry` at `index`. A CPU updates the slice in place. On a GPU, that would need one kernel per
    ring buffer, and a copy of the buffer in beam search.
    """
    if get_policy().is_cpu:
        return jax.lax.dynamic_update_slice_in_dim(ring_buffer, entry, index, axis=2)
    return jnp.where((jnp.arange(ring_buffer.shape[2]) == index)[None, None, :, None], entry, ring_buffer)


def _attend(
    queries: Float[Array, "*batch query heads head"],
    keys: Float[Array, "*batch source head"],
    values: Float[Array, "*batch source head"],
    bias: Array,
) -> Float[Array, "*batch query heads head"]:
    """Computes `compute_attention`. On an accelerator it uses elementwise multiplications and sums, which
    XLA fuses with the softmax into one kernel, unlike matmuls.
    """
    if get_policy().is_cpu or queries.shape[-3] > _MAX_FUSED_QUERIES:
        return compute_attention(queries, keys, values, bias)
    keys, values = (array[..., None, None, :, :].astype(jnp.float32) for array in (keys, values))
    scores = jnp.sum(queries[..., None, :].astype(jnp.float32) * keys, axis=-1) * keys.shape[-1] ** -0.5
    weights = jax.nn.softmax(scores + jnp.broadcast_to(bias, scores.shape))
    return jnp.sum(weights[..., None] * values, axis=-2).astype(queries.dtype)
