"""Teacher forcing and the training loss on packed rows, with the paper's token corruption and noise."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float, Int

from lm import END, NgramTable
from ngi_jax.model import injection
from ngi_jax.model.alignment import align_labels
from ngi_jax.model.distillation import compute_distillation_loss
from ngi_jax.model.segments import (
    NO_SEGMENT,
    Segments,
    compute_positions,
    compute_token_ids,
    shift_right,
    take_by_id,
)
from ngi_jax.model.wan import Wan


@dataclass(frozen=True)
class LossConfig:
    teacher_errors: float = 0.1  # the fraction of the decoder's input characters replaced at random
    ngram_noise: float = 0.02  # the standard deviation of the Gaussian noise on the injected vector
    ctc_weight: float = 0.5
    label_smoothing: float = 0.05
    dropout: bool = True  # False suits a run of a few epochs, which cannot overfit


def run_teacher_forcing(
    model: Wan,
    table: NgramTable,
    images: Float[Array, "batch height width"],
    segments: Segments,
    labels: Int[Array, "batch token"],
    input_tokens: Int[Array, "batch token"],
    lm_states: Int[Array, "batch segment"],
    noise: Array | float = 0.0,
    key: Array | None = None,
    teacher_logits: Float[Array, "batch frame vocab"] | None = None,
) -> tuple[Float[Array, "batch token vocab"], Float[Array, ""] | None]:
    """Runs the network on packed rows.

    Args:
        model: the network.
        table: the concatenated n-grams.
        images: 0 outside `segments`.
        segments: the columns of each image.
        labels: each image's text followed by `END`, concatenated.
        input_tokens: the decoder's possibly corrupted copy of `labels`, with `END` at the same positions.
        lm_states: the start state in `table` for each image.
        noise: added to the injected vector.
        key: for dropout. None disables dropout.
        teacher_logits: another model's CTC logits. The CTC loss is then averaged with the distillation loss.

    Returns:
        The decoder's logits for each of `labels`, and the sum of the CTC losses if there is a CTC head.
    """
    encoder_key, decoder_key = (None, None) if key is None else jax.random.split(key)
    cross_attention_kv, frames, ctc_logits = model.encode_packed(images, segments, encoder_key)
    token_ids = compute_token_ids(labels, segments)
    positions = compute_positions(token_ids)
    ctc_loss, expected_frames = None, None
    if ctc_logits is not None:
        ctc_loss, expected_frames = align_labels(ctc_logits, frames, labels, token_ids)
        if teacher_logits is not None:
            ctc_loss = (ctc_loss + compute_distillation_loss(ctc_logits, teacher_logits, frames)) / 2

    # The n-gram also consumes the corrupted text, or it would leak the characters that were replaced.
    states = injection.compute_states(table, take_by_id(lm_states, token_ids), input_tokens, positions)
    ngram_log_probs = injection.get_log_probs(table, states)
    x = model.embed(shift_right(input_tokens, 1, END), positions, ngram_log_probs, noise)
    is_visible = token_ids[..., None] == frames.compute_ids(cross_attention_kv[0][0].shape[1])[:, None]
    bias = model.compute_cross_attention_bias(is_visible, expected_frames)
    hidden_states = model.decoder(x, cross_attention_kv, bias, decoder_key, token_ids)
    return model.compute_logits(hidden_states, ngram_log_probs), ctc_loss


def corrupt_tokens(
    labels: Int[Array, "batch token"], corruption_rate: float, vocab_size: int, key: Array
) -> Array:
    """Replaces a fraction `corruption_rate` of the characters by random ones."""
    corruption_draws, character_draws = jax.random.uniform(key, (2, *labels.shape))
    characters = END + 1 + (character_draws * (vocab_size - 1)).astype(jnp.int32)
    return jnp.where((corruption_draws < corruption_rate) & (labels != END), characters, labels)


def compute_training_loss(
    model: Wan,
    config: LossConfig,
    table: NgramTable,
    images: Float[Array, "batch height width"],
    segments: Segments,
    labels: Int[Array, "batch token"],
    lm_states: Int[Array, "batch segment"],
    key: Array,
    teacher_logits: Float[Array, "batch frame vocab"] | None = None,
) -> tuple[Array, dict[str, Array]]:
    """Computes the weighted mean of the decoder's cross-entropy and the CTC loss.

    Args:
        model: the network.
        config: the loss weights and regularizers.
        table: the concatenated n-grams.
        images: 0 outside `segments`.
        segments: the columns of each image.
        labels: each image's text followed by `END`, concatenated.
        lm_states: the start state in `table` for each image.
        key: for dropout, token corruption and n-gram noise.
        teacher_logits: as for `run_teacher_forcing`.

    Returns:
        The loss in nats per token, and its terms `decoder_loss` and `ctc_loss` if there is a CTC head.
    """
    dropout_key, corruption_key, noise_key = jax.random.split(key, 3)
    vocab_size = table.log_probs.shape[1]
    input_tokens = corrupt_tokens(labels, config.teacher_errors, vocab_size, corruption_key)
    noise = config.ngram_noise * jax.random.normal(noise_key, (*labels.shape, vocab_size))
    logits, ctc_loss = run_teacher_forcing(
        model,
        table,
        images,
        segments,
        labels,
        input_tokens,
        lm_states,
        noise,
        dropout_key if config.dropout else None,
        teacher_logits,
    )

    is_token = compute_token_ids(labels, segments) != NO_SEGMENT
    token_count = jnp.maximum(is_token.sum(), 1)
    targets = optax.smooth_labels(jax.nn.one_hot(labels, vocab_size), config.label_smoothing)
    decoder_loss = jnp.sum(optax.softmax_cross_entropy(logits, targets), where=is_token) / token_count
    if ctc_loss is None:
        return decoder_loss, {}
    terms = {"decoder_loss": decoder_loss, "ctc_loss": ctc_loss / token_count}
    return decoder_loss + config.ctc_weight * (terms["ctc_loss"] - decoder_loss), terms
