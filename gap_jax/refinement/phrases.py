"""Groups words that certainly share a cell, so that the network cannot separate them."""

import re

import numpy as np
from jaxtyping import Int

from gap_jax.boxes import Boxes, group_boxes_by_cell, join_texts
from gap_jax.formats.numbers import CURRENCY_PATTERN, is_placeholder
from gap_jax.imaging.rules import Rules

_MAX_SPACE = 0.4  # in text heights
_MAX_SUFFIX_GAP = 2.0  # in text heights
_UNIT_TOLERANCE = 0.2  # in text heights
_EDGE_TOLERANCE = 0.08  # in text heights
_MIN_OVERLAP = 0.5  # of the lower of two boxes on one line
_CURRENCY = re.compile(CURRENCY_PATTERN)
_AMOUNT = re.compile(r"[-−–(]*[\d.,]*\d[\d.,]*\)?")


def group_phrases(words: Boxes, vertical_rules: Rules) -> tuple[Boxes, Int[np.ndarray, " word"]]:
    """Joins words that are one space apart, and each currency or percent sign with its amount.

    Two numbers are not joined, because narrow columns may be only a space apart. Nor are boxes that are
    already lines, or that a rule separates.

    Returns:
        The phrases, and the index of each word's phrase.
    """
    if len(words) < 2:
        return words, np.arange(len(words))
    x0, y0, x1, y1 = words.bounds.T
    x = words.centres[:, 0]
    heights = y1 - y0
    overlaps = np.minimum(y1[:, None], y1[None]) - np.maximum(y0[:, None], y0[None])
    is_after = (overlaps > _MIN_OVERLAP * np.minimum(heights[:, None], heights[None])) & (
        x[None] > x[:, None]
    )
    distances = np.where(is_after, x0[None] - x1[:, None], np.inf)
    successors, gaps = distances.argmin(axis=1), distances.min(axis=1)
    is_close = gaps < _MAX_SPACE * words.compute_text_height()

    is_amount = np.array([bool(_AMOUNT.fullmatch(text)) for text in words.texts])
    is_line = np.array([" " in text for text in words.texts])
    is_joined = is_close & ~(is_amount & is_amount[successors]) & (is_line.mean() < 0.1)
    is_joined &= ~_is_column_gap(words, successors, is_joined, np.isfinite(gaps) & ~is_joined)
    is_sign = np.array([bool(_CURRENCY.fullmatch(text)) for text in words.texts])
    for index in np.flatnonzero(is_sign & np.isfinite(gaps)).tolist():
        is_before = is_close & (successors == index)
        # A column of different signs is a column of its own, and "5 €" has its sign after the amount.
        signs = {words.texts[other] for other in np.flatnonzero(is_sign & (x0 < x[index]) & (x1 > x[index]))}
        is_suffix = is_before.any() and not (words.texts[index] == "$" and is_amount[is_before].all())
        successor_text = words.texts[successors[index]]
        if (
            len(signs) == 1
            and not is_suffix
            and (_AMOUNT.match(successor_text) or is_placeholder(successor_text))
        ):
            is_joined[index], is_joined[is_before] = True, False

    is_suffix_gap = gaps < _MAX_SUFFIX_GAP * words.compute_text_height()
    is_joined |= is_amount & is_suffix_gap & _is_percent_suffix(words)[successors]

    positions = vertical_rules.positions[:, None]
    is_between = (positions > np.maximum(x, x1 - heights / 4)[None]) & (
        positions < (x0 + heights / 4)[successors][None]
    )
    is_joined &= ~(is_between & (vertical_rules.compute_coverage(y0, y1) > 0.9)).any(axis=0)

    roots = np.arange(len(words))
    for index in np.argsort(-x).tolist():
        roots[index] = roots[successors[index]] if is_joined[index] else index
    unique_roots, phrase_indices = np.unique(roots, return_inverse=True)
    bounds = words.bounds[unique_roots]
    np.minimum.at(bounds[:, :2], phrase_indices, words.bounds[:, :2])
    np.maximum.at(bounds[:, 2:], phrase_indices, words.bounds[:, 2:])
    members = group_boxes_by_cell(phrase_indices, len(bounds))
    texts = tuple(join_texts(words, sorted(indices, key=x.__getitem__)) for indices in members)
    return Boxes(bounds, texts), phrase_indices


def _is_percent_suffix(words: Boxes) -> np.ndarray:
    """Returns whether each word is a percent sign, unless it is aligned with other text in a unit column."""
    is_sign = np.array([text in ("%", "%)") for text in words.texts])
    tolerance = _UNIT_TOLERANCE * words.compute_text_height()
    is_aligned = np.logical_or(
        *(
            np.abs(x[is_sign, None] - x[None, ~is_sign]) < tolerance
            for x in (words.bounds[:, 0], words.centres[:, 0])
        )
    )
    is_sign[is_sign] = ~is_aligned.any(axis=1)
    return is_sign


def _is_column_gap(
    words: Boxes, successors: np.ndarray, is_space: np.ndarray, is_gap: np.ndarray
) -> np.ndarray:
    """Returns whether the space after each word shares an edge with the column gaps of several other rows."""
    starts, ends = words.bounds[:, 2], words.bounds[successors, 0]
    tolerance, middles = _EDGE_TOLERANCE * words.compute_text_height(), (starts + ends)[is_space, None] / 2
    is_aligned = np.logical_or(
        *(np.abs(edges[is_space, None] - edges[None, is_gap]) < tolerance for edges in (starts, ends))
    )
    crossing_counts = ((middles > words.bounds[None, :, 0]) & (middles < words.bounds[None, :, 2])).sum(
        axis=1
    )
    result = np.zeros(len(words), bool)
    result[is_space] = is_aligned.sum(axis=1) >= 2 + 2 * crossing_counts
    return result
