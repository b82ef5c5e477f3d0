import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageDraw

from core_jax.io import images
from core_jax.io.images import find_images, load_grayscale

GRAY = np.full((20, 30), 255, np.uint8)
GRAY[4:9, 3:20] = 0
GRAY[12:15, 10:12] = 120


def create_transparent_image():
    return Image.fromarray(np.dstack([np.zeros((20, 30, 3), np.uint8), ~GRAY]))


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("16-bit.png", Image.fromarray(GRAY.astype(np.uint16) * 257)),
        ("12-bit.tif", Image.fromarray(GRAY.astype(np.uint16) * 16)),
        ("float.tif", Image.fromarray(GRAY / np.float32(255))),
        ("transparent.png", create_transparent_image()),
        ("gray-alpha.png", create_transparent_image().convert("LA")),
        ("palette.gif", Image.fromarray(GRAY).convert("P")),
        ("cmyk.tif", Image.fromarray(GRAY).convert("CMYK")),
        ("rgb.bmp", Image.fromarray(GRAY).convert("RGB")),
    ],
)
def test_every_image_mode_loads_as_the_same_grayscale(tmp_path, name, image):
    image.save(tmp_path / name)
    for source in tmp_path / name, image:
        np.testing.assert_allclose(np.asarray(load_grayscale(source), float), GRAY, atol=1)


@pytest.mark.parametrize(
    "array", [GRAY, GRAY / 255, GRAY * 1.0, GRAY.astype(int), np.dstack([GRAY] * 3), GRAY[..., None]]
)
def test_arrays_of_any_dtype_and_channel_count_load(array):
    np.testing.assert_array_equal(load_grayscale(array), GRAY)


def test_a_one_bit_image_loads(tmp_path):
    Image.fromarray(GRAY > 127).save(tmp_path / "fax.tif", compression="group4")
    np.testing.assert_array_equal(load_grayscale(tmp_path / "fax.tif"), 255 * (GRAY > 127))


@pytest.mark.parametrize("name", ["rotated.png", "rotated.tif"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(GRAY)).save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(load_grayscale(tmp_path / name), GRAY)


def test_invalid_images_are_rejected(tmp_path, monkeypatch):
    image = Image.fromarray(GRAY)
    image.save(tmp_path / "pages.tif", save_all=True, append_images=[image])
    image.save(tmp_path / "complete.png")
    (tmp_path / "truncated.png").write_bytes((tmp_path / "complete.png").read_bytes()[:60])
    (tmp_path / "text.png").write_text("hello")
    for name, message in ("pages.tif", "2 pages"), ("truncated.png", "corrupt"), ("text.png", "not an image"):
        with pytest.raises(ValueError, match=message):
            load_grayscale(tmp_path / name)
    monkeypatch.setattr(images, "MAX_PIXELS", 500)
    with pytest.raises(ValueError, match="limit of 500 pixels"):
        load_grayscale(tmp_path / "complete.png")


def test_directories_are_searched_in_natural_order(tmp_path):
    (tmp_path / "nested").mkdir()
    for name in ("10.png", "2.JPG", "nested/1.tif", "._2.JPG", "labels.tsv"):
        (tmp_path / name).touch()
    assert list(find_images([tmp_path])) == [tmp_path / name for name in ("2.JPG", "10.png", "nested/1.tif")]


def test_unread_files_are_logged_without_sidecar_files(tmp_path, caplog):
    for name in ("a.png", "a.html", "a_words.json", "a.gt.txt", "Thumbs.db", ".DS_Store"):
        (tmp_path / name).touch()
    assert len(list(find_images([tmp_path]))) == 1 and not caplog.text
    for name in ("scan.pdf", *(f"{index}.doc" for index in range(500))):
        (tmp_path / name).touch()
    list(find_images([tmp_path]))
    (message,) = caplog.messages
    assert "501 files" in message and "scan.pdf" in message and message.count(str(tmp_path)) == 10


def test_a_pdf_is_identified(tmp_path):
    Image.fromarray(GRAY).save(tmp_path / "scan.pdf")
    with pytest.raises(ValueError, match="is a PDF"):
        load_grayscale(tmp_path / "scan.pdf")
    with pytest.raises(ValueError, match=r"no images.*scan\.pdf"):
        list(find_images([tmp_path]))


def test_jfif_jpx_and_heic_files_are_found_and_loaded(tmp_path):
    image = Image.fromarray(GRAY).convert("RGB")
    image.save(tmp_path / "1.jfif", quality=100)
    image.save(tmp_path / "2.jpx")
    pillow_heif.from_pillow(image).save(tmp_path / "3.HEIC", quality=100)
    loaded = [np.asarray(load_grayscale(path), float) for path in find_images([tmp_path])]
    np.testing.assert_allclose(loaded, [GRAY] * 3, atol=8)


def test_a_heic_file_without_its_decoder_gives_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(12))
    Image.init()
    monkeypatch.setattr(Image, "ID", ["PNG"])  # another test may have registered the decoder
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=r"pip install '\.\[heif\]'"):
        load_grayscale(tmp_path / "a.heic")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("thumbnail_tags", [{254: 1}, {255: 2}])
def test_a_tiff_thumbnail_is_not_a_page(tmp_path, order, thumbnail_tags):
    page, thumbnail = Image.fromarray(GRAY), Image.new("RGB", (6, 4))
    page.encoderinfo, thumbnail.encoderinfo = {"tiffinfo": {}}, {"tiffinfo": thumbnail_tags}
    first, second = [page, thumbnail][::order]
    first.save(tmp_path / "scan.tif", save_all=True, append_images=[second])
    np.testing.assert_array_equal(load_grayscale(tmp_path / "scan.tif"), GRAY)


def render_mask(text, font_size=40):
    mask = Image.new("L", (240, 64))
    ImageDraw.Draw(mask).text((20, 8), text, 255, font_size=font_size)
    return mask


@pytest.mark.parametrize("text", ["Bonjour", "-", "l"])
@pytest.mark.parametrize("color", ["white", "yellow", "lightgray", "black"])
@pytest.mark.parametrize("is_premultiplied", [False, True])
def test_writing_on_a_transparent_background_is_dark(text, color, is_premultiplied):
    mask = render_mask(text)
    image = Image.new("RGBA", mask.size, color)
    if is_premultiplied:
        image = Image.composite(image, Image.new("RGBA", mask.size), mask)
    image.putalpha(mask)
    np.testing.assert_allclose(np.asarray(load_grayscale(image), float), ~np.asarray(mask), atol=1)


def test_black_and_white_words_on_a_transparent_background_are_both_dark():
    mask = render_mask("Jean    Petit")
    image = Image.new("LA", mask.size)
    image.paste((255, 255), (115, 0, 240, 64))
    image.putalpha(mask)
    np.testing.assert_array_equal(load_grayscale(image), ~np.asarray(mask))


@pytest.mark.parametrize(("text", "text_level"), [("Bonjour", 0), ("1", 0), ("1", 210), ("", 0)])
@pytest.mark.parametrize("angle", [0, 10])
def test_a_cutout_of_paper_is_composited_onto_white(text, text_level, angle):
    image = Image.new("LA", (240, 64), (245, 255))
    image.paste((text_level, 255), mask=render_mask(text))
    image = image.rotate(angle, expand=True)
    image = image.crop((-8, -8, image.width + 8, image.height + 8))
    gray, alpha = map(np.asarray, image.split())
    np.testing.assert_array_equal(load_grayscale(image), np.where(alpha, gray, 255))


def test_dark_text_in_a_light_cell_on_a_transparent_background_is_kept():
    image = Image.new("LA", (400, 300))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 400, 30), (220, 255))
    for top in range(0, 300, 30):
        draw.line((0, top, 400, top), (220, 255))
        draw.text((10, top + 5), "Total 1926", (0, 255), font_size=16)
    gray = np.asarray(load_grayscale(image))
    assert gray[15, 300] == 220 and gray[:30].min() < 50 and gray[35:55].min() < 50
