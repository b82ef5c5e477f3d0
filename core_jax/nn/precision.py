"""Reduced precision. Parameters are stored and updated in float32. A layer computes in the precision of the
kernel that it receives, which `cast_kernels` sets.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int8

from core_jax.backend.policy import get_policy

TRAINING_PRECISIONS = ("auto", "float32", "bfloat16")
INFERENCE_PRECISIONS = (*TRAINING_PRECISIONS, "int8")
INT8_MAX = 127
_MIN_FAN_IN = 64  # quantizing a kernel with fewer inputs per output gains nothing


class QuantizedKernel(NamedTuple):
    """An int8 kernel with one scale per output channel; it approximates `values * scales`."""

    values: Int8[Array, "*inputs outputs"]
    scales: Float[Array, " outputs"]


type Kernel = Array | QuantizedKernel


def resolve_precision(precision: str, training: bool) -> str:
    """Validates `precision`, and resolves "auto" according to the backend policy.

    Args:
        precision: "auto", "float32", "bfloat16" or, for inference on a CPU, "int8".
        training: whether the precision is for training rather than inference.

    Returns:
        `precision`, unless it is "auto". That is bfloat16 on an accelerator; on a CPU, it is float32 for
        training and int8 for inference.

    Raises:
        ValueError: `precision` is not supported for this mode or backend.
    """
    if precision not in (supported := TRAINING_PRECISIONS if training else INFERENCE_PRECISIONS):
        raise ValueError(f"precision must be one of {', '.join(supported)}, got {precision!r}")
    if precision == "int8" and not get_policy().is_cpu:
        raise ValueError("precision 'int8' requires a CPU; on an accelerator, use bfloat16 or float32")
    if precision != "auto":
        return precision
    return get_policy().training_precision if training else get_policy().inference_precision


def cast_kernels(params: Any, precision: str) -> Any:
    """Casts or quantizes the leaves named `kernel`. Biases, norm scales and embeddings stay float32.

    Args:
        params: a float32 parameter tree.
        precision: "float32" or "bfloat16" casts every kernel, and is differentiable. "int8" quantizes the
            kernels that have several outputs and a fan-in of at least `_MIN_FAN_IN`; it is for inference
            only, and cannot be traced.

    Returns:
        `params` with each kernel replaced by an array or a `QuantizedKernel`.
    """

    def cast_leaf(path: Any, leaf: Array) -> Kernel:
        if jax.tree_util.keystr(path[-1:], simple=True) != "kernel":
            return leaf
        if precision != "int8":
            return leaf.astype(jnp.dtype(precision))
        is_large = math.prod(leaf.shape[:-1]) >= _MIN_FAN_IN and leaf.shape[-1] > 1
        return _quantize_kernel(np.asarray(leaf)) if is_large else leaf

    return jax.tree.map_with_path(cast_leaf, params)


def _quantize_kernel(kernel: Any) -> QuantizedKernel:
    scales = np.abs(kernel).max(axis=tuple(range(kernel.ndim - 1))) / INT8_MAX + np.float32(1e-12)
    return QuantizedKernel(np.rint(kernel / scales).astype(np.int8), scales)
