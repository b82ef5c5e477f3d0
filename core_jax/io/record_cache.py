"""An on-disk cache of preprocessed samples, so that each is prepared once and none stays in memory.

A directory holds the record files of one recipe: a preprocessing version and its parameters. Records are
found by the hash of their item's content, whatever dataset, order or shard they were prepared for.
"""

import atexit
import contextlib
import functools
import hashlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from core_jax.io import disk_cache
from core_jax.io.parallel_map import map_in_parallel
from core_jax.io.record_files import FORMAT_VERSION, KEY_DTYPE, Record, RecordFile, evict_files, list_files
from core_jax.io.record_source import RecordSource

__all__ = ["CachedRecords", "Record", "Skipped", "cache_records"]

_LIMIT_VARIABLE, _DEFAULT_LIMIT_GB = "NGI_JAX_RECORD_CACHE_GB", 20
_PROGRESS_SECONDS = 10

logger = logging.getLogger(__name__)


class Skipped(NamedTuple):
    """An item that cannot be prepared. It is not cached, so each start tries it again."""

    reason: str


class CachedRecords(NamedTuple):
    """The result of `cache_records`.

    Attributes:
        source: the payloads, by item index.
        metadata: by item index; None for an item that was skipped or not requested.
        skipped: the reason for each skipped item, by item index.
    """

    source: RecordSource
    metadata: list[bytes | None]
    skipped: dict[int, str]


def cache_records[T](
    items: Sequence[T],
    get_content: Callable[[T], bytes],
    prepare: Callable[[T], Record | Skipped],
    *,
    recipe: str,
    description: str,
    indices: Sequence[int] | np.ndarray | None = None,
) -> CachedRecords:
    """Prepares, on all cores, those items that the cache lacks.

    Args:
        items: picklable, as both functions must be.
        get_content: returns all that an item's record depends on besides `recipe`: the bytes of an image
            file, or the seed of a synthetic sample. It runs at every start.
        prepare: computes an item's record.
        recipe: the preprocessing version and every parameter of `prepare`.
        description: a plural noun for progress messages, such as "training images".
        indices: the items to prepare; by default all.

    Returns:
        The records, indexed like `items`.
    """
    limit_bytes = _read_size_limit()
    requested = np.arange(len(items)) if indices is None else np.asarray(indices, np.intp)

    def map_items[R](function: Callable[[T], R], selected: np.ndarray, verb: str) -> Iterator[R]:
        results = map_in_parallel(function, (items[int(index)] for index in selected), len(selected))
        return _log_progress(results, len(selected), verb, description)

    item_keys = map_items(functools.partial(_compute_key, get_content), requested, "hashed")
    keys, first_indices, key_indices = np.unique(
        np.fromiter(item_keys, KEY_DTYPE), return_index=True, return_inverse=True
    )
    recipe_hash = hashlib.sha256(f"{FORMAT_VERSION} {recipe}".encode()).hexdigest()[:24]
    directory = disk_cache.get_directory("records", recipe_hash) or _create_temporary_directory(recipe_hash)
    lookup, reasons = _RecordLookup(keys), dict[int, str]()
    for path in list_files(directory) if len(keys) else []:
        try:
            if not disk_cache.discard_if_unsafe(path):
                lookup.add_file(RecordFile(path))
        except FileNotFoundError:
            continue  # another process has just evicted it
        except ValueError as error:
            logger.warning("%s; rebuilding it", error)
            path.unlink(missing_ok=True)

    missing = np.flatnonzero(lookup.locations[:, 0] < 0)
    # Restore the item order, because adjacent items may be cropped from the same page image.
    missing = missing[np.argsort(first_indices[missing])]
    if len(missing):
        cached_count = len(keys) - len(missing)
        logger.info("preparing %s %s (%s are cached)", f"{len(missing):,}", description, f"{cached_count:,}")
    elif len(keys):
        logger.info("all %s %s are cached", f"{len(requested):,}", description)

    def generate_entries() -> Iterator[tuple[bytes, Record]]:
        results = map_items(prepare, requested[first_indices[missing]], "prepared")
        for key_index, result in zip(missing, results, strict=True):
            if isinstance(result, Skipped):
                reasons[int(key_index)] = result.reason
            else:
                yield keys[key_index : key_index + 1].tobytes(), result

    entries = generate_entries()
    for entry in entries:
        lookup.add_file(RecordFile.write(directory, chain([entry], entries)))
        evict_files(directory.parent, limit_bytes)

    locations = np.full((len(items), 2), -1, np.int32)
    locations[requested] = lookup.locations[key_indices]
    metadata = np.full(len(items), None, object)
    metadata[requested] = lookup.metadata[key_indices]
    skipped_positions = np.flatnonzero(lookup.locations[key_indices, 0] < 0)
    skipped = {int(requested[position]): reasons[key_indices[position]] for position in skipped_positions}
    source = RecordSource([file.path for file in lookup.files], locations, owner=lookup.files)
    return CachedRecords(source, metadata.tolist(), skipped)


class _RecordLookup:
    """Finds the records of the sorted `keys`, and holds the files that contain them."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        self.files: list[RecordFile] = []
        self.locations = np.full((len(keys), 2), -1, np.int32)
        self.metadata = np.full(len(keys), None, object)

    def add_file(self, file: RecordFile) -> None:
        file_keys, metadata = file.read_index()
        positions = np.searchsorted(self._keys, file_keys).clip(max=len(self._keys) - 1)
        matches = np.flatnonzero((self._keys[positions] == file_keys) & (self.locations[positions, 0] < 0))
        if len(matches):
            file.verify_checksum()
            self.locations[positions[matches]] = np.c_[np.full(len(matches), len(self.files)), matches]
            self.metadata[positions[matches]] = metadata[matches]
            self.files.append(file)
            file.path.touch()  # eviction goes by the modification time


def _compute_key[T](get_content: Callable[[T], bytes], item: T) -> bytes:
    return hashlib.sha256(get_content(item)).digest()[: KEY_DTYPE.itemsize]


def _read_size_limit() -> float:
    value = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_LIMIT_GB
    with contextlib.suppress(ValueError):
        if float(value) >= 0:
            return float(value) * 1e9
    raise ValueError(f"{_LIMIT_VARIABLE} must be a number of gigabytes, got {value!r}")


def _create_temporary_directory(name: str) -> Path:
    (directory := _create_temporary_root() / name).mkdir(mode=0o700, exist_ok=True)
    return directory


@functools.cache
def _create_temporary_root() -> Path:
    root = Path(tempfile.mkdtemp(prefix="ngi-jax-records-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    disk_cache.warn_once(
        f"the cache directory is not writable, so samples go to {root} until this process ends; "
        "set NGI_JAX_CACHE to keep them"
    )
    return root


def _log_progress[R](results: Iterable[R], count: int, verb: str, description: str) -> Iterator[R]:
    last_time = time.monotonic()
    for done_count, result in enumerate(results, start=1):
        if time.monotonic() - last_time >= _PROGRESS_SECONDS:
            logger.info("%s %s of %s %s", verb, f"{done_count:,}", f"{count:,}", description)
            last_time = time.monotonic()
        yield result
