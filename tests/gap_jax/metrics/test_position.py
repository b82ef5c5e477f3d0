import jax
import numpy as np
import pytest

from gap_jax import Table, from_html, gap_loss
from gap_jax.metrics import (
    OFF_GRID,
    cell_errors_by_distance,
    gradient_share_by_distance,
    pointer_accuracy,
    pointer_errors_by_distance,
    position_accuracy,
)

POSITIONS = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [4, 4], [-1, -1]])


def build_table(*rows):
    return from_html("<table>" + "".join("<tr><td>" + "<td>".join(row.split(",")) for row in rows))


def test_position_accuracy_is_pooled_over_cells():
    reference = [build_table("a,b,c", "d,e,"), build_table("x,y")]
    assert position_accuracy([build_table("a,c,b", "d,e,"), Table()], reference) == 4 / 8


def test_a_slot_under_a_span_is_not_an_empty_cell():
    assert position_accuracy([from_html("<table><td colspan=2>a")], [build_table("a,")]) == 0.5


def test_error_distance_is_to_the_nearest_incorrect_cell_with_the_text():
    reference, predicted = build_table("a,a,b,c", "d,e,,f"), build_table("x,a,c,b", "d,e,a,F")
    assert cell_errors_by_distance(predicted, reference) == {1: 2, 3: 1, OFF_GRID: 1}


def test_pointer_metrics_ignore_masked_queries():
    labels, pointers = np.array([[0, 0, 0, 99], [1, 1, 2, 4]]), np.array([[0, 1, 3, 98], [0, 5, -1, 4]])
    mask = labels != 99
    assert pointer_accuracy(pointers, labels, mask) == 2 / 7
    assert pointer_errors_by_distance(pointers, labels, POSITIONS, mask) == {1: 2, 2: 1, OFF_GRID: 2}


@pytest.mark.parametrize(
    ("alpha", "floor", "weights"),
    [(1.0, 1.0, {OFF_GRID: 1, 1: 2, 2: 1, 8: 1}), (8.0, 0.5, {OFF_GRID: 1, 1: 8, 2: 2, 8: 0.5})],
)
def test_gradient_fractions_equal_normalized_weights_for_uniform_logits(alpha, floor, weights):
    labels, mask = np.array([[0, 77]]), np.array([[True, False]])
    compute_gradient = jax.jit(
        jax.grad(lambda logits: gap_loss(logits, labels, POSITIONS, None, mask, alpha, floor).sum())
    )
    fractions = gradient_share_by_distance(
        compute_gradient(np.zeros((1, 2, 6), np.float32)), labels, POSITIONS, mask
    )
    assert fractions == pytest.approx(
        {distance: weight / sum(weights.values()) for distance, weight in weights.items()}
    )


def test_empty_inputs_and_mismatched_shapes_are_rejected():
    with pytest.raises(ValueError, match="no true cells"):
        position_accuracy([], [])
    with pytest.raises(ValueError, match="no unmasked pointers"):
        pointer_accuracy([0], [0], [False])
    with pytest.raises(ValueError, match="pointers must have the shape of labels"):
        pointer_accuracy([[0], [1]], [0, 1])
