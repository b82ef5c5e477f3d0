"""Vectorized estimation of interpolated modified Kneser-Ney models (Chen and Goodman, 1998)."""

import numpy as np
from jaxtyping import Float, Int

from lm import pruning
from lm.tokens import CHUNK_SIZE, START, STOP, build_vocabulary, encode_lines
from lm.trie import ARPA_LOG_ZERO, Level, find_suffix_indices

FALLBACK_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)
_MAX_DENSE_KEYS = 1 << 25
_ONE_IN_EACH_BYTE = 0x0101010101010101


def estimate(
    lines: str, weights: Float[np.ndarray, " line"] | None, order: int, min_count: int = 1
) -> tuple[tuple[str, ...], tuple[Level, ...]]:
    """Estimates a model from normalized text.

    Args:
        lines: the training texts, separated by newlines.
        weights: [line], each line's count; None means 1 for every line.
        order: the maximum n-gram length.
        min_count: n-grams that occur in fewer lines than this are pruned.

    Returns:
        The vocabulary and the levels of a `Trie`.
    """
    # Space is always in the vocabulary, so that `|` or `▁` in the ARPA file is never parsed as space.
    vocabulary = build_vocabulary({" ", *lines} - {"\n"})
    vocabulary_size = len(vocabulary)
    tokens = encode_lines(lines, vocabulary)
    keys, counts = _count_ngrams(*_extract_windows(tokens, weights, order), vocabulary_size)
    masks = None
    if min_count > 1:
        masks = [count >= min_count for count in pruning.count_containing_texts(tokens, weights, keys)]
    suffix_indices = find_suffix_indices(keys, vocabulary_size)

    # Below the highest order, an n-gram's count is its number of distinct preceding tokens. An n-gram at the
    # start of a text has none, and keeps its raw count.
    for n in range(order - 1):
        continuation_counts = np.bincount(suffix_indices[n + 1], minlength=len(keys[n]))
        counts[n] = np.where(continuation_counts > 0, continuation_counts, counts[n])
    counts[0][START] = 0

    levels: list[Level] = []
    probs = np.array([1 / (vocabulary_size - 1)])  # order 0: uniform over all but START
    for level_keys, level_counts, level_suffixes in zip(keys, counts, suffix_indices, strict=True):
        contexts = level_keys // vocabulary_size
        discounts = _estimate_discounts(level_counts)[np.minimum(level_counts, 3).astype(np.int64)]
        if masks:  # a pruned n-gram's whole count goes to the back-off weight, as in KenLM
            discounts = np.where(masks[len(levels)], discounts, level_counts)
        totals = np.bincount(contexts, level_counts, len(probs))
        backoff_weights = np.bincount(contexts, discounts, len(probs))
        backoff_weights = np.divide(backoff_weights, totals, out=np.ones(len(probs)), where=totals > 0)
        discounted_probs = (level_counts - discounts) / totals[contexts]
        probs = discounted_probs + backoff_weights[contexts] * probs[level_suffixes]
        if levels:
            levels[-1].backoffs[:] = np.log10(backoff_weights)
        levels.append(
            Level(level_keys, np.log10(probs).astype(np.float32), np.zeros(len(level_keys), np.float32))
        )
    levels[0].log_probs[START] = ARPA_LOG_ZERO
    return vocabulary, pruning.select_ngrams(levels, masks) if masks else tuple(levels)


def _extract_windows(
    tokens: Int[np.ndarray, " token"], weights: Float[np.ndarray, " line"] | None, order: int
) -> tuple[Int[np.ndarray, "window order"], Float[np.ndarray, " window"]]:
    """Returns the `order` tokens from each position, and each window's weight. Tokens after a `STOP` are
    arbitrary.
    """
    padded = np.pad(tokens, (0, max(order, 8)))
    if weights is None and tokens.itemsize == 1 and order <= 8:
        return _count_distinct_windows(padded, len(tokens), order)
    lengths = np.diff(np.flatnonzero(tokens == STOP), prepend=-1)
    weights = np.ones(len(tokens)) if weights is None else np.repeat(weights, lengths)
    return np.lib.stride_tricks.sliding_window_view(padded, order)[: len(tokens)], weights


def _count_distinct_windows(
    padded: np.ndarray, token_count: int, order: int
) -> tuple[np.ndarray, np.ndarray]:
    """Deduplicates windows of one-byte tokens by sorting them as uint64, which is faster than counting."""
    windows = np.ndarray(token_count, "<u8", padded, strides=(1,)) & ((1 << 8 * order) - 1)
    for start in range(0, token_count, CHUNK_SIZE):  # clears all bytes after the first `STOP`
        chunk = windows[start : start + CHUNK_SIZE]
        stops_zeroed = chunk ^ (STOP * _ONE_IN_EACH_BYTE)
        stop_bits = (stops_zeroed - _ONE_IN_EACH_BYTE) & ~stops_zeroed & (0x80 * _ONE_IN_EACH_BYTE)
        chunk &= stop_bits ^ (stop_bits - 1)
    windows.sort()
    run_ends = np.flatnonzero(np.append(windows[1:] != windows[:-1], True))
    return windows[run_ends, None].view(np.uint8)[:, :order], np.diff(run_ends, prepend=-1).astype(float)


def _count_ngrams(
    windows: Int[np.ndarray, "window order"], weights: Float[np.ndarray, " window"], vocabulary_size: int
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Returns each order's keys and raw counts."""
    bins = windows[:, 0].astype(np.int64)  # the histogram bin of the n-gram that starts each window
    keys, counts = [np.arange(vocabulary_size)], [np.bincount(bins, weights, vocabulary_size)]
    used_bins = keys[0]
    for tokens in windows.T[1:]:
        # Extensions of an n-gram that ends in `STOP` get keys of `key_limit` or more, which are dropped.
        key_limit = len(keys[-1]) * vocabulary_size
        key_offsets = np.full(
            bins.max(initial=vocabulary_size) + 1, key_limit, np.int32 if key_limit < 1 << 30 else np.int64
        )
        key_offsets[used_bins] = np.where(
            keys[-1] % vocabulary_size == STOP, key_limit, np.arange(0, key_limit, vocabulary_size)
        )
        for start in range(0, len(bins), CHUNK_SIZE):
            chunk = bins[start : start + CHUNK_SIZE]
            chunk[:] = tokens[start : start + CHUNK_SIZE] + key_offsets[chunk]

        unique_keys = None  # the bin index is the key, unless sorting the keys is cheaper
        if key_limit > min(_MAX_DENSE_KEYS, 8 * len(bins)):
            unique_keys, bins = np.unique(bins, return_inverse=True)
        totals = np.bincount(bins, weights)
        used_bins = np.flatnonzero(
            totals[: key_limit if unique_keys is None else unique_keys.searchsorted(key_limit)] > 0
        )
        keys.append(used_bins if unique_keys is None else unique_keys[used_bins])
        counts.append(totals[used_bins])
    return keys, counts


def _estimate_discounts(counts: np.ndarray) -> Float[np.ndarray, " 4"]:
    """Returns the discounts for counts of 0, 1, 2, and 3 or more, or `FALLBACK_DISCOUNTS` if there are too
    few n-grams to estimate them.
    """
    count_of_counts = np.bincount(np.minimum(counts, 5).astype(np.int64), minlength=6)[1:5]
    if count_of_counts[:3].all():
        k = np.arange(1, 4)
        discounts = (
            k
            - (k + 1)
            * count_of_counts[0]
            / (count_of_counts[0] + 2 * count_of_counts[1])
            * count_of_counts[1:]
            / count_of_counts[:3]
        )
        if (discounts > 0).all():
            return np.append(0.0, discounts)
    return np.array(FALLBACK_DISCOUNTS)
