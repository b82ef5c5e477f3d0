"""A per-user on-disk cache with LRU eviction. Each namespace is a subdirectory, and each entry a file.

An entry is its content followed by a checksum of its key and content. The checksum detects corruption, and
the permission checks exclude tampering, which matters because entries include pickles and machine code.
"""

import contextlib
import logging
import mmap
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import xxhash

from core_jax.io.atomic_write import PARTIAL_PREFIX, write_atomically
from core_jax.io.permissions import UnsafePathError, check_private, create_private_directory

_MAX_NAMESPACE_BYTES = 2 << 30
_ABANDONED_SECONDS = 3600  # a partial file that is older than this has no writer
_CHECKSUM_BYTES = 16

logger = logging.getLogger(__name__)

_warned_roots: set[Path] = set()
_warning_lock = threading.Lock()


def get_directory(*names: str) -> Path | None:
    """Creates and returns a subdirectory of the cache, or returns None if it is unwritable or not private.

    The cache root is `$NGI_JAX_CACHE`, or else the platform's user cache directory.

    Args:
        *names: the namespace, and any further path components.
    """
    try:
        directory = create_private_directory(_get_root())
        for name in names:
            directory = create_private_directory(directory / name)
    except UnsafePathError as error:
        warn_once(f"not using the cache: {error}; set NGI_JAX_CACHE to a directory that only you can modify")
        return None
    except OSError:
        return None
    return directory if directory.is_dir() and os.access(directory, os.W_OK) else None


def find_entry(namespace: str, key: str) -> Path | None:
    """Verifies the entry `key`, marks it as recently used and returns its path, or returns None on a miss.

    The file ends with the checksum, so its reader must ignore trailing bytes.
    """
    with contextlib.suppress(OSError):
        if (directory := get_directory(namespace)) and not discard_if_unsafe(path := directory / key):
            with path.open("rb") as file:
                content_size = file.seek(-_CHECKSUM_BYTES, os.SEEK_END)  # raises if the file is too short
                if file.read() == compute_checksum(path, key, content_size):
                    os.utime(path)
                    return path
    return None


def read_entry(namespace: str, key: str) -> bytes | None:
    """Returns the verified content of the entry `key`, or None on a miss."""
    with contextlib.suppress(OSError):
        if path := find_entry(namespace, key):
            return path.read_bytes()[:-_CHECKSUM_BYTES]
    return None


@contextlib.contextmanager
def write_entry(namespace: str, key: str) -> Iterator[Path]:
    """Yields an empty temporary file for the entry `key`. After the block, commits the entry and evicts the
    least recently used ones until the namespace fits in `_MAX_NAMESPACE_BYTES`.

    Raises:
        OSError: the cache is not writable, or not private.
    """
    if (directory := get_directory(namespace)) is None:
        raise PermissionError(f"the cache directory for {namespace!r} is not writable, or not private")
    (directory / key).unlink(missing_ok=True)  # `write_atomically` would keep its mode and follow a symlink
    with write_atomically(directory / key) as temporary_path:
        temporary_path.touch(0o600)
        yield temporary_path
        with temporary_path.open("ab") as file:
            file.write(compute_checksum(temporary_path, key))
    for entry in directory.glob(f"{PARTIAL_PREFIX}*"):
        if entry.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
            entry.unlink()
    total_bytes = 0
    for entry in sorted(filter(Path.is_file, directory.glob("[!.]*")), key=os.path.getmtime, reverse=True):
        if (total_bytes := total_bytes + entry.stat().st_size) > _MAX_NAMESPACE_BYTES:
            entry.unlink()


def compute_checksum(path: Path, key: str = "", byte_count: int | None = None) -> bytes:
    """Returns the XXH3 hash of `key` and the first `byte_count` bytes of `path`, by default all.

    Every start verifies a table of over 100 MB, for which SHA-256 and CRC-32 take eight times as long.
    """
    digest = xxhash.xxh3_128(key.encode())
    with path.open("rb") as file:
        if size := os.fstat(file.fileno()).st_size if byte_count is None else byte_count:
            with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as content:
                digest.update(content)
    return digest.digest()


def discard_if_unsafe(path: Path) -> bool:
    """Deletes the cache file `path` if another user could have modified it, and returns whether it did."""
    try:
        check_private(path)
    except UnsafePathError as error:
        warn_once(f"rebuilding cache files that are not private: {error}")
        path.unlink(missing_ok=True)
        return True
    return False


def warn_once(message: str) -> None:
    """Logs `message`, unless this process has already warned about the same cache root."""
    with _warning_lock:
        if (root := _get_root()) not in _warned_roots:
            _warned_roots.add(root)
            logger.warning("%s", message)


def _get_root() -> Path:
    return Path(os.environ.get("NGI_JAX_CACHE") or platformdirs.user_cache_path("ngi-jax"))
