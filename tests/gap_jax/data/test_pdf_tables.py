import json
import sys
from importlib.util import find_spec

import pytest

from gap_jax.data import pdf_tables
from gap_jax.data.align import compute_agreement
from gap_jax.data.dataset import load_tables

requires_pdfium = pytest.mark.skipif(find_spec("pypdfium2") is None, reason="pypdfium2 is not installed")

PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 300]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length 73>> stream
BT /F 10 Tf 20 250 Td (Net sales) Tj 100 0 Td (42) Tj 0 -99 Td (no) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
"""
HTML = {
    "structure": {"tokens": ["<table>", "<tr>", "<td>", "</td>", "<td>", "</td>", "</tr>", "</table>"]},
    "cells": [{"tokens": list("Net sales")}, {"tokens": list("42")}],
}
RECORD = {"table_id": 7, "filename": "page.pdf", "bbox": [20, 248, 132, 259], "html": HTML}
ICDAR_XML = (
    '<document><table><region page="1"><cell start-row="0" start-col="0"><content>42</content>'
    '<bounding-box x1="120" y1="248" x2="132" y2="259"/></cell></region></table></document>'
)


def write_fintabnet(directory, record):
    (directory / "pdf").mkdir()
    (directory / "pdf/page.pdf").write_bytes(PDF)
    (directory / "pdf/corrupt.pdf").write_text("not a PDF")
    (directory / "cells.jsonl").write_text(json.dumps(record))
    return directory / "cells.jsonl"


@pytest.fixture
def run_converter(tmp_path, monkeypatch, capsys):
    """Runs the command with the output directory `tmp_path / "out"`. Returns its exit code and stderr."""

    def run_main(kind, source):
        monkeypatch.setattr(sys, "argv", ["pdf_tables", kind, str(source), str(tmp_path / "out")])
        monkeypatch.delenv("NGI_JAX_TRACEBACK", raising=False)
        with pytest.raises(SystemExit) as exit_info:
            pdf_tables.main()
        return exit_info.value.code or 0, capsys.readouterr().err

    return run_main


def assert_one_line_error(result, expected_message):
    exit_code, stderr = result
    assert exit_code == 1
    [line] = stderr.splitlines()
    assert line.startswith("error: ") and expected_message in line


@requires_pdfium
def test_converts_fintabnet(tmp_path, run_converter):
    result = run_converter("fintabnet", write_fintabnet(tmp_path, RECORD))
    assert result == (0, f"1 tables in {tmp_path / 'out'}\n")
    [table] = load_tables(tmp_path / "out")
    assert (table.name, table.boxes.texts, table.cell_of.tolist()) == ("7", ("Net", "sales", "42"), [0, 0, 1])
    assert table.boxes.bounds[:, 0][[0, 2]].tolist() == pytest.approx([8, 208], abs=1)


@requires_pdfium
def test_converts_icdar2013(shared_data, tmp_path):
    tables = list(pdf_tables.read_icdar2013(shared_data / "tables/icdar2013/odd_documents.tar"))
    assert (len(tables), sum(bool(cell.text) for pdf_table in tables for cell in pdf_table.table.cells)) == (
        83,
        6567,
    )
    for pdf_table in tables:
        if pdf_table.name in ("eu-015-1", "us-035a-2"):  # a rotated page, and a table in several regions
            pdf_tables.write_table(pdf_table, tmp_path, dpi=72)
    assert [compute_agreement(t.table, t.boxes, t.cell_of) > 0.99 for t in load_tables(tmp_path)] == [
        True,
        True,
    ]


@requires_pdfium
@pytest.mark.parametrize(
    ("record", "expected_message"),
    [
        ({}, "cells.jsonl: line 1: the FinTabNet field 'table_id' is missing"),
        ([], "line 1: a field of FinTabNet is missing or has the wrong type"),
        (RECORD | {"bbox": [1, 2]}, 'line 1: "bbox" must be four finite numbers, got [1, 2]'),
        (RECORD | {"bbox": [900, 0, 950, 10]}, "of table 7 is empty or outside the page"),
        (RECORD | {"filename": "absent.pdf"}, "absent.pdf: No such file"),
        (RECORD | {"filename": "corrupt.pdf"}, "corrupt.pdf: cannot read page 1"),
    ],
)
def test_invalid_fintabnet_input_gives_one_line_error(tmp_path, run_converter, record, expected_message):
    assert_one_line_error(run_converter("fintabnet", write_fintabnet(tmp_path, record)), expected_message)


@requires_pdfium
@pytest.mark.parametrize(
    ("xml", "expected_message"),
    [
        ("<document>", "a-str.xml: not valid XML"),
        ("<document/>", "no icdar2013 tables found"),
        (ICDAR_XML.replace("bounding-box", "other"), "a-str.xml: a field of ICDAR 2013 is missing"),
        (ICDAR_XML.replace(">42<", "><"), "a-str.xml: a table has no cell with text"),
        (ICDAR_XML.replace('page="1"', 'page="2"'), "a.pdf: cannot read page 2"),
    ],
)
def test_invalid_icdar2013_input_gives_one_line_error(tmp_path, run_converter, xml, expected_message):
    (tmp_path / "a.pdf").write_bytes(PDF)
    (tmp_path / "a-str.xml").write_text(xml)
    assert_one_line_error(run_converter("icdar2013", tmp_path), expected_message)


@requires_pdfium
def test_a_rerun_replaces_only_unedited_files(tmp_path, run_converter):
    source = write_fintabnet(tmp_path, RECORD)
    assert [run_converter("fintabnet", source)[0] for _ in range(2)] == [0, 0]
    (label_path := tmp_path / "out/7.html").write_text("corrected")
    assert_one_line_error(run_converter("fintabnet", source), "--overwrite")
    assert label_path.read_text() == "corrected"
