import numpy as np
import pytest

from core_jax.io.documents import iter_pages
from gap_jax.formats.pdf_text import extract_words, has_unmapped_text
from tests.gap_jax.pdf_builder import draw_text, save_pdf


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_words_lie_on_the_rendered_text_of_a_rotated_and_cropped_page(tmp_path, rotation):
    content = draw_text(100, 200, "Net sales........(1,234.5)") + draw_text(5, 200, "outside")
    for page in iter_pages(save_pdf(tmp_path / "a.pdf", [content], rotation, [60, 400, 400, 700]), dpi=72):
        boxes, angles = extract_words(page.pdf_page)
        assert (boxes.texts, set(angles)) == (("Net", "sales", "(1,234.5)"), {rotation})
        rows, columns = (np.asarray(page.image) < 128).nonzero()
        text_extent = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        box_extent = *boxes.bounds[:, :2].min(axis=0), *boxes.bounds[:, 2:].max(axis=0)
        np.testing.assert_allclose(box_extent, text_extent, atol=4)


def test_unmapped_text_is_told_from_symbol_bullets():
    assert has_unmapped_text(("7DEOH", "\x14\x15\x16"))
    assert not has_unmapped_text(("\uf0b7", "Table", "\uf0b7", "12"))
