"""Renders samples/tables/harvest.png and its word boxes. The values in the table are synthetic.

Run `python samples/render_table.py`. The tests also render their tables with `draw_table`.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gap_jax import Table, from_html

CAPTION = "Table 1. Area and yield of the trial plots, by crop and season."
HARVEST = from_html(
    """<table>
    <thead>
    <tr><td rowspan=2>Crop<td rowspan=2>Plot<td colspan=2>First season<td colspan=2>Second season
    <tr><td>Area (ha)<td>Yield (t)<td>Area (ha)<td>Yield (t)
    </thead>
    <tr><td>Winter wheat<td>007<td>12.5<td>81.3<td>14.0<td>95.2
    <tr><td>Spring barley<td>012<td>8.2<td>44.1<td>7.9<td>41.6
    <tr><td>Oats<td>031<td>3.0<td>13.8<td><td>
    <tr><td>Field beans<td>044<td>5.4<td>21.7<td>6.1<td>26.4
    </table>"""
)


def draw_table(
    table: Table, caption: str = "", note: str = "", size: int = 14, margin: int = 12, gap: float = 2.0
) -> tuple[Image.Image, list[dict[str, Any]]]:
    """Renders a table in journal style, with horizontal rules only.

    Args:
        table: the structure and cell texts.
        caption: text above the table.
        note: text below the table.
        size: font size in pixels.
        margin: image margin in pixels.
        gap: space between columns, in multiples of `size`.

    Returns:
        The grayscale image, and a dict with `bbox` and `text` for each word.
    """
    font, row_height = ImageFont.load_default(size), 1.6 * size
    column_widths = np.zeros(table.columns)
    for cell in sorted(table.cells, key=lambda cell: cell.column_span):
        spanned_widths = column_widths[cell.slots[1]]
        spanned_widths += (
            max(font.getlength(cell.text) + gap * size - spanned_widths.sum(), 0) / cell.column_span
        )
    column_edges = margin + np.cumsum([0, *column_widths])
    row_edges = margin + row_height * (bool(caption) * 1.3 + np.arange(table.rows + 1))
    right = max(column_edges[-1], *(margin + font.getlength(text) for text in (caption, note)))
    image = Image.new(
        "L", (round(right + margin), round(row_edges[-1] + bool(note) * 1.3 * row_height + margin)), 255
    )
    canvas, words = ImageDraw.Draw(image), []

    def draw_words(text: str, x: float, top: float) -> None:
        y = top + 0.2 * size
        for word in text.split():
            canvas.text((x, y), word, 0, font)
            bounds = x, y, x + font.getlength(word), y + 1.2 * size
            words.append({"bbox": [round(float(value), 1) for value in bounds], "text": word})
            x += font.getlength(f"{word} ")

    draw_words(caption, margin, margin)
    for cell in table.cells:
        x = column_edges[cell.column]
        if cell.column_span > 1:
            rule_right = column_edges[cell.column + cell.column_span] - gap * size
            rule_y = row_edges[cell.row + cell.row_span]
            canvas.line((x, rule_y, rule_right, rule_y), 0)
            x = (x + rule_right - font.getlength(cell.text)) / 2
        draw_words(cell.text, x, row_edges[cell.row])
    draw_words(note, margin, row_edges[-1] + 0.3 * row_height)
    for y in row_edges[[0, table.header_rows, -1]]:
        canvas.line((column_edges[0], y, column_edges[-1], y), 0)
    return image, words


if __name__ == "__main__":
    sample_image, word_boxes = draw_table(HARVEST, CAPTION)
    output_directory = Path(__file__).parent / "tables"
    sample_image.save(output_directory / "harvest.png", optimize=True)
    (output_directory / "harvest_words.json").write_text(
        "[\n" + ",\n".join(map(json.dumps, word_boxes)) + "\n]\n"
    )
