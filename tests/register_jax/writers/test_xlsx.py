import openpyxl
import pytest

from register_jax.numbers import ColumnNumberParser
from register_jax.writers.xlsx import save_xlsx
from tests.register_jax.writers.builders import build_page


@pytest.fixture
def save_workbook(tmp_path):
    def save(*pages):
        save_xlsx(iter(pages), path := tmp_path / "a.xlsx")
        return openpyxl.load_workbook(path)

    return save


def test_a_volume_has_one_worksheet_per_layout(save_workbook):
    workbook = save_workbook(
        build_page([["Roy", "34", "=A1"], ['"', "-", "@x"]], unassigned=["Page 1"]),
        build_page([["Laval"]], ["Town"], sheet=1, number=2),
        build_page([], number=3),
        build_page([["Côté?", "7", "+3"], ["Marie\nAnne", None, "-5"]], number=4),
    )
    assert workbook.sheetnames == ["Register", "Register 2", "Unassigned", "Cells"]
    sheet = workbook["Register"]
    assert list(sheet.values) == [
        ("Surname", "Age", "Column 3", "file", "page"),
        ("Roy", 34, "=A1", "census.png", 1),
        ('"', "-", "@x", "census.png", 1),
        ("Côté?", 7, "+3", "census.png", 4),
        ("Marie Anne", None, "-5", "census.png", 4),
    ]
    assert sheet.freeze_panes == "A2" and {cell.data_type for cell in sheet["C"]} == {"s"}
    assert [cell.coordinate for row in sheet for cell in row if cell.fill.fill_type] == ["A4"]
    assert list(workbook["Register 2"].values)[1] == ("Laval", "census.png", 2)
    assert list(workbook["Unassigned"].values)[1] == ("Page 1", 0.9, 0.01, 20, 5, 150, 29, "census.png", 1)
    record = next(row for row in workbook["Cells"].values if "Côté?" in row)
    assert record == (
        "Register",
        "A4",
        1,
        0,
        1,
        1,
        False,
        "Côté?",
        0.2,
        0.5,
        25,
        104,
        155,
        128,
        "census.png",
        4,
    )


def test_an_identifier_on_a_later_page_keeps_the_whole_column_as_text(save_workbook):
    workbook = save_workbook(build_page([["120", "120", ""]]), build_page([["007", "7", ""]]))
    assert [row[:2] for row in workbook["Register"].values][1:] == [("120", 120), ("007", 7)]


def test_cells_continue_in_another_worksheet(save_workbook, monkeypatch):
    monkeypatch.setattr("core_jax.io.workbook_writing.MAX_ROW_COUNT", 5)
    workbook = save_workbook(build_page([["a", "b", "c"], ["d", "e", "f"]]))
    assert {sheet.title: sheet.max_row for sheet in workbook} == {
        "Register": 3,
        "Cells": 5,
        "Cells 2": 5,
        "Cells 3": 2,
    }


@pytest.mark.parametrize(
    ("name", "decimal", "texts", "expected_values"),
    [
        ("Age", None, ["34", '"', "do.", "id", "", "3 mois"], [34, None, None, None, None, None]),
        ("Name", None, ["Roy", "Dion", "4"], [None] * 3),
        ("House ID", None, ["1", "2"], [None] * 2),
        ("", None, ["1", "2", "3", "4", "(3)", "-3", "+1850", "12 345"], [1, 2, 3, 4, *[None] * 4]),
        ("Born", ".", ["3.10", "25.12", "1850.3", "45.12", "1850"], [None, None, None, None, 1850]),
        ("Born", None, ["3/4/1850", "3.4.50", "3-4"], [None] * 3),
        ("Rent", None, ["12.50", "3.10", "40.25", "1,200"], [12.5, 3.1, 40.25, 1200]),
        ("Rent", None, ["1,200", "5"], [None, 5]),
        ("Rent", ",", ["1,200", "5"], [1.2, 5]),
    ],
)
def test_only_unambiguous_numbers_are_converted(name, decimal, texts, expected_values):
    parser = ColumnNumberParser(name, decimal)
    for text in texts:
        parser.add_text(text)
    assert [number and number.value for number in map(parser.parse_text, texts)] == expected_values
