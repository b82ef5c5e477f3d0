"""Parses word lists: one entry per line, or a table of entries and counts."""

import re
import unicodedata
from collections import Counter

from core_jax.io import delimited, workbooks
from lm.arpa import SPACE_TOKENS
from ngi_jax.language import word_tables

_QUOTED_PATTERN = re.compile(r'^ *"((?:[^"\n]|"")*)" *$', re.MULTILINE)
_JSON_PATTERN = re.compile(r'\s*(\[\s*\{?|\{)\s*"[^"\n]*"\s*[,:\]]')
_BOUNDARY_TOKENS = ("<s>", "</s>")
_SAMPLE_LINE_COUNT = 200  # only these are inspected to detect the format
_SAMPLE_LENGTH = 100_000  # characters
_MIN_NUMBERED_LINE_COUNT = 3  # a shorter list shows no pattern
_MIN_SORTED_LINE_COUNT = 10  # a list of this length is not in order by chance
_LEADING_NUMBER = re.compile(r"\s*(?P<number>\d+)[.):,]? +(?P<entry>\S.*?)\s*")
_TRAILING_NUMBER = re.compile(r"\s*(?P<entry>\S.*?)(?<![ ,:])[,:]? +(?P<number>\d+)\s*")
_UNIQ_COUNT = re.compile(r"(?=(?:.{3}|.{6})\d ) +\d+ ")  # right-aligned, by BSD or GNU `uniq -c`


def parse_word_list(content: bytes) -> Counter[str]:
    """Parses a word list.

    Args:
        content: the file's bytes: one entry per line, or a delimited or XLSX table of entries and counts.

    Returns:
        The count of each entry.

    Raises:
        ValueError: if the list is empty, or its encoding, columns or counts are invalid or ambiguous.
    """
    return count_entries(parse_lines_or_counts(content))


def parse_lines_or_counts(content: bytes) -> str | Counter[str]:
    """Returns the counts of a table, or a plain list as one string with an entry per line.

    A plain list is not split, because splitting a long one would dominate the loading time.
    """
    text = delimited.decode_table(content, word_tables.COLUMNS, ["text"])
    if _JSON_PATTERN.match(text):
        raise ValueError("the list is JSON; save it with one entry per line, or as CSV")
    lines = _sample_lines(text)
    entries: str | Counter[str] | None
    if _is_tokenized(lines):
        entries = _detokenize(text).strip()
    elif (entries := word_tables.parse_table(text, lines)) is None:
        entries = _parse_single_column(text)
    if not entries:
        raise ValueError("the list has no entries")
    return entries


def count_entries(entries: str | Counter[str]) -> Counter[str]:
    """Converts a result of `parse_lines_or_counts` to counts."""
    return Counter(filter(None, map(str.strip, entries.split("\n")))) if isinstance(entries, str) else entries


def _sample_lines(text: str) -> list[str]:
    lines = text[:_SAMPLE_LENGTH].split("\n", _SAMPLE_LINE_COUNT)[:_SAMPLE_LINE_COUNT]
    return [line for line in lines if line.strip()]


def _is_tokenized(lines: list[str]) -> bool:
    """Returns whether spaces separate characters or SentencePiece subwords, as in KenLM's training text."""
    if lines and all(line.startswith("▁") for line in lines):
        return True
    tokens = [token for line in lines for token in unicodedata.normalize("NFC", line).split(" ") if token]
    named_tokens = {token for token in tokens if len(token) > 1}
    if not named_tokens <= {*SPACE_TOKENS, *_BOUNDARY_TOKENS}:
        return False
    return bool(named_tokens) or len(tokens) > 3 * len(lines)  # shorter entries may be initials


def _detokenize(text: str) -> str:
    space_token = next((token for token in SPACE_TOKENS if token in text), "   ")  # `" ".join(entry)` has 3
    for token in _BOUNDARY_TOKENS:
        text = text.replace(token, "")
    return " ".join(part.replace(" ", "") for part in text.split(space_token))


def _parse_single_column(text: str) -> str | Counter[str]:
    if workbooks.INVALID_CELL_PREFIX in text:
        for line_number, cells in delimited.parse_rows(text, "\t"):
            delimited.check_cell(cells[0], line_number)
    if '"' in text:
        text = _QUOTED_PATTERN.sub(lambda cell: cell[1].replace('""', '"'), text)
    if (header := word_tables.find_header(text)) and len(header.cells) == 1:
        text = text[header.offset :].partition("\n")[2]
        if delimited.normalize_heading(header.cells[0]) == "text":  # declares that the lines are literal
            return text.strip()
    counts = _parse_numbered_lines(text)
    return text.strip() if counts is None else counts


def _parse_numbered_lines(text: str) -> Counter[str] | None:
    """Parses lines with a count or an index that only spaces separate from the entry.

    Returns:
        The counts, or None if there are no numbers or they are part of the entries, as in dates.
    """
    lines = _sample_lines(text)
    heading = lines.pop(0) if lines and word_tables.is_space_separated_header(lines[0]) else None
    lines = [line for line in lines if not line.strip().isdecimal()]  # `uniq -c` also counts empty lines
    for pattern in (_LEADING_NUMBER, _TRAILING_NUMBER):
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        if lines and len(matches) == len(lines) and (role := _classify_numbers(matches, bool(heading))):
            break
    else:
        return None
    rows = []
    for line_number, line in enumerate(text.split("\n"), 1):
        if match := pattern.fullmatch(line):
            rows.append((line_number, match["entry"], match["number"] if role == "count" else ""))
        elif line != heading and not re.fullmatch(r"\s*\d*\s*", line):
            raise ValueError(f"line {line_number} has no {role}, unlike the lines before it")
    return word_tables.sum_counts(rows)


def _classify_numbers(matches: list[re.Match[str]], has_header: bool) -> str | None:
    """Returns "count", "index", or None if the numbers are part of the entries.

    Raises:
        ValueError: the numbers may be either.
    """
    numbers, entries = [float(match["number"]) for match in matches], [match["entry"] for match in matches]
    is_aligned = len({match.end("number") for match in matches}) == 1
    is_index = matches[0].re is _LEADING_NUMBER and word_tables.is_row_index(numbers)
    is_uniq_output = is_aligned and any(_UNIQ_COUNT.match(match.string) for match in matches)
    if has_header or (is_uniq_output and not (is_index and len(numbers) >= _MIN_SORTED_LINE_COUNT)):
        return "count"
    # Dates and addresses repeat after the number, or contain other numbers.
    if (
        len(entries) < _MIN_NUMBERED_LINE_COUNT
        or len(set(entries)) < 0.9 * len(entries)
        or sum(bool(re.search(r"\d", entry)) for entry in entries) > len(entries) / 2
    ):
        return None
    is_single_word = sum(" " not in entry for entry in entries) > len(entries) / 2
    if is_single_word or len(entries) >= _MIN_SORTED_LINE_COUNT:
        if is_index:
            return "index"
        if word_tables.is_descending(numbers):
            return "count"
    if is_single_word:
        raise ValueError(
            f"the number in {matches[0].string.strip()!r} may be a count or part of the entry; "
            "add the first line `text count` for counts, or `text` to keep the numbers"
        )
    return None
