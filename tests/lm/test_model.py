import csv
import io
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lm import NgramModel

TEXT_LISTS = st.lists(st.text("abé| ", min_size=1, max_size=8).filter(str.strip), min_size=1, max_size=12)
fast_settings = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def sum_next_token_probs(model, history):
    """Returns the total probability of all tokens after `history`, including `<unk>`."""
    history_ids = [model.vocabulary.index(token) for token in ["<s>", *history]]
    next_ids = [n for n, token in enumerate(model.vocabulary) if token != "<s>"]
    is_start = np.arange(len(history_ids) + 1) == 0
    return sum(10 ** model.score_tokens(np.array([*history_ids, n]), is_start)[-1] for n in next_ids)


def test_scores_match_kenlm(shared_data):
    with (shared_data / "arpa/reference_scores.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    models = {
        name: NgramModel.from_arpa(shared_data / "arpa" / name) for name in {row["file"] for row in rows}
    }
    assert len(models) == 6
    for row in rows:
        text = "".join(" " if token in ("<space>", "<sp>", "▁") else token for token in row["tokens"].split())
        assert models[row["file"]].score(text) == pytest.approx(float(row["log10_total"]), abs=1e-3)


def test_estimated_perplexity_matches_kenlm(shared_data):
    train, test = (
        (shared_data / f"arpa/folly_{n}.txt").read_text("utf-8").splitlines() for n in ("train", "test")
    )
    kenlm = NgramModel.from_arpa(shared_data / "arpa/folly_kenlm_char_5gram.arpa")
    assert NgramModel.estimate(train).perplexity(test) == pytest.approx(kenlm.perplexity(test), rel=1e-5)


def test_a_bigram_score_matches_a_manual_calculation():
    # The fallback discounts apply. Unigrams count their left contexts: a 1, b 1, </s> 2, of 4; the discounted
    # count of 2 is divided among a, b, space, </s> and <unk>.
    p_a, p_b, p_end = 0.5 / 4 + 0.1, 0.5 / 4 + 0.1, 1 / 4 + 0.1
    expected = (1 / 2 + p_a / 2) * (0.5 / 2 + p_b / 2) * (0.5 + p_end / 2)
    assert 10 ** NgramModel.estimate(["ab", "a"], order=2).score("ab") == pytest.approx(expected)


@fast_settings
@given(TEXT_LISTS, st.integers(1, 8))
def test_every_context_sums_to_one(entries, order):
    model = NgramModel.estimate(entries, order)
    for history in ("", entries[0].strip(), entries[-1][::-1]):
        assert sum_next_token_probs(model, history) == pytest.approx(1, abs=1e-5)


@fast_settings
@given(TEXT_LISTS, st.integers(1, 10))
def test_counts_repetition_and_lines_give_the_same_model(entries, order):
    repeated = entries * 2 + entries[:1]
    by_count = NgramModel.estimate({**Counter(repeated), "never": 0}, order).to_arrays()
    np.testing.assert_equal(NgramModel.estimate(repeated, order).to_arrays(), by_count)
    np.testing.assert_equal(NgramModel.from_lines("\n".join(repeated) + "\n", order).to_arrays(), by_count)


def test_a_vocabulary_of_more_than_256_tokens_is_supported():
    entries = [chr(0x4E00 + n) + chr(0x4E01 + n) for n in range(300)]
    model = NgramModel.estimate(entries, 3)
    assert model.score(entries[-1]) > model.score(entries[-1][::-1])
    assert sum_next_token_probs(model, entries[-1][0]) == pytest.approx(1, abs=1e-5)


@fast_settings
@given(TEXT_LISTS, st.integers(1, 8))
def test_arpa_and_arrays_round_trip(tmp_path_factory, entries, order):
    model, path = NgramModel.estimate(entries, order), tmp_path_factory.mktemp("arpa") / "model.arpa"
    model.write_arpa(text := io.StringIO())
    path.write_text(text.getvalue(), "utf-8")
    for copy in NgramModel.from_arpa(path), NgramModel.from_arrays(model.to_arrays()):
        np.testing.assert_equal(copy.to_arrays(), model.to_arrays())


def test_unnormalized_and_empty_texts_give_the_same_model():
    normalized, unnormalized = (
        NgramModel.estimate(["de là"]),
        NgramModel.estimate([" de\u00a0 la\u0300\r", "", " "]),
    )
    np.testing.assert_equal(unnormalized.to_arrays(), normalized.to_arrays())


def test_mix_is_the_weighted_mean_on_the_models_ngrams():
    a, b = NgramModel.estimate(["abc", "cab"], 2), NgramModel.estimate(["cba", "bb", "ac"], 2)
    mixed = NgramModel.mix([a, b], [3, 1])
    tokens, is_start = np.array([1, *map(a.vocabulary.index, "abba"), 2]), np.arange(6) == 0
    p_a, p_b, p_mixed = (10 ** model.score_tokens(tokens, is_start)[1:] for model in (a, b, mixed))
    np.testing.assert_allclose(p_mixed, 0.75 * p_a + 0.25 * p_b, rtol=1e-5)


@fast_settings
@given(TEXT_LISTS, TEXT_LISTS, st.integers(1, 4))
def test_mix_of_different_orders_and_characters_sums_to_one(left, right, order):
    mixed = NgramModel.mix(
        [NgramModel.estimate(left, order), NgramModel.estimate([*right, "xyz"], 3)], [1, 2]
    )
    for history in ("", left[0].strip(), "xy", "z" + right[0].strip()):
        assert sum_next_token_probs(mixed, history) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NgramModel.estimate(["", " "]), "no text"),
        (lambda: NgramModel.estimate(["a"], order=0), "order"),
        (lambda: NgramModel.estimate({"a": 0.5}), "nonnegative integers, got 0.5 for 'a'"),
        (lambda: NgramModel.mix([NgramModel.estimate(["a"])], [1, 2]), "weights"),
        (lambda: NgramModel.mix([NgramModel.estimate(["a"])], [-1]), "weights"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("order", [2, 5, 12])
def test_sparse_and_chunked_counting_give_the_same_model(order, monkeypatch):
    texts = ["a", "abracadabra", "cadabra", "a b", "bb"] * 40
    expected = NgramModel.estimate(texts, order).to_arrays()
    monkeypatch.setattr("lm.kneser_ney._MAX_DENSE_KEYS", 0)
    monkeypatch.setattr("lm.kneser_ney.CHUNK_SIZE", 7)
    monkeypatch.setattr("lm.tokens.CHUNK_SIZE", 5)
    np.testing.assert_equal(NgramModel.estimate(texts, order).to_arrays(), expected)


@pytest.mark.parametrize("spelling", [" é a", "é  a", "é\u00a0a", "e\u0301 a", "é a\n"])
def test_whitespace_and_unicode_forms_are_normalized(spelling):
    np.testing.assert_equal(*(NgramModel.estimate(["b", text]).to_arrays() for text in (spelling, "é a")))


def test_a_text_shorter_than_the_order_has_a_finite_score():
    assert np.isfinite(NgramModel.estimate(["a"], order=8).score("aa"))


def test_three_surnames_give_a_normalized_model():
    model = NgramModel.estimate(["Martin", "Petit", "Robert"])
    assert [sum_next_token_probs(model, history) for history in ("", "Mart", "tit")] == pytest.approx(
        [1] * 3, abs=1e-5
    )
