import random
import string

import numpy as np
import pytest

from lm import NgramModel
from ngi_jax.data import lm_pool
from ngi_jax.data.samples import Sample
from ngi_jax.language import alphabet

DEFAULT_LM = NgramModel.estimate(["a"], 3)


def test_only_the_in_lexicon_lm_contains_the_words_of_the_sample_writer():
    words = {"w0": "abab", "w1": "cdcd", "w4": "efef", "w5": "ghgh"}  # writers of four different folds
    samples = [Sample(60, word, writer) for writer, word in words.items() for _ in range(9)]
    pool = lm_pool.build_lm_pool(samples, 3, "abcdefgh", DEFAULT_LM)
    scores = {}
    for kind, state in zip(lm_pool.KIND_PROBABILITIES, pool.start_states[0], strict=True):
        scores[kind] = 0
        for token in alphabet.encode_text("abab", "abcdefgh"):
            scores[kind] += pool.table.log_probs[state, token]
            state = pool.table.next_state[state, token]
    uniform = scores.pop("uniform")
    assert uniform == pytest.approx(4 * np.log(1 / 9))
    assert [kind for kind in scores if scores[kind] > uniform] == ["in_lexicon"]


def test_the_in_lexicon_lm_of_rendered_text_is_its_vocabulary():
    samples = [Sample(60, word, partition, "list") for partition, word in (("0", "abab"), ("1", "cdcd"))] * 5
    pool = lm_pool.build_lm_pool(samples, 3, "abcd", DEFAULT_LM)
    in_lexicon_states = pool.start_states[:2, list(lm_pool.KIND_PROBABILITIES).index("in_lexicon")]
    assert alphabet.decode_tokens(pool.table.log_probs[in_lexicon_states].argmax(axis=1), "abcd") == "ac"


def test_pool_size_is_bounded_and_keeps_the_in_lexicon_probability(monkeypatch):
    rng, letters = random.Random(0), string.ascii_lowercase
    words = ["".join(rng.choices(letters, k=6)) for _ in range(1000)]
    samples = [Sample(60, rng.choice(words), f"writer {index}") for index in range(8000)]
    monkeypatch.setattr(lm_pool, "_MAX_REAL_CHARACTERS", 4200)
    small, large = (lm_pool.build_lm_pool(samples[:count], 4, letters, DEFAULT_LM) for count in (700, 8000))
    assert len(large.table.log_probs) < 1.1 * len(small.table.log_probs)

    def compute_in_lexicon_fractions(pool):
        """Returns the fractions of samples whose word is in the lexicon, and of draws of that LM."""
        in_lexicon_states = pool.start_states[:, list(lm_pool.KIND_PROBABILITIES).index("in_lexicon")]
        states, scores = in_lexicon_states, 0
        for tokens in np.array(
            [alphabet.encode_text(sample.text, letters) for sample in samples[: len(in_lexicon_states)]]
        ).T:
            scores += pool.table.log_probs[states, tokens]
            states = pool.table.next_state[states, tokens]
        is_in_lexicon = scores > -14
        return is_in_lexicon.mean(), np.mean(
            is_in_lexicon * ((pool.start_states == in_lexicon_states[:, None]) @ pool.probabilities)
        )

    assert compute_in_lexicon_fractions(small) == pytest.approx((1, 0.15), abs=0.01)
    coverage, fraction = compute_in_lexicon_fractions(large)
    assert coverage < 0.6 and fraction == pytest.approx(0.15, abs=0.015)
