"""Manifests, n-best output, evaluation metrics and the HTML report."""

import base64
import io
import json
import random

import pytest
from lxml import html
from PIL import Image

from ngi_jax.evaluation.error_analysis import compute_review_curve, count_confusions
from ngi_jax.metrics import error_rates
from ngi_jax.prediction import Reading


@pytest.fixture
def form_files(factory):
    for bar_count in (1, 2, 3, 4):
        factory.write_image(f"form/{bar_count}.png", bar_count)
    factory.write_file("form/lists/prénoms.txt", "MARTIN\nMartin\ndeux\nmots\n")
    factory.write_file("towns.txt", "Paris\n")


@pytest.mark.parametrize(
    "manifest",
    [
        "file,lm\n4.png,lists/prénoms.txt\n4.png,none\n4.png,\n",
        "Fields;;\r\nLM;File;\r\nlists\\pre\u0301noms.txt;4.png;\r\n;;\r\nNone;4.png;\r\n;4.png;\r\n".encode(
            "utf-16"
        ),
    ],
)
def test_manifest_selects_a_word_list_per_row(run_cli, factory, form_files, manifest):
    factory.write_file("form/fields.csv", manifest)
    assert run_cli("read", "form/fields.csv") == (0, "Martin\nMarlin\nMarlin\n", "")
    assert (
        run_cli("read", "form/fields.csv", "--lm", "form/lists/prénoms.txt")[1] == "Martin\nMarlin\nMartin\n"
    )
    for output_path in ("form/fields.csv", "form/lists/prénoms.txt"):
        assert "also an input" in run_cli("read", "form/fields.csv", "-o", output_path)[2]


def test_manifest_accepts_pages_and_lm_column_is_optional(run_cli, factory):
    (
        factory.write_page("a.xml", [factory.build_page_line(1)]),
        factory.write_image("a.png", 4),
        factory.write_file("names.txt", "Martin"),
    )
    assert run_cli("read", factory.write_file("a.tsv", "file\tlm\na.xml\tnames.txt\n")) == (0, "Martin\n", "")
    assert run_cli("read", factory.write_file("a.csv", "file,name\na.xml,x\n")) == (0, "Marlin\n", "")
    assert "no header line names the column `file`" in run_cli("read", "names.txt")[2]


def test_n_best_output_has_confidences_and_alternatives(run_cli, form_files):
    assert json.loads(run_cli("read", "form/2.png", "--n-best", 2)[1]) == {
        "error_rate": 0.0315,
        "file": "form/2.png",
        "text": "deux mots",
        "confidence": 0.75,
        "words": [{"text": "deux", "confidence": 0.75}, {"text": "mots", "confidence": 0.75}],
        "characters": [0.75] * 9,
        "alternatives": [
            {"text": "deux mots", "confidence": 0.75},
            {"text": "deux motss", "confidence": 0.125},
        ],
    }
    assert run_cli("read", "form/1.png", "--n-best", 3, "--format", "tsv")[1].splitlines() == [
        "file\ttext\tconfidence\ttext_2\tconfidence_2\ttext_3\tconfidence_3",
        "form/1.png\tun\t0.7500\tuns\t0.1250\t\t",
    ]
    assert "does not support --n-best 2" in run_cli("read", "form", "--n-best", 2, "--format", "text")[2]


def test_in_lexicon_and_out_of_vocabulary_labels_are_scored_separately(run_cli, factory, form_files):
    rows = [
        "4.png,Martin,lists/prénoms.txt",
        "2.png,Deux mots,lists/prénoms.txt",
        "4.png,Martin,",
        "1.png,un,none",
    ]
    factory.write_file("form/labels.csv", "\n".join(["file,text,lm", *rows]))
    metrics = json.loads(run_cli("evaluate", "form", "--lm", "towns.txt", "--json")[1])
    assert metrics["cer"] == 2 / 23
    assert metrics["listed"] == {"cer": 1 / 15, "wer": 1 / 3, "images": 2}
    assert metrics["unlisted"] == {"cer": 1 / 6, "wer": 1, "images": 1}
    assert metrics["calibration"]["text"] == 0.25
    assert 0 < metrics["calibration"]["error_rate"] < 0.1
    assert "(listed: 2 images)" in run_cli("evaluate", "form")[1]


def test_out_of_alphabet_character_counts_as_an_error_and_is_reported(run_cli, factory, form_files):
    factory.write_file("form/labels.csv", "file,text\n1.png,ün\n")
    status, output, errors = run_cli("evaluate", "form", "--json")
    assert (status, json.loads(output)["cer"], json.loads(output)["unwritable"]) == (0, 0.5, {"ü": 1})
    assert "not in the model's alphabet" in errors and "ü (1)" in errors


def test_report_is_self_contained_and_escapes_labels(run_cli, factory, form_files, tmp_path):
    factory.write_file(
        "form/labels.tsv", "file\ttext\n4.png\tMartin\n3.png\t<script>x</script>\nmissing.png\tici\n"
    )
    status, output, errors = run_cli(
        "evaluate", "form", "--lm", "form/lists/prénoms.txt", "--report", "r.html", "--json"
    )
    assert (status, errors.count("missing.png")) == (1, 1)
    report = html.fromstring((tmp_path / "r.html").read_bytes())
    assert not report.xpath("//script") and all(
        link.startswith("data:") for link in report.xpath("//@src | //@href")
    )
    assert report.xpath("string(//div[@class='figures']//b)") == f"{json.loads(output)['cer']:.1%}"
    assert report.xpath("(//table)[1]//td[1]/text()") == ["No n-gram", "Default n-gram", "prénoms.txt"]
    texts = [[cell.text_content() for cell in card.find_class("text")] for card in report.iter("figure")]
    assert texts == [
        ["<script>x</script>", *factory.expected_texts[2:] * 2],
        ["ici", "", ""],
        ["Martin", "Marlin", "Martin"],
    ]
    assert Image.open(io.BytesIO(base64.b64decode(report.xpath("//img/@src")[0].split(",")[1]))).height == 128
    assert "also an input" in run_cli("evaluate", "form", "--report", "form/labels.tsv")[2]


def test_report_renders_without_errors_or_ngram(run_cli, factory, form_files, tmp_path):
    factory.write_file("form/1.gt.txt", "un")
    assert run_cli("evaluate", "form", "--lm", "none", "--report", "r.html")[0] == 0
    assert "All predictions are correct" in (tmp_path / "r.html").read_text("utf-8")


def test_count_confusions_counts_single_character_edits():
    assert count_confusions(["Marlin", "Marlins", "atin"], ["Martin"] * 3) == {
        ("l", "t"): 2,
        ("s", ""): 1,
        ("", "M"): 1,
        ("", "r"): 1,
    }


def test_review_curve_matches_explicit_correction():
    rng = random.Random(0)
    predictions = [
        Reading(rng.choice(["abc", "abd", "x"]), 0, error_rate=rng.randrange(1, 11) / 10) for _ in range(50)
    ]
    fractions = [0, 0.1, 0.33, 0.9, 1]
    for fraction, point in zip(
        fractions, compute_review_curve(predictions, ["abc"] * 50, fractions), strict=True
    ):
        unreviewed = [
            prediction.text for prediction in predictions if prediction.error_rate <= point.threshold
        ]
        corrected = unreviewed + ["abc"] * (50 - len(unreviewed))
        assert point.reviewed_fraction == pytest.approx(1 - len(unreviewed) / 50)
        assert fraction - 0.2 < point.reviewed_fraction <= fraction
        assert point.cer == pytest.approx(error_rates(corrected, ["abc"] * 50)["cer"])
        assert point.accuracy == pytest.approx(unreviewed.count("abc") / len(unreviewed) if unreviewed else 1)
