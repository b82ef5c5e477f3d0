"""Finds and removes the n-grams that occur in few texts, so that a model does not reveal those texts."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from lm.tokens import START
from lm.trie import Level


def count_containing_texts(
    tokens: Int[np.ndarray, " token"],
    weights: Float[np.ndarray, " text"] | None,
    keys: Sequence[Int[np.ndarray, " ngram"]],
) -> list[Float[np.ndarray, " ngram"]]:
    """Counts the texts that contain each n-gram. Several occurrences in one text count once.

    Args:
        tokens: the result of `encode_lines`.
        weights: [text], each text's count; None means 1 for every text.
        keys: each level's keys, which must include every n-gram of `tokens`.

    Returns:
        Each level's counts. An n-gram's count is at most that of its prefix and that of its suffix.
    """
    vocabulary_size, is_start = len(keys[0]), tokens == START
    text_indices, counts = np.cumsum(is_start) - 1, []
    contexts = np.zeros(len(tokens), np.int64)  # of the n-gram that ends at each token, or -1
    for level_keys in keys:
        ngram_indices = np.where(
            contexts < 0, -1, level_keys.searchsorted(contexts * vocabulary_size + tokens)
        )
        pairs = np.unique((text_indices * len(level_keys) + ngram_indices)[contexts >= 0])
        pair_texts, pair_ngrams = np.divmod(pairs, len(level_keys))
        counts.append(
            np.bincount(pair_ngrams, None if weights is None else weights[pair_texts], len(level_keys))
        )
        contexts = np.where(is_start, -1, np.roll(ngram_indices, 1))
    return counts


def select_ngrams(levels: Sequence[Level], masks: Sequence[Bool[np.ndarray, " ngram"]]) -> tuple[Level, ...]:
    """Returns all unigrams, and the longer n-grams whose mask is true. Their prefixes must be among them."""
    selected, vocabulary_size = [levels[0]], len(levels[0].keys)
    new_indices = np.arange(vocabulary_size)
    for level, mask in zip(levels[1:], masks[1:], strict=True):
        contexts, tokens = np.divmod(level.keys[mask], vocabulary_size)
        keys = new_indices[contexts] * vocabulary_size + tokens
        selected.append(Level(keys, level.log_probs[mask], level.backoffs[mask]))
        new_indices = np.cumsum(mask) - 1
    return tuple(selected)
