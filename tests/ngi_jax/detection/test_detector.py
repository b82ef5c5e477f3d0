"""Tests the pretrained detector on generated pages."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from ngi_jax.bundle import PRETRAINED_PATH
from ngi_jax.detection.detector import LineDetector
from ngi_jax.detection.metrics import match_lines
from ngi_jax.detection.network import DetectorBundle

TEXTS = (
    "The parish register begins in the year",
    "of the great flood, when the old bridge",
    "and the mill below it were carried off.",
    "Its first pages list the families that",
    "moved to the higher side of the valley.",
)


@pytest.fixture(scope="module")
def detector():
    return LineDetector.load()


def render_page(line_count, font_size, margin):
    """Returns the image and each line's box."""
    font, spacing = ImageFont.load_default(font_size), 1.5 * font_size
    image = Image.new("L", (18 * font_size + 2 * margin, round(line_count * spacing) + 2 * margin), 235)
    boxes = []
    for index in range(line_count):
        text, y = TEXTS[index % len(TEXTS)], margin + font_size + index * spacing
        ImageDraw.Draw(image).text((margin, y), text, 30, font, "ls")
        boxes.append(
            np.array([[margin, y - 0.9 * font_size], [margin + font.getlength(text), y + 0.3 * font_size]])
        )
    return image, boxes


@pytest.mark.parametrize(
    ("line_count", "font_size", "margin"),
    [(15, 24, 60), (15, 10, 20), (12, 150, 400), (2, 60, 4), (4, 30, 4)],
)
def test_every_line_is_found_in_order_at_any_scale(line_count, font_size, margin, detector):
    image, boxes = render_page(line_count, font_size, margin)
    polygons = [line.polygon for line in detector.detect(image)]
    assert (match_lines(boxes, polygons).tolist(), len(polygons)) == (list(range(line_count)), line_count)


@pytest.mark.parametrize("degrees", [8, 90, 180, 270])
def test_baselines_and_their_order_follow_a_turned_page(degrees, detector):
    image = render_page(15, 24, 60)[0].rotate(degrees, Image.Resampling.BILINEAR, expand=True, fillcolor=235)
    ends = np.array([line.baseline[[0, -1]] for line in detector.detect(image)])
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    assert len(ends) == 15 and ((ends[:, 1] - ends[:, 0]) @ [cosine, -sine] > 350).all()
    np.testing.assert_allclose(np.diff(ends.mean(axis=1) @ [sine, cosine]), 36, atol=4)


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (600, 800)])
def test_blank_paper_has_no_lines(size, detector):
    shading = np.linspace(170, 240, size[0]) + np.random.default_rng(0).normal(0, 4, size[::-1])
    image = Image.fromarray(shading.clip(0, 255).astype(np.uint8))
    for y in range(50, size[1], 40):
        ImageDraw.Draw(image).line([0, y, size[0], y], 120)
    assert detector.detect(image) == []


def test_a_color_image_and_a_recognizers_file_are_rejected(detector):
    with pytest.raises(ValueError, match="got 'RGB'"):
        detector.detect(Image.new("RGB", (8, 8)))
    with pytest.raises(ValueError, match="not a line detection model"):
        LineDetector.load(PRETRAINED_PATH)


def test_the_model_file_is_under_5_mb():
    assert DetectorBundle.pretrained_path.stat().st_size < 5_000_000
