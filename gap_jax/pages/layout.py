"""Decides whether an image is a page or one table, and which words belong to a detected table."""

import math
import re
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from gap_jax.boxes import Boxes, group_text_lines, is_inside, join_texts
from gap_jax.imaging.glyphs import Glyphs

type Layout = Literal["auto", "table", "page"]
type _Regions = Float[np.ndarray, "table 4"]

LAYOUTS = "auto", "table", "page"
CAPTION_PATTERN = re.compile(
    r"\b(?:tab(?:le(?:au)?|elle|ella|el|la|\.)|exhibit|schedule|cuadro)\s*([A-Z]?[-.\d]*\d\w*|[IVX]+\b)",
    re.IGNORECASE,
)
_NOTE_PATTERN = re.compile(r"(?:data )?(?:sources?|notes?|quelle|fuente)\s*[:.]", re.IGNORECASE)
_MAX_CAPTION_LINES = 3

_PAPER_ASPECT_RATIOS = 1.25, 1.68  # from US Letter to US Legal
_MIN_PAPER_WIDTH = 80  # in glyph heights
_MAX_TABLE_FRACTION = 0.7  # of a page's area; a table that fills more was cropped
_CAPTION_SIZE = 12  # in glyph heights: about four lines
_MIN_CROP_COVERAGE = 0.9  # of the glyphs, by the table with its caption and notes
_MIN_PROSE_WORDS, _MIN_PROSE_FRACTION = 6, 0.85
_MAX_WORD_GAP = 0.5  # in text heights
_REGION_MARGINS = 0.5, 0.2  # in text heights, in x and y
_MIN_GLYPH_COVERAGE = 0.7


def is_cropped_table(regions: _Regions, glyphs: Glyphs, size: tuple[int, int]) -> bool:
    """Returns whether an image with the detected `regions` is at most one table and its caption."""
    is_paper = _PAPER_ASPECT_RATIOS[0] <= max(size) / min(size) <= _PAPER_ASPECT_RATIOS[1]
    is_paper &= min(size) >= _MIN_PAPER_WIDTH * glyphs.height > 0
    if len(regions) != 1:
        return not len(regions) and not is_paper
    if is_paper and np.prod(regions[0, 2:] - regions[0, :2]) < _MAX_TABLE_FRACTION * math.prod(size):
        return False
    is_near = is_inside(glyphs.centers, expand_region(regions[0], _CAPTION_SIZE * glyphs.height))
    return bool(is_near.sum() >= _MIN_CROP_COVERAGE * len(is_near))


def is_prose(words: Boxes, min_fraction: float = _MIN_PROSE_FRACTION) -> bool:
    """Returns whether over `min_fraction` of the words are in long runs of text without a column gap."""
    height, prose_count, total_count = words.compute_text_height(), 0, 0
    for line in group_text_lines(words, range(len(words))):
        gaps = words.bounds[line[1:], 0] - words.bounds[line[:-1], 2]
        for run in np.split(np.array(line), np.flatnonzero(gaps > 2 * _MAX_WORD_GAP * height) + 1):
            tokens = [token for index in run for token in words.texts[index].split()]
            total_count += len(tokens)
            prose_count += len(tokens) * (
                sum(any(map(str.isalpha, token)) for token in tokens) >= _MIN_PROSE_WORDS
            )
    return prose_count > min_fraction * total_count


def are_glyphs_covered(
    words: Boxes, glyphs: Glyphs, region: np.ndarray, min_fraction: float = _MIN_GLYPH_COVERAGE
) -> bool:
    """Returns whether at least `min_fraction` of the glyphs in `region` lie in a box of `words`."""
    if not glyphs.height:
        return True
    cell_size = glyphs.height / 2
    points = (glyphs.centers[is_inside(glyphs.centers, region)] / cell_size).astype(int)
    is_covered = np.zeros(points.max(axis=0, initial=0) + 1, bool)
    for x0, y0, x1, y1 in (words.bounds / cell_size).astype(int).clip(0).tolist():
        is_covered[x0 : x1 + 1, y0 : y1 + 1] = True
    return bool(is_covered[tuple(points.T)].sum() >= min_fraction * len(points))


def select_words(words: Boxes, region: np.ndarray) -> Bool[np.ndarray, " word"]:
    """Selects the words in a detected `region`, and those that continue their phrases beyond its sides."""
    height = words.compute_text_height()
    is_selected = is_inside(words.centres, expand_region(region, height * np.array(_REGION_MARGINS)))
    x0, y0, x1, y1 = words.bounds.T
    y, is_new = words.centres[:, 1], is_selected
    while is_new.any():
        candidates = np.flatnonzero(~is_selected & (y > region[1]) & (y < region[3]))[:, None]
        is_same_line = (y[candidates] > y0[None, is_new]) & (y[candidates] < y1[None, is_new])
        gaps = np.maximum(x0[candidates] - x1[None, is_new], x0[None, is_new] - x1[candidates])
        is_new = np.zeros(len(words), bool)
        is_new[candidates[(is_same_line & (gaps < _MAX_WORD_GAP * height)).any(axis=1)]] = True
        is_selected = is_selected | is_new
    return is_selected


def trim_caption_and_notes(words: Boxes, region: np.ndarray) -> tuple[Boxes, np.ndarray]:
    """Moves the top of `region` below a line such as "Table 2", and its bottom above one such as "Source:".

    Returns:
        Those of the region's `words` that remain, and the new region.
    """
    lines, height, region = (
        group_text_lines(words, range(len(words))),
        words.compute_text_height(),
        region.copy(),
    )
    start, end = 0, len(lines)
    for index, line in enumerate(lines):
        gaps = words.bounds[line[1:], 0] - words.bounds[line[:-1], 2]
        if (gaps > height).sum() > 1:  # a row of cells
            continue
        text = join_texts(words, line)
        if index < _MAX_CAPTION_LINES and start == 0 and CAPTION_PATTERN.match(text):
            start, region[1] = index + 1, words.bounds[line, 3].max()
        elif index >= max(len(lines) - _MAX_CAPTION_LINES, start + 2) and _NOTE_PATTERN.match(text):
            end, region[3] = index, words.bounds[line, 1].min()
            break
    return words.take(sorted(index for line in lines[start:end] for index in line)), region


def expand_region(region: np.ndarray, margins: np.ndarray | float) -> np.ndarray:
    """Adds a margin, or one in x and one in y, to each side of a rectangle."""
    return np.concatenate([region[:2] - margins, region[2:] + margins])


def sort_regions(regions: _Regions) -> _Regions:
    """Sorts rectangles in reading order, by recursive cuts into columns and else into rows."""
    for axis in (0, 1) if len(regions) > 1 else ():
        regions = regions[np.argsort(regions[:, axis])]
        cuts = np.flatnonzero(regions[1:, axis] >= np.maximum.accumulate(regions[:-1, axis + 2])) + 1
        if len(cuts):
            return np.vstack([sort_regions(part) for part in np.split(regions, cuts[:1])])
    return regions
