"""Turns a canonical table and its style into a kind that the ordinary sampling rarely produces."""

from dataclasses import replace
from random import Random

from gap_jax.data.render import phrases
from gap_jax.data.render.style import TableStyle
from gap_jax.table import Cell, Table


def apply_variant(rng: Random, table: Table, style: TableStyle) -> tuple[Table, TableStyle]:
    """Applies one random variant, which adds at most one column and no row."""
    variants = add_tall_spans, add_blank_column, add_currency_signs, remove_header_rules, rotate_headers
    return rng.choice(variants)(rng, table, style)


def add_tall_spans(rng: Random, table: Table, style: TableStyle) -> tuple[Table, TableStyle]:
    """Adds a first column whose labels are centered over up to 15 ruled rows."""
    labels = [Cell(0, 0, table.header_rows, 1, phrases.generate_heading(rng, 2))] if table.header_rows else []
    row = table.header_rows
    while row < table.rows:
        labels.append(
            Cell(row, 0, min(rng.randint(4, 15), table.rows - row), 1, phrases.generate_phrase(rng, 2))
        )
        row += labels[-1].row_span
    cells = (cell._replace(column=cell.column + 1) for cell in table.cells)
    return Table((*labels, *cells), table.header_rows), replace(_add_grid(style), span_valign=0.5)


def add_blank_column(rng: Random, table: Table, style: TableStyle) -> tuple[Table, TableStyle]:
    """Inserts a ruled column without text. A cell that spans its position becomes wider."""
    position = rng.randint(1, max(table.columns - 1, 1))
    cells = (
        cell._replace(
            column=cell.column + (cell.column >= position),
            column_span=cell.column_span + (cell.column < position < cell.column + cell.column_span),
        )
        for cell in table.cells
    )
    return Table.padded(cells, table.header_rows), _add_grid(style)


def add_currency_signs(rng: Random, table: Table, style: TableStyle) -> tuple[Table, TableStyle]:
    """Puts a currency sign at the left edge of each cell that starts with a digit, in wide columns."""
    sign = rng.choice(phrases.CURRENCIES)
    cells = tuple(
        cell._replace(text=f"{sign} {cell.text}")
        if cell.column and cell.text[:1].isdigit() and not table.is_header(cell)
        else cell
        for cell in table.cells
    )
    style = replace(style, separate_currency=True, number_align=1, header_align=None, stretch="even")
    return Table(cells, table.header_rows), _add_grid(style) if rng.random() < 0.5 else style


def remove_header_rules(rng: Random, table: Table, style: TableStyle) -> tuple[Table, TableStyle]:
    """Shades the header, and leaves only the position of its wrapped text to show its rows and spans."""
    return table, replace(
        style,
        under_header=False,
        under_spans=False,
        under_headings=False,
        between_rows=False,
        between_columns=False,
        span_valign=0.5 if style.shows_row_spans else style.span_valign,
        header_background=rng.randint(175, 240),
        header_align=0.5,
        header_valign=0,
        header_width=rng.choice([0, 4, 6]),
    )


def rotate_headers(rng: Random, table: Table, style: TableStyle) -> tuple[Table, TableStyle]:
    """Rotates the column headers, so that the columns are only as wide as their values."""
    style = replace(style, rotated_headers=True, header_valign=1, stretch=rng.choice(["none", "stub"]))
    return table, _add_grid(style) if rng.random() < 0.6 else style


def _add_grid(style: TableStyle) -> TableStyle:
    return replace(
        style,
        top_and_bottom=True,
        sides=True,
        under_header=True,
        between_rows=True,
        between_columns=True,
        under_spans=False,
        under_headings=False,
        leader="",
        padding=max(style.padding, 0.3),
    )
