import numpy as np
import pytest

from register_jax.layout.alignment import ColumnTemplates

EDGES = np.array([0, 50, 95, 240, 380, 800, 850, 930.0])


def test_pages_with_a_missed_or_spurious_edge_get_the_columns_of_the_others():
    pages = [
        np.delete(EDGES, 3) + 40,
        EDGES * 1.2 + 15,
        np.sort([*EDGES, 600]),
        EDGES - 30,
        np.delete(EDGES, 0),
        EDGES * 0.9,
        np.array([-45, -40, *EDGES]),
    ]
    indices, edges = zip(*ColumnTemplates().align_pages(pages), strict=True)
    assert set(indices) == {0}
    expected = [EDGES + 40, EDGES * 1.2 + 15, EDGES, EDGES - 30, EDGES, EDGES * 0.9, EDGES]
    assert np.array(edges) == pytest.approx(np.array(expected), abs=1)


def test_pages_that_each_have_another_spurious_edge_agree_on_the_rest():
    pages = [np.sort([*EDGES, extra]) for extra in (-70, 500, 650, 1010)]
    for index, edges in ColumnTemplates().align_pages(pages):
        assert index == 0 and edges == pytest.approx(EDGES, abs=1)


def test_another_form_gets_its_own_template_which_later_pages_reuse():
    templates, other = ColumnTemplates(), np.array([0, 300, 600, 900.0])
    assert [index for index, _ in templates.align_pages([EDGES, other, EDGES])] == [0, 1, 0]
    assert [index for index, _ in templates.align_pages([other * 1.1, EDGES + 5])] == [1, 0]


def test_columns_ruled_by_hand_keep_their_own_widths():
    pages = [np.array([0, 200, 420, 700.0]), np.array([0, 230, 400, 690.0])]
    (_, first), (index, second) = ColumnTemplates().align_pages(pages)
    assert index == 0 and first == pytest.approx(pages[0]) and second == pytest.approx(pages[1])
