"""Inference-time forms of linear layers that take fewer kernel launches in a loop.

XLA's GPU backend hoists nothing out of a `while` loop: it casts biases, and concatenates and pads kernels,
again in each iteration. Create these forms before the loop, so that the work on the weights happens once.
Under the CPU policy they call the layers unchanged, which may be quantized.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from core_jax.backend.policy import get_policy
from core_jax.nn.layers import Linear, RMSNorm

MATMUL_ALIGNMENT = 8  # XLA pads a bfloat16 matmul's dimensions to multiples of this


def fold_linear(layer: Linear) -> Callable[[Array], Array]:
    """Returns `layer` with its bias already in the kernel's dtype."""
    if get_policy().is_cpu:
        return layer
    kernel = layer.kernel[...]
    bias = _get_bias(layer).astype(kernel.dtype)[None]
    return lambda x: x @ kernel + bias


def fold_norm(
    norm: RMSNorm, layers: Sequence[Linear], *, defer_norm: bool = False
) -> Callable[[Float[Array, "row width"]], list[Float[Array, "row _"]]]:
    """Returns `lambda x: [layer(norm(x)) for layer in layers]` as one matmul.

    Args:
        norm: its scale is multiplied into the kernels.
        layers: layers with the same input width and output dtype.
        defer_norm: normalize the matmul's output instead of its input. Where the consumer is a kernel that
            reduces rows, the norm then needs no kernel of its own.
    """
    if get_policy().is_cpu:
        return lambda x: [layer(norm(x)) for layer in layers]
    assert norm.scale is not None
    kernel = jnp.hstack([layer.kernel[...] for layer in layers])
    dtype = layers[0].output_dtype or kernel.dtype
    kernel = _pad_to_alignment((norm.scale[...][:, None] * kernel).astype(kernel.dtype), axis=1)
    bias = _pad_to_alignment(jnp.hstack([_get_bias(layer) for layer in layers]).astype(dtype), axis=0)[None]
    offsets = list(accumulate(layer.out_features for layer in layers))

    def project(x: Array) -> list[Array]:
        # XLA fuses a norm into one kernel only if `inverse_rms` multiplies the array that it reduces.
        x_float32 = x.astype(jnp.float32)
        inverse_rms = jax.lax.rsqrt(jnp.mean(x_float32 * x_float32, axis=-1, keepdims=True) + norm.epsilon)
        if defer_norm:
            y = (jnp.dot(x, kernel, preferred_element_type=dtype) * inverse_rms + bias).astype(dtype)
        else:
            y = (
                jnp.dot((x_float32 * inverse_rms).astype(x.dtype), kernel, preferred_element_type=dtype)
                + bias
            )
        return jnp.split(y, offsets, axis=-1)[:-1]

    return project


def fold_sum(kernels: Sequence[Array], dtype: DTypeLike) -> Callable[[Sequence[Array]], Array]:
    """Returns `lambda inputs: sum(x @ kernel for x, kernel in zip(inputs, kernels))` as one matmul."""
    kernel = _pad_to_alignment(jnp.vstack([kernel.astype(dtype) for kernel in kernels]), axis=0)
    return lambda inputs: (
        _pad_to_alignment(jnp.concatenate([x.astype(dtype) for x in inputs], axis=-1), -1) @ kernel
    )


def _get_bias(layer: Linear) -> Array:
    return jnp.zeros(layer.out_features) if layer.bias is None else layer.bias[...]


def _pad_to_alignment(x: Array, axis: int) -> Array:
    padding = [(0, 0)] * x.ndim
    padding[axis] = 0, -x.shape[axis] % MATMUL_ALIGNMENT
    return jnp.pad(x, padding)
