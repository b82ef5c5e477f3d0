"""Converts the texts of a table's cells to numbers with spreadsheet formats, column by column."""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Literal, NamedTuple

from gap_jax.table import Table

type DecimalSeparator = Literal[".", ","]

CURRENCY_PATTERN = r"(?:[A-Z]{0,2}\$|[£¤¥\u20a0-\u20bf])"
_CURRENCY = rf"(?:{CURRENCY_PATTERN}|USD|EUR|GBP|CHF|JPY)"
_MAX_DIGITS = 15  # the precision of a spreadsheet
_MIN_AGREEMENT = 0.8  # the fraction of the evidence that a decimal separator needs
_AFFIXES = re.compile(
    rf"(?P<prefix>[-+( ]*(?P<currency>{_CURRENCY} ?)?[-+( ]*)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)(?P<exponent>[eE][-+][0-9]{1,2})?"
    rf"(?P<suffix>[) ]*?(?P<unit> ?(?:%|{_CURRENCY}))?[) ]*)"
)
_DIGITS_BY_SEPARATOR = {
    separator: re.compile(
        rf"(?P<integer>0?|[1-9]\d*|[1-9]\d{{0,2}}(?P<group>[{other}' ])\d{{3}}(?:(?P=group)\d{{3}})*{indian})"
        rf"(?:[{separator}](?P<fraction>\d+))?"
    )
    for separator, other, indian in ((".", ",", r"|[1-9]\d?(?:,\d\d)+,\d{3}"), (",", ".", ""))
}
_NORMALIZATION = str.maketrans("−–‑’\u00a0\u2009\u202f", "---'   ")
_PLACEHOLDER = re.compile(rf"{_CURRENCY}? ?(?:[-−–—.…:*]*|n[./]?[ads]\.?) ?%?", re.IGNORECASE)
_IDENTIFIER = re.compile(r"0\d+|\d{16,}|\d{1,2}(?:\.\d{1,2}){2,}|[0+]\d+(?: \d+)+")
_IDENTIFIER_HEADER = re.compile(r"\b(?:id|zip|(?:post)?code|(?:tele)?phone|isbn)$", re.IGNORECASE)


class Number(NamedTuple):
    value: int | float
    format: str  # a spreadsheet number format, such as `#,##0.0`


class TableNumbers(NamedTuple):
    """The result of `parse_numbers`. Indices refer to `Table.cells`.

    Attributes:
        numbers: by cell index.
        ambiguous_indices: the cells that stay text because their decimal separator is unknown.
    """

    numbers: dict[int, Number]
    ambiguous_indices: list[int]


def parse_numbers(table: Table, decimal: DecimalSeparator | None = None) -> TableNumbers:
    """Parses the body cells of each column in which at least half of the values are numbers.

    Args:
        table: the table.
        decimal: the decimal separator. By default it is inferred from each column's values, or else from
            those of the whole table.

    Raises:
        ValueError: if `decimal` is not ".", "," or None.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be ".", "," or None, got {decimal!r}')
    columns = _find_numeric_columns(table)
    table_votes = _count_votes(text for texts in columns for text in texts.values())
    table_hints = sum((_count_hints(texts.values()) for texts in columns), Counter[str]())
    result = TableNumbers({}, [])
    for texts in columns:
        votes = _count_votes(texts.values()) or table_votes or table_hints
        separator: str | None = decimal or next(
            (key for key in votes if votes[key] >= _MIN_AGREEMENT * votes.total()), None
        )
        for index, text in texts.items():
            candidates = {parse_number(text, key) for key in separator or ".,"} - {None}
            if len(candidates) > 1:
                result.ambiguous_indices.append(index)
            elif candidates and (number := candidates.pop()):
                result.numbers[index] = number
    return result


def parse_number(text: str, decimal: str) -> Number | None:
    """Returns the number that `text` is with the decimal separator `decimal`, or None if it is not one."""
    if not (affixes := _AFFIXES.fullmatch(text.translate(_NORMALIZATION).strip())):
        return None
    digits = _DIGITS_BY_SEPARATOR[decimal].fullmatch(affixes["digits"])
    signs = re.sub(r"[^-+()]", "", affixes["prefix"] + affixes["suffix"])
    currency, unit, exponent = (affixes[name] or "" for name in ("currency", "unit", "exponent"))
    if not digits or signs not in ("", "-", "+", "()") or (currency and unit):
        return None
    integer, fraction = re.sub(r"\D", "", digits["integer"]), digits["fraction"] or ""
    if len((integer + fraction).lstrip("0")) > _MAX_DIGITS or len(fraction) > 2 * _MAX_DIGITS:
        return None
    is_percentage = unit.endswith("%")
    value = Decimal(f"{integer or 0}.{fraction}{exponent}") / (100 if is_percentage else 1)
    value = -value if signs in ("-", "()") else value

    pattern = ("0" if integer == digits["integer"] else "#,##0") + ("." + "0" * len(fraction)) * bool(
        fraction
    )
    pattern += "E+00" * bool(exponent) + ("%" if is_percentage else f'"{unit}"' * bool(unit))
    prefix = f'"{currency}"' * bool(currency)
    sections = {"()": f"{prefix}{pattern};{prefix}({pattern})", "+": f"+{prefix}{pattern};-{prefix}{pattern}"}
    is_integer = not (fraction or exponent or is_percentage)
    return Number(int(value) if is_integer else float(value), sections.get(signs, prefix + pattern))


def is_placeholder(text: str) -> bool:
    """Returns whether `text` marks a missing value: it is empty, a dash, or an abbreviation such as n/a."""
    return bool(_PLACEHOLDER.fullmatch(text))


def is_number(text: str) -> bool:
    """Returns whether `text` is a number with either decimal separator."""
    return any(parse_number(text, separator) for separator in ".,")


def _find_numeric_columns(table: Table) -> list[dict[int, str]]:
    """Returns the texts of the numbers by cell index, for each column that is numeric and not identifiers."""
    texts_by_column: dict[int, dict[int, str]] = defaultdict(dict)
    identifier_columns = set()
    for index, cell in enumerate(table.cells):
        if table.is_header(cell):
            if cell.column_span == 1 and _IDENTIFIER_HEADER.search(cell.text):
                identifier_columns.add(cell.column)
        elif not is_placeholder(cell.text) and not cell.column_span == table.columns > 1:
            texts_by_column[cell.column][index] = cell.text
    columns = []
    for column, texts in texts_by_column.items():
        numbers = {index: text for index, text in texts.items() if is_number(text)}
        identifiers = [text for text in texts.values() if _IDENTIFIER.fullmatch(text)]
        if column in identifier_columns or 2 * (len(numbers) + len(identifiers)) < len(texts):
            continue
        # Beside 007, 120 is an identifier too, but 1,200.50 is not.
        identifier_characters = set("".join(identifiers)) | set(string.digits if identifiers else "")
        columns.append(
            {index: text for index, text in numbers.items() if not set(text) <= identifier_characters}
        )
    return columns


def _count_votes(texts: Iterable[str]) -> Counter[str]:
    """Counts the texts that are numbers with only one of the decimal separators."""
    separators = ([key for key in ".," if parse_number(text, key)] for text in texts)
    return Counter(keys[0] for keys in separators if len(keys) == 1)


def _count_hints(texts: Collection[str]) -> Counter[str]:
    """Counts weaker evidence in one column that the separator in values such as 1,234 groups thousands.

    Dollars and pounds are grouped by commas. Values of three decimals do not mix with integers such as 648.
    """
    has_integers = any(re.fullmatch(r"[^\d.,]*\d{3}[^\d.,]*", text) for text in texts)
    hints: Counter[str] = Counter()
    for text in texts:
        hints["."] += "," in text and (has_integers or "$" in text or "£" in text)
        hints[","] += "." in text and has_integers
    return +hints
