import csv
import io
import json
import sys
from pathlib import Path

import openpyxl
import pytest
from lxml import html
from markdown_it import MarkdownIt

from gap_jax import from_html, prediction

CAPTION = "Table <b>1</b>"
ROWS = [
    ["name", "two words", ""],
    ["", "a|b", "<script>"],
    ["=SUM(A1)", "-3.5", "007"],
    ['*é*,"x"', "", "-x&amp;"],
]


def list_workbooks():
    return sorted(path.as_posix() for path in Path().rglob("*.xlsx"))


def test_html_contains_the_table_and_unassigned_text(gap_jax, save, table):
    words = save("a.png", CAPTION)
    status, stdout, stderr = gap_jax("read", "a.png")
    assert (status, stderr) == (0, "")
    assert from_html(stdout) == table
    page = html.fromstring(stdout)
    assert not page.xpath("//script | //b")
    assert page.xpath("//p[@class='unassigned']/text()")[1:] == [CAPTION]
    (spanning_cell,) = page.xpath("//td[@data-row=0 and @data-column=1 and @data-confidence=0.9688]")
    assert [words[int(index)]["text"] for index in spanning_cell.get("data-boxes").split()] == [
        "two",
        "words",
    ]


def test_json_lines_account_for_every_box(gap_jax, save, table):
    words = save("a.png", CAPTION)
    record = json.loads(gap_jax("read", "a.png", "--format", "jsonl")[1])
    assert (record["file"], from_html(record["html"])) == ("a.png", table)
    spanning_cell = record["cells"][1] | {"boxes": [box["text"] for box in record["cells"][1]["boxes"]]}
    assert spanning_cell == {
        **{"row": 0, "column": 1, "row_span": 1, "column_span": 2, "header": True},
        **{"text": "two words", "confidence": 0.9688, "boxes": ["two", "words"]},
    }
    assert [box["text"] for box in record["unassigned"]] == CAPTION.split()
    boxes = [box for cell in record["cells"] for box in cell["boxes"]] + record["unassigned"]
    assert sorted(boxes, key=lambda box: box["number"]) == [
        word | {"number": index, "confidence": 0.75} for index, word in enumerate(words)
    ]


def test_json_output_serves_as_a_words_file(gap_jax, save):
    save("a.png", CAPTION)
    gap_jax("read", "a.png", "-o", "again.json")
    expected = gap_jax("read", "a.png", "--format", "markdown")
    assert gap_jax("read", "a.png", "--format", "markdown", "--words", "again.json") == expected


def test_csv_escapes_formulas_and_reports_omitted_text(gap_jax, save):
    save("a.png", CAPTION)
    _, stdout, stderr = gap_jax("read", "a.png", "--format", "csv")
    escaped = {"=SUM(A1)", "-x&amp;"}
    assert list(csv.reader(io.StringIO(stdout))) == [
        ["'" * (text in escaped) + text for text in row] for row in ROWS
    ]
    assert CAPTION in stderr


def test_markdown_renders_texts_verbatim(gap_jax, save):
    save("a.png", CAPTION)
    assert gap_jax("read", "a.png", "-o", "a.md")[0] == 0
    page = html.fromstring(MarkdownIt("commonmark").enable("table").render(Path("a.md").read_text("utf-8")))
    assert [[cell.text or "" for cell in row] for row in page.iter("tr")] == ROWS
    assert page.findtext("p").endswith(CAPTION)


def test_xlsx_merges_cells_and_keeps_text_as_text(gap_jax, save):
    save("a.png", f"{CAPTION} \a")
    status, stdout, stderr = gap_jax("read", "a.png", "--format", "xlsx")
    assert (status, stdout) == (0, "")
    assert "wrote a.xlsx" in stderr and "Unassigned" in stderr
    workbook = openpyxl.load_workbook("a.xlsx")
    sheet = workbook.active
    assert [[str(value or "") for value in row] for row in sheet.values] == ROWS
    assert not [cell for page in workbook for row in page for cell in row if cell.data_type == "f"]
    assert set(map(str, sheet.merged_cells.ranges)) == {"A1:A2", "B1:C1"}
    assert [sheet[name].font.bold for name in ("B2", "B3")] == [True, False]
    assert [row[0] for row in workbook["Unassigned"].values][1:] == [*CAPTION.split(), "\ufffd"]
    assert list(workbook["Cells"].values)[2][:7] == (0, 1, 1, 2, True, "two words", 0.9688)


def test_one_workbook_has_a_sheet_per_table_and_numbers(gap_jax, save):
    save("a.png"), save("b.png")
    assert gap_jax("read", "a.png", "b.png", "-o", "t.xlsx") == (0, "", "")
    workbook = openpyxl.load_workbook("t.xlsx")
    assert workbook.sheetnames == ["Table 1", "Table 2", "Cells"]
    assert [cell.value for cell in workbook["Table 2"][3]] == ["=SUM(A1)", -3.5, "007"]
    assert [row[8:10] for row in workbook["Cells"].values if row[5] == "-3.5"] == [(1, "a.png"), (2, "b.png")]


def test_doubtful_cells_are_shaded_and_counted(gap_jax, save, monkeypatch):
    save("a.png")
    for threshold, count in ((0.8, 0), (0.999, 10)):
        monkeypatch.setattr(prediction, "DOUBT_THRESHOLD", threshold)
        _, stdout, stderr = gap_jax("read", "a.png")
        assert len(html.fromstring(stdout).xpath("//td[@class='doubtful']")) == count
        assert ("10 of 10 cells are doubtful" in stderr) == bool(count)
        gap_jax("read", "a.png", "-o", "a.xlsx")
        assert openpyxl.load_workbook("a.xlsx").active["A1"].fill.fill_type == ("solid" if count else None)


def test_output_names_never_collide(gap_jax, save):
    for name in ("in/x/a.png", "in/x/a.jpg", "in/x/a-2.png", "in/y/a.png"):
        save(name)
    for _ in range(2):
        assert gap_jax("read", "in", "--format", "xlsx", "-o", "out")[0] == 0
    assert list_workbooks() == ["out/x/a-2.xlsx", "out/x/a-3.xlsx", "out/x/a.xlsx", "out/y/a.xlsx"]


def test_default_output_names_never_overwrite_a_workbook(gap_jax, save):
    save("a.png")
    Path("A.xlsx").write_text("mine")
    gap_jax("read", "a.png", "--format", "xlsx")
    assert (list_workbooks(), Path("A.xlsx").read_text()) == (["A.xlsx", "a-2.xlsx"], "mine")


@pytest.mark.parametrize(
    ("arguments", "expected_paths"),
    [
        ("a.png -o t.xlsx", ["t.xlsx"]),
        ("a.png b.png --format csv -o t", ["t/a.csv", "t/b.csv"]),
        ("a.png b.png -o t/", ["t/a.html", "t/b.html"]),
        ("a.png b.png -o t.jsonl", ["t.jsonl"]),
    ],
)
def test_out_is_a_file_or_a_directory(gap_jax, save, arguments, expected_paths):
    save("a.png"), save("b.png")
    assert gap_jax("read", *arguments.split()) == (0, "", "")
    assert sorted(str(path) for path in (*Path().glob("t.*"), *Path().glob("t/*"))) == expected_paths


def test_invalid_files_are_reported_and_the_rest_are_read(gap_jax, save):
    for index in range(1, 7):
        save(f"in/{index}.png", "huge" if index == 4 else "")
    Path("in/1.png").write_text("no image")
    Path("in/3_words.json").write_text("[{")
    Path("in/6.png").write_text("")
    status, stdout, stderr = gap_jax("read", "in", "--format", "jsonl")
    assert status == 1
    assert [json.loads(line)["file"] for line in stdout.splitlines()] == ["in/2.png", "in/5.png"]
    assert [line.split(": ")[1:3] for line in stderr.splitlines()] == [
        ["in/1.png", "not an image in a known format"],
        ["in/3.png", "in/3_words.json"],
        ["in/4.png", "over the limit"],
        ["in/6.png", "not an image in a known format"],
    ]


@pytest.mark.parametrize("output_format", ["html", "csv", "xlsx", "markdown", "jsonl"])
def test_the_words_option_takes_precedence_and_may_be_empty(gap_jax, save, output_format):
    save("a.png")
    Path("none.json").write_text("[]")
    status, _, stderr = gap_jax("read", "a.png", "--words", "none.json", "--format", output_format)
    assert status == 0 and "the table is empty" in stderr


def test_missing_words_and_ocr_give_an_install_hint(gap_jax, save, monkeypatch):
    save("a.png")
    Path("a_words.json").unlink()
    Path("old.html").write_text("earlier")
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    status, _, stderr = gap_jax("read", "a.png", "-o", "old.html", "--overwrite")
    assert status == 1 and "pip install '.[ocr]'" in stderr
    assert Path("old.html").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png b.png --words a_words.json", "one image's boxes"),
        ("a.png -o a_words.json", "also an input"),
        ("a.png -o a.png", "also an input"),
        ("a.png --format xlsx -o a.png", "is a file"),
        ("a.png -o a.png --overwrite", "also an input"),
        ("a.png -o t.pdf", "cannot be written as .pdf"),
        ("a.png --format csv -o t.html", "cannot be written as .html"),
        ("a.png b.png -o t.json", "cannot be written as .json"),
    ],
)
def test_rejected_arguments_modify_no_files(gap_jax, save, arguments, message):
    save("a.png"), save("b.png")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, stderr = gap_jax("read", *arguments.split())
    assert status == 1 and message in stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_edited_label_is_replaced_only_with_overwrite(gap_jax, save):
    save("labels/a.png"), save("labels/b.png")
    for _ in range(2):
        assert gap_jax("read", "labels", "-o", "labels")[0] == 0
    Path("labels/b.html").write_text("<table><tr><td>corrected</table>")
    status, _, stderr = gap_jax("read", "labels", "-o", "labels")
    assert status == 1 and "b.html" in stderr and "--overwrite" in stderr
    assert "corrected" in Path("labels/b.html").read_text()
    assert gap_jax("read", "labels", "-o", "labels", "--overwrite")[0] == 0
    assert "corrected" not in Path("labels/b.html").read_text()


def test_the_tsv_suffix_selects_tsv(gap_jax, save):
    save("a.png")
    assert gap_jax("read", "a.png", "-o", "t.tsv")[0] == 0
    assert Path("t.tsv").read_text("utf-8").splitlines()[:2] == ["\t".join(row) for row in ROWS[:2]]


@pytest.mark.parametrize("character", ["\0", "\x1b", "\uffff"])
def test_output_with_a_control_character_loads_as_a_label(gap_jax, save, character):
    words = save("data/a.png")
    for word in words:
        word["text"] = word["text"].replace("007", f"0{character}7")
    Path("data/a_words.json").write_text(json.dumps(words))
    assert gap_jax("read", "data", "-o", "data")[0] == 0
    assert character not in Path("data/a.html").read_text("utf-8")
    assert gap_jax("evaluate", "data", "--report", "report.html")[0] == 0
    assert character not in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["out.html", "out.csv", "out.jsonl", "out.xlsx"])
def test_a_full_disk_preserves_the_previous_output(name, gap_jax, save, full_disk):
    save("in/a.png")
    assert gap_jax("read", "in/a.png", "-o", name)[0] == 0
    previous_content = Path(name).read_bytes()
    with full_disk():
        status, _, stderr = gap_jax("read", "in/a.png", "-o", name)
    assert (status, stderr) == (1, f"error: {name}: File too large\n")
    assert Path(name).read_bytes() == previous_content and {path.name for path in Path().iterdir()} == {
        "in",
        name,
    }
