import contextlib

import numpy as np
import pytest
from PIL import Image, ImageDraw

from ngi_jax.pages.crop import crop_line
from ngi_jax.preprocessing import normalization

X = np.linspace(100, 700, 41)
NO_BASELINE = np.zeros((0, 2))


def render_page(baseline):
    """Renders a stroke on `baseline`, a dot above its start, and an adjacent line outside the polygon."""
    (dx, dy) = (chord := baseline[-1] - baseline[0]) / np.hypot(*chord)
    normal = np.array([dy, -dx])
    canvas = ImageDraw.Draw(page := Image.new("L", (800, 800), 190))
    for offset in (0, 52):
        canvas.line((baseline + offset * normal).ravel().tolist(), 0, 5)
    canvas.circle(tuple(baseline[2] + 25 * normal), 4, 0)
    return page, np.concatenate([baseline + 40 * normal, baseline[::-1] - 12 * normal])


def assert_rectified(crop):
    foreground_mask = np.asarray(crop) < 100
    rows, columns = foreground_mask[:30].nonzero()
    assert 580 < crop.width < 680 and 50 <= crop.height < 58
    assert len(rows) and columns.max() < 60
    assert (
        foreground_mask[35:48, 5:-5].any(axis=0).all()
        and not foreground_mask[30:35].any()
        and not foreground_mask[48:].any()
    )


@pytest.mark.parametrize(
    "baseline",
    [
        (X, 300 + 0 * X),
        (X, 200 + 0.3 * X),
        (X, 300 + 25 * np.sin(X / 120)),
        (400 + 0 * X, X),
        (X[::-1], 300 + 0 * X),
    ],
    ids=["horizontal", "sloping", "wavy", "vertical", "upside down"],
)
def test_crop_is_rectified_and_excludes_adjacent_lines(baseline):
    page, polygon = render_page(baseline := np.column_stack(baseline))
    assert_rectified(crop_line(page, polygon, baseline))


@pytest.mark.parametrize(
    "point_slice", [np.s_[::-1], np.s_[:0], np.s_[:2]], ids=["reversed", "missing", "too short"]
)
def test_crop_tolerates_a_reversed_missing_or_short_baseline(point_slice):
    page, polygon = render_page(baseline := np.column_stack([X, 200 + 0.2 * X]))
    assert_rectified(crop_line(page, polygon, baseline[point_slice]))


def test_axis_aligned_box_is_cropped_unchanged():
    page = Image.new("L", (200, 100), 200)
    page.paste(0, (60, 40, 70, 55))
    crop = crop_line(page, np.array([[10.0, 30], [190, 30], [190, 60], [10, 60]]), NO_BASELINE)
    np.testing.assert_array_equal(crop, page.crop((10, 30, 190, 60)))


@pytest.mark.parametrize(("left_gray_level", "noise_stddev"), [(110, 2), (220, 8)])
def test_blank_line_stays_blank_with_uneven_illumination_and_noise(left_gray_level, noise_stddev):
    pixels = np.linspace(left_gray_level, 220, 800) + np.random.default_rng(0).normal(
        0, noise_stddev, (400, 800)
    )
    page = Image.fromarray(pixels.astype(np.uint8))
    jagged_polygon = np.concatenate(
        [np.column_stack([X, 150 + 20 * (np.arange(41) % 2)]), [[700, 210], [100, 210]]]
    )
    crop = crop_line(page, jagged_polygon, np.array([[100.0, 200], [700, 200]]))
    assert normalization.normalize_image(crop, 32).size == 0


def test_polygon_is_clipped_to_the_page_and_rejected_if_outside():
    page, polygon = Image.new("L", (300, 100), 200), np.array([[-20.0, -30], [1e9, 0], [320, 90], [-20, 60]])
    assert crop_line(page, polygon, np.array([[-20.0, 40], [320, 70]])).getextrema() == (200, 200)
    with pytest.raises(ValueError, match="outside its image"):
        crop_line(page, polygon + 500, NO_BASELINE)


def test_random_geometry_returns_a_crop_or_raises_value_error():
    rng, page, crop_count = np.random.default_rng(0), Image.new("L", (300, 200), 200), 0
    for _ in range(400):
        grid_spacing = rng.choice([1, 3, 100])
        polygon, baseline = (
            grid_spacing * rng.integers(-1, 5, (point_count, 2)).astype(float)
            for point_count in rng.integers([3, 0], 6)
        )
        with contextlib.suppress(ValueError):
            crop_count += crop_line(page, polygon, baseline).getextrema() == (200, 200)
    assert crop_count > 300


def test_large_line_is_downsampled():
    polygon = np.array([[0.0, 0], [3000, 0], [3000, 600], [0, 600]])
    assert crop_line(Image.new("L", (3000, 600), 200), polygon, NO_BASELINE).size == (500, 100)
