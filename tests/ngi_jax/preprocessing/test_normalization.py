import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from ngi_jax.preprocessing.line_isolation import find_main_line
from ngi_jax.preprocessing.normalization import MAX_ASPECT, normalize_image

MAIN_LINE = ("MARGUERITE", 30, 55)


def render_lines(*lines):
    """Renders `(text, font_size, top)` tuples into a 420 x 130 image."""
    image = Image.new("L", (420, 130), 255)
    for text, font_size, top in lines:
        ImageDraw.Draw(image).text((20, top), text, 0, ImageFont.load_default(font_size), "lt")
    return image


def find_main_line_rows(image):
    foreground_mask = np.asarray(image) < 128
    return find_main_line(foreground_mask, foreground_mask.sum(axis=1))


@pytest.mark.parametrize(
    "clutter",
    [
        [("SURNAME", 20, 15)],
        [("DATE OF BIRTH, PLACE", 34, 115)],
        [("0123456789 0123456789", 34, -12), ("TOWN", 18, 30), ("DATE OF BIRTH", 24, 121)],
    ],
    ids=["caption", "truncated line", "both"],
)
def test_clutter_does_not_change_the_scale(clutter):
    expected = normalize_image(render_lines(MAIN_LINE), 32)
    actual = normalize_image(render_lines(MAIN_LINE, *clutter), 32)
    assert actual.shape[1] == pytest.approx(expected.shape[1], rel=0.05)


@pytest.mark.parametrize(
    "lines",
    [
        [("Martin Dupont, weaver", 30, 20), ("and his wife", 30, 70)],
        [("born in the town of Rennes", 28, 20), ("on the first of May, 1871", 34, 70)],
        [("A HEADING", 36, 4), *(("a line of small text on the same page", 12, 20 * n) for n in range(2, 6))],
        [(":", 60, 40)],
        [("..", 30, 40), ("O", 40, 50)],
    ],
    ids=["two lines", "smaller first line", "page", "colon", "umlaut"],
)
def test_line_isolation_keeps_complete_lines_and_diacritics(lines):
    assert find_main_line_rows(render_lines(*lines)) == (0, 130)


def test_condensed_text_is_stretched_to_the_target_pitch_and_expanded_text_stays_wider():
    line = render_lines(("minimum wine", 40, 50))
    condensed_width, normal_width, expanded_width = (
        normalize_image(line.resize((round(line.width * scale), line.height)), 32).shape[1]
        for scale in (1, 1.3, 3)
    )
    assert condensed_width == pytest.approx(normal_width, rel=0.05)
    assert expanded_width > 1.3 * normal_width


def test_stretching_is_limited_to_max_aspect():
    pixels = np.full((40, 7000), 255, np.uint8)
    pixels[10:30, 5:-5:3] = 0
    assert normalize_image(Image.fromarray(pixels), 32).shape[1] == MAX_ASPECT * 32


@pytest.mark.parametrize("text", ["7", "Li", "Paul", "12 rue de la Paix"])
@pytest.mark.parametrize(("stroke_width", "y_offset"), [(1, 0), (4, 0), (2, 7), (2, 9)])
def test_long_rule_is_not_selected_as_the_main_line(text, stroke_width, y_offset):
    without_rule, with_rule = (render_lines((text, 26, 50)) for _ in range(2))
    ImageDraw.Draw(with_rule).line((2, 84, 418, 84 + y_offset), 0, stroke_width)
    text_rows = np.flatnonzero((np.asarray(without_rule) < 128).any(axis=1))
    start, stop = find_main_line_rows(with_rule)
    assert start <= text_rows[0] and text_rows[-1] < stop
    assert normalize_image(with_rule, 32).sum() >= 0.7 * normalize_image(without_rule, 32).sum()
