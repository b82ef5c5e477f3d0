import pytest
from PIL import Image, ImageDraw

from ngi_jax import Reading
from register_jax.ditto_marks import correct_ditto_mark

DITTO_MARK = [(16, 32, 20, 20), (25, 32, 29, 20)]


@pytest.mark.parametrize(
    ("strokes", "confidence", "expected"),
    [
        (DITTO_MARK, 0.3, '"'),
        ([*DITTO_MARK, (0, 42, 50, 42)], 0.3, '"'),  # on a rule
        (DITTO_MARK, 0.9, "11"),
        ([(16, 40, 20, 10), (27, 40, 31, 10)], 0.3, "11"),
        (DITTO_MARK[:1], 0.3, "11"),
        ([(15, 20, 32, 20), (15, 28, 32, 28)], 0.3, "11"),  # an equals sign
        ([], 0.3, "11"),
    ],
)
def test_only_two_short_upright_strokes_replace_a_doubtful_reading(strokes, confidence, expected):
    draw = ImageDraw.Draw(crop := Image.new("L", (50, 50), 230))
    for stroke in strokes:
        draw.line(stroke, 30, 2)
    assert correct_ditto_mark(Reading("11", confidence), crop).text == expected
