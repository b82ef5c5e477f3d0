"""An on-disk cache of compiled executables, whose only purpose is to shorten the startup of inference.

JAX's persistent compilation cache is keyed on the traced computation, so even a hit requires tracing the
network, which takes longer than recognizing a thousand words. Enabling it also affects the whole process.
This cache is keyed on a hash of the source code instead, so a hit requires no tracing.

It depends on pickle and on an experimental JAX API, so use it for nothing else. A training process, where
tracing time is negligible, uses only JAX's cache, for validation too: see `runtime.enable_compilation_cache`.
"""

import contextlib
import hashlib
import logging
import os
import pickle
import platform
import threading
import uuid
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import jax
from jax.experimental import serialize_executable
from jax.sharding import Mesh

from core_jax.backend.host_cpu import describe_cpu
from core_jax.backend.policy import get_policy
from core_jax.io import disk_cache

_CACHE_NAMESPACE = "programs"
_FAST_MIN_MAX_OPTIONS = {"xla_cpu_enable_fast_min_max": True}  # min and max need not propagate NaN
_SERIAL_LOOP_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}

logger = logging.getLogger(__name__)

_is_enabled = True


class CachedExecutable:
    """An inference function that is compiled once for each argument signature, and cached on disk.

    Call it only under the backend policy that was active when it was created.

    Args:
        function: maps pytrees of arrays on `mesh` to a pytree of arrays.
        cache_key: a value whose `repr`, together with the backend policy, determines `function`. It must
            include `source_hash.hash_source_code` of every package that `function` traces.
        mesh: the devices to compile for.
        is_concurrent: whether calls run concurrently, one per core. XLA's CPU backend then does not also
            parallelize each loop, which would be slower.
    """

    def __init__(
        self, function: Callable[..., Any], cache_key: object, mesh: Mesh, is_concurrent: bool = False
    ) -> None:
        policy = get_policy()
        self._options = policy.compiler_options
        if policy.is_cpu:
            self._options |= _FAST_MIN_MAX_OPTIONS | (_SERIAL_LOOP_OPTIONS if is_concurrent else {})
        self._function, self._devices = function, list(mesh.devices.flat)
        devices = [(device.id, device.device_kind) for device in self._devices]
        self._key_prefix = repr(cache_key), policy, self._options, devices, _describe_environment()
        self._executables: dict[object, jax.stages.Compiled] = {}
        self._locks: dict[object, threading.Lock] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self.get_compiled(*arguments)(*arguments)

    def get_compiled(self, *arguments: Any) -> jax.stages.Compiled:
        """Returns the executable for the shapes and dtypes of `arguments`, which a loop can call directly."""
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        with self._locks.setdefault(signature, threading.Lock()):
            if signature not in self._executables:
                self._executables[signature] = self._load_or_compile(signature, arguments)
        return self._executables[signature]

    def _load_or_compile(self, signature: object, arguments: tuple[Any, ...]) -> jax.stages.Compiled:
        if not _is_enabled:
            return self._compile(self._function, arguments)
        key = hashlib.sha256(repr((self._key_prefix, signature)).encode()).hexdigest()
        return self._load(key) or self._compile_and_store(key, arguments)

    def _load(self, key: str) -> jax.stages.Compiled | None:
        if (content := disk_cache.read_entry(_CACHE_NAMESPACE, key)) is None:
            return None
        code, input_tree, output_tree = pickle.loads(content)
        return serialize_executable.deserialize_and_load(
            code, input_tree, output_tree, self._devices[0].client, self._devices
        )

    def _compile_and_store(self, key: str, arguments: tuple[Any, ...]) -> jax.stages.Compiled:
        _log_compilation_once()
        # The user may have enabled JAX's cache, and an executable loaded from there is serialized without
        # its machine code. A unique function name guarantees a miss in that cache.
        function: Any = partial(self._function)
        function.__name__ = f"inference_{uuid.uuid4().hex}"
        executable = self._compile(function, arguments)
        with contextlib.suppress(OSError), disk_cache.write_entry(_CACHE_NAMESPACE, key) as path:
            path.write_bytes(pickle.dumps(serialize_executable.serialize(executable)))
        return executable

    def _compile(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> jax.stages.Compiled:
        with jax.enable_x64(False), jax.default_matmul_precision(None):
            return jax.jit(function).lower(*arguments).compile(self._options)


def disable_executable_cache() -> None:
    """Makes every `CachedExecutable` in this process compile as `jax.jit` does, through JAX's cache."""
    global _is_enabled
    _is_enabled = False


@cache
def _log_compilation_once() -> None:
    logger.info("compiling the network for this machine; later runs will load it from the cache")


@cache
def _describe_environment() -> tuple[object, ...]:
    """Returns the other inputs of compilation."""
    return (
        [version(name) for name in ("jax", "jaxlib", "flax")],
        jax.local_devices()[0].client.platform_version,
        os.environ.get("XLA_FLAGS"),
        platform.python_version(),
        describe_cpu(),
    )
