"""Assigns the predicted words of a line to the word boxes of its layout file."""

import math
import unicodedata
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel

from ngi_jax.pages.crop import compute_line_axes
from ngi_jax.pages.layout import Line, WordBox
from ngi_jax.prediction import Reading

# The (word count, box count) that a match may have.
_MATCH_SHAPES = [(1, 1), *((count, 1) for count in range(2, 7)), *((1, count) for count in range(2, 7))]
_MERGE_COST = 1.5  # per additional word or box; a width error of one standard deviation costs 0.5
_WIDTH_VARIANCE = 0.5  # of a word's width, in squared characters per character
_TEXT_WEIGHT = 2.0  # subtracted if the previous text of the boxes equals the predicted words


class Match(NamedTuple):
    """Consecutive predicted words, and the consecutive boxes that contain them."""

    boxes: Sequence[WordBox]
    text: str
    confidence: float
    word_slice: slice  # into `Reading.words`


def match_words(line: Line, boxes: Sequence[WordBox], prediction: Reading) -> list[Match]:
    """Partitions the words and boxes into matches, by the boxes' positions, widths and previous text.

    Returns:
        The matches in text order. A single match covers the line if no finer partition exists.
    """
    words = prediction.words
    if not words or not boxes:
        return []
    if len(words) > 1 and [box.text for box in boxes] == [word.text for word in words]:
        return [Match([boxes[i]], *word, slice(i, i + 1)) for i, word in enumerate(words)]
    widths = np.array([len(box.text) or 1 for box in boxes], float)
    if len(boxes) > 1 and all(len(box.polygon) for box in boxes):
        direction = compute_line_axes(line.polygon, line.baseline, line.rotation)[0]
        if any(unicodedata.bidirectional(character) in ("R", "AL") for character in prediction.text):
            order = list(range(len(boxes)))  # the logical order of bidirectional text is not its visual order
        else:
            order = np.argsort([(box.polygon @ direction).mean() for box in boxes], kind="stable").tolist()
        boxes = [boxes[index] for index in order]
        widths = np.array([max(np.ptp(box.polygon @ direction), 1e-6) for box in boxes])
    slices = _align([word.text for word in words], [box.text for box in boxes], widths)
    if len(slices) < 2:
        return [Match(boxes, prediction.text, prediction.confidence, slice(None))]
    return [
        Match(
            boxes[box_slice],
            " ".join(word.text for word in words[word_slice]),
            math.prod(word.confidence for word in words[word_slice]),
            word_slice,
        )
        for word_slice, box_slice in slices
    ]


def reorder_boxes(boxes: Sequence[WordBox], matches: Sequence[Match]) -> None:
    """Permutes the elements of `boxes`, which are in file order, into the order of `matches`."""
    elements = [box.element for match in matches for box in match.boxes]
    if elements and elements != [box.element for box in boxes]:
        parent = elements[0].getparent()
        assert parent is not None
        replacements = dict(zip((box.element for box in boxes), elements, strict=True))
        parent[:] = [replacements.get(child, child) for child in parent]


def _align(words: list[str], box_texts: list[str], widths: np.ndarray) -> list[tuple[slice, slice]]:
    """Returns the (word, box) slices of the minimum-cost monotonic alignment, or [] if there is none."""
    box_lengths = (widths * sum(map(len, words)) / widths.sum()).tolist()  # in characters
    best: dict[tuple[int, int], tuple[float, list[tuple[slice, slice]]]] = {(0, 0): (0.0, [])}
    for word_index, box_index in product(range(len(words)), range(len(box_texts))):
        if (word_index, box_index) not in best:
            continue
        prefix_cost, prefix = best[word_index, box_index]
        for word_count, box_count in _MATCH_SHAPES:
            word_end, box_end = end = word_index + word_count, box_index + box_count
            if word_end > len(words) or box_end > len(box_texts):
                continue
            word_slice, box_slice = slice(word_index, word_end), slice(box_index, box_end)
            text, box_length = "".join(words[word_slice]), sum(box_lengths[box_slice])
            cost = (
                prefix_cost
                + (len(text) - box_length) ** 2 / (_WIDTH_VARIANCE * (len(text) + box_length))
                + _MERGE_COST * (word_count + box_count - 2)
                - _TEXT_WEIGHT * Indel.normalized_similarity(text, "".join(box_texts[box_slice]))
            )
            if end not in best or cost < best[end][0]:
                best[end] = cost, [*prefix, (word_slice, box_slice)]
    return best.get((len(words), len(box_texts)), (0.0, []))[1]
