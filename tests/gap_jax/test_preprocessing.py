import numpy as np
import pytest
from PIL import ImageOps

from gap_jax.data.render import RenderConfig, render_table
from gap_jax.model.text_features import compute_text_features
from gap_jax.preprocessing import BucketShape, pad_to_bucket, scale_table

TABLE = render_table(RenderConfig(max_rows=6, max_columns=4, max_words=40), 1).cropped(8)
SHAPE = BucketShape(64, 64, 256, 320)


def build_inputs(image=TABLE.image, bounds=TABLE.boxes.bounds, texts=TABLE.boxes.texts, shape=SHAPE):
    return pad_to_bucket(scale_table(image, bounds, compute_text_features(texts), (4, 8)), shape)[0]


def test_inputs_are_invariant_to_box_order():
    boxes = TABLE.boxes.take(np.random.default_rng(0).permutation(len(TABLE.boxes)))
    for shuffled, expected in zip(
        build_inputs(bounds=boxes.bounds, texts=boxes.texts), build_inputs(), strict=True
    ):
        np.testing.assert_array_equal(shuffled, expected)


@pytest.mark.parametrize(
    ("image", "bounds"),
    [
        (ImageOps.expand(TABLE.image, 90, 255), TABLE.boxes.bounds + 90),
        (ImageOps.scale(TABLE.image, 2), TABLE.boxes.bounds * 2),
        (ImageOps.invert(TABLE.image), TABLE.boxes.bounds),
    ],
    ids=["margin", "resolution", "white on black"],
)
def test_inputs_are_invariant_to_margin_resolution_and_polarity(image, bounds):
    actual, expected = build_inputs(image, bounds), build_inputs()
    np.testing.assert_allclose(actual.bounds, expected.bounds, atol=0.005)
    assert np.corrcoef(actual.image.ravel(), expected.image.ravel())[0, 1] > 0.98


def test_a_small_bucket_downscales_the_image_but_not_the_bounds():
    small, expected = build_inputs(shape=BucketShape(64, 64, 16, 16)), build_inputs()
    np.testing.assert_array_equal(small.bounds, expected.bounds)
    assert 15 < (small.bounds[:, 2:].max(axis=0) * small.image_scale).min() <= 16
