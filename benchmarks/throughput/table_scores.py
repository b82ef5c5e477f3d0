"""Scores texts with a dense n-gram table, to verify that two implementations built the same table."""

from collections.abc import Iterable, Iterator

import numpy as np


def score_texts(
    log_probs: np.ndarray, next_state: np.ndarray, alphabet: str, texts: Iterable[str]
) -> Iterator[float]:
    for text in texts:
        state, score = 0, 0.0
        for token in [alphabet.index(character) + 1 for character in text] + [0]:
            score += float(log_probs[state, token])
            state = next_state[state, token]
        yield score
