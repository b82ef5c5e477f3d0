"""Selects the highest scores of each row, in the form that is fastest under the backend policy."""

from collections.abc import Sequence
from itertools import combinations

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from core_jax.backend.policy import get_policy

_MAX_REDUCED_K = 4

type _Candidate = tuple[Array, Array]  # a score and its index


def select_top_k(
    scores: Float[Array, "batch choice"], k: int
) -> tuple[Float[Array, "batch k"], Int[Array, "batch k"]]:
    """Computes `lax.top_k` of finite `scores`. On an accelerator, a small `k` uses a reduction.

    Args:
        scores: [batch, choice].
        k: the number of results per row.

    Returns:
        The highest scores in descending order and their indices, each [batch, k]. Ties go to the lower index.
    """
    if k > _MAX_REDUCED_K or get_policy().is_cpu:
        # Without the barrier, XLA merges the slices that follow into it, and then sorts all the scores.
        top_scores, top_indices = jax.lax.optimization_barrier(jax.lax.top_k(scores, k))
        return top_scores, top_indices
    return _reduce_once(scores, k)


def select_argmax(
    scores: Float[Array, "*batch choice"],
) -> tuple[Float[Array, " *batch"], Int[Array, " *batch"], Float[Array, " *batch"]]:
    """Returns the maximum of finite `scores`, its first index and its log-softmax, from one reduction.

    The reduction rescales its sum of exponentials whenever the maximum rises (Milakov and Gimelshein, 2018).
    """

    def merge(left: tuple[Array, ...], right: tuple[Array, ...]) -> tuple[Array, ...]:
        is_left = _is_ranked_first(left, right)
        maximum, index, total = (jnp.where(is_left, a, b) for a, b in zip(left, right, strict=True))
        other_total = jnp.where(is_left, right[2], left[2])
        return maximum, index, total + other_total * jnp.exp(-jnp.abs(left[0] - right[0]))

    axis = scores.ndim - 1
    operands = scores, jax.lax.broadcasted_iota(jnp.int32, scores.shape, axis), jnp.ones_like(scores)
    identity = float(jnp.finfo(scores.dtype).min), 0, 0.0
    maximum, index, total = jax.lax.reduce(operands, identity, merge, (axis,))
    return maximum, index, -jnp.log(total)


def _reduce_once(scores: Array, k: int) -> tuple[Array, Array]:
    """Uses one reduction that merges sorted lists of `k` candidates, which is one kernel on a GPU."""

    def sort_pair(left: _Candidate, right: _Candidate) -> list[_Candidate]:
        is_left = _is_ranked_first(left, right)
        return [
            (jnp.where(is_left, a[0], b[0]), jnp.where(is_left, a[1], b[1]))
            for a, b in ((left, right), (right, left))
        ]

    def merge(left: list[_Candidate], right: list[_Candidate]) -> list[_Candidate]:
        top = [sort_pair(a, b)[0] for a, b in zip(left, reversed(right), strict=True)]  # the best k, unsorted
        for i, j in combinations(range(k), 2):
            top[i], top[j] = sort_pair(top[i], top[j])
        return top

    indices = jax.lax.broadcasted_iota(jnp.int32, scores.shape, 1)
    operands = [(scores, indices), *[(jnp.full_like(scores, -jnp.inf), indices)] * (k - 1)]
    top_scores, top_indices = zip(*jax.lax.reduce(operands, [(-jnp.inf, 0)] * k, merge, (1,)), strict=True)
    return jnp.stack(top_scores, axis=1), jnp.stack(top_indices, axis=1)


def _is_ranked_first(left: Sequence[Array], right: Sequence[Array]) -> Array:
    """Returns whether `left` outranks `right`. Both start with (score, index); ties go to the lower index."""
    return (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
