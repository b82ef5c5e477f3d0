"""The fully convolutional encoder, which maps an image to a sequence of frames."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from core_jax.nn.layers import Conv, Linear, RMSNorm
from ngi_jax.model.packing import Spacing
from ngi_jax.model.segments import Segments

# Each layer's channels, kernel height, kernel width, vertical stride and horizontal stride.
type ConvLayerSpecs = Sequence[tuple[int, int, int, int, int]]


def compute_total_strides(layer_specs: ConvLayerSpecs) -> tuple[int, int]:
    """Returns the vertical and horizontal number of pixels per frame."""
    return math.prod(layer[3] for layer in layer_specs), math.prod(layer[4] for layer in layer_specs)


def compute_spacing(layer_specs: ConvLayerSpecs, frames_per_token: int = 1) -> Spacing:
    """Returns the spacing at which no convolution window or group of frames covers two images of a strip."""
    stride, max_padding = 1, 0
    for _, _, kernel_width, _, layer_stride in layer_specs:
        max_padding = max(max_padding, stride * -(-(kernel_width - layer_stride) // 2))
        stride *= layer_stride
    alignment = stride * frames_per_token
    return Spacing(alignment, gap=-(-max_padding // alignment) * alignment)


class ConvLayer(nnx.Module):
    def __init__(
        self, in_channels: int, spec: Sequence[int], use_global_context: bool, rngs: nnx.Rngs
    ) -> None:
        channels, *kernel = spec[:3]
        self.stride = spec[4]
        self.is_residual = in_channels == channels and tuple(spec[3:]) == (1, 1)
        self.conv = Conv(in_channels, channels, kernel, tuple(spec[3:]), rngs=rngs)
        # Normalizes across channels only: statistics over an image or a batch would depend on the padding.
        # The first layer has no norm, since it would amplify background noise to the level of strokes.
        self.norm = RMSNorm(channels, epsilon=1e-4, rngs=rngs) if in_channels > 1 else None
        zeros = nnx.initializers.zeros  # so that adding the projection to a trained network changes nothing
        self.context = (
            Linear(in_channels, channels, use_bias=False, kernel_init=zeros, rngs=rngs)
            if use_global_context
            else None
        )

    def __call__(self, x: Array, segments: Segments) -> tuple[Array, Segments]:
        y, output_segments = self.conv(x), segments.downsample(self.stride)
        if self.context is not None:
            y += output_segments.broadcast(self.context(segments.compute_means(x)), y.shape[2])[:, None]
        y = nnx.relu(y if self.norm is None else self.norm(y))
        is_inside = output_segments.compute_membership(y.shape[2]).any(axis=1)
        return jnp.where(is_inside[:, None, :, None], x + y if self.is_residual else y, 0), output_segments


class Encoder(nnx.Module):
    def __init__(self, layer_specs: ConvLayerSpecs, global_context_layer_count: int, rngs: nnx.Rngs) -> None:
        in_channels = [1] + [layer[0] for layer in layer_specs]
        first_context_index = len(layer_specs) - global_context_layer_count
        self.layers = nnx.List(
            [
                ConvLayer(in_channels[index], spec, index >= first_context_index, rngs)
                for index, spec in enumerate(layer_specs)
            ]
        )

    def __call__(
        self, images: Float[Array, "batch height width"], segments: Segments
    ) -> tuple[Float[Array, "batch frame channels"], Segments]:
        """Returns the frames, and each image's interval of them.

        Each layer zeroes its output outside the images, like the next layer's zero padding, so the result
        equals that of encoding each image separately.
        """
        x = images[..., None]
        for layer in self.layers:
            x, segments = layer(x, segments)
        return x[:, 0], segments
