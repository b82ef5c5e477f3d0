import json
import re
import shlex
from functools import partial
from pathlib import Path

import pytest
from rapidfuzz.distance import Levenshtein

from ngi_jax import LineReading, PageReading, Recognizer
from ngi_jax.bundle import PRETRAINED_PATH
from ngi_jax.cli import main
from ngi_jax.formats.predictions import FORMATS, OutputColumns
from ngi_jax.prediction import Reading

ROOT = Path(__file__).parents[3]


@pytest.fixture
def run_cli(shell, tmp_path, draw):
    (tmp_path / "scans").mkdir()
    for name, word in (("2.png", "bonjour"), ("10.PNG", "Martin")):
        draw(word).save(tmp_path / "scans" / name)
    (tmp_path / "names.txt").write_text("Martin\nDupont\nMartin\n")
    return partial(shell, main)


@pytest.fixture
def expected_texts(run_cli, tmp_path):
    """The pretrained model's predictions for the two scans."""
    predictions = Recognizer.load().read([tmp_path / "scans" / name for name in ("2.png", "10.PNG")])
    assert "" != predictions[0].text != predictions[1].text != ""
    return [prediction.text for prediction in predictions]


def test_readme_examples_print_the_documented_output(shell, monkeypatch):
    monkeypatch.chdir(ROOT)
    readme = (ROOT / "README.md").read_text("utf-8")
    examples = re.findall(r"^\$ uv run ngi-jax (.*)\n((?:[^$`\n].*\n)+)", readme, re.MULTILINE)
    assert len(examples) >= 2
    for arguments, expected_output in examples:
        status, output, errors = shell(main, *shlex.split(arguments))
        assert (status, errors, output.count("\n")) == (0, "", expected_output.count("\n"))
        # Rounding differs between CPUs and compiler options. It moves a detected line by a pixel, and
        # decides the ambiguous letters that the lexicon example resolves.
        max_distance = 8 if ".pdf" in arguments else 0 if "--lm" in arguments else 2
        assert Levenshtein.distance(output, expected_output) <= max_distance


def test_directory_is_read_in_natural_order_in_each_format(run_cli, expected_texts, tmp_path):
    assert run_cli("read", "scans") == (0, "\n".join(expected_texts) + "\n", "")
    rows = [json.loads(line) for line in run_cli("read", "scans", "--format", "jsonl")[1].splitlines()]
    assert [(row["file"], row["text"]) for row in rows] == [
        ("scans/2.png", expected_texts[0]),
        ("scans/10.PNG", expected_texts[1]),
    ]
    assert run_cli("read", "scans", "-o", "out.tsv") == (0, "", "")
    assert (tmp_path / "out.tsv").read_text().splitlines()[:2] == [
        "file\ttext\tconfidence",
        f"scans/2.png\t{expected_texts[0]}\t{rows[0]['confidence']:.4f}",
    ]


@pytest.mark.parametrize(
    ("text", "expected_cell"), [("=A1", "'=A1"), ("-3.5", "-3.5"), ("- a", "'- a"), ("-", "-")]
)
def test_tsv_escapes_spreadsheet_formulas(text, expected_cell):
    page = PageReading("a.png", (LineReading(Reading(text, 1), ()),), (1, 1), (1, 1), "crop")
    assert (
        FORMATS["tsv"].format_row("a.png", page, *page.lines, OutputColumns()).split("\t")[1] == expected_cell
    )


def test_corrupt_file_is_reported_and_other_files_are_read(run_cli, expected_texts, tmp_path):
    (tmp_path / "scans" / "3.png").write_bytes((tmp_path / "scans" / "2.png").read_bytes()[:200])
    status, output, errors = run_cli("read", "scans")
    assert (status, output) == (1, "\n\n".join(expected_texts) + "\n")
    assert errors.startswith("error: scans/3.png: the image is corrupt")


def test_word_list_and_its_arpa_file_give_the_same_predictions(run_cli):
    assert run_cli("lm", "build", "names.txt", "-o", "names.arpa.gz")[0] == 0
    word_list_result, arpa_result, default_result = (
        run_cli("read", "scans", "--format", "jsonl", *options)
        for options in (["--lm", "names.txt"], ["--lm", "names.arpa.gz"], [])
    )
    assert word_list_result == arpa_result != default_result


def test_mixture_perplexity_is_between_those_of_its_components(run_cli, tmp_path):
    (tmp_path / "towns.txt").write_text("Paris\nNantes\n")
    assert run_cli("lm", "mix", "names.txt", "towns.txt", "--weights", "1,3", "-o", "mixed.arpa")[0] == 0
    in_domain, mixed, out_of_domain = (
        json.loads(run_cli("lm", "score", model, "names.txt", "--json")[1])["perplexity"]
        for model in ("names.txt", "mixed.arpa", "towns.txt")
    )
    assert in_domain < mixed < out_of_domain


def test_evaluate_scores_an_unreadable_image_as_empty(run_cli, expected_texts, tmp_path):
    (tmp_path / "scans" / "labels.csv").write_text(
        f"file;text\n2.png;{expected_texts[0]}\nmissing.png;ici\n", "utf-8"
    )
    status, output, errors = run_cli("evaluate", "scans", "--json")
    metrics = json.loads(output)
    assert (status, metrics["cer"], metrics["unreadable"]) == (1, 3 / (len(expected_texts[0]) + 3), 1)
    assert "missing.png" in errors


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("read missing", "does not exist"),
        ("read scans --beam 0", "between 1 and"),
        ("read scans --format docx", "docx"),
        ("read scans --lm missing.txt", "missing.txt: No such file"),
        ("read scans --lm scans/2.png", "scans/2.png"),
        ("read scans --model names.txt", "not a model file"),
        ("read scans --model corrupt.safetensors", "checksum"),
        ("read scans --lm names.txt -o names.txt", "also an input"),
        ("evaluate scans", "no labels.tsv"),
        ("train scans --out run", "no labels.tsv"),
        ("lm build names.txt -o names.txt", "also an input"),
        ("lm build names.txt -o a.arpa --order 0", "order"),
    ],
)
def test_invalid_file_or_option_prints_a_one_line_error(run_cli, tmp_path, arguments, expected_message):
    (tmp_path / "corrupt.safetensors").write_bytes(PRETRAINED_PATH.read_bytes()[:-1] + b"\x7f")
    status, output, errors = run_cli(*arguments.split())
    assert status and not output
    assert re.fullmatch(rf"error: .*{expected_message}.*\n", errors)
    assert (tmp_path / "names.txt").read_text().startswith("Martin")
