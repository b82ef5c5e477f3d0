"""A back-off model stored as sorted arrays, one level per order, and scoring with the back-off rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

ARPA_LOG_ZERO = -99.0  # ARPA's log10 of zero
MAX_ORDER = 16


class Level(NamedTuple):
    """The n-grams of one order. The field names are stored in model files.

    Attributes:
        keys: `context * len(vocabulary) + token`, ascending. `context` is the index of the n-gram's first n-1
            tokens in the previous level, and 0 for a unigram.
        log_probs: log10 p(token | context).
        backoffs: the log10 back-off weight of the n-gram as a context.
    """

    keys: Int[np.ndarray, " ngram"]
    log_probs: Float[np.ndarray, " ngram"]
    backoffs: Float[np.ndarray, " ngram"]


class ArpaSection(NamedTuple):
    """The n-grams of one order as in an ARPA file: unsorted rows of token ids, with log10 values."""

    ngrams: Int[np.ndarray, "ngram order"]
    log_probs: Float[np.ndarray, " ngram"]
    backoffs: Float[np.ndarray, " ngram"]


@dataclass(frozen=True, eq=False)
class Trie:
    """A back-off model that contains every unigram, and the prefix and suffix of each of its n-grams."""

    vocabulary: tuple[str, ...]
    levels: tuple[Level, ...]

    @property
    def order(self) -> int:
        return len(self.levels)

    def expand_ngrams(self) -> list[Int[np.ndarray, "ngram order"]]:
        """Returns each level's n-grams as rows of token ids."""
        rows = [np.zeros((1, 0), np.int32)]
        for level in self.levels:
            contexts, tokens = np.divmod(level.keys, len(self.vocabulary))
            rows.append(np.column_stack([rows[-1][contexts], tokens.astype(np.int32)]))
        return rows[1:]

    def find_suffix_indices(self) -> list[Int[np.ndarray, " ngram"]]:
        """Returns, for each level, the index in the previous level of each n-gram without its first token."""
        return find_suffix_indices([level.keys for level in self.levels], len(self.vocabulary))

    def score_tokens(
        self, tokens: Int[np.ndarray, " token"], is_start: Bool[np.ndarray, " token"]
    ) -> Float[np.ndarray, " token"]:
        """Computes log10 p(token | preceding tokens) with the back-off rule.

        Args:
            tokens: [token], the concatenated token ids of one or more sequences.
            is_start: [token], true at the first token of each sequence.

        Returns:
            The log10 probabilities, [token].
        """
        scores = self.levels[0].log_probs[tokens].astype(np.float64)
        ngram_indices = tokens.astype(np.int64)  # of the n-gram that ends at each token, or -1
        for lower_level, level in pairwise(self.levels):
            contexts = np.where(is_start, -1, np.roll(ngram_indices, 1))
            scores[contexts >= 0] += lower_level.backoffs[contexts[contexts >= 0]]
            keys = contexts * len(self.vocabulary) + tokens
            ngram_indices = np.searchsorted(level.keys, keys)
            is_present = ngram_indices < len(level.keys)
            is_present[is_present] = level.keys[ngram_indices[is_present]] == keys[is_present]
            scores[is_present] = level.log_probs[ngram_indices[is_present]]
            ngram_indices[~is_present] = -1
        return scores


def find_suffix_indices(
    keys: Sequence[Int[np.ndarray, " ngram"]], vocabulary_size: int
) -> list[Int[np.ndarray, " ngram"]]:
    """Computes `Trie.find_suffix_indices` from each level's `keys` alone."""
    indices = [np.zeros(vocabulary_size, np.int64)]
    for lower_keys, level_keys in pairwise(keys):
        contexts, tokens = np.divmod(level_keys, vocabulary_size)
        indices.append(np.searchsorted(lower_keys, indices[-1][contexts] * vocabulary_size + tokens))
    return indices


def build_levels(sections: Sequence[ArpaSection], vocabulary_size: int) -> tuple[Level, ...]:
    """Sorts the n-grams of `sections` into levels.

    If pruning removed an n-gram's prefix or suffix, it is restored with its back-off probability, which
    changes no score.
    """
    required_ngrams = [section.ngrams for section in sections]
    for order in range(len(sections) - 1, 1, -1):
        rows = np.concatenate(
            [required_ngrams[order - 1], required_ngrams[order][:, :-1], required_ngrams[order][:, 1:]]
        )
        required_ngrams[order - 1] = rows[np.unique(_view_as_records(rows), return_index=True)[1]]

    keys = [np.arange(vocabulary_size)]

    def compute_keys(rows: np.ndarray) -> np.ndarray:
        row_keys = rows[:, 0].astype(np.int64)
        for level_keys, tokens in zip(keys, rows.T[1:], strict=False):
            row_keys = np.searchsorted(level_keys, row_keys) * vocabulary_size + tokens
        return row_keys

    for rows in required_ngrams[1:]:
        keys.append(np.unique(compute_keys(rows)))

    levels: list[Level] = []
    for level_keys, suffix_indices, section in zip(
        keys, find_suffix_indices(keys, vocabulary_size), sections, strict=True
    ):
        if levels:
            log_probs = (
                levels[-1].backoffs[level_keys // vocabulary_size] + levels[-1].log_probs[suffix_indices]
            )
        else:
            log_probs = np.full(
                vocabulary_size, ARPA_LOG_ZERO - 1, np.float32
            )  # KenLM's score for a missing <unk>
        backoffs = np.zeros(len(level_keys), np.float32)
        indices = np.searchsorted(level_keys, compute_keys(section.ngrams))
        log_probs[indices], backoffs[indices] = section.log_probs, section.backoffs
        levels.append(Level(level_keys, log_probs, backoffs))
    return tuple(levels)


def _view_as_records(rows: np.ndarray) -> np.ndarray:
    """Views each row as one sortable value, on which `np.unique` is much faster than with `axis=0`."""
    return np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}").ravel()
