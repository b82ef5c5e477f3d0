"""Maps raw scores to the probability of being correct. See docs/results/table-model.md for the fit."""

import numpy as np

# The slope and the intercept of a logistic regression on the score's logit.
_STRUCTURE_COEFFICIENTS = 0.69, 1.54
_TEXT_COEFFICIENTS = 0.70, -0.07
_EPSILON = 1e-5


def calibrate_structure_confidence(scores: np.ndarray) -> np.ndarray:
    """Converts the network's cell scores to the probability that a cell has exactly the right boxes."""
    return _apply_platt_scaling(scores, *_STRUCTURE_COEFFICIENTS)


def calibrate_text_confidence(scores: np.ndarray) -> np.ndarray:
    """Converts the OCR scores of words' least certain characters to the probability that a word is right."""
    return _apply_platt_scaling(scores, *_TEXT_COEFFICIENTS)


def _apply_platt_scaling(scores: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    scores = scores.clip(_EPSILON, 1 - _EPSILON)
    return 1 / (1 + np.exp(-slope * np.log(scores / (1 - scores)) - intercept))
