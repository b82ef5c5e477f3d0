"""The stream of training batches. Each has one of a few bucket shapes, with similar total box counts."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product

import grain
import numpy as np

from core_jax.distributed.host_shards import HostShards
from gap_jax.data.augment import AugmentConfig
from gap_jax.data.batches import TrainingBatch, assign_shapes, create_batch_spec, create_training_batch
from gap_jax.data.sampling import ShardSampler
from gap_jax.data.sharded_rng import ShardedRng
from gap_jax.data.sources import Source
from gap_jax.preprocessing import BucketShape

_SAMPLING, _AUGMENTATION = range(2)  # independent random streams


class BatchLoader:
    """Draws one host's examples of each global batch from that host's shards.

    Attributes:
        specs: a `TrainingBatch` of global `jax.ShapeDtypeStruct`s for each non-empty bucket.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        shapes: Sequence[BucketShape],
        augment: AugmentConfig,
        *,
        batch_boxes: int,
        device_count: int,
        shards: HostShards,
    ) -> None:
        """Assigns tables to buckets and shards.

        Args:
            sources: the sample sources to mix.
            shapes: the buckets, in order of preference.
            augment: augmentation probabilities.
            batch_boxes: the requested number of padded boxes in a global batch.
            device_count: the number of devices on all hosts.
            shards: the shards of this host.

        Raises:
            ValueError: if a host gets no training table.
        """
        self._sources, self._shapes, self._augment, self._shards = sources, shapes, augment, shards
        self._shape_indices = [np.where(s.usable_mask, assign_shapes(s.sizes, shapes), -1) for s in sources]
        self._shard_indices = [shards.assign_shards(len(source.sizes)) for source in sources]
        self._table_weights = [source.weight / source.usable_mask.sum() for source in sources]
        self._batch_sizes = {
            index: shards.round_row_count(batch_boxes / shape.box_count, device_count)
            for index, shape in enumerate(shapes)
            if self._sum_weights(index)
        }
        self.specs = [create_batch_spec(shapes[index], count) for index, count in self._batch_sizes.items()]

        used_shards = [i[s.usable_mask] for s, i in zip(sources, self._shard_indices, strict=True)]
        host_count = len(np.unique(np.concatenate(used_shards) // len(shards.local_shards)))
        if host_count < shards.host_count:
            raise ValueError(
                f"only {host_count} of {shards.host_count} hosts get a training table; "
                "use fewer hosts, or add tables with data.rendered"
            )

    def create_dataset(self, seed: int) -> grain.MapDataset:
        """Returns an infinite dataset of `TrainingBatch`es, indexed by step and determined by `seed`."""
        streams, weights = [], []
        for index, batch_size in self._batch_sizes.items():
            collate = partial(
                _collate_batch,
                [source.samples for source in self._sources],
                {shard: self._create_sampler(seed, index, shard) for shard in self._shards.local_shards},
                batch_size // self._shards.shard_count,
                self._shapes[index],
                self._augment,
                (seed, _AUGMENTATION, index),
            )
            streams.append(grain.MapDataset.range(1).repeat().map_with_index(collate))
            weights.append(self._sum_weights(index) / batch_size)
        return grain.MapDataset.mix(streams, weights)

    def _sum_weights(self, shape_index: int) -> float:
        counts = [(indices == shape_index).sum() for indices in self._shape_indices]
        return float(np.dot(self._table_weights, counts))

    def _create_sampler(self, seed: int, shape_index: int, shard: int) -> ShardSampler:
        """Creates a sampler. A shard with no table in the bucket falls back to its host's other tables.

        The fallback order is the shard's other buckets, the host's tables in this bucket, then all of the
        host's tables.
        """
        for shards, shapes in product(
            ([shard], self._shards.local_shards), ([shape_index], range(len(self._shapes)))
        ):
            pools = [
                np.flatnonzero(np.isin(shard_indices, shards) & np.isin(shape_indices, shapes))
                for shard_indices, shape_indices in zip(self._shard_indices, self._shape_indices, strict=True)
            ]
            if any(map(len, pools)):
                break
        weights = [float(weight * len(pool)) for weight, pool in zip(self._table_weights, pools, strict=True)]
        return ShardSampler(pools, weights, (seed, _SAMPLING, shape_index, shard))


def _collate_batch(
    samples: Sequence[grain.MapDataset],
    samplers: Mapping[int, ShardSampler],
    shard_batch_size: int,
    shape: BucketShape,
    augment: AugmentConfig,
    seed: Sequence[int],
    batch_index: int,
    _: object,
) -> TrainingBatch:
    positions = range(batch_index * shard_batch_size, (batch_index + 1) * shard_batch_size)
    draws = (sampler[position] for sampler in samplers.values() for position in positions)
    rng = ShardedRng(
        [np.random.default_rng([*seed, shard, batch_index]) for shard in samplers], shard_batch_size
    )
    return create_training_batch([samples[source][table] for source, table in draws], shape, augment, rng)
