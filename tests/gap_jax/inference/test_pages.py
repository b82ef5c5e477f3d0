"""Whole documents, with the pretrained models."""

import json
import sys

import numpy as np
import openpyxl
import pytest

from core_jax.io.documents import iter_pages
from gap_jax import TableRecognizer, UnreadableImage
from gap_jax.cli import main
from gap_jax.formats.pdf_text import extract_words
from gap_jax.imaging.rotation import Rotation
from tests.gap_jax.pdf_builder import HEADER, create_rows, draw_prose, draw_rows, draw_text, save_pdf

FIRST, SECOND = [HEADER, *create_rows(5)], [HEADER, *create_rows(4, start=5)]
TWO_TABLES = draw_prose(80, 6) + draw_rows(180, FIRST) + draw_prose(320, 5) + draw_rows(410, SECOND)
LAST_ON_PAGE = draw_prose(80, 36) + draw_text(72, 585, "Table 1. Depots") + draw_rows(600, FIRST)


@pytest.fixture(scope="module")
def recognizer():
    return TableRecognizer.load()


@pytest.fixture
def run_command(recognizer, shell, monkeypatch):
    monkeypatch.setattr(TableRecognizer, "load", lambda *_: recognizer)
    return lambda *arguments: shell(main, *arguments)


def list_rows(pages):
    return [[table.rows for table in page.tables] for page in pages]


@pytest.mark.parametrize(("rotation", "expected_bbox"), [(0, (52, 140, 492, 248)), (90, (504, 52, 612, 492))])
def test_tables_are_found_and_prose_gives_none(recognizer, tmp_path, rotation, expected_bbox):
    path = save_pdf(tmp_path / "a.pdf", [draw_prose(80, 45), TWO_TABLES, ""], rotation, [20, 0, 612, 752])
    pages = recognizer.read_pages(path)
    assert list_rows(pages) == [[], [FIRST, SECOND], []]
    assert pages[1].tables[0].page == 2
    np.testing.assert_allclose(pages[1].tables[0].bbox, expected_bbox, atol=12)
    assert pages[1].tables[0].to_pandas()["Crates"].sum() == 1045


def test_a_skewed_page_image_reads_like_the_pdf(recognizer, tmp_path):
    for page in iter_pages(save_pdf(tmp_path / "a.pdf", [TWO_TABLES]), dpi=144):
        rotation, boxes = Rotation.create(-6, page.image.size), extract_words(page.pdf_page).boxes
        bounds = rotation.rotate_bounds(2 * boxes.bounds).tolist()
        words = [{"bbox": box, "text": text} for box, text in zip(bounds, boxes.texts, strict=True)]
        pages = recognizer.read_pages(rotation.rotate_image(page.image), words=words, layout="auto")
        assert list_rows(pages) == [[FIRST, SECOND]]
        box = pages[0].tables[1].cells[-1].boxes[0]
        np.testing.assert_allclose(box.bbox, bounds[box.number + boxes.texts.index("Depot", 180)], atol=1)


@pytest.mark.parametrize(
    ("next_page", "expected"),
    [
        (draw_rows(72, SECOND), [[FIRST + SECOND[1:]], []]),
        (draw_rows(72, SECOND[1:]), [[FIRST + SECOND[1:]], []]),
        (draw_text(72, 80, "Table 1 (continued)") + draw_rows(95, SECOND), [[FIRST + SECOND[1:]], []]),
        (draw_text(72, 80, "Table 2. Depots") + draw_rows(95, SECOND), [[FIRST], [SECOND]]),
        (draw_prose(93, 3) + draw_rows(143, SECOND), [[FIRST], [SECOND]]),
    ],
    ids=["repeated header", "no header", "continued", "new caption", "prose between"],
)
def test_only_a_continued_table_is_joined(recognizer, tmp_path, next_page, expected):
    footer = draw_text(300, 760, "7")
    pages = recognizer.read_pages(save_pdf(tmp_path / "a.pdf", [LAST_ON_PAGE + footer, next_page + footer]))
    assert list_rows(pages) == expected
    assert pages[0].tables[0].get_page(6) == (1 if expected[1] else 2)


def test_hidden_text_is_omitted_and_a_table_without_text_needs_ocr(recognizer, tmp_path, monkeypatch):
    hidden_text = "1 g " + draw_text(250, 211, "99") + "0 g "
    path = save_pdf(tmp_path / "a.pdf", [TWO_TABLES + hidden_text])
    assert list_rows(recognizer.read_pages(path)) == [[FIRST, SECOND]]
    next(iter_pages(path)).image.save(tmp_path / "scan.pdf", resolution=200)
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    with pytest.raises(UnreadableImage, match=r"scan\.pdf: page 1: .*OCR is not installed"):
        TableRecognizer.load().read_pages(tmp_path / "scan.pdf")


def test_a_report_becomes_one_workbook_that_sums(run_command, tmp_path):
    save_pdf(tmp_path / "a.pdf", [TWO_TABLES, LAST_ON_PAGE, draw_rows(72, SECOND)])
    assert run_command("read", "a.pdf", "-o", "a.xlsx")[0] == 0
    workbook = openpyxl.load_workbook("a.xlsx")
    assert [name for name in workbook.sheetnames if name != "Unassigned"] == [
        "Table 1",
        "Table 2",
        "Table 3",
        "Cells",
    ]
    assert sum(cell.value for cell in workbook["Table 3"]["B"][1:]) == 2439
    assert (workbook["Table 1"]["D2"].value, workbook["Table 1"]["D2"].number_format) == (7220.39, "#,##0.00")
    last_cell = list(workbook["Cells"].values)[-1]
    assert (last_cell[5], *last_cell[8:]) == ("8,124.39", 3, "a.pdf", 3)


def test_pages_are_selected_and_each_table_has_its_own_csv(run_command, tmp_path):
    save_pdf(tmp_path / "a.pdf", [draw_prose(80, 45), TWO_TABLES])
    records = map(json.loads, run_command("read", "a.pdf", "--format", "jsonl")[1].splitlines())
    assert [(record["page"], len(record["bbox"])) for record in records] == [(2, 4), (2, 4)]
    status, stdout, stderr = run_command("read", "a.pdf", "--pages", "1", "--format", "jsonl")
    assert (status, stdout) == (0, "") and "no table found" in stderr
    assert run_command("read", "a.pdf", "--format", "csv", "-o", "out/")[0] == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "a-page2-table1.csv",
        "a-page2-table2.csv",
    ]
    for arguments, message in [
        ("--pages 9", "page count is 2"),
        ("--pages 0", "pages must"),
        ("-o a.json", ".jsonl"),
    ]:
        status, _, stderr = run_command("read", "a.pdf", *arguments.split())
        assert status == 1 and message in stderr


def test_evaluate_scores_whole_pdfs(run_command, tmp_path):
    save_pdf(tmp_path / "a.pdf", [TWO_TABLES])
    assert "no labels" in run_command("evaluate", "a.pdf")[2]
    (tmp_path / "a.html").write_text(
        f"<table>{''.join('<tr><td>' + '<td>'.join(row) for row in FIRST)}</table>"
    )
    summary = json.loads(run_command("evaluate", ".", "--json")[1])
    assert (summary["adjacency_recall"], summary["adjacency_precision"]) == (1, pytest.approx(38 / 69))
