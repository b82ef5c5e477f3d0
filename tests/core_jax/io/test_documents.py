import io
import warnings

import numpy as np
import pikepdf
import pytest
from PIL import Image

from core_jax.io import documents, pdf_rendering
from core_jax.io.documents import DocumentPage, UnreadablePage, count_pages, find_documents, iter_pages
from core_jax.io.images import UnreadableImage
from core_jax.io.page_selection import PageSelection


def save_pages(path, page_count=3, size=(200, 300), **options):
    """Page n has gray level 20 * n, and a black square in its top left corner."""
    images = [Image.new("L", size, 20 * number) for number in range(1, page_count + 1)]
    for image in images:
        image.paste(0, (0, 0, 20, 20))
    images[0].save(path, save_all=True, append_images=images[1:], **options)
    return path


def get_page_levels(pages):
    return [round(page.image.getpixel((100, 100)) / 20) for page in pages]


@pytest.mark.parametrize("name", ["a.pdf", "a.tif"])
def test_selected_pages_are_decoded_in_order(tmp_path, name):
    path = save_pages(tmp_path / name, 12, resolution=300)
    pages = list(iter_pages(path, "11-,2-9,3"))
    assert [page.number for page in pages] == get_page_levels(pages) == [2, 3, 4, 5, 6, 7, 8, 9, 11, 12]
    assert {(page.image.size, page.image.mode, page.page_count) for page in pages} == {((200, 300), "L", 12)}
    assert count_pages(path, "11-,2-9,3") == 10


def test_pdf_coordinates_are_points_of_the_displayed_page(tmp_path):
    path = save_pages(tmp_path / "a.pdf", 1, (300, 600), resolution=300)
    with pikepdf.open(path, allow_overwriting_input=True) as pdf:
        pdf.pages[0].Rotate, pdf.pages[0].CropBox = 90, [0, 48, 72, 144]
        pdf.save()
    (page,) = iter_pages(path)
    assert (page.size, page.image.size, page.is_pdf) == ((96, 72), (400, 300), True)
    assert page.image.getpixel((390, 10)) < 5
    np.testing.assert_allclose(page.to_page_units([0, 0, 400, 150]), [0, 0, 96, 36])


def test_page_without_a_scan_is_rendered_at_the_given_resolution_up_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(pdf_rendering, "_MAX_RENDERED_PIXELS", 250_000)
    with pikepdf.new() as pdf:
        pdf.add_blank_page(page_size=(72, 144))
        pdf.add_blank_page(page_size=(14_400, 14_400))
        pdf.save(tmp_path / "a.pdf")
    assert [page.image.size for page in iter_pages(tmp_path / "a.pdf", dpi=100)] == [(100, 200), (500, 500)]


@pytest.mark.parametrize("defect", ["garbage", "truncated", "oversized"])
def test_corrupt_pdf_page_is_named_and_the_others_are_decoded(tmp_path, defect):
    path = save_pages(tmp_path / "a.pdf", resolution=300)
    with pikepdf.open(path, allow_overwriting_input=True) as pdf:
        image = pdf.pages[1].Resources.XObject["/image"]
        if defect == "oversized":
            image.Width = image.Height = 20_000
        else:
            content = b"x" * 500 if defect == "garbage" else image.read_raw_bytes()[:-300]
            image.write(content, filter=pikepdf.Name.DCTDecode)
        pdf.save()
    first, error, last = iter_pages(path)
    assert get_page_levels([first, last]) == [1, 3]
    assert isinstance(error, UnreadablePage) and error.number == 2
    assert str(error).startswith(f"{path}: page 2: the page ")


def test_truncated_tiff_keeps_its_first_pages(tmp_path):
    path = save_pages(tmp_path / "a.tif", compression="tiff_lzw")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 6])
    with warnings.catch_warnings(action="ignore"):
        *pages, error = iter_pages(path)
    assert get_page_levels(pages) == [1, 2]
    assert "page 3: the image is corrupt" in str(error)


def test_unusable_document_yields_one_error(tmp_path, monkeypatch):
    path = save_pages(tmp_path / "a.pdf")
    with pikepdf.open(path) as pdf:
        pdf.save(tmp_path / "encrypted.pdf", encryption=pikepdf.Encryption(user="a", owner="b"))
    (tmp_path / "truncated.pdf").write_bytes(path.read_bytes()[:200])
    for name, pages, message in [
        ("encrypted.pdf", None, "is encrypted"),
        ("truncated.pdf", None, "is corrupt"),
        ("missing.pdf", None, "No such file"),
        ("a.pdf", "4-", "the page count is 3"),
    ]:
        (error,) = iter_pages(tmp_path / name, pages)
        assert isinstance(error, UnreadableImage) and message in str(error)
        assert count_pages(tmp_path / name, pages) == 1
    monkeypatch.setattr(documents, "MAX_PAGE_COUNT", 2)
    assert "over the limit of 2 pages" in str(*iter_pages(path))


def test_image_is_a_document_of_one_page(tmp_path):
    Image.new("RGB", (30, 20)).save(buffer := io.BytesIO(), "PNG")
    (tmp_path / "misnamed.pdf").write_bytes(buffer.getvalue())
    for source in (*find_documents([tmp_path]), np.zeros((20, 30), np.uint8)):
        (page,) = iter_pages(source)
        assert isinstance(page, DocumentPage) and (page.size, page.is_pdf) == ((30, 20), False)


@pytest.mark.parametrize("pages", ["", "0", "3-1", "a", "1,,2", "-2", []])
def test_malformed_selection_is_rejected(pages):
    with pytest.raises(ValueError, match="pages must be"):
        PageSelection.parse(pages)
