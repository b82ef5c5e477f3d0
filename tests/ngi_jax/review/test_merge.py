import json
import shutil
from pathlib import Path

import pypdfium2
import pytest
from lxml import etree

from ngi_jax.data.dataset import load_rows
from ngi_jax.pages.discovery import PageFinder
from ngi_jax.pages.document import Document

PREDICTIONS = ["un", "deux mots", 'a <b> & "c"']


def load_texts(path):
    return [line.text for line in Document.parse(Path(path).read_bytes()).layout.lines]


def extract_texts(path):
    with pypdfium2.PdfDocument(path) as document:
        return [" ".join(page.get_textpage().get_text_bounded().split()) for page in document]


@pytest.fixture
def export(factory):
    factory.write_image("export/a.png")
    return factory.write_page("export/a.xml")


@pytest.mark.parametrize("format_name", ["alto", "page"])
def test_only_corrected_lines_change(run_cli, factory, save_corrections, format_name):
    factory.write_image("export/a.png")
    original = getattr(factory, f"write_{format_name}")("export/a.xml").read_bytes()
    path = save_corrections("export", {0: " e\N{COMBINING ACUTE ACCENT}  <i>&amp;\0", 2: ("partial", False)})
    status, _, errors = run_cli("merge", path, "-o", "out")
    assert status == 0 and "of 3 lines, 1 are checked and 1 are edited" in errors
    assert load_texts("out/a.xml") == ["é <i>&amp;\ufffd", "old 2", "partial"]
    assert Path("export/a.xml").read_bytes() == original
    old, new = (etree.fromstring(content) for content in (original, Path("out/a.xml").read_bytes()))
    old_lines, new_lines = (list(root.iter("{*}TextLine")) for root in (old, new))
    assert etree.tostring(old_lines[1]) == etree.tostring(new_lines[1])
    assert [line.get("CS") for line in new_lines] == ["true" if format_name == "alto" else None, None, None]

    run_cli("merge", path, "-o", "out", "--replace-text", "--format", "alto")
    assert load_texts("out/a.xml")[1] == "deux mots" and b"<alto" in Path("out/a.xml").read_bytes()


def test_page_without_text_gets_the_predictions_and_their_confidences(run_cli, factory, save_corrections):
    factory.write_image("a.png")
    factory.write_alto("a.xml", [factory.build_alto_line(n, "") for n in (1, 2, 3)])
    run_cli("merge", save_corrections("a.xml", {0: "one", 2: ""}), "-o", "out")
    assert load_texts("out/a.xml") == ["one", "deux mots", ""]
    assert etree.parse("out/a.xml").xpath("//@WC") == ["1.0000", "0.2000", "1.0000"]


def test_region_text_includes_the_unchanged_lines(run_cli, factory, save_corrections):
    factory.write_image("a.png")
    region_text = "<TextEquiv><Unicode>stale</Unicode></TextEquiv>"
    factory.write_page("a.xml", [*map(factory.build_page_line, (1, 2, 3)), region_text])
    run_cli("merge", save_corrections("a.xml", {1: "two"}), "-o", "out")
    assert (
        etree.parse("out/a.xml").findtext(".//{*}TextRegion/{*}TextEquiv/{*}Unicode") == "old 1\ntwo\nold 3"
    )


def test_corrections_follow_the_geometry_of_a_file_that_changed(run_cli, factory, export, save_corrections):
    path = save_corrections("export", {0: "one", 1: "two", 2: "three"})
    later_text = "<TextEquiv><Unicode>typed later</Unicode></TextEquiv>"
    lines = [
        factory.build_page_line(2).replace('"l2"', '"l1"'),  # renumbered
        factory.build_page_line(1, later_text, coords="20,20 99,20 99,60 20,60").replace(
            '"l1"', '"l2"'
        ),  # split
        factory.build_page_line(3, later_text, coords="21,120 280,120 280,160 21,160"),  # adjusted
    ]
    factory.write_page("export/a.xml", lines)
    status, _, errors = run_cli("merge", path, "-o", "out")
    assert load_texts("out/a.xml") == ["two", "typed later", "three"]
    assert status == 1 and "'one' was not merged" in errors and "replaces 'typed later'" in errors
    assert [row.text for row in load_rows("out")] == ["one", "two", "three"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_stored_layout_replaces_a_missing_or_unrelated_file(
    run_cli, factory, export, save_corrections, is_replaced
):
    path = save_corrections("export", {1: "two"})
    shutil.rmtree("export")
    if is_replaced:  # the next batch of a form has the same names and geometry
        factory.write_image("export/a.png", 3, 1, 2)
        factory.write_file(
            "export/a.xml", factory.write_page("export/a.xml").read_text().replace("old", "other")
        )
    status, _, errors = run_cli("merge", path, "-o", "out")
    assert status == 0 and "using its copy" in errors
    assert load_texts("out/a.xml") == ["old 1", "two", "old 3"]


def test_zipped_documents_with_equal_file_names_stay_distinct(run_cli, factory, save_corrections):
    for name in ("x", "y"):
        factory.write_image(f"export/{name}/a.png")
        factory.write_page(f"export/{name}/a.xml")
    shutil.make_archive("export", "zip", "export")
    shutil.rmtree("export")
    status, _, errors = run_cli("merge", save_corrections("export.zip", {0: "x", 4: "y"}), "-o", "out")
    assert status == 0 and "missing" not in errors
    assert [load_texts(f"out/{name}/a.xml") for name in "xy"] == [
        ["x", "old 2", "old 3"],
        ["old 1", "y", "old 3"],
    ]


def test_directory_accumulates_the_latest_edits(run_cli, factory, export, save_corrections):
    first = save_corrections("export", {0: "first", 1: "first"}, "first.json", time=1)
    second = save_corrections("export", {1: "second", 2: "second"}, "second.json", time=2)
    factory.write_image("other/a.png", 2, 2, 2)
    factory.write_page("other/a.xml")
    for path in (first, second, save_corrections("other", {0: "other"}), first):
        status, _, errors = run_cli("merge", path, "-o", "out")
        assert status == 0
    assert "'first' is superseded" in errors
    assert load_texts("out/a.xml") == ["first", "second", "second"]
    assert load_texts("out/a-2.xml") == ["other", "old 2", "old 3"]


def test_inputs_and_edited_outputs_are_not_replaced(run_cli, export, save_corrections):
    path = save_corrections("export", {0: "one"})
    assert "also an input" in run_cli("merge", path, "-o", "export", "--overwrite")[2]
    assert "must be a directory" in run_cli("merge", path, "-o", "out.zip")[2]
    run_cli("merge", path, "-o", "out")
    Path("out/a.xml").write_text("edited")
    assert "has been edited" in run_cli("merge", path, "-o", "out")[2]
    assert Path("out/a.xml").read_text() == "edited"


@pytest.mark.parametrize("format_name", ["alto", "page"])
def test_detected_pages_become_an_export(run_cli, factory, save_corrections, format_name):
    factory.write_image("scans/photo.png")
    factory.render_bars(1, 2, 3).save(
        "scans/letters.pdf", save_all=True, append_images=[factory.render_bars(3, 2, 1)]
    )
    path = save_corrections("scans --layout page", {5: "three more words", 6: "one"})
    assert run_cli("merge", path, "-o", "out", "--format", format_name)[0] == 0
    pages = [PageFinder().open_page(file) for file in sorted(Path("out").glob("*.xml"))]
    assert [page.image.name for page in pages] == ["letters-0001.jpg", "letters-0002.jpg", "photo.png"]
    assert [[line.text for line in page.lines] for page in pages] == [
        PREDICTIONS,
        [*PREDICTIONS[:0:-1], "three more words"],
        ["one", *PREDICTIONS[1:]],
    ]
    assert run_cli("read", "out/letters-0002.xml")[1].splitlines() == PREDICTIONS[::-1]
    last_line = list(etree.parse("out/letters-0002.xml").iter("{*}TextLine"))[-1]
    assert len(list(last_line.iter("{*}String", "{*}Word"))) == 3

    run_cli("merge", path, "-o", "out", "--format", "text")
    assert Path("out/photo.txt").read_text().splitlines() == ["one", *PREDICTIONS[1:]]


def test_searchable_pdf_has_the_corrections_of_every_merge(run_cli, factory, export, save_corrections):
    factory.render_bars(1).save("letters.pdf", save_all=True, append_images=[factory.render_bars(2)])
    for number, text in ((2, "second page"), (1, "first page")):
        path = save_corrections(f"letters.pdf export --layout page --pages {number}", {0: text, 4: "two"})
        assert run_cli("merge", path, "-o", "out", "--format", "pdf")[0] == 0
    assert extract_texts("out/letters.pdf") == ["first page", "second page"]
    assert extract_texts("out/export/a.pdf") == ["old 1 two old 3"]
    assert "also an input" in run_cli("merge", path, "-o", ".", "--format", "pdf", "--overwrite")[2]
    Path("letters.pdf").unlink()
    status, _, errors = run_cli("merge", path, "-o", "out", "--format", "pdf")
    assert status == 1 and "letters.pdf was not written" in errors


def test_moved_scan_is_found_by_content(run_cli, factory, save_corrections):
    Path("scans").mkdir()
    factory.render_bars(1, 2, 3).save("scans/letters.pdf")
    path = save_corrections("scans/letters.pdf --layout page", {0: "one"})
    shutil.move("scans/letters.pdf", "renamed.pdf")
    factory.render_bars(3, 3, 3).save("scans/letters.pdf")
    assert "is missing or has changed" in run_cli("merge", path, "-o", "out")[2]
    assert load_texts("out/letters.xml")[0] == "one" and not Path("out/letters.jpg").exists()
    shutil.move("renamed.pdf", "Downloads/letters.pdf")
    run_cli("merge", path, "-o", "out")
    assert run_cli("read", "out/letters.xml")[1].splitlines() == PREDICTIONS


def test_crops_become_a_table(run_cli, factory, save_corrections):
    for count in (1, 2):
        factory.write_image(f"crops/{count}.png", count)
    run_cli("merge", save_corrections("crops", {1: "=A1"}), "-o", "out")
    rows = [row.split("\t")[1:] for row in Path("out/crops.tsv").read_text().splitlines()]
    assert rows == [["text", "confidence", "checked"], ["un", "0.2000", "no"], ["'=A1", "1.0000", "yes"]]
    assert [(row.image.name, row.text) for row in load_rows("out/crops.tsv")] == [
        ("1.png", "un"),
        ("2.png", "=A1"),
    ]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:-20], "truncated"),
        (lambda text: "<!DOCTYPE html>", "Save corrections"),
        (lambda text: "[]", "not a corrections file"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade"),
        (lambda text: text.replace('"checked": true', '"checked": "no"'), "'checked'"),
        (lambda text: text.replace('"output": ""', '"output": "../a.xml"'), "corrupt"),
        (lambda text: text.replace('"id": "l1"', '"id": "l2"'), "differ from those of its stored layout"),
        (lambda text: json.dumps(json.loads(text) | {"pages": [1]}), "corrupt"),
    ],
)
def test_corrupt_file_is_rejected(run_cli, export, save_corrections, corrupt, message):
    path = save_corrections("export", {0: "one"})
    path.write_text(corrupt(path.read_text()))
    status, _, errors = run_cli("merge", path, "-o", "out")
    assert status == 1 and message in errors and not list(Path().glob("out/*"))
