import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from lxml import etree

from lm import NgramModel
from ngi_jax.pages.discovery import PageFinder
from ngi_jax.pages.page_xml import parse_layout
from register_jax.annotated_grid import parse_grids

HEADER = "Surname,Age,Column 3,file,page\n"
TOWNS_CSV = "Town,file,page\nLaval,towns.png,1\n"


def format_rows(source):
    return f'Roy,34,\'=A1,{source}\nCôté?,,"""",{source}\nMarie Anne,,<b>,{source}\n'


def test_help_does_not_import_jax():
    code = "import sys, register_jax.commands.group; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[3]).returncode == 0


def test_a_volume_has_one_header_and_a_summary(run_read):
    status, output, errors = run_read("cover.png", "volume.pdf")
    assert (status, output) == (0, HEADER + format_rows("volume.pdf,1") + format_rows("volume.pdf,2"))
    assert errors.splitlines() == [
        "sheet 1: 6 rows on 2 pages, with these columns for --lm:",
        "   1  Surname",
        "   2  Age",
        "   3  (no header)",
        "note: no table was found on 1 page: cover.png",
        "note: 2 of 16 cells are doubtful; XLSX and HTML shade them",
        "note: 3 lines in no cell; CSV omits them, and the other formats include them",
    ]


def test_another_layout_is_separate_in_csv(run_read, stream_calls):
    arguments = "census.png", "towns.png", "volume.pdf", "--pages", "1"
    expected_csv = HEADER + format_rows("census.png,1") + format_rows("volume.pdf,1")
    assert run_read(*arguments)[1] == f"{expected_csv}\n{TOWNS_CSV}"
    assert "are in a-sheet2.csv" in run_read(*arguments, "-o", "a.csv")[2]
    assert [Path(name).read_text() for name in ("a.csv", "a-sheet2.csv")] == [expected_csv, TOWNS_CSV]
    Path("a-sheet2.csv").write_text("edited")
    status, _, errors = run_read(*arguments, "-o", "a.csv")
    assert status == 1 and "a-sheet2.csv was not written by" in errors and len(stream_calls) == 2


def test_options_reach_the_recognizer(run_read, stream_calls):
    for name in ("a.txt", "b=c.txt"):
        Path(name).write_text("Roy\n")
    lms = "3=b=c.txt", "2=None", "Surname=a.txt", "surname=b=c.txt", "x=y=a.txt", "3=b=c.txt"
    options = "--beam", "2", "--adapt", "--double-pages", "split", "--model", "small"
    assert run_read("census.png", *(f"--lm={lm}" for lm in lms), *options)[0] == 0
    (call,) = stream_calls
    assert isinstance(call["lm"].pop("Surname"), NgramModel)
    assert call["lm"] == {3: "b=c.txt", 2: "none", "x=y": "a.txt"}
    assert (call["beam"], call["adapt"], call["double_pages"]) == (2, True, "split")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--lm a.txt", "must be COLUMN=FILE"),
        ("--lm 3=missing.txt", "there is no file missing.txt"),
        ("--lm 0=a.txt", "a number from 1"),
        ("--lm =a.txt", "a number from 1"),
        ("--lm 1=a.txt --lm 1=none", "cannot also have a file"),
        ("--lm 1=a.txt -o a.txt --overwrite", "is also an input"),
        ("--grid-model a.txt -o a.txt --overwrite", "is also an input"),
        ("-o a.txt", "pass --overwrite"),
        ("-o b.docx", "cannot be written as .docx"),
        ("--format xlsx -o b.csv", "cannot be written as .csv"),
    ],
)
def test_invalid_arguments_fail_before_reading(run_read, stream_calls, arguments, message):
    Path("a.txt").write_text("Roy\n")
    status, _, errors = run_read("census.png", *arguments.split())
    assert status == 1 and message in errors and not stream_calls


def test_an_unreadable_page_is_reported(run_read):
    Path("corrupt.png").write_text("text")
    status, output, errors = run_read("corrupt.png", "census.png")
    assert (status, output) == (1, HEADER + format_rows("census.png,1")) and "error: corrupt.png" in errors
    assert "a.xlsx was not written" in run_read("corrupt.png", "-o", "a.xlsx")[2]
    assert not Path("a.xlsx").exists()


def test_default_output_names(run_read):
    for arguments in (["--format", "xlsx"], ["--format", "xlsx"], ["-o", "out/"]):
        assert run_read("census.png", *arguments)[0] == 0
    assert all(Path(name).is_file() for name in ("census.xlsx", "census-2.xlsx", "out/census.csv"))


def test_json_lines_have_one_object_per_table(run_read):
    table, cover = map(json.loads, run_read("census.png", "cover.png", "--format", "jsonl")[1].splitlines())
    assert (table["page"], table["bbox"], table["rows"], table["columns"]) == (1, [20, 40, 470, 280], 4, 3)
    expected_fields = {"text": "Côté?", "confidence": 0.2, "doubtful": True, "bbox": [25, 164, 155, 188]}
    assert expected_fields.items() <= table["cells"][6].items()
    assert (cover["sheet"], cover["cells"], cover["unassigned"][0]["text"]) == (None, [], "Census")


@pytest.mark.parametrize(("source", "name"), [("volume.pdf", "volume-0002.xml"), ("export", "census.xml")])
def test_page_output_has_table_regions(run_read, write_export, parse_cells, source, name):
    write_export()
    assert run_read(source, "--format", "page", "-o", "out")[0] == 0
    cells = parse_cells(path := Path("out", name))
    assert (len(cells), cells[0, 0], cells[2, 1], cells[3, 0]) == (11, "Surname", None, "Marie\nAnne")
    root = etree.parse(path)
    assert len(set(ids := root.xpath("//@id"))) == len(ids)
    assert root.findtext("{*}Page/{*}TextRegion/{*}TextLine/{*}TextEquiv/{*}Unicode") == "Census"
    page = PageFinder().open_page(path)
    assert [line.text for line in page.lines][:4] == ["Surname", "Age", "Roy", "34"]
    (grid,) = parse_grids(page, parse_layout(root.getroot()))
    assert grid.table.header_rows == 1
    assert grid.compute_cell_indices(11).tolist() == [0, 1, 3, 4, 5, 6, 8, 9, 9, 10, -1]
    # The table scales with the image that the file declares.
    right = max(
        int(point.split(",")[0]) for point in root.find(".//{*}TableRegion/{*}Coords").get("points").split()
    )
    assert right / page.load_image_and_layout()[0].width == pytest.approx(470 / 600, abs=0.002)


def test_a_page_with_its_own_grid_is_copied(run_read):
    run_read("census.png", "-o", "a.zip")
    with zipfile.ZipFile("a.zip") as archive:
        archive.extractall("export")
    path = Path("export/census.xml")
    path.write_text(
        path.read_text().replace("Roy", "old").replace("<Metadata>", "<!-- preserved --><Metadata>")
    )
    output = run_read("export", "--format", "page")[1]
    assert "<!-- preserved -->" in output and ">old<" not in output and output.count("<TableRegion") == 1
