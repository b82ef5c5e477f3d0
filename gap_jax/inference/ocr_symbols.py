"""Recognizes by shape and position the isolated symbols that OCR misreads: dashes, rules and dollar signs."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from gap_jax.boxes import Boxes

# Lengths are in heights of a detected line, which is about 1.4 font sizes.
_DASH_WIDTH_RANGE, _MAX_DASH_HEIGHT = (0.13, 1.0), 0.16
_MIN_DASH_ASPECT_RATIO = 1.7
_DASH_TEXTS = ((0.33, "-"), (0.6, "–"), (np.inf, "—"))  # by maximum width
_DASH_CLEARANCE = 0.55, 0.25  # in x and y
_GLYPH_MARGIN, _MAX_LINE_HEIGHT = 0.2, 5
_DOLLAR_CONFUSIONS = frozenset("5Ss8§")
_RESTORED_CONFIDENCE = 0.5


def count_glyphs(components: Float[np.ndarray, "component 4"], bounds: np.ndarray, line_height: float) -> int:
    """Counts the components taller than a dash that lie in `bounds`. Rules extend beyond it."""
    if (bounds[2:] - bounds[:2]).min() > _MAX_LINE_HEIGHT * line_height:  # an empty grid, detected as text
        return 0
    low, high = bounds[None, :2] - _GLYPH_MARGIN * line_height, bounds[None, 2:] + _GLYPH_MARGIN * line_height
    is_contained = ((components[:, :2] >= low) & (components[:, 2:] <= high)).all(axis=1)
    return int((is_contained & (components[:, 3] - components[:, 1] > _MAX_DASH_HEIGHT * line_height)).sum())


def find_dashes(
    components: Float[np.ndarray, "component 4"], line_height: float
) -> list[tuple[np.ndarray, str]]:
    """Returns a line-high box and the text of each short horizontal bar that has no glyph beside it."""
    widths, heights = (components[:, 2:] - components[:, :2]).T / line_height
    is_bar = (
        (widths >= _DASH_WIDTH_RANGE[0]) & (widths <= _DASH_WIDTH_RANGE[1]) & (heights <= _MAX_DASH_HEIGHT)
    )
    is_bar &= widths >= _MIN_DASH_ASPECT_RATIO * heights
    is_rule = (heights > 2) | ((widths > 2) & (heights < 2 * _MAX_DASH_HEIGHT))
    neighbors = components[~is_rule]
    clearance, dashes = line_height * np.array(_DASH_CLEARANCE), []
    for bar, width in zip(components[is_bar], widths[is_bar], strict=True):
        is_near = (neighbors[:, :2] < [bar[2:] + clearance]) & (neighbors[:, 2:] > [bar[:2] - clearance])
        if is_near.all(axis=1).sum() == 1:
            y = (bar[1] + bar[3]) / 2
            text = next(text for max_width, text in _DASH_TEXTS if width < max_width)
            dashes.append((np.array([bar[0], y - line_height / 2, bar[2], y + line_height / 2]), text))
    return dashes


def restore_currency_signs(words: Boxes) -> Boxes:
    """Replaces a lone 5, S or 8 by a doubtful $, if it precedes an amount and is aligned with other signs."""
    x0, y0, x1, y1 = words.bounds.T
    (x, y), height = words.centres.T, words.compute_text_height()
    is_sign = np.array([text == "$" for text in words.texts], bool)
    has_sign = np.array([text.startswith("$") for text in words.texts], bool)
    if not has_sign.any() or words.confidences is None:
        return words
    # A lone sign's extent includes the amount that follows it.
    successors = [
        np.flatnonzero((y0 < y[index]) & (y1 > y[index]) & (x > x[index])) for index in range(len(words))
    ]
    next_indices = np.array([indices[x[indices].argmin()] if len(indices) else -1 for indices in successors])
    ends = np.where(is_sign & (next_indices >= 0), x1[next_indices], x1)
    texts, confidences = list(words.texts), words.confidences.copy()
    for index, next_index in enumerate(next_indices.tolist()):
        if (
            texts[index] in _DOLLAR_CONFUSIONS
            and next_index >= 0
            and any(map(str.isdigit, texts[next_index]))
        ):
            is_aligned = has_sign & (np.abs(x0 - x0[index]) < 0.6 * height) & (ends > x0[next_index])
            if is_aligned.any():
                texts[index], confidences[index] = "$", _RESTORED_CONFIDENCE
    return replace(words, texts=tuple(texts), confidences=confidences)
