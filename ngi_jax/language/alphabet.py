"""The characters that a model can emit, and their token ids."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from lm import END


def extend_alphabet(alphabet: str, texts: Iterable[str]) -> str:
    """Appends the space and the characters of `texts` that `alphabet` lacks. Existing ids do not change."""
    return alphabet + "".join(sorted(set(" ").union(*texts) - set(alphabet)))


def encode_text(text: str, alphabet: str) -> Int[np.ndarray, " time"]:
    """Maps `alphabet[i]` to token i + 1. Token 0 is the end token, the start token and the CTC blank."""
    return np.array([alphabet.index(character) + 1 for character in text], np.int32)


def decode_tokens(tokens: Iterable[int], alphabet: str) -> str:
    """Inverts `encode_text`, skipping `END` tokens."""
    return "".join(alphabet[token - 1] for token in tokens if token != END)
