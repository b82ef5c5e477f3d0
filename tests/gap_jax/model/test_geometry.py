import jax
import numpy as np

from gap_jax.model.geometry import find_neighbors


def test_neighbors_are_the_nearest_facing_boxes():
    bounds = np.array([[0, 0, 2, 1], [3, 0, 5, 1], [9, 0, 10, 1], [3, 2, 4, 3], [2.1, 0, 2.9, 1]], np.float32)
    neighbor_indices = jax.jit(find_neighbors)(bounds, np.arange(5) < 4)
    assert neighbor_indices[:4].tolist() == [[0, 1, 0, 0], [0, 2, 1, 3], [1, 2, 2, 2], [3, 3, 1, 3]]
