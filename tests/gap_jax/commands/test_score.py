import json
from functools import partial

import pytest

from gap_jax.cli import main

TABLE = "<table><tr><td>ab</td><td>cd</td></tr></table>"


@pytest.fixture
def run_score(shell, tmp_path):
    (tmp_path / "true.html").write_text(TABLE)
    return partial(shell, main, "score")


def test_two_html_files_are_scored(run_score, tmp_path):
    (tmp_path / "other.html").write_text(TABLE.replace("cd", "cx"))
    status, stdout, stderr = run_score("true.html", "other.html")
    assert (status, stderr) == (0, "")
    assert stdout.splitlines()[1].split() == ["all", "1", "0.8333", "1.0000", "0.5000"]


def test_missing_and_empty_predictions_score_zero_and_are_reported(run_score, tmp_path):
    (tmp_path / "true.json").write_text(
        json.dumps(dict.fromkeys(["a.png", "b.png", "c.png", "d.png"], TABLE))
    )
    (tmp_path / "out.json").write_text(json.dumps({"a": TABLE, "b": "", "c": None, "e": TABLE}))
    status, stdout, stderr = run_score("true.json", "out.json", "--json", "--per-table", "rows.jsonl")
    summary = json.loads(stdout)
    assert (status, summary["teds"], summary["teds_struct"], summary["position_accuracy"]) == (
        0,
        0.25,
        0.25,
        0.25,
    )
    assert stderr.splitlines() == [
        "note: no prediction, so scored 0: d.png",
        "note: no <table> in the prediction, so scored 0: b.png, c.png",
        "note: a prediction with no true table, so not scored: e",
    ]
    rows = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert [(row["name"], row["teds"]) for row in rows] == [
        ("a.png", 1),
        ("b.png", 0),
        ("c.png", 0),
        ("d.png", 0),
    ]
    assert rows[3]["remarks"] == ["missing_prediction"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["true.html", "absent.html"], "'absent.html' does not exist"),
        (["true.html", "wide.html"], 'true.html: the prediction: a cell has colspan="99999"'),
        (["empty.html", "true.html"], "empty.html: the true table: the HTML contains no <table>"),
        (["true.html", "directory"], "directory: no tables"),
        (["true.html", "true.html", "--per-table", "true.html"], "also an input"),
    ],
)
def test_errors_are_one_line(run_score, tmp_path, arguments, message):
    (tmp_path / "wide.html").write_text("<table><td colspan=99999>")
    (tmp_path / "empty.html").touch()
    (tmp_path / "directory").mkdir()
    status, stdout, stderr = run_score(*arguments)
    assert status != 0 and stdout == ""
    assert message in stderr and stderr.count("\n") == 1


def test_means_equal_the_official_values(run_score, shared_data):
    directory = shared_data / "tables/teds_reference"
    summary = json.loads(run_score(directory / "sample_gt.json", directory / "sample_pred.json", "--json")[1])
    assert (summary["teds"], summary["teds_struct"]) == pytest.approx((0.899678, 0.936100), abs=1e-6)


def test_per_table_output_may_be_in_an_input_directory_but_never_replaces_a_table(run_score, tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/a.html").write_text(TABLE)
    for _ in range(2):
        assert run_score("tables", "tables", "--per-table", "tables/scores.jsonl")[0] == 0
    assert "also an input" in run_score("tables", "tables", "--per-table", "tables/a.html", "--overwrite")[2]
    assert (tmp_path / "tables/a.html").read_text() == TABLE
