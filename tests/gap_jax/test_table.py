import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gap_jax import Cell, Table, from_html, from_otsl, to_html, to_otsl
from gap_jax.formats.collection import read_tables

WORDS = st.text(
    st.characters(categories=["Lu", "Nd", "P", "Sm"], max_codepoint=0x24F), min_size=1, max_size=4
)
TEXTS = st.lists(WORDS | st.sampled_from(["<script>", "</td>", "&amp;", "<!--", "表", "😀"]), max_size=3).map(
    " ".join
)
property_test = settings(max_examples=150, deadline=None, database=None, derandomize=True)


@st.composite
def generate_tables(draw):
    row_count, column_count = draw(st.integers(0, 5)), draw(st.integers(1, 5))
    header_rows = draw(st.integers(0, row_count))
    is_free, cells = np.ones((row_count, column_count + 1), bool), []
    is_free[:, -1] = False
    for row, column in product(range(row_count), range(column_count)):
        if is_free[row, column]:
            height = draw(st.integers(1, (header_rows if row < header_rows else row_count) - row))
            width = draw(st.integers(1, int(is_free[row, column:].argmin())))
            cells.append(Cell(row, column, height, width, draw(TEXTS)))
            is_free[cells[-1].slots] = False
    return Table(tuple(cells), header_rows)


@property_test
@given(generate_tables())
def test_html_and_otsl_round_trip(table):
    assert from_html(to_html(table)) == table
    assert from_otsl(to_otsl(table), [cell.text for cell in table.cells]) == table


def test_positions_account_for_spans():
    table = from_html(
        "<table><thead><tr><td rowspan=2 colspan=2>a</td><td>b</td><td rowspan=2>c</td></tr><tr><td>d"
        "</thead><tr><td>e</td><td colspan=3>f</td></tr></table>"
    )
    assert table.grid.tolist() == [[0, 0, 1, 2], [0, 0, 3, 2], [4, 5, 5, 5]]
    assert table.positions.tolist() == [[0, 0], [0, 2], [0, 3], [1, 2], [2, 0], [2, 1]]
    assert table.spans.tolist() == [[2, 2], [1, 1], [2, 1], [1, 1], [1, 1], [1, 3]]
    assert [table.is_header(cell) for cell in table.cells] == [True] * 4 + [False] * 2
    assert " ".join(to_otsl(table)) == "HEAD C L C C NL U X C U NL BODY C C L L NL"


def test_otsl_accepts_exactly_the_grids_that_rectangles_tile():
    accepted_count = 0
    for tags in product("CLUX", repeat=6):
        sequence = [*tags[:3], "NL", *tags[3:], "NL"]
        try:
            table = from_otsl(sequence)
        except ValueError:
            continue
        assert to_otsl(table) == sequence
        accepted_count += 1
    assert accepted_count == 34  # the tilings of a 2 x 3 grid


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ("C C NL C NL", "row 1 has 1 slots, not 2"),
        ("C C", "no NL"),
        ("C Q NL", "'Q' is no OTSL tag"),
        ("L C NL", "tag 0 cannot be L"),
        ("C L NL U U NL", "tag 4 cannot be U"),
        ("HEAD C NL", "tag 0 cannot be HEAD"),
        ("HEAD C NL BODY U NL", "from the header into the body"),
        ("NL", "tag 0 cannot be NL"),
    ],
)
def test_invalid_otsl_is_rejected(tags, message):
    with pytest.raises(ValueError, match=message):
        from_otsl(tags.split())


def test_otsl_needs_one_text_for_each_cell():
    with pytest.raises(ValueError, match="open 1 cells, but there are 2 texts"):
        from_otsl(["C", "L", "NL"], ["a", "b"])


@pytest.mark.parametrize(
    ("cells", "header_rows", "message"),
    [
        ([Cell(0, 0, 1, 2), Cell(0, 1)], 0, "overlaps"),
        ([Cell(0, 0), Cell(1, 1)], 0, "no cell covers row 0, column 1"),
        ([Cell(0, 0, 0, 1)], 0, "spans of 1 or more"),
        ([Cell(-1, 0)], 0, "position of 0 or more"),
        ([Cell(0, 0)], 2, "header_rows must be between 0 and 1, got 2"),
        ([Cell(0, 0, 10**9, 10**9)], 0, "the limit is 200,000 slots"),
    ],
)
def test_cells_must_tile_a_grid(cells, header_rows, message):
    with pytest.raises(ValueError, match=message):
        Table(tuple(cells), header_rows)


def test_cells_are_sorted_in_reading_order():
    assert [cell.text for cell in Table.padded([Cell(1, 1, text="b"), Cell(0, 0, text="a")]).cells] == [
        "a",
        "",
        "",
        "b",
    ]


def test_wikipedia_tables_have_their_recorded_shapes(shared_data):
    for line in (shared_data / "tables/wikitables/tables.jsonl").read_bytes().splitlines()[::4]:
        record = json.loads(line)
        table = from_html(record["html"])
        assert (table.rows, table.columns) == (record["rows"], record["cols"])
        assert from_html(to_html(table)) == table


def test_fintabnet_html_and_otsl_are_the_same_tables(shared_data):
    path = shared_data / "tables/fintabnet/annotations.jsonl"
    for line, html in zip(path.read_bytes().splitlines(), read_tables(path).values(), strict=True):
        table = from_html(html)
        assert from_otsl(json.loads(line)["otsl"], [cell.text for cell in table.cells]) == table


def test_collapsing_removes_a_header_row_in_which_no_cell_starts():
    table = Table(
        (Cell(0, 0, 2, 1, "a"), Cell(0, 1, 2, 2, "b"), Cell(2, 0), Cell(2, 1, 1, 2, "c")), header_rows=2
    )
    expected = Table(
        (Cell(0, 0, text="a"), Cell(0, 1, text="b"), Cell(1, 0), Cell(1, 1, text="c")), header_rows=1
    )
    assert table.collapse_redundant_lines() == expected


@property_test
@given(generate_tables())
def test_collapsing_keeps_the_cells_their_order_and_the_header(table):
    collapsed = table.collapse_redundant_lines()
    assert [(cell.text, collapsed.is_header(cell)) for cell in collapsed.cells] == [
        (cell.text, table.is_header(cell)) for cell in table.cells
    ]
    assert collapsed.grid.shape == tuple(len(set(starts)) for starts in collapsed.positions.T.tolist())
