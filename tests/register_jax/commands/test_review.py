"""Operates the review page of a register in Chromium, and merges its corrections."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from ngi_jax.cli import main
from ngi_jax.data.dataset import load_rows
from ngi_jax.pages.discovery import PageFinder
from tests.ngi_jax.review.test_browser import browser, download_corrections, enter_text  # noqa: F401


@pytest.fixture
def open_review(browser, run_read):  # noqa: F811
    context, failures = browser.new_context(offline=True), []
    context.on("weberror", lambda event: failures.append(event.error))
    context.on("console", lambda message: failures.append(message.text))

    def open_tab(*paths):
        assert run_read(*paths, "-o", "review.html")[0] == 0
        page = context.new_page()
        page.goto(Path("review.html").resolve().as_uri())
        return page

    yield open_tab
    context.close()
    assert failures == []


def test_cells_and_lines_select_each_other(open_review, shell, parse_cells):
    page = open_review("volume.pdf", "cover.png")
    cells, focused_editor = page.locator("#scan .cell"), page.locator("textarea:focus")
    expect(focused_editor).to_have_accessible_name("Text of volume.pdf, page 1, row 2, column 1 (Surname)")
    expect(cells.nth(6)).to_have_class("cell doubtful current")
    page.get_by_label("Hide checked").check()
    cells.nth(6).click()
    enter_text(page, "Caron")
    expect(page.locator("#scan-page")).to_have_value("volume.pdf, page 2")  # the next worst line
    for expected_text in ("Marie", "Anne"):
        cells.nth(9).click()
        expect(focused_editor).to_have_value(expected_text)
    cells.nth(7).click()
    expect(page.get_by_role("status")).to_contain_text("no line to edit")
    page.locator("#scan .unassigned").click()
    expect(focused_editor).to_have_accessible_name("Text of volume.pdf, page 2, line 11, in no cell")
    page.locator("#scan-page").select_option(index=0)
    page.locator("#scan .checked").click()
    expect(focused_editor).to_have_value("Caron")

    path = download_corrections(page)
    assert "scan" not in json.loads(path.read_text())["pages"][0]
    assert [row.text for row in load_rows(path)] == ["Caron"]
    assert shell(main, "merge", path, "-o", "out")[0] == 0
    assert [parse_cells(f"out/volume-000{number}.xml")[2, 0] for number in (1, 2)] == ["Caron", "Côté?"]
    assert len(PageFinder().open_page(Path("out/volume-0001.xml")).lines) == 11


def test_merging_adds_the_grid_to_a_layout_file_and_keeps_its_text(
    open_review, write_export, shell, parse_cells
):
    write_export()
    enter_text(page := open_review("export"), "Caron")
    path = download_corrections(page)
    assert shell(main, "merge", path, "-o", "export/merged")[0] == 0
    cells = parse_cells("export/merged/census.xml")
    assert (len(cells), cells[2, 0], cells[1, 0]) == (11, "Caron", "old")

    (page := open_review("export/merged")).locator("#scan .checked").click()
    enter_text(page, "Carron")
    assert shell(main, "merge", download_corrections(page), "-o", "out")[0] == 0
    assert parse_cells("out/census.xml") == cells | {(2, 0): "Carron"}
    assert Path("out/census.xml").read_text().count("<TableRegion") == 1

    path.write_text(path.read_text().replace('"line_indices":[', '"line_indices":[99,', 1))
    assert "refers to a line that does not exist" in shell(main, "merge", path, "-o", "other")[2]


def test_the_lines_of_a_long_volume_are_rendered_on_demand(open_review):
    page = open_review("census.png")
    head, separator, tail = Path("review.html").read_text().partition('<script type="application/json">')
    record = separator + tail.partition("</script>")[0] + "</script>"
    Path("review.html").write_text(
        head + "".join(record.replace('"key":"', f'"key":"{n}-') for n in range(200))
    )
    page.reload()
    expect(page.locator(".line")).to_have_count(2000)
    page.locator("#scan-page").select_option(index=199)
    page.locator("#scan .cell").nth(3).click()
    expect(page.locator("textarea:focus")).to_have_value("Roy")
    expect(page.locator("textarea:focus")).to_be_in_viewport()
