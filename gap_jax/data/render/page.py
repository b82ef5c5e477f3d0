"""Draws a table layout with its backgrounds, rules, caption and notes."""

from collections import defaultdict
from collections.abc import Iterator
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from gap_jax.boxes import Boxes
from gap_jax.data.labelled import LabelledTable, Region
from gap_jax.data.render import phrases
from gap_jax.data.render.layout import TableLayout, TextRun, wrap_text
from gap_jax.data.render.style import TableStyle
from gap_jax.table import Cell, Table

_DARK_THRESHOLD = 128  # text is white on a darker background


def draw_page(rng: Random, layout: TableLayout, style: TableStyle, name: str) -> LabelledTable:
    """Draws `layout` with random margins and surrounding text, and returns it with its word boxes."""
    table, em = layout.table, layout.faces.regular.size
    left, top, right, bottom = (round(em * rng.uniform(0.5, 4.5)) + 2 for _ in range(4))
    width, height = layout.column_edges[-1], layout.row_edges[-1]
    image = Image.new("L", (left + width + right, top + height + bottom), style.page_background)
    canvas = ImageDraw.Draw(image)
    for (x0, y0, x1, y1), gray in (*_generate_backgrounds(layout, style), *_generate_rules(layout, style)):
        canvas.rectangle((left + x0, top + y0, left + max(x0, x1), top + y1), gray)

    dark_header = style.header_background is not None and style.header_background < _DARK_THRESHOLD
    bounds, texts, box_cells = [], [], []
    for run in (*layout.runs, *_generate_surrounding_text(rng, layout, right)):
        x, y, mask = round(left + run.x), round(top + run.y), run.face.render_mask(run.text)
        in_header = (
            run.cell_index is not None
            and run.cell_index >= 0
            and table.is_header(table.cells[run.cell_index])
        )
        gray = 255 if dark_header and in_header else style.text_gray
        canvas.bitmap((x, y), mask.rotate(90, expand=True) if run.is_vertical else mask, gray)
        if run.cell_index is None:
            continue
        for word, (x0, y0, x1, y1) in _compute_word_boxes(run, mask, style.tight_boxes):
            if run.is_vertical:
                x0, y0, x1, y1 = y0, mask.width - x1, y1, mask.width - x0
            if 0 < x + (x0 + x1) / 2 < image.width and 0 < y + (y0 + y1) / 2 < image.height:
                bounds.append((x + x0, y + y0, x + x1, y + y1))
                texts.append(word)
                box_cells.append(run.cell_index)

    words = defaultdict(list)
    for cell, word in zip(box_cells, texts, strict=True):
        words[cell].append(word)
    cells = tuple(Cell(*cell[:4], " ".join(words[index])) for index, cell in enumerate(table.cells))
    boxes, cell_indices = (
        Boxes(np.clip(bounds, 0, [image.size * 2]), tuple(texts)),
        np.array(box_cells, np.int32),
    )
    region: Region = (left, top, left + width, top + height)
    if rng.random() < 0.5:  # PubTables-1M's regions bound the text; other datasets include the rules
        inside = boxes.bounds[cell_indices >= 0]
        region = (*inside[:, :2].min(axis=0).tolist(), *inside[:, 2:].max(axis=0).tolist())
    return LabelledTable(name, "train", image, boxes, cell_indices, Table(cells, table.header_rows), region)


def _compute_word_boxes(run: TextRun, mask: Image.Image, tight: bool) -> Iterator[tuple[str, Region]]:
    """Yields each word with its box in `mask`. A dot leader counts as one word."""
    x, space = 0.0, run.face.measure_width(" ")
    for word in run.text.split(" ") if run.text.strip(". ") else [run.text]:
        end = x + run.face.measure_width(word)
        glyph_bounds = tight and mask.crop((int(x), 0, int(end) + 1, mask.height)).getbbox()
        yield word, (x, glyph_bounds[1], end, glyph_bounds[3]) if glyph_bounds else (x, 0, end, mask.height)
        x = end + space


def _get_cell_region(cell: Cell, layout: TableLayout) -> Region:
    xs, ys = layout.column_edges, layout.row_edges
    return xs[cell.column], ys[cell.row], xs[cell.column + cell.column_span], ys[cell.row + cell.row_span]


def _generate_backgrounds(layout: TableLayout, style: TableStyle) -> Iterator[tuple[Region, int]]:
    table = layout.table
    if style.header_background is not None and table.header_rows:
        yield (0, 0, layout.column_edges[-1], layout.row_edges[table.header_rows]), style.header_background
    for cell in table.cells:
        if table.is_header(cell):
            continue
        if style.section_background is not None and cell.column_span == table.columns > 1:
            yield _get_cell_region(cell, layout), style.section_background
        elif style.stripe_background is not None and cell.row % 2:
            yield _get_cell_region(cell, layout), style.stripe_background


def _generate_rules(layout: TableLayout, style: TableStyle) -> Iterator[tuple[Region, int]]:
    table, width, height = layout.table, layout.column_edges[-1], layout.row_edges[-1]
    gray, inset, extra_thickness = style.rule_gray, round(layout.gap / 3), int(style.thick_outer_rules)
    for cell in table.cells:
        x0, y0, x1, y1 = _get_cell_region(cell, layout)
        next_row, in_header = cell.row + cell.row_span, table.is_header(cell)
        if cell.column and (style.between_columns or (style.after_stub and cell.column == 1)):
            yield (x0, y0, x0, y1), gray
        if next_row == table.header_rows:
            if style.under_header:
                yield (x0, y1 - extra_thickness * style.between_rows, x1, y1), gray
            elif style.under_headings and cell.column and cell.text:
                yield (x0 + inset, y1, x1 - inset, y1), gray
        elif in_header:
            if style.under_spans and cell.column_span > 1:
                yield (x0 + inset, y1, x1 - inset, y1), gray
            elif style.between_columns or (style.between_rows and not style.under_spans):
                yield (x0, y1, x1, y1), gray
        elif next_row < table.rows and (
            style.between_rows or (style.between_groups and next_row in layout.group_start_rows)
        ):
            yield (x0, y1, x1, y1), gray
        if style.around_totals and cell.row in layout.total_rows and cell.column and not style.between_rows:
            for y in (y0, y1, y1 + 2) if next_row == table.rows else (y0,):
                yield (x0 + inset, y, x1 - inset, y), gray
    if style.top_and_bottom or style.sides:
        yield (0, -extra_thickness, width, 0), gray
        yield (0, height, width, height + extra_thickness), gray
    if style.sides:
        yield (-extra_thickness, 0, 0, height), gray
        yield (width, 0, width + extra_thickness, height), gray


def _generate_surrounding_text(rng: Random, layout: TableLayout, margin: int) -> Iterator[TextRun]:
    """Yields a caption, notes and the adjacent page column, which may extend beyond the image."""
    faces, width, height = layout.faces, layout.column_edges[-1], layout.row_edges[-1]
    em, leading = faces.regular.size, faces.regular.height
    start, max_width = rng.choice([0, layout.gap / 2]), max(width, 12 * em)
    if rng.random() < 0.7:
        face, is_centered = rng.choice([*faces, faces.regular]), rng.random() < 0.25
        lines, y = wrap_text(phrases.generate_caption(rng), face, max_width), -em * rng.uniform(0.3, 1.5)
        for line_index, line in enumerate(reversed(lines[-4:]), 1):
            yield TextRun(
                (width - face.measure_width(line)) / 2 if is_centered else start,
                y - line_index * leading,
                line,
                face,
                -1,
            )
    if rng.random() < 0.55:
        notes = "\n".join(phrases.generate_footnote(rng) for _ in range(rng.randint(1, 2)))
        y = height + em * rng.uniform(0.4, 1.5)
        for line_index, line in enumerate(wrap_text(notes, faces.regular, max_width)[:4]):
            yield TextRun(start, y + line_index * leading, line, faces.regular, -1)
    if rng.random() < 0.15 and margin > 2.5 * em and max_width == width:
        x = width + em * rng.uniform(1.5, 2.2)
        for y in range(-2 * leading, height, leading):
            yield TextRun(
                x, y, f"{phrases.generate_word(rng)} {phrases.generate_word(rng)}", faces.regular, -1
            )
