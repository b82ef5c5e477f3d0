"""CTC prefix scoring: the distribution of the next character after a prefix, and its expected frame.

These are the prefix scores of Watanabe et al. (2017). They are stored as probabilities and renormalized after
each character, so that scoring the alphabet is one matmul and no step computes an exponential.
"""

import math
from itertools import count
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from core_jax.backend.policy import get_policy
from lm import END

BLANK = END
_MIN_PROB = 1e-8  # added to each frame's probabilities, so that no character is impossible
_EPSILON = 1e-30
_ACCELERATOR_RADIX = 32  # each pass of the scan is one kernel: one pass for a word, two for a line


class Emissions(NamedTuple):
    """The CTC head's output for a window of each image's frames."""

    probs: Float[Array, "batch frame vocab"]  # arbitrary in padding frames
    frame_counts: Int[Array, " batch"]  # from the start of the window to the end of the image
    tail_probs: Float[Array, " batch"]  # that all frames after the window are blank

    @property
    def is_valid(self) -> Bool[Array, "batch 1 frame"]:
        return jnp.arange(self.probs.shape[1])[None, None] < self.frame_counts[:, None, None]

    @property
    def blank_probs(self) -> Float[Array, "batch 1 frame"]:
        return jnp.where(self.is_valid, self.probs[:, None, :, BLANK], 1)

    def take_probs(self, tokens: Int[Array, "batch beam"]) -> Float[Array, "batch beam frame"]:
        """Returns the probability of each character of `tokens` in each frame."""
        probs = jnp.take_along_axis(self.probs, tokens[:, None], axis=2, mode="promise_in_bounds")
        return jnp.where(self.is_valid, probs.mT, 0)


class PrefixState(NamedTuple):
    """The probability that the frames before each boundary emit the prefix, by the last frame's label."""

    on_character: Float[Array, "batch beam boundary"]
    on_blank: Float[Array, "batch beam boundary"]
    last_tokens: Int[Array, "batch beam"]


def compute_probs(logits: Float[Array, "*shape vocab"]) -> Float[Array, "*shape vocab"]:
    """Converts the CTC logits to per-frame probabilities."""
    return jax.nn.softmax(logits) + _MIN_PROB


def compute_emissions(
    logits: Float[Array, "batch frame vocab"], frame_counts: Int[Array, " batch"]
) -> Emissions:
    """Returns the emissions of entire images."""
    return Emissions(compute_probs(logits), frame_counts, jnp.ones(len(logits)))


def create_empty_prefix(emissions: Emissions, beam_size: int) -> PrefixState:
    blank_probs = jnp.pad(emissions.blank_probs, ((0, 0), (0, 0), (1, 0)), constant_values=1)
    on_blank = jnp.repeat(jnp.cumprod(blank_probs, axis=2), beam_size, axis=1)
    return PrefixState(jnp.zeros_like(on_blank), on_blank, jnp.full(on_blank.shape[:2], BLANK))


def shift_prefix(prefix: PrefixState, distances: Int[Array, " batch"]) -> PrefixState:
    """Moves the window forward. The result is valid only for `extend_prefix`: the new frames are 0."""
    indices = (jnp.arange(prefix.on_blank.shape[2])[None] + distances[:, None])[:, None]
    on_character, on_blank = (
        jnp.take_along_axis(probs, indices, axis=2, fill_value=0, wrap_negative_indices=False)
        for probs in prefix[:2]
    )
    return PrefixState(on_character, on_blank, prefix.last_tokens)


def extend_prefix(
    emissions: Emissions,
    prefix: PrefixState,
    tokens: Int[Array, "batch beam"],
    scored_probs: Float[Array, "batch beam 1"] | float = 0.0,
) -> PrefixState:
    """Returns the state after appending `tokens` to `prefix`.

    `scored_probs` are the tokens' probabilities before `shift_prefix`. Normalizing by them makes a hypothesis
    lose the alignments that have left the window.
    """
    token_probs = emissions.take_probs(tokens)
    # A repeated character requires a blank in between.
    entry_probs = prefix.on_blank + jnp.where(
        (tokens == prefix.last_tokens)[..., None], 0, prefix.on_character
    )
    start_probs = entry_probs[..., :-1] * token_probs
    total_probs = jnp.maximum(start_probs.sum(axis=-1, keepdims=True), scored_probs)
    on_character = _solve_recurrence(token_probs, start_probs) / (total_probs + _EPSILON)
    blank_probs = jnp.broadcast_to(emissions.blank_probs, token_probs.shape)
    return PrefixState(
        on_character, _solve_recurrence(blank_probs, on_character[..., :-1] * blank_probs), tokens
    )


def compute_next_log_probs(emissions: Emissions, prefix: PrefixState) -> Float[Array, "batch beam vocab"]:
    """Returns the distribution of the next token, where `END` is the end of the text.

    It sums to less than 1 by the probability of the alignments outside the window.
    """
    prefix_probs = prefix.on_character + prefix.on_blank
    probs = jnp.where(emissions.is_valid, prefix_probs[..., :-1], 0) @ emissions.probs
    repeat_probs = jnp.sum(
        prefix.on_blank[..., :-1] * emissions.take_probs(prefix.last_tokens), axis=-1, keepdims=True
    )
    tokens = jnp.arange(probs.shape[-1])[None, None]
    probs = jnp.where(tokens == prefix.last_tokens[..., None], repeat_probs, probs)
    probs = jnp.where(tokens == END, prefix_probs[..., -1:] * emissions.tail_probs[:, None, None], probs)
    # A prefix that no alignment emits ends.
    return jnp.log(probs + jnp.where(tokens == END, _EPSILON / _MIN_PROB, _EPSILON))


def compute_expected_frame(emissions: Emissions, prefix: PrefixState) -> Float[Array, "batch beam"]:
    """Returns the expected first frame of the next token. `END` is located after the last frame."""
    # The sum over the characters, whose lower bound is lost to rounding if the blank is near 1.
    character_probs = jnp.maximum(1 - emissions.blank_probs, _MIN_PROB) * emissions.is_valid
    other_probs = jnp.maximum(character_probs - emissions.take_probs(prefix.last_tokens), 0)
    start_probs = prefix.on_blank[..., :-1] * character_probs + prefix.on_character[..., :-1] * other_probs
    end_probs = (prefix.on_blank[..., -1] + prefix.on_character[..., -1]) * emissions.tail_probs[:, None]
    end_probs += _EPSILON
    frames = jnp.arange(start_probs.shape[-1])[None, None]
    weighted_sum = jnp.sum(start_probs * frames, axis=-1) + end_probs * emissions.frame_counts[:, None]
    return weighted_sum / (start_probs.sum(axis=-1) + end_probs)


def _solve_recurrence(factors: Array, terms: Array) -> Float[Array, "batch beam boundary"]:
    """Solves x[t + 1] = factors[t] * x[t] + terms[t] from x[0] = 0, with a parallel scan over the frames.

    Each pass multiplies the number of frames that an element covers by the radix. Radix 2 takes the least
    arithmetic, and a larger one fewer passes.
    """
    frame_count, is_cpu = terms.shape[-1], get_policy().is_cpu
    pass_count = max(1, math.ceil(math.log2(frame_count) / math.log2(2 if is_cpu else _ACCELERATOR_RADIX)))
    radix = next(radix for radix in count(2) if radix**pass_count >= frame_count)

    def shift_frames(x: Array, distance: int) -> Array:
        return jax.lax.pad(x, jnp.zeros((), x.dtype), ((0, 0, 0), (0, 0, 0), (distance, -distance, 0)))

    for span in (radix**power for power in range(pass_count)):
        sums, products = terms, factors
        for distance in range(span, min(frame_count, radix * span), span):
            sums, products = (
                sums + products * shift_frames(terms, distance),
                products * shift_frames(factors, distance),
            )
        terms, factors = sums, products
    return jnp.pad(terms, ((0, 0), (0, 0), (1, 0)))
