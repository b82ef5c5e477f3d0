"""Compiles an n-gram for the vocabulary of a third-party decoder."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lm import END, NgramModel, NgramTable

_SPECIAL_TOKEN_LOG_PROB = np.log(1e-30)  # finite, so that a weight of 0 does not give NaN


def compile_ngram(model: NgramModel, vocabulary: Sequence[str], eos_id: int) -> NgramTable:
    """Compiles `model` to a table whose columns are a decoder's token ids, for `NgramInjection`.

    Args:
        model: a character n-gram.
        vocabulary: the decoder's tokens, indexed by id. A string of length 1 is that character. Any other
            string, such as "<pad>", is a special token: it has probability 0 and keeps the n-gram's state.
        eos_id: the token that gets the n-gram's end-of-text probability. As an input, it resets the state
            to the start of a text, so it can also be the start token.

    Returns:
        Host arrays of shape [state, len(vocabulary)]. A text starts in state 0.

    Raises:
        TypeError: if `vocabulary` is not a sequence of strings.
        ValueError: if `eos_id` is out of range, or `vocabulary` has no characters or repeats one.
    """
    if not isinstance(vocabulary, Sequence):
        raise TypeError(f"vocabulary must be a list of tokens in id order, got {type(vocabulary).__name__}")
    if invalid_tokens := [token for token in vocabulary if not isinstance(token, str)]:
        raise TypeError(f"vocabulary must contain only strings, got {invalid_tokens[0]!r}")
    if not 0 <= eos_id < len(vocabulary):
        raise ValueError(f"eos_id must be between 0 and {len(vocabulary) - 1}, got {eos_id}")
    character_ids = [index for index, token in enumerate(vocabulary) if len(token) == 1 and index != eos_id]
    alphabet = "".join(vocabulary[index] for index in character_ids)
    if not alphabet:
        raise ValueError("vocabulary must contain single-character tokens, but has none")
    if duplicates := [character for character, count in Counter(alphabet).items() if count > 1]:
        raise ValueError(f"vocabulary contains the character {duplicates[0]!r} more than once")

    source = model.compile(alphabet)
    state_count = len(source.log_probs)
    log_probs = np.full((state_count, len(vocabulary)), _SPECIAL_TOKEN_LOG_PROB, np.float32)
    next_state = np.repeat(np.arange(state_count, dtype=np.int32)[:, None], len(vocabulary), axis=1)
    log_probs[:, character_ids] = source.log_probs[:, END + 1 :]
    next_state[:, character_ids] = source.next_state[:, END + 1 :]
    log_probs[:, eos_id], next_state[:, eos_id] = source.log_probs[:, END], 0
    return NgramTable(log_probs, next_state)
