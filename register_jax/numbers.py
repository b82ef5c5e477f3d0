"""Decides in constant memory which cells of a column are numbers.

The rules are stricter than those for a printed table. In a register, `(3)`, `-3` and `+1850` are annotations,
`12 345` may be two entries, and `3.10` may be a date.
"""

import re
from collections import Counter

from gap_jax.formats.numbers import DecimalSeparator, Number, is_placeholder, parse_number, parse_numbers
from gap_jax.table import Cell, Table

_MIN_AGREEMENT = 0.8  # the fraction of the unambiguous values that a decimal separator needs
_UNSAFE_NOTATION = re.compile(r"[-+−–‑()]|\d[\s'’]+\d|^\W*[.,]")
_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:1\d|20)\d\d"
_PARTIAL_DATE = re.compile(rf"{_DAY}\.{_MONTH}|{_MONTH}\.{_DAY}|{_MONTH}\.{_YEAR}|{_YEAR}\.{_MONTH}")
_DITTO_MARK = re.compile(r"[\W_]*(?:d[o°º]|dit+o|id(?:em)?)?[\W_]*", re.IGNORECASE)


class ColumnNumberParser:
    """Converts the texts of one column. Call `add_text` for all of them before `parse_text`.

    Args:
        name: the column's header.
        decimal: the decimal separator, or None to infer it.

    Attributes:
        ambiguous_count: the number of calls of `parse_text` that failed for lack of a decimal separator.
    """

    def __init__(self, name: str, decimal: DecimalSeparator | None) -> None:
        self._decimal, self._has_identifiers = decimal, _is_identifier_header(name)
        self._text_count = self._number_count = self._period_count = self._date_count = 0
        self._separator_votes = Counter[str]()
        self.ambiguous_count = 0

    def add_text(self, text: str) -> None:
        if is_placeholder(text) or _DITTO_MARK.fullmatch(text):
            return
        numbers = _parse_with_separators(text, ".,")
        self._text_count += 1
        self._number_count += bool(numbers)
        self._has_identifiers |= text.isdecimal() and not numbers  # such as 007
        if is_date := bool(_PARTIAL_DATE.fullmatch(text)):
            self._date_count += 1
        self._period_count += is_date or (bool(numbers) and "." in text)
        if len(numbers) == 1:
            self._separator_votes.update(numbers.keys())

    def parse_text(self, text: str) -> Number | None:
        """Returns None if `text` stays text."""
        has_dates = self._date_count and 2 * self._date_count >= self._period_count
        if self._has_identifiers or 2 * self._number_count < self._text_count or (has_dates and "." in text):
            return None
        votes = self._separator_votes
        separator: str | None = self._decimal or next(
            (x for x in votes if votes[x] >= _MIN_AGREEMENT * votes.total()), None
        )
        candidates = set(_parse_with_separators(text, separator or ".,").values())
        self.ambiguous_count += len(candidates) > 1
        return candidates.pop() if len(candidates) == 1 else None


def _parse_with_separators(text: str, separators: str) -> dict[str, Number]:
    if _UNSAFE_NOTATION.search(text):
        return {}
    return {separator: number for separator in separators if (number := parse_number(text, separator))}


def _is_identifier_header(name: str) -> bool:
    """Returns whether a printed table keeps the integers below the header `name` as text."""
    return not parse_numbers(Table((Cell(0, 0, text=name), Cell(1, 0, text="1")), header_rows=1)).numbers
