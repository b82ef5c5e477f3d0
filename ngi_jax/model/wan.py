"""WAN, the Word Attention Network: a convolutional encoder and a small transformer decoder."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int

from core_jax.nn.layers import Head
from core_jax.nn.params import get_abstract_model
from core_jax.nn.transformer import (
    MASK_VALUE,
    CrossAttentionKV,
    Transformer,
    TransformerConfig,
    compute_alibi_bias,
    compute_sinusoidal_embeddings,
    dropout,
)
from ngi_jax.model.encoder import Encoder, compute_spacing, compute_total_strides
from ngi_jax.model.injection import NgramInjection, add_gated_log_probs
from ngi_jax.model.packing import Spacing
from ngi_jax.model.segments import Segments, compute_positions
from ngi_jax.model.sequence_encoder import FRAMES_PER_TOKEN, SequenceEncoder

INJECTION_MODES = ("gated", "published", "none")


@dataclass(frozen=True)
class WanConfig:
    """The network architecture.

    Attributes:
        encoder: each layer's channels, kernel height, kernel width, vertical stride and horizontal stride.
            The product of the vertical strides is the input height.
        context: the number of final encoder layers that also receive the mean of their input over the image.
            It conveys the writing style, and whether printed text is a caption or the text to recognize.
        sequence_layers: the number of self-attention layers after the convolutions.
        decoder: the transformer decoder.
        injection: one of `INJECTION_MODES`.
        ctc: adds a CTC head, which aligns cross-attention and contributes to the search score. Without it,
            as published, frames and tokens have absolute position embeddings.
    """

    encoder: tuple[tuple[int, int, int, int, int], ...] = (
        (32, 4, 4, 2, 2),
        (64, 3, 3, 2, 2),
        (64, 3, 3, 1, 1),
        (96, 3, 3, 2, 1),
        (96, 3, 3, 1, 1),
        (128, 3, 3, 2, 1),
        (128, 3, 3, 1, 1),
        (192, 2, 3, 2, 1),
        (192, 1, 5, 1, 1),
        (192, 1, 5, 1, 1),
    )
    context: int = 0
    decoder: TransformerConfig = TransformerConfig()
    injection: str = "gated"
    ctc: bool = True
    sequence_layers: int = 0

    def __post_init__(self) -> None:
        if self.injection not in INJECTION_MODES:
            raise ValueError(
                f"model.injection must be one of {', '.join(INJECTION_MODES)}, got {self.injection!r}"
            )
        if self.encoder[-1][0] != self.decoder.width:
            raise ValueError(
                f"the last layer of model.encoder has {self.encoder[-1][0]} channels, "
                f"but model.decoder.width is {self.decoder.width}; they must be equal"
            )

    @property
    def height(self) -> int:
        """The input image height, in pixels."""
        return compute_total_strides(self.encoder)[0]

    @property
    def spacing(self) -> Spacing:
        """The spacing of the images in a strip."""
        return compute_spacing(self.encoder, FRAMES_PER_TOKEN if self.sequence_layers else 1)


class EncodedImages(NamedTuple):
    cross_attention_kv: CrossAttentionKV
    frame_counts: Int[Array, " batch"]
    ctc_logits: Float[Array, "batch frame vocab"] | None


class Wan(nnx.Module):
    """The handwriting network. Its attribute names are the parameter paths in model files.

    Args:
        config: the architecture.
        vocab_size: the number of characters, plus one for `END`.
        rngs: for parameter initialization.
    """

    def __init__(self, config: WanConfig, vocab_size: int, rngs: nnx.Rngs) -> None:
        width = config.decoder.width
        self.config = config
        self.encoder = Encoder(config.encoder, config.context, rngs)
        self.sequence_encoder = (
            SequenceEncoder(width, config.sequence_layers, rngs) if config.sequence_layers else None
        )
        self.frame_norm = nnx.LayerNorm(width, rngs=rngs)
        self.ctc_head = Head(width, vocab_size, rngs=rngs) if config.ctc else None
        self.characters = nnx.Embed(vocab_size, width, embedding_init=nnx.initializers.normal(0.5), rngs=rngs)
        gated = config.injection == "gated"
        self.injection = (
            None if config.injection == "none" else NgramInjection(vocab_size, width, gated=gated, rngs=rngs)
        )
        self.decoder = Transformer(config.decoder, rngs)
        self.output_head = Head(width, vocab_size, rngs=rngs)

    def encode(
        self, images: Float[Array, "batch height width"], widths: Int[Array, " batch"]
    ) -> EncodedImages:
        """Encodes one image per row, for decoding. `images` is 0 beyond `widths`."""
        cross_attention_kv, frames, ctc_logits = self.encode_packed(images, Segments.from_widths(widths))
        return EncodedImages(cross_attention_kv, frames.widths[:, 0], ctc_logits)

    def encode_packed(
        self, images: Float[Array, "batch height width"], segments: Segments, key: Array | None = None
    ) -> tuple[CrossAttentionKV, Segments, Float[Array, "batch frame vocab"] | None]:
        """Returns the keys and values for cross-attention, each image's frames, and the CTC logits."""
        x, frames = self.encoder(images, segments)
        if self.sequence_encoder is not None:
            x = self.sequence_encoder(x, frames)
        x = dropout(self.frame_norm(x).astype(x.dtype), self.config.decoder.dropout, key)
        if self.ctc_head is None:
            positions = compute_positions(frames.compute_ids(x.shape[1]))
            x += compute_sinusoidal_embeddings(positions, x.shape[2]).astype(x.dtype)
        cross_attention_kv = self.decoder.compute_cross_attention_kv(x)
        return cross_attention_kv, frames, None if self.ctc_head is None else self.ctc_head(x)

    def embed(
        self,
        previous_tokens: Int[Array, "batch query"],
        positions: Int[Array, "#batch #query"],
        ngram_log_probs: Float[Array, "batch query vocab"],
        noise: Array | float = 0.0,
    ) -> Float[Array, "batch query width"]:
        """Returns the decoder's input: token and position embeddings, plus the injected n-gram."""
        x = self.add_positions(self.characters(previous_tokens), positions)
        return x if self.injection is None else x + self.injection.embed(ngram_log_probs, noise)

    def add_positions(
        self, x: Float[Array, "batch query width"], positions: Int[Array, "#batch #query"]
    ) -> Float[Array, "batch query width"]:
        return x + compute_sinusoidal_embeddings(positions, x.shape[-1]) if self.ctc_head is None else x

    def compute_decoding_bias(
        self, encoded: EncodedImages, expected_frames: Float[Array, "batch query"] | None
    ) -> Float[Array, "batch #query #heads frame"]:
        """Returns `compute_cross_attention_bias` for one image per row."""
        frames = jnp.arange(encoded.cross_attention_kv[0][0].shape[1])[None, None]
        return self.compute_cross_attention_bias(
            frames < encoded.frame_counts[:, None, None], expected_frames
        )

    def compute_cross_attention_bias(
        self,
        is_visible: Bool[Array, "batch #query frame"],
        expected_frames: Float[Array, "batch query"] | None,
    ) -> Float[Array, "batch #query #heads frame"]:
        """Masks frames, and biases attention toward those near `expected_frames`.

        The bias depends only on relative positions, so it generalizes to lines longer than any in training.
        """
        frames = jnp.arange(is_visible.shape[2])[None, None]
        bias = (
            0.0
            if expected_frames is None
            else compute_alibi_bias(frames - expected_frames[..., None], self.config.decoder.heads)
        )
        return jnp.where(is_visible[:, :, None], bias, MASK_VALUE)

    def compute_logits(
        self,
        hidden_states: Float[Array, "batch query width"],
        ngram_log_probs: Float[Array, "batch query vocab"],
    ) -> Float[Array, "batch query vocab"]:
        return self.combine_heads([head(hidden_states) for head in self.get_heads()], ngram_log_probs)

    def get_heads(self) -> list[Head]:
        """Returns the layers applied to the hidden states: the output head, then the gate if any."""
        gate_head = None if self.injection is None else self.injection.gate_head
        return [self.output_head] if gate_head is None else [self.output_head, gate_head]

    def combine_heads(
        self, outputs: list[Array], ngram_log_probs: Float[Array, "batch query vocab"]
    ) -> Float[Array, "batch query vocab"]:
        """Returns the logits, given the outputs of `get_heads`."""
        logits, *gate = outputs
        return add_gated_log_probs(logits, gate[0], ngram_log_probs) if gate else logits


def build_model(config: WanConfig, vocab_size: int, params: dict[Any, Any]) -> Wan:
    """Builds a `Wan` from existing `params`, without running the initializers."""
    return nnx.merge(get_abstract_model(Wan, config, vocab_size)[0], params)
