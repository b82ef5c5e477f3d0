"""A transformer decoder that maps embeddings to hidden states, and an encoder block with the same layers.

All attention heads share one key and one value (multi-query attention, Shazeer 2019). Decoding time is
dominated by reading the KV cache and, in beam search, by reordering it, so this divides both costs by the
number of heads.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

from core_jax.backend.policy import get_policy
from core_jax.nn.layers import Linear, RMSNorm
from core_jax.nn.microbatch import RowIndex, map_row_blocks

MASK_VALUE = -1e9  # the attention bias of a masked position

type CrossAttentionKV = tuple[tuple[Array, Array], ...]  # each layer's keys and values, [batch, source, head]
# [*batch, query, heads, source], or a function from query indices to their slice, which bounds memory.
type AttentionBias = Array | Callable[[RowIndex], Array]


@dataclass(frozen=True)
class TransformerConfig:
    """The hyperparameters of a transformer. The field names are config keys, and are stored in model files.

    Attributes:
        layers: the number of blocks.
        width: the hidden size.
        heads: the number of query heads. The head size is `width // heads`.
        feed_forward: the hidden size of the MLP.
        window: the number of tokens that causal self-attention covers, including the current one.
        dropout: the dropout rate on each residual branch.
    """

    layers: int = 2
    width: int = 192
    heads: int = 4
    feed_forward: int = 768
    window: int = 16
    dropout: float = 0.1


def dropout(x: Array, rate: float, key: Array | None) -> Array:
    """Applies inverted dropout with probability `rate`. Returns `x` unchanged if `key` is None."""
    if key is None or not rate:
        return x
    if not get_policy().is_cpu:
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)
    # Random bits are slow on a CPU, so each value gets eight, and `rate` is rounded to 256ths.
    width, threshold = x.shape[-1], min(round(256 * rate), 255)
    random_bytes = jax.random.bits(key, (*x.shape[:-1], -(-width // 4)), jnp.uint32).view(jnp.uint8)[
        ..., :width
    ]
    return jnp.where(random_bytes >= threshold, x / (1 - threshold / 256), 0)


def compute_alibi_bias(
    distance: Float[Array, "*query source"], head_count: int
) -> Float[Array, "*query heads source"]:
    """Returns an attention bias of `-slope * abs(distance)`, with a smaller slope for each successive head
    (ALiBi, Press et al. 2022).
    """
    slopes = 16 ** -(jnp.arange(head_count) / head_count)
    return -jnp.abs(distance)[..., None, :] * slopes.reshape((1,) * (distance.ndim - 1) + (head_count, 1))


def compute_sinusoidal_embeddings(
    positions: Int[Array, "*shape"], width: int
) -> Float[Array, "*shape width"]:
    """Returns `width // 2` sines followed by as many cosines of each position (Vaswani et al. 2017)."""
    frequencies = 1e4 ** -(jnp.arange(width // 2) / (width // 2))
    angles = jnp.einsum("...,f->...f", positions, frequencies)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


def compute_attention(
    queries: Float[Array, "*batch query heads head"],
    keys: Float[Array, "*batch source head"],
    values: Float[Array, "*batch source head"],
    bias: Array,
) -> Float[Array, "*batch query heads head"]:
    """Computes multi-query attention with a float32 softmax.

    `bias` is added to the logits, and broadcasts to [*batch, query, heads, source].
    """
    scores = jnp.einsum("...qhd,...sd->...qhs", queries, keys).astype(jnp.float32)
    weights = jax.nn.softmax(scores * keys.shape[-1] ** -0.5 + jnp.broadcast_to(bias, scores.shape))
    return jnp.einsum("...qhs,...sd->...qhd", weights.astype(values.dtype), values)


class Attention(nnx.Module):
    """Multi-query attention with its input and output projections."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs) -> None:
        self.head_count = config.heads
        self.query = Linear(config.width, config.width, rngs=rngs)
        self.key_value = Linear(config.width, 2 * config.width // config.heads, rngs=rngs)
        self.out = Linear(config.width, config.width, rngs=rngs)

    def compute_kv(self, x: Array) -> tuple[Array, Array]:
        """Projects `x`, [*batch, source, width], to keys and values, each [*batch, source, head]."""
        keys, values = jnp.split(self.key_value(x), 2, axis=-1)
        return keys, values

    def __call__(
        self,
        x: Float[Array, "*batch query width"],
        keys: Float[Array, "*batch source head"],
        values: Float[Array, "*batch source head"],
        bias: AttentionBias,
    ) -> Float[Array, "*batch query width"]:
        queries = self.query(x).reshape(*x.shape[:-1], self.head_count, -1)

        def attend_block(rows: RowIndex) -> Array:
            block_bias = bias(rows) if callable(bias) else _select_query_rows(bias, rows)
            return jnp.moveaxis(compute_attention(queries[..., rows, :, :], keys, values, block_bias), -3, 0)

        return self.out(jnp.moveaxis(map_row_blocks(attend_block, x.shape[-2]), 0, -3).reshape(x.shape))


def _select_query_rows(bias: Array, rows: RowIndex) -> Array:
    return bias[..., rows, :, :] if bias.ndim > 2 and bias.shape[-3] > 1 else bias


class _BaseBlock(nnx.Module):
    """The pre-norm layers of a block. The attribute names are parameter paths in model files."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs, has_cross_attention: bool) -> None:
        self.dropout_rate = config.dropout
        self.self_norm = RMSNorm(config.width, rngs=rngs)
        self.self_attention = Attention(config, rngs)
        if has_cross_attention:
            self.cross_norm = RMSNorm(config.width, rngs=rngs)
            self.cross_attention = Attention(config, rngs)
        self.feed_norm = RMSNorm(config.width, rngs=rngs)
        self.expand = Linear(config.width, config.feed_forward, rngs=rngs)
        self.contract = Linear(config.feed_forward, config.width, rngs=rngs)

    def apply_self_attention(self, x: Array, bias: AttentionBias) -> Array:
        normalized = self.self_norm(x)
        return self.self_attention(normalized, *self.self_attention.compute_kv(normalized), bias)

    def apply_mlp(self, x: Array, key: Array | None) -> Array:
        return x + dropout(self.contract(nnx.relu(self.expand(self.feed_norm(x)))), self.dropout_rate, key)


class EncoderBlock(_BaseBlock):
    """A block of bidirectional self-attention and an MLP."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs, has_cross_attention=False)

    def __call__(self, x: Array, bias: AttentionBias, key: Array | None = None) -> Array:
        """Maps `x`, [*batch, length, width], to the same shape. `key` enables dropout."""
        dropout_keys = [None] * 2 if key is None else jax.random.split(key)
        return self.apply_mlp(
            x + dropout(self.apply_self_attention(x, bias), self.dropout_rate, dropout_keys[0]),
            dropout_keys[1],
        )


class DecoderBlock(_BaseBlock):
    """A block of causal self-attention, cross-attention and an MLP."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs, has_cross_attention=True)

    def apply_cross_attention_and_mlp(
        self,
        x: Array,
        self_attention_output: Array,
        cross_attention_kv: tuple[Array, Array],
        bias: AttentionBias,
        key: Array | None = None,
    ) -> Array:
        """Adds the residual branches to `x`: `self_attention_output`, cross-attention and the MLP."""
        dropout_keys = [None] * 3 if key is None else jax.random.split(key, 3)
        x += dropout(self_attention_output, self.dropout_rate, dropout_keys[0])
        x += dropout(
            self.cross_attention(self.cross_norm(x), *cross_attention_kv, bias),
            self.dropout_rate,
            dropout_keys[1],
        )
        return self.apply_mlp(x, dropout_keys[2])


class Transformer(nnx.Module):
    """A decoder with sliding-window self-attention and ALiBi. `IncrementalDecoder` runs it token by token."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.blocks = nnx.List([DecoderBlock(config, rngs) for _ in range(config.layers)])
        self.norm = RMSNorm(config.width, rngs=rngs)

    def compute_cross_attention_kv(self, source: Float[Array, "batch source width"]) -> CrossAttentionKV:
        """Projects the encoder output to each layer's keys and values, which an example's beams share."""
        return tuple(block.cross_attention.compute_kv(source) for block in self.blocks)

    def __call__(
        self,
        x: Float[Array, "batch time width"],
        cross_attention_kv: CrossAttentionKV,
        cross_attention_bias: AttentionBias,
        key: Array | None = None,
        segment_ids: Int[Array, "batch time"] | None = None,
    ) -> Float[Array, "batch time width"]:
        """Runs the decoder on complete sequences (teacher forcing).

        Args:
            x: [batch, time, width], the input embeddings.
            cross_attention_kv: from `compute_cross_attention_kv`. Activations take its dtype.
            cross_attention_bias: added to the cross-attention logits; see `AttentionBias`.
            key: the PRNG key for dropout; None disables dropout.
            segment_ids: [batch, time]. If given, a token attends only to tokens with the same id.

        Returns:
            The normalized hidden states, [batch, time, width].
        """
        positions = jnp.arange(x.shape[1])

        def compute_self_bias(rows: RowIndex) -> Array:
            relative_positions = positions[rows, None] - positions[None, :]
            if segment_ids is not None:
                relative_positions = jnp.where(
                    segment_ids[:, rows, None] == segment_ids[:, None], relative_positions[None], -1
                )
            return self.compute_causal_bias(relative_positions)

        x = x.astype(cross_attention_kv[0][0].dtype)
        for layer_index, (block, layer_kv) in enumerate(zip(self.blocks, cross_attention_kv, strict=True)):
            self_attention_output = block.apply_self_attention(x, compute_self_bias)
            x = block.apply_cross_attention_and_mlp(
                x,
                self_attention_output,
                layer_kv,
                cross_attention_bias,
                key if key is None else jax.random.fold_in(key, layer_index),
            )
        return self.norm(x)

    def compute_causal_bias(self, relative_positions: Array) -> Array:
        """Maps query-minus-key positions, [..., source], to an ALiBi bias, [..., heads, source], in which
        future tokens and tokens outside the window are masked.
        """
        is_visible = (relative_positions >= 0) & (relative_positions < self.config.window)
        return jnp.where(
            is_visible[..., None, :], compute_alibi_bias(relative_positions, self.config.heads), MASK_VALUE
        )
