import json
from dataclasses import replace
from pathlib import Path

import pytest
from lxml import html

from gap_jax import Cell, Table, to_html


@pytest.fixture
def data(save, table, tmp_path):
    """Two labeled tables. `FakeEngine` predicts the first correctly, and swaps two values of the second."""
    swap = {"-3.5": "007", "007": "-3.5"}
    swapped = replace(
        table, cells=tuple(cell._replace(text=swap.get(cell.text, cell.text)) for cell in table.cells)
    )
    for name, reference in {"correct": table, "<i>swapped": swapped}.items():
        save(f"data/{name}.png", "Caption", reference)
        (tmp_path / f"data/{name}.html").write_text(to_html(reference), "utf-8")


@pytest.mark.parametrize(("options", "box_count"), [([], 20), (["--no-crop"], 22)])
def test_scores_count_cells_and_boxes(gap_jax, data, options, box_count):
    status, stdout, stderr = gap_jax("evaluate", "data", "--json", *options)
    scores = json.loads(stdout)
    assert (status, stderr, scores["tables"], scores["teds_struct"]) == (0, "", 2, 1)
    assert 0.9 < scores["teds"] < 1
    assert scores["position_accuracy"] == pytest.approx(18 / 20)
    assert scores["pointer_accuracy"] == pytest.approx(1 - 2 / box_count)


def test_line_boxes_are_passed_to_the_model(gap_jax, data):
    # `FakeEngine` looks up the words "two" and "words", but not the line "two words".
    scores = json.loads(gap_jax("evaluate", "data", "--json", "--boxes", "lines")[1])
    assert scores["pointer_accuracy"] == pytest.approx(1 - 4 / 18)


def test_a_rejected_table_scores_zero_and_an_invalid_label_is_reported(gap_jax, data, save):
    huge = Table((Cell(0, 0, text="huge"),))
    save("data/huge.png", table=huge)
    Path("data/huge.html").write_text(to_html(huge))
    save("data/bad.png")
    Path("data/bad.html").write_text("no table")
    status, stdout, stderr = gap_jax("evaluate", "data", "--json")
    scores = json.loads(stdout)
    assert (status, scores["unreadable"], scores["teds_struct"]) == (1, 2, pytest.approx(2 / 3))
    assert "huge: over the limit" in stderr and "bad.html" in stderr


def test_the_report_draws_the_grid_and_marks_misplaced_boxes(gap_jax, data, table):
    status, stdout, _ = gap_jax("evaluate", "data", "--no-crop", "--report", "report.html")
    assert status == 0 and "TEDS-Struct" in stdout
    page = html.parse("report.html")
    assert not page.xpath("//script | //i")
    assert all(link.startswith("data:") for link in page.xpath("//@href | //@src"))
    worst, best = page.xpath("//section[svg]")
    assert worst.findtext("h3") == "<i>swapped"
    labels = worst.xpath(".//rect[@class='misplaced']/title/text()")
    assert [label.split(":")[0] for label in labels] == ["-3.5", "007"]
    assert [len(best.xpath(f".//rect[@class='{kind}']")) for kind in ("misplaced", "unassigned")] == [0, 1]

    words = {word["text"]: word["bbox"] for word in json.loads(Path("data/correct_words.json").read_text())}
    for cell, rectangle in zip(
        table.cells, best.xpath(".//rect[@class='cell' or @class='head']"), strict=True
    ):
        x, y, width, height = (float(rectangle.get(name)) for name in ("x", "y", "width", "height"))
        enclosed_words = [
            text
            for text, (x0, y0, x1, y1) in words.items()
            if x <= x0 and x1 <= x + width and y <= y0 and y1 <= y + height
        ]
        assert sorted(enclosed_words) == sorted(cell.text.split())


def test_the_report_never_replaces_a_label(gap_jax, data, table):
    status, _, stderr = gap_jax("evaluate", "data", "--report", "data/correct.html")
    assert status == 1 and "also an input" in stderr
    assert Path("data/correct.html").read_text("utf-8") == to_html(table)
