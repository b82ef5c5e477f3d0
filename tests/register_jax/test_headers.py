import numpy as np
import pytest

from gap_jax import Cell, Table
from register_jax.grid import Grid
from register_jax.headers import correct_header, estimate_names, find_column

NAMES = ("DATES des actes", "NOMS, PRÉNOMS", "Given name", "Surname", "Name", "Relation DATES", "")


@pytest.mark.parametrize(
    ("query", "expected"), [("surname", 3), ("Name", 4), ("prenoms", 1), ("Given-Names", 2), ("Town", None)]
)
def test_a_column_is_found_despite_case_accents_and_small_errors(query, expected):
    assert find_column(query, NAMES) == expected


def test_an_ambiguous_name_lists_the_columns():
    with pytest.raises(
        ValueError, match="ambiguous; give its number: 1 'DATES des actes', 6 'Relation DATES'"
    ):
        find_column("dates", NAMES)


def test_pages_outvote_a_misread_header_and_a_row_of_data():
    headers = [("Sumame", "Town"), ("Surname", "Town"), None, ("Surname", "Toun"), ("Martin", "Laval")]
    assert estimate_names(headers) == ("Surname", "Town")


@pytest.mark.parametrize("headers", [[("Martin", "Laval", "1987")], [None, ("Martin", "Laval"), None]])
def test_a_row_of_data_gives_no_names(headers):
    assert estimate_names(headers) is None


@pytest.mark.parametrize(
    ("header_rows", "texts", "expected"),
    [
        (1, ("Martin", "Laval"), 0),
        (1, ("Sumame", "Tovn"), 1),
        (0, ("Surname", "Toun"), 1),
        (0, ("Roy", "Alma"), 0),
    ],
)
def test_a_row_is_a_header_only_if_it_resembles_the_names(header_rows, texts, expected):
    grid = Grid(Table.padded([Cell(1, 1)], header_rows), [], [], np.ones(4))
    assert correct_header(grid, texts, ("Surname", "Town")).table.header_rows == expected
