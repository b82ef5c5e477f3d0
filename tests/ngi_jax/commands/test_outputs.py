import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from lxml import etree
from PIL import Image

from ngi_jax.cli import main
from ngi_jax.data.dataset import load_rows
from ngi_jax.formats.tsv import encode_table
from ngi_jax.prediction import Reading

TEXTS = ["- Martin", '"Oui', "'tis", "'=A1", "=A1", 'a, "b"', "'\"x", "-3.5"]
PAGE = """<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">
<Page imageFilename="scan.png" imageWidth="200" imageHeight="60"><TextRegion id="r">
<Coords points="0,0 200,0 200,60 0,60"/><TextLine id="l"><Coords points="5,5 190,5 190,55 5,55"/>
<TextEquiv><Unicode>old</Unicode></TextEquiv></TextLine></TextRegion></Page></PcGts>"""


@pytest.fixture
def recognizer(install_fake_recognizer):
    """Predicts `texts` in order, and records the language model."""
    state = SimpleNamespace(texts=TEXTS, lm=None)

    def predict(index, image, lm, n_best):
        state.lm = lm
        return Reading(state.texts[index], 0.5)

    install_fake_recognizer(predict, alphabet="abcdefghijklmnopqrstuvwxyz ")
    return state


@pytest.fixture
def run_cli(shell, recognizer):
    for name in ("crops", "pages", "run"):
        Path(name).mkdir()
    for name in (*(f"crops/{index}.png" for index in range(len(TEXTS))), "pages/scan.png"):
        Image.new("L", (200, 60), 255).save(name)
    Path("pages/scan.xml").write_text(PAGE)
    for name in ("bad.png", "run/model.safetensors", "notes.txt"):
        Path(name).write_text("content")
    return partial(shell, main)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["lines.tsv", "sub/lines.tsv", "link/lines.csv"])
def test_a_table_loads_back_unchanged(run_cli, name):
    Path("a/b").mkdir(parents=True)
    Path("link").symlink_to("a/b")
    for _ in range(2):
        assert run_cli("read", "crops", "-o", name) == (0, "", "")
    rows = load_rows(name)
    assert [row.text for row in rows] == TEXTS
    assert all(row.image.samefile(f"crops/{index}.png") for index, row in enumerate(rows))


def test_a_table_of_page_lines_loads_back(run_cli):
    assert run_cli("read", "pages", "-o", "sub/lines.tsv")[0] == 0
    assert run_cli("evaluate", "sub/lines.tsv")[1].startswith("CER 0.00%")


def test_an_encoded_table_loads_back_unchanged(run_cli):
    Path("labels.tsv").write_bytes(encode_table(("file", "text"), [("crops/0.png", text) for text in TEXTS]))
    assert [row.text for row in load_rows("labels.tsv")] == TEXTS


@pytest.mark.parametrize("name", ["earlier.tsv", "earlier.txt", "earlier.zip", "earlier.xml", "earlier/"])
def test_a_run_that_read_nothing_replaces_nothing(run_cli, name):
    assert run_cli("read", "pages", "-o", name)[0] == 0
    Path("pages/scan.png").write_text("corrupt")
    expected_files = read_all_files()
    assert run_cli("read", "pages", "-o", name)[0] == 1
    assert read_all_files() == expected_files


@pytest.mark.parametrize(
    ("arguments", "expected_paths"),
    [
        ("crops/0.png crops/1.png bad.png", ["new/crops/0.txt", "new/crops/1.txt"]),
        ("pages", ["new/scan.xml"]),
        ("pages --format tsv", ["new/scan.tsv"]),
    ],
)
def test_a_trailing_slash_means_a_directory(run_cli, arguments, expected_paths):
    run_cli("read", *arguments.split(), "-o", "new/")
    assert sorted(path.as_posix() for path in Path("new").rglob("*.*")) == expected_paths


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("read crops --model run -o run/model.safetensors --overwrite", "also an input"),
        ("evaluate pages --report pages/scan.png --overwrite", "also an input"),
        ("read crops --lm a.txt --lm notes.txt -o notes.txt", "also an input"),
        ("read crops -o notes.txt", "--overwrite"),
        ("lm build run/model.safetensors -o notes.txt", "--overwrite"),
        ("read crops -o out.xlsx", "cannot be written as .xlsx"),
        ("read crops --format tsv -o out.jsonl", "cannot be written as .jsonl"),
        ("read pages --format alto -o out.pdf", "cannot be written as .pdf"),
        ("evaluate pages --report report.pdf", "cannot be written as .pdf"),
        ("lm build notes.txt -o names.arpa.xz", "cannot be written as .xz"),
        ("lm build notes.txt -o new/", "is a directory"),
        ("read crops -o notes.txt/", "is a file"),
        ("read crops --lm none --lm notes.txt", "cannot be combined"),
    ],
)
def test_rejected_arguments_modify_no_file(run_cli, arguments, expected_message):
    expected_files = read_all_files()
    status, _, errors = run_cli(*arguments.split())
    assert status and expected_message in errors
    assert read_all_files() == expected_files


def test_every_lm_option_is_used(run_cli, recognizer):
    Path("a.txt").write_text("martin\n"), Path("b.txt").write_text("dupont\n")
    Path("labels.tsv").write_text("file\ttext\ncrops/0.png\tmartin\ncrops/1.png\tdupont martin\n")
    options = "--lm", "a.txt", "--lm", "b.txt"
    assert run_cli("read", "crops", *options)[0] == 0
    assert min(recognizer.lm.scores(["martin", "dupont"])) > recognizer.lm.score("nitram") + 1
    metrics = json.loads(run_cli("evaluate", "labels.tsv", "--json", "--report", "report.html", *options)[1])
    assert metrics["listed"]["images"] == 2
    assert "a.txt + b.txt" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("format_name", ["alto", "page"])
def test_a_control_character_gives_well_formed_xml(run_cli, recognizer, format_name):
    recognizer.texts = ["a\x1bb"]
    assert run_cli("read", "pages", "--format", format_name, "-o", "out.xml")[0] == 0
    assert "a\ufffdb" in etree.tostring(etree.parse("out.xml"), encoding="unicode")
