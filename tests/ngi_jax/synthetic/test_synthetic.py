import random

import numpy as np
import pytest
from PIL import Image

from ngi_jax.synthetic import distortions, fonts, texts
from ngi_jax.synthetic.clutter import surround_with_clutter


def test_vocabularies_cover_three_letter_cases_and_favor_frequent_words(tmp_path):
    (path := tmp_path / "towns.tsv").write_text("text\tcount\nlaval\t1000\ngaspé\t1\n東京\t1000\n", "utf-8")
    words = {}
    for vocabulary in texts.build_vocabularies((str(path),), 0):
        words.setdefault(vocabulary.source, []).extend(vocabulary.words)
    assert set(words["towns uppercase"]) == {"LAVAL", "GASPÉ"}
    assert set(words["towns title case"]) == {"Laval", "Gaspé"}
    assert words["towns original"].count("laval") > 20 * words["towns original"].count("gaspé")


def test_a_missing_font_or_glyph_is_detected():
    with pytest.raises(FileNotFoundError, match="no font matches"):
        fonts.load_fonts(("nowhere/*.ttf",))
    assert fonts.Font().can_draw("Laval 12") and not fonts.Font().can_draw("東")


@pytest.mark.parametrize("seed", range(20))
def test_distortion_and_clutter_do_not_crop_the_text(seed):
    rng, block = random.Random(seed), Image.new("L", (200, 30), 0)
    pixels = np.asarray(distortions.distort_text_image(block, rng, is_cursive=True))
    assert (pixels < 128).sum() > 0.5 * 200 * 30
    assert min(edge.min() for edge in (pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1])) > 128

    blank_image = Image.new("L", (9, 9), 255)
    cluttered_image = surround_with_clutter(
        block.point(lambda _: 1), rng, lambda: blank_image, [fonts.Font()], ["town"], is_form_field=True
    )
    assert (np.asarray(cluttered_image) == 1).sum() > 0.9 * 200 * 30
