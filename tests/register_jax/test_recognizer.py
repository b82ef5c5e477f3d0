"""Runs the pretrained models."""

import csv
import io
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageFont
from rapidfuzz.distance import Levenshtein

from ngi_jax import UnreadableImage
from register_jax import RegisterRecognizer
from register_jax.cli import main
from samples.render_register import HEADER, PAGES, draw_register

SAMPLES = Path(__file__).parents[2] / "samples"
ROWS = [[" ".join(text.split()) for text in row] for page in PAGES for row in page]
SHORT_ROWS = [row[:4] for page in PAGES for row in page if '"' not in row]


@pytest.fixture(scope="module")
def recognizer():
    return RegisterRecognizer.load()


def assert_similar(rows, expected_rows):
    assert [[bool(text) for text in row] for row in rows] == [
        [bool(text) for text in row] for row in expected_rows
    ]
    texts, expected = ("|".join(text for row in table for text in row) for table in (rows, expected_rows))
    assert Levenshtein.normalized_distance(texts, expected) < 0.1


def test_a_volume_gives_one_sheet_with_its_columns_lists(recognizer):
    reading = recognizer.read(SAMPLES / "register.pdf", lm={"destination": SAMPLES / "towns.txt"})
    (sheet,) = reading.sheets
    assert_similar([sheet.column_names, *reading.rows], [HEADER, *ROWS])
    assert [row[1] for row in reading.rows] == [row[1] for row in ROWS]
    assert [row.page for row in sheet.rows] == [1] * 6 + [2] * 4
    assert sheet.to_pandas().loc[(str(SAMPLES / "register.pdf"), 2)].iloc[0, 3] == 1909
    page = reading.pages[0]
    boxes = [cell.bbox for cell in page.tables[0].cells]
    assert max(box[2] for box in boxes) < page.reading.size[0] < page.reading.image_size[0]


def test_an_unruled_page_without_a_header_is_read_in_any_orientation(recognizer):
    page = draw_register(SHORT_ROWS, header=(), is_ruled=False)
    assert_similar(recognizer.read(page.rotate(90, expand=True)).rows, SHORT_ROWS)


def test_a_double_page_with_the_same_form_twice_continues_the_sheet(recognizer):
    halves = [
        draw_register(rows, HEADER[:4], column_widths=(110, 330, 240, 130))
        for rows in (SHORT_ROWS[:4], SHORT_ROWS[4:])
    ]
    spread = Image.new("L", (2 * halves[0].width, halves[0].height))
    for index, half in enumerate(halves):
        spread.paste(half, (index * half.width, 0))
    assert_similar(recognizer.read(spread).rows, SHORT_ROWS)


def test_prose_and_blank_pages_have_no_table_and_a_corrupt_page_is_an_error(recognizer, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"no image")
    documents = [SAMPLES / "letter.pdf", tmp_path / "bad.png", Image.new("L", (900, 700), 240)]
    letter, error, blank = recognizer.stream(documents, pages=[1])
    assert (letter.tables, len(letter.unassigned), blank.tables, blank.unassigned) == ((), 5, (), ())
    assert isinstance(error, UnreadableImage) and error.index == 1


@pytest.mark.parametrize(
    ("lm", "message"),
    [
        ({9: "none"}, "no column 9; its columns are 1 '.*', 2 'Destination'"),
        ({0: "none"}, "a number from 1"),
        ({2: "none", "Destination": "none"}, "both column 2"),
    ],
)
def test_an_invalid_column_is_rejected(recognizer, lm, message):
    with pytest.raises(ValueError, match=message):
        recognizer.read(SAMPLES / "register.pdf", lm, pages=[2])


def write_transkribus_page(directory, has_lines):
    """Its second row has one cell over both columns, and its third an empty cell."""
    cells = [
        (0, 0, 1, "Rimouski"),
        (0, 1, 1, "1908"),
        (1, 0, 2, "Maniwaki"),
        (2, 0, 1, ""),
        (2, 1, 1, "1910"),
    ]
    draw, markup = ImageDraw.Draw(image := Image.new("L", (900, 500), 240)), ""
    for row, column, span, text in cells:
        x, y = 100 + 300 * column, 100 + 80 * row
        draw.text((x + 20, y + 55), text, 20, ImageFont.load_default(34), anchor="ls")
        coords = f'<Coords points="{x},{y} {x + 300 * span},{y} {x + 300 * span},{y + 80} {x},{y + 80}"/>'
        line = f'<TextLine id="l{row}{column}">{coords}</TextLine>' * bool(text and has_lines)
        position = f'row="{row}" col="{column}" colSpan="{span}"'
        markup += f'<TableCell id="c{row}{column}" {position}>{coords}{line}</TableCell>'
    image.save(directory / "scan.png")
    (directory / "scan.xml").write_text(
        '<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2013-07-15">'
        '<Page imageFilename="scan.png" imageWidth="900" imageHeight="500">'
        f'<TableRegion id="t">{markup}</TableRegion></Page></PcGts>'
    )
    return directory / "scan.xml"


@pytest.mark.parametrize("has_lines", [True, False])
def test_a_transkribus_table_keeps_its_grid(recognizer, tmp_path, has_lines):
    reading = recognizer.read(write_transkribus_page(tmp_path, has_lines))
    assert_similar(reading.rows, [["Rimouski", "1908"], ["Maniwaki", ""], ["", "1910"]])
    assert reading.pages[0].has_own_grid and reading.sheets[0].rows[1].cells[1] is None


def test_overlapping_cells_are_an_error_of_their_page(recognizer, tmp_path):
    path = write_transkribus_page(tmp_path, True)
    path.write_text(path.read_text().replace('row="2" col="1"', 'row="1" col="1"'))
    with pytest.raises(UnreadableImage, match=r"scan\.xml: the table t has an invalid grid: .* overlaps"):
        recognizer.read(path)


def test_corrected_page_output_reaches_the_spreadsheet(shell, monkeypatch, recognizer):
    monkeypatch.setattr("register_jax.commands.read.prepare_process", lambda: None)
    monkeypatch.setattr(RegisterRecognizer, "load", lambda *_: recognizer)
    assert shell(main, "read", SAMPLES / "register.pdf", "--format", "page", "-o", "export/")[0] == 0
    path = min(Path("export").glob("*.xml"))
    path.write_text(path.read_text("utf-8").replace(">Kamouraska<", ">Alma<"), "utf-8")
    status, output, _ = shell(main, "read", "export", "--keep-text")
    header, *rows = csv.reader(io.StringIO(output))
    assert (status, header[1], rows[0][1], len(rows)) == (0, "Destination", "Alma", len(ROWS))
