import numpy as np
import pytest
from PIL import Image, ImageOps

from ngi_jax.pages.crop import crop_line
from ngi_jax.pages.word_positions import compute_ink_profile, locate_words

WORDS = ["Il", "arriva", "à", "Maniwaki", "le", "12"]
NO_BASELINE = np.zeros((0, 2))


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("predicted_words", [WORDS, ["Il", "arrivait", "a", "Mamaki", "le", "1"]])
def test_words_are_located_on_their_writing(draw, predicted_words, is_turned):
    page, left, expected_spans = Image.new("L", (1000, 132), 255), 60, []
    for word, gap in zip(WORDS, [20, 90, 18, 25, 140, 0], strict=True):
        x0, _, x1, _ = ImageOps.invert(image := draw(word)).getbbox()
        page.paste(image.crop((x0, 0, x1, 132)), (left, 0))
        expected_spans.append((left, left + x1 - x0))
        left += x1 - x0 + gap
    polygon, baseline = (
        np.array([[10, 40], [990, 40], [990, 110], [10, 110]]),
        np.array([[10, 88], [990, 88]]),
    )
    if is_turned:  # clockwise
        page = page.transpose(Image.Transpose.ROTATE_270)
        polygon, baseline = (points[:, ::-1] * [-1, 1] + [132, 0] for points in (polygon, baseline))
    profile = compute_ink_profile(crop_line(page, polygon, baseline))
    positions = locate_words(predicted_words, polygon, baseline, 0, profile)
    np.testing.assert_allclose(
        [word.baseline[:, int(is_turned)] for word in positions], expected_spans, atol=6
    )


@pytest.mark.parametrize("profile", [None, np.ones(200, bool), np.arange(200) == 7, np.arange(200) < 30])
def test_words_without_gaps_are_in_order_and_inside_the_line(profile):
    polygon = np.array([[0.0, 0], [400, 0], [400, 40], [0, 40]])
    positions = locate_words(WORDS, polygon, NO_BASELINE, 0, profile)
    spans = np.array([word.baseline[:, 0] for word in positions])
    assert (np.diff(spans) > 0).all() and (np.diff([0, *spans.flat, 400]) > -1e-9).all()
