"""Names a sheet's columns from the headers of its pages, and finds a column by its name."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from rapidfuzz import fuzz

from register_jax.grid import Grid

type Names = tuple[str, ...]  # one for each column

_MIN_HEADER_SIMILARITY = 50  # percent; a page's header that is less similar to the sheet's is a row of data
_MIN_PROMOTED_SIMILARITY = 70
_MIN_NAME_SIMILARITY, _MIN_NAME_LEAD = 75, 5


def join_header_texts(grid: Grid, texts: Sequence[str]) -> Names:
    """Returns the text above each column: that of the header, or of the first row if there is no header."""
    return tuple(
        " ".join(
            texts[line] for cell in dict.fromkeys(cells) for line in grid.cell_lines[cell] if texts[line]
        )
        for cells in grid.table.grid[: max(grid.table.header_rows, 1)].T.tolist()
    )


def estimate_names(headers: Sequence[Names | None]) -> Names | None:
    """Returns the most typical reading of each column's header.

    Args:
        headers: for each table of a sheet, the texts that were predicted to be its header, or None.

    Returns:
        None unless several tables agree, or the first has a header.
    """
    candidates = [names for names in headers if names and _is_plausible_header(names)]
    groups = [
        [other for other in candidates if _compare_names(names, other) >= _MIN_HEADER_SIMILARITY]
        for names in candidates
    ]
    group = max(groups, key=len, default=[])
    if len(group) < 2 and headers[0] not in group:
        return None
    return tuple(
        max(texts, key=lambda text: sum(fuzz.ratio(text, other) for other in texts))
        for texts in zip(*group, strict=True)
    )


def correct_header(grid: Grid, header: Names, names: Names) -> Grid:
    """Makes a header a row of data unless it resembles `names`, and the reverse. No row is then lost."""
    table, similarity = grid.table, _compare_names(header, names) if any(names) else 0
    if table.header_rows:
        header_rows = table.header_rows * (similarity >= _MIN_HEADER_SIMILARITY)
    else:
        header_rows = int(
            similarity >= _MIN_PROMOTED_SIMILARITY and (table.spans[table.grid[0], 0] == 1).all()
        )
    return grid._replace(table=replace(table, header_rows=header_rows))


def find_column(name: str, names: Names) -> int | None:
    """Returns the index of the column whose header matches `name`, despite case, accents and typos.

    Raises:
        ValueError: several columns match equally well.
    """
    query = _fold_text(name)

    def score_header(header: str) -> float:
        # A part of a longer header matches too, but less well than a whole one.
        partial_score = (
            fuzz.partial_ratio(query, header) - 2 * _MIN_NAME_LEAD if len(query) < len(header) else 0
        )
        return max(fuzz.ratio(query, header), partial_score) if header else 0

    scores = [score_header(_fold_text(header)) for header in names]
    matches = [index for index, score in enumerate(scores) if score > max(scores) - _MIN_NAME_LEAD]
    if max(scores) < _MIN_NAME_SIMILARITY:
        return None
    if len(matches) > 1:
        raise ValueError(
            f"the column {name!r} is ambiguous; give its number: {describe_columns(names, matches)}"
        )
    return matches[0]


def describe_columns(names: Names, indices: Sequence[int] | None = None) -> str:
    return ", ".join(
        f"{index + 1} {names[index]!r}" if names[index] else str(index + 1)
        for index in indices or range(len(names))
    )


def _is_plausible_header(names: Names) -> bool:
    """A row is data if a quarter of its cells have only a number, such as a year."""
    is_number = [
        sum(map(str.isdigit, name)) > 1 and not any(map(str.isalpha, name)) for name in names if name
    ]
    return bool(is_number) and 4 * sum(is_number) < len(is_number)


def _compare_names(first: Names, second: Names) -> float:
    return fuzz.ratio(_fold_text(" ".join(first)), _fold_text(" ".join(second)))


def _fold_text(text: str) -> str:
    letters = (
        c if c.isalnum() else " "
        for c in unicodedata.normalize("NFKD", text.casefold())
        if not unicodedata.combining(c)
    )
    return " ".join("".join(letters).split())
