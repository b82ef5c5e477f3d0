"""The search under the accelerator policy, on CPU devices, against the search under the CPU policy."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.nn.params import get_abstract_model
from core_jax.nn.precision import cast_kernels
from core_jax.nn.transformer import TransformerConfig
from lm import END, NgramModel
from ngi_jax import Recognizer
from ngi_jax.inference.executable import get_search
from ngi_jax.model.frames import Window
from ngi_jax.model.lm_interpolation import DEFAULT_LM_INDEX, NO_LM_INDEX
from ngi_jax.model.search import SearchConfig, run_search
from ngi_jax.model.wan import Wan, WanConfig, build_model
from tests.ngi_jax.model.search_inputs import create_lms, encode_rows

ALPHABET = "abcd "
VOCAB_SIZE = len(ALPHABET) + 1
TINY_CONFIG = WanConfig(
    encoder=((16, 8, 4, 8, 4),), decoder=TransformerConfig(width=16, heads=2, feed_forward=24, window=4)
)
TABLE = NgramModel.estimate(["abc ab"], 3).compile(ALPHABET)
USER_TABLES = [NgramModel.estimate(["dd cd"], 3).compile(ALPHABET)]
LMS = create_lms(ALPHABET, TABLE, USER_TABLES, [DEFAULT_LM_INDEX, NO_LM_INDEX, 0])
WIDTHS = np.int32([48, 29, 40])
IMAGES = np.random.default_rng(0).random((3, 8, 48), np.float32) * (np.arange(48) < WIDTHS[:, None, None])


def trace_search(policy, architecture, config, precision="float32", return_all_beams=False, row_count=1):
    rng = np.random.default_rng(1)
    params = jax.tree.map(
        lambda x: rng.normal(0.05, 0.4, x.shape).astype(np.float32),
        get_abstract_model(Wan, architecture, VOCAB_SIZE)[1],
    )
    params["output_head"]["bias"][END] = -10  # so that texts are longer than the attention window

    def search_images(params):
        model = build_model(architecture, VOCAB_SIZE, params)
        lms = LMS if row_count == 1 else LMS._replace(indices=np.zeros(3 * row_count, np.int32))
        frames, window = encode_rows(model, IMAGES.repeat(row_count, axis=0), WIDTHS.repeat(row_count))
        return run_search(model, config, lms, frames, window, return_all_beams, row_count)

    params = cast_kernels(params, precision)
    with use_policy(policy):
        return jax.jit(search_images).lower(params), params


@pytest.mark.parametrize(
    ("architecture", "config", "return_all_beams"),
    [
        (TINY_CONFIG, SearchConfig(1, lm_weight=0.3), False),
        (TINY_CONFIG, SearchConfig(4, lm_weight=0.3), True),
        (replace(TINY_CONFIG, ctc=False, injection="published"), SearchConfig(10), False),
        (replace(TINY_CONFIG, injection="none"), SearchConfig(2, lm_weight=0.3, rescore=True), False),
    ],
    ids=["greedy", "n-best", "published", "rescored"],
)
def test_float32_results_are_equal_under_both_policies(architecture, config, return_all_beams):
    expected, actual = (
        computation.compile({"xla_backend_optimization_level": 0})(params)
        for computation, params in (
            trace_search(p, architecture, config, return_all_beams=return_all_beams)
            for p in (CPU, ACCELERATOR)
        )
    )
    assert np.count_nonzero(expected.tokens, axis=-1).max() > architecture.decoder.window
    np.testing.assert_array_equal(actual.tokens, expected.tokens)
    for actual_values, expected_values in zip(actual[1:], expected[1:], strict=True):
        np.testing.assert_allclose(actual_values, expected_values, atol=1e-3)


def test_a_group_of_rows_equals_one_wide_beam():
    expected, actual = (
        computation.compile({"xla_backend_optimization_level": 0})(params)
        for computation, params in (
            trace_search(CPU, TINY_CONFIG, SearchConfig(6 // row_count), row_count=row_count)
            for row_count in (1, 3)
        )
    )
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_values[6], expected_values[2], atol=1e-3)  # the image with a list


def test_the_loop_carries_a_bfloat16_cache_and_has_no_conditional():
    text = trace_search(ACCELERATOR, TINY_CONFIG, SearchConfig(4), "bfloat16")[0].as_text()
    (loop,) = re.findall(r"stablehlo\.while.*", text)
    assert re.findall(r"tensor<3x4x4x8x(\w+)>", loop) == ["bf16"] * 4  # two layers' keys and values
    assert "stablehlo.case" not in text and "stablehlo.if" not in text


@pytest.mark.parametrize("beam", [1, 4])
def test_bfloat16_predictions_are_close_to_float32(beam, draw):
    images = [draw("la maison du village")]
    (expected,) = Recognizer.load(precision="float32").read(images, beam=beam)
    with use_policy(ACCELERATOR):
        (actual,) = Recognizer.load().read(images, beam=beam)
    assert actual.text == expected.text
    assert 0 < np.abs(actual.log_probs - expected.log_probs).max() < 0.05


def test_each_policy_has_a_separate_executable():
    arguments = TINY_CONFIG, DataParallel.from_devices(jax.devices()), Window(8, 8), False
    with use_policy(ACCELERATOR):
        accelerator_executable = get_search(*arguments)
    assert get_search(*arguments) is get_search(*arguments) is not accelerator_executable
