"""Linear interpolation of back-off models into one back-off model."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from lm.tokens import START, UNKNOWN, build_vocabulary, map_token_ids
from lm.trie import ARPA_LOG_ZERO, ArpaSection, Level, Trie, build_levels


def mix(
    models: Sequence[Trie], weights: Float[np.ndarray, " model"]
) -> tuple[tuple[str, ...], tuple[Level, ...]]:
    """Interpolates `models`.

    An n-gram that is in any model gets the exact weighted mean of the models' probabilities. Other n-grams
    back off, with weights that normalize each context's distribution.

    Args:
        models: models of any orders and vocabularies.
        weights: [model], summing to 1.

    Returns:
        The vocabulary and the levels of a `Trie`.
    """
    vocabulary = build_vocabulary(token for model in models for token in model.vocabulary)
    vocabulary_size = len(vocabulary)
    ngram_arrays = [
        map_token_ids(model.vocabulary, vocabulary)[ngrams]
        for model in models
        for ngrams in model.expand_ngrams()
    ]
    sections = []
    for order in range(1, max(model.order for model in models) + 1):
        ngrams = np.concatenate([rows for rows in ngram_arrays if rows.shape[1] == order])
        probs = weights @ np.array(
            [_compute_conditional_probs(model, vocabulary, ngrams) for model in models]
        )
        log_probs = np.log10(np.maximum(probs, 10**ARPA_LOG_ZERO))
        sections.append(ArpaSection(ngrams, log_probs, np.zeros(len(ngrams))))

    mixed = Trie(vocabulary, build_levels(sections, vocabulary_size))
    for lower_level, level, suffix_indices in zip(
        mixed.levels, mixed.levels[1:], mixed.find_suffix_indices()[1:], strict=False
    ):
        contexts, tokens = np.divmod(level.keys, vocabulary_size)
        remaining_mass, lower_remaining_mass = (
            1
            - np.bincount(
                contexts,
                10.0 ** level_log_probs.astype(np.float64) * (tokens != START),
                len(lower_level.keys),
            )
            for level_log_probs in (level.log_probs, lower_level.log_probs[suffix_indices])
        )
        lower_level.backoffs[:] = np.log10(
            np.maximum(remaining_mass, 1e-9) / np.maximum(lower_remaining_mass, 1e-9)
        )
    return vocabulary, mixed.levels


def _compute_conditional_probs(model: Trie, vocabulary: Sequence[str], ngrams: np.ndarray) -> np.ndarray:
    """Returns p(last token | preceding tokens) for each n-gram. The probability of `<unk>` is divided
    equally among the tokens that `model` lacks.
    """
    token_ids = map_token_ids(vocabulary, model.vocabulary)
    tokens = token_ids[ngrams]
    is_start = np.arange(tokens.size) % tokens.shape[1] == 0
    probs = 10 ** model.score_tokens(tokens.ravel(), is_start).reshape(tokens.shape)[:, -1]
    return probs / np.where(tokens[:, -1] == UNKNOWN, np.sum(token_ids == UNKNOWN), 1)
