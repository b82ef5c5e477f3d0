"""Detected pages through `ngi-jax read`. A word is a row of bars, and both networks are fakes."""

import csv
import io
import json
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pikepdf
import pypdfium2 as pdfium
import pytest
from PIL import ExifTags, Image, ImageOps

from core_jax.backend.policy import ACCELERATOR
from core_jax.io.documents import iter_pages
from ngi_jax import Recognizer
from ngi_jax.cli import main
from ngi_jax.data.dataset import load_rows
from ngi_jax.detection.line import DetectedLine
from ngi_jax.formats.pdf.searchable import write_searchable_pdf
from ngi_jax.pages.results import to_polyline
from ngi_jax.prediction import Reading

WORD_BY_BAR_COUNT = {3: "été", 4: "Łódź", 5: "(a\\b)", 6: "Martin", 7: "Québec?"}
PAGES = [[[3, 6, 4], [7, 5]], [[6], [4, 4], [3, 7]], [[5, 3]]]  # the bar counts of each word
SIZE = 640, 800


def get_texts(lines):
    return [" ".join(map(WORD_BY_BAR_COUNT.get, line)) for line in lines]


def get_word_boxes(lines):
    boxes = []
    for index, line in enumerate(lines):
        left, top = 100, 150 + 100 * index
        for bar_count in line:
            boxes.append((left, top, left + 16 * bar_count - 8, top + 30))
            left += 16 * bar_count + 40
    return boxes


def render_page(lines):
    image = Image.new("RGB", SIZE, (240, 230, 200))
    for left, top, right, bottom in get_word_boxes(lines):
        for x in range(left, right, 16):
            image.paste((20, 20, 90), (x, top, x + 8, bottom))
    return image


def find_runs(flags):
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def detect_lines(image):
    lines, mask = [], np.asarray(image) < 100
    for top, bottom in find_runs(mask.any(axis=1)):
        left, right = find_runs(mask[top:bottom].any(axis=0)).ravel()[[0, -1]] + [-20, 20]
        polygon = np.array([[left, top - 8], [right, top - 8], [right, bottom + 8], [left, bottom + 8]])
        lines.append(DetectedLine(np.array([[left, bottom], [right, bottom]]), polygon, int(top > 300)))
    return lines


def predict(index, image, lm, n_best):
    starts = find_runs((image < 100).any(axis=0))[:, 0]
    words = (
        np.split(starts, np.flatnonzero(np.diff(starts) > 2 * np.diff(starts).min()) + 1)
        if len(starts) > 1
        else []
    )
    text = " ".join(WORD_BY_BAR_COUNT.get(len(word), "?") for word in words)
    return Reading(text.upper() if lm == "none" else text, 0.5)


@pytest.fixture
def run_cli(shell, install_fake_recognizer):
    install_fake_recognizer(predict, "abc", detect_lines)
    render_page(PAGES[0]).save("page.png", dpi=(200, 200))
    for name in ("letters.pdf", "letters.tif"):
        first, *others = map(render_page, PAGES)
        first.save(name, save_all=True, append_images=others, resolution=200)
    return partial(shell, main)


def extract_words(path, index):
    """Returns the text lines of a PDF page, and its words' boxes in pixels of a 200 dpi rendering."""
    with pdfium.PdfDocument(path) as document:
        page = document[index]
        text_page = page.get_textpage()
        converter = pdfium.PdfPosConv(page, (0, 0, *(round(side * 200 / 72) for side in page.get_size()), 0))
        text, boxes, start = text_page.get_text_range(), [], 0
        for word in text.split():
            start = text.index(word, start)
            corners = [text_page.get_charbox(offset) for offset in (start, start + len(word) - 1)]
            points = np.array([converter.to_bitmap(*point) for point in np.reshape(corners, (-1, 2))])
            boxes.append([*points.min(axis=0), *points.max(axis=0)])
            start += len(word)
    return text.splitlines(), boxes


def render_pdf(path):
    with pdfium.PdfDocument(path) as document:
        return [np.array(page.render(200 / 72 - 1e-4).to_pil()) for page in document]


def assert_is_searchable(path, pages):
    for index, lines in enumerate(pages):
        texts, boxes = extract_words(path, index)
        assert texts == get_texts(lines)
        np.testing.assert_allclose(boxes, get_word_boxes(lines), atol=11)


def test_text_goes_to_standard_output_or_to_a_file_for_each_page(run_cli):
    texts = ["".join(f"{text}\n" for text in get_texts(lines)) for lines in PAGES]
    assert run_cli("read", "letters.pdf") == (0, "\f".join(texts), "")
    assert run_cli("read", "letters.tif", "--pages", "1,3", "-o", "out/") == (0, "", "")
    assert {path.name: path.read_text("utf-8") for path in Path("out").iterdir()} == {
        "letters-0001.txt": texts[0],
        "letters-0003.txt": texts[2],
    }


@pytest.mark.parametrize(("name", "scale"), [("letters.pdf", 72 / 200), ("letters.tif", 1)])
def test_rows_have_the_page_and_the_box_in_the_units_of_the_document(run_cli, name, scale):
    rows = list(map(json.loads, run_cli("read", name, "--format", "jsonl")[1].splitlines()))
    assert [(row["page"], row["text"]) for row in rows] == [
        (number, text) for number, lines in enumerate(PAGES, 1) for text in get_texts(lines)
    ]
    np.testing.assert_allclose(np.divide(rows[-1]["bbox"], scale), [80, 142, 280, 188], atol=2)
    word_boxes = np.divide([word["bbox"] for word in rows[-1]["words"]], scale)
    np.testing.assert_allclose(word_boxes[:, ::2], np.array(get_word_boxes(PAGES[2]))[:, ::2], atol=3)


def test_table_has_position_columns_only_if_a_page_is_among_the_inputs(run_cli):
    render_page(PAGES[2]).crop((80, 130, 300, 200)).save("crop.png")
    assert run_cli("read", "crop.png", "--format", "csv")[1].splitlines()[0] == "file,text,confidence"
    assert run_cli("read", "crop.png", "letters.pdf", "-o", "out.csv")[0] == 0
    rows = list(csv.DictReader(io.StringIO(Path("out.csv").read_text("utf-8"))))
    assert ",".join(rows[0]) == "file,page,line,text,confidence,error_rate,x0,y0,x1,y1"
    assert [(row["page"], row["line"]) for row in rows[:4]] == [
        ("1", ""), ("1", "line_1"), ("1", "line_2"), ("2", "line_1")
    ]  # fmt: skip
    with pytest.raises(ValueError, match="--format alto"):
        load_rows("out.csv")


@pytest.mark.parametrize(("format_name", "out"), [("alto", "out/"), ("page", "out/"), ("page", "out.zip")])
def test_layout_files_and_their_images_load_as_a_dataset(run_cli, format_name, out):
    assert run_cli("read", "letters.pdf", "page.png", "--format", format_name, "-o", out) == (0, "", "")
    expected_texts = [text for lines in [*PAGES, PAGES[0]] for text in get_texts(lines)]
    assert [row.text for row in load_rows(out)] == expected_texts
    assert run_cli("read", out)[1].splitlines() == expected_texts
    if out == "out.zip":
        with zipfile.ZipFile(out) as archive:
            assert archive.read("page.png") == Path("page.png").read_bytes()


def test_manifest_selects_an_ngram_for_each_document(run_cli):
    Path("inputs.csv").write_text("file,lm\nletters.tif,none\npage.png,\n")
    assert run_cli("read", "inputs.csv", "--pages", "1")[1].splitlines() == [
        *map(str.upper, get_texts(PAGES[0])),
        *get_texts(PAGES[0]),
    ]


def test_accelerator_path_gives_the_same_rows(run_cli, monkeypatch):
    render_page(PAGES[2]).crop((80, 130, 300, 200)).save("crop.png")
    Path("corrupt.png").write_text("corrupt")
    arguments = "read", "crop.png", "corrupt.png", "letters.pdf", "page.png", "--format", "jsonl"
    expected_result = run_cli(*arguments)
    monkeypatch.setattr("ngi_jax.inference.recognizer.get_policy", lambda: ACCELERATOR)
    assert run_cli(*arguments) == expected_result and expected_result[1].count("\n") == 9


def test_python_api_reads_files_and_arrays(run_cli):
    blank = np.full(SIZE, 255, np.uint8)
    pages = Recognizer.load().read_pages(["letters.pdf", blank, render_page(PAGES[1])])
    assert [(page.index, page.number, len(page.lines)) for page in pages] == [
        (0, 1, 2), (0, 2, 3), (0, 3, 1), (1, 1, 0), (2, 1, 3)
    ]  # fmt: skip
    assert pages[1].text == pages[4].text == "\n".join(get_texts(PAGES[1]))
    np.testing.assert_allclose([crop.size for crop in pages[2].crop_lines()], [(200, 46)], atol=2)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_searchable_pdf_follows_the_rotation_and_the_crop_box(run_cli, rotation):
    ImageOps.expand(render_page(PAGES[0]).rotate(rotation, expand=True), (50, 100, 25, 75)).save(
        "plain.pdf", resolution=200
    )
    with pikepdf.open("plain.pdf") as pdf:
        width, height = map(float, list(pdf.pages[0].MediaBox)[2:])
        pdf.pages[0].CropBox = [18, 27, width - 9, height - 36]
        pdf.Root.Pages.Rotate = rotation
        pdf.pages[0].contents_add(b"q 2 0 0 2 5 5 cm")  # never restored
        pdf.docinfo.Title = "Letters"
        pdf.save("scan.pdf")
    assert run_cli("read", "scan.pdf", "-o", "out.pdf") == (0, "", "")
    assert_is_searchable("out.pdf", PAGES[:1])
    np.testing.assert_array_equal(render_pdf("out.pdf"), render_pdf("scan.pdf"))
    with pikepdf.open("out.pdf") as pdf:
        assert (pdf.docinfo.Title, pdf.check_pdf_syntax()) == ("Letters", [])


def test_searchable_pdf_merges_its_inputs_and_replaces_its_own_text(run_cli):
    assert run_cli("read", "page.png", "letters.pdf", "letters.tif", "-o", "out.pdf") == (0, "", "")
    assert run_cli("read", "out.pdf", "--pages", "1-4", "-o", "again.pdf") == (0, "", "")
    assert_is_searchable("again.pdf", [PAGES[0], *PAGES, *PAGES])
    np.testing.assert_array_equal(render_pdf("again.pdf")[0], np.asarray(render_page(PAGES[0])))
    assert not list(Path().glob(".partial-*"))


@pytest.mark.parametrize(
    ("name", "mode", "orientation"),
    [
        *(("a.jpg", "RGB", orientation) for orientation in range(1, 9)),
        ("a.png", "P", 6),
        ("a.png", "I;16", 1),
        ("a.tif", "1", 1),
        ("a.tif", "RGB", 8),
        ("a.jpg", "CMYK", 3),
    ],
)
def test_searchable_pdf_shows_an_image_as_a_viewer_does(run_cli, name, mode, orientation):
    image, exif = render_page(PAGES[0]), Image.Exif()
    image.getexif()[ExifTags.Base.Orientation] = {6: 8, 8: 6}.get(orientation, orientation)
    stored = ImageOps.exif_transpose(image)
    stored = (
        stored.convert("L").convert(mode, dither=0)
        if mode in ("1", "I;16")
        else stored.convert(mode, dither=0)
    )
    exif[ExifTags.Base.Orientation] = orientation
    if name == "a.jpg":
        exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "private location"
    stored.save(name, exif=exif, dpi=(200, 200))
    assert run_cli("read", name, "-o", "out.pdf") == (0, "", "")
    assert_is_searchable("out.pdf", PAGES[:1])
    (expected_page,), (actual_page,) = iter_pages(name), iter_pages("out.pdf")
    assert np.mean((np.asarray(expected_page.image) < 128) != (np.asarray(actual_page.image) < 128)) < 0.001
    assert b"private location" not in Path("out.pdf").read_bytes()


def test_searchable_pdf_keeps_existing_text_without_duplicating_it(run_cli):
    with pikepdf.open("letters.pdf") as pdf:
        font = pikepdf.Dictionary(
            Type=pikepdf.Name.Font, Subtype=pikepdf.Name.Type1, BaseFont=pikepdf.Name.Helvetica
        )
        page = pdf.pages[1]
        page.add_resource(font, pikepdf.Name.Font, pikepdf.Name.F)
        page.contents_add(b"BT /F 14 Tf 36 152 Td (below the scan) Tj ET", prepend=True)
        page.contents_add(b"BT /F 14 Tf 3 Tr 36 224 Td (Martin) Tj 0 Tr 0.8 g 0 -36 Td (HH) Tj ET")
        pdf.save("scan.pdf")
    assert run_cli("read", "scan.pdf", "--pages", "2", "-o", "out.pdf")[0] == 0
    words = " ".join(extract_words("out.pdf", 1)[0]).split()
    assert sorted(words) == sorted(["Martin", "HH", "Łódź", "été", "Québec?", "below", "the", "scan"])


@pytest.mark.parametrize("angle", [4, 30, 90, 180])
def test_text_stays_on_the_words_of_a_turned_line(run_cli, angle):
    (page,) = Recognizer.load().read_pages("page.png")
    cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))

    def turn(points):
        return (np.reshape(points, (-1, 2)) - [[320, 400]]) @ [[cosine, sine], [-sine, cosine]] + [[320, 400]]

    line = page.lines[0]
    line = replace(line, polygon=to_polyline(turn(line.polygon)), baseline=to_polyline(turn(line.baseline)))
    write_searchable_pdf([replace(page, lines=(line,))], Path("out.pdf"))
    texts, boxes = extract_words("out.pdf", 0)
    order = np.s_[:: -1 if angle == 180 else 1]  # PDFium sorts the words of a line from left to right
    assert " ".join(texts).split()[order] == line.text.split()
    expected_centers = turn(np.reshape(get_word_boxes(PAGES[0][:1]), (-1, 2, 2)).mean(axis=1))
    np.testing.assert_allclose(np.reshape(boxes[order], (-1, 2, 2)).mean(axis=1), expected_centers, atol=15)


def test_corrected_layout_files_become_a_searchable_pdf(run_cli):
    assert run_cli("read", "letters.pdf", "--format", "alto", "-o", "alto/")[0] == 0
    (path := Path("alto/letters-0001.xml")).write_text(
        path.read_text("utf-8").replace("Martin", "Marton"), "utf-8"
    )
    assert run_cli("read", "alto", "--keep-text", "-o", "out.pdf") == (0, "", "")
    assert extract_words("out.pdf", 0)[0] == ["été Marton Łódź", "Québec? (a\\b)"]


@pytest.mark.parametrize("defect", ["image", "page object"])
def test_corrupt_page_is_named_and_the_others_are_written(run_cli, defect):
    with pikepdf.open("letters.pdf") as pdf:
        if defect == "image":
            pdf.pages[1].Resources.XObject["/image"].write(b"garbage", filter=pikepdf.Name.DCTDecode)
        pdf.save("scan.pdf")
    if defect == "page object":
        with pikepdf.open("scan.pdf") as pdf:
            header = b"\n%d 0 obj\n<<" % pdf.pages[1].objgen[0]
        Path("scan.pdf").write_bytes(
            Path("scan.pdf").read_bytes().replace(header, b"\n".ljust(len(header), b"?"))
        )
    status, _, errors = run_cli("read", "scan.pdf", "-o", "out.pdf")
    assert status == 1 and errors.startswith("error: scan.pdf: page 2: the page is corrupt")
    assert_is_searchable("out.pdf", [PAGES[0], [], PAGES[2]])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("letters.pdf -o letters.pdf --overwrite", "also an input"),
        ("letters.pdf --format pdf -o .", "also an input"),
        ("letters.pdf --format alto", "there are 3 pages"),
        ("letters.pdf --pages 2-1", "pages must be"),
        ("letters.pdf --pages 4 -o out.pdf", "the page count is 3"),
        ("letters.pdf --n-best 2 -o out.pdf", "does not support"),
        ("letters.pdf --keep-text -o out.zip", "does not support"),
    ],
)
def test_rejected_arguments_write_no_file(run_cli, arguments, expected_message):
    expected_files = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, errors = run_cli("read", *arguments.split())
    assert status == 1 and expected_message in errors
    assert {path: path.read_bytes() for path in Path().iterdir()} == expected_files
