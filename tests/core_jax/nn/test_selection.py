import jax
import numpy as np
import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from core_jax.nn.decoding import NEG_INF
from core_jax.nn.selection import select_argmax, select_top_k

SCORES = np.random.default_rng(0).integers(-6, 6, (20, 37)).astype(np.float32) * 1.5  # with many ties
SCORES[0], SCORES[1, :-1], SCORES[2] = NEG_INF, NEG_INF, 100 * SCORES[2]


@pytest.mark.parametrize("policy", [CPU, ACCELERATOR], ids=lambda policy: policy.name)
@pytest.mark.parametrize("k", [1, 4, 7])
def test_top_k_equals_a_stable_sort(policy, k):
    with use_policy(policy):
        scores, indices = jax.jit(lambda scores: select_top_k(scores, k))(SCORES)
    expected = np.argsort(-SCORES, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(scores, np.take_along_axis(SCORES, expected, axis=1))


def test_argmax_returns_the_first_maximum_and_its_log_softmax():
    maxima, indices, log_probs = jax.jit(select_argmax)(SCORES)
    np.testing.assert_array_equal(maxima, SCORES.max(axis=1))
    np.testing.assert_array_equal(indices, SCORES.argmax(axis=1))
    np.testing.assert_allclose(log_probs, jax.nn.log_softmax(SCORES).max(axis=1), atol=1e-5)
