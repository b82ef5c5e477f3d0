"""CTC in training: the loss, its gradient and each token's expected frame, in one pass over the lattice.

A row may hold several texts. Token u has the states 2u (the blank before it) and 2u + 1 (itself, unless it
is `END`). A state changes only in the frames of its own segment, so all of a row's texts share one scan.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from core_jax.backend.policy import get_policy
from lm import END
from ngi_jax.model.banded_scan import LOG_ZERO, scan_bands
from ngi_jax.model.segments import NO_SEGMENT, Segments, shift_right, take_by_id

_BLANK = END
_MAX_ITERATIONS = 32  # of the loop on an accelerator, for rows of up to 512 frames
_MAX_LEVEL_COUNT = 4
_MIN_PROB, _EPSILON = 1e-8, 1e-30  # as in decoding


class Alignment(NamedTuple):
    """The result of `align_labels`.

    Attributes:
        loss: the sum of all texts' CTC losses. A text with too few frames adds 0. Differentiable once.
        expected_frames: the expected first frame of each token in its row, given the preceding tokens, like
            `ctc.compute_expected_frame` in decoding. It has no gradient.
    """

    loss: Float[Array, ""]
    expected_frames: Float[Array, "batch token"]


class _Lattice(NamedTuple):
    emissions: Float[Array, "frame batch state"]
    is_active: Bool[Array, "frame batch state"]
    labels: Int[Array, "batch state"]
    segment_ids: Int[Array, "batch state"]


def align_labels(
    logits: Float[Array, "batch frame vocab"],
    frames: Segments,
    labels: Int[Array, "batch token"],
    token_ids: Int[Array, "batch token"],
) -> Alignment:
    """Runs the forward-backward algorithm.

    Args:
        logits: the output of the CTC head.
        frames: the frames of each text.
        labels: each text followed by `END`, concatenated.
        token_ids: the segment of each of `labels`.

    Returns:
        The CTC loss and the expected frames.
    """
    differentiable_log_probs = jax.nn.log_softmax(logits)
    log_probs = jax.lax.stop_gradient(differentiable_log_probs)
    lattice = _build_lattice(log_probs, frames, labels, token_ids)
    alphas, final_alphas, betas = _run_forward_backward(lattice)

    next_alphas = jnp.concatenate([alphas[1:], final_alphas[None]])
    scores = jnp.where(lattice.is_active, next_alphas + betas - lattice.emissions, LOG_ZERO)
    occupancy = jnp.where(scores > LOG_ZERO / 2, jax.nn.softmax(scores), 0)
    counts = jnp.einsum("tbs,bsv->btv", occupancy, jax.nn.one_hot(lattice.labels, logits.shape[2]))

    totals = jnp.logaddexp(*_split_states(final_alphas))
    loss = -jnp.sum(totals, where=(labels == END) & (token_ids != NO_SEGMENT) & (totals > LOG_ZERO / 2))
    loss -= jnp.sum(counts * (differentiable_log_probs - log_probs))  # 0, with the gradient of the loss

    end_frames = take_by_id(frames.starts + frames.widths, token_ids)
    return Alignment(loss, _compute_expected_frames(log_probs, lattice, alphas, totals, end_frames))


def _build_lattice(log_probs: Array, frames: Segments, labels: Array, token_ids: Array) -> _Lattice:
    def interleave(blanks: Array, tokens: Array) -> Array:
        return jnp.stack([blanks, tokens], axis=2).reshape(len(labels), -1)

    state_labels = interleave(jnp.full_like(labels, _BLANK), labels)
    state_ids = interleave(token_ids, jnp.where(labels == END, NO_SEGMENT, token_ids))
    frame_ids = frames.compute_ids(log_probs.shape[1]).T[..., None]
    emissions = jnp.take_along_axis(log_probs, state_labels[:, None], axis=2, mode="clip").swapaxes(0, 1)
    is_active = (frame_ids == state_ids[None]) & (frame_ids != NO_SEGMENT)
    return _Lattice(emissions, is_active, state_labels, state_ids)


def _run_forward_backward(lattice: _Lattice) -> tuple[Array, Array, Array]:
    """Returns the forward variables before each frame and after the last, and the backward variables.

    The backward pass is the forward pass of the reversed lattice, so one loop runs both.
    """

    def append_reversed(x: Array) -> Array:
        # Interleaved rows keep the batch axis sharded as it is.
        pair = jnp.stack([x, jnp.flip(x, (0, 2) if x.ndim == 3 else 1)], axis=-2)
        return pair.reshape(*x.shape[:-2], -1, x.shape[-1])

    alphas, final_alphas = _run_forward(_Lattice(*map(append_reversed, lattice)))
    alphas, final_alphas = (x.reshape(*x.shape[:-2], -1, 2, x.shape[-1]) for x in (alphas, final_alphas))
    reversed_betas = jnp.concatenate([alphas[1:, :, 1], final_alphas[None, :, 1]])
    return alphas[:, :, 0], final_alphas[:, 0], jnp.flip(reversed_betas, (0, 2))


def _run_forward(lattice: _Lattice) -> tuple[Array, Array]:
    emissions, is_active, labels, ids = lattice
    frame_count = len(emissions)
    level_count = 0
    if not get_policy().is_cpu and frame_count > _MAX_ITERATIONS:
        level_count = min(math.ceil(math.log2(frame_count / _MAX_ITERATIONS)), _MAX_LEVEL_COUNT)
    padding = (0, -frame_count % 2**level_count), (0, 0), (0, 0)
    emissions, is_active = (jnp.pad(x, padding)[:, :, None] for x in (emissions, is_active))

    can_advance = ids == shift_right(ids, 1, NO_SEGMENT)
    can_skip = (ids == shift_right(ids, 2, NO_SEGMENT)) & (labels != shift_right(labels, 2, _BLANK))
    is_allowed = jnp.stack([jnp.ones_like(can_skip), can_advance, can_skip], axis=1)[None]
    identity = jnp.where(jnp.arange(3) == 0, 0, LOG_ZERO)[None, None, :, None]
    bands = jnp.where(is_active, jnp.where(is_allowed, emissions, LOG_ZERO), identity)
    initial = jnp.where((ids != NO_SEGMENT) & ~can_advance, 0, LOG_ZERO).astype(jnp.float32)
    alphas, final_alphas = scan_bands(bands, initial, level_count)
    return alphas[:frame_count], final_alphas


def _split_states(x: Float[Array, "*batch state"]) -> tuple[Array, Array]:
    """Returns, for each token, the values at the blank before it and at the previous token."""
    return x[..., 0::2], shift_right(x[..., 1::2], 1, LOG_ZERO)


def _compute_expected_frames(
    log_probs: Array, lattice: _Lattice, alphas: Array, totals: Array, end_frames: Array
) -> Float[Array, "batch token"]:
    """Returns the expected first frame of each token.

    `totals` is the log-probability that the text ends before each token. That event is at `end_frames`.
    """
    is_active = lattice.is_active[..., 0::2]
    on_blank, on_token = (jnp.where(is_active, x, LOG_ZERO) for x in _split_states(alphas))
    max_log_probs = jnp.maximum(
        jnp.maximum(on_blank, on_token).max(axis=0), jnp.maximum(totals, LOG_ZERO / 2)
    )
    any_token = jnp.sum(jnp.exp(log_probs[..., _BLANK + 1 :]) + _MIN_PROB, axis=2).T[..., None]
    other_token = jnp.maximum(any_token - jnp.exp(_split_states(lattice.emissions)[1]), 0)
    start_probs = (
        jnp.exp(on_blank - max_log_probs[None]) * any_token
        + jnp.exp(on_token - max_log_probs[None]) * other_token
    )
    end_probs = jnp.exp(totals - max_log_probs) + _EPSILON
    indices = jnp.arange(len(start_probs))[:, None, None]
    weighted_sum = jnp.sum(start_probs * indices, axis=0) + end_probs * end_frames
    return weighted_sum / (start_probs.sum(axis=0) + end_probs)
