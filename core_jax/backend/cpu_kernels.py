"""A matmul and a `SAME`-padded convolution with gradients that are tuned for CPUs.

To compute a kernel's gradient, XLA's default implementations transpose entire activations, which overflows
the CPU cache, and then run the matmul at half of its peak throughput.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

_PATCH_BUFFER_SIZE = 1 << 19  # the target number of patch elements that are materialized at a time

convolve = partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
_optimization_barrier = jax.lax.optimization_barrier  # stops XLA from fusing a value into its consumers


@jax.custom_vjp
def cpu_matmul(x: Float[Array, "*shape inputs"], kernel: Float[Array, "inputs outputs"]) -> Array:
    """Computes `x @ kernel`, with a custom gradient."""
    return jnp.dot(x, kernel)


def _compute_matmul_gradients(inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    flat_x = _optimization_barrier(x.reshape(-1, x.shape[-1]))
    return jnp.dot(dy, kernel.T), jnp.dot(*_optimization_barrier((flat_x.T, dy.reshape(len(flat_x), -1))))


def pad_and_convolve(x: Array, kernel: Array, strides: tuple[int, ...]) -> Array:
    """Computes a `SAME` convolution by padding `x` explicitly. int8 inputs are accumulated in int32.

    XLA's implicit padding is slower, especially if the kernel is taller than the image.
    """
    padding = (0, 0), *_compute_same_padding(x, kernel, strides)
    if x.shape[3] == 1:  # a loop over one channel would not be vectorized
        padded = _optimization_barrier(jnp.pad(_optimization_barrier(x[..., 0]), padding))[..., None]
    else:
        padded = _optimization_barrier(jnp.pad(x, (*padding, (0, 0))))
    accumulator_dtype = jnp.int32 if x.dtype == jnp.int8 else x.dtype
    return convolve(padded, kernel, strides, "VALID", preferred_element_type=accumulator_dtype)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def cpu_convolve(
    x: Float[Array, "batch height width inputs"], kernel: Array, strides: tuple[int, ...]
) -> Array:
    """Computes a `SAME` convolution of NHWC `x` with an HWIO `kernel`, with a custom gradient."""
    return pad_and_convolve(x, kernel, strides)


def _convolve_with_residuals(
    x: Array, kernel: Array, strides: tuple[int, ...]
) -> tuple[Array, tuple[Array, Array]]:
    x = _optimization_barrier(x)  # otherwise the loop in the backward pass recomputes `x`
    return convolve(x, kernel, strides, "SAME"), (x, kernel)


def _compute_convolution_gradients(
    strides: tuple[int, ...], inputs: tuple[Array, Array], dy: Array
) -> tuple[Array, Array]:
    x, kernel = inputs
    (dx,) = jax.linear_transpose(lambda x: convolve(x, kernel, strides, "SAME"), x)(dy)
    return dx, _compute_kernel_gradient(x, kernel, strides, dy)


def _compute_kernel_gradient(x: Array, kernel: Array, strides: tuple[int, ...], dy: Array) -> Array:
    output_count, fan_in = kernel.shape[-1], kernel.size // kernel.shape[-1]
    target_count = dy.size // output_count * fan_in / _PATCH_BUFFER_SIZE
    chunk_count = min(
        (n for n in range(1, len(x) + 1) if len(x) % n == 0),
        key=lambda n: max(n / target_count, target_count / n),
    )

    def accumulate_chunk(chunk_index: Array, total: Array) -> Array:
        # Chunks are strided, not contiguous, so that a batch that is sharded over devices stays sharded.
        x_chunk, dy_chunk = (
            jnp.asarray(array).reshape(-1, chunk_count, *array.shape[1:])[:, chunk_index] for array in (x, dy)
        )
        return total + dy_chunk.reshape(-1, output_count).T @ _extract_patches(
            x_chunk, kernel, strides
        ).reshape(-1, fan_in)

    total: Array = jax.lax.fori_loop(
        0, chunk_count, accumulate_chunk, jnp.zeros((output_count, fan_in), kernel.dtype)
    )
    return total.T.reshape(kernel.shape)


def _extract_patches(
    x: Array, kernel: Array, strides: tuple[int, ...]
) -> Float[Array, "batch patch_pixel inputs"]:
    """Returns the input pixels under the kernel for each output pixel, in row-major order (im2col)."""
    pixel_indices = np.arange(x.shape[1] * x.shape[2], dtype=np.int32).reshape(x.shape[1:3])
    padded_indices = np.pad(pixel_indices, _compute_same_padding(x, kernel, strides), constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(padded_indices, kernel.shape[:2])
    indices = windows[:: strides[0], :: strides[1]].reshape(1, -1, 1)
    # With separate indices for each image, XLA copies all channels of a pixel at once.
    batch_indices = jnp.broadcast_to(indices.clip(0), (len(x), *indices.shape[1:]))
    pixels = jnp.take_along_axis(
        x.reshape(len(x), -1, x.shape[3]), batch_indices, axis=1, mode="promise_in_bounds"
    )
    patches: Array = _optimization_barrier(jnp.where(indices >= 0, pixels, 0))
    return patches


def _compute_same_padding(x: Array, kernel: Array, strides: tuple[int, ...]) -> list[tuple[int, int]]:
    return jax.lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, "SAME")


cpu_matmul.defvjp(lambda x, kernel: (cpu_matmul(x, kernel), (x, kernel)), _compute_matmul_gradients)
cpu_convolve.defvjp(_convolve_with_residuals, _compute_convolution_gradients)
