import numpy as np

from gap_jax import Boxes
from gap_jax.pages.extension import extend_region, merge_row_labels
from gap_jax.pages.layout import is_prose, sort_regions, trim_caption_and_notes


def create_words(*lines):
    """Lays out words in a monospaced font of 5 x 10 pixels, with lines 12 pixels apart."""
    bounds, texts = [], []
    for row, line in enumerate(lines):
        start = 0
        for text in line.split():
            start = line.index(text, start)
            bounds.append((5 * start, 12 * row, 5 * (start := start + len(text)), 12 * row + 10))
            texts.append(text)
    return Boxes(np.array(bounds), tuple(texts))


WORDS = create_words(
    "Table 2. Yields",
    "Crop        Area     Yield",
    "Oats        12.5     81.3",
    "Rye         14.0     95.2",
    "Source: own data",
)


def test_a_region_gains_its_header_and_row_labels():
    assert extend_region(WORDS, np.array([58, 24, 130, 46]), np.zeros((0, 4))).tolist() == [0, 12, 130, 46]


def test_row_labels_are_merged_with_their_values_but_two_tables_are_not():
    labels, values = [0, 12, 30, 46], [58, 12, 130, 46]
    assert merge_row_labels(WORDS, np.array([values, labels])).tolist() == [[0, 12, 130, 46]]
    assert len(merge_row_labels(WORDS, np.array([[0, 12, 85, 46], [100, 12, 130, 46]]))) == 2


def test_a_region_loses_its_caption_and_source():
    words, region = trim_caption_and_notes(WORDS, np.array([0, 0, 130, 58]))
    assert (words.texts[0], words.texts[-1], region.tolist()) == ("Crop", "95.2", [0, 10, 130, 48])


def test_prose_is_told_from_a_table():
    assert is_prose(create_words("the rain came late and the frost came early")) and not is_prose(WORDS)


def test_the_left_column_of_a_page_is_read_first():
    regions = [[0, 0, 100, 10], [0, 50, 40, 90], [60, 20, 100, 60]]
    assert sort_regions(np.array(regions[::-1])).tolist() == regions
