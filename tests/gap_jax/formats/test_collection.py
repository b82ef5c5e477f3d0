import json

import pytest

from gap_jax import from_html
from gap_jax.formats.collection import TablePair, read_pairs, read_tables

HTML = '<table><tr><td colspan="2"><b>é</b>&lt;i&gt;</td></tr></table>'
TAGS = ["<tr>", "<td", ' colspan="2"', ">", "</td>", "</tr>"]
CELLS = [{"tokens": ["<b>", "é", "</b>", "<", "i", ">"]}]


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, data, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            (data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)).encode(encoding)
        )
        return path

    return write_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("t.json", {"a": HTML}),
        ("t.JSON", {"a": {"html": HTML, "type": "simple"}}),
        ("t.json", [{"name": "a", "html": HTML}]),
        ("t.json", {"id": "a", "html": HTML}),
        ("t.jsonl", "\r\n" + json.dumps({"file": "a", "html": HTML, "cells": []}) + "\r\n\r\n"),
        ("t.jsonl", {"filename": "a", "html": {"structure": {"tokens": TAGS}, "cells": CELLS}}),
        ("t.jsonl", {"filename": "a", "html": TAGS, "cells": [CELLS]}),
    ],
)
def test_every_format_gives_the_same_table(write_file, name, data, encoding):
    assert read_tables(write_file(name, data, encoding)) == {"a": HTML}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.json", '{"a": "x", "a": "y"}', "t.json: the name 'a' appears twice"),
        ("t.jsonl", '{"id": 1, "html": ""}\n{"id": 1, "html": ""}', "the name '1' appears twice"),
        ("t.json", '{"a": "x"}\n{"b": "y"}', "use the extension .jsonl"),
        ("t.jsonl", '{"id": 1, "html": ""}\n{"id": 2, "ht', "t.jsonl: line 2: not valid JSON"),
        ("t.jsonl", {"html": HTML}, "line 1: a record needs its table's name"),
        ("t.json", {"a": {"table": HTML}}, 'a: expected HTML, or an "html" field'),
        ("t.json", {"a": {"html": TAGS, "cells": [[]]}}, "1 cells, but 0 are listed"),
        ("t.json", {"a": {"html": TAGS, "cells": [[{}]]}}, 'need "tokens"'),
    ],
)
def test_error_names_the_file_and_cause(write_file, name, data, message):
    with pytest.raises(ValueError, match=message):
        read_tables(write_file(name, data))


def test_non_utf8_html_is_rejected(write_file):
    with pytest.raises(ValueError, match=r"t\.html: not UTF-8"):
        read_tables(write_file("t.html", HTML, "cp1252"))


def test_names_match_without_directories_and_extensions(write_file, tmp_path):
    true_path = write_file("true.json", {"img/a.1.png": "A", "b.jpg": "B", "a.2.png": "C"})
    for name in ("a.1.HTML", "deep/b.jpg.htm", "extra.html", "._a.2.html", "a.2.png"):
        write_file(f"out/{name}", name)
    expected_pairs = [
        TablePair("img/a.1.png", "A", "a.1.HTML"),
        TablePair("b.jpg", "B", "deep/b.jpg.htm"),
        TablePair("a.2.png", "C", None),
    ]
    assert read_pairs(true_path, tmp_path / "out") == (expected_pairs, ["extra.html"])


def test_directories_disambiguate_equal_names(write_file):
    true_path, predicted_path = (
        write_file("t.json", {"x/a.png": "1", "y/a.png": "2"}),
        write_file("p.json", {"y\\a": "3"}),
    )
    assert read_pairs(true_path, predicted_path) == (
        [TablePair("x/a.png", "1", None), TablePair("y/a.png", "2", "3")],
        [],
    )


def test_ambiguous_or_unrelated_names_are_rejected(write_file):
    true_path = write_file("t.json", {"a.png": HTML})
    with pytest.raises(ValueError, match=r"p\.json: the name 'a' appears twice"):
        read_pairs(true_path, write_file("p.json", {"a.png": HTML, "a.jpg": HTML}))
    with pytest.raises(ValueError, match="no table names match"):
        read_pairs(true_path, write_file("p.json", {"b.png": HTML}))


def test_split_filters_reference_records(write_file):
    true_path = write_file(
        "t.json", [{"id": split, "split": split, "html": HTML} for split in ("train", "val")]
    )
    assert read_pairs(true_path, true_path, "val") == ([TablePair("val", HTML, HTML)], ["train"])
    with pytest.raises(ValueError, match="no tables in the split 'test'"):
        read_pairs(true_path, true_path, "test")


def test_pubtabnet_examples_have_their_documented_cells(shared_data):
    tables = read_tables(shared_data / "tables/pubtabnet/PubTabNet_Examples.jsonl")
    assert (len(tables), sum(len(from_html(html).cells) for html in tables.values())) == (20, 1380)
