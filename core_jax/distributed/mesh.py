"""Data-parallel sharding: batches are sharded over the devices, and all other arrays are replicated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec


@dataclass(frozen=True)
class DataParallel:
    """The shardings of a one-dimensional mesh whose axis is named "data"."""

    mesh: Mesh

    @classmethod
    def from_devices(cls, devices: Sequence[Any]) -> Self:
        """Creates a mesh over `devices`, in the given order."""
        return cls(Mesh(np.array(devices), ("data",), (AxisType.Auto,)))

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def batch_sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec("data"))

    def replicate[T](self, tree: T) -> T:
        """Copies a pytree to every device. All processes must pass the same values."""
        return self._put_on_devices(tree, self.replicated)

    def shard[T](self, tree: T) -> T:
        """Shards a pytree along axis 0. Each process passes only its own rows of the global batch."""
        return self._put_on_devices(tree, self.batch_sharding)

    def _put_on_devices[T](self, tree: T, sharding: NamedSharding) -> T:
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, leaf), tree)
