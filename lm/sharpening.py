"""Moves a model's back-off probability to the n-grams that it lists, so that it favors its training texts."""

import numpy as np

from lm.tokens import START
from lm.trie import Level, Trie


def sharpen(model: Trie, backoff_scale: float) -> Trie:
    """Scales the back-off weights of the longest contexts, and of those that start a text.

    Smoothing assumes that most texts are unseen, and discounts the only occurrence of a name to a small
    fraction. Dividing the freed probability equally among a context's n-grams approximately restores their
    relative frequencies, even for a model from an ARPA file.

    Args:
        model: a back-off model.
        backoff_scale: the factor of the back-off weights, above 0 and at most 1.

    Returns:
        A model with the same n-grams, in which each context's probabilities have the same sum.
    """
    vocabulary_size, levels = len(model.vocabulary), list(model.levels)
    starts_text = model.levels[0].keys == START  # of each context
    for order, suffix_indices in enumerate(model.find_suffix_indices()[1:], 1):
        lower_level, level = model.levels[order - 1 : order + 1]
        contexts = level.keys // vocabulary_size
        ngram_counts = np.bincount(contexts, minlength=len(starts_text))
        is_sharpened = (starts_text | (order == model.order - 1)) & (ngram_counts > 0)
        scales = np.where(is_sharpened, backoff_scale, 1.0)
        freed_weights = (1 - scales) * 10.0 ** lower_level.backoffs.astype(float)

        probs, lower_probs = (
            10.0 ** values.astype(float)
            for values in (level.log_probs, lower_level.log_probs[suffix_indices])
        )
        # Without interpolation, an n-gram may have less than its back-off probability.
        removed_probs = np.minimum(freed_weights[contexts] * lower_probs, probs * (1 - scales[contexts]))
        freed_probs = freed_weights * (1 - np.bincount(contexts, lower_probs, len(scales))).clip(0)
        freed_probs += np.bincount(contexts, removed_probs, len(scales))
        probs += freed_probs[contexts] / ngram_counts[contexts] - removed_probs

        backoffs = lower_level.backoffs + np.log10(scales, dtype=np.float32)
        levels[order - 1] = levels[order - 1]._replace(backoffs=backoffs)
        levels[order] = Level(level.keys, np.log10(probs).astype(np.float32), level.backoffs)
        starts_text = starts_text[contexts]
    return Trie(model.vocabulary, tuple(levels))
