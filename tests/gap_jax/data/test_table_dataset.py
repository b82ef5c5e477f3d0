import json
import pickle
import tarfile

import pytest
from PIL import Image

from gap_jax.data.dataset import load_evaluation_tables, load_tables, split_train_validation
from gap_jax.table import Cell, Table

HTML = "<table><tr><th colspan=2>Ports<tr><td>Sept Îles<td>7</table>"
TABLE = Table((Cell(0, 0, 1, 2, "Ports"), Cell(1, 0, text="Sept Îles"), Cell(1, 1, text="7")), 1)
WORDS = [
    {"bbox": [30, 20, 60, 30], "text": "Ports"},
    {"bbox": [10, 40, 25, 50], "text": "Sept"},
    {"bbox": [28, 40, 45, 50], "text": "Îles"},
    {"bbox": [70, 40, 75, 50], "text": "7"},
    {"bbox": [10, 2, 50, 12], "text": "Caption"},
]
OBJECTS = [
    ("table", 10, 20, 80, 50),
    ("table row", 10, 35, 80, 50),
    ("table row", 10, 20, 80, 35),
    ("table column", 10, 20, 55, 50),
    ("table column", 55, 20, 80, 50),
    ("table column header", 10, 20, 80, 35),
    ("table spanning cell", 10, 20, 80, 35),
]
COORDINATES = "".join(f"<{tag}>{{}}</{tag}>" for tag in ("xmin", "ymin", "xmax", "ymax"))
VOC = f"<object><name>{{}}</name><bndbox>{COORDINATES}</bndbox></object>"
XML = f"<annotation>{''.join(VOC.format(*fields) for fields in OBJECTS)}</annotation>"


def write_files(directory, *names):
    for name in names:
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text := {".html": HTML, ".xml": XML, ".json": json.dumps(WORDS)}.get(path.suffix.lower()):
            path.write_text(text, "utf-8")
        else:
            Image.new("L", (90, 60), 255).save(path)


def write_html_examples(directory, *stems):
    write_files(directory, *(stem + suffix for stem in stems for suffix in (".png", ".html", "_words.json")))


def create_record(name, split):
    """Returns a record with a short first row and an empty last cell that has a box, as in SynthTabNet."""
    tags = ["<tr>", "<td>", "</td>", "</tr>", "<tr>", "<td>", "</td>", "<td>", "</td>", "</tr>"]
    cells = [
        {"tokens": ["<b>", "a", "<", "</b>"], "bbox": [-1, 2, 20, 12, 2]},
        {"tokens": ["b"], "bbox": [0, 20, 9, 30, 2]},
        {"tokens": [], "bbox": [40, 20, 80, 30, 1]},
    ]
    return {"filename": name, "split": split, "html": {"structure": {"tokens": tags}, "cells": cells}}


def write_json_lines(path, *records):
    path.write_text("\r\n\r\n".join(map(json.dumps, records)), "utf-8-sig")


@pytest.mark.parametrize("use_tar", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ("val/a.png", "val/a.html", "val/a_words.json", "val/._a.html", "other.xml"),
        ("Validation/A.PNG", "Validation/a.HTML", "Validation/a_Words.json"),
        ("scans/a.png", "valid-01/a.html", "ocr/a_words.json"),
        ("val/a.webp", "val/a.xml", "val/a_words.json"),
        ("images/a.jpg", "val/a.xml", "words/a_words.json"),
    ],
)
def test_loads_per_table_files(tmp_path, names, use_tar):
    write_files(path := tmp_path / "data", *names)
    if use_tar:
        with tarfile.open(path := tmp_path / "data.tar", "w") as tar:
            tar.add(tmp_path / "data", ".")
    [table] = pickle.loads(pickle.dumps(load_tables(path, "val")))
    assert (table.name, table.split, table.table) == ("a", "valid", TABLE)
    assert table.cell_of.tolist() == [0, 1, 1, 2, -1]
    assert len(table.cropped().boxes) == 4


def test_tables_with_the_same_stem_use_their_nearest_files(tmp_path):
    write_html_examples(tmp_path, "train/1")
    write_files(tmp_path, "test/1.html", "test/1.png", "valid/1.html")
    tables = load_tables(tmp_path)
    assert [(table.name, len(table.boxes)) for table in tables] == [("test/1", 0), ("train/1", 5)]
    assert "no image" in tables.skipped[0]


def test_unusable_tables_are_skipped_with_the_reason(tmp_path):
    write_html_examples(tmp_path, *"abcdef")
    (tmp_path / "b.html").write_text("<p>nothing")
    (tmp_path / "c.png").write_text("nothing")
    (tmp_path / "d.html").write_text("<table><tr><td>Another<td>thing")
    write_files(tmp_path, "e.jpg")
    (tmp_path / "f_words.json").write_text("[")
    tables = load_tables(tmp_path)
    assert [table.name for table in tables] == ["a"]
    reasons = ["no <table>", "not an image", "is needed", "could be", "not valid JSON"]
    for name, reason, message in zip("bcdef", reasons, tables.skipped, strict=True):
        assert f"{name}.html" in message and reason in message
    (tmp_path / "a.png").unlink()
    with pytest.raises(ValueError, match="none of the 6 tables"):
        load_tables(tmp_path)


def test_selects_and_holds_out_splits(tmp_path):
    write_html_examples(tmp_path, *(f"t{index}" for index in range(12)))
    assert len(load_evaluation_tables(tmp_path)) == 12
    write_html_examples(tmp_path, "test/x")
    training, validation = split_train_validation(load_tables(tmp_path))
    assert (len(training), len(validation)) == (10, 2)
    assert {table.name for table in (*training, *validation)} == {f"t{index}" for index in range(12)}
    assert [table.name for table in load_evaluation_tables(tmp_path)] == ["x"]
    with pytest.raises(ValueError, match="its splits are: test, all"):
        load_tables(tmp_path, "valid")
    with pytest.raises(ValueError, match="no tables to train on"):
        split_train_validation(load_tables(tmp_path, "test"))


@pytest.mark.parametrize(("subdirectory", "image_directory"), [(".", "."), ("sparse", "sparse/images")])
def test_loads_pubtabnet_and_synthtabnet_layouts(tmp_path, subdirectory, image_directory):
    write_files(tmp_path / image_directory, "train/1.png", "val/1.png")
    write_json_lines(
        tmp_path / subdirectory / "data.jsonl", create_record("1.png", "train"), create_record("1.png", "val")
    )
    [table] = pickle.loads(pickle.dumps(load_tables(tmp_path, "valid")))
    assert table.image.parent.name == "val"
    assert [cell.text for cell in table.table.cells] == ["a<", "", "b", ""]
    assert table.cell_of.tolist() == [0, 2]
    assert table.boxes.bounds.tolist() == [[0, 2, 20, 12], [0, 20, 9, 30]]


def test_json_lines_are_parsed_lazily(tmp_path):
    write_files(tmp_path, "1.png")
    path = tmp_path / "data.jsonl"
    write_json_lines(
        path, create_record("1.png", "train"), {"split": "train"}, create_record("2.png", "train")
    )
    tables = load_tables(path)
    assert (len(tables), len(tables[1:]), tables[-3].name) == (3, 2, "1.png")
    with pytest.raises(ValueError, match="the line at byte"):
        tables[1]
    with pytest.raises(ValueError, match=r"2\.png: No such file"):
        tables[2]


def test_loads_html_without_boxes(tmp_path):
    write_files(tmp_path, "elsewhere/a.png")
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/true.json").write_text(json.dumps({"a.png": {"html": HTML}}))
    [table] = load_tables(tmp_path / "labels/true.json", images=tmp_path / "elsewhere")
    assert (table.table, len(table.boxes), table.region) == (TABLE, 0, (0, 0, 90, 60))


def test_invalid_dataset_paths_are_rejected(tmp_path):
    with pytest.raises(FileNotFoundError, match="no such dataset"):
        load_tables(tmp_path / "absent")
    write_files(tmp_path, "a.png")
    with pytest.raises(ValueError, match=r"put NAME\.html beside"):
        load_tables(tmp_path)
    with pytest.raises(ValueError, match="expected a directory"):
        load_tables(tmp_path / "a.png")
    write_json_lines(tmp_path / "fin.jsonl", create_record("page.pdf", "test"))
    with pytest.raises(ValueError, match="pdf_tables"):
        load_tables(tmp_path)[0]


def test_xml_entities_are_not_expanded(tmp_path):
    write_files(tmp_path, "a.png", "a_words.json")
    entity = '<!DOCTYPE annotation [<!ENTITY name "table">]>'
    (tmp_path / "a.xml").write_text(entity + XML.replace(">table<", ">&name;<"))
    with pytest.raises(ValueError, match="needs a `table`"):
        load_tables(tmp_path)[0]


@pytest.mark.parametrize(
    ("path", "table_count", "cell_count", "spanning_table_count"),
    [("pubtables1m/val.tar", 150, 11_593, 87), ("pubtabnet", 20, 1380, 10), ("fintabnet", 20, 1079, 11)],
)
def test_counts_match_published_datasets(shared_data, path, table_count, cell_count, spanning_table_count):
    tables = [labeled.table for labeled in load_tables(shared_data / "tables" / path)]
    assert len(tables) == table_count
    assert sum(len(table.cells) for table in tables) == cell_count
    assert sum(table.spans.max() > 1 for table in tables) == spanning_table_count
