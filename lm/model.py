"""The public n-gram model class."""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Self, TextIO

import numpy as np
from jaxtyping import Float

from lm import arpa, kneser_ney, mixing
from lm.table import NgramTable, compile_table
from lm.tokens import (
    SPECIAL_TOKENS,
    START,
    STOP,
    build_vocabulary,
    encode_lines,
    is_normalized,
    normalize_text,
)
from lm.trie import MAX_ORDER, Level, Trie


class NgramModel(Trie):
    """A character n-gram language model with back-off.

    >>> model = NgramModel.estimate({"Martin": 11, "Petit": 9, "Robert": 8}, order=3)
    >>> model.score("Martin") > model.score("Mortin")
    True
    """

    @classmethod
    def estimate(
        cls, texts: Iterable[str] | Mapping[str, int], order: int = 5, *, min_count: int = 1
    ) -> Self:
        """Estimates an interpolated modified Kneser-Ney model.

        Args:
            texts: the training texts, or a mapping from text to count. Texts are normalized to NFC with
                single spaces, and empty ones are ignored.
            order: the maximum n-gram length, from 1 to 16.
            min_count: n-grams that occur in fewer texts than this are pruned, and back off. Their characters
                stay in the vocabulary.

        Returns:
            The model.

        Raises:
            TypeError: `texts` is a single string.
            ValueError: there is no text, a count is not a nonnegative integer, or `order` is invalid.
        """
        entries, counts = list(_reject_single_string(texts)), None
        if isinstance(texts, Mapping):
            counts = np.array(list(texts.values()), float)
            is_valid = np.isfinite(counts) & (counts >= 0) & (counts == np.round(counts))
            if not is_valid.all():
                index = is_valid.argmin()
                raise ValueError(
                    f"counts must be nonnegative integers, got {counts[index]:g} for {entries[index]!r}"
                )
        lines = "\n".join(entries)
        if lines.count("\n") >= len(entries) or not is_normalized(lines):
            entries = list(map(normalize_text, entries))
        if counts is not None:
            counts = counts * np.fromiter(map(bool, entries), bool)
            entries, counts = list(compress(entries, counts.tolist())), counts[counts > 0]
        return cls._from_normalized_lines("\n".join(filter(None, entries)), counts, order, min_count)

    @classmethod
    def from_lines(cls, text: str, order: int = 5) -> Self:
        """Estimates a model from the lines of `text`, like `estimate` but without a string for each line.

        Args:
            text: the training texts, separated by newlines.
            order: the maximum n-gram length, from 1 to 16.

        Returns:
            The model.

        Raises:
            ValueError: there is no text, or `order` is out of range.
        """
        if is_normalized(text := text.strip()):
            return cls._from_normalized_lines(text, None, order)
        return cls.estimate(text.split("\n"), order)

    @classmethod
    def _from_normalized_lines(
        cls, lines: str, counts: np.ndarray | None, order: int, min_count: int = 1
    ) -> Self:
        if not 1 <= order <= MAX_ORDER:
            raise ValueError(f"order must be between 1 and {MAX_ORDER}, got {order}")
        if not lines:
            raise ValueError("there is no text to estimate an n-gram from")
        return cls(*kneser_ney.estimate(lines, counts, order, min_count))

    @classmethod
    def from_arpa(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a character-level ARPA file.

        Args:
            path: the file, plain or gzipped.

        Returns:
            The model.

        Raises:
            ValueError: the file is malformed, truncated, word-level or a KenLM binary.
        """
        try:
            return cls(*arpa.parse(Path(path).read_bytes()))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error

    def write_arpa(self, stream: TextIO) -> None:
        """Writes the model in ARPA format, which `from_arpa` reads back exactly.

        Args:
            stream: the output text stream. Space is written as `<space>`.
        """
        stream.writelines(arpa.format_lines(self))

    @classmethod
    def mix(cls, models: Sequence["NgramModel"], weights: Sequence[float] | None = None) -> Self:
        """Interpolates models linearly.

        Args:
            models: models of any orders and vocabularies.
            weights: one relative weight per model; equal by default.

        Returns:
            A back-off model over the union of the models' n-grams.

        Raises:
            ValueError: `weights` has the wrong length, has a negative or non-finite value, or is all zeros.
        """
        weight_array = np.ones(len(models)) if weights is None else np.array(weights, float)
        if len(weight_array) != len(models):
            raise ValueError(f"{len(models)} models need {len(models)} weights, got {len(weight_array)}")
        if not (np.isfinite(weight_array).all() and (weight_array >= 0).all() and weight_array.any()):
            raise ValueError(f"weights must be nonnegative and not all zero, got {weight_array.tolist()}")
        return cls(*mixing.mix(models, weight_array / weight_array.sum()))

    def score(self, text: str) -> float:
        """Returns the log10 probability of `text`, including its end-of-sequence token."""
        return float(self.scores([text])[0])

    def scores(self, texts: Iterable[str]) -> Float[np.ndarray, " text"]:
        """Computes `score` for many texts at once.

        Args:
            texts: the texts. Unknown characters are scored as `<unk>`.

        Returns:
            The log10 probabilities, [text].
        """
        return self._compute_scores_and_lengths(texts)[0]

    def perplexity(self, texts: Iterable[str] | Mapping[str, int]) -> float:
        """Computes the perplexity per token.

        Args:
            texts: the texts, or a mapping from text to count.

        Returns:
            The perplexity. As in KenLM, end-of-sequence tokens and unknown characters count as tokens.

        Raises:
            ValueError: there is no text.
        """
        scores, lengths = self._compute_scores_and_lengths(texts)
        counts = np.array(list(texts.values())) if isinstance(texts, Mapping) else np.ones(len(scores))
        if not counts.any():
            raise ValueError("there is no text to score")
        return float(10 ** -(np.sum(scores * counts) / np.sum(lengths * counts)))

    def compile(self, alphabet: str) -> NgramTable:
        """Compiles the model to a dense table in host memory.

        Args:
            alphabet: the characters of columns 1 onward. Column 0 is `END`.

        Returns:
            A table of shape [state, len(alphabet) + 1], whose rows are normalized over those columns.

        Raises:
            ValueError: the table would have more than `table.CAPACITIES[-1]` states.
        """
        return compile_table(self, alphabet)

    @property
    def characters(self) -> str:
        """The vocabulary without the special tokens, in code point order."""
        return "".join(self.vocabulary[len(SPECIAL_TOKENS) :])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the model as named arrays, for a container such as safetensors."""
        arrays = {"characters": np.array([ord(character) for character in self.characters], np.int32)}
        for order, level in enumerate(self.levels, 1):
            arrays |= {f"{order}/{name}": array for name, array in level._asdict().items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Builds a model from the result of `to_arrays`."""
        orders = range(1, len(arrays) // len(Level._fields) + 1)
        levels = tuple(Level(*(arrays[f"{order}/{name}"] for name in Level._fields)) for order in orders)
        return cls(build_vocabulary(map(chr, arrays["characters"])), levels)

    def _compute_scores_and_lengths(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        nfc_texts = [
            unicodedata.normalize("NFC", text).replace("\n", " ") for text in _reject_single_string(texts)
        ]
        if not nfc_texts:
            return np.zeros(0), np.zeros(0)
        tokens = encode_lines("\n".join(nfc_texts), self.vocabulary)
        starts, stops = np.flatnonzero(tokens == START), np.flatnonzero(tokens == STOP)
        scores = np.where(tokens == START, 0, self.score_tokens(tokens, tokens == START))
        return np.add.reduceat(scores, starts), stops - starts


def _reject_single_string(texts: Iterable[str]) -> Iterable[str]:
    if isinstance(texts, str):
        raise TypeError(f"texts must be an iterable of strings, got the single string {texts[:40]!r}")
    return texts
