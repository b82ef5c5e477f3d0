"""The image encoder, and ROIAlign on its features."""

import math

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float, Int8

from core_jax.nn.layers import Conv, Linear
from gap_jax.model.geometry import get_extents

# Output channels, patch height, patch width, and the number of residual 3 x 3 convolutions.
type Stage = tuple[int, int, int, int]

# Sample points as (fraction of the box's size, offset in text heights). Ruling lines lie just outside a box.
_Y_SAMPLE_POINTS = ((0.0, -0.9), (0.0, -0.3), (0.5, 0.0), (1.0, 0.3), (1.0, 0.9))
_X_SAMPLE_POINTS = ((0.0, -0.8), (0.25, 0.0), (0.75, 0.0), (1.0, 0.8))
ROI_SAMPLE_COUNT = len(_Y_SAMPLE_POINTS) * len(_X_SAMPLE_POINTS)


class ImageEncoder(nnx.Module):
    """Stages of patch merging, each followed by residual convolutions."""

    def __init__(self, stages: tuple[Stage, ...], rngs: nnx.Rngs) -> None:
        self.stages = stages
        input_channels = [1, *(stage[0] for stage in stages[:-1])]
        self.merges = nnx.List(
            [
                Linear(channels * patch_height * patch_width, output_channels, rngs=rngs)
                for channels, (output_channels, patch_height, patch_width, _) in zip(
                    input_channels, stages, strict=True
                )
            ]
        )
        self.convolutions = nnx.List(
            [
                nnx.List(
                    [Conv(output_channels, output_channels, (3, 3), (1, 1), rngs=rngs) for _ in range(depth)]
                )
                for output_channels, _, _, depth in stages
            ]
        )

    def __call__(self, image: Int8[Array, "height width"]) -> Float[Array, "rows columns channels"]:
        x = image[..., None] / 64
        for (_, patch_height, patch_width, depth), merge, convolutions in zip(
            self.stages, self.merges, self.convolutions, strict=True
        ):
            row_count, column_count = x.shape[0] // patch_height, x.shape[1] // patch_width
            patches = (
                x[: row_count * patch_height, : column_count * patch_width]
                .reshape(row_count, patch_height, column_count, -1)
                .swapaxes(1, 2)
            )
            x = nnx.relu(merge(patches.reshape(row_count, column_count, -1)))
            for convolution in convolutions:
                x += convolution(nnx.relu(x)[None])[0] / depth
        return x


def compute_strides(stages: tuple[Stage, ...]) -> tuple[int, int]:
    """Returns the feature map's total stride in pixels, as (y, x)."""
    return math.prod(stage[1] for stage in stages), math.prod(stage[2] for stage in stages)


def roi_align(
    features: Float[Array, "rows columns channels"], bounds: Float[Array, "box 4"], scale: Float[Array, " 2"]
) -> Float[Array, "box samples*channels"]:
    """Samples bilinearly in and around each box. `scale` is features per text height, as (x, y)."""
    taps = []
    for axis, (extent, points) in enumerate(
        zip(get_extents(bounds), (_Y_SAMPLE_POINTS, _X_SAMPLE_POINTS), strict=True)
    ):
        coordinates = jnp.stack(
            [extent.low + fraction * extent.size + offset for fraction, offset in points], axis=1
        )
        coordinates = coordinates[..., None] * scale[1 - axis] - 0.5
        indices = jnp.concatenate([jnp.floor(coordinates), jnp.floor(coordinates) + 1], axis=-1)
        is_in_bounds = (indices >= 0) & (indices < features.shape[axis])
        taps.append(
            (
                jnp.where(is_in_bounds, indices, 0).astype(int),
                (1 - jnp.abs(coordinates - indices)) * is_in_bounds,
            )
        )
    (rows, y_weights), (columns, x_weights) = taps
    corners = features[rows[:, :, None, :, None], columns[:, None, :, None, :]]
    weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
    return (corners * weights[..., None]).sum(axis=(3, 4)).reshape(len(bounds), -1)
