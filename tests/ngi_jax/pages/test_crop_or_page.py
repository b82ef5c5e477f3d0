import numpy as np
import pytest
from PIL import Image, ImageChops, ImageOps

from ngi_jax import Recognizer
from ngi_jax.pages.crop_or_page import estimate_lines
from ngi_jax.prediction import Reading

TEXTS = ["14 rue des Tilleuls", "Saint-Martin sur Mer", "Belgique"]


@pytest.fixture
def stack_lines(draw):
    def stack_lines(texts, spacing=60):
        size = 560, 72 + spacing * len(texts)
        image = Image.new("L", size, 255)
        for index, text in enumerate(texts):
            layer = Image.new("L", size, 255)
            layer.paste(draw(text), (0, spacing * index))
            image = ImageChops.darker(image, layer)
        return image

    return stack_lines


@pytest.mark.parametrize("line_count", [2, 3])
@pytest.mark.parametrize(
    "transform", [Image.Image.copy, ImageOps.invert, lambda image: image.rotate(4, fillcolor=255)]
)
def test_each_line_of_a_crop_gets_a_band(stack_lines, line_count, transform):
    estimate = estimate_lines(transform(stack_lines(TEXTS[:line_count])))
    assert estimate.may_be_page and len(estimate.bands) == line_count


def test_one_line_with_clutter_does_not_need_the_detector(draw, stack_lines):
    captioned = draw("DUPONT")
    captioned.paste(draw("NOM").reduce(2).crop((0, 25, 100, 50)), (20, 10))
    crops = [
        draw("éléphant à l'été"),
        draw("Martin").resize((1400, 800)),
        draw(TEXTS[1]).rotate(90, expand=True),
        stack_lines([TEXTS[0], TEXTS[1], TEXTS[0]]).crop((0, 75, 560, 195)),  # halves of the adjacent lines
        captioned,
        Image.new("L", (300, 200), 255),
    ]
    assert [estimate_lines(crop).may_be_page for crop in crops] == [False] * len(crops)


def test_small_turned_and_blank_pages_need_the_detector(stack_lines):
    page = stack_lines(TEXTS[:2] * 8, spacing=45)
    pages = [page, page.reduce(2), page.reduce(2).rotate(90, expand=True), Image.new("L", (900, 1200), 255)]
    assert all(estimate_lines(page).may_be_page for page in pages)


def test_bands_replace_lines_that_the_detector_misses(stack_lines, install_fake_recognizer):
    install_fake_recognizer(
        lambda index, image, *_: Reading(str(np.any(image < 99)), 1), "", lambda image: []
    )
    stack, word = Recognizer.load().read_pages([stack_lines(TEXTS), stack_lines(TEXTS[:1])])
    assert (stack.kind, stack.text, word.kind) == ("detected", "True\nTrue\nTrue", "crop")
    (forced,) = Recognizer.load().read_pages(stack_lines(TEXTS), layout="line")
    assert forced.kind == "crop"
