"""An int8 convolution over rows that each hold several images."""

from collections.abc import Callable

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float

from core_jax.nn.layers import Conv
from core_jax.nn.precision import QuantizedKernel

# Maps a layer's number of columns to the columns of each image.
type MembershipFunction = Callable[[int], Bool[Array, "batch segment length"]]


class PackedConv(nnx.Module):
    """A quantized `Conv` with one activation scale per image, so that no image affects another's result."""

    def __init__(self, conv: Conv, compute_membership: MembershipFunction) -> None:
        self.conv, self.compute_membership = conv, compute_membership

    def __call__(self, x: Float[Array, "batch height width inputs"]) -> Array:
        membership = self.compute_membership(x.shape[2])
        maxima = jnp.where(membership, jnp.abs(x).max(axis=(1, 3))[:, None], 0).max(axis=2, keepdims=True)
        return self.conv.convolve_int8(x, jnp.where(membership, maxima, 0).max(axis=1)[:, None, :, None])


def use_packed_convolutions(model: nnx.Module, compute_membership: MembershipFunction) -> None:
    """Replaces each quantized `Conv` attribute within `model` by a `PackedConv`."""
    for _, module in list(nnx.iter_modules(model)):
        for name, child in list(vars(module).items()):
            if isinstance(child, Conv) and isinstance(child.kernel.get_value(), QuantizedKernel):
                setattr(module, name, PackedConv(child, compute_membership))
