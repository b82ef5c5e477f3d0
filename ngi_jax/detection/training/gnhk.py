"""Builds text lines from the word quadrilaterals of GNHK, whose JSON files have no baselines."""

from collections import defaultdict

import numpy as np

from ngi_jax.detection.line import DetectedLine
from ngi_jax.pages.gnhk import parse_words

# In word heights. Words that are further apart are in different lines, even if their `line_idx` is equal.
_MAX_WORD_GAP, _MAX_BASELINE_STEP = 2.5, 0.8
# The baseline's distance from the top of a word's box, as a fraction of the box's height, by whether the word
# has ascenders and whether it has descenders.
_BASELINE_FRACTIONS = {(False, False): 0.85, (True, False): 0.9, (False, True): 0.52, (True, True): 0.66}


def parse_lines(content: bytes) -> list[DetectedLine]:
    """Parses the labels of one page.

    Raises:
        ValueError: `content` is not a JSON list of GNHK words.
    """
    words_by_line = defaultdict(list)
    for word in parse_words(content):
        words_by_line[word.line_index].append(_build_word(word.corners, word.text))
    lines = []
    for unsorted_words in words_by_line.values():
        words = np.array(sorted(unsorted_words, key=lambda word: word[..., 0].mean()))
        height = np.median(words[:, 2, :, 1] - words[:, 0, :, 1])
        gaps, steps = (words[1:, 1, 0] - words[:-1, 1, 1]).T / height
        is_break = (gaps > _MAX_WORD_GAP) | (np.abs(steps) > _MAX_BASELINE_STEP)
        for group in np.split(words, np.flatnonzero(is_break) + 1):
            top, baseline, bottom = group.swapaxes(0, 1).reshape(3, -1, 2)
            degree = min(len(group) // 3 + 1, 2) if len(group) > 1 else 0
            xs = np.linspace(baseline[:, 0].min(), baseline[:, 0].max(), 8)
            curve, _ = np.polynomial.Polynomial.fit(*baseline.T, degree, full=True)
            lines.append(DetectedLine(np.column_stack([xs, curve(xs)]), np.concatenate([top, bottom[::-1]])))
    return lines


def _build_word(corners: np.ndarray, text: str) -> np.ndarray:
    """Returns the left and right points of the top edge, the baseline and the bottom edge: [3, 2, 2]."""
    sides = corners[corners[:, 0].argsort()].reshape(2, 2, 2)
    top, bottom = np.array([side[side[:, 1].argsort()] for side in sides]).swapaxes(0, 1)
    has_ascender = any(character not in "acegmnopqrsuvwxyz.," for character in text)
    has_descender = any(character in "gjpqy" for character in text) and not text.startswith("%")
    return np.array([top, top + _BASELINE_FRACTIONS[has_ascender, has_descender] * (bottom - top), bottom])
