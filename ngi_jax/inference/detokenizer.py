"""Converts a batch of decoded tokens into `Reading`s."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from lm import END
from ngi_jax.confidence import END_CHARACTER, Calibration, ConfidenceFeatures
from ngi_jax.prediction import Reading


class Detokenizer:
    """Converts token ids to text, for a model with the given `alphabet`."""

    def __init__(self, alphabet: str) -> None:
        self._code_points = np.array(
            [ord(END_CHARACTER), *(ord(" " if c.isspace() else c) for c in alphabet)], np.uint32
        )

    def build_readings(
        self,
        tokens: Int[np.ndarray, "row time"],
        log_probs: Float[np.ndarray, "row time"],
        score_margins: Float[np.ndarray, " row"],
        calibration: Calibration,
    ) -> list[Reading]:
        """Builds the readings of a batch. It is vectorized, since per-row work would limit throughput.

        Args:
            tokens: each row's characters, padded with `END`.
            log_probs: the log-probability of each token.
            score_margins: each row's search score minus that of the second-best hypothesis.
            calibration: converts these to confidences.

        Returns:
            One reading per row, without alternatives.
        """
        texts, code_points, log_probs = self._detokenize(tokens, log_probs)
        features = ConfidenceFeatures(code_points, log_probs, score_margins)
        characters, words, text_confidences = features.compute_confidences(calibration)
        error_rates = features.compute_error_rates(characters, text_confidences, calibration).tolist()
        token_scores = np.column_stack([log_probs, characters, words[features.word_indices]])
        end_offsets = (np.flatnonzero(features.is_end) + 1).tolist()
        return [
            Reading(text, confidence, (), token_scores[end - len(text) - 1 : end], margin, error_rate)
            for text, confidence, end, margin, error_rate in zip(
                texts,
                text_confidences.tolist(),
                end_offsets,
                score_margins.tolist(),
                error_rates,
                strict=True,
            )
        ]

    def decode_texts(self, tokens: Int[np.ndarray, "row time"]) -> list[str]:
        return self._detokenize(tokens, np.zeros(tokens.shape))[0]

    def _detokenize(
        self, tokens: np.ndarray, log_probs: np.ndarray
    ) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Drops repeated, leading and trailing spaces, and adds their log-probability to the next token."""
        is_emitted = np.arange(tokens.shape[1]) <= np.count_nonzero(tokens != END, axis=1, keepdims=True)
        code_points, log_probs = self._code_points[tokens[is_emitted]], log_probs[is_emitted]
        for shift in (1, -1):
            if (is_redundant := (code_points == ord(" ")) & (np.roll(code_points, shift) <= ord(" "))).any():
                code_points, log_probs = (
                    code_points[~is_redundant],
                    np.bincount(np.cumsum(~is_redundant) - ~is_redundant, log_probs),
                )
        return code_points.tobytes().decode("utf-32-le").split(END_CHARACTER)[:-1], code_points, log_probs


def add_alternatives(reading: Reading, texts: Sequence[str], scores: Sequence[float], count: int) -> Reading:
    """Returns `reading` with up to `count` alternatives, from the hypotheses' `texts` and `scores`.

    Equal texts are merged. The probabilities of the other texts are proportional to their exponentiated
    scores, and sum to at most `1 - reading.confidence`.
    """
    weights: dict[str, float] = defaultdict(float)
    for text, score in zip(texts, scores, strict=True):
        weights[text] += math.exp(score - scores[0])
    best_weight = weights.pop(reading.text)
    others = sorted(weights.items(), key=lambda other: -other[1])
    max_scale = (1 - reading.confidence) / (sum(weights.values()) or 1)
    scale = min(reading.confidence / max([best_weight, *weights.values()]), max_scale)
    alternatives = [(reading.text, reading.confidence), *((text, weight * scale) for text, weight in others)]
    return replace(reading, alternatives=tuple(alternatives[:count]))


def apply_respelling(reading: Reading, respell: Callable[[str], str]) -> Reading:
    """Applies `respell`, which must preserve the length of the text."""
    return reading if (text := respell(reading.text)) == reading.text else replace(reading, text=text)
