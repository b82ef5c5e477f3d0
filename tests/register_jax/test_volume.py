"""Runs `VolumeReader` with a fake line reader."""

import numpy as np
from PIL import Image

from gap_jax import Cell, Table
from lm import NgramModel
from ngi_jax import LineReading, PageReading, Reading
from ngi_jax.pages.results import UNREAD_LINE
from register_jax.grid import Grid
from register_jax.segmentation import SegmentedPage
from register_jax.volume import VolumeReader


def create_page(rows):
    """The first row is the header. A crop's `info` has its text, where `?` makes it doubtful."""
    texts = [text for row in rows for text in row]
    crops = [Image.new("L", (8, 8)) for _ in texts]
    for crop, text in zip(crops, texts, strict=True):
        crop.info["text"] = text
    lines = tuple(LineReading(UNREAD_LINE, ((0, 0), (8, 8))) for _ in texts)
    table = Table.padded([Cell(len(rows) - 1, len(rows[0]) - 1)], header_rows=1)
    grid = Grid(
        table, [np.zeros((0, 2))] * len(texts), [[index] for index in range(len(texts))], np.ones(len(texts))
    )
    return SegmentedPage(PageReading("scan.png", lines, (8, 8), (8, 8)), crops, [grid])


def read_volume(chunks, lms, adapt=False):
    """Returns the last page's body texts, and the (text, n-gram) pairs of each call."""
    calls = []

    def read_lines(images, lms):
        calls.append([(image.info["text"], lm) for image, lm in zip(images, lms, strict=True)])
        return [
            Reading(text.rstrip("?"), 0.6)
            if isinstance(lm, NgramModel)
            else Reading(text, 0.3 if "?" in text else 0.9)
            for text, lm in calls[-1]
        ]

    reader = VolumeReader(read_lines, lms, adapt)
    pages = [page for chunk in chunks for page in reader.read_chunk(list(map(create_page, chunk)))]
    return [[cell.text for cell in row] for row in pages[-1].tables[0].body_rows], calls


def test_the_columns_and_pages_of_a_chunk_share_one_call_with_their_own_lists():
    pages = [[["Town", "Trade", "Age"], [town, "baker", "34"]] for town in ("Alma", "Laval")]
    _, (header_call, body_call) = read_volume([pages], {"town": "towns.txt", 2: "trades.txt"})
    assert {lm for _, lm in header_call} == {None}
    assert body_call == [
        pair
        for town in ("Alma", "Laval")
        for pair in [(town, "towns.txt"), ("baker", "trades.txt"), ("34", None)]
    ]


def test_adaptation_reads_only_doubtful_unlisted_cells_with_the_text_of_earlier_chunks():
    first, second = (
        [["Town", "Trade"], *[["Alma", "baker"]] * 12],
        [["Town", "Trade"], ["Alma?", "baker?"], ["Oka", "x"]],
    )
    rows, calls = read_volume([[first], [second]], {2: "trades.txt"}, adapt=True)
    ((text, ngram),) = calls[-1]
    assert rows == [["Alma", "baker?"], ["Oka", "x"]]
    assert text == "Alma?" and ngram.score("Alma") > ngram.score("baker")
