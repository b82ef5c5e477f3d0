from itertools import groupby, product

import numpy as np
import pytest
from PIL import Image

from ngi_jax import Recognizer
from ngi_jax.corpora.word_segmentation import align_tokens, segment_words


@pytest.mark.parametrize("tokens", [[1], [1, 2], [1, 1], [2, 1, 1], [1, 2, 2, 1]])
def test_alignment_matches_exhaustive_search(tokens):
    logits = np.random.default_rng(tokens).normal(size=(7, 3))
    paths = [path for path in product(range(3), repeat=7) if [t for t, _ in groupby(path) if t] == tokens]
    best_path = max(paths, key=lambda path: logits[range(7), path].sum())
    expected = [frame for frame, token in enumerate(best_path) if token not in (0, (0, *best_path)[frame])]
    assert align_tokens(logits, tokens).tolist() == expected


def test_too_few_frames_are_rejected():
    with pytest.raises(ValueError, match="cannot align 2 characters to 2 frames"):
        align_tokens(np.zeros((2, 3)), [1, 1])


def test_a_blank_line_is_rejected():
    with pytest.raises(ValueError, match="blank"):
        segment_words(Image.new("L", (200, 40), 255), "a b")


def test_each_crop_contains_its_word_even_if_the_label_has_unknown_characters(draw):
    text = "une maison dans la montagne"
    recognizer = Recognizer.load()
    for label in (text, "une maisoж  жжжж la montagne"):
        readings = recognizer.read(segment_words(draw(text), label))
        assert [reading.text for reading in readings] == text.split()
