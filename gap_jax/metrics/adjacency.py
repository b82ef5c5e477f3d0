"""The adjacency relations of the ICDAR 2013 Table Competition (Göbel et al., 2013)."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from gap_jax.table import Table

type PageTable = tuple[int | None, Table]  # with its page, or None if pages are not compared


class AdjacencyScore(NamedTuple):
    """The relation counts of one document. A ratio without a denominator is 1 if both counts are 0."""

    correct_count: int
    predicted_count: int
    reference_count: int

    @property
    def precision(self) -> float:
        return (
            self.correct_count / self.predicted_count
            if self.predicted_count
            else float(not self.reference_count)
        )

    @property
    def recall(self) -> float:
        return self.correct_count / self.reference_count if self.reference_count else 1.0

    @property
    def f1(self) -> float:
        return _compute_f1(self.precision, self.recall)


def score_adjacency(predicted: Iterable[PageTable], reference: Iterable[PageTable]) -> AdjacencyScore:
    """Compares the relations of all tables of a document, so that missed and spurious tables count.

    A relation joins a cell with text to the nearest one to its right or below it. It is identified by its
    direction, its page, and the letters and digits of the two texts.
    """
    actual, expected = (
        Counter((page, *relation) for page, table in tables for relation in _list_relations(table))
        for tables in (predicted, reference)
    )
    return AdjacencyScore((actual & expected).total(), actual.total(), expected.total())


def summarize_adjacency(scores: Sequence[AdjacencyScore]) -> dict[str, float]:
    """Averages precision and recall over documents, and computes F1 from the means."""
    precision, recall = fmean(score.precision for score in scores), fmean(score.recall for score in scores)
    return {"precision": precision, "recall": recall, "f1": _compute_f1(precision, recall)}


def _list_relations(table: Table) -> list[tuple[int, str, str]]:
    texts = [
        "".join(filter(str.isalnum, unicodedata.normalize("NFKC", cell.text))).upper() for cell in table.cells
    ]
    pairs = {
        (axis, first, second)
        for axis, grid in enumerate((table.grid, table.grid.T))
        for line in grid.tolist()
        for first, second in pairwise(index for index in line if table.cells[index].text.strip())
        if first != second
    }
    return [(axis, texts[first], texts[second]) for axis, first, second in pairs]


def _compute_f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
