"""The part of augmentation that resamples pixels. It runs in the training step, on every backend."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from gap_jax.model.geometry import Inputs


class ImageTransform(NamedTuple):
    """Per-image resampling parameters.

    Attributes:
        scale: `[..., 2]` factors for the width and height, with the top left corner fixed.
        contrast: `[...]` factor for the pixel values; 0 blanks the image.
    """

    scale: Float[Any, "*batch 2"]
    contrast: Float[Any, "*batch"]


def transform_images(inputs: Inputs, transform: ImageTransform) -> Inputs:
    """Applies `transform` to a batch. Bounds are in text heights, so they do not change.

    Args:
        inputs: a batch with images of shape `[batch, height, width]`.
        transform: parameters with a leading `batch` axis.

    Returns:
        `inputs` with new `image` and `image_scale` of the same shapes.
    """
    images = jax.vmap(_transform_image)(inputs.image, transform)
    return inputs._replace(image=images, image_scale=inputs.image_scale * transform.scale)


def _transform_image(image: Array, transform: ImageTransform) -> Array:
    # The barriers keep XLA from recomputing the filters and the first pass for each output pixel.
    filters = (
        _create_filter(image.shape[0], transform.scale[1]),
        _create_filter(image.shape[1], transform.scale[0]),
    )
    vertical, horizontal = jax.lax.optimization_barrier(filters)
    resized = jax.lax.optimization_barrier(_apply_filter(image, 0, *vertical))
    return (_apply_filter(resized, 1, *horizontal) * transform.contrast).astype(image.dtype)


def _create_filter(size: int, scale: Array) -> tuple[Int[Array, "tap size"], Float[Array, "tap size"]]:
    """Returns the source indices and weights of Pillow's antialiased bilinear filter.

    Three taps cover its support down to a scale of 2/3. `jax.image.scale_and_translate` applies the same
    filter as a dense matmul, which takes about eight times as long on a CPU.
    """
    centers = ((jnp.arange(size) + 0.5) / scale - 0.5)[None]
    taps = jnp.round(centers) + jnp.arange(-1, 2)[:, None]
    weights = jnp.maximum(1 - jnp.abs(centers - taps) * jnp.minimum(scale, 1), 0)
    weights *= (centers < size - 0.5) / weights.sum(axis=0, keepdims=True)
    return jnp.clip(taps.astype(jnp.int32), 0, size - 1), weights


def _apply_filter(image: Array, axis: int, indices: Array, weights: Array) -> Array:
    total = sum(
        image.take(tap_indices, axis, mode="clip") * jnp.expand_dims(tap_weights, 1 - axis)
        for tap_indices, tap_weights in zip(indices, weights, strict=True)
    )
    return jnp.round(total).astype(image.dtype)
