"""A small fully convolutional U-Net that maps a page image to per-cell predictions, for the detectors.

It is sized for CPUs: the first layer already works on patches, every convolution is dense, and there are no
normalization layers, so a cell's output depends neither on the batch nor on distant padding.
"""

from dataclasses import dataclass
from itertools import pairwise

import jax
from flax import nnx
from jax import Array
from jaxtyping import Float

from core_jax.nn.layers import Conv, Head, Linear


@dataclass(frozen=True)
class SegmentationConfig:
    """The architecture of a `SegmentationNetwork`.

    Attributes:
        patch_size: the side of an output cell, in input pixels.
        channels: the channel count of each level. Each level has half the resolution of the previous one.
        depths: the number of residual convolutions in each level of the encoder.
    """

    patch_size: int = 4
    channels: tuple[int, ...] = (32, 48, 64, 96)
    depths: tuple[int, ...] = (1, 2, 2, 3)

    def __post_init__(self) -> None:
        if not self.channels or len(self.channels) != len(self.depths):
            raise ValueError(
                f"channels and depths must have one value per level, got {self.channels} and {self.depths}"
            )

    @property
    def size_multiple(self) -> int:
        """The number that must divide the height and the width of the input."""
        return self.patch_size << (len(self.channels) - 1)


class SegmentationNetwork(nnx.Module):
    """A U-Net with additive skip connections.

    Args:
        config: the architecture.
        input_count: the number of image channels.
        output_count: the number of predicted values per cell.
        rngs: the source of the initial parameters.
    """

    def __init__(
        self, config: SegmentationConfig, input_count: int, output_count: int, rngs: nnx.Rngs
    ) -> None:
        def create_conv(inputs: int, outputs: int, gain: float, stride: int = 1) -> Conv:
            initializer = nnx.initializers.variance_scaling(gain, "fan_in", "uniform")
            return Conv(inputs, outputs, (3, 3), (stride, stride), kernel_init=initializer, rngs=rngs)

        self.config = config
        channels = config.channels
        self.stem = create_conv(input_count * config.patch_size**2, channels[0], 2.0)
        self.downsamplers = nnx.List(create_conv(fine, coarse, 2.0, 2) for fine, coarse in pairwise(channels))
        self.encoder = nnx.List(
            nnx.List(create_conv(count, count, 0.5) for _ in range(depth))
            for count, depth in zip(channels, config.depths, strict=True)
        )
        self.upsamplers = nnx.List(Linear(coarse, 4 * fine, rngs=rngs) for fine, coarse in pairwise(channels))
        self.decoder = nnx.List(create_conv(count, count, 0.5) for count in channels[:-1])
        self.output_head = Head(channels[0], output_count, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(
        self, images: Float[Array, "batch height width inputs"]
    ) -> Float[Array, "batch rows columns outputs"]:
        """Returns float32 values for each cell of `config.patch_size` x `config.patch_size` pixels.

        Args:
            images: values of about unit scale, with 0 as the background. The height and the width must be
                multiples of `config.size_multiple`.
        """
        x = self.stem(space_to_depth(images, self.config.patch_size))
        skips = []
        for level, convs in enumerate(self.encoder):
            if level:
                skips.append(x)
                x = self.downsamplers[level - 1](jax.nn.relu(x))
            for conv in convs:
                x = x + conv(jax.nn.relu(x))
        for level in reversed(range(len(skips))):
            x = skips[level] + depth_to_space(self.upsamplers[level](jax.nn.relu(x)), 2)
            x = x + self.decoder[level](jax.nn.relu(x))
        return self.output_head(jax.nn.relu(x))


def space_to_depth(x: Float[Array, "batch height width channels"], size: int) -> Array:
    """Moves each `size` x `size` patch into the channels of one cell."""
    batch_size, height, width, _ = x.shape
    patches = x.reshape(batch_size, height // size, size, width // size, -1).swapaxes(2, 3)
    return patches.reshape(batch_size, height // size, width // size, -1)


def depth_to_space(x: Float[Array, "batch rows columns channels"], size: int) -> Array:
    """Inverts `space_to_depth`."""
    batch_size, row_count, column_count, _ = x.shape
    patches = x.reshape(batch_size, row_count, column_count, size, -1).swapaxes(2, 3)
    return patches.reshape(batch_size, row_count * size, column_count * size, -1)
