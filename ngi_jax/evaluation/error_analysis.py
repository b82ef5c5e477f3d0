"""Breaks recognition errors down by character and by expected error rate."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from rapidfuzz.distance import Levenshtein

from ngi_jax.prediction import Reading


class AlignedSpan(NamedTuple):
    """A substring of a prediction, and the substring of the reference that is aligned with it."""

    predicted: str
    reference: str


class ReviewPoint(NamedTuple):
    """The result of manually correcting all predictions whose `error_rate` is above `threshold`."""

    threshold: float
    reviewed_fraction: float
    cer: float  # after correction
    accuracy: float  # exact-match accuracy of the unreviewed predictions


def compute_edit_distances(texts: Sequence[str], references: Sequence[str]) -> Int[np.ndarray, " image"]:
    """Returns the Levenshtein distance between each text and its reference."""
    pairs = zip(texts, references, strict=True)
    return np.array([Levenshtein.distance(text, reference) for text, reference in pairs])


def align_texts(text: str, reference: str) -> list[AlignedSpan]:
    """Splits `text` and `reference` into the spans of a minimum edit distance alignment."""
    return [
        AlignedSpan(text[opcode.src_start : opcode.src_end], reference[opcode.dest_start : opcode.dest_end])
        for opcode in Levenshtein.opcodes(text, reference)
    ]


def count_confusions(texts: Sequence[str], references: Sequence[str]) -> Counter[AlignedSpan]:
    """Counts single-character errors. `predicted` is empty for a deletion, `reference` for an insertion."""
    return Counter(
        AlignedSpan(
            "" if edit.tag == "insert" else text[edit.src_pos],
            "" if edit.tag == "delete" else reference[edit.dest_pos],
        )
        for text, reference in zip(texts, references, strict=True)
        for edit in Levenshtein.editops(text, reference)
    )


def compute_review_curve(
    predictions: Sequence[Reading], references: Sequence[str], fractions: Sequence[float]
) -> list[ReviewPoint]:
    """Simulates manual correction of the predictions with the highest expected error rate.

    Args:
        predictions: one per image.
        references: the reference text of each image.
        fractions: review budgets, as fractions of the number of images.

    Returns:
        For each budget, the point with the largest `reviewed_fraction` that does not exceed it. Predictions
        with equal `error_rate` are all reviewed or all unreviewed.
    """
    # Rounded to the precision of the output files, so that a threshold can be applied to them.
    negated_rates = -np.array([prediction.error_rate for prediction in predictions]).round(4)
    order = negated_rates.argsort()
    distances = compute_edit_distances([prediction.text for prediction in predictions], references)[order]
    thresholds: Float[np.ndarray, " step"] = np.append(negated_rates[order], np.inf)
    remaining_errors, remaining_correct = (
        np.append(values[::-1].cumsum()[::-1], 0) for values in (distances, distances == 0)
    )
    image_count, character_count = len(predictions), sum(map(len, references))
    budgets = [int(fraction * image_count + 1e-9) for fraction in fractions]
    reviewed_counts = thresholds.searchsorted(thresholds[budgets]).tolist()
    return [
        ReviewPoint(
            threshold=max(-thresholds[count], 0),
            reviewed_fraction=count / image_count,
            cer=remaining_errors[count] / character_count,
            accuracy=remaining_correct[count] / (image_count - count) if count < image_count else 1,
        )
        for count in reviewed_counts
    ]
