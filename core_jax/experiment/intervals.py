"""Confidence intervals of pooled rates, over both the training seeds and the test items."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Real
from scipy.special import stdtrit

_QUANTILE = 0.975


class Interval(NamedTuple):
    """A value and the half-width of its 95% confidence interval."""

    value: float
    margin: float

    def format_percent(self, format_spec: str = ".1f") -> str:
        """Returns both numbers in percent. A sign in `format_spec` applies only to the value."""
        return f"{100 * self.value:{format_spec}} ± {100 * self.margin:{format_spec.lstrip('+')}}"


def estimate_rate(counts: Real[np.ndarray, "seed item"], totals: Real[np.ndarray, " item"]) -> Interval:
    """Estimates `counts.sum() / totals.sum()`, averaged over the seeds.

    The margin is the root sum of squares of two Student's t margins: of the mean over seeds, and of the
    ratio over items. A source of variance with one observation contributes 0.

    Args:
        counts: such as the edit distance of each image. For a paired comparison, pass the difference
            between two arms, with their seeds in the same order.
        totals: such as the reference length of each image. Their sum must be positive.
    """
    rates = counts.sum(axis=1) / totals.sum()
    residuals = (counts.mean(axis=0) - rates.mean() * totals) / totals.mean()
    return Interval(float(rates.mean()), float(np.hypot(_compute_margin(rates), _compute_margin(residuals))))


def _compute_margin(values: Real[np.ndarray, " observation"]) -> float:
    if (count := len(values)) < 2:
        return 0.0
    return float(stdtrit(count - 1, _QUANTILE) * values.std(ddof=1) / np.sqrt(count))
