"""The immutable ArrayRecord files of the record cache: their format, locks and eviction.

A file's last three records are its index: the keys, the metadata offsets and the metadata. Its name ends with
the checksum of its content.
"""

import contextlib
import errno
import fcntl  # `filelock` cannot share a lock on the file itself
import os
import resource
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter

from core_jax.io.atomic_write import PARTIAL_PREFIX
from core_jax.io.disk_cache import compute_checksum
from core_jax.io.record_source import open_reader

FORMAT_VERSION = 2
KEY_DTYPE = np.dtype("S16")
_SUFFIX = ".array_record"
_MAX_FILE_BYTES, _MAX_FILE_RECORDS = 256 << 20, 1 << 16
_ABANDONED_SECONDS = 3600  # after this time without a write, an unlocked partial file has no writer


class Record(NamedTuple):
    """One cached sample.

    Attributes:
        payload: the sample, which stays on disk.
        metadata: the few bytes that a run needs of every sample in advance, such as its size.
    """

    payload: bytes
    metadata: bytes = b""


class RecordFile:
    """Holds a shared lock on `path`, which protects it from eviction until this object is deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with contextlib.suppress(ValueError, OSError):  # a soft limit of 1,024 files would allow 200 GB
            hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        with contextlib.suppress(OSError):  # a file system without locks also evicts nothing
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)
        path.stat()  # raises if the file was evicted before the lock was granted

    @classmethod
    def write(cls, directory: Path, entries: Iterator[tuple[bytes, Record]]) -> Self:
        """Writes a new file atomically, taking (key, record) pairs from `entries` until the file is full."""
        file_id = uuid.uuid4().hex
        temporary = directory / f"{PARTIAL_PREFIX}{file_id}{_SUFFIX}"
        temporary.touch(0o600)
        try:
            file = cls(temporary)
            _write_records(temporary, _generate_records(entries))
            os.fsync(file._descriptor)
            file.path = temporary.replace(
                directory / f"{file_id}-{compute_checksum(temporary).hex()}{_SUFFIX}"
            )
        finally:
            temporary.unlink(missing_ok=True)
        return file

    def verify_checksum(self) -> None:
        """Reads the whole file. Raises `ValueError` if it is corrupt."""
        if not self.path.stem.endswith(compute_checksum(self.path).hex()):
            raise ValueError(f"the cache file {self.path} is corrupt (its checksum does not match)")

    def read_index(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each record's key and metadata. Raises `ValueError` if the file is corrupt."""
        try:
            with contextlib.closing(open_reader(self.path)) as reader:
                reader.seek(max(reader.num_records() - 3, 0))
                keys, offsets, metadata_bytes = (reader.read() for _ in range(3))
            metadata = [
                metadata_bytes[start:end] for start, end in pairwise(np.frombuffer(offsets, "<i8").tolist())
            ]
            return np.frombuffer(keys, KEY_DTYPE), np.array(metadata, object)
        except (RuntimeError, IndexError, ValueError) as error:
            raise ValueError(f"the cache file {self.path} is corrupt ({error})") from error


def list_files(directory: Path) -> list[Path]:
    """Returns the complete record files in `directory`."""
    return sorted(directory.glob(f"[!.]*{_SUFFIX}"))


def evict_files(root: Path, limit_bytes: float) -> None:
    """Deletes abandoned partial files in the subdirectories of `root`, and the least recently used files
    until the rest fit in `limit_bytes`. Locked files stay."""
    statuses = {}
    for path in root.glob(f"*/*{_SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):
            statuses[path] = path.stat()
    total_bytes = sum(status.st_size for status in statuses.values())
    for path, status in sorted(statuses.items(), key=lambda item: item[1].st_mtime):
        is_abandoned = status.st_mtime < time.time() - _ABANDONED_SECONDS
        if is_abandoned if path.name.startswith(PARTIAL_PREFIX) else total_bytes > limit_bytes:
            with contextlib.suppress(OSError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
                total_bytes -= status.st_size


def _generate_records(entries: Iterator[tuple[bytes, Record]]) -> Iterator[bytes]:
    keys, metadata, size = [], [], 0
    for key, record in entries:
        yield record.payload
        keys.append(key)
        metadata.append(record.metadata)
        size += len(record.payload)
        if size >= _MAX_FILE_BYTES or len(keys) >= _MAX_FILE_RECORDS:
            break
    yield b"".join(keys)
    yield np.cumsum([0, *map(len, metadata)], dtype="<i8").tobytes()
    yield b"".join(metadata)


def _write_records(path: Path, records: Iterable[bytes]) -> None:
    writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed,max_parallelism:1")
    try:
        for record in records:
            with _convert_write_error(path):
                writer.write(record)
        with _convert_write_error(path):
            writer.close()
    finally:
        with contextlib.suppress(RuntimeError):
            writer.close()


@contextlib.contextmanager
def _convert_write_error(path: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        reason = str(error).partition(";")[0]
        message = f"cannot write the sample cache ({reason}); free disk space, or set NGI_JAX_CACHE"
        raise OSError(errno.EIO, message, os.fspath(path.parent)) from error
