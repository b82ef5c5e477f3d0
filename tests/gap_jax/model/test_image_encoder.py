import jax
import numpy as np

from gap_jax.model.image_encoder import roi_align


def test_roi_align_interpolates_a_ramp_and_returns_zero_outside_the_image():
    ramps = np.stack(np.meshgrid(np.arange(40) + 0.5, np.arange(30) + 0.5), axis=-1)
    bounds = np.array([[3, 4, 7, 5], [100, 100, 101, 101]], np.float32)
    inside, outside = np.asarray(jax.jit(roi_align)(ramps, bounds, np.array([2.0, 3.0]))).reshape(2, 5, 4, 2)
    np.testing.assert_allclose(inside[0, :, 0] / 2, [2.2, 4, 6, 7.8], atol=1e-5)
    np.testing.assert_allclose(inside[:, 0, 1] / 3, [3.1, 3.7, 4.5, 5.3, 5.9], atol=1e-5)
    assert not outside.any()
