from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from gap_jax.boxes import Boxes
from gap_jax.data.labelled import LabelledTable
from gap_jax.table import Cell, Table

WORDS = {
    "Table": ([20, 2, 40, 12], -1),
    "1": ([43, 2, 48, 12], -1),
    "aside": ([90, 2, 100, 12], -1),
    "b": ([33, 20, 40, 30], 0),
    "a": ([20, 20, 30, 31], 0),
    "c": ([20, 32, 30, 42], 0),
    "d": ([42, 20, 60, 30], 1),
}
LABELED_TABLE = LabelledTable(
    "t",
    "test",
    Image.fromarray(np.arange(5000).reshape(50, 100).astype(np.uint8)),
    Boxes([box for box, _ in WORDS.values()], tuple(WORDS)),
    np.array([cell for _, cell in WORDS.values()], np.int32),
    Table((Cell(0, 0, text="a b c"), Cell(0, 1, text="d"))),
    (20, 20, 60, 48),
)


def test_cropping_moves_the_boxes_with_the_pixels():
    cropped = LABELED_TABLE.cropped()
    assert cropped.image.size == (48, 34)
    assert cropped.boxes.texts == ("b", "a", "c", "d")
    assert cropped.cell_of.tolist() == [0, 0, 0, 1]
    assert cropped.image.crop(cropped.boxes.bounds[3].tolist()) == LABELED_TABLE.image.crop(WORDS["d"][0])


def test_region_outside_the_image_is_rejected():
    with pytest.raises(ValueError, match="outside its image"):
        replace(LABELED_TABLE, region=(200, 0, 300, 10)).cropped()


def test_phrases_join_close_words_but_not_across_cells():
    phrases = replace(LABELED_TABLE, image=Image.new("L", (100, 50), 255)).in_phrases()
    assert dict(zip(phrases.boxes.texts, phrases.cell_of.tolist(), strict=True)) == {
        "a b": 0, "c": 0, "d": 1, "Table 1": -1, "aside": -1,
    }  # fmt: skip


def test_lines_stay_within_a_cell():
    lines = LABELED_TABLE.in_lines()
    assert lines.boxes.texts == ("a b", "c", "d", "Table 1", "aside")
    assert lines.cell_of.tolist() == [0, 0, 1, -1, -1]
    assert lines.boxes.bounds[0].tolist() == [20, 20, 40, 31]
