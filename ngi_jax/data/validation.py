"""Validation samples, of which each host reads its own shards. Every host must call these functions."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched

import numpy as np

from core_jax.distributed.collectives import gather_arrays, propagate_errors, sum_over_hosts
from core_jax.distributed.host_shards import HostShards
from ngi_jax.data.samples import SampleSet, select_by_length
from ngi_jax.metrics import compute_rates, count_errors

_SCORING_CHUNK_SIZE = 1024


def score_predictions(
    samples: SampleSet, predict: Callable[[Iterator[np.ndarray]], Iterable[str]]
) -> dict[str, float]:
    """Returns the `cer` and `wer` over all hosts. `predict` streams a text for each image of this host."""
    indices = np.flatnonzero(np.isin(samples.shards, HostShards.for_this_process().local_shards)).tolist()
    totals = np.zeros((2, 2), np.int64)
    with propagate_errors():
        references = (samples.samples[index].text for index in indices)
        pairs = zip(predict(map(samples.read_image, indices)), references, strict=True)
        for chunk in batched(pairs, _SCORING_CHUNK_SIZE):
            totals += count_errors(*zip(*chunk, strict=True)).sum(axis=0)
    return compute_rates(sum_over_hosts(totals)[None])


def gather_subset(samples: SampleSet, max_characters: int) -> tuple[list[np.ndarray], list[str]]:
    """Returns, on every host, the images and texts of a fixed random subset of about `max_characters`."""
    subset = np.array(select_by_length([len(sample.text) for sample in samples.samples], max_characters))
    local = subset[np.isin(samples.shards[subset], HostShards.for_this_process().local_shards)]
    with propagate_errors():
        columns = [np.zeros((0, samples.height), np.uint8), *(samples.read_image(index).T for index in local)]
    indices = np.concatenate(gather_arrays(local)).tolist()
    ends = np.cumsum([samples.samples[index].width for index in indices])
    column_blocks = np.split(np.concatenate(gather_arrays(np.concatenate(columns))), ends[:-1])
    images = dict(zip(indices, column_blocks, strict=True))
    return [images[index].T for index in subset], [samples.samples[index].text for index in subset]
