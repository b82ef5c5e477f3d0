"""The engine's limits and batching. test_recognizer.py checks the pretrained model's predictions."""

import numpy as np
import pytest
from PIL import Image

from gap_jax import Boxes
from gap_jax.bundle import ModelBundle
from gap_jax.inference import engine
from gap_jax.inference.engine import Engine, validate_input
from gap_jax.model.text_features import compute_text_features
from gap_jax.preprocessing import scale_table

BLANK_IMAGE = Image.new("L", (900, 400), 255)


def create_grid_boxes(row_count, column_count):
    corners = (
        np.stack(np.meshgrid(np.arange(column_count) * 40, np.arange(row_count) * 15), axis=-1).reshape(-1, 2)
        + 5
    )
    return Boxes(np.hstack([corners, corners + np.array([20, 10])]), ("12.5",) * len(corners))


@pytest.fixture(scope="module")
def pretrained_engine():
    return Engine(ModelBundle.load())


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([1, 1, np.nan, 9], "finite"),
        ([9, 1, 1, 9], "x0 <= x1"),
        ([2000, 1, 2010, 9], "outside the 900 x 400 image"),
    ],
)
def test_invalid_boxes_are_rejected(box, message):
    with pytest.raises(ValueError, match=message):
        validate_input(BLANK_IMAGE, Boxes([box], ("a",)))


def test_results_keep_their_order_across_batches_and_chunks(pretrained_engine, monkeypatch):
    monkeypatch.setattr(engine, "_CHUNK_SIZE", 7)
    sizes = [(2 + index % 5, 2 + index % 3) for index in range(30)]
    tables = [(BLANK_IMAGE, create_grid_boxes(*size)) for size in sizes]
    empty, rejected, *structures = pretrained_engine.predict_structures(
        [(BLANK_IMAGE, Boxes()), (BLANK_IMAGE, Boxes([[9, 1, 1, 9]], ("a",))), *tables]
    )
    assert not empty.table.cells and isinstance(rejected, ValueError)
    assert [structure.table.grid.shape for structure in structures] == sizes
    (unbatched,) = pretrained_engine.predict_structures(tables[-1:])
    np.testing.assert_allclose(unbatched.cell_confidence, structures[-1].cell_confidence, atol=1e-4)


def test_cell_indices_follow_the_input_order(pretrained_engine):
    order = np.random.default_rng(0).permutation(12)
    (structure,) = pretrained_engine.predict_structures([(BLANK_IMAGE, create_grid_boxes(4, 3).take(order))])
    assert structure.cell_indices.tolist() == order.tolist()
    assert (structure.cell_confidence[structure.cell_indices] <= structure.box_confidence + 1e-6).all()


@pytest.mark.parametrize("box", [[5, 5, 5, 5], [0, 0, 900, 400], [-50, -50, 60, 60], [5, 5, 40, 5.001]])
def test_degenerate_boxes_produce_a_grid(pretrained_engine, box):
    (structure,) = pretrained_engine.predict_structures([(BLANK_IMAGE, Boxes([box] * 3, ("a", "", "b")))])
    assert structure.cell_indices.max() >= 0 and np.isfinite(structure.cell_confidence).all()


def test_a_large_image_with_few_boxes_uses_a_small_bucket(pretrained_engine):
    bounds = np.array([[0, 0, 2, 1], [890, 390, 892, 391]], np.float32)
    assert (
        pretrained_engine.select_bucket(scale_table(BLANK_IMAGE, bounds, compute_text_features("ab"), (4, 8)))
        == 1
    )


def test_tag_overflow_retries_in_a_larger_bucket_or_is_rejected(pretrained_engine, monkeypatch):
    shapes = [pretrained_engine.shapes[0]._replace(tag_count=16), pretrained_engine.shapes[0]]
    monkeypatch.setattr(pretrained_engine, "shapes", shapes)
    monkeypatch.setattr(engine, "MAX_TAGS", 30)
    structure, rejected = pretrained_engine.predict_structures(
        [(BLANK_IMAGE, create_grid_boxes(5, 4)), (BLANK_IMAGE, create_grid_boxes(7, 4))]
    )
    assert structure.table.grid.shape == (5, 4)
    assert "7 rows and 4 columns; the limit is 30" in str(rejected)
