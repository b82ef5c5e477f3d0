"""Extends a compiled lexicon to text that differs from its entries: several entries on a line, and case and
accent variants.

Each extension adds an alternative transition for a character. Its probability is added to the character's
own, and the table stays deterministic by following the more probable transition.
"""

import unicodedata
from collections.abc import Mapping

import numpy as np

from lm.table import END, NgramTable

# The fraction of the probability of `END` that moves to each separator, which leads to the start state.
SEPARATOR_PROBS = {" ": 0.4, "-": 0.03, ",": 0.03, "/": 0.005}
# In running text, punctuation also precedes and follows the entries of a user's lexicon.
LEXICON_SEPARATOR_PROBS = SEPARATOR_PROBS | {".": 0.03} | dict.fromkeys("()'’\":;", 0.005)
_LEADING_SEPARATOR_PROB = 0.05  # lets separators follow one another, as in "Martin - Jeanne"
_CASE_VARIANT_WEIGHT = 0.02
_UPPERCASE_LM_VARIANT_WEIGHT = 0.5  # an uppercase lexicon has no information about case
_ACCENT_VARIANT_WEIGHT = 0.02
_UPPERCASE_LM_ACCENT_WEIGHT = 0.2  # an uppercase lexicon often omits accents that are written
_MIN_UPPERCASE_PROB = 0.03  # a numeric lexicon is not uppercase
_ROWS_PER_CHUNK = 1024  # small enough to stay in the CPU cache


def add_spelling_variants(
    table: NgramTable, alphabet: str, separator_probs: Mapping[str, float] = SEPARATOR_PROBS
) -> NgramTable:
    """Adds transitions for separators, and lets a letter match its other case and unaccented form.

    Args:
        table: a table in host memory. Its arrays are modified in place.
        alphabet: the characters that `table` was compiled for.
        separator_probs: the fraction of the probability of `END` that moves to each separator.

    Returns:
        The modified table, with renormalized rows.
    """
    log_probs, next_state = map(np.asarray, table)
    variants = _list_variants(alphabet, is_uppercase_lm(table, alphabet))
    for start in range(0, len(log_probs), _ROWS_PER_CHUNK):
        rows = slice(start, start + _ROWS_PER_CHUNK)
        original_probs, original_next_states = np.exp(log_probs[rows].T, order="C"), next_state[rows].T.copy()
        probs, best_probs, best_next_states = (
            original_probs.copy(),
            original_probs.copy(),
            original_next_states.copy(),
        )

        end_probs = original_probs[END].copy()
        if start == 0:
            end_probs[0] += _LEADING_SEPARATOR_PROB
        transitions = [
            (column, original_probs[source_column] * weight, original_next_states[source_column])
            for column, source_column, weight in variants
        ]
        for separator, weight in separator_probs.items():
            if separator in alphabet:
                transitions.append((alphabet.index(separator) + 1, end_probs * weight, 0))
                probs[END] -= original_probs[END] * weight

        for column, prob, state in transitions:
            probs[column] += prob
            np.copyto(best_next_states[column], state, where=prob > best_probs[column])
            np.maximum(best_probs[column], prob, out=best_probs[column])
        log_probs[rows] = np.log(probs / probs.sum(axis=0)).T
        next_state[rows] = best_next_states.T
    return NgramTable(log_probs, next_state)


def is_uppercase_lm(table: NgramTable, alphabet: str) -> bool:
    """Returns whether the most probable second letter of a text is usually uppercase.

    `add_spelling_variants` does not change the result.
    """
    log_probs, next_state = map(np.asarray, table)
    return has_uppercase_bigrams(log_probs[0], log_probs[next_state[0]], alphabet)


def has_uppercase_bigrams(first_log_probs: np.ndarray, second_log_probs: np.ndarray, alphabet: str) -> bool:
    """Computes `is_uppercase_lm` from the rows of the start state, [token], and its successors."""
    bigram_probs = np.exp(first_log_probs[:, None] + second_log_probs[:, 1:])
    uppercase_probs, lowercase_probs = (
        bigram_probs.max(axis=1, where=[has_case(c) for c in alphabet], initial=0)
        for has_case in (str.isupper, str.islower)
    )
    return bool(
        uppercase_probs[uppercase_probs > lowercase_probs].sum()
        > max(4 * lowercase_probs[lowercase_probs >= uppercase_probs].sum(), _MIN_UPPERCASE_PROB)
    )


def match_uppercase_lm(alphabet: str, text: str) -> str:
    """Converts mostly uppercase words to uppercase. Handwritten block capitals often include a lowercase i.

    Accents are kept, because many uppercase lexicons omit them whether or not they are written.

    Args:
        alphabet: the model's characters. A letter whose uppercase form is not among them is unchanged.
        text: a prediction.

    Returns:
        `text` with those words converted, and all other words unchanged.
    """

    def convert_word(word: str) -> str:
        if sum(map(str.isupper, word)) < max(2, sum(map(str.islower, word))):
            return word
        return "".join(upper if len(upper := c.upper()) == 1 and upper in alphabet else c for c in word)

    return " ".join(map(convert_word, text.split(" ")))


def get_accent_weight(is_uppercase: bool) -> float:
    """Returns the probability of an accented variant, relative to that of the unaccented letter."""
    return _UPPERCASE_LM_ACCENT_WEIGHT if is_uppercase else _ACCENT_VARIANT_WEIGHT


def strip_accent(character: str) -> str:
    return unicodedata.normalize("NFD", character)[0]


def _list_variants(alphabet: str, is_uppercase: bool) -> list[tuple[int, int, float]]:
    """Returns (column, source column, weight) triples: `column` gains `weight` times the source's
    probability.
    """
    columns = {character: column for column, character in enumerate(alphabet, 1)}
    accent_weight = get_accent_weight(is_uppercase)
    variants = []
    for character, column in columns.items():
        case_weight = (
            _UPPERCASE_LM_VARIANT_WEIGHT if is_uppercase and character.islower() else _CASE_VARIANT_WEIGHT
        )
        unaccented = strip_accent(character)
        weights = {
            unaccented.swapcase(): case_weight * accent_weight,
            unaccented: accent_weight,
            character.swapcase(): case_weight,
        }
        variants += [
            (column, columns[c], weight) for c, weight in weights.items() if c in columns and c != character
        ]
    return variants
