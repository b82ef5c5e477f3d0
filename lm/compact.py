"""The inference form of an n-gram table, whose size does not grow with the alphabet."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lm import variants
from lm.table import CAPACITIES, NgramTable, allocate_aligned, compile_table, get_capacity
from lm.tokens import SPECIAL_TOKENS, START, UNKNOWN
from lm.trie import Trie

MAX_COLUMN_COUNT = 112
STATES_PER_LM = 32  # a padded table has room for one LM per this many states
STATE_BITS = (CAPACITIES[-1] - 1).bit_length()
# A log-probability is stored as its negated square root, so the precision is highest for probable tokens.
_MAX_CODE, _MIN_LOG_PROB = (1 << 32 - STATE_BITS) - 1, -20.0
CODE_SCALE = _MIN_LOG_PROB / _MAX_CODE**2
_PLACEHOLDER = "\uffff"  # a noncharacter, which names the column of characters that have no other
_ROWS_PER_CHUNK = 1024  # small enough to stay in the CPU cache


class CompactTable(NamedTuple):
    """One or more compiled n-grams, with 4 bytes per entry, in which rare characters share columns.

    Attributes:
        entries: uint32 [state, column]. The low `STATE_BITS` are the next state, relative to the LM's start
            state. The other bits are a code; the log-probability is `CODE_SCALE * code**2`.
        start_states: [lm], the first row of each LM.
        columns: [lm, token], the column of each token.
        log_offsets: [lm, token], added to the log-probability in that column.
    """

    entries: Any
    start_states: Any
    columns: Any
    log_offsets: Any

    @classmethod
    def pack(cls, table: "NgramTable | CompactTable") -> "CompactTable":
        """Quantizes a dense table, which keeps one column per token. A compact table is returned as it is."""
        if isinstance(table, CompactTable):
            return table
        log_probs, next_state = map(np.asarray, table)
        entries = allocate_aligned(log_probs.shape, np.uint32)
        with np.errstate(all="ignore"):  # padding rows are uninitialized
            for start in range(0, len(entries), _ROWS_PER_CHUNK):
                rows = slice(start, start + _ROWS_PER_CHUNK)
                codes = np.sqrt(log_probs[rows].clip(_MIN_LOG_PROB, 0) / CODE_SCALE) + 0.5
                entries[rows] = codes.astype(np.int32) << STATE_BITS | next_state[rows]
        columns = np.arange(entries.shape[1], dtype=np.int32)[None]
        return cls(entries, np.zeros(1, np.int32), columns, np.zeros(columns.shape, np.float32))

    @classmethod
    def concatenate(cls, tables: Sequence["CompactTable"], token_count: int) -> "CompactTable":
        """Concatenates tables of one LM each, so that LM `i` is `tables[i]`.

        The result is padded to one of `CAPACITIES`, so its shape rarely depends on `tables`. The padding of
        `entries` is unreachable and uninitialized, so it occupies no physical host memory.
        """
        offsets = np.cumsum([0, *(table.reserved_state_count for table in tables)])
        capacity = get_capacity(int(offsets[-1]))
        column_count = max([min(token_count, MAX_COLUMN_COUNT), *(t.entries.shape[1] for t in tables)])
        lm_count = capacity // STATES_PER_LM
        result = cls(
            allocate_aligned((capacity, column_count), np.uint32),
            np.zeros(lm_count, np.int32),
            allocate_aligned((lm_count, token_count), np.int32),
            allocate_aligned((lm_count, token_count), np.float32),
        )
        result.entries[0], result.columns[0], result.log_offsets[0] = 0, 0, 0  # valid even with no tables
        for index, (table, start) in enumerate(zip(tables, offsets, strict=False)):
            result.entries[start : start + len(table.entries), : table.entries.shape[1]] = table.entries
            result.start_states[index] = start
            result.columns[index], result.log_offsets[index] = table.columns[0], table.log_offsets[0]
        return result

    @property
    def reserved_state_count(self) -> int:
        """The capacity that this table takes in `concatenate`."""
        return max(len(self.entries), STATES_PER_LM)

    def unpack_rows(self, states: np.ndarray) -> NgramTable:
        """Returns the dense rows of `states` in the first LM, from a table in host memory."""
        entries = self.entries[states][..., self.columns[0]]
        log_probs = CODE_SCALE * (entries >> STATE_BITS).astype(np.float32) ** 2 + self.log_offsets[0]
        return NgramTable(log_probs, (entries & (1 << STATE_BITS) - 1).astype(np.int32))

    def is_uppercase(self, alphabet: str) -> bool:
        """Returns `variants.is_uppercase_lm` for the first LM."""
        log_probs, next_states = self.unpack_rows(np.array(0))
        return variants.has_uppercase_bigrams(log_probs, self.unpack_rows(next_states).log_probs, alphabet)


def compile_compact_table(
    model: Trie, alphabet: str, separator_probs: Mapping[str, float] = variants.SEPARATOR_PROBS
) -> CompactTable:
    """Compiles `model` with spelling variants.

    The model's most frequent characters get a column each. Another character shares the column, and so the
    transitions, of its unaccented form or else of `<unk>`, scaled by the ratio of their unigram
    probabilities. A row therefore sums to slightly more than 1.

    Args:
        model: the n-gram.
        alphabet: the characters of tokens 1 onward.
        separator_probs: see `variants.add_spelling_variants`.

    Returns:
        A table of one LM, with at most `MAX_COLUMN_COUNT` columns.
    """
    unigram_probs = (10.0 ** model.levels[0].log_probs.astype(float)).tolist()
    probs = dict(list(zip(model.vocabulary, unigram_probs, strict=True))[len(SPECIAL_TOKENS) :])
    frequencies = dict(zip(model.vocabulary, _estimate_frequencies(model).tolist(), strict=True))

    def get_priority(c: str) -> tuple[bool, float, float]:
        return c in separator_probs, frequencies.get(c, 0), frequencies.get(c.swapcase(), 0)

    ranked = sorted((c for c in alphabet if any(get_priority(c))), key=get_priority, reverse=True)
    characters = "".join(ranked[: MAX_COLUMN_COUNT - 2])
    shared_characters = set(alphabet) - set(characters)
    characters += _PLACEHOLDER * bool(shared_characters)
    table = compile_table(model, characters)
    accent_weight = variants.get_accent_weight(variants.is_uppercase_lm(table, characters))
    table = variants.add_spelling_variants(table, characters, separator_probs)

    column_by_character = {c: column for column, c in enumerate(characters, 1)}
    accent_counts = Counter(map(variants.strip_accent, shared_characters))
    unknown_prob = max(unigram_probs[UNKNOWN], 1e-30) / max(1, len(set(characters) - set(probs)))

    def locate_character(c: str) -> tuple[int, float]:
        if c in column_by_character:
            return column_by_character[c], 1.0
        if (base := variants.strip_accent(c)) in column_by_character:
            ratio = probs.get(c, 0) / probs[base] if base in probs else 0
            return column_by_character[base], ratio + accent_weight / accent_counts[base]
        return len(characters), max(probs.get(c, 0) / unknown_prob, 1 / len(shared_characters))

    columns, ratios = zip((0, 1.0), *map(locate_character, alphabet), strict=True)
    return CompactTable.pack(table)._replace(
        columns=np.array([columns], np.int32), log_offsets=np.array([list(map(math.log, ratios))], np.float32)
    )


def _estimate_frequencies(model: Trie) -> np.ndarray:
    """Returns a positive rank score for each token, since Kneser-Ney unigrams do not reflect its frequency.

    The score adds the token's fraction of each level's n-grams, and its probability at the start of a text.
    """
    vocabulary_size, prefix_probs = len(model.vocabulary), model.levels[0].keys == START
    frequencies = 10.0 ** model.levels[0].log_probs.astype(float)
    for level in model.levels[1:]:
        contexts, tokens = np.divmod(level.keys, vocabulary_size)
        prefix_probs = prefix_probs[contexts] * 10.0**level.log_probs
        frequencies += np.bincount(tokens, prefix_probs + 1 / max(1, len(tokens)), vocabulary_size)
    return frequencies
