import jax
import jax.numpy as jnp
import numpy as np
import pytest

from core_jax.backend import cpu_kernels


def compute_gradients(function, x, kernel):
    return jax.jit(jax.grad(lambda x, kernel: jnp.sin(function(x, kernel)).sum(), (0, 1)))(x, kernel)


def assert_same_gradients(actual_function, expected_function, x_shape, kernel_shape):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(0, 0.3, shape).astype(np.float32) for shape in (x_shape, kernel_shape))
    for actual, expected in zip(
        compute_gradients(actual_function, x, kernel),
        compute_gradients(expected_function, x, kernel),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("image_shape", "kernel_shape", "strides"),
    [
        ((6, 16, 200, 24), (3, 3, 24, 5), (1, 1)),  # in several chunks
        ((7, 9, 13, 3), (4, 4, 3, 5), (2, 2)),
        ((2, 5, 7, 3), (4, 2, 3, 5), (1, 2)),
        ((1, 2, 10, 4), (3, 5, 4, 6), (2, 1)),
    ],
)
def test_convolution_gradients_match_xla(image_shape, kernel_shape, strides):
    assert_same_gradients(
        lambda x, k: cpu_kernels.cpu_convolve(x, k, strides),
        lambda x, k: cpu_kernels.convolve(x, k, strides, "SAME"),
        image_shape,
        kernel_shape,
    )


def test_matmul_gradients_match_xla():
    assert_same_gradients(cpu_kernels.cpu_matmul, jnp.dot, (3, 5, 7), (7, 4))
