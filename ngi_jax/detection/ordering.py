"""Groups detected lines into text blocks, and sorts the blocks into reading order.

The order of blocks follows Breuel (2003), "High performance document layout analysis": a block precedes those
below it, and those in a column to its right.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from ngi_jax.detection import maps
from ngi_jax.detection.decoding import find_components
from ngi_jax.detection.line import DetectedLine

# Lengths are in median line heights.
_MAX_LINE_SPACING = 2.5  # between consecutive baselines of a block
_MAX_ROW_OFFSET = 0.4  # between the baselines of two lines in one row
_MAX_OVERHANG = 1.0  # by which a line may reach into the next column


def sort_lines(lines: Sequence[DetectedLine]) -> list[DetectedLine]:
    """Returns `lines` in reading order, with `region` set. The page may have any orientation."""
    if not lines:
        return []
    ends = np.array([line.baseline[[0, -1]] for line in lines])
    direction = maps.normalize_vectors((ends[:, 1] - ends[:, 0]).sum(axis=0))
    x, y = ends @ direction, (ends @ maps.compute_normals(direction)).mean(axis=1)
    height = float(np.median([_compute_height(line) for line in lines]))
    lefts, rights, y = x.min(axis=1) / height, x.max(axis=1) / height, y / height

    blocks = _find_blocks(lefts, rights, y)
    boxes = np.array(
        [[np.median(lefts[block]), y[block[0]], np.median(rights[block]), y[block[-1]]] for block in blocks]
    )
    return [
        replace(lines[index], region=region)
        for region, block_index in enumerate(_sort_blocks(boxes))
        for index in blocks[block_index]
    ]


def _compute_height(line: DetectedLine) -> float:
    """Returns the polygon's area divided by the baseline's length."""
    x, y = line.polygon.T
    area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    return max(area / max(np.linalg.norm(line.baseline[-1] - line.baseline[0]), 1), 1)


def _find_overlaps(lefts: np.ndarray, rights: np.ndarray) -> Bool[np.ndarray, "item item"]:
    """Returns which pairs of intervals share a column."""
    overlaps = np.minimum.outer(rights, rights) - np.maximum.outer(lefts, lefts)
    return overlaps >= np.minimum(np.minimum.outer(rights - lefts, rights - lefts) / 2, _MAX_OVERHANG)


def _find_blocks(lefts: np.ndarray, rights: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Chains each line to the one below it, unless either has a second neighbor on that side."""
    drops = y[None] - y[:, None]
    is_near = _find_overlaps(lefts, rights) & (drops > 0) & (drops < _MAX_LINE_SPACING)
    drops = np.where(is_near, drops, np.inf)
    is_next = is_near & (drops < drops.min(axis=1, keepdims=True) + _MAX_ROW_OFFSET)
    is_previous = is_near & (drops < drops.min(axis=0, keepdims=True) + _MAX_ROW_OFFSET)
    is_link = (
        is_next & is_previous & (is_next.sum(axis=1) == 1)[:, None] & (is_previous.sum(axis=0) == 1)[None]
    )
    return [block[y[block].argsort()] for block in find_components(len(y), np.argwhere(is_link))]


def _sort_blocks(boxes: Float[np.ndarray, "block 4"]) -> list[int]:
    """Sorts blocks topologically. A box has the first and the last baseline as its top and its bottom."""
    lefts, tops, rights, bottoms = boxes.T
    overlaps, middles = _find_overlaps(lefts, rights), (tops + bottoms) / 2
    is_above = overlaps & np.less.outer(middles, middles)
    is_left = ~overlaps & np.less.outer(lefts, lefts)
    is_beside = np.less.outer(tops, bottoms + _MAX_ROW_OFFSET)
    is_beside &= is_beside.T.copy()
    precedes = is_above | (is_left & is_beside)

    order: list[int] = []
    predecessor_counts = precedes.sum(axis=0).astype(float)
    while len(order) < len(boxes):
        candidates = np.flatnonzero(predecessor_counts == predecessor_counts.min())  # above 0 only in a cycle
        index = candidates[tops[candidates].argmin()]
        order.append(int(index))
        predecessor_counts -= precedes[index]
        predecessor_counts[index] = np.inf
    return order
