"""Packed strips and the sliding window, against separate and entire images."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from core_jax.nn.layers import Conv
from core_jax.nn.packed_conv import PackedConv
from core_jax.nn.params import get_params
from core_jax.nn.precision import cast_kernels
from ngi_jax.model import ctc
from ngi_jax.model.frames import FrameBuffer, ImageFrames, IndexedImages
from ngi_jax.model.segments import Segments


def test_a_packed_int8_convolution_equals_that_of_each_image():
    conv = Conv(8, 4, (3, 3), (2, 2), rngs=nnx.Rngs(0))
    conv = nnx.merge(nnx.graphdef(conv), cast_kernels(get_params(conv), "int8"))
    images = np.random.default_rng(0).normal(size=(2, 4, 12, 8)).astype(np.float32)
    images[0] *= 100
    images[:, :, 8:] = 0
    segments = Segments(jnp.array([[0, 12]]), jnp.array([[8, 8]]))
    packed = jax.jit(lambda x: PackedConv(conv, segments.compute_membership)(x))(np.hstack(images)[None])
    expected = jax.jit(lambda x: conv(x))(images)
    np.testing.assert_allclose([packed[0, :, :4], packed[0, :, 6:10]], expected[:, :, :4], rtol=1e-5)


def test_blank_runs_are_shortened_only_in_images_wider_than_the_window():
    blank_probs = np.ones(200, np.float32)
    blank_probs[[25, 40, 150]] = 0.5, 0.1, 0.2
    indexed = IndexedImages.from_frames(blank_probs, np.array([0, 32]), np.array([30, 160]), window_size=48)
    expected = [*range(30), 32, *range(35, 46), *range(145, 156)]
    assert indexed.frame_index.frames[: indexed.counts.sum()].tolist() == expected
    assert indexed.offsets.tolist() == [0, 30]
    np.testing.assert_allclose(
        indexed.frame_index.tail_probs[[0, 29, 30, 41, 52]], [0.5, 1, 0.02, 0.2, 1], 1e-6
    )
    np.testing.assert_allclose(indexed.lengths, [0.5, 1.7], 1e-6)


def test_a_sliding_window_gives_the_prefix_scores_of_the_entire_image():
    rng = np.random.default_rng(0)
    text = np.arange(20) % 4 + 1
    logits = rng.normal(size=(60, 5)).astype(np.float32)
    logits[np.arange(60), np.column_stack([0 * text, text, 0 * text]).ravel()] += 9
    probs = np.asarray(ctc.compute_probs(logits))
    indexed = IndexedImages.from_frames(probs[:, ctc.BLANK], np.array([0]), np.array([60]), window_size=24)
    frames = ImageFrames(FrameBuffer((), probs), *indexed[:3])

    def score_text(size, starts):
        def score_token(prefix, inputs):
            token, start, next_start = inputs
            emissions, next_emissions = (
                frames.take_window(s[None], size).emissions for s in (start, next_start)
            )
            token_probs = jnp.exp(ctc.compute_next_log_probs(emissions, prefix))
            prefix = ctc.shift_prefix(prefix, (next_start - start)[None])
            prefix = ctc.extend_prefix(
                next_emissions, prefix, token[None, None], token_probs[..., token, None]
            )
            return prefix, token_probs[0, 0]

        prefix = ctc.create_empty_prefix(frames.take_window(starts[:1], size).emissions, 1)
        return jax.lax.scan(score_token, prefix, (np.append(text, 0), starts[:-1], starts[1:]))[1]

    score_text = jax.jit(score_text, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})
    expected, actual = score_text(60, np.zeros(22, int)), score_text(24, (3 * np.arange(22) - 10).clip(0, 36))
    assert expected.argmax(axis=1).tolist() == [*text, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
