import pandas
import pytest

from gap_jax import Cell, Table, from_html
from gap_jax.formats.dataframe import build_dataframe
from gap_jax.formats.numbers import parse_number, parse_numbers


def convert_columns(*columns, header="Value", decimal=None):
    """Returns each column with its numbers in place of their texts."""
    cells = [
        Cell(row, column, text=text)
        for column, texts in enumerate(columns)
        for row, text in enumerate([header, *texts])
    ]
    numbers = parse_numbers(table := Table(tuple(cells), header_rows=1), decimal).numbers
    return [
        [numbers[index].value if index in numbers else table.cells[index].text for index in indices]
        for indices in table.grid[1:].T.tolist()
    ]


@pytest.mark.parametrize(
    ("text", "decimal", "value", "number_format"),
    [
        ("1,234.5", ".", 1234.5, "#,##0.0"),
        ("1\u202f234,5", ",", 1234.5, "#,##0.0"),
        ("1’234.50", ".", 1234.5, "#,##0.00"),
        ("12,34,567", ".", 1234567, "#,##0"),
        ("(149)", ".", -149, "0;(0)"),
        ("$ 61", ".", 61, '"$ "0'),
        ("$(1,200)", ".", -1200, '"$"#,##0;"$"(#,##0)'),
        ("−3,50 €", ",", -3.5, '0.00" €"'),
        ("12%", ".", 0.12, "0%"),
        ("(0.7)%", ".", -0.007, "0.0%;(0.0%)"),
        ("+.5", ".", 0.5, "+0.0;-0.0"),
        ("1.2E-05", ".", 1.2e-5, "0.0E+00"),
    ],
)
def test_a_number_has_its_value_and_format(text, decimal, value, number_format):
    assert parse_number(text, decimal) == (value, number_format)


@pytest.mark.parametrize(
    "text",
    ["007", "=1+1", "1-2", "(5", "--5", "1,23,4", "1 23", "$5%", "1E5", "12.", "1234567890123456", "٣", ""],
)
def test_other_text_is_not_a_number(text):
    assert [parse_number(text, decimal) for decimal in ".,"] == [None, None]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,234", "2.5"], [1234, 2.5]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["6,096", "648", "–"], [6096, 648, "–"]),
        (["$ 6,096", "1,216"], [6096, 1216]),
        (["1,234", "5,678", "9"], ["1,234", "5,678", 9]),
        (["1,234", "1.5", "2,5"], ["1,234", 1.5, 2.5]),
        (["007", "120"], ["007", "120"]),
        (["1.1", "1.10", "1.2.3"], ["1.1", "1.10", "1.2.3"]),
        (["Oats", "Rye", "1984"], ["Oats", "Rye", "1984"]),
    ],
)
def test_a_column_decides_what_its_values_mean(texts, expected):
    assert convert_columns(texts) == [expected]


def test_an_ambiguous_column_follows_the_table_or_the_option():
    assert convert_columns(["1,234"], ["0,5"], ["7.5"])[0] == ["1,234"]
    assert convert_columns(["1,234"], ["0,5"]) == [[1.234], [0.5]]
    assert convert_columns(["1,234"], decimal=".") == [[1234]]
    with pytest.raises(ValueError, match="decimal must be"):
        convert_columns(["1"], decimal=";")


def test_a_header_can_mark_identifiers():
    assert convert_columns(["75001"], header="ZIP code") == [["75001"]]


def test_a_data_frame_has_header_levels_and_columns_that_sum():
    frame = build_dataframe(
        from_html(
            "<table><thead><tr><td rowspan=2>Zone<td colspan=2>2024<tr><td>Plot<td>Cost</thead>"
            "<tr><td rowspan=3>North<td>007<td rowspan=2>1,234.5<tr><td>120<tr><td>121<td>(4.5)"
            "<tr><td>South<td>122<td>–</table>"
        )
    )
    assert frame.columns.tolist() == [("Zone", ""), ("2024", "Plot"), ("2024", "Cost")]
    assert frame["Zone"].tolist() == ["North"] * 3 + ["South"]
    assert frame["2024", "Plot"].tolist() == ["007", "120", "121", "122"]
    assert pandas.api.types.is_float_dtype(frame["2024", "Cost"]) and frame["2024", "Cost"].sum() == 1230
    assert frame.attrs["number_formats"][:2] == [None, None]
    assert build_dataframe(Table()).empty
