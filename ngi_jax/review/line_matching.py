"""Finds the lines of a layout in a later version of it."""

from collections import Counter

import numpy as np

from ngi_jax.pages.layout import Layout, Line, Points

_MIN_IOU = 0.9  # between the boxes of a line before and after its polygon was edited


def match_lines(old: Layout, new: Layout) -> list[int | None]:
    """Returns the index in `new` of each line of `old`, or None unless the match is one-to-one.

    A match has the same polygon, or the same ID and nearly the same box. An ID alone is not sufficient,
    because segmentation tools reuse IDs for other lines.
    """
    scale = np.divide(new.size, old.size) if new.size and old.size else np.ones(2)
    indices_by_polygon: dict[bytes, list[int]] = {}
    for index, line in enumerate(new_lines := new.lines):
        indices_by_polygon.setdefault(line.polygon.tobytes(), []).append(index)
    index_by_id = {line.id: index for index, line in enumerate(new_lines)}

    def match_line(line: Line) -> int | None:
        polygon, index = line.polygon * scale, index_by_id.get(line.id)
        if len(polygon) and len(identical_indices := indices_by_polygon.get(polygon.tobytes(), [])) == 1:
            return identical_indices[0]
        is_match = index is not None and _compute_iou(polygon, new_lines[index].polygon) >= _MIN_IOU
        return index if is_match else None

    indices = list(map(match_line, old.lines))
    match_counts = Counter(indices)
    return [index if match_counts[index] == 1 else None for index in indices]


def _compute_iou(first: Points, second: Points) -> float:
    """Returns the intersection over union of two polygons' bounding boxes."""
    if not len(first) or not len(second):
        return 0.0
    top_left = np.maximum(first.min(axis=0), second.min(axis=0))
    intersection = (np.minimum(first.max(axis=0), second.max(axis=0)) - top_left).clip(0).prod()
    union = np.ptp(first, axis=0).prod() + np.ptp(second, axis=0).prod() - intersection
    return float(intersection / max(union, 1e-9))
