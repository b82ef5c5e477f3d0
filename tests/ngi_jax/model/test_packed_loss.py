"""Packed rows, under each backend policy, against one image at a time with Optax's CTC loss."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from core_jax.nn.params import get_abstract_model
from core_jax.nn.precision import cast_kernels
from core_jax.nn.transformer import TransformerConfig
from lm import END, NgramModel, NgramTable
from ngi_jax.language.loading import compile_inference_table
from ngi_jax.model import ctc, injection
from ngi_jax.model.distillation import compute_distillation_loss
from ngi_jax.model.encoder import compute_spacing
from ngi_jax.model.loss import LossConfig, compute_training_loss, corrupt_tokens, run_teacher_forcing
from ngi_jax.model.packing import DEFAULT_SPACING
from ngi_jax.model.segments import Segments
from ngi_jax.model.wan import Wan, WanConfig, build_model

ALPHABET = "abcde"
VOCAB_SIZE = len(ALPHABET) + 1
CONFIG = WanConfig(
    encoder=((8, 4, 4, 4, 2), (16, 2, 3, 2, 2), (16, 1, 5, 1, 1)),
    context=2,
    sequence_layers=1,
    decoder=TransformerConfig(layers=1, width=16, heads=2, feed_forward=16, window=4, dropout=0.0),
)
LOSS_CONFIG = LossConfig(teacher_errors=0.0, ngram_noise=0.0)
TABLE, LM_STATES = NgramTable.concatenate(
    [NgramModel.estimate([text], 3).compile(ALPHABET) for text in ("abcab", "eeded")]
)
SEGMENTS = Segments(np.array([[0, 56, 96], [0, 72, 0]]), np.array([[48, 29, 64], [61, 17, 0]]))
TEXTS = [[1, 2, 2, 3, 1, 4], [], [5, 5, 4]], [[3, 1, 2, 4, 5, 1, 2], [4]]
LABELS = np.array([([token for text in row for token in [*text, END]] + [END] * 16)[:16] for row in TEXTS])
STATES = LM_STATES[np.array([[0, 1, 1], [1, 0, 0]])]
IMAGES = np.random.default_rng(0).random((2, 8, 160), np.float32)
IMAGES *= np.asarray(SEGMENTS.compute_membership(160).any(axis=1))[:, None]


def create_params(config):
    rng = np.random.default_rng(1)
    return jax.tree.map(
        lambda x: (rng.normal(0, 0.2, x.shape) + (x.ndim == 1) * 0.3).astype(np.float32),
        get_abstract_model(Wan, config, VOCAB_SIZE)[1],
    )


def compute_reference_loss(model):
    def compute_row(image, width, labels, start):
        encoded, length = model.encode(image[None], width[None]), jnp.count_nonzero(labels)
        _, states = jax.lax.scan(
            lambda state, token: (injection.advance_states(TABLE, state, token), state), start, labels
        )
        ngram_log_probs, expected_frames, ctc_loss = injection.get_log_probs(TABLE, states[None]), None, None
        if encoded.ctc_logits is not None:
            emissions = ctc.compute_emissions(jax.lax.stop_gradient(encoded.ctc_logits), encoded.frame_counts)
            expected_frames = jax.lax.scan(
                lambda prefix, token: (
                    ctc.extend_prefix(emissions, prefix, token),
                    ctc.compute_expected_frame(emissions, prefix)[0],
                ),
                ctc.create_empty_prefix(emissions, 1),
                labels[:, None, None],
            )[1].T
            padding = jnp.arange(encoded.ctc_logits.shape[1])[None] >= encoded.frame_counts[:, None]
            ctc_loss = optax.ctc_loss(
                encoded.ctc_logits, padding * 1.0, labels[None], (labels[None] == END) * 1.0
            )
        x = model.embed(jnp.roll(labels, 1)[None], jnp.arange(8)[None], ngram_log_probs)
        bias = model.compute_decoding_bias(encoded, expected_frames)
        logits = model.compute_logits(model.decoder(x, encoded.cross_attention_kv, bias), ngram_log_probs)[0]
        targets = optax.smooth_labels(jax.nn.one_hot(labels, VOCAB_SIZE), LOSS_CONFIG.label_smoothing)
        total = optax.softmax_cross_entropy(logits, targets).sum(where=jnp.arange(8) <= length)
        return total if ctc_loss is None else (total + ctc_loss[0]) / 2

    rows = []
    for row, texts in enumerate(TEXTS):
        for text, start, width, state in zip(texts, *(x[row] for x in (*SEGMENTS, STATES)), strict=False):
            image = np.pad(IMAGES[row, :, start:][:, :width], ((0, 0), (0, 64 - width)))
            rows.append((image, width, np.pad(np.array(text, int), (0, 8 - len(text))), state))
    totals = jax.vmap(compute_row)(*map(np.stack, zip(*rows, strict=True)))
    return totals.sum() / sum(len(text) + 1 for row in TEXTS for text in row)


def compute_gradient(config, compute_loss, precision="float32"):
    def compute_objective(params):
        return compute_loss(build_model(config, VOCAB_SIZE, cast_kernels(params, precision)))

    value, grads = jax.jit(jax.value_and_grad(compute_objective))(create_params(config))
    return float(value), grads


def compute_packed_loss(model, labels=LABELS):
    return compute_training_loss(
        model, LOSS_CONFIG, TABLE, IMAGES, SEGMENTS, labels, STATES, jax.random.key(0)
    )[0]


@pytest.mark.parametrize(
    "config",
    [CONFIG, replace(CONFIG, ctc=False, injection="published", sequence_layers=0)],
    ids=["default", "published"],
)
def test_values_and_gradients_match_the_reference_implementation(config):
    with use_policy(ACCELERATOR):  # for the standard convolution
        expected_value, expected_grads = compute_gradient(config, compute_reference_loss)
    expected = ravel_pytree(expected_grads)[0]
    cases = (CPU, "float32", 1e-4), (ACCELERATOR, "float32", 1e-4), (ACCELERATOR, "bfloat16", 0.1)
    for policy, precision, tolerance in cases:
        with use_policy(policy):
            value, grads = compute_gradient(config, compute_packed_loss, precision)
        assert value == pytest.approx(expected_value, rel=tolerance / 10)
        assert np.linalg.norm(ravel_pytree(grads)[0] - expected) < tolerance * np.linalg.norm(expected)


def test_all_gradients_are_finite_and_nonzero_with_a_text_too_long_for_its_image():
    labels = np.stack([LABELS[0], [3, 1, END] + [4] * 12 + [END]])
    value, grads = compute_gradient(CONFIG, lambda model: compute_packed_loss(model, labels))
    assert 0 < value < 10
    assert all(np.isfinite(grad).all() and np.any(grad) for grad in jax.tree.leaves(jax.device_get(grads)))


def test_the_default_spacing_matches_the_default_encoder():
    assert compute_spacing(WanConfig().encoder) == compute_spacing(CONFIG.encoder) == DEFAULT_SPACING
    assert CONFIG.spacing == (8, 8)


def test_the_distillation_loss_is_zero_only_for_the_teachers_distribution_inside_the_images():
    logits = np.random.default_rng(0).normal(size=(2, 40, VOCAB_SIZE))
    frames, teacher_logits = SEGMENTS.downsample(4), logits + 1
    teacher_logits[0, 12:14] *= -1  # the gap after the first image
    assert compute_distillation_loss(logits, teacher_logits, frames) == pytest.approx(0, abs=1e-4)
    assert compute_distillation_loss(logits, -logits, frames) > 1


def test_corruption_replaces_characters_at_the_given_rate_and_keeps_end_tokens():
    labels = jnp.tile(jnp.array([[1, 2, 3, 4, END]]), (2000, 1))
    corrupted = corrupt_tokens(labels, 0.2, 100, jax.random.key(0))
    np.testing.assert_array_equal(corrupted == END, labels == END)
    assert float((corrupted != labels)[:, :4].mean()) == pytest.approx(0.2, abs=0.02)
    assert set(np.unique(corrupted)) == set(range(100))


def test_the_ngram_consumes_the_input_tokens():
    """Otherwise it would leak the original values of corrupted tokens to the decoder."""
    config = replace(CONFIG, ctc=False)
    model = build_model(config, VOCAB_SIZE, create_params(config))
    compute_logits = jax.jit(
        lambda labels: run_teacher_forcing(model, TABLE, IMAGES, SEGMENTS, labels, LABELS, STATES)[0]
    )
    np.testing.assert_array_equal(compute_logits(LABELS), compute_logits(np.minimum(LABELS, 1)))


@pytest.mark.parametrize("order", [2, 5, 8])
def test_parallel_ngram_states_equal_a_sequential_loop(order):
    alphabet, rng = " -ABEabeé", np.random.default_rng(order)
    texts = ["".join(rng.choice(list(alphabet), 12)) for _ in range(200)]
    table = compile_inference_table(NgramModel.estimate(texts, order), alphabet)
    tokens = rng.integers(1, len(alphabet) + 1, (50, 60))
    expected = [np.zeros(len(tokens), int)]
    for column in tokens.T[:-1]:
        expected.append(table.next_state[expected[-1], column])
    actual = injection.compute_states(table, np.zeros_like(tokens), tokens, np.arange(60)[None])
    np.testing.assert_array_equal(actual, np.transpose(expected))
