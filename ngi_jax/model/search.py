"""Greedy and beam search over the combined scores of WAN's decoder, its CTC head and the n-gram."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from core_jax.nn.decoding import NEG_INF, DecodedSequences, RowGroups, decode
from core_jax.nn.incremental import KVCache
from lm import END
from ngi_jax.model import ctc
from ngi_jax.model.frames import FrameWindow, ImageFrames, Window
from ngi_jax.model.incremental import IncrementalWan
from ngi_jax.model.lm_interpolation import LanguageModels, LmInterpolator, LmOutputs, LmState
from ngi_jax.model.wan import EncodedImages, Wan

_MAX_LIST_BEAM = 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SearchConfig:
    """Search settings. The float fields are traced, so changing them does not trigger a recompilation.

    Attributes:
        beam: the beam size; 1 is greedy search.
        ctc_weight: the weight of CTC in a token's score. The decoder's weight is `1 - ctc_weight`.
        lm_weight: the shallow fusion weight of the n-gram, in addition to injection.
        character_bonus: the insertion bonus per character. A positive value favors longer texts.
        rescore: whether to apply the n-gram score and the insertion bonus after the search, not during it.
        list_weight: scales a word's score under the user LM.
        list_odds: is added to the prior log-odds that a word comes from the user LM.
    """

    beam: int = field(default=4, metadata={"static": True})
    ctc_weight: float = 0.3
    lm_weight: float = 0.0
    character_bonus: float = 0.0
    rescore: bool = field(default=False, metadata={"static": True})
    list_weight: float = 1.0
    list_odds: float = 1.0

    @property
    def list_beam_factor(self) -> int:
        """The factor by which a user LM widens the beam.

        An entry's advantage appears only after several characters, and a narrow beam has pruned it by then.
        """
        if self.beam == 1 or self.rescore:
            return 1
        return max(factor for factor in (1, 2, 4) if factor == 1 or factor * self.beam <= _MAX_LIST_BEAM)


class _CtcState(NamedTuple):
    prefix: ctc.PrefixState
    # The other fields are None unless the window slides.
    window_starts: Int[Array, "batch beam"] | None = None  # equal for all beams
    expected_frames: Float[Array, "batch beam"] | None = None  # of the next token, within the window
    next_log_probs: Float[Array, "batch beam vocab"] | None = None


class _BeamState(NamedTuple):
    cache: KVCache
    lm_state: LmState
    ctc_state: _CtcState | None


def run_search(
    model: Wan,
    config: SearchConfig,
    lms: LanguageModels,
    frames: ImageFrames,
    window: Window,
    return_all_beams: bool = False,
    rows_per_list_image: int = 1,
) -> DecodedSequences:
    """Decodes a batch of encoded images.

    Args:
        model: the network.
        config: the beam size and score weights.
        lms: the n-grams, and each image's choice of them.
        frames: the encoder's output.
        window: the frames that a step reads. It may slide only if the network has a CTC head.
        return_all_beams: whether to return every hypothesis instead of the best one.
        rows_per_list_image: above 1, a batch that has a user LM must repeat each image in this many rows.
            They are searched as one wider beam, whose result is in the first of them.

    Returns:
        Tokens and their log-probabilities, [batch, time] or [batch, beam, time], with scores and margins.
    """
    interpolator, shape = LmInterpolator(lms, config), (len(frames.counts), config.beam)
    first_window = frames.take_window(jnp.zeros(shape[0], jnp.int32), window.size)
    decoder = IncrementalWan(model, first_window.encoded)

    row_groups = RowGroups(rows_per_list_image, jnp.any(lms.indices >= 0))

    def step(beams: _BeamState, previous_tokens: Array, position: Array) -> tuple[Array, _BeamState]:
        cache, lm_state, ctc_state = beams
        lm_state, lm_outputs = interpolator.step(lm_state, previous_tokens, position)
        encoded, expected_frames, ctc_log_probs = first_window.encoded, None, None
        if ctc_state is not None:
            ctc_state, encoded, expected_frames, ctc_log_probs = _step_ctc(
                frames, window, first_window, row_groups, ctc_state, previous_tokens, position
            )
        scores, cache = decoder.step(
            encoded, previous_tokens, lm_outputs.log_probs, expected_frames, cache, position
        )
        if config.beam > 1:  # greedy search compares no hypotheses, so it needs no normalization
            scores = jax.nn.log_softmax(scores)
        if ctc_log_probs is not None:
            scores += config.ctc_weight * (ctc_log_probs - scores)
        if not config.rescore:
            scores += _compute_lm_scores(config, lm_outputs)

        # An image yields at most one character per frame.
        is_at_limit = (position >= frames.counts)[:, None, None]
        is_forbidden = is_at_limit & (jnp.arange(scores.shape[-1]) != END)[None, None]
        return jnp.where(is_forbidden, NEG_INF, scores), _BeamState(cache, lm_state, ctc_state)

    def compute_sequence_lm_scores(tokens: Int[Array, "batch beam time"]) -> Float[Array, "batch beam"]:
        def score_token(position: Array, carry: tuple[LmState, Array]) -> tuple[LmState, Array]:
            previous_tokens, token = tokens[..., position - 1], tokens[..., position, None]
            lm_state, lm_outputs = interpolator.step(carry[0], previous_tokens, position)
            scores = jnp.take_along_axis(_compute_lm_scores(config, lm_outputs), token, axis=2)[..., 0]
            return lm_state, carry[1] + jnp.where((position == 0) | (previous_tokens != END), scores, 0)

        step_count = jnp.count_nonzero(tokens != END, axis=2).max() + 1
        initial_carry = interpolator.create_state(config.beam), jnp.zeros(shape)
        return jax.lax.fori_loop(0, step_count, score_token, initial_carry)[1]

    ctc_state = None
    if (emissions := first_window.emissions) is not None:
        ctc_state = _CtcState(ctc.create_empty_prefix(emissions, config.beam))
        if window.is_sliding:
            next_log_probs = jnp.zeros((*shape, emissions.probs.shape[2]))
            ctc_state = _CtcState(ctc_state.prefix, jnp.zeros(shape, int), jnp.zeros(shape), next_log_probs)
    return decode(
        step,
        _BeamState(decoder.create_cache(config.beam), interpolator.create_state(config.beam), ctc_state),
        jnp.full(shape, END, jnp.int32),
        end_token=END,
        max_length=window.max_frame_count + 1,
        rescore=compute_sequence_lm_scores if config.rescore else None,
        return_all_beams=return_all_beams,
        row_groups=row_groups,
    )


def _step_ctc(
    frames: ImageFrames,
    window: Window,
    first_window: FrameWindow,
    row_groups: RowGroups,
    state: _CtcState,
    previous_tokens: Int[Array, "batch beam"],
    position: Array,
) -> tuple[_CtcState, EncodedImages, Float[Array, "batch beam"], Float[Array, "batch beam vocab"]]:
    """Moves the window with the best hypothesis, and consumes `previous_tokens`.

    Returns:
        The new state, the window's keys and values, and the next token's expected frame and distribution.
    """
    prefix, starts, previous_frames, previous_log_probs = state
    (encoded, emissions), shifted_prefix, scored_probs = first_window, prefix, jnp.zeros(())
    if starts is not None and previous_frames is not None and previous_log_probs is not None:
        distances = row_groups.take_first(previous_frames[:, 0]).astype(int) - window.lookbehind
        distances = jnp.minimum(distances, frames.counts - window.size - starts[:, 0])
        distances = distances.clip(0, window.size - window.lookbehind)
        starts += distances[:, None]
        encoded, emissions = frames.take_window(starts[:, 0], window.size)
        shifted_prefix = ctc.shift_prefix(prefix, distances)
        scored_probs = jnp.exp(
            jnp.take_along_axis(previous_log_probs, previous_tokens[..., None], 2, mode="promise_in_bounds")
        )
    assert emissions is not None
    extended = ctc.extend_prefix(emissions, shifted_prefix, previous_tokens, scored_probs)
    prefix = jax.tree.map(lambda new, old: jnp.where(position > 0, new, old), extended, prefix)
    # The value is unchanged, but XLA can now reuse the gather of `extend_prefix`.
    prefix = prefix._replace(last_tokens=previous_tokens)
    outputs = ctc.compute_expected_frame(emissions, prefix), ctc.compute_next_log_probs(emissions, prefix)
    return _CtcState(prefix) if starts is None else _CtcState(prefix, starts, *outputs), encoded, *outputs


def _compute_lm_scores(config: SearchConfig, lm_outputs: LmOutputs) -> Float[Array, "batch beam vocab"]:
    is_character = (jnp.arange(lm_outputs.scores.shape[-1]) != END)[None, None]
    return lm_outputs.scores + config.character_bonus * is_character
