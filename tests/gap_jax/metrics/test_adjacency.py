import pytest

from gap_jax import from_html
from gap_jax.metrics.adjacency import AdjacencyScore, score_adjacency, summarize_adjacency

# Horizontal: a-b, c-e, f-g, g-h. Vertical: a-c, c-f, a-g, b-e, e-h.
TABLE = from_html("<table><tr><td colspan=2>a<td>b<tr><td>c<td><td>e<tr><td>f<td>g<td>h</table>")


def test_relations_skip_blanks_and_count_a_span_once():
    assert score_adjacency([(1, TABLE)], [(1, TABLE)]) == (9, 9, 9)
    assert score_adjacency([(1, from_html("<table><tr><td>C.<td> e<td>x</table>"))], [(1, TABLE)]) == (
        1,
        2,
        9,
    )


def test_spurious_and_missed_tables_count():
    assert score_adjacency([(1, TABLE), (2, TABLE)], [(1, TABLE), (3, TABLE)]) == (9, 18, 18)
    assert (score_adjacency([], [(1, TABLE)]).f1, score_adjacency([], []).f1) == (0, 1)


def test_documents_have_equal_weight():
    summary = summarize_adjacency([AdjacencyScore(100, 100, 100), AdjacencyScore(1, 1, 2)])
    assert summary == pytest.approx({"precision": 1, "recall": 0.75, "f1": 6 / 7})
