"""Aligns the columns of a volume's pages, so that a missed or a spurious rule does not shift any."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

type Edges = Float[np.ndarray, " edge"]  # ascending, including the outer two

# A match costs the square root of its distance in table widths, which favors many exact matches.
_GAP_COST = 0.14  # of an edge without a counterpart
_REFERENCE_QUANTILE = 0.7  # of the edge counts; a vote can remove a spurious edge, but cannot add one
_MIN_AGREEMENT = 0.7  # the F1 score of the inner edges, for a page to have a template's columns


class _Alignment(NamedTuple):
    cost: float
    pairs: list[tuple[int, int]]  # the index of an edge in the template, and in the page


class ColumnTemplates:
    """The distinct layouts of columns in a volume, in order of first appearance."""

    def __init__(self) -> None:
        self._templates: list[Edges] = []

    def align_pages(self, pages: Sequence[Edges]) -> list[tuple[int, Edges]]:
        """Returns each page's template index, and its edges for that template. Adds templates as needed."""
        results = [self._match_templates(edges) for edges in pages]
        while pending := [index for index, result in enumerate(results) if result is None]:
            first = pages[pending[0]]
            similar = [pages[index] for index in pending if _match_edges(first, pages[index]) is not None]
            template = _estimate_template(similar)
            # The pages of one layout can differ, so the consensus is estimated again from its own matches.
            similar = [pages[index] for index in pending if _match_edges(template, pages[index]) is not None]
            template = _estimate_template(similar or [first])
            self._templates.append(first if _match_edges(template, first) is None else template)
            for index in pending:
                if (edges := _match_edges(self._templates[-1], pages[index])) is not None:
                    results[index] = len(self._templates) - 1, edges
        return [result for result in results if result]

    def _match_templates(self, edges: Edges) -> tuple[int, Edges] | None:
        by_similarity = sorted(enumerate(self._templates), key=lambda item: abs(len(item[1]) - len(edges)))
        matches = ((index, _match_edges(template, edges)) for index, template in by_similarity)
        return next(((index, match) for index, match in matches if match is not None), None)


def _estimate_template(pages: Sequence[Edges]) -> Edges:
    """Returns those edges of a typical page that at least half of `pages` have, at their median positions."""
    reference = _normalize_edges(sorted(pages, key=len)[round(_REFERENCE_QUANTILE * (len(pages) - 1))])
    pairs = [_find_pairs(reference, edges) for edges in pages]
    votes = np.bincount([index for page_pairs in pairs for index, _ in page_pairs], minlength=len(reference))
    template = reference[2 * votes >= len(pages)]
    template = template if len(template) > 2 else reference
    matches = [match for edges in pages if (match := _match_edges(template, edges)) is not None]
    return np.median([_normalize_edges(edges) for edges in matches or [template]], axis=0)


def _normalize_edges(edges: Edges) -> Edges:
    return (edges - edges[0]) / (edges[-1] - edges[0])


def _match_edges(template: Edges, edges: Edges) -> Edges | None:
    """Returns the template's edges in the page's coordinates, or None if the page has other columns."""
    pairs = _find_pairs(template := _normalize_edges(template), edges)
    if len(pairs) < 2 or 2 * (len(pairs) - 2) < _MIN_AGREEMENT * (len(template) + len(edges) - 4):
        return None
    known, matched = np.array(pairs).T
    slope, intercept = np.polyfit(template[known], edges[matched], 1)
    residuals = edges[matched] - slope * template[known] - intercept
    return slope * template + intercept + np.interp(template, template[known], residuals)


def _find_pairs(template: Edges, edges: Edges) -> list[tuple[int, int]]:
    """Returns the indices of the matching edges. `template` is normalized."""
    alignments = []
    # Either may have further outer columns, so the first and last three edges are tried as anchors.
    skips = [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0)]
    for (left, page_left), (right, page_right) in product(skips, -1 - np.array(skips)):
        if left - right >= len(template) or page_left - page_right >= len(edges):
            continue
        width, page_width = template[right] - template[left], edges[page_right] - edges[page_left]
        if width > 0.5 and page_width > 0.5 * np.ptp(edges):
            scaled = template[left] + (edges - edges[page_left]) * width / page_width
            alignments.append(_align_sequences(template, scaled))
    return min(alignments).pairs


def _align_sequences(template: Edges, edges: Edges) -> _Alignment:
    """Finds the monotone matching with the least cost, by dynamic programming."""
    previous = [_Alignment(_GAP_COST * count, []) for count in range(len(edges) + 1)]
    for row, position in enumerate(template.tolist()):
        current = [_Alignment(previous[0].cost + _GAP_COST, [])]
        for column, edge in enumerate(edges.tolist()):
            skipped, matched_cost = (
                min(previous[column + 1], current[-1]),
                previous[column].cost + abs(position - edge) ** 0.5,
            )
            if matched_cost < skipped.cost + _GAP_COST:
                current.append(_Alignment(matched_cost, [*previous[column].pairs, (row, column)]))
            else:
                current.append(_Alignment(skipped.cost + _GAP_COST, skipped.pairs))
        previous = current
    return previous[-1]
