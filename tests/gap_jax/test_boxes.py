from itertools import permutations

import numpy as np
import pytest

from gap_jax.boxes import Boxes, build_cell_texts

CELL_BOXES = Boxes(
    [[0, 10, 30, 20], [30, 6, 34, 13], [38, 11, 60, 21], [0, 17, 4, 36], [8, 22, 40, 32]],
    ("area", "2", "of", "•", "land"),
)


def test_reading_order_depends_only_on_geometry():
    for order in permutations(range(len(CELL_BOXES))):
        assert build_cell_texts(CELL_BOXES.take(order), [0] * len(CELL_BOXES), 1) == ["area 2 of • land"]


def test_unassigned_boxes_are_omitted_from_cell_texts():
    assert build_cell_texts(CELL_BOXES, [2, -1, 2, -1, 0], 3) == ["land", "", "area of"]
    assert build_cell_texts(Boxes(), [], 1) == [""]


def test_take_accepts_a_mask_or_no_indices():
    assert CELL_BOXES.take(np.arange(5) > 3).texts == ("land",)
    assert CELL_BOXES.take([]).bounds.shape == (0, 4)


def test_each_box_needs_a_text():
    with pytest.raises(ValueError, match=r"bounds must have shape \(2, 4\) for 2 texts"):
        Boxes([[0, 0, 1, 1]], ("a", "b"))


def join_lines(*lines, gap=4):
    """Returns the text of a cell whose lines have the given words, from left to right."""
    words = [
        (row, column, word) for row, line in enumerate(lines) for column, word in enumerate(line.split())
    ]
    bounds = [[column * 30, row * 12, column * 30 + 30 - gap, row * 12 + 10] for row, column, _ in words]
    return build_cell_texts(Boxes(bounds, [word for *_, word in words]), [0] * len(words), 1)[0]


@pytest.mark.parametrize(
    ("words", "visual_order"),
    [
        (["שמן", "זית"], [1, 0]),
        (["زيت", "12", "لتر"], [2, 1, 0]),
        (["מחשבים", "ניידים", "Mac", "Air", "13", "חדשים"], [5, 2, 3, 4, 1, 0]),
        (["Translation", "of", "שמן", "-", "זית", "5", "times"], [0, 1, 4, 3, 2, 5, 6]),
    ],
)
def test_words_follow_the_direction_of_their_script(words, visual_order):
    assert join_lines(" ".join(words[index] for index in visual_order)) == " ".join(words)


@pytest.mark.parametrize(
    ("lines", "gap", "expected"),
    [
        (["经过完全发", "酵的茶叶"], 4, "经过完全发酵的茶叶"),
        (["コーヒ", "ー豆、", "20"], 4, "コーヒー豆、20"),
        (["ภาษา", "ไทย"], 4, "ภาษาไทย"),
        (["2020 年 度"], 1, "2020年度"),
        (["山田 太郎"], 4, "山田 太郎"),
        (["绿茶", "green", "tea"], 4, "绿茶 green tea"),
        (["대한 민국", "만세"], 1, "대한 민국 만세"),
    ],
)
def test_words_are_spaced_as_in_their_script(lines, gap, expected):
    assert join_lines(*lines, gap=gap) == expected
