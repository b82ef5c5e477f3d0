import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from gap_jax import Boxes, Cell, Table, to_html
from gap_jax.data.dataset import load_tables
from gap_jax.formats.words import to_boxes
from gap_jax.registration.correction import register_boxes
from samples.render_table import CAPTION, HARVEST, draw_table

IMAGE, WORDS = draw_table(HARVEST, CAPTION)
BOXES = to_boxes(WORDS)
WIDTH, HEIGHT = IMAGE.size
X0, Y0, X1, Y1 = BOXES.bounds.T
FROM_BOTTOM = np.stack([X0, HEIGHT - Y1, X1, HEIGHT - Y0], axis=1)
UPSIDE_DOWN = np.stack([WIDTH - X1, HEIGHT - Y1, WIDTH - X0, HEIGHT - Y0], axis=1)
TRANSFORMED_BOUNDS = {
    "from the bottom": FROM_BOTTOM,
    "mirrored": np.stack([WIDTH - X1, Y0, WIDTH - X0, Y1], axis=1),
    "rotated by 90": np.stack([Y0, WIDTH - X1, Y1, WIDTH - X0], axis=1),
    "rotated by 180": UPSIDE_DOWN,
    "rotated by 270": np.stack([HEIGHT - Y1, X0, HEIGHT - Y0, X1], axis=1),
    "points": BOXES.bounds * 72 / 200,
    "points from the bottom": FROM_BOTTOM * 72 / 150,
    "larger image": BOXES.bounds * 2,
    "uncropped page": BOXES.bounds + np.array([[80, 300, 80, 300]]),
}


@pytest.mark.parametrize("name", TRANSFORMED_BOUNDS)
def test_transformed_boxes_are_corrected(name):
    image, boxes = register_boxes(IMAGE, Boxes(TRANSFORMED_BOUNDS[name], BOXES.texts))
    assert image is IMAGE and boxes.texts == BOXES.texts
    np.testing.assert_allclose(boxes.bounds, BOXES.bounds, atol=7)


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_the_image_is_rotated_to_upright_boxes(angle):
    image, boxes = register_boxes(IMAGE.rotate(angle, expand=True), BOXES)
    np.testing.assert_array_equal(image, IMAGE)
    np.testing.assert_allclose(boxes.bounds, BOXES.bounds, atol=0.01)


@pytest.mark.parametrize(
    ("image", "boxes"),
    [
        (IMAGE, BOXES),
        (ImageOps.invert(IMAGE), BOXES),
        (IMAGE.point(lambda value: 180 + value // 6), BOXES),
        (IMAGE.resize((WIDTH * 5, HEIGHT * 5)), Boxes(BOXES.bounds * 5, BOXES.texts)),
        (IMAGE, Boxes(BOXES.bounds + np.array([[-4, -4, 4, 4]]), BOXES.texts)),
        (IMAGE, BOXES.take(Y0 > HEIGHT / 2)),
        (IMAGE, BOXES.take([0])),
        (IMAGE, Boxes()),
        (Image.new("L", IMAGE.size, 255), BOXES),
    ],
    ids=["clean", "inverted", "faint", "large", "padded", "partial", "one box", "no boxes", "blank image"],
)
def test_boxes_on_the_text_are_unchanged(image, boxes):
    actual_image, actual_boxes = register_boxes(image, boxes)
    assert actual_image is image and actual_boxes is boxes


def test_boxes_of_a_warped_image_are_rejected():
    bounds = BOXES.bounds + np.outer(25 * np.sin(X0 / 60), [0, 1, 0, 1])
    with pytest.raises(ValueError, match=r"text boxes .* without rotation or unwarping"):
        register_boxes(IMAGE, Boxes(bounds, BOXES.texts))


def test_a_single_box_beside_the_text_is_rejected():
    with pytest.raises(ValueError, match="do not lie on the text"):
        register_boxes(IMAGE, Boxes([[0, 0, 40, 10]], ["Oats"]))


def test_a_half_turn_is_rejected_if_the_box_order_does_not_show_the_top():
    boxes = Boxes(UPSIDE_DOWN, BOXES.texts).take(np.random.default_rng(0).permutation(len(BOXES)))
    with pytest.raises(ValueError, match="upside down"):
        register_boxes(IMAGE, boxes)


def test_a_rotation_or_flip_of_a_symmetric_table_is_rejected():
    cells = tuple(Cell(row, column, text="8888") for row in range(3) for column in range(4))
    image, words = draw_table(Table(cells), gap=1)
    boxes = to_boxes(words)
    assert register_boxes(image, boxes)[1] is boxes
    with pytest.raises(ValueError, match="several corrections"):
        register_boxes(image, Boxes(boxes.bounds[:, [1, 0, 3, 2]], boxes.texts))
    x0, y0, x1, y1 = boxes.bounds.T
    from_bottom = np.stack([x0, image.height - y1, x1, image.height - y0], axis=1)
    with pytest.raises(ValueError, match="from the bottom"):
        register_boxes(image, Boxes(from_bottom, boxes.texts))


def test_boxes_are_corrected_on_a_noisy_image():
    pixels = np.asarray(IMAGE) * 0.8 + np.random.default_rng(0).normal(20, 10, (HEIGHT, WIDTH))
    _, boxes = register_boxes(
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), Boxes(FROM_BOTTOM, BOXES.texts)
    )
    np.testing.assert_allclose(boxes.bounds, BOXES.bounds, atol=0.01)


def test_the_words_files_of_a_dataset_are_corrected(tmp_path):
    IMAGE.save(tmp_path / "a.png")
    (tmp_path / "a.html").write_text(to_html(HARVEST))
    (tmp_path / "a_words.json").write_text(
        json.dumps(list(zip(BOXES.texts, FROM_BOTTOM.tolist(), strict=True)))
    )
    np.testing.assert_allclose(load_tables(tmp_path)[0].boxes.bounds, BOXES.bounds, atol=0.01)
