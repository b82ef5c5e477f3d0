"""`NgramInjection` in a third-party decoder."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from flax import nnx

from lm import END, NgramModel, NgramTable
from ngi_jax import NgramInjection, compile_ngram

VOCABULARY = ["b", "<bos>", " ", "<pad>", "<eos>", "a", "<sep>"]
BOS_ID, PAD_ID, EOS_ID, SEP_ID = 1, 3, 4, 6
NGRAM = NgramModel.estimate(["ab ba", "aab"], order=3)
TABLE = compile_ngram(NGRAM, VOCABULARY, EOS_ID)


def create_injection(**options):
    return NgramInjection(len(VOCABULARY), 4, rngs=nnx.Rngs(0), **options)


def test_the_guide_maps_tokens_and_swaps_the_ngram(run_examples, capsys):
    guide = run_examples("guides/ngram-injection.md")
    assert capsys.readouterr().out.split() == ["cod", "data"]
    assert guide["losses"][-1] < guide["losses"][0] / 2

    texts, alphabet, vocabulary = ["cat", "goat", "dog"], "acdgot", guide["vocabulary"]
    reference, table = NgramModel.estimate(texts, order=3).compile(alphabet), guide["build_table"](texts)
    token_ids = [guide["EOS_ID"], *map(vocabulary.index, alphabet)]
    np.testing.assert_allclose(table.log_probs[:, token_ids], reference.log_probs, atol=1e-6)
    np.testing.assert_array_equal(table.next_state[:, token_ids[1:]], reference.next_state[:, END + 1 :])
    for token_id in guide["BOS_ID"], guide["PAD_ID"], vocabulary.index("<illegible>"):
        assert np.exp(table.log_probs[:, token_id]).max() < 1e-20
        np.testing.assert_array_equal(table.next_state[:, token_id], np.arange(len(table.next_state)))


def test_special_tokens_keep_the_state_and_eos_resets_it_within_its_own_ngram():
    other_table = compile_ngram(NgramModel.estimate(["bb"]), VOCABULARY, EOS_ID)
    table, start_states = NgramTable.concatenate([other_table, TABLE])
    a_id, b_id = map(VOCABULARY.index, "ab")
    tokens = np.array([[BOS_ID, a_id, *[SEP_ID] * 20, b_id, EOS_ID, a_id]])
    actual = create_injection().compute_log_probs(table, tokens, start_states[1:])[0]

    after_a = TABLE.next_state[0, a_id]
    states = [0, *[after_a] * 21, TABLE.next_state[after_a, b_id], 0, after_a]
    np.testing.assert_allclose(actual, np.maximum(TABLE.log_probs[states], np.log(1e-4)), atol=1e-6)


def test_stepwise_decoding_equals_teacher_forcing_with_a_beam_axis():
    injection = create_injection()
    tokens = np.random.default_rng(0).integers(len(VOCABULARY), size=(2, 3, 5))
    expected = np.asarray(injection.compute_log_probs(TABLE, tokens))
    states, step = np.zeros((2, 3), np.int32), jax.jit(injection.step)
    for position in range(tokens.shape[-1]):
        log_probs, states = step(TABLE, states, tokens[..., position])
        np.testing.assert_array_equal(log_probs, expected[:, :, position])


@pytest.mark.parametrize(("gated", "expected_weight"), [(True, np.log(2)), (False, 0)])
def test_the_initial_gate_weight(gated, expected_weight):
    logits, log_probs = np.ones((1, len(VOCABULARY)), np.float32), TABLE.log_probs[:1]
    actual = create_injection(gated=gated).adjust_logits(logits, np.ones((1, 4), np.float32), log_probs)
    np.testing.assert_allclose(actual, logits + expected_weight * log_probs, atol=1e-5)


@pytest.mark.parametrize(
    ("vocabulary", "eos_id", "error", "message"),
    [
        ({"a": 1, "<eos>": 0}, 0, TypeError, "in id order, got dict"),
        (["<eos>", "a", None], 0, TypeError, "only strings, got None"),
        (["<eos>", "a"], -1, ValueError, "eos_id must be between 0 and 1, got -1"),
        (["<eos>", "ab"], 0, ValueError, "single-character"),
        (["<eos>", "a", "a"], 0, ValueError, "'a' more than once"),
    ],
)
def test_an_invalid_vocabulary_is_rejected(vocabulary, eos_id, error, message):
    with pytest.raises(error, match=message):
        compile_ngram(NGRAM, vocabulary, eos_id)


def test_an_unmapped_table_is_rejected():
    with pytest.raises(ValueError, match="table has 4 columns, but vocab_size is 7"):
        create_injection().compute_log_probs(NGRAM.compile("ab "), np.zeros((1, 2), np.int32))


def test_the_import_needs_no_training_library():
    blocked = [
        "array_record",
        "grain",
        "ml_collections",
        "orbax",
        "sklearn",
        "tensorboardX",
        "tensorflow_datasets",
    ]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked}));"
        "from ngi_jax import NgramInjection, compile_ngram"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
