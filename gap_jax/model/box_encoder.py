"""The box encoder: embeds each box's geometry, text features and image features, then applies attention."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

from core_jax.nn.layers import Linear, RMSNorm
from core_jax.nn.microbatch import RowIndex
from core_jax.nn.transformer import MASK_VALUE, EncoderBlock, TransformerConfig, dropout
from gap_jax.model import geometry
from gap_jax.model.geometry import DIRECTION_COUNT, Inputs
from gap_jax.model.text_features import TEXT_CLASS_COUNT, TEXT_FEATURE_COUNT

_PAIR_WIDTH = 16
_BIAS_SCALE = 3.0  # makes attention local at initialization, and lets it sharpen in few steps


class BoxEncoder(nnx.Module):
    def __init__(self, config: TransformerConfig, roi_feature_count: int, rngs: nnx.Rngs) -> None:
        width = config.width
        self.dropout = config.dropout
        self.geometry = Linear(geometry.BOX_FEATURE_COUNT, 2 * width, rngs=rngs)
        self.traits_input = Linear(TEXT_FEATURE_COUNT * TEXT_CLASS_COUNT, 2 * width, rngs=rngs)
        self.pixels = Linear(roi_feature_count, 2 * width, rngs=rngs)
        self.embedding = Linear(2 * width, width, rngs=rngs)
        self.pair_input = Linear(geometry.PAIR_FEATURE_COUNT, _PAIR_WIDTH, rngs=rngs)
        self.layers = nnx.List([_BoxEncoderLayer(config, rngs) for _ in range(config.layers)])
        self.norm = RMSNorm(width, rngs=rngs)

    def __call__(
        self, inputs: Inputs, roi_features: Float[Array, "box feature"], key: Array | None
    ) -> tuple[Float[Array, "box width"], Int[Array, "box direction"]]:
        """Returns each box's state, and the indices of its neighbors."""
        keys = [None] * (len(self.layers) + 1) if key is None else jax.random.split(key, len(self.layers) + 1)
        neighbor_indices = geometry.find_neighbors(inputs.bounds, inputs.box_mask)
        x = self.geometry(geometry.compute_box_features(inputs.bounds, inputs.box_mask, neighbor_indices))
        x += self.traits_input(jax.nn.one_hot(inputs.text_features, TEXT_CLASS_COUNT).reshape(len(x), -1))
        x += self.pixels(dropout(roi_features, 2 * self.dropout, keys[-1]))
        x = self.embedding(nnx.relu(x))

        @jax.jit  # traced once for all layers; XLA also computes it once, unless it is split into row blocks
        def embed_pairs(rows: Array) -> Float[Array, "row feature box"]:
            return nnx.relu(
                _project_pairs(self.pair_input, geometry.compute_pair_features(inputs.bounds, rows))
            )

        padding_bias = jnp.where(inputs.box_mask, 0, MASK_VALUE)[None, None]
        for layer, layer_key in zip(self.layers, keys, strict=False):
            x = layer(x, neighbor_indices, embed_pairs, padding_bias, layer_key)
        return self.norm(x), neighbor_indices


class _BoxEncoderLayer(nnx.Module):
    """Message passing from each box's four neighbors, followed by self-attention over all boxes."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs) -> None:
        self.norm = RMSNorm(config.width, rngs=rngs)
        self.send = Linear(config.width, config.width, rngs=rngs)
        self.receive = Linear(config.width, config.width, rngs=rngs)
        self.bias_head = Linear(_PAIR_WIDTH, config.heads, use_bias=False, rngs=rngs)
        self.block = EncoderBlock(config, rngs)

    def __call__(
        self,
        x: Array,
        neighbor_indices: Array,
        embed_pairs: Callable[[Array], Array],
        padding_bias: Array,
        key: Array | None,
    ) -> Array:
        messages = self.send(self.norm(x)).reshape(len(x), DIRECTION_COUNT, -1)
        has_neighbor = neighbor_indices != jnp.arange(len(x))[:, None]
        received_messages = (
            messages[neighbor_indices, jnp.arange(DIRECTION_COUNT)[None]] * has_neighbor[..., None]
        )
        x += self.receive(received_messages.reshape(x.shape))

        def compute_bias(rows: RowIndex) -> Array:
            return (
                _BIAS_SCALE * _project_pairs(self.bias_head, embed_pairs(jnp.arange(len(x))[rows]))
                + padding_bias
            )

        return self.block(x, compute_bias, key)


def _project_pairs(layer: Linear, x: Float[Array, "row inputs box"]) -> Float[Array, "row outputs box"]:
    """Applies `layer` along axis 1. Boxes stay on the last axis, as attention needs, avoiding a transpose."""
    kernel = layer.kernel[...].T
    y = jnp.broadcast_to(kernel[None], (len(x), *kernel.shape)) @ x.astype(kernel.dtype)
    return y if layer.bias is None else y + layer.bias[...].astype(y.dtype)[None, :, None]
