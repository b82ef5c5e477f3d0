"""Partitions a dataset between hosts, so that each prepares and reads only its own samples.

Samples are assigned to lcm(4, host count) virtual shards, and each host owns a contiguous range. A global
batch takes the same number of rows from each shard, in shard order. So 1, 2 and 4 hosts or devices see the
same global batches.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import jax
import numpy as np
from jaxtyping import Int

from core_jax.distributed.collectives import gather_arrays, propagate_errors
from core_jax.io.record_cache import CachedRecords, Record, Skipped, cache_records

_MIN_SHARD_COUNT = 4


@dataclass(frozen=True)
class HostShards:
    """The shards of one host."""

    host_index: int = 0
    host_count: int = 1

    @classmethod
    def for_this_process(cls) -> Self:
        return cls(jax.process_index(), jax.process_count())

    @property
    def shard_count(self) -> int:
        return math.lcm(_MIN_SHARD_COUNT, self.host_count)

    @property
    def local_shards(self) -> range:
        count = self.shard_count // self.host_count
        return range(self.host_index * count, (self.host_index + 1) * count)

    def assign_shards(self, item_count: int) -> Int[np.ndarray, " item"]:
        """Returns each item's shard. Sizes differ by at most 1, and appending items moves none.

        Each block of `shard_count` items is rotated at random, so a periodic dataset (the fields of a
        form) does not put one kind of sample in each shard.
        """
        blocks, offsets = np.divmod(np.arange(item_count), self.shard_count)
        rotations = np.random.default_rng(0).integers(
            self.shard_count, size=item_count // self.shard_count + 1
        )
        return ((offsets + rotations[blocks]) % self.shard_count).astype(np.int32)

    def get_local_indices(self, item_count: int) -> Int[np.ndarray, " local_item"]:
        """Returns the items of this host's shards, in ascending order."""
        return np.flatnonzero(np.isin(self.assign_shards(item_count), self.local_shards))

    def round_row_count(self, row_count: float, device_count: int) -> int:
        """Returns the nearest positive global row count that divides between the shards and the devices."""
        multiple = math.lcm(self.shard_count, device_count)
        return multiple * max(1, round(row_count / multiple))


def cache_sharded_records[T](
    items: Sequence[T],
    get_content: Callable[[T], bytes],
    prepare: Callable[[T], Record | Skipped],
    *,
    recipe: str,
    description: str,
) -> CachedRecords:
    """Runs `cache_records`, with the same arguments, on this host's items.

    Every host must call it with the same `items`.

    Returns:
        `metadata` for the items of all hosts; `source` and `skipped` for this host's alone. All three are
        indexed like `items`, and item i is in shard `HostShards.assign_shards(len(items))[i]`.
    """
    shards = HostShards.for_this_process()
    indices = shards.get_local_indices(len(items))
    with propagate_errors():
        records = cache_records(
            items, get_content, prepare, recipe=recipe, description=description, indices=indices
        )
    if shards.host_count > 1:
        local_metadata = {
            int(index): value for index in indices if (value := records.metadata[index]) is not None
        }
        for host_indices, offsets, metadata_bytes in zip(
            gather_arrays(np.array(list(local_metadata), np.int64)),
            gather_arrays(np.cumsum([0, *map(len, local_metadata.values())])),
            gather_arrays(np.frombuffer(b"".join(local_metadata.values()), np.uint8)),
            strict=True,
        ):
            for index, (start, end) in zip(host_indices, pairwise(offsets), strict=True):
                records.metadata[index] = metadata_bytes[start:end].tobytes()
    return records
