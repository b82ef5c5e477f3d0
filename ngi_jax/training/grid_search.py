"""Searches a grid for the best beam search weights. This module needs no `train` extra."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from ngi_jax.model.search import SearchConfig

_GRID = {
    "lm_weight": (0.0, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0),
    "ctc_weight": (0.0, 0.15, 0.3, 0.5, 0.7, 0.85, 1.0),
    "character_bonus": (-1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0),
}
_MAX_NON_IMPROVING_VALUES = 2  # tried beyond the best value, so that one noisy score does not end the search


def list_search_weights(has_ctc: bool, has_lm: bool) -> list[str]:
    return ["lm_weight"] * has_lm + ["ctc_weight"] * has_ctc + ["character_bonus"]


def tune_search_weights(
    initial_config: SearchConfig,
    names: Sequence[str],
    compute_error: Callable[[SearchConfig], float],
    min_improvement: float = 0.0,
) -> SearchConfig:
    """Minimizes `compute_error` by coordinate descent on a fixed grid of values.

    Args:
        initial_config: the starting point.
        names: the fields of `SearchConfig` to tune.
        compute_error: returns the error of a candidate. Its results are cached.
        min_improvement: the relative error reduction that a candidate must exceed to be accepted. If it is
            positive, a higher error than the best ends the search in that direction.

    Returns:
        The best config found.
    """
    compute_error, best, previous_best = cache(compute_error), initial_config, None
    while best != previous_best:
        previous_best = best
        for name in names:
            current_value = getattr(best, name)
            larger_values = [value for value in _GRID[name] if value > current_value]
            smaller_values = [value for value in reversed(_GRID[name]) if value < current_value]
            for values in larger_values, smaller_values:
                miss_count = 0
                while values and miss_count < _MAX_NON_IMPROVING_VALUES:
                    candidate = replace(best, **{name: values.pop(0)})  # type: ignore[arg-type]
                    is_better = compute_error(candidate) < (1 - min_improvement) * compute_error(best)
                    best, miss_count = (candidate, 0) if is_better else (best, miss_count + 1)
                    if min_improvement and compute_error(candidate) > compute_error(best):
                        break
    return best
