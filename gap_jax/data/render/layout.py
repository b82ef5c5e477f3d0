"""Computes the position of each text line of each cell, in pixels from the table's top left corner."""

import re
from dataclasses import dataclass
from itertools import accumulate
from random import Random
from typing import NamedTuple

from gap_jax.data.render.fonts import FontFace, FontFaces
from gap_jax.data.render.phrases import CURRENCIES
from gap_jax.data.render.style import TableStyle
from gap_jax.table import Cell, Table

_MAX_VERTICAL_LENGTH = 30  # characters; a longer header stays horizontal and wraps
_INTEGER_PART = re.compile(r"\D{0,3}\d[\d,]*( \d{3}\b)*|\W+$")


class TextRun(NamedTuple):
    """Words on one line. `cell_index` is -1 outside the table, and None for text that gets no boxes."""

    x: float
    y: float
    text: str
    face: FontFace
    cell_index: int | None
    is_vertical: bool = False  # the text reads from the bottom up; `x` and `y` remain its top left corner


@dataclass(frozen=True)
class TableLayout:
    table: Table
    faces: FontFaces
    column_edges: list[int]
    row_edges: list[int]
    gap: float
    runs: list[TextRun]
    total_rows: set[int]  # rows that sum those above
    group_start_rows: set[int]


@dataclass(slots=True)
class _TextBlock:
    """The text of a cell. `wrap_lines` sets `lines` and `width`."""

    index: int
    cell: Cell
    face: FontFace
    text: str
    currency_sign: str  # drawn separately, at the left edge
    indent: float
    hanging_indent: float
    lines: list[str]
    width: float = 0
    is_vertical: bool = False

    def wrap_lines(self, max_width: float) -> None:
        if self.is_vertical:
            self.lines, self.width = [self.text], self.face.height
            return
        self.lines = wrap_text(self.text, self.face, max_width - self.indent - self.hanging_indent)
        widths = [
            self.face.measure_width(line) + self.hanging_indent * (line_index > 0)
            for line_index, line in enumerate(self.lines)
        ]
        self.width = (
            self.indent
            + max(widths)
            + (self.face.measure_width(f"{self.currency_sign} ") if self.currency_sign else 0)
        )


def wrap_text(text: str, face: FontFace, max_width: float) -> list[str]:
    lines = []
    for paragraph in text.split("\n"):
        if face.measure_width(paragraph) <= max_width:
            lines.append(paragraph)
            continue
        line, *words = paragraph.split()
        for word in words:
            if face.measure_width(f"{line} {word}") > max_width:
                lines.append(line)
                line = word
            else:
                line += f" {word}"
        lines.append(line)
    return lines


def compute_layout(rng: Random, table: Table, style: TableStyle, faces: FontFaces) -> TableLayout:
    em = faces.regular.size
    gap = faces.regular.measure_width(" ") + style.gap * em
    body = [cell for cell in table.cells if cell.text and not table.is_header(cell)]
    total_rows = {cell.row for cell in body if cell.column < 2 and cell.text.lstrip().startswith("Total")}
    group_start_rows = {
        c.row for c in body if not c.column and (c.row_span > 1 or c.column_span == table.columns > 1)
    }
    blocks = [
        _create_block(i, table, style, faces, total_rows) for i, cell in enumerate(table.cells) if cell.text
    ]
    columns: list[list[_TextBlock]] = [[] for _ in range(table.columns)]
    for block in blocks:
        if block.cell.column_span == 1 and not table.is_header(block.cell):
            columns[block.cell.column].append(block)

    max_width = em * max(style.page_width * rng.uniform(1, 1.8) / table.columns, 7)
    column_formats = [_fit_column(rng, column, style, max_width) for column in columns]
    alignments, body_widths = [align for align, _ in column_formats], [width for _, width in column_formats]
    widths = _compute_column_widths(rng, table, blocks, body_widths, style, gap, em)
    text_columns = {block.cell.column for block in blocks}
    widths = [width if column in text_columns else max(width, 3 * em) for column, width in enumerate(widths)]
    column_edges = [round(x) for x in accumulate((width + gap for width in widths), initial=0.0)]
    row_edges, paddings = _compute_row_edges(table, blocks, style, group_start_rows, em)

    runs = []
    # Centers number columns under their headers.
    center_numbers = rng.random() < 0.5 and not style.between_columns
    for block in blocks:
        cell, face, in_header = block.cell, block.face, table.is_header(block.cell)
        left, right = (
            column_edges[cell.column] + gap / 2,
            column_edges[cell.column + cell.column_span] - gap / 2,
        )
        align = alignments[cell.column]
        if cell.column_span > 1:
            align = _get_span_alignment(cell, table, style, align)
        elif in_header:
            align = style.header_align if cell.column and style.header_align is not None else align
        elif align is None or (align == 1 and center_numbers and style.header_align == 0.5):
            slack = (right - left - body_widths[cell.column]) / 2
            left, right, align = left + slack, right - slack, align or 0
        align = 0.5 if align is None else align
        valign = style.body_valign if cell.row_span == 1 else style.span_valign
        valign = style.header_valign if in_header else valign
        last_row = cell.row + cell.row_span - 1
        top, bottom = (
            row_edges[cell.row] + paddings[cell.row][0],
            row_edges[last_row + 1] - paddings[last_row][1],
        )
        y = top + valign * (bottom - top - _compute_block_height(block, style))
        if block.is_vertical:
            runs.append(TextRun((left + right - block.width) / 2, y, block.text, face, block.index, True))
            continue
        if block.currency_sign:
            runs.append(TextRun(left, y, block.currency_sign, face, block.index))
            left += face.measure_width(f"{block.currency_sign} ")
        for line_index, line in enumerate(block.lines):
            start, width = (
                left + block.indent + block.hanging_indent * (line_index > 0),
                face.measure_width(line),
            )
            x = start + align * (right - start - width)
            runs.append(TextRun(x, y + line_index * style.leading * em, line, face, block.index))
        if style.leader and not (in_header or cell.column or align) and cell.column_span < table.columns:
            dot_count = int((right - x - width - em / 3) / face.measure_width(style.leader))
            if dot_count > 1:
                dots, cell_index = style.leader * dot_count, block.index if style.boxed_leaders else None
                runs.append(
                    TextRun(right - face.measure_width(dots), runs[-1].y, dots.strip(), face, cell_index)
                )
    return TableLayout(table, faces, column_edges, row_edges, gap, runs, total_rows, group_start_rows)


def _create_block(
    index: int, table: Table, style: TableStyle, faces: FontFaces, total_rows: set[int]
) -> _TextBlock:
    cell, em = table.cells[index], faces.regular.size
    if table.is_header(cell):
        face_name = style.header_face
    elif cell.column_span == table.columns > 1:
        face_name = style.section_face
    else:
        face_name = (
            style.total_face if cell.row in total_rows else "regular" if cell.column else style.stub_face
        )
    text, currency_sign = cell.text.lstrip("\t"), ""
    is_left_aligned = style.text_align == 0 and not table.is_header(cell)
    indent = (len(cell.text) - len(text)) * style.indent * em * is_left_aligned
    if text[0] in CURRENCIES and text[1:2] == " ":
        currency_sign, text = (text[0], text[2:]) if style.separate_currency else ("", text[0] + text[2:])
    hanging_indent = style.hanging_indent * em * (is_left_aligned and text[0].isalpha())
    is_vertical = (
        style.rotated_headers
        and cell.column > 0
        and (cell.row + cell.row_span, cell.column_span) == (table.header_rows, 1)
        and len(text) <= _MAX_VERTICAL_LENGTH
        and text.isprintable()
    )
    face = getattr(faces, face_name)
    return _TextBlock(index, cell, face, text, currency_sign, indent, hanging_indent, [], 0, is_vertical)


def _fit_column(
    rng: Random, blocks: list[_TextBlock], style: TableStyle, max_width: float
) -> tuple[float | None, float]:
    """Wraps a column's body cells. Returns its alignment (None for decimal alignment) and its width."""
    integer_parts = [_INTEGER_PART.match(block.text) for block in blocks]
    is_stub = bool(blocks) and not blocks[0].cell.column
    is_numeric = not is_stub and 2 * sum(map(bool, integer_parts)) > len(blocks)
    align = style.number_align if is_numeric else style.text_align
    if not is_stub and rng.random() < 0.07:
        align = rng.choice([0, 0.5, 1] if is_numeric else [0, 0.5])
    max_width *= 1.6 if is_numeric or is_stub else 1
    if align is None:
        integer_widths = [
            b.face.measure_width(m[0] if m else b.text[:2])
            for b, m in zip(blocks, integer_parts, strict=True)
        ]
        decimal_offset = max(integer_widths)
        currency_width = max(
            block.face.measure_width(f"{block.currency_sign} ") if block.currency_sign else 0
            for block in blocks
        )
        for block, integer_width in zip(blocks, integer_widths, strict=True):
            block.indent = decimal_offset - integer_width + (0 if block.currency_sign else currency_width)
    for block in blocks:
        block.wrap_lines(max_width)
    return align, max((block.width for block in blocks), default=0)


def _compute_column_widths(
    rng: Random,
    table: Table,
    blocks: list[_TextBlock],
    body_widths: list[float],
    style: TableStyle,
    gap: float,
    em: int,
) -> list[float]:
    """Wraps header and spanning cells, widens their columns to fit, and distributes the spare page width."""
    widths = list(body_widths)
    for block in sorted((b for b in blocks if not b.lines), key=lambda block: block.cell.column_span):
        span, columns = block.cell.column_span, block.cell.slots[1]
        available_width = sum(widths[columns]) + gap * (span - 1)
        block.wrap_lines(max(available_width, em * style.header_width * (1 if table.columns < 9 else 0.5)))
        widths[columns] = [width + max(block.width - available_width, 0) / span for width in widths[columns]]
    spare_width = max(style.page_width * em - sum(widths) - gap * len(widths), 0)
    if style.stretch == "equal":
        widest = min(max(widths[1:], default=0), (sum(widths[1:]) + spare_width) / max(len(widths) - 1, 1))
        return [widths[0], *(max(width, widest) for width in widths[1:])]
    weights = [rng.random() if style.stretch == "uneven" else 1.0 for _ in widths]
    weights[0] *= 3 * len(widths) if style.stretch == "stub" else 1
    spare_width *= (style.stretch != "none") / sum(weights)
    return [width + spare_width * weight for width, weight in zip(widths, weights, strict=True)]


def _compute_block_height(block: _TextBlock, style: TableStyle) -> float:
    if block.is_vertical:
        return block.face.measure_width(block.text)
    return (len(block.lines) - 1) * style.leading * block.face.size + block.face.height


def _compute_row_edges(
    table: Table, blocks: list[_TextBlock], style: TableStyle, group_start_rows: set[int], em: int
) -> tuple[list[int], list[tuple[float, float]]]:
    """Returns the row edges, and the padding above and below the text of each row."""
    wrapped_columns = {b.cell.column for b in blocks if len(b.lines) > 1 and not table.is_header(b.cell)}
    # Row spacing may equal line spacing only if unwrapped columns show where each row starts.
    is_ambiguous = len(wrapped_columns) > min(table.columns - 2, 2) or (
        wrapped_columns and style.body_valign == 0.5
    )
    padding = max(style.padding, 0.35 if is_ambiguous else 0) + max(style.leading - 1.2, 0)
    half_paddings = [
        (style.header_padding if row < table.header_rows else padding) / 2 for row in range(table.rows)
    ]
    paddings = [[half * em, half * em] for half in half_paddings]
    for row in group_start_rows - {table.header_rows}:
        paddings[row][0] += style.group_padding * em
    if not style.between_rows:
        paddings[table.header_rows][0] = max(paddings[table.header_rows][0], style.header_padding * em / 2)
        paddings[-1][1] = max(paddings[-1][1], style.header_padding * em / 2)
    heights = [sum(pair) + blocks[0].face.height for pair in paddings]
    for block in sorted(blocks, key=lambda block: block.cell.row_span):
        rows, span = block.cell.slots[0], block.cell.row_span
        missing_height = (
            _compute_block_height(block, style)
            + paddings[rows.start][0]
            + paddings[rows.stop - 1][1]
            - sum(heights[rows])
        )
        if missing_height > 0:
            heights[rows] = [height + missing_height / span for height in heights[rows]]
    return [round(y) for y in accumulate(heights, initial=0.0)], [(above, below) for above, below in paddings]


def _get_span_alignment(cell: Cell, table: Table, style: TableStyle, column_align: float | None) -> float:
    """Centers a spanning cell, unless a rule or its position shows its extent."""
    if not cell.column:
        is_section = cell.column_span == table.columns
        return (0.5 if table.is_header(cell) else style.section_align) if is_section else style.text_align
    delimited = style.between_columns or (style.under_spans and table.is_header(cell))
    return 0 if delimited and column_align == 0 and style.header_align is None else 0.5
