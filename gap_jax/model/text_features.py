"""Coarse categorical features of a box's text, which indicate whether it continues the previous line."""

import unicodedata
from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt8

TEXT_FEATURE_COUNT, TEXT_CLASS_COUNT = 4, 12  # class 0 of each feature is "unknown"
_BY_CATEGORY = {"Lu": 1, "Lt": 1, "Ll": 2, "Nd": 3, "Ps": 4, "Pe": 5, "Pd": 6, "Sc": 7}
_BY_CHARACTER = {"−": 6, ",": 8, ";": 8, "/": 8, "&": 8, ".": 9, ":": 10}


def compute_text_features(texts: Sequence[str]) -> UInt8[np.ndarray, "box text_feature"]:
    """Classifies each text's first character, last character, digit/letter mix and bracket balance."""
    return np.array([_classify_text(text.strip()) for text in texts], np.uint8).reshape(
        -1, TEXT_FEATURE_COUNT
    )


def _classify_text(text: str) -> tuple[int, ...]:
    if not text:
        return (0,) * TEXT_FEATURE_COUNT
    digit_count, letter_count = sum(map(str.isdigit, text)), sum(map(str.isalpha, text))
    content_class = 1 + bool(digit_count) + 2 * bool(letter_count) + (digit_count > letter_count > 0)
    bracket_balance = sum(map(text.count, "([")) - sum(map(text.count, ")]"))
    return (
        _classify_character(text[0]),
        _classify_character(text[-1]),
        content_class,
        1 + (bracket_balance > 0) + 2 * (bracket_balance < 0),
    )


def _classify_character(character: str) -> int:
    category = unicodedata.category(character)
    default_class = 0 if category.startswith("L") else 11  # caseless letters are "unknown"
    return _BY_CHARACTER.get(character) or _BY_CATEGORY.get(category, default_class)
