"""Corrects boxes that the network is not trained on: vertical words, and lines that cross columns."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from jaxtyping import Int

from gap_jax.boxes import Boxes, compute_union
from gap_jax.formats.numbers import is_number

_MIN_VERTICAL_ASPECT_RATIO = 1.5
_MIN_VERTICAL_LENGTH = 4  # characters; a shorter upright word can be tall too
_MAX_WORD_GAP = 0.6  # in text heights
_MAX_HEADER_HEIGHT = 4.5  # in text heights


def is_vertical(boxes: Boxes) -> np.ndarray:
    """Returns whether each box is too tall for its text to be horizontal."""
    widths, heights = (boxes.bounds[:, 2:] - boxes.bounds[:, :2]).T
    lengths = np.array([len(text) for text in boxes.texts])
    return (lengths >= _MIN_VERTICAL_LENGTH) & (heights > _MIN_VERTICAL_ASPECT_RATIO * widths)


def level_vertical_words(boxes: Boxes) -> Boxes:
    """Moves the words of each vertical line, from the bottom up, side by side into one horizontal box."""
    if not (seeds := is_vertical(boxes)).any():
        return boxes
    x0, y0, x1, y1 = boxes.bounds.T
    text_height = float(np.median((x1 - x0)[seeds]))
    lines: list[list[int]] = []
    is_free = np.ones(len(boxes), bool)
    # A box with spaces is a whole line, and a wide box of several characters is upright.
    can_continue = np.array([" " not in text for text in boxes.texts]) & (
        (y1 - y0 > x1 - x0) | [len(text) < 3 for text in boxes.texts]
    )
    for seed in np.flatnonzero(seeds & (y1 - y0 > 1.5 * boxes.compute_text_height())).tolist():
        is_aligned = np.maximum(np.abs(x0 - x0[seed]), np.abs(x1 - x1[seed])) < 0.15 * text_height
        is_aligned &= can_continue & can_continue[seed]
        line, neighbors = [], [seed] if is_free[seed] else []
        while neighbors:
            line += neighbors
            is_free[neighbors] = False
            gaps = np.maximum(y0 - y1[line].max(), y0[line].min() - y1)
            neighbors = np.flatnonzero(is_free & is_aligned & (gaps < _MAX_WORD_GAP * text_height)).tolist()
        lines += [sorted(line, key=lambda index: -y1[index])] if line else []

    bounds, height = (
        boxes.bounds.copy(),
        boxes.take(is_free).compute_text_height() if is_free.any() else text_height,
    )
    for line in lines:
        left, top, right, bottom = compute_union(boxes.bounds[line])
        is_beside = (boxes.centres[:, 1] > top) & (boxes.centres[:, 1] < bottom)
        beside = boxes.bounds[is_beside & is_free]
        if not len(beside):
            bottom = y1[is_beside].max()
        elif np.ptp(beside[:, 1::2]) < _MAX_HEADER_HEIGHT * height:
            bottom = beside[:, 3].max()
        else:  # the label of several rows
            bottom = (top + bottom + height) / 2
        edges = np.linspace(left, right, len(line) + 1)
        bounds[line] = [(start, bottom - height, end, bottom) for start, end in pairwise(edges)]
    return replace(boxes, bounds=bounds)


def split_across_columns(boxes: Boxes) -> tuple[Boxes, Int[np.ndarray, " part"]]:
    """Splits each box of several numbers at the spaces where most other rows have a gap between two boxes.

    Returns:
        The boxes, and the index in `boxes` of each.
    """
    parts: list[tuple[int, list[float], str]] = []
    x0, _, x1, _ = boxes.bounds.T
    for index, (text, (left, top, right, bottom)) in enumerate(
        zip(boxes.texts, boxes.bounds.tolist(), strict=True)
    ):
        start = 0
        if " " in text and all(map(is_number, text.split(" "))) and not is_number(text):
            scale, height = (right - left) / len(text), bottom - top
            for space in (position for position, char in enumerate(text) if char == " "):
                x = left + scale * (space + 0.5)
                is_left, is_right = (x0 < x - height) & (x1 > left), (x1 > x + height) & (x0 < right)
                is_left &= x1 > x - scale * len(text[:space].rpartition(" ")[2]) / 2
                is_right &= x0 < x + scale * len(text[space + 1 :].partition(" ")[0]) / 2
                if min((is_left & ~is_right).sum(), (is_right & ~is_left).sum()) >= 2 * max(
                    (is_left & is_right).sum(), 1
                ):
                    parts.append(
                        (index, [left + scale * start, top, x - height / 4, bottom], text[start:space])
                    )
                    start = space + 1
            left += scale * start + bool(start) * height / 8
        parts.append((index, [left, top, right, bottom], text[start:]))
    indices = np.array([part[0] for part in parts], int)
    if len(parts) == len(boxes):
        return boxes, indices
    bounds = np.array([part[1] for part in parts])
    bounds[:, 2] = bounds[:, ::2].max(axis=1)
    return replace(boxes.take(indices), bounds=bounds, texts=tuple(part[2] for part in parts)), indices
