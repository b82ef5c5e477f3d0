"""Processes a batch a few rows at a time, inside one compiled function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from core_jax.backend.policy import get_policy

type RowIndex = Array | slice

ALL_ROWS = slice(None)
_MAX_UNBLOCKED_ROWS, _BLOCK_SIZE = 512, 32


def map_microbatches[T](
    function: Callable[[Any], T],
    batch: Any,
    microbatch_size: int,
    order: Int[Array, " batch"],
    row_count: Int[Array, ""],
) -> T:
    """Computes `function(batch)` one microbatch at a time, skipping trailing padding examples.

    Args:
        function: maps a pytree to a pytree, treating each row (axis 0 of every leaf) independently.
        batch: a pytree of arrays [batch, ...].
        microbatch_size: the number of rows per call of `function`.
        order: [batch], a permutation that gives the order in which rows are processed.
        row_count: the number of leading entries of `order` to process.

    Returns:
        The results, [batch, ...], in the row order of `batch`. Those of the other rows are undefined.
    """
    if microbatch_size >= len(order):
        return function(batch)
    jitted_function = jax.jit(function)  # so that `eval_shape` and the loop share one trace

    def gather_rows(row_indices: Array) -> Any:
        return jax.tree.map(lambda leaf: leaf.at[row_indices].get(mode="promise_in_bounds"), batch)

    def run_microbatch(index: Array, results: T) -> T:
        # The start index is clamped, so the last microbatch may overlap the previous one.
        row_indices = jax.lax.dynamic_slice_in_dim(order, index * microbatch_size, microbatch_size)
        updated_results: T = jax.tree.map(
            lambda buffer, update: buffer.at[row_indices].set(
                update, mode="promise_in_bounds", unique_indices=True
            ),
            results,
            jitted_function(gather_rows(row_indices)),
        )
        return updated_results

    abstract_results = jax.eval_shape(jitted_function, gather_rows(order[:microbatch_size]))
    initial_results = jax.tree.map(
        lambda leaf: jnp.zeros((len(order), *leaf.shape[1:]), leaf.dtype), abstract_results
    )
    results: T = jax.lax.fori_loop(0, -(-row_count // microbatch_size), run_microbatch, initial_results)
    return results


def map_row_blocks[T](function: Callable[[RowIndex], T], row_count: int) -> T:
    """Evaluates `function` on all rows, in blocks if there are many and the backend policy is CPU.

    Blocks bound the size of intermediates that are quadratic in the row count, such as attention logits.

    Args:
        function: maps an index array or a slice to a pytree whose leaves have those rows on axis 0.
        row_count: the total number of rows.

    Returns:
        A pytree equal to `function(ALL_ROWS)`.
    """
    if row_count <= _MAX_UNBLOCKED_ROWS or not get_policy().is_cpu:
        return function(ALL_ROWS)
    row_indices = jnp.arange(row_count + -row_count % _BLOCK_SIZE).clip(max=row_count - 1)
    blocks = jax.lax.map(function, row_indices.reshape(-1, _BLOCK_SIZE))
    results: T = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:row_count], blocks)
    return results
