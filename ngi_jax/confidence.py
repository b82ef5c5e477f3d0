"""Calibrates the search's token probabilities into the probability that a prediction is correct.

Characters, words and texts each have a logistic regression, fitted on validation data, and a fourth gives a
text's expected character error rate. There is one set per search type (greedy or beam) and kind of n-gram,
because each combination is miscalibrated differently.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from rapidfuzz.distance import Levenshtein

from ngi_jax.prediction import Reading

END_CHARACTER = "\n"  # represents the end token, after each text
_BIN_COUNT = 10
_MAX_SCORE_MARGIN = 8.0
_MIN_ERROR_PROB = 1e-4
_PRIOR_PRECISION = 4.0  # the inverse variance of a fitted weight around its prior value
_NEWTON_STEP_COUNT = 30


class Calibration(NamedTuple):
    """Regression weights for the leading features of `ConfidenceFeatures`.

    The defaults of the confidences are the identity. That of `error_rate` is the mean fit of two models on
    archival and present-day hands. It transfers because its input, the character confidence, is calibrated.
    """

    character: Sequence[float] = (1.0,)
    word: Sequence[float] = (1.0,)
    text: Sequence[float] = (1.0,)
    error_rate: Sequence[float] = (1.25, 1.3, -0.12)


def get_calibration_key(beam_size: int, lm_kind: str) -> str:
    """Returns the key of a calibration in a model file."""
    return f"{'greedy' if beam_size == 1 else 'beam'}, {lm_kind}"


class ConfidenceFeatures:
    """Computes the regression features of a batch of predictions.

    A word includes the space or `END_CHARACTER` that follows it.

    Args:
        code_points: the concatenated texts, each followed by `END_CHARACTER`.
        log_probs: the search's log-probability of each token.
        score_margins: each text's search score minus that of the second-best hypothesis.
    """

    def __init__(
        self,
        code_points: Int[np.ndarray, " token"],
        log_probs: Float[np.ndarray, " token"],
        score_margins: Float[np.ndarray, " text"],
    ) -> None:
        self._score_margins = np.clip(score_margins, 0, _MAX_SCORE_MARGIN)
        self.log_probs, self.is_end = log_probs, code_points == ord(END_CHARACTER)
        self._ends_word = self.is_end | (code_points == ord(" "))
        self.word_indices = _compute_group_indices(self._ends_word)  # of each token
        self.text_indices = _compute_group_indices(self.is_end[self._ends_word])  # of each word
        self._word_counts = np.bincount(self.text_indices)
        self._word_log_probs = np.bincount(self.word_indices, log_probs)
        self.is_multiword = self._word_counts > 1
        self.token_counts = np.diff(np.flatnonzero(self.is_end), prepend=-1)  # of each text

    def compute_confidences(self, calibration: Calibration) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the confidence of each token, word and text.

        A text's confidence is at most that of its least confident word, and equals it for a single word.
        """
        words = _predict_probs(self.compute_word_features(), calibration.word)
        min_word_confidences = np.minimum.reduceat(words, np.cumsum(self._word_counts) - self._word_counts)
        texts = np.minimum(
            _predict_probs(self.compute_text_features(words), calibration.text), min_word_confidences
        )
        characters = _predict_probs(self.compute_character_features(), calibration.character)
        return characters, words, np.where(self.is_multiword, texts, min_word_confidences)

    def compute_error_rates(
        self,
        character_confidences: Float[np.ndarray, " token"],
        text_confidences: Float[np.ndarray, " text"],
        calibration: Calibration,
    ) -> Float[np.ndarray, " text"]:
        """Returns each text's expected character error rate. That of an empty text is either 0 or 1."""
        rates = _predict_probs(
            self.compute_error_rate_features(character_confidences), calibration.error_rate
        )
        return np.where(self.token_counts > 1, rates, 1 - text_confidences)

    def compute_error_rate_features(
        self, character_confidences: Float[np.ndarray, " token"]
    ) -> Float[np.ndarray, "feature text"]:
        # A deleted character has no confidence of its own. The regression infers deletions from the others.
        start_offsets = np.cumsum(self.token_counts) - self.token_counts
        mean_error_probs = np.add.reduceat(1 - character_confidences, start_offsets) / self.token_counts
        logits = _compute_logits(np.log(np.maximum(mean_error_probs, _MIN_ERROR_PROB)))
        return np.array([logits, np.ones(len(logits)), np.log(self.token_counts)])

    def compute_character_features(self) -> Float[np.ndarray, "feature token"]:
        is_multiword, word_logits = (
            self.is_multiword[self.text_indices],
            _compute_logits(self._word_log_probs),
        )
        rows = (
            _compute_logits(self.log_probs),
            word_logits[self.word_indices],
            self._ends_word,
            is_multiword[self.word_indices],
        )
        return np.array([*rows, np.ones(len(self.log_probs))])

    def compute_word_features(self) -> Float[np.ndarray, "feature word"]:
        lengths, is_multiword = np.bincount(self.word_indices), self.is_multiword[self.text_indices]
        # An uncertain space lowers the confidence of both adjacent words.
        preceding_space_log_probs = np.roll(np.where(self.is_end, 0, self.log_probs)[self._ends_word], 1)
        min_log_probs = np.minimum.reduceat(self.log_probs, np.cumsum(lengths) - lengths)
        # In a multiword text, the margin does not identify the uncertain word.
        margins = self._score_margins[self.text_indices] * ~is_multiword
        rows = (
            _compute_logits(self._word_log_probs),
            np.log(lengths),
            np.expm1(preceding_space_log_probs),
            is_multiword,
            np.ones(len(lengths)),
        )
        return np.array([*rows, _compute_logits(min_log_probs), margins, rows[0] * is_multiword])

    def compute_text_features(
        self, word_confidences: Float[np.ndarray, " word"]
    ) -> Float[np.ndarray, "feature text"]:
        text_logits = _compute_logits(np.bincount(self.text_indices, np.log(word_confidences)))
        return np.array(
            [text_logits, np.log(self._word_counts), np.ones(len(text_logits)), self._score_margins]
        )


def fit_calibration(
    readings: Sequence[Reading], references: Sequence[str], prior: Calibration
) -> Calibration:
    """Fits the four logistic regressions to labeled predictions.

    Args:
        readings: the predictions. Empty ones are ignored.
        references: the correct text of each.
        prior: the mean of the Gaussian prior. With few predictions, the result stays close to it.

    Returns:
        The maximum a posteriori weights.
    """
    pairs = [
        (reading, reference) for reading, reference in zip(readings, references, strict=True) if reading.text
    ]
    if not pairs:
        return prior
    readings, references = zip(*pairs, strict=True)
    code_points = np.frombuffer(
        "".join(reading.text + END_CHARACTER for reading in readings).encode("utf-32-le"), np.uint32
    )
    log_probs = np.concatenate([reading.log_probs for reading in readings])
    extractor = ConfidenceFeatures(code_points, log_probs, np.array([reading.lead for reading in readings]))
    is_correct = _compute_correctness(readings, references)
    features = extractor.compute_character_features()
    character = _fit_logistic_regression(
        features[:, ~extractor.is_end], is_correct["character"], prior.character
    )
    error_rate = _fit_logistic_regression(
        extractor.compute_error_rate_features(_predict_probs(features, character)),
        compute_actual_error_rates(readings, references),
        prior.error_rate,
        np.sqrt(extractor.token_counts),  # errors cluster, so a text's weight is sublinear in its length
    )
    word = _fit_logistic_regression(
        features := extractor.compute_word_features(), is_correct["word"], prior.word
    )
    features = extractor.compute_text_features(_predict_probs(features, word))[:, extractor.is_multiword]
    return Calibration(
        character,
        word,
        _fit_logistic_regression(features, is_correct["text"][extractor.is_multiword], prior.text),
        error_rate,
    )


def calibration_errors(readings: Sequence[Reading], truths: Sequence[str]) -> dict[str, float]:
    """Computes the expected calibration error of the confidences.

    This is the gap between confidence and accuracy in ten equal-width bins, weighted by bin size. A word or
    character is correct if the minimal edit script from the prediction to the reference leaves it unchanged.
    For `error_rate`, it is the gap between the expected and the actual character error rate of the texts.

    Args:
        readings: the predictions.
        truths: the correct text of each.

    Returns:
        The error, from 0 to 1, under the keys `text`, `word`, `character` and `error_rate`.
    """
    estimates = {
        "text": [reading.confidence for reading in readings],
        "word": [word.confidence for reading in readings for word in reading.words],
        "character": [confidence for reading in readings for confidence in reading.characters],
        "error_rate": [reading.error_rate for reading in readings],
    }
    outcomes = _compute_correctness(readings, truths) | {
        "error_rate": compute_actual_error_rates(readings, truths)
    }
    errors = {}
    for name, actual in outcomes.items():
        expected = np.array(estimates[name])
        gaps = np.bincount(np.minimum(expected * _BIN_COUNT, _BIN_COUNT - 1).astype(int), expected - actual)
        errors[name] = float(np.abs(gaps).sum() / max(len(actual), 1))
    return errors


def compute_actual_error_rates(readings: Sequence[Reading], references: Sequence[str]) -> np.ndarray:
    """Returns the value that `Reading.error_rate` estimates: each text's CER, capped at 1."""
    return np.array(
        [
            min(Levenshtein.distance(reading.text, reference) / max(len(reference), 1), 1.0)
            for reading, reference in zip(readings, references, strict=True)
        ]
    )


def _compute_correctness(
    readings: Sequence[Reading], references: Sequence[str]
) -> dict[str, Bool[np.ndarray, " unit"]]:
    is_correct: dict[str, list[bool]] = {"text": [], "word": [], "character": []}
    for reading, reference in zip(readings, references, strict=True):
        is_correct["text"].append(reading.text == reference)
        is_correct["word"] += _mark_unedited(reading.text.split(), reference.split())
        is_correct["character"] += _mark_unedited(reading.text, reference)
    return {unit: np.array(flags, bool) for unit, flags in is_correct.items()}


def _mark_unedited(prediction: Sequence[str], reference: Sequence[str]) -> list[bool]:
    edited = {edit.src_pos for edit in Levenshtein.editops(prediction, reference) if edit.tag != "insert"}
    return [index not in edited for index in range(len(prediction))]


def _fit_logistic_regression(
    features: np.ndarray,
    targets: np.ndarray,
    prior: Sequence[float],
    sample_weights: np.ndarray | float = 1.0,
) -> list[float]:
    """Fits a logistic regression with a Gaussian prior, by Newton's method with a bounded step size."""
    weights = np.pad(prior, (0, len(features) - len(prior)))
    prior = weights.tolist()
    for _ in range(_NEWTON_STEP_COUNT):
        probs = _predict_probs(features, weights.tolist())
        gradient = features @ (sample_weights * (probs - targets)) + _PRIOR_PRECISION * (weights - prior)
        curvatures = sample_weights * probs * (1 - probs)
        hessian = (features * curvatures) @ features.T + _PRIOR_PRECISION * np.eye(len(prior))
        step = np.linalg.solve(hessian, gradient)
        weights -= step / max(1, np.abs(step @ features).max(initial=0) / 2)
    return [round(weight, 4) for weight in weights.tolist()]


def _predict_probs(features: Float[np.ndarray, "feature unit"], weights: Sequence[float]) -> np.ndarray:
    probs: np.ndarray = 1 / (1 + np.exp(-np.dot(weights, features[: len(weights)]).clip(-60, 60)))
    return probs


def _compute_logits(log_probs: np.ndarray) -> np.ndarray:
    logits: np.ndarray = np.maximum(log_probs, -30) - np.log(-np.expm1(np.minimum(log_probs, -1e-6)))
    return logits


def _compute_group_indices(is_last: Bool[np.ndarray, " element"]) -> Int[np.ndarray, " element"]:
    """Returns each element's group index, given a mask of the last element of each group."""
    return np.cumsum(is_last) - is_last
