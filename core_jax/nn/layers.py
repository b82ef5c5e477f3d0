"""Flax layers whose activations follow the dtype of their kernel: bfloat16 for a bfloat16 kernel, else
float32. Norms and heads compute their results in float32."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from core_jax.backend.cpu_kernels import convolve, cpu_convolve, cpu_matmul, pad_and_convolve
from core_jax.backend.policy import get_policy
from core_jax.nn.precision import INT8_MAX, Kernel, QuantizedKernel

# Adding this to a small float32 leaves the nearest integer in the low mantissa bits, faster than a cast.
_ROUNDING_OFFSET = 1.5 * 2**23


class Linear(nnx.Linear):
    """An `nnx.Linear` that computes in its kernel's precision: float32, bfloat16 or int8."""

    output_dtype: ClassVar[DTypeLike | None] = None  # None means the kernel's dtype

    def __call__(self, x: Array) -> Array:  # type: ignore[override]
        kernel: Kernel = self.kernel.get_value()
        if isinstance(kernel, QuantizedKernel):
            rows = x.reshape(-1, x.shape[-1])
            scales = _compute_activation_scales(jnp.abs(rows).max(axis=1, keepdims=True))
            sums = jnp.dot(
                _quantize_activations(rows, scales), kernel.values, preferred_element_type=jnp.int32
            )
            y = (sums * kernel.scales[None] * scales).reshape(*x.shape[:-1], -1)
        elif _uses_cpu_kernels(kernel):
            y = cpu_matmul(x.astype(kernel.dtype), kernel)
        else:
            y = jnp.dot(x.astype(kernel.dtype), kernel, preferred_element_type=self.output_dtype)
        return _add_bias(y, self.bias)


class Head(Linear):
    """A linear layer with float32 output, for logits."""

    output_dtype = jnp.float32


class RMSNorm(nnx.RMSNorm):
    """An `nnx.RMSNorm` whose output has the dtype of its input."""

    def __call__(self, x: Array, mask: Array | None = None) -> Array:
        return super().__call__(x, mask).astype(x.dtype)


class Conv(nnx.Conv):
    """A 2D `nnx.Conv` with `SAME` padding that computes in its kernel's precision."""

    def __call__(  # type: ignore[override]
        self, x: Float[Array, "batch height width inputs"]
    ) -> Float[Array, "batch rows columns outputs"]:
        kernel: Kernel = self.kernel.get_value()
        assert isinstance(self.strides, tuple)
        if isinstance(kernel, QuantizedKernel):
            return self.convolve_int8(x, jnp.abs(x).max(axis=(1, 2, 3), keepdims=True))
        if _uses_cpu_kernels(kernel):
            y = _convolve_short_input(cpu_convolve, x.astype(kernel.dtype), kernel, self.strides)
        else:
            y = convolve(x.astype(kernel.dtype), kernel, self.strides, "SAME")
        return _add_bias(y, self.bias)

    def convolve_int8(self, x: Array, maxima: Float[Array, "batch 1 #width 1"]) -> Array:
        """Applies the quantized kernel. `maxima` is the largest magnitude of each column's image."""
        kernel, scales = self.kernel.get_value(), _compute_activation_scales(maxima)
        assert isinstance(kernel, QuantizedKernel) and isinstance(self.strides, tuple)
        values = _quantize_activations(x, scales)
        sums = _convolve_short_input(pad_and_convolve, values, kernel.values, self.strides)
        return _add_bias(sums * kernel.scales[None, None, None] * scales[:, :, :: self.strides[1]], self.bias)


def _convolve_short_input(
    convolve_function: Callable[..., Array], x: Array, kernel: Array, strides: tuple[int, ...]
) -> Array:
    """Applies `convolve_function`. If every output row's receptive field covers all rows of `x`, it
    computes the output rows as the channels of a single row, which avoids vertical padding.
    """
    height, center_row = x.shape[1], (len(kernel) - 1) // 2
    if strides[0] > 1 or not 0 < height - 1 <= center_row:
        return convolve_function(x, kernel, strides)
    stacked_kernel = jnp.concatenate([kernel[center_row - row :][:height] for row in range(height)], axis=-1)
    y = convolve_function(x, stacked_kernel, (height, strides[1]))
    return y.reshape(len(y), -1, height, kernel.shape[-1]).swapaxes(1, 2)


def _uses_cpu_kernels(kernel: Array) -> bool:
    return kernel.dtype == jnp.float32 and get_policy().is_cpu


def _compute_activation_scales(maxima: Array) -> Array:
    """Each image or token has its own scale, so its result is independent of the rest of the batch."""
    return maxima / INT8_MAX + 1e-12


def _quantize_activations(x: Array, scales: Array) -> Array:
    return (x * (1 / scales) + _ROUNDING_OFFSET).view(jnp.int32).astype(jnp.int8)


def _add_bias(y: Array, bias: nnx.Param[Array] | None) -> Array:
    return y if bias is None else y + jax.lax.broadcast_to_rank(bias[...].astype(y.dtype), y.ndim)
