"""Random access to the records of the cache's ArrayRecord files."""

import contextlib
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader
from jaxtyping import Int

_MAX_OPEN_FILES = 256


def open_reader(path: Path) -> Any:
    """Returns a reader for random access. Raises `RuntimeError` if `path` is missing or corrupt."""
    options = "readahead_buffer_size:0,max_parallelism:0"
    reader = ArrayRecordReader(os.fspath(path), options, file_reader_buffer_size=4096)
    if not reader.ok():
        reader.close()  # raises the error of opening
        raise RuntimeError("the file cannot be opened")
    return reader


class RecordSource:
    """A picklable, thread-safe Grain source of `bytes`. Item i is record `locations[i, 1]` of the file
    `paths[locations[i, 0]]`; a file index of -1 marks an item that has no record on this host.

    `owner` is kept alive with this object, and is not pickled: it holds the locks against eviction.
    """

    def __init__(self, paths: Sequence[Path], locations: Int[np.ndarray, "item 2"], owner: object = None):
        self._paths, self._locations, self._owner = list(paths), locations, owner
        self._readers: dict[int, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordSource, (self._paths, self._locations)

    def __repr__(self) -> str:
        return f"RecordSource({len(self)} items)"

    def __len__(self) -> int:
        return len(self._locations)

    def __getitem__(self, index: int) -> bytes:
        return self.read([index])[0]

    @classmethod
    def concatenate(cls, sources: Iterable["RecordSource"]) -> "RecordSource":
        """Returns a source of the items of all `sources`, in order."""
        sources, paths, locations = list(sources), list[Path](), []
        for source in sources:
            locations.append(source._locations.copy())
            locations[-1][source._locations[:, 0] >= 0, 0] += len(paths)
            paths += source._paths
        return cls(paths, np.concatenate(locations), [source._owner for source in sources])

    def select(self, indices: Sequence[int] | np.ndarray) -> "RecordSource":
        """Returns a source whose item i is this one's item `indices[i]`."""
        return RecordSource(self._paths, self._locations[np.asarray(indices, np.intp)], self._owner)

    def read(self, indices: Sequence[int] | np.ndarray) -> list[bytes]:
        """Returns the records of the items `indices`."""
        records = []
        with self._lock:
            # For uncompressed records, `seek` and `read` take a fifth of the CPU time of `read(indices)`.
            for file_index, record_index in self._locations[np.asarray(indices, np.intp)].tolist():
                try:
                    reader = self._readers.get(file_index) or self._open_reader(file_index)
                    reader.seek(record_index)
                    records.append(reader.read())
                except (RuntimeError, IndexError) as error:
                    raise self._discard_file(file_index, error) from error
        return records

    _getitems = read  # Grain's protocol for batched reads

    def _open_reader(self, file_index: int) -> Any:
        if file_index < 0:
            raise LookupError("the item was skipped, or belongs to another host's shard")
        if len(self._readers) >= _MAX_OPEN_FILES:
            self._readers.popitem()[1].close()
        reader = self._readers[file_index] = open_reader(self._paths[file_index])
        return reader

    def _discard_file(self, file_index: int, cause: Exception) -> ValueError:
        path = self._paths[file_index]
        self._readers.pop(file_index, None)
        with contextlib.suppress(OSError):
            path.unlink()
        return ValueError(
            f"the cache file {path} is corrupt or missing ({cause}); run the same command again to rebuild it"
        )
