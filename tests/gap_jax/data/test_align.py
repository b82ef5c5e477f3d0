from random import Random

import numpy as np
import pytest

from gap_jax.boxes import Boxes
from gap_jax.data.align import align_boxes, with_boxes
from gap_jax.data.dataset import load_tables
from gap_jax.data.render import RenderConfig, render_table
from gap_jax.table import Cell, Table

CONFIG = RenderConfig(sizes=(10,), max_words=200)


def compute_error_rate(tables, corruption_rate=0.0):
    """Returns the fraction of boxes assigned to the wrong cell after shuffling and character corruption."""
    rng, error_masks = Random(0), []
    for labeled in tables:
        order = rng.sample(range(len(labeled.boxes)), len(labeled.boxes))
        boxes = labeled.boxes.take(order)
        texts = ["".join("#" if rng.random() < corruption_rate else c for c in text) for text in boxes.texts]
        error_masks.append(align_boxes(labeled.table, Boxes(boxes.bounds, texts)) != labeled.cell_of[order])
    return np.concatenate(error_masks).mean()


def test_aligns_words_and_lines_with_captions_present():
    tables = [render_table(CONFIG, seed) for seed in range(30)]
    assert compute_error_rate(tables) < 0.01
    assert compute_error_rate(labeled.in_lines() for labeled in tables) < 0.01
    assert compute_error_rate(tables, corruption_rate=0.1) < 0.02


def test_aligns_pubtables_words(shared_data):
    error_rate = compute_error_rate(load_tables(shared_data / "tables/pubtables1m/val.tar"))
    print(f"{error_rate:.2%} of the words are misassigned")
    assert error_rate < 0.005


def test_equal_values_are_assigned_by_position():
    table = Table(tuple(Cell(row, column, text="0") for row in range(4) for column in range(3)))
    corners = table.positions[:, ::-1] * np.array([[40, 15]])
    boxes = Boxes(np.hstack([corners, corners + 10]), ("0",) * 12)
    assert align_boxes(table, boxes).tolist() == list(range(12))


@pytest.mark.parametrize("boxes", [Boxes(), render_table(CONFIG, 2).boxes])
def test_unrelated_boxes_are_rejected(boxes):
    with pytest.raises(ValueError, match="75% is needed"):
        with_boxes(render_table(CONFIG, 1), boxes)


def test_too_many_box_cell_pairs_are_rejected():
    table = Table(tuple(Cell(row, 0) for row in range(5001)))
    with pytest.raises(ValueError, match="limit of 25,000,000"):
        align_boxes(table, Boxes(np.zeros((5000, 4)), ("a",) * 5000))
