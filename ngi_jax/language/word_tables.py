"""Finds the entry and count columns of a word list that is a table."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

from core_jax.io import delimited

# Headings as `delimited.normalize_heading` returns them, in order of preference.
_TEXT_HEADINGS = (
    "text name names word words entry token term label transcription surname surnames lastname familyname "
    "firstname forename givenname fullname nom noms prenom prénom prénoms mot nachname vorname wort apellido"
)
_COUNT_HEADINGS = (
    "count counts frequency freq occurrences frequence fréquence effectif nombre nb anzahl häufigkeit total n"
)
COLUMNS = {"text": _TEXT_HEADINGS.split(), "count": _COUNT_HEADINGS.split()}
_IDENTIFIER_HEADING = re.compile(
    r"|unnamed\d*|.*id|.*code|index|row|no|nr|rank|rang|year|année|annee|jahr|age|page|zip"
)
_COUNT_PATTERN = re.compile(r"\d+|\d{1,3}(?:[ \u00a0\u202f']\d{3})+")
_EXPONENT_PATTERN = re.compile(r"\d(\.\d+)?[eE]\+?\d\d?")  # R writes 100000 as 1e+05
_NUMBER_PATTERN = re.compile(r"-?[\d.,' \u00a0\u202f]*\d(?:[eE][+-]?\d+)? ?%?")
_FRACTION_PATTERN = re.compile(r"0[.,]0*[1-9]\d*|.*[eE]-\d+|.*%")
_MAX_COUNT_DIGITS = 15  # float64 represents these exactly
_TOTAL_LABELS = ("total", "grand total", "total général", "sum", "summe", "gesamt")
# "Martin, Jean" and "12,50" are single entries.
_DELIMITER_PATTERNS = {"\t": r"\t", ";": ";", ",": r"(?<!\d),(?! +\S)|,(?![\d ])"}
_MAX_TITLE_ROW_COUNT = 4
_SAMPLE_ROW_COUNT = 200
_HEADER_HINT = "in a header line, name one column `text` and, if there is one, another `count`"

type _Row = tuple[int, list[str]]  # line number and cells

logger = logging.getLogger(__name__)


def parse_table(text: str, sample_lines: Sequence[str]) -> Counter[str] | None:
    """Returns the count of each entry, or None if `text` has a single column.

    Args:
        text: from `delimited.decode_table`.
        sample_lines: its first nonempty lines.

    Raises:
        ValueError: the columns are ambiguous, or a row or a count is invalid.
    """
    header = find_header(text)
    if header and (len(header.cells) > 1 or (_get_heading(header, "text") == "text" and "\t" in text)):
        return _parse_with_header(text, header)
    if header and _get_heading(header, "text") == "text":
        return None
    if delimiter := _detect_delimiter(sample_lines):
        return sum_counts(_parse_without_header(list(delimited.parse_rows(text, delimiter))))
    if len({line.count("|") for line in sample_lines}) == 1 and len(sample_lines) > 1 and "|" in text:
        text = re.sub(r"(?m)^[-|:+ ]+$", "", text).replace("|", "\t")  # without a Markdown separator row
        return parse_table(text, [line.replace("|", "\t") for line in sample_lines])
    return None


def find_header(text: str) -> delimited.Header | None:
    """Returns the header, ignoring rows whose entry merely equals a heading, such as `Text` or `name,431`."""
    headers = delimited.find_headers(text, COLUMNS, ["text"])
    return next((header for header in headers if _is_header(text, header)), None)


def _is_header(text: str, header: delimited.Header) -> bool:
    cells = [cell for cell in header.cells if cell]
    has_number = any(map(_NUMBER_PATTERN.fullmatch, cells))
    if has_number and len(cells) == 2:
        return False
    titles = [line.strip(' \t;,"') for line in text[: header.offset].split("\n")[:-1]]
    if "count" in header.column_indices or not any(titles):
        return True
    line, next_line, *_ = [*text[header.offset : header.offset + 1000].split("\n"), ""]
    is_explicit = _get_heading(header, "text") == "text" and not has_number
    if len(cells) > 1:
        is_wider_than_title = titles[-1].count(header.delimiter) + 1 < len(cells)
        return is_wider_than_title or (is_explicit and ", " not in line)
    if not titles[-1]:
        return bool(next_line.strip())  # otherwise all entries are double-spaced
    return (
        is_explicit and len(titles) <= _MAX_TITLE_ROW_COUNT and all(" " in title for title in titles if title)
    )


def is_space_separated_header(line: str) -> bool:
    """Returns whether `line` consists of a text heading and a count heading, in either order."""
    headings = {delimited.normalize_heading(word) for word in line.split()}
    return len(line.split()) == 2 and all(headings.intersection(aliases) for aliases in COLUMNS.values())


def is_row_index(numbers: Sequence[float]) -> bool:
    """Returns whether `numbers` are consecutive, from 0 or 1."""
    return len(numbers) > 1 and numbers[0] <= 1 and all(b == a + 1 for a, b in pairwise(numbers))


def is_descending(numbers: Sequence[float]) -> bool:
    """Returns whether `numbers` are sorted like the counts of a frequency list."""
    return numbers[0] > numbers[-1] and all(a >= b for a, b in pairwise(numbers))


def sum_counts(rows: Iterable[tuple[int, str, str]]) -> Counter[str]:
    """Sums (line number, entry, count cell) rows by entry, without a row that holds the total."""
    entries: Counter[str] = Counter()
    for line, entry, cell in rows:
        count = int(cell) if cell.isdecimal() and len(cell) <= _MAX_COUNT_DIGITS else _parse_count(cell, line)
        if not (entry.casefold() in _TOTAL_LABELS and len(entries) > 1 and count == entries.total()):
            entries[entry] += count
    del entries[""]
    return +entries


def _get_heading(header: delimited.Header, column: str) -> str:
    index = header.column_indices.get(column)
    return "" if index is None else delimited.normalize_heading(header.cells[index])


def _parse_with_header(text: str, header: delimited.Header) -> Counter[str]:
    headings = [delimited.normalize_heading(cell) for cell in header.cells]
    lines = text[header.offset :]
    rows = list(
        islice(delimited.parse_rows(lines, header.delimiter, header.line_number), 1, _SAMPLE_ROW_COUNT)
    )
    numeric_columns = _find_numeric_columns(rows)
    is_explicit = "text" in headings
    if not is_explicit:
        candidates = [index for index, heading in enumerate(headings) if heading in COLUMNS["text"]]
        candidates = [index for index in candidates if index not in numeric_columns] or candidates
        if "nombre" in headings and headings.index("nombre") not in numeric_columns:  # Spanish for "name"
            candidates.append(headings.index("nombre"))
        if len(candidates) > 1:
            raise _create_ambiguity_error(header.cells)
        header.column_indices["text"] = candidates[0]
    if _get_heading(header, "count") not in ("count", "counts", "frequency"):
        numeric_columns.pop(header.column_indices["text"], None)
        header.column_indices.pop("count", None)
        if (index := _select_count_column(header.cells, numeric_columns, is_explicit)) is not None:
            header.column_indices["count"] = index
    records = delimited.parse_records_below(text, header, ["text"])
    return sum_counts((line, cells["text"], cells.get("count", "")) for line, cells in records)


def _select_count_column(
    header_cells: Sequence[str], numeric_columns: dict[int, list[str]], requires_heading: bool
) -> int | None:
    """Returns the index of the count column, if any. Logs other columns that may hold counts.

    Args:
        header_cells: the column headings.
        numeric_columns: sample cells by column index.
        requires_heading: if false, the second of two columns holds counts under an unknown heading too.
    """
    candidates = {
        index: heading
        for index, cells in numeric_columns.items()
        if index < len(header_cells)
        and not _IDENTIFIER_HEADING.fullmatch(heading := delimited.normalize_heading(header_cells[index]))
        and "°" not in header_cells[index]  # N°
        and not (index == 0 and is_row_index(_parse_integers(cells)))
    }
    for index, heading in candidates.items():
        is_implicit = not requires_heading and index == 1 and _count_nonempty(header_cells) == 2
        is_relative = any(map(_FRACTION_PATTERN.fullmatch, numeric_columns[index]))
        if (heading in COLUMNS["count"] or is_implicit) and not is_relative:
            return index
    if candidates:
        logger.warning(
            "every row of the list counts once; to weight the rows by an integer column (numeric: %s), "
            "name it `count`",
            ", ".join(repr(header_cells[index]) for index in candidates),
        )
    return None


def _detect_delimiter(lines: Sequence[str]) -> str | None:
    """Returns the delimiter of a table without a known header, or None for a plain list."""
    lines = [re.sub(r'(?<![^\t;,])"(?:[^"]|"")*"(?![^\t;,])', "x", line) for line in lines]  # quoted cells
    for delimiter, pattern in _DELIMITER_PATTERNS.items():
        delimited_count = sum(bool(re.search(pattern, line)) for line in lines)
        if delimited_count > len(lines) / 2 and delimited_count >= 0.9 * len(lines) - 2:
            return delimiter
    return None


def _parse_without_header(table: list[_Row]) -> Iterable[tuple[int, str, str]]:
    """Yields (line number, entry, count cell) rows, with the columns inferred from their contents."""
    first_row = _find_first_data_row(table)
    header_cells = table[first_row - 1][1] if first_row else []
    rows = table[first_row:]
    if not rows:
        return
    used_columns = sorted({index for _, cells in rows for index, cell in enumerate(cells) if cell})
    numeric_columns = _find_numeric_columns(rows[:_SAMPLE_ROW_COUNT])
    text_index, *other_text_indices = [i for i in used_columns if i not in numeric_columns] or used_columns[
        :1
    ]
    numeric_columns.pop(text_index, None)
    if other_text_indices:
        raise _create_ambiguity_error(
            max((cells for _, cells in table[: first_row + _MAX_TITLE_ROW_COUNT]), key=_count_nonempty)
        )
    if len(header_cells) > max(used_columns) and header_cells[used_columns[-1]]:
        count_index = _select_count_column(header_cells, numeric_columns, requires_heading=False)
    else:
        count_index = _infer_count_column(rows[0][1], numeric_columns, text_index)
    for line, cells in rows:
        entry, count = (
            delimited.check_cell(cells[index], line) if index is not None and index < len(cells) else ""
            for index in (text_index, count_index)
        )
        yield line, entry, count


def _find_first_data_row(table: list[_Row]) -> int:
    """Returns the index of the first row with a number and another cell, or 0 if there is none."""
    values = [[cell for cell in cells if cell] for _, cells in table[: _MAX_TITLE_ROW_COUNT + 1]]
    first_row = next(
        (
            i
            for i, cells in enumerate(values)
            if len(cells) > 1 and any(map(_NUMBER_PATTERN.fullmatch, cells))
        ),
        0,
    )
    if (
        first_row
        and all(len(cells) == 1 and row[1][0] for cells, row in zip(values[:first_row], table, strict=False))
        and any(_count_nonempty(cells) == 1 for _, cells in table[first_row:])
    ):
        raise ValueError(f"line {table[0][0]} may be a title or an entry with no count; {_HEADER_HINT}")
    return first_row


def _infer_count_column(
    first_cells: Sequence[str], numeric_columns: dict[int, list[str]], text_index: int
) -> int | None:
    """Returns the index of the count column. An ascending column before the entries is an identifier."""
    candidates = []
    for index, cells in numeric_columns.items():
        numbers = _parse_integers(cells) if index < text_index else []
        if index > text_index or (numbers and is_descending(numbers)):
            candidates.append(index)
        elif not numbers or any(a >= b for a, b in pairwise(numbers)):
            raise _create_ambiguity_error(first_cells)
    if len(candidates) > 1:
        raise _create_ambiguity_error(first_cells)
    return candidates[0] if candidates else None


def _find_numeric_columns(rows: Sequence[_Row]) -> dict[int, list[str]]:
    """Returns the nonempty cells of each column that has mostly numbers, by column index."""
    columns: dict[int, list[str]] = {}
    for _, cells in rows:
        for index, cell in enumerate(cells):
            if cell:
                columns.setdefault(index, []).append(cell)
    return {
        index: cells
        for index, cells in sorted(columns.items())
        if sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells) > len(cells) / 2
    }


def _count_nonempty(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _parse_integers(cells: Sequence[str]) -> list[float]:
    """Returns the values of `cells`, or an empty list unless all are integers."""
    return [float(cell) for cell in cells] if all(map(str.isdecimal, cells)) else []


def _create_ambiguity_error(cells: Sequence[str]) -> ValueError:
    names = ", ".join(repr(cell[:30]) for cell in cells[:10] if cell)
    return ValueError(f"the list has columns ({names}), and their roles are ambiguous; {_HEADER_HINT}")


def _parse_count(cell: str, line: int) -> int:
    """Parses a count cell. An empty cell, as in a manually added row, counts as 1."""
    digits = re.sub(r"(?<=\d)[.,]0{1,2}$", "", cell or "1")
    if _EXPONENT_PATTERN.fullmatch(cell) and float(cell).is_integer():
        digits = str(int(float(cell)))
    if not _COUNT_PATTERN.fullmatch(digits):
        raise ValueError(
            f"line {line}: the count {cell[:40]!r} is not a non-negative integer in plain digits"
        )
    if len(digits := re.sub(r"\D", "", digits)) > _MAX_COUNT_DIGITS:
        raise ValueError(
            f"line {line}: the count has {len(digits)} digits, and the limit is {_MAX_COUNT_DIGITS}"
        )
    return int(digits)
