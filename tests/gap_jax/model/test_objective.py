import jax
import numpy as np
import pytest

from gap_jax.model.objective import PointerLoss, PointerOutputs


@pytest.mark.parametrize(
    ("loss", "negative_weight_sums"),
    [(PointerLoss(1, 1), [2, 2, 2]), (PointerLoss(), [5, 5, 3]), (PointerLoss(per_tag=True), [1, 1, 2])],
)
def test_the_pointer_loss_weights_cells_per_box_or_boxes_per_tag(loss, negative_weight_sums):
    """Two boxes lie in the cell at column 0 and one in that at column 3; the cell at column 1 is empty."""
    positions, cell_mask = np.array([[0, 0], [0, 1], [0, 2], [0, 3]]), np.array([True, True, False, True])
    outputs = PointerOutputs(np.zeros((3, 4)), np.array([0, 0, 3]), positions, cell_mask, np.ones(3, bool))
    np.testing.assert_allclose(jax.jit(loss)(outputs), np.log1p(negative_weight_sums), rtol=1e-5)
