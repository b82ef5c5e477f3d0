from collections import Counter

import numpy as np
import pytest

from lm import NgramModel


def list_ngrams(model):
    return {tuple(model.vocabulary[i] for i in row) for rows in model.expand_ngrams()[1:] for row in rows}


@pytest.mark.parametrize("order", [1, 2, 5])
@pytest.mark.parametrize("min_count", [2, 3, 1000])
def test_pruning_keeps_the_ngrams_of_enough_texts_and_stays_normalized(order, min_count):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abcd"), rng.integers(1, 9))) for _ in range(80)]
    model = NgramModel.estimate(texts, order, min_count=min_count)
    text_counts = Counter(
        ngram for text in texts for ngram in list_ngrams(NgramModel.estimate([text], order))
    )
    assert list_ngrams(model) == {ngram for ngram, count in text_counts.items() if count >= min_count}
    weighted = NgramModel.estimate(Counter(texts), order, min_count=min_count)
    np.testing.assert_equal(weighted.to_arrays(), model.to_arrays())

    for context in "", "a", "abca", "dddd":
        prefix = [model.vocabulary.index(token) for token in ("<s>", *context)]
        is_start = np.arange(len(prefix) + 1) == 0
        log_probs = [
            model.score_tokens(np.array([*prefix, i]), is_start)[-1] for i in range(len(model.vocabulary))
        ]
        assert np.sum(10 ** np.array(log_probs)) == pytest.approx(1, abs=1e-5)
    assert np.isfinite(NgramModel.mix([model, weighted]).compile("abcd").log_probs).all()


def test_the_spelling_of_a_pruned_text_does_not_affect_the_model():
    models = (NgramModel.estimate(["martin"] * 5 + [name] * 2, min_count=3) for name in ("xyzq", "zqyx"))
    np.testing.assert_equal(*(model.to_arrays() for model in models))
