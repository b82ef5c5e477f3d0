"""The geometry-aware pointer (GAP) loss, and two auxiliary losses.

Each is a pure function with optional masks and an unreduced result that is zero where masked. Computation is
in float32, or float64 for float64 inputs. This module imports only JAX.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from gap_jax.distance import OFF_GRID, compute_grid_distance

if TYPE_CHECKING:
    from jax.typing import ArrayLike
    from jaxtyping import Array, Bool, Float, Int


def gap_loss(
    logits: Float[ArrayLike, "... query candidate"],
    labels: Int[ArrayLike, "... query"],
    positions: Int[ArrayLike, "... candidate 2"],
    candidate_mask: Bool[ArrayLike, "... candidate"] | None = None,
    query_mask: Bool[ArrayLike, "... query"] | None = None,
    alpha: ArrayLike = 8.0,
    floor: ArrayLike = 0.5,
    *,
    spans: Int[ArrayLike, "... candidate 2"] | None = None,
    rescale: bool = False,
    standardise: bool = False,
) -> Float[Array, "... query"]:
    """Computes a cross-entropy that weights each negative by its grid distance from the true cell.

    With d the Manhattan distance on the table's grid between a negative candidate j and the true one::

        w(d) = max(alpha / 2**d, floor)
        loss = -log(exp(s_true) / (exp(s_true) + sum_j w(d_j) exp(s_j)))

    Other candidates in the true cell (d = 0) are excluded from the negatives. `alpha=1, floor=1` makes all
    remaining weights 1, which is standard cross-entropy.

    Args:
        logits: `[..., query, candidate]`. Masked entries may have any value, including NaN.
        labels: `[..., query]`, the index of each query's true candidate.
        positions: `[..., candidate, 2]`, the (row, column) of the top-left slot of each candidate's cell. A
            negative position is off the grid ("no cell"): its pairs have weight 1.
        candidate_mask: `[..., candidate]`, false for padding. Masking a query's label masks the query.
        query_mask: `[..., query]`, false for padding queries, whose labels may be out of range.
        alpha: twice the weight of an adjacent cell.
        floor: the weight of distant cells.
        spans: `[..., candidate, 2]`, the (row span, column span) of each candidate's cell. If given, d is
            measured between the nearest slots of two cells instead of their top-left slots.
        rescale: normalize each query's negative weights to sum to 1, as the authors' code does.
        standardise: scale each query's logits to mean 0 and sample standard deviation 1, as the authors'
            code does.

    Returns:
        `[..., query]` losses: zero where masked, and NaN where an unmasked label is out of range.

    Raises:
        ValueError: if `labels` are not integers, or an argument's shape does not match `logits`.

    Example:
        >>> cells = jnp.array([[0, 0], [0, 1], [5, 5]])  # the true cell, its neighbor and a distant one
        >>> print(f"{gap_loss(jnp.zeros((1, 3)), jnp.array([0]), cells)[0]:.4f}")  # log(1 + 4 + 0.5)
        1.7047

    Reference:
        Choi, Lee and Kim, arXiv 2606.18721.
    """
    logits = _promote_to_float32(logits)
    if logits.ndim < 2:
        raise ValueError(f"logits must have shape [..., queries, candidates], got {logits.shape}")
    if not jnp.issubdtype(dtype := jnp.asarray(labels).dtype, jnp.integer):
        raise ValueError(f"labels must be integers that index the candidates, got dtype {dtype}")
    *batch_shape, query_count, candidate_count = logits.shape
    labels = _broadcast_argument("labels", labels, batch_shape, query_count).astype(jnp.int32)
    positions = _broadcast_argument("positions", positions, batch_shape, candidate_count, 2).astype(jnp.int32)
    candidate_mask = _broadcast_mask("candidate_mask", candidate_mask, batch_shape, candidate_count)
    query_mask = _broadcast_mask("query_mask", query_mask, batch_shape, query_count) & candidate_mask.any(
        -1, keepdims=True
    )
    if spans is not None:
        spans = _broadcast_argument("spans", spans, batch_shape, candidate_count, 2).astype(jnp.int32)

    clipped_labels = jnp.clip(labels, 0, candidate_count - 1)
    is_active = query_mask & jnp.take_along_axis(candidate_mask, clipped_labels, axis=-1)
    pair_mask = is_active[..., None] & candidate_mask[..., None, :]
    is_label = clipped_labels[..., None] == jax.lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1)

    distance = _compute_label_distances(clipped_labels, positions, spans)
    decayed_log_weights = jnp.maximum(
        jnp.log(alpha) - math.log(2) * distance.astype(logits.dtype), jnp.log(floor)
    )
    log_weights = jnp.where(distance == OFF_GRID, 0, decayed_log_weights)
    log_weights = jnp.where(pair_mask & (distance != 0), log_weights, -jnp.inf)
    if rescale:
        log_weights = _normalize_log_weights(jnp.where(is_label, -jnp.inf, log_weights))

    # Subtract the true logit first, so that the log-weights are not lost to rounding at logits near 1e4.
    margins = logits - jnp.take_along_axis(logits, clipped_labels[..., None], axis=-1)
    margins = jnp.where(pair_mask, margins, 0)
    if standardise:
        margins /= _compute_sample_std(margins, pair_mask)
    # Every row includes the true term exp(0), so a masked row has sum 1 and loss 0.
    loss = jax.nn.logsumexp(jnp.where(is_label, 0, margins + log_weights), axis=-1)
    return jnp.where(query_mask & (labels != clipped_labels), jnp.nan, loss)


def empty_cell_loss(
    logits: Float[ArrayLike, "... cell"],
    is_empty: Bool[ArrayLike, "... cell"],
    mask: Bool[ArrayLike, "... cell"] | None = None,
) -> Float[Array, "... cell"]:
    """Computes the binary cross-entropy of predicting that a cell contains no text box.

    Args:
        logits: `[..., cell]`, the logit that each cell is empty. Masked entries may have any value.
        is_empty: `[..., cell]`, the labels.
        mask: `[..., cell]`, false for padding and for tags that do not start a cell.

    Returns:
        `[..., cell]` losses, zero where masked.

    Reference:
        Khang and Hong, TFLOP.
    """
    logits = _promote_to_float32(logits)
    *batch_shape, cell_count = logits.shape
    mask = _broadcast_mask("mask", mask, batch_shape, cell_count)
    logits = jnp.where(mask, logits, 0)
    signed_logits = jnp.where(_broadcast_mask("is_empty", is_empty, batch_shape, cell_count), -logits, logits)
    return jnp.where(mask, jax.nn.softplus(signed_logits), 0)


def span_contrastive_loss(
    embeddings: Float[ArrayLike, "... box feature"],
    starts: Int[ArrayLike, "... box"],
    spans: Int[ArrayLike, "... box"],
    mask: Bool[ArrayLike, "... box"] | None = None,
    temperature: ArrayLike = 0.1,
) -> Float[Array, "... box"]:
    """Computes a contrastive loss whose positives are boxes with overlapping rows (or columns).

    For a box a, with p(b) the softmax over all other boxes of cosine(a, b) / temperature::

        c(b) = overlap(a, b)**2 / (span(a) * span(b))
        loss = -sum_b c(b) log p(b) / sum_b c(b)

    Args:
        embeddings: `[..., box, feature]`, unnormalized. Masked entries may have any value.
        starts: `[..., box]`, the first row of each box's cell. A box with a negative start is in no cell: it
            is a negative for the other boxes, and its loss is zero.
        spans: `[..., box]`, the row span of each box's cell.
        mask: `[..., box]`, false for padding boxes.
        temperature: the divisor of the cosines.

    Returns:
        `[..., box]` losses, zero for a box that is masked or shares no row with another box.

    Reference:
        Khang and Hong, TFLOP.
    """
    embeddings = _promote_to_float32(embeddings)
    *batch_shape, box_count, _ = embeddings.shape
    mask = _broadcast_mask("mask", mask, batch_shape, box_count)
    starts = _broadcast_argument("starts", starts, batch_shape, box_count).astype(embeddings.dtype)
    spans = jnp.maximum(_broadcast_argument("spans", spans, batch_shape, box_count), 1).astype(
        embeddings.dtype
    )
    pair_mask = (
        mask[..., None]
        & mask[..., None, :]
        & _broadcast_argument("mask", ~jnp.eye(box_count, dtype=bool), batch_shape, box_count, box_count)
    )

    ends = jnp.where(starts < 0, starts, starts + spans)
    min_ends = jnp.minimum(ends[..., None], ends[..., None, :])
    overlap = jnp.maximum(min_ends - jnp.maximum(starts[..., None], starts[..., None, :]), 0)
    weights = jnp.where(pair_mask, overlap**2 / (spans[..., None] * spans[..., None, :]), 0)

    embeddings = jnp.where(mask[..., None], embeddings, 0)
    normalized = embeddings / _compute_safe_sqrt(jnp.sum(embeddings**2, axis=-1, keepdims=True))
    cosines = jnp.einsum("...af,...bf->...ab", normalized, normalized)
    log_probs = jax.nn.log_softmax(
        jnp.where(pair_mask, cosines / temperature, jnp.finfo(normalized.dtype).min / 2)
    )
    weight_sum = weights.sum(-1)
    return jnp.sum(weights * -log_probs, axis=-1) / jnp.where(weight_sum > 0, weight_sum, 1)


def _compute_label_distances(
    labels: Int[Array, "... query"],
    positions: Int[Array, "... candidate 2"],
    spans: Int[Array, "... candidate 2"] | None,
) -> Int[Array, "... query candidate"]:
    def gather_at_labels(values: Array) -> Array:
        return jnp.take_along_axis(values, labels[..., None], axis=-2)[..., None, :]

    span_arguments = () if spans is None else (gather_at_labels(spans), spans[..., None, :, :])
    return compute_grid_distance(gather_at_labels(positions), positions[..., None, :, :], *span_arguments)


def _normalize_log_weights(log_weights: Array) -> Array:
    total = jnp.exp(log_weights).sum(-1, keepdims=True)
    return log_weights - jnp.log(jnp.where(total > 0, total, 1))


def _compute_sample_std(values: Array, mask: Array) -> Array:
    """Returns the last axis's sample standard deviation, or 1 if it is 0. Masked `values` must be 0."""
    count = mask.sum(-1, keepdims=True, dtype=values.dtype)
    centered = jnp.where(mask, values - values.sum(-1, keepdims=True) / jnp.maximum(count, 1), 0)
    return _compute_safe_sqrt(jnp.sum(centered**2, axis=-1, keepdims=True) / jnp.maximum(count - 1, 1))


def _compute_safe_sqrt(squares: Array) -> Array:
    """Returns the square root, or 1 near zero, so that dividing by it has a finite gradient."""
    return jnp.sqrt(jnp.where(squares > 1e-24, squares, 1))


def _promote_to_float32(values: ArrayLike) -> Array:
    values = jnp.asarray(values)
    return values.astype(jnp.float64 if values.dtype == jnp.float64 else jnp.float32)


def _broadcast_argument(name: str, values: ArrayLike, batch_shape: list[int], *trailing_shape: int) -> Array:
    """Broadcasts `values` over the leading axes. Its trailing axes must match exactly."""
    values, shape = jnp.asarray(values), (*batch_shape, *trailing_shape)
    sizes = zip(reversed(values.shape), reversed(shape), strict=False)
    is_broadcastable = values.ndim <= len(shape) and all(
        actual in (1, expected) for actual, expected in sizes
    )
    if not is_broadcastable or values.shape[-len(trailing_shape) :] != trailing_shape:
        raise ValueError(f"{name} has shape {values.shape}, expected {shape}")
    return jnp.broadcast_to(values, shape)


def _broadcast_mask(name: str, mask: ArrayLike | None, batch_shape: list[int], size: int) -> Array:
    return _broadcast_argument(
        name, jnp.ones(size, bool) if mask is None else mask, batch_shape, size
    ).astype(bool)
