"""Table content for rendering, either generated or sampled from real HTML tables.

In cell texts, a newline forces a line break, and each leading tab is one indentation level.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from random import Random

from gap_jax.data.render import phrases
from gap_jax.data.render.conventions import select_subtable
from gap_jax.errors import prefix_source_errors
from gap_jax.formats.collection import read_tables
from gap_jax.formats.html import from_html
from gap_jax.table import Cell, Table

_MAX_CELL_WORDS = 40  # per cell taken from HTML
_MAX_WORD_LENGTH = 40


def sample_html_table(rng: Random, path: str, max_columns: int) -> Table:
    """Samples consecutive rows and a subset of columns from a table at `path`, usually with its header."""
    name = rng.choice(_list_table_names(path))
    with prefix_source_errors(f"{path}: {name}"):
        table = _parse_table(path, name)
    body = range(table.header_rows, table.rows)
    row_count = _sample_count(rng, 12, table.rows)
    start = rng.randint(0, max(len(body) - row_count, 0))
    header = range(table.header_rows if rng.random() < 0.95 else 0)
    drop_probability = rng.choice([0, 0, 0.25])
    columns = [column for column in range(table.columns) if rng.random() >= drop_probability]
    subtable = select_subtable(table, [*header, *body[start : start + row_count]], columns[:max_columns])
    return (
        subtable
        if any(cell.text for cell in subtable.cells)
        else generate_table(rng, "web", row_count, max_columns)
    )


@cache
def _load_collection(path: str) -> dict[str, str]:
    if not (tables := read_tables(Path(path))):
        raise ValueError(f"{path}: no tables")
    return tables


@cache
def _list_table_names(path: str) -> list[str]:
    return list(_load_collection(path))


@lru_cache(maxsize=2048)
def _parse_table(path: str, name: str) -> Table:
    table = from_html(_load_collection(path)[name])
    texts = (
        " ".join(word[:_MAX_WORD_LENGTH] for word in cell.text.split()[:_MAX_CELL_WORDS])
        for cell in table.cells
    )
    cells = (cell._replace(text=text) for cell, text in zip(table.cells, texts, strict=True))
    return Table(tuple(cells), table.header_rows)


def generate_table(rng: Random, genre: str, max_rows: int, max_columns: int) -> Table:
    """Generates a table with random structure and text."""
    is_text_heavy = genre != "financial" and rng.random() < 0.2
    row_count = _sample_count(rng, 6 if is_text_heavy else 9, max_rows)
    column_count = (
        1
        if rng.random() < 0.015
        else min(1 + _sample_count(rng, 2.5 if is_text_heavy else 3.6, max_columns), max_columns)
    )
    stub_count = 2 if column_count > 2 and genre != "financial" and rng.random() < 0.25 else 1
    depth = rng.choices([0, 1, 2, 3, 4], [7, 55, 31, 6, 1])[0]
    depth = min(depth, max_rows - 1, 1 if column_count - stub_count < 2 else depth)
    # The number of columns that repeat under each spanning header, such as "n" and "%".
    period = rng.choice([size for size in (2, 2, 3, 4, 5) if (column_count - stub_count) % size == 0] + [0])
    header = _generate_header(rng, genre, depth, stub_count, column_count, period)
    body = _generate_body(
        rng, genre, range(depth, depth + row_count), stub_count, column_count, period, is_text_heavy
    )
    return Table.padded([*header, *body], depth)


def _sample_count(rng: Random, median: float, maximum: int) -> int:
    """Samples from a log-normal distribution with `median`, or occasionally from 1 to `maximum`."""
    if rng.random() < 0.07:
        return rng.choice([1, rng.randint(1, maximum), rng.randint(1, maximum)])
    return min(max(round(rng.lognormvariate(math.log(median), 0.68)), 1), maximum)


def _generate_header(
    rng: Random, genre: str, depth: int, stub_count: int, column_count: int, period: int
) -> Iterator[Cell]:
    if not depth:
        return
    max_words, year = rng.choice([1, 2, 2, 3, 4, 7]), rng.randint(1990, 2030)
    has_year_headings = rng.random() < {"financial": 0.6, "government": 0.3}.get(genre, 0.03)
    leaf_headings = [
        str(year - step) if has_year_headings else phrases.generate_heading(rng, max_words)
        for step in range(column_count)
    ]
    repeat = period if period and depth > 1 else column_count

    def generate_level(row: int, start: int, end: int) -> Iterator[Cell]:
        column = start
        while column < end:
            remaining_columns, levels_below = end - column, depth - row - 1
            if not levels_below:
                width = 1
            elif period:
                group_count = (end - start) // period
                width = (
                    period
                    if levels_below == 1
                    else period * (group_count // 2 if group_count % 2 == 0 else group_count)
                )
            else:
                width = min(
                    rng.choice(
                        [1, 1, 2, 2, 3, 4, remaining_columns]
                        if levels_below == 1
                        else [1, 4, 6, remaining_columns]
                    ),
                    remaining_columns,
                )
            if width == 1:
                yield Cell(row, column, depth - row, 1, leaf_headings[(column - stub_count) % repeat])
            else:
                is_period = genre == "financial" and rng.random() < 0.6
                yield Cell(
                    row,
                    column,
                    1,
                    width,
                    phrases.generate_period(rng) if is_period else phrases.generate_heading(rng, 4),
                )
                yield from generate_level(row + 1, column, column + width)
            column += width

    corner_draw = rng.random()
    if corner_draw > (0.65 if genre == "financial" else 0.25) or column_count == 1:
        corner_span = stub_count if corner_draw > 0.92 else 1
        for column in range(0, stub_count, corner_span):
            yield Cell(0, column, depth, corner_span, phrases.generate_phrase(rng, min(max_words, 3)))
    yield from generate_level(0, stub_count, column_count)


def _generate_body(
    rng: Random, genre: str, rows: range, stub_count: int, column_count: int, period: int, is_text_heavy: bool
) -> Iterator[Cell]:
    is_financial = genre == "financial"
    generate_label = phrases.create_label_generator(
        rng, rng.choice([3, 5, 7, 12] if is_financial else [1, 2, 3, 3, 5, 9])
    )
    prose_probability = (
        0.75 if is_text_heavy else 0.2 if genre in ("web", "spreadsheet") and column_count < 8 else 0
    )
    generators = [
        phrases.create_prose_generator(rng)
        if rng.random() < prose_probability
        else phrases.create_value_generator(rng, genre)
        for _ in range(period or column_count)
    ]
    if not is_text_heavy and rng.random() < 0.25:
        generators = generators[:1]
    has_sections = column_count > 1 and rng.random() < (0.5 if is_financial else 0.25)
    # In a nested table, the label row of a group also has values.
    is_nested = stub_count == 1 and column_count > 2 and rng.random() < 0.15
    has_totals = not is_text_heavy and column_count > 1 and rng.random() < (0.75 if is_financial else 0.15)
    indent = "\t" * (is_nested or (has_sections and rng.random() < 0.65))
    blank_probability = rng.choice([0] * 6 + [0.03, 0.1, 0.25, 0.65])
    merge_probability = rng.choice([0] * 9 + [0.15])
    is_triangular = rng.random() < 0.03
    # An optional last column with one value per group, such as a p-value.
    group_column = (
        column_count - 1
        if column_count > stub_count + 1 and rng.random() < (0.7 if is_nested else 0.12)
        else None
    )
    group_value_spans, group_value_only = rng.random() < 0.5, rng.random() < 0.7
    currency_prefix = f"{rng.choice(phrases.CURRENCIES)} " if is_financial and rng.random() < 0.8 else ""
    always_has_currency = rng.random() < 0.15

    def generate_values(row: int, has_currency: bool = False) -> Iterator[Cell]:
        column, end = stub_count, group_column or column_count
        while column < end:
            width = min(rng.randint(2, 4), end - column) if rng.random() < merge_probability else 1
            if rng.random() >= blank_probability and not (
                is_triangular and column - stub_count > row - rows.start
            ):
                text = generators[(column - stub_count) % len(generators)]()
                yield Cell(
                    row,
                    column,
                    1,
                    width,
                    currency_prefix + text if has_currency or always_has_currency else text,
                )
            column += width

    is_grouped = has_sections or is_nested or stub_count == 2 or group_column
    fixed_group_size = rng.choice([0, 0, 2, 3, 4])
    row = rows.start
    while row < rows.stop:
        group_start = row
        if row + 1 < rows.stop and (
            is_nested or (has_sections and rng.random() < (0.85 if stub_count == 1 else 0.3))
        ):
            yield Cell(
                row, 0, text=phrases.generate_phrase(rng, 5) + ":" * (is_financial and rng.random() < 0.7)
            )
            if is_nested and not (group_column and group_value_only):
                yield from generate_values(row)
            row += 1
        group_size = min(
            (fixed_group_size or rng.randint(1, 6)) if is_grouped else len(rows), rows.stop - row
        )
        has_total_row = has_totals and group_size > 2
        if stub_count == 2:
            yield Cell(row, 0, group_size, 1, phrases.generate_phrase(rng, 3))
        if group_column:
            top, height = (group_start, 1) if is_nested else (row, group_size if group_value_spans else 1)
            yield Cell(top, group_column, height, 1, generators[-1]())
        for offset in range(group_size):
            is_total = has_total_row and offset == group_size - 1
            text = (
                rng.choice(["Total", f"Total {phrases.generate_phrase(rng, 3).lower()}"])
                if is_total
                else generate_label()
            )
            indentation = (
                rng.choice(["", indent + "\t" * is_financial]) if is_total else indent * (group_start < row)
            )
            if not (is_total and is_financial and rng.random() < 0.15):
                yield Cell(row + offset, stub_count - 1, text=indentation + text)
            yield from generate_values(row + offset, is_total or (group_start, offset) == (rows.start, 0))
        row += group_size
