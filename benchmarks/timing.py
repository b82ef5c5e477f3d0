"""Paired timing for the benchmarks."""

import statistics
import timeit
from collections.abc import Callable, Mapping


def measure_median_seconds(
    candidates: Mapping[str, Callable[[], object]], round_count: int
) -> dict[str, float]:
    """Returns each candidate's median wall time in seconds, over `round_count` alternating runs.

    Each time is normalized by the geometric mean of its round, so that drift in the machine's speed has
    little effect on the ratios.
    """
    round_means, normalized_times = [], []
    for _ in range(round_count):
        seconds = [timeit.timeit(run, "gc.enable()", number=1) for run in candidates.values()]
        round_means.append(statistics.geometric_mean(seconds))
        normalized_times.append([duration / round_means[-1] for duration in seconds])
    return {
        name: statistics.median(round_means) * statistics.median(times)
        for name, times in zip(candidates, zip(*normalized_times, strict=True), strict=True)
    }
