"""Builds and caches data-parallel inference executables."""

from collections.abc import Callable, Hashable
from typing import Any

import jax

from core_jax.backend.executable_cache import CachedExecutable
from core_jax.backend.policy import get_policy
from core_jax.distributed.mesh import DataParallel


def shard_over_batch[T](
    function: Callable[..., T], sharding: DataParallel, is_batched: tuple[Any, ...]
) -> Callable[..., T]:
    """Maps `function` over the devices' shards of a batch.

    There are no collectives, so a decoding loop on one device does not wait for the other devices.

    Args:
        function: treats the examples of a batch independently. All outputs have a leading batch axis.
        sharding: the devices.
        is_batched: a pytree prefix of the arguments. True shards the leading axis, and False replicates.

    Returns:
        A function with the same signature, which takes and returns the global batch.
    """
    batch_spec, replicated_spec = sharding.batch_sharding.spec, sharding.replicated.spec
    in_specs = jax.tree.map(lambda flag: batch_spec if flag else replicated_spec, is_batched)
    return jax.shard_map(
        function, mesh=sharding.mesh, in_specs=in_specs, out_specs=batch_spec, check_vma=False
    )


class ExecutableFactory:
    """Creates one `CachedExecutable` per sharding, set of static arguments and backend policy.

    Args:
        build_function: takes `sharding` and the static arguments by keyword, and returns the function to
            compile.
        source_hash: `hash_source_code` of every package that the function traces.
        is_concurrent: whether several threads call an executable at once.
    """

    def __init__(
        self,
        build_function: Callable[..., Callable[..., Any]],
        source_hash: str,
        is_concurrent: bool = False,
    ) -> None:
        self._build_function, self._is_concurrent = build_function, is_concurrent
        self._code_key = build_function.__qualname__, source_hash
        self._executables: dict[Hashable, CachedExecutable] = {}

    def get_executable(self, sharding: DataParallel, **static_arguments: Hashable) -> CachedExecutable:
        """Returns the executable for the current backend policy, creating it on first use.

        Args:
            sharding: the devices.
            **static_arguments: passed to `build_function`. Their `repr` is part of the disk cache key.
        """
        arguments = tuple(sorted(static_arguments.items()))
        key = sharding, arguments, get_policy()
        if key not in self._executables:
            function = self._build_function(sharding=sharding, **static_arguments)
            executable = CachedExecutable(
                function, (self._code_key, arguments), sharding.mesh, self._is_concurrent
            )
            self._executables.setdefault(key, executable)  # of concurrent callers, the first one wins
        return self._executables[key]
