"""Samples the design of a composed register. Lengths are in line spacings."""

from dataclasses import dataclass
from random import Random
from typing import Literal

type ColumnKind = Literal["number", "word", "phrase", "entry"]

_MAX_WIDTH = 56


@dataclass(frozen=True)
class Column:
    """Attributes:
    kind: an "entry" has several lines and sets the row's height. A "phrase" sometimes wraps.
    fill_probability: that a cell is not empty.
    ditto_probability: that such a cell has only a ditto mark.
    alignment: 0 is left, 0.5 centered and 1 right.
    anchor: the position in a row of several lines: 0 is its first line, and 1 its last.
    """

    kind: ColumnKind
    width: float
    fill_probability: float
    ditto_probability: float
    alignment: float
    anchor: float


@dataclass(frozen=True)
class Form:
    """Attributes:
    padding: between a column's edge and its writing.
    row_gap: the mean space between two rows.
    line_counts: the range of an entry's number of lines.
    indent: of an entry's first line; a negative value indents the other lines.
    horizontal_rules: drawn under each "line", under each "row", or under "none".
    """

    columns: tuple[Column, ...]
    padding: float
    row_gap: float
    line_counts: tuple[int, int]
    indent: float
    has_vertical_rules: bool
    horizontal_rules: str
    header: Literal["printed", "written", "none"]


def sample_form(rng: Random) -> Form:
    """Samples a list with one line per row, such as a census, or a book of entries of several lines."""
    has_entries, is_ruled = rng.random() < 0.55, rng.random() < 0.7
    anchor = rng.choice([0, 0, 0, 0.5])
    columns = [_sample_column(rng, is_ruled, anchor, rng.uniform(0.93, 1) if rng.random() < 0.8 else None)]
    count = rng.randint(1, 7) if has_entries or not is_ruled else rng.randint(1, 15)
    columns += [_sample_column(rng, is_ruled, anchor) for _ in range(count - has_entries)]
    if has_entries:
        index = rng.randint(1, len(columns))
        entry = Column("entry", rng.uniform(9, 24), 1, 0, 0, 0)
        later_anchor = rng.choice([anchor, anchor, 1])
        later = [_sample_column(rng, is_ruled, later_anchor) for _ in columns[index:]]
        if rng.random() < 0.15:
            later.insert(0, Column("entry", rng.uniform(6, 12), rng.uniform(0.5, 1), 0, 0, 0))
        columns = [*columns[:index], entry, *later]
    while sum(column.width for column in columns) > _MAX_WIDTH:
        columns.pop()
    low = rng.choice([1, 1, 1, 2, 3])
    return Form(
        tuple(columns),
        padding=rng.uniform(0.05, 0.4) if is_ruled else rng.uniform(0.5, 1.2),
        row_gap=rng.choice([0, 0, rng.uniform(0.2, 1.2)]),
        line_counts=(low, low + rng.randint(1, 5)) if has_entries else (1, 1),
        indent=rng.choice([0, 0, rng.uniform(-1, 1.5)]),
        has_vertical_rules=is_ruled,
        horizontal_rules=rng.choice(
            ["line", "row", "row", "none"] if is_ruled else ["line", "row", *["none"] * 3]
        ),
        header=rng.choices(["printed", "written", "none"], [6, 1, 3] if is_ruled else [2, 2, 5])[0],  # type: ignore[arg-type]
    )


def _sample_column(
    rng: Random, is_ruled: bool, anchor: float, fill_probability: float | None = None
) -> Column:
    kind: ColumnKind = rng.choice(["number", "number", "word", "word", "phrase"])
    low, high = {"number": (1.2, 3.5), "word": (3, 7), "phrase": (4, 9)}[kind]
    sparse_probability = rng.uniform(0 if is_ruled else 0.25, 0.7)
    return Column(
        kind,
        rng.uniform(low, high) + 1.8 * (not is_ruled),
        fill_probability or rng.choice([1, rng.uniform(0.7, 1), rng.uniform(0.7, 1), sparse_probability]),
        rng.choice([0, 0, rng.uniform(0.1, 0.8)]),
        rng.choice([0, 0.5, 1] if kind == "number" else [0, 0, 0.5]),
        anchor,
    )
