import numpy as np
import pytest

from core_jax.experiment.intervals import Interval, estimate_rate


def test_one_seed_gives_the_binomial_interval():
    rate = estimate_rate(np.array([[1] * 200 + [0] * 800]), np.ones(1000))
    assert rate == pytest.approx((0.2, 1.96 * np.sqrt(0.2 * 0.8 / 1000)), abs=1e-4)


def test_identical_items_give_the_t_interval_of_the_seeds():
    rate = estimate_rate(np.array([[1, 1], [2, 2], [3, 3]]), np.array([10, 10]))
    assert rate == pytest.approx((0.2, 4.303 * 0.1 / np.sqrt(3)), abs=1e-4)


def test_the_interval_covers_the_true_rate_under_both_sources_of_variance():
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(300):
        lengths = rng.integers(1, 12, 200)
        probabilities = rng.uniform(0.1, 0.3, (1, 200)) + rng.normal(0, 0.01, (3, 1))
        rate = estimate_rate(rng.binomial(lengths[None], probabilities), lengths)
        covered_count += abs(rate.value - 0.2) < rate.margin
    assert covered_count >= 0.95 * 300


def test_only_the_value_has_a_sign():
    assert Interval(0.012, 0.003).format_percent("+.1f") == "+1.2 ± 0.3"
