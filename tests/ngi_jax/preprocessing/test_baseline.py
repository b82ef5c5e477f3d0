import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from ngi_jax.preprocessing.normalization import normalize_image

TEXT = "received seven crowns from James Morrison on sunday"
FONT = ImageFont.load_default(30)


def render_line(height=110, baseline=65):
    image = Image.new("L", (860, height), 255)
    ImageDraw.Draw(image).text((20, baseline), TEXT, 0, FONT, "ls")
    return image


def get_row_centers(pixels):
    """Returns the vertical center of mass of each quarter of a normalized line."""
    profiles = [part.sum(axis=1) for part in np.array_split(pixels.astype(float), 4, axis=1)]
    return np.array([profile @ np.arange(len(profile)) / profile.sum() for profile in profiles])


def bend(image, sag):
    shifts = np.rint(sag * np.linspace(-1, 1, image.width) ** 2 - sag / 2).astype(int)
    columns = [np.roll(column, shift) for column, shift in zip(np.asarray(image).T, shifts, strict=True)]
    return Image.fromarray(np.stack(columns, axis=1))


@pytest.mark.parametrize(
    "distort",
    [
        lambda image: image.rotate(3, Image.Resampling.BICUBIC, fillcolor=255),
        lambda image: image.rotate(-1.5, Image.Resampling.BICUBIC, fillcolor=255),
        lambda image: bend(image, 20),
    ],
    ids=["rising", "falling", "curved"],
)
def test_a_sloped_or_curved_line_is_leveled_and_keeps_its_scale(distort):
    expected, actual = normalize_image(render_line(), 32), normalize_image(distort(render_line()), 32)
    assert actual.shape[1] == pytest.approx(expected.shape[1], rel=0.2)
    assert np.ptp(get_row_centers(actual)) < 2.5


def test_neighboring_lines_that_touch_the_main_line_do_not_shrink_it():
    image = render_line()
    draw = ImageDraw.Draw(image)
    for baseline in (5, 35, 95, 125):
        draw.text(
            (20, baseline), "paying highly by July, plighting a lightly jigging ploughboy", 0, FONT, "ls"
        )
    expected, actual = normalize_image(render_line(), 32), normalize_image(image, 32)
    assert actual.shape[1] > 0.65 * expected.shape[1]  # the whole crop would give 0.3


def test_a_shadow_along_the_edge_does_not_shrink_the_line():
    image = render_line()
    ImageDraw.Draw(image).polygon([(0, 110), (0, 72), (300, 80), (500, 70), (700, 110)], 60)
    expected, actual = normalize_image(render_line(), 32), normalize_image(image, 32)
    assert actual.shape[1] > 0.65 * expected.shape[1]


@pytest.mark.parametrize("period", [3, 8])
def test_a_dotted_rule_is_not_taken_for_the_x_height(period):
    image = render_line(height=60, baseline=42)
    expected = normalize_image(image, 32)
    for left in range(0, image.width, period):
        ImageDraw.Draw(image).rectangle((left, 44, left + period // 3, 46), 0)
    assert normalize_image(image, 32).shape[1] < 1.3 * expected.shape[1]


def test_a_dense_caption_does_not_replace_the_word_below_it():
    image = Image.new("L", (200, 70), 255)
    ImageDraw.Draw(image).text((10, 36), "NUMBER", 0, ImageFont.load_default(15), "ls", stroke_width=0.3)
    caption_count = np.count_nonzero(np.asarray(image) < 128)
    ImageDraw.Draw(image).text((10, 62), "J  A  D  E", 0, ImageFont.load_default(15), "ls")
    assert caption_count > np.count_nonzero(np.asarray(image) < 128) / 2
    rows_with_text = (normalize_image(image, 32) > 100).any(axis=1)
    assert np.count_nonzero(np.diff(rows_with_text, prepend=0) > 0) == 2


def test_a_complete_second_line_is_not_dropped():
    image = render_line(baseline=45)
    ImageDraw.Draw(image).text((20, 85), "and eleven more crowns on the same evening", 0, FONT, "ls")
    rows_with_text = (normalize_image(image, 32) > 100).any(axis=1)
    assert np.count_nonzero(np.diff(rows_with_text, prepend=0) > 0) == 2
