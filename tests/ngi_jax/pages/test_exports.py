"""Discovery of pages, their images and their lines."""

import json
import pickle
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from core_jax.io import archives
from ngi_jax.data.dataset import load_rows
from ngi_jax.pages import page as page_module
from ngi_jax.splits import storage


@pytest.mark.parametrize(
    ("layout_path", "declared_path", "image_path"),
    [
        ("x/a.xml", "a.png", "x/a.png"),
        ("x/page/PH 1858.xml", "PH 1858.png", "x/PH 1858.png"),
        ("x/alto/a.xml", "a.png", "x/scans/a.png"),
        ("x/a.xml", "a.png", "x/scans/a.png"),
        ("x/a.xml", "deep/er/b.png", "x/deep/er/b.png"),
        ("x/a.xml", r"C:\Scans\B.TIF", "x/b.png"),
        ("x/a.xml", "file:///scans/p%201.png", "x/p 1.png"),
        ("x/a.xml", "e\u0301te\u0301.png", "x/été.png"),
        ("x/page/0001.xml", "", "x/0001.png"),
    ],
)
def test_image_is_found_from_a_file_directory_or_zip(
    run_cli, factory, layout_path, declared_path, image_path
):
    factory.write_page(layout_path, image=declared_path)
    factory.write_image(image_path)
    factory.write_file("x/mets.xml", '<mets xmlns="http://www.loc.gov/METS/"/>')
    factory.write_file("x/__MACOSX/._a.xml", "not XML")
    shutil.make_archive("x", "zip", ".", "x")
    for path in (layout_path, "x", "x.zip"):
        assert run_cli("read", path) == (0, factory.expected_output, "")


def test_image_of_another_document_is_not_used(run_cli, factory):
    factory.write_page("x/one/1.xml", image="1.png")
    factory.write_page("x/two/1.xml", image="1.png")
    factory.write_image("x/two/1.png")
    status, output, errors = run_cli("read", "x")
    assert (status, output) == (1, factory.expected_output)
    assert errors.startswith("error: x/one/1.xml: its image 1.png is not")


def test_page_in_both_formats_is_read_once(run_cli, factory):
    factory.write_page("x/page/a.xml"), factory.write_alto("x/alto/a.xml"), factory.write_image("x/a.png")
    status, output, errors = run_cli("read", "x")
    assert (status, output) == (0, factory.expected_output)
    assert "skipped x/alto/a.xml" in errors
    assert 'TAGREFS="T1"' in run_cli("read", "x", "--format", "alto")[1]


@pytest.mark.parametrize(
    ("unit", "scale", "declares_size"),
    [("pixel", 3, True), ("mm10", 2, True), ("mm10", 2.54, False), ("inch1200", 12, False)],
)
def test_coordinates_are_scaled_by_unit_and_image_size(
    run_cli, factory, tmp_path, unit, scale, declares_size
):
    factory.render_bars(1, 2, 3).save(tmp_path / "a.png", dpi=(100, 100))
    size = f'WIDTH="{300 * scale}" HEIGHT="{200 * scale}"' * declares_size
    factory.write_alto(
        "a.xml", [factory.build_alto_line(n, scale=scale) for n in (1, 2, 3)], unit=unit, size=size, version=2
    )
    assert run_cli("read", "a.xml") == (0, factory.expected_output, "")
    assert run_cli("read", "a.xml", "--format", "page", "-o", "b.xml")[0] == 0
    assert run_cli("read", "b.xml") == (0, factory.expected_output, "")


@pytest.mark.parametrize("rotation", [None, Image.Transpose.ROTATE_90], ids=["as stored", "as displayed"])
def test_exif_orientation_is_applied_only_if_the_layout_matches(run_cli, factory, tmp_path, rotation):
    exif, image = Image.Exif(), factory.render_bars(1, 2, 3)
    exif[274] = 6
    (image.transpose(rotation) if rotation else image).save(tmp_path / "a.png", exif=exif)
    assert run_cli("read", factory.write_page("a.xml")) == (0, factory.expected_output, "")


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.png", "no image", "not an image"),
        ("a.xml", "<alto><Layout>", "the XML is malformed"),
        ("a.xml", "<alto><Layout><Page/><Page/></Layout></alto>", "describes 2 pages"),
        ("a.xml", '<!DOCTYPE alto [<!ENTITY e "text">]><alto>&e;</alto>', "entities"),
        (
            "a.xml",
            '<PcGts><Page imageWidth="300" imageHeight="90">LINE</Page></PcGts>',
            "different aspect ratios",
        ),
    ],
)
def test_invalid_page_is_reported_once_and_other_pages_are_written(
    run_cli, factory, tmp_path, name, content, expected_message
):
    for stem in "ab":
        factory.write_page(f"x/{stem}.xml", image=f"{stem}.png"), factory.write_image(f"x/{stem}.png")
    factory.write_file(f"x/{name}", content.replace("LINE", factory.build_page_line(1) * 2))
    status, _, errors = run_cli("read", "x", "--format", "page", "-o", "out")
    assert (status, errors.count(expected_message)) == (1, 1) and errors.startswith("error: x/a.xml: ")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.xml"]


def test_incomplete_lines_are_recovered_or_logged(run_cli, factory, caplog):
    def build_text_equiv(content, index=""):
        return f"<TextEquiv {index}><Unicode>{content}</Unicode></TextEquiv>"

    glyphs = "".join(f"<Glyph>{build_text_equiv(character)}</Glyph>" for character in "ly")
    words = f"<Word>{build_text_equiv('on')}</Word><Word>{glyphs}</Word>"
    lines = [
        factory.build_page_line(
            1,
            build_text_equiv("second", 'index="2"') + build_text_equiv("e\u0301te\u0301\n1", 'index="1"'),
            baseline=False,
        ),
        factory.build_page_line(2, words + build_text_equiv(""), coords=""),
        factory.build_page_line(3, ""),
        factory.build_page_line(4, coords="5,5 8,5 8,40 5,40"),
        factory.build_page_line(5, coords="", baseline=False),
    ]
    factory.write_image("a.png")
    path = factory.write_page("a.xml", lines)
    assert [row.text for row in load_rows(path)] == ["été 1", "on ly"]
    for line, reason in (("l3", "no text"), ("l4", "got 3 x 35"), ("l5", "no polygon")):
        assert any(f"skipped {line} of" in message and reason in message for message in caplog.messages)
    status, output, errors = run_cli("read", path)
    assert (status, output, errors.count("skipped")) == (1, factory.expected_output + "\n\n", 2)
    assert errors.endswith("error: 2 of 5 page lines were not read\n")
    assert run_cli("read", path, "--format", "tsv")[1].endswith("\tl5\t\t0.0000\t1.0000\n")
    row = json.loads(run_cli("read", path, "--format", "jsonl")[1].splitlines()[-1])
    assert (row["line"], row["text"], row["confidence"]) == ("l5", "", 0)


def test_alto_parses_words_hyphens_and_empty_polygons(factory):
    inner_xml = '<Shape><Polygon POINTS=""/></Shape>'
    inner_xml += '<String CONTENT="un"/><SP/><String CONTENT="vil"/><HYP CONTENT="-"/>'
    factory.write_image("a.png")
    (row,) = load_rows(factory.write_alto("a.xml", [factory.build_alto_line(1, inner_xml)]))
    assert row.text == "un vil-" and row.image.read_bytes()


def test_line_height_is_derived_from_baseline_spacing(run_cli, factory):
    factory.write_image("a.png")
    assert (
        run_cli(
            "read", factory.write_page("a.xml", [factory.build_page_line(n, coords="") for n in (1, 2, 3)])
        )[1]
        == factory.expected_output
    )


def test_regions_follow_the_reading_order(run_cli, factory):
    factory.write_image("a.png")
    order = '<RegionRefIndexed index="1" regionRef="r"/><RegionRefIndexed index="0" regionRef="s"/>'
    path = factory.write_page(
        "a.xml", [factory.build_page_line(2), '</TextRegion><TextRegion id="s">', factory.build_page_line(1)]
    )
    order = f"<ReadingOrder><OrderedGroup>{order}</OrderedGroup></ReadingOrder></Page>"
    path.write_text(path.read_text().replace("</Page>", order))
    assert run_cli("read", path)[1] == "un\ndeux mots\n"


def test_ground_truth_pairs_get_splits_and_unpaired_files_are_logged(factory, tmp_path, caplog):
    for name in ("train/a.png", "train/b.bin.png", "val/c.PNG", "d.png", "unlabeled.png", "empty.png"):
        factory.write_image(f"x/{name}")
    texts = {"train/a": "un\r\n".encode("utf-16"), "train/b": "\ufeffe\u0301\nà", "val/c": "NA", "d.png": "d"}
    for name, content in (texts | {"empty": "\n", "orphan": "o"}).items():
        factory.write_file(f"x/{name}.gt.txt", content)
    expected = [("d", "train"), ("un", "train"), ("é à", "train"), ("NA", "valid")]
    for data_path in (tmp_path / "x", shutil.make_archive(tmp_path / "x", "zip", tmp_path / "x")):
        caplog.clear()
        assert [(row.text, row.split) for row in load_rows(data_path)] == expected
        for expected_warning in (
            "unlabeled.png: it has no .gt.txt",
            "empty.gt.txt: the file has no text",
            "orphan.gt.txt: no image",
        ):
            assert expected_warning in caplog.text


def test_predictions_saved_inside_an_export_are_rejected_as_ground_truth(factory, tmp_path):
    factory.write_page("x/page/a.xml"), factory.write_page("x/out/a.xml"), factory.write_image("x/a.png")
    with pytest.raises(ValueError, match="describe the same image"):
        load_rows(tmp_path / "x")


def test_zip_rows_are_picklable_load_each_page_once_and_round_trip_through_a_table(
    factory, tmp_path, monkeypatch
):
    factory.write_page("x/a.xml"), factory.write_image("x/a.png")
    rows = load_rows(shutil.make_archive(tmp_path / "x", "zip", tmp_path / "x"))
    miss_count = page_module._load_page.cache_info().misses
    crops = [pickle.loads(pickle.dumps(row)).image.read_bytes() for row in rows]
    assert page_module._load_page.cache_info().misses == miss_count + 1 and len(set(crops)) == 3

    monkeypatch.setattr(storage.report, "compute_statistics", lambda rows: {})
    storage.save_split(rows, tmp_path / "split", "list", 0)
    assert [row.image.read_bytes() for row in load_rows(tmp_path / "split")] == crops


def test_tsv_output_for_pages_loads_as_a_dataset(run_cli, factory):
    factory.write_alto("x/a.xml"), factory.write_image("x/a.png")
    assert run_cli("read", "x", "-o", "read.tsv")[0] == 0
    assert [row.text for row in load_rows("read.tsv")] == factory.expected_texts
    assert json.loads(run_cli("evaluate", "read.tsv", "--json")[1])["cer"] == 0


def test_corrupt_or_oversized_zip_is_rejected(run_cli, factory, monkeypatch):
    assert "the zip file is corrupt" in run_cli("read", factory.write_file("bad.zip", "PK"))[2]
    factory.write_image("x/a.png")
    monkeypatch.setattr(archives, "MAX_ZIP_MEMBER_BYTES", 99)
    assert "over the limit of 99 bytes" in run_cli("read", shutil.make_archive("x", "zip", "x"))[2]


def test_cli_does_not_import_lxml_jinja_or_jax():
    code = "import sys, ngi_jax.commands.group; print({'lxml', 'jinja2', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_real_exports_give_the_same_lines_in_both_formats(shared_data):
    export = shared_data / "handwriting" / "pages-timeus"
    alto, page, both = (load_rows(export / name) for name in ("alto", "page", ""))
    assert [row.text for row in alto] == [row.text for row in page] and len(both) == len(page) == 92
    assert alto[2].image.read_bytes() == page[2].image.read_bytes()
