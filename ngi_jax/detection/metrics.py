"""Scores detected lines against labeled ones."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.optimize import linear_sum_assignment

from ngi_jax.pages.layout import Points

MIN_IOU = 0.5


class DetectionCounts(NamedTuple):
    """Counts that can be summed over pages.

    Attributes:
        reference_count: the labeled lines.
        detected_count: the detected lines.
        match_count: the matched pairs of a labeled and a detected line.
        pair_count: the pairs of consecutive labeled lines that are both matched.
        ordered_count: those of the pairs whose detected lines are in the same order.
    """

    reference_count: int = 0
    detected_count: int = 0
    match_count: int = 0
    pair_count: int = 0
    ordered_count: int = 0


def match_lines(references: Sequence[Points], detections: Sequence[Points]) -> Int[np.ndarray, " reference"]:
    """Returns each reference polygon's index in `detections`, or -1.

    The matching is one to one, and a pair's bounding boxes have an intersection over union of `MIN_IOU` or
    more.
    """
    first, second = (
        np.array([[polygon.min(axis=0), polygon.max(axis=0)] for polygon in polygons]).reshape(-1, 2, 2)
        for polygons in (references, detections)
    )
    sides = np.minimum(first[:, None, 1], second[None, :, 1]) - np.maximum(
        first[:, None, 0], second[None, :, 0]
    )
    intersections = sides.clip(0).prod(axis=-1)
    areas = np.add.outer(*((boxes[:, 1] - boxes[:, 0]).prod(axis=1) for boxes in (first, second)))
    ious = intersections / np.maximum(areas - intersections, 1e-9)
    rows, columns = linear_sum_assignment(np.where(ious >= MIN_IOU, ious, 0), maximize=True)
    matches = np.full(len(references), -1)
    matches[rows] = np.where(ious[rows, columns] >= MIN_IOU, columns, -1)
    return matches


def count_matches(references: Sequence[Points], detections: Sequence[Points]) -> DetectionCounts:
    """Compares the polygons of one page. Both sequences are in reading order."""
    matches = match_lines(references, detections)
    is_pair = (matches[:-1] >= 0) & (matches[1:] >= 0)
    counts = (matches >= 0, is_pair, is_pair & (np.diff(matches) > 0))
    return DetectionCounts(len(references), len(detections), *(int(mask.sum()) for mask in counts))


def summarize_counts(pages: Iterable[DetectionCounts]) -> dict[str, float]:
    """Returns `error` (1 - F1), `recall`, `precision` and `order`, each pooled over the lines of `pages`."""
    total = DetectionCounts(*map(sum, zip(*pages, strict=True)))
    return {
        "error": 1 - 2 * total.match_count / max(total.reference_count + total.detected_count, 1),
        "recall": total.match_count / max(total.reference_count, 1),
        "precision": total.match_count / max(total.detected_count, 1),
        "order": total.ordered_count / max(total.pair_count, 1),
    }
