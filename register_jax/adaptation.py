"""Builds each column's n-gram from its own confident readings."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from lm import NgramModel
from ngi_jax import Reading

_MIN_CONFIDENCE = 0.7  # a line with at least this is counted, and one with less is read again
_MIN_LINE_COUNT = 10
_MAX_DISTINCT_TEXTS = 5000  # per column, which bounds the memory and the time of a long volume


class ColumnVocabularies:
    """Counts the confident texts of each column, over all pages so far."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, Counter[str]] = defaultdict(Counter)

    def add_reading(self, column: Hashable, reading: Reading) -> None:
        if reading.text and not is_doubtful(reading):
            self._counts[column][reading.text] += 1

    def estimate_ngrams(self) -> dict[Hashable, NgramModel]:
        """Returns an n-gram for each column that has enough confident lines."""
        for column, counts in self._counts.items():
            self._counts[column] = Counter(dict(counts.most_common(_MAX_DISTINCT_TEXTS)))
        return {
            column: NgramModel.estimate(counts)
            for column, counts in self._counts.items()
            if counts.total() >= _MIN_LINE_COUNT
        }


def is_doubtful(reading: Reading) -> bool:
    return reading.confidence < _MIN_CONFIDENCE
