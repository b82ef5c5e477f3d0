import jax
import numpy as np
import optax
import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from core_jax.training.muon import muon

SHAPES = [(8, 24), (16, 16), (3, 3, 4, 8), (8, 8), (96, 400), (300, 260)]


def compute_updates(optimizer, gradients):
    return jax.jit(optimizer.update)(gradients, optimizer.init(gradients), gradients)[0]


@pytest.mark.parametrize(
    ("policy", "precision", "rank", "tolerance"),
    [
        (CPU, "float32", 500, 1e-3),
        (CPU, "float32", 1, 0.05),
        (ACCELERATOR, "float32", 500, 1e-3),
        (ACCELERATOR, "float32", 1, 0.05),
        (ACCELERATOR, "bfloat16", 500, 0.1),
    ],
)
def test_the_updates_match_optax_within_rounding(policy, precision, rank, tolerance):
    rng = np.random.default_rng(0)
    matrices = [
        (rng.normal(size=(np.prod(shape[:-1]), rank)) @ rng.normal(size=(rank, shape[-1]))).astype("f")
        for shape in SHAPES
    ]
    with use_policy(policy):
        actual_updates = compute_updates(muon(precision), list(map(np.reshape, matrices, SHAPES)))
    expected_updates = compute_updates(optax.contrib.muon(1.0, consistent_rms=0.2), matrices)
    for actual, expected, shape in zip(actual_updates, expected_updates, SHAPES, strict=True):
        assert np.linalg.norm(actual - expected.reshape(shape)) < tolerance * np.linalg.norm(expected)


def test_a_zero_gradient_gives_a_zero_update():
    assert not compute_updates(muon(), np.zeros((4, 6), "f")).any()
