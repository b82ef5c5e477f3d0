import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from gap_jax import Boxes, Cell, Table, from_html
from gap_jax.boxes import build_cell_texts
from gap_jax.imaging.rules import find_rules
from gap_jax.refinement.headers import split_fused_header
from gap_jax.refinement.phrases import group_phrases
from gap_jax.refinement.ruled_grid import apply_rules
from gap_jax.refinement.words import level_vertical_words, split_across_columns
from gap_jax.structure import TableStructure


def draw_grid(table):
    """Draws every cell's frame, with one box per line of text. `/` starts a new line."""
    image, bounds, texts = Image.new("L", (100 * table.columns + 20, 50 * table.rows + 20), 255), [], []
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(12)
    for cell in table.cells:
        x, y = 10 + 100 * cell.column, 10 + 50 * cell.row
        canvas.rectangle((x, y, x + 100 * cell.column_span, y + 50 * cell.row_span), outline=0)
        for index, line in enumerate(lines := cell.text.split("/") if cell.text else []):
            top = y + 25 * cell.row_span + 16 * (index - len(lines) / 2)
            canvas.text((x + 8, top), line, 0, font)
            bounds.append((x + 8, top, x + 8 + font.getlength(line), top + 14))
            texts.append(line)
    return image, Boxes(np.array(bounds), tuple(texts))


def correct_naive_grid(image, boxes):
    """Applies the rules to a prediction with a row for each text line and a column for each left edge."""
    rows, columns = (np.unique(boxes.bounds[:, axis], return_inverse=True)[1] for axis in (1, 0))
    table = Table.padded([Cell(rows.max(), columns.max())], header_rows=1)
    predicted = TableStructure(
        table, table.grid[rows, columns], np.ones(len(boxes)), np.ones(len(table.cells))
    )
    corrected = apply_rules(predicted, boxes, *find_rules(image, boxes, 14))
    texts = build_cell_texts(boxes, corrected.cell_indices, len(corrected.table.cells))
    return [cell._replace(text=text) for cell, text in zip(corrected.table.cells, texts, strict=True)]


def create_boxes(*entries):
    return Boxes(np.array([entry[1:] for entry in entries]), tuple(entry[0] for entry in entries))


def test_rules_restore_tall_spans_wrapped_text_and_a_blank_column():
    table = from_html(
        "<table><tr><td>Zone<td><td colspan=2>Stops<tr><td rowspan=4>North<td><td>Holt/station<td>13"
        "<tr><td><td>Yarrow<td>62<tr><td><td>Elm<td>8<tr><td><td>Quay<td>36"
        "<tr><td rowspan=2>South<td><td>Thorn<td>66<tr><td><td>Oak<td>5</table>"
    )
    expected = [cell._replace(text=cell.text.replace("/", " ")) for cell in table.cells]
    assert correct_naive_grid(*draw_grid(table)) == expected


def test_rows_of_data_between_two_rules_stay_apart():
    cells = correct_naive_grid(
        *draw_grid(from_html("<table><tr><td>Crop<td>Area<tr><td>Oats/Rye<td>12/34</table>"))
    )
    assert [cell.text for cell in cells] == ["Crop", "Area", "Oats", "12", "Rye", "34"]


@pytest.mark.parametrize(
    ("heading_x", "expected"),
    [
        (125, ["Site", "Planned", "Town", "Country", "Elm", "1", "2"]),
        (100, ["Site", "Planned Town", "Country", "Elm", "1", "2"]),
    ],
)
def test_only_a_heading_over_several_columns_gets_its_own_row(heading_x, expected):
    entries = [("Site", 0, 0), ("Planned", heading_x, 0), ("Town", 100, 12), ("Country", 160, 12)]
    entries += [("Elm", 0, 30), ("1", 100, 30), ("2", 160, 30)]
    boxes = create_boxes(*((text, x, y, x + 40, y + 10) for text, x, y in entries))
    fused = TableStructure(
        Table.padded([Cell(1, 2)], 1), np.array([0, 1, 1, 2, 3, 4, 5]), np.ones(7), np.ones(6)
    )
    result = split_fused_header(fused, boxes)
    assert build_cell_texts(boxes, result.cell_indices, len(result.table.cells)) == expected


def test_a_currency_sign_joins_its_amount_and_numbers_stay_apart():
    words = create_boxes(
        ("Net", 0, 0, 20, 10), ("sales", 23, 0, 50, 10), ("$", 70, 0, 75, 10), ("214", 110, 0, 130, 10),
        ("489", 133, 0, 150, 10), ("€", 153, 0, 158, 10), ("7", 190, 0, 195, 10),
    )  # fmt: skip
    vertical_rules, _ = find_rules(Image.new("L", (200, 20), 255), words, 10)
    assert group_phrases(words, vertical_rules)[0].texts == ("Net sales", "$ 214", "489 €", "7")


@pytest.mark.parametrize(
    ("other_unit", "expected"), [("%", ("7.7 %", "6.5 %")), ("mg", ("7.7", "%", "6.5", "mg"))]
)
def test_a_percent_sign_joins_its_amount_unless_it_is_in_a_column_of_units(other_unit, expected):
    words = create_boxes(
        ("7.7", 0, 0, 15, 10), ("%", 29, 0, 36, 10), ("6.5", 0, 20, 15, 30), (other_unit, 29, 20, 38, 30)
    )
    vertical_rules, _ = find_rules(Image.new("L", (50, 40), 255), words, 10)
    assert group_phrases(words, vertical_rules)[0].texts == expected


def test_a_box_of_two_numbers_is_split_only_over_two_columns():
    rows = [
        entry for y in (0, 20, 40) for entry in (("512.3", 0, y, 30, y + 10), ("7,220.39", 36, y, 84, y + 10))
    ]
    line = ("106.1 6,848.66", 0, 60, 84, 70)
    boxes, indices = split_across_columns(create_boxes(*rows, line))
    assert (boxes.texts[-2:], indices[-2:].tolist()) == (("106.1", "6,848.66"), [6, 6])
    assert len(split_across_columns(create_boxes(line, line, line))[0]) == 3


def test_a_vertical_header_reads_from_the_bottom_up():
    boxes = level_vertical_words(
        create_boxes(
            ("Ward", 0, 90, 25, 100), ("by", 50, 30, 60, 42), ("Votes", 50, 72, 60, 100),
            ("cast", 50, 45, 60, 69), ("Alder", 0, 110, 25, 120), ("147", 50, 110, 68, 120),
            ("Birch", 0, 130, 25, 140),
        )
    )  # fmt: skip
    assert build_cell_texts(boxes, [0, 1, 1, 1, -1, -1, -1], 2) == ["Ward", "Votes cast by"]
    assert set(boxes.bounds[:4, 3]) == {100}
