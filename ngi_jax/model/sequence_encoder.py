"""Self-attention over an image's frames, which gives each frame the context of its whole word or line."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from core_jax.nn.layers import Linear, RMSNorm
from core_jax.nn.microbatch import RowIndex
from core_jax.nn.transformer import MASK_VALUE, EncoderBlock, TransformerConfig, compute_alibi_bias
from ngi_jax.model.segments import Segments

FRAMES_PER_TOKEN = 2  # halves the cost, and still leaves more than one token per character
_HEAD_COUNT, _EXPANSION = 4, 2


class SequenceEncoder(nnx.Module):
    """Transformer blocks on pairs of frames. Their output is added to the frames, and is initially 0."""

    def __init__(self, width: int, layer_count: int, rngs: nnx.Rngs) -> None:
        config = TransformerConfig(layer_count, width, _HEAD_COUNT, _EXPANSION * width)
        self.merge = Linear(FRAMES_PER_TOKEN * width, width, rngs=rngs)
        self.blocks = nnx.List([EncoderBlock(config, rngs) for _ in range(layer_count)])
        self.norm = RMSNorm(width, rngs=rngs)
        self.split = Linear(width, FRAMES_PER_TOKEN * width, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(
        self, frames: Float[Array, "batch frame width"], segments: Segments
    ) -> Float[Array, "batch frame width"]:
        """`frames` is 0 outside `segments`, whose starts are multiples of `FRAMES_PER_TOKEN`."""
        batch_size, frame_count, width = frames.shape
        padded = jnp.pad(frames, ((0, 0), (0, -frame_count % FRAMES_PER_TOKEN), (0, 0)))
        x = self.merge(padded.reshape(batch_size, -1, FRAMES_PER_TOKEN * width))
        positions, ids = jnp.arange(x.shape[1]), segments.downsample(FRAMES_PER_TOKEN).compute_ids(x.shape[1])

        def compute_bias(rows: RowIndex) -> Array:
            # A bias of the distance alone cannot tell left from right, so half the heads see each side.
            offsets = positions[None, :] - positions[rows, None]
            bias = compute_alibi_bias(offsets, _HEAD_COUNT // 2) / 2
            sides = [jnp.where(sign * offsets[:, None] >= 0, bias, MASK_VALUE) for sign in (-1, 1)]
            is_same_image = ids[:, rows, None, None] == ids[:, None, None, :]
            return jnp.where(is_same_image, jnp.concatenate(sides, axis=1)[None], MASK_VALUE)

        for block in self.blocks:
            x = block(x, compute_bias)
        return frames + self.split(self.norm(x)).reshape(padded.shape)[:, :frame_count]
