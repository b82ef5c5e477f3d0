"""End-to-end tests of the pretrained model on rendered tables."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gap_jax import Boxes, Cell, Table, TableRecognizer, UnreadableImage, from_html
from gap_jax.cli import main
from gap_jax.inference.engine import MAX_BOXES
from samples.render_table import CAPTION, HARVEST, draw_table

SAMPLE_PATH = Path(__file__).parents[3] / "samples" / "tables" / "harvest.png"


@pytest.fixture(scope="module")
def recognizer():
    return TableRecognizer.load()


def build_table(rows):
    return Table(
        tuple(
            Cell(row, column, text=text)
            for row, texts in enumerate(rows)
            for column, text in enumerate(texts)
        )
    )


def merge_into_lines(words):
    lines = []
    for word in words:
        x0, y0, x1, y1 = word["bbox"]
        if lines and lines[-1]["bbox"][1] == y0 and x0 - lines[-1]["bbox"][2] < 6:
            last = lines.pop()
            word = {"bbox": [*last["bbox"][:2], x1, y1], "text": f"{last['text']} {word['text']}"}
        lines.append(word)
    return lines


def test_the_read_command_recognizes_the_sample(shell):
    status, stdout, _ = shell(main, "read", SAMPLE_PATH, "--format", "jsonl")
    record = json.loads(stdout)
    assert (status, from_html(record["html"])) == (0, HARVEST)
    assert " ".join(box["text"] for box in record["unassigned"]) == CAPTION


def test_words_or_lines_in_any_order_give_the_same_grid(recognizer):
    image, words = draw_table(HARVEST)
    word_lists = [words, merge_into_lines(words)]
    word_lists += [random.Random(0).sample(word_list, len(word_list)) for word_list in word_lists]
    assert len(word_lists[1]) < len(words)
    assert [reading.table for reading in recognizer.read([image] * 4, word_lists)] == [HARVEST] * 4


@pytest.mark.parametrize("style", [{"margin": 1}, {"margin": 200}, {"size": 28}, {"size": 9}], ids=str)
def test_predictions_are_invariant_to_margin_and_resolution(recognizer, style):
    assert recognizer.read(*draw_table(HARVEST, **style))[0].table == HARVEST


def test_boxes_in_points_from_the_bottom_give_the_same_grid(recognizer):
    image, words = draw_table(HARVEST, size=28)
    x0, y0, x1, y1 = np.array([word["bbox"] for word in words]).T
    bounds = np.stack([x0, image.height - y1, x1, image.height - y0], axis=1) * 72 / 200
    assert recognizer.read(image, Boxes(bounds, [word["text"] for word in words]))[0].table == HARVEST


def test_a_caption_and_a_note_are_returned_unassigned(recognizer):
    note = "Yields are of dry grain. No oats were sown in the second season."
    (reading,) = recognizer.read(*draw_table(HARVEST, CAPTION, note))
    assert (reading.table, reading.unassigned_lines) == (HARVEST, (CAPTION, note))
    assert all(0 < cell.confidence <= 1 for cell in reading.cells)


def test_a_long_value_close_to_the_next_column_stays_in_its_cell(recognizer):
    rows = [
        ["Site", "Count", "Share"],
        ["North", "120", "0.31"],
        ["Lower valley and the eastern marshes", "1480", "0.45"],
        ["South", "96", "0.11"],
        ["Coast", "75", "0.13"],
    ]
    assert recognizer.read(*draw_table(build_table(rows), gap=0.4))[0].rows == rows


@pytest.mark.parametrize(("height", "width"), [(60, 15), (1, 5), (6, 1), (1, 1)])
def test_grids_of_any_shape_are_recognized(recognizer, height, width):
    rng = random.Random(0)
    rows = [[f"{rng.uniform(0, 99):.1f}" for _ in range(width)] for _ in range(height)]
    assert recognizer.read(*draw_table(build_table(rows), size=10))[0].rows == rows


def test_no_boxes_give_an_empty_table_and_too_many_are_rejected(recognizer):
    image = Image.new("L", (100, 100), 255)
    too_many_boxes = Boxes(np.tile([1, 1, 9, 9], (MAX_BOXES + 1, 1)), ("a",) * (MAX_BOXES + 1))
    empty, rejected = recognizer.stream([image, image], [[], too_many_boxes])
    assert empty.table == Table()
    assert str(rejected) == f"image 1: there are {MAX_BOXES + 1:,} text boxes; the limit is {MAX_BOXES:,}"


def test_all_image_and_words_types_are_accepted(recognizer):
    words_path = SAMPLE_PATH.with_name("harvest_words.json")
    words = json.loads(words_path.read_text())
    with Image.open(SAMPLE_PATH) as image:
        calls = [
            (SAMPLE_PATH,),
            ([str(SAMPLE_PATH)], words_path),
            (image, words),
            ([np.asarray(image)], [words]),
        ]
        assert [recognizer.read(*call)[0].table for call in calls] == [HARVEST] * 4
    with pytest.raises(ValueError, match="one entry for each image"):
        recognizer.read([SAMPLE_PATH, SAMPLE_PATH], words_path)
    with pytest.raises(UnreadableImage, match=r"absent\.json: No such file"):
        recognizer.read(SAMPLE_PATH, "absent.json")


def test_an_image_without_words_uses_ocr(recognizer):
    pytest.importorskip("rapidocr", reason="needs the ocr extra")
    assert recognizer.read(draw_table(HARVEST, CAPTION)[0])[0].table == HARVEST


def test_documented_examples_run(run_examples, shell, monkeypatch):
    root = SAMPLE_PATH.parents[2]
    assert shell(main, "read", SAMPLE_PATH, "--format", "markdown")[1] in (
        root / "docs/guides/read-tables.md"
    ).read_text("utf-8")
    monkeypatch.chdir(root)
    assert run_examples("guides/read-tables.md")["reading"].table == HARVEST
