from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from core_jax.nn.params import get_abstract_model
from core_jax.nn.transformer import TransformerConfig
from lm import END, NgramModel
from lm.compact import CompactTable
from ngi_jax.model.lm_interpolation import DEFAULT_LM_INDEX
from ngi_jax.model.loss import run_teacher_forcing
from ngi_jax.model.search import SearchConfig, run_search
from ngi_jax.model.segments import Segments
from ngi_jax.model.wan import Wan, WanConfig, build_model
from tests.ngi_jax.model.search_inputs import create_lms, encode_rows

ALPHABET = "abcde"
VOCAB_SIZE = len(ALPHABET) + 1
TINY_CONFIG = WanConfig(
    encoder=((4, 4, 4, 4, 2), (16, 2, 3, 2, 2), (16, 1, 3, 1, 1)),
    decoder=TransformerConfig(width=16, heads=2, feed_forward=16, window=4),
)
PACKED_TABLE = CompactTable.pack(NgramModel.estimate(["abcab", "eeded"], 3).compile(ALPHABET))
TABLE = PACKED_TABLE.unpack_rows(np.arange(len(PACKED_TABLE.entries)))
WIDTHS = np.array([48, 29])
IMAGES = np.random.default_rng(0).random((2, 8, 48), np.float32) * (np.arange(48) < WIDTHS[:, None, None])


def create_params(config):
    """Creates random parameters that suppress `END`, so that texts exceed the attention window."""
    rng = np.random.default_rng(1)
    params = jax.tree.map(
        lambda x: rng.normal(0.05, 0.4, x.shape).astype(np.float32),
        get_abstract_model(Wan, config, VOCAB_SIZE)[1],
    )
    params["output_head"]["bias"][END] = -30
    return params


@partial(jax.jit, static_argnums=0)
def decode_images(config, params, search_config, images, widths):
    model = build_model(config, VOCAB_SIZE, params)
    lms = create_lms(ALPHABET, PACKED_TABLE, [], [DEFAULT_LM_INDEX] * len(widths))
    return run_search(model, search_config, lms, *encode_rows(model, images, widths))


def test_the_default_parameter_count_matches_the_paper():
    config = WanConfig()
    assert (len(config.encoder), config.decoder.layers) == (10, 2)
    assert sum(x.size for x in jax.tree.leaves(get_abstract_model(Wan, config, 120)[1])) == pytest.approx(
        2.1e6, rel=0.05
    )


@pytest.mark.parametrize(
    ("config", "beam"),
    [
        (TINY_CONFIG, 1),
        (TINY_CONFIG, 3),
        (replace(TINY_CONFIG, ctc=False, injection="published"), 2),
        (replace(TINY_CONFIG, injection="none"), 1),
    ],
)
def test_cached_decoding_equals_teacher_forcing(config, beam):
    params = create_params(config)
    decoded = decode_images(config, params, SearchConfig(beam, ctc_weight=0.0), IMAGES, WIDTHS)

    @jax.jit
    def compute_log_probs(params, tokens):
        model = build_model(config, VOCAB_SIZE, params)
        segments = Segments.from_widths(WIDTHS)
        return jax.nn.log_softmax(
            run_teacher_forcing(model, TABLE, IMAGES, segments, tokens, tokens, np.zeros((2, 1), int))[0]
        )

    expected = np.take_along_axis(
        np.asarray(compute_log_probs(params, decoded.tokens)), decoded.tokens[..., None], axis=2
    )[..., 0]
    is_character = np.asarray(decoded.tokens != END)
    assert is_character.sum(axis=1).tolist() == [12, 8]  # at most one character per frame
    np.testing.assert_allclose(np.asarray(decoded.log_probs)[is_character], expected[is_character], atol=1e-4)


def test_a_prediction_is_independent_of_padding_and_batch():
    config = replace(TINY_CONFIG, context=2)
    params, search_config = create_params(config), SearchConfig(3, ctc_weight=0.4, lm_weight=0.3)
    batched = decode_images(config, params, search_config, np.pad(IMAGES, ((0, 0), (0, 0), (0, 80))), WIDTHS)
    separate = decode_images(config, params, search_config, IMAGES[1:, :, :32], WIDTHS[1:])
    assert np.count_nonzero(separate.tokens) > 2
    np.testing.assert_array_equal(batched.tokens[1, :9], separate.tokens[0])
    np.testing.assert_allclose(batched.scores[1], separate.scores[0], atol=1e-4)
