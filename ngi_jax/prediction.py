"""The prediction for one image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from core_jax.io.images import UnreadableImage

__all__ = ["Correction", "Reading", "UnreadableImage", "Word"]

_LOG_PROB_COLUMN, _CHARACTER_COLUMN, _WORD_COLUMN = range(3)


class Word(NamedTuple):
    """A word of a `Reading`, and the probability that it is correct."""

    text: str
    confidence: float


class Correction(NamedTuple):
    """The new text of a reviewed line, and whether a person confirmed all of it."""

    reading: "Reading"
    is_checked: bool


@dataclass(frozen=True, slots=True)
class Reading:
    """The predicted text of one image. A confidence is the probability of being correct, from 0 to 1.

    Attributes:
        text: the best hypothesis.
        confidence: the confidence of the entire text.
        alternatives: with `n_best` above 1, (text, probability) pairs, starting with `text`.
        lead: the search score of `text` minus that of the second-best hypothesis.
        error_rate: the expected character error rate of `text`, from 0 to 1, deletions included. Unlike
            `confidence`, it ranks long lines. By default it is derived from `confidence`.
    """

    text: str
    confidence: float
    alternatives: tuple[tuple[str, float], ...] = ()
    # One row per character and one for the end token. If None, all words and characters have `confidence`.
    _token_scores: Float[np.ndarray, "token 3"] | None = field(default=None, repr=False, compare=False)
    lead: float = field(default=0.0, repr=False, compare=False)
    error_rate: float = field(default=math.nan, compare=False)

    def __post_init__(self) -> None:
        if math.isnan(self.error_rate):
            object.__setattr__(self, "error_rate", 1 - self.confidence ** (1 / max(len(self.text), 1)))

    @classmethod
    def from_confidences(
        cls,
        text: str,
        confidence: float,
        error_rate: float,
        words: Sequence[float],
        characters: Sequence[float],
    ) -> Self:
        """Rebuilds a stored reading. Its `log_probs` are those of the character confidences.

        Raises:
            ValueError: `words` or `characters` does not have one confidence for each unit of `text`.
        """
        word_lengths = [len(word) + 1 for word in text.split()]
        if (len(words), len(characters)) != (len(word_lengths), len(text)) or " ".join(text.split()) != text:
            raise ValueError(f"the word and character confidences do not match the text {text!r}")
        token_scores = np.ones((len(text) + 1, 3))
        token_scores[:-1, _CHARACTER_COLUMN] = characters
        token_scores[:, _WORD_COLUMN] = np.repeat(words, word_lengths) if text else confidence
        token_scores[:, _LOG_PROB_COLUMN] = np.log(token_scores[:, _CHARACTER_COLUMN].clip(1e-6))
        return cls(text, confidence, (), token_scores, error_rate=error_rate)

    @property
    def characters(self) -> tuple[float, ...]:
        """A confidence for each character of `text`, spaces included."""
        return tuple(self._get_column(_CHARACTER_COLUMN)[:-1].tolist())

    @property
    def words(self) -> tuple[Word, ...]:
        """The space-separated words of `text`, with their confidences."""
        confidences, words, start = self._get_column(_WORD_COLUMN).tolist(), [], 0
        for word in self.text.split():
            words.append(Word(word, confidences[start]))
            start += len(word) + 1
        return tuple(words)

    @property
    def log_probs(self) -> Float[np.ndarray, " token"]:
        """The uncalibrated log-probability of each character and of the end token."""
        return self._get_column(_LOG_PROB_COLUMN)

    def _get_column(self, column: int) -> np.ndarray:
        if self._token_scores is not None:
            return self._token_scores[:, column]
        token_count = len(self.text) + 1
        return np.full(
            token_count,
            np.log(self.confidence) / token_count if column == _LOG_PROB_COLUMN else self.confidence,
        )
