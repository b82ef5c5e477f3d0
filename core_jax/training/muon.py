"""Muon (Jordan et al., 2024): momentum, with each kernel's update made nearly orthogonal.

The updates equal those of `optax.contrib.muon`, which orthogonalizes each kernel separately. That takes
hundreds of launches on a GPU, and over a third of a step on a CPU. Here kernels of similar size are stacked.
"""

from collections import defaultdict
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from core_jax.backend.policy import get_policy

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATION_COUNT = 5
_UPDATE_RMS = 0.2  # close to Adam's, so that both optimizers use the same learning rate
_EPSILON = 1e-16
_MIN_GROUP_SIDE = 256  # on an accelerator, padding to this costs less than another stack's launches

# The iterations magnify an error in the Gram matrix 200,000 times, so its operands must not be rounded.
_matmul = partial(jnp.matmul, precision="highest")


def muon(precision: str = "float32", momentum: float = 0.9) -> optax.GradientTransformation:
    """Creates the Muon transformation. Each kernel is reshaped to a [fan_in, fan_out] matrix.

    Args:
        precision: the dtype of the Newton-Schulz iterations under the accelerator policy.
        momentum: the decay of the Nesterov momentum.

    Returns:
        A transformation whose updates are scaled for a learning rate of 1.
    """

    def compute_updates(directions: Any, params: Any) -> Any:
        kernels, structure = jax.tree.flatten(directions)
        is_cpu = get_policy().is_cpu
        groups: dict[int, dict[int, Array]] = defaultdict(dict)
        for index, kernel in enumerate(kernels):
            side = min((matrix := kernel.reshape(-1, kernel.shape[-1])).shape)
            groups[side if is_cpu else max(_MIN_GROUP_SIDE, 1 << (side - 1).bit_length())][index] = matrix

        orthogonalize = _orthogonalize_by_gram if is_cpu else partial(_orthogonalize_padded, dtype=precision)
        updates = {}
        for group in groups.values():
            for index, matrix in zip(group, orthogonalize(list(group.values())), strict=True):
                updates[index] = (-_UPDATE_RMS * max(matrix.shape) ** 0.5 * matrix).reshape(
                    kernels[index].shape
                )
        return jax.tree.unflatten(structure, [updates[index] for index in range(len(kernels))])

    return optax.chain(optax.trace(momentum, nesterov=True), optax.stateless(compute_updates))


def _orthogonalize_padded(matrices: list[Array], dtype: str) -> list[Array]:
    """Runs Newton-Schulz iterations on one stack. Padding with zeros changes no singular value."""
    tall = [matrix if len(matrix) >= matrix.shape[1] else matrix.T for matrix in matrices]
    row_count, column_count = (max(matrix.shape[axis] for matrix in tall) for axis in range(2))
    x = jnp.stack(
        [
            jnp.pad(matrix, ((0, row_count - len(matrix)), (0, column_count - matrix.shape[1])))
            for matrix in tall
        ]
    )
    x = (x * jax.lax.rsqrt(jnp.sum(x * x, axis=(1, 2), keepdims=True) + _EPSILON)).astype(dtype)
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_ITERATION_COUNT):
        gram = x.mT @ x
        x = a * x + x @ (b * gram + c * (gram @ gram))
    results = (x[index, : len(matrix), : matrix.shape[1]] for index, matrix in enumerate(tall))
    return [
        (result if result.shape == matrix.shape else result.T).astype(matrix.dtype)
        for result, matrix in zip(results, matrices, strict=True)
    ]


def _orthogonalize_by_gram(matrices: list[Array]) -> list[Array]:
    """Runs Newton-Schulz iterations in fewer operations, on matrices whose shorter sides are equal.

    An iteration multiplies a matrix by a polynomial of its Gram matrix, so the product of these small factors
    is computed first and applied once.
    """
    factors = _compute_factors(jnp.stack([_compute_gram(matrix) for matrix in matrices]))
    return [
        _matmul(factor, matrix) if len(matrix) == len(factor) else _matmul(matrix, factor.T)
        for matrix, factor in zip(matrices, factors, strict=True)
    ]


def _compute_gram(matrix: Array) -> Float[Array, "side side"]:
    """Returns the Gram matrix of the shorter side. XLA's fast matmul needs a materialized transpose."""
    matrix, transposed = jax.lax.optimization_barrier((matrix, matrix.T))
    return _matmul(matrix, transposed) if len(matrix) <= len(transposed) else _matmul(transposed, matrix)


def _compute_factors(grams: Float[Array, "matrix side side"]) -> Float[Array, "matrix side side"]:
    """Returns the factors that normalize each matrix, and then move its singular values close to 1."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS

    def evaluate_polynomial(grams: Array) -> Array:
        return a * jnp.eye(grams.shape[1])[None] + b * grams + c * _matmul(grams, grams)

    def run_iteration(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        grams, last_factors, factors = state
        grams = _matmul(_matmul(last_factors, grams), last_factors)
        last_factors = evaluate_polynomial(grams)
        return grams, last_factors, _matmul(last_factors, factors)

    squared_norms = jnp.trace(grams, axis1=1, axis2=2)[:, None, None] + _EPSILON
    first_factors = evaluate_polynomial(grams / squared_norms)
    factors: Array = jax.lax.fori_loop(
        1, _ITERATION_COUNT, run_iteration, (grams / squared_norms, first_factors, first_factors)
    )[2]
    return factors * jax.lax.rsqrt(squared_norms)
