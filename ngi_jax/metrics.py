"""Character and word error rates."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from rapidfuzz.distance import Levenshtein


def error_rates(predictions: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Computes the corpus-level CER and WER: total edit distance over total reference length.

    Args:
        predictions: the predicted texts. The comparison is sensitive to case and punctuation.
        references: the correct text of each.

    Returns:
        Fractions, under the keys `cer` and `wer`.

    Raises:
        ValueError: if all references are empty, or the two sequences differ in length.
    """
    return compute_rates(count_errors(predictions, references))


def count_errors(predictions: Sequence[str], references: Sequence[str]) -> Int[np.ndarray, "image unit 2"]:
    """Returns each image's edit distance and reference length, in characters and in words."""
    if not any(references):
        raise ValueError("cannot compute error rates: all reference labels are empty")
    return np.array(
        [
            [
                (Levenshtein.distance(a, b), len(b))
                for a, b in ((prediction, reference), (prediction.split(), reference.split()))
            ]
            for prediction, reference in zip(predictions, references, strict=True)
        ]
    )


def compute_rates(counts: Int[np.ndarray, "image unit 2"]) -> dict[str, float]:
    """Computes CER and WER from rows of `count_errors`, or from sums of such rows."""
    edits, lengths = counts.sum(axis=0).T
    return dict(zip(("cer", "wer"), (edits / np.maximum(lengths, 1)).tolist(), strict=True))
