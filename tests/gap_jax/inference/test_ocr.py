import numpy as np
import pytest
from PIL import Image, ImageDraw

from gap_jax import Boxes, from_html
from gap_jax.inference.ocr import Ocr, _merge_word_fragments
from gap_jax.inference.ocr_symbols import restore_currency_signs
from samples.render_table import draw_table

TABLE = from_html(
    "<table><tr><td>Winter wheat<td>007<td>-"
    "<tr><td>Spring barley<td>-<td>1<tr><td>Oats<td>3.0<td>13.8</table>"
)


@pytest.fixture(scope="module")
def ocr():
    pytest.importorskip("rapidocr", reason="needs the ocr extra")
    return Ocr()


def test_each_word_and_dash_is_detected_at_its_position(ocr):
    image, words = draw_table(TABLE, size=16, margin=2)
    boxes = ocr.detect_words(image)
    detected = list(zip(boxes.texts, boxes.centres.tolist(), strict=True))
    assert len(detected) == len(words) and boxes.confidences.min() > 0.5
    for word in words:
        x0, y0, x1, y1 = word["bbox"]
        assert [text for text, (x, y) in detected if x0 < x < x1 and y0 < y < y1] == [word["text"]]


@pytest.mark.parametrize("angle", [0, 90, 180, 270])
def test_orientation_is_estimated(ocr, angle):
    image = draw_table(TABLE)[0].rotate(-angle, expand=True)
    assert ocr.estimate_orientation(ocr.detect_lines(image)) == angle


@pytest.mark.parametrize("size", [(200, 100), (1, 1), (9000, 2)])
def test_an_empty_grid_has_no_words(ocr, size):
    canvas = ImageDraw.Draw(image := Image.new("L", size, 255))
    for x in range(10, 150, 60):
        canvas.rectangle((x, 10, x + 60, 50), outline=150, width=3)
        canvas.rectangle((x, 50, x + 60, 90), outline=150, width=3)
    assert not len(ocr.detect_words(image))


def test_lines_are_split_only_at_spaces_and_gaps():
    starts = {"表": 0, "格": 10, "a": 22, "1": 60}
    fragments = [(text, 100 - x, [[x, 0], [x + 10, 0], [x + 10, 10], [x, 10]]) for text, x in starts.items()]
    assert list(_merge_word_fragments("表格 a1", fragments)) == [
        ([0, 0, 20, 10], "表格", 90),
        ([22, 0, 32, 10], "a", 78),
        ([60, 0, 70, 10], "1", 40),
    ]


def test_a_5_under_a_dollar_sign_becomes_a_doubtful_dollar_sign():
    bounds = np.array([(x, y, x + 6, y + 10) for y in (0, 20) for x in (0, 30, 60)])
    words = restore_currency_signs(Boxes(bounds, ("$", "9", "5", "5", "7", "5"), np.ones(6)))
    assert words.texts == ("$", "9", "5", "$", "7", "5")
    assert words.confidences.tolist() == [1, 1, 1, 0.5, 1, 1]
