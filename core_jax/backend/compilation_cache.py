"""Stores JAX's persistent compilation cache in `disk_cache`.

JAX's own storage has no checksum, writes non-atomically and never replaces a corrupt entry.
"""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache  # JAX has no public way to replace the storage

from core_jax.backend.host_cpu import describe_cpu
from core_jax.io import disk_cache

_CACHE_NAMESPACE = "compiled"


class _VerifiedStorage:
    """Implements JAX's `CacheInterface`."""

    def __init__(self, directory: Path) -> None:
        self._path = directory  # JAX reads this attribute

    def get(self, key: str) -> bytes | None:
        return disk_cache.read_entry(_CACHE_NAMESPACE, _append_cpu_hash(key))

    def put(self, key: str, value: bytes) -> None:
        entry_key = _append_cpu_hash(key)
        with contextlib.suppress(OSError), disk_cache.write_entry(_CACHE_NAMESPACE, entry_key) as path:
            path.write_bytes(value)


def install_compilation_cache() -> None:
    """Points JAX's persistent compilation cache to `disk_cache`, unless that is unusable."""
    if (directory := disk_cache.get_directory(_CACHE_NAMESPACE)) is None:
        return
    get_default_storage = compilation_cache.get_file_cache

    def get_storage(path: str) -> Any:
        return (_VerifiedStorage(directory), path) if path == str(directory) else get_default_storage(path)

    compilation_cache.get_file_cache = get_storage
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")  # XLA reads those files unverified


def _append_cpu_hash(key: str) -> str:
    return f"{key}-{hashlib.sha256(describe_cpu().encode()).hexdigest()[:16]}"
