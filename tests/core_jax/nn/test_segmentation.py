import numpy as np
import pytest

from core_jax.nn.segmentation import SegmentationConfig, depth_to_space, space_to_depth


def test_a_cell_holds_its_own_patch_and_depth_to_space_restores_it():
    images = np.random.default_rng(0).normal(size=(2, 8, 12, 3))
    cells = space_to_depth(images, 4)
    np.testing.assert_array_equal(cells[1, 1, 2], images[1, 4:8, 8:12].ravel())
    np.testing.assert_array_equal(depth_to_space(cells, 4), images)


def test_channels_and_depths_must_have_equal_lengths():
    with pytest.raises(ValueError, match="one value per level"):
        SegmentationConfig(channels=(8, 8), depths=(1,))
