import numpy as np
import pytest

from gap_jax.imaging.filters import open_runs
from gap_jax.imaging.glyphs import find_glyphs
from gap_jax.imaging.rotation import Rotation, estimate_skew
from samples.render_table import HARVEST, draw_table

IMAGE, WORDS = draw_table(HARVEST, size=18)
BOUNDS = np.array([word["bbox"] for word in WORDS])


@pytest.mark.parametrize("angle", [0, 1, -2, 10, 87])
def test_skew_is_estimated_from_glyphs_and_from_words(angle):
    rotation = Rotation.create(angle, IMAGE.size)
    expected = pytest.approx(90 * round(angle / 90) - angle, abs=0.25 * bool(angle))
    assert estimate_skew(find_glyphs(rotation.rotate_image(IMAGE)).bounds) == expected
    assert estimate_skew(rotation.rotate_bounds(BOUNDS)) == expected


@pytest.mark.parametrize("angle", [7, 90, 184, 270])
def test_boxes_follow_the_image_and_rotate_back(angle):
    rotation = Rotation.create(angle, IMAGE.size)
    bounds, image = rotation.rotate_bounds(BOUNDS), rotation.rotate_image(IMAGE)
    assert image.size == rotation.target_size
    assert all(image.crop(box).getextrema()[0] < 128 for box in bounds.tolist())
    np.testing.assert_allclose(rotation.invert().rotate_bounds(bounds, is_enclosing=True), BOUNDS, atol=1e-6)


def test_opening_keeps_only_long_runs():
    values = np.array([[9, 9, 0, 5, 6, 7, 0, 4, 4, 4, 4]], np.uint8)
    assert open_runs(values, 3, axis=1).tolist() == [[0, 0, 0, 5, 5, 5, 0, 4, 4, 4, 4]]
