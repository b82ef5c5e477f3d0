"""Builds and caches the sharded executable that decodes a batch of tables."""

from collections.abc import Callable
from typing import Any

from core_jax.backend.executable_cache import CachedExecutable
from core_jax.distributed.mesh import DataParallel
from core_jax.distributed.sharded_executable import ExecutableFactory, shard_over_batch
from gap_jax.bundle import SOURCE_HASH
from gap_jax.model.geometry import Inputs
from gap_jax.model.network import NetworkConfig, build_network
from gap_jax.model.search import DecodedTable, decode_tables


def build_decode_function(
    architecture: NetworkConfig, tag_count: int, sharding: DataParallel
) -> Callable[..., DecodedTable]:
    """Builds a function from `(params, inputs)` to a batch of `DecodedTable`s.

    Each device decodes its shard of the batch independently, with no collectives.

    Args:
        architecture: the network's config.
        tag_count: the padded length of the tag sequence.
        sharding: replicates `params`, and shards `inputs` and the outputs along the batch axis.
    """

    def decode_shard(params: Any, inputs: Inputs) -> DecodedTable:
        return decode_tables(build_network(architecture, params), inputs, tag_count)

    return shard_over_batch(decode_shard, sharding, is_batched=(False, True))


_FACTORY = ExecutableFactory(build_decode_function, SOURCE_HASH)


def get_executable(architecture: NetworkConfig, tag_count: int, sharding: DataParallel) -> CachedExecutable:
    """Returns the cached executable of `build_decode_function` for the current backend policy."""
    return _FACTORY.get_executable(sharding, architecture=architecture, tag_count=tag_count)
