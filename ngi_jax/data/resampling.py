"""Bilinear interpolation of a batch of images at arbitrary coordinates."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Float, UInt32

from core_jax.backend.policy import get_policy


def build_sampler(images: Float[Array, "batch height width"]) -> Callable[[Array, Array], Array]:
    """Returns a function of y and x, each [batch, rows, columns], that gives 0 outside `images`.

    The values of `images` are from 0 to 1. The CPU policy rounds them to 8 bits.
    """
    if get_policy().is_cpu:
        return partial(_sample_packed, _pack_neighbors(jax.lax.optimization_barrier(images)))
    return partial(jax.vmap(lambda image, y, x: map_coordinates(image, (y, x), order=1)), images)


def _pack_neighbors(images: Array) -> UInt32[Array, "batch height+3 width+3"]:
    """Packs each 2 x 2 block of pixels into a uint32, so a sample needs one slow CPU gather, not four."""
    levels = jnp.pad(jnp.rint(images * 255).astype(jnp.uint32), ((0, 0), (2, 2), (2, 2)))
    pairs = levels[..., :-1] | levels[..., 1:] << 8
    return pairs[:, :-1] | pairs[:, 1:] << 16


def _sample_packed(blocks: UInt32[Array, "batch height width"], y: Array, x: Array) -> Array:
    batch_size, height, width = blocks.shape
    y, x = jnp.clip(y + 2, 0, height - 1), jnp.clip(x + 2, 0, width - 1)
    indices = y.astype(jnp.int32) * width + x.astype(jnp.int32)
    packed = jnp.take_along_axis(
        blocks.reshape(batch_size, -1), indices.reshape(batch_size, -1), axis=1, mode="clip"
    )
    packed = jax.lax.optimization_barrier(packed).reshape(indices.shape)
    top_left, top_right, bottom_left, bottom_right = (
        (packed >> shift & 255).astype(jnp.int32) / 255 for shift in (0, 8, 16, 24)
    )
    y_weight, x_weight = y - jnp.floor(y), x - jnp.floor(x)
    top, bottom = (
        top_left + x_weight * (top_right - top_left),
        bottom_left + x_weight * (bottom_right - bottom_left),
    )
    return top + y_weight * (bottom - top)
