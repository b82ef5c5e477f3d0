"""GPU utilization, as nvidia-smi samples it."""

import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

_QUERY = ("--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0", "--loop-ms=100")
_STALE_SAMPLE_COUNT = 3  # a sample averages over the recent past, so the first ones predate the block


@contextmanager
def sample_utilization() -> Iterator[list[float]]:
    """Yields a list that, after the block, holds the mean fraction of the time in which a kernel ran.

    The list stays empty if the block was too short to sample.
    """
    mean: list[float] = []
    with subprocess.Popen(["nvidia-smi", *_QUERY], stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield mean
        finally:
            sampler.terminate()
        samples = [int(word) for word in sampler.communicate()[0].split() if word.isdecimal()]
        if samples := samples[_STALE_SAMPLE_COUNT:]:
            mean.append(statistics.mean(samples) / 100)
