"""Builds batches in a thread or in worker processes, and prefetches them onto the devices."""

import logging
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from itertools import chain, cycle
from pathlib import Path
from typing import Any

import cloudpickle
import grain
import jax
import joblib
import numpy as np
from grain.multiprocessing import SharedMemoryArray

from core_jax.backend.policy import get_policy
from core_jax.distributed.mesh import DataParallel

_DEVICE_BUFFER_SIZE = 4
_WORKER_BUFFER_SIZE = 2
_BATCHES_PER_WORKER = 2 * _WORKER_BUFFER_SIZE + 2  # Grain buffers on both sides of a worker's queue
_RESERVED_CORES = 2  # for the training loop, and for transfers and checkpoints
_MAX_WORKERS_PER_DEVICE = 14
_MAX_COPIED_BYTES = 2 << 30  # over all automatic workers, each of which holds a copy of the pickled dataset
_MIN_SHARED_ARRAY_BYTES = 1 << 16  # a smaller array is cheaper to pickle
_SHARED_MEMORY_DIRECTORY = Path("/dev/shm")

logger = logging.getLogger(__name__)


class BatchPrefetcher(Iterator[Any]):
    """Iterates over `dataset` in order, whatever the worker count, and yields batches on the devices.

    The constructor returns once it has built the first batch; the workers start in the background.

    Args:
        dataset: this process's shard of each batch.
        sharding: the devices that a batch is sharded over.
        worker_count: the number of worker processes. 0 uses a thread. None uses a thread under the CPU
            policy, and otherwise processes, unless `dataset` cannot be sent to them.

    Attributes:
        first_batch_spec: the global shapes and dtypes of the first batch.
    """

    def __init__(self, dataset: grain.MapDataset, sharding: DataParallel, worker_count: int | None) -> None:
        self._dataset, self._sharding = dataset, sharding
        first_batch = next(iter(dataset.to_iter_dataset(grain.ReadOptions(0, 0))))
        self.first_batch_spec = jax.tree.map(_get_global_spec, first_batch)
        self._iterators: list[grain.DatasetIterator] = []
        self._executor = ThreadPoolExecutor(1, "batch-prefetcher")
        self._host_batches = self._executor.submit(self._start, first_batch, worker_count)
        self._device_batches = deque(self._executor.submit(self._load) for _ in range(_DEVICE_BUFFER_SIZE))

    def wait_until_started(self) -> None:
        """Returns once every worker has built a batch, and so ignores SIGINT and SIGTERM."""
        self._host_batches.result()

    def __next__(self) -> Any:
        self._device_batches.append(self._executor.submit(self._load))
        return self._device_batches.popleft().result()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._device_batches.clear()
        self._close_iterators()

    def _load(self) -> Any:
        return self._sharding.shard(jax.tree.map(_remap_shared_memory, next(self._host_batches.result())))

    def _start(self, first_batch: Any, worker_count: int | None) -> Iterator[Any]:
        if worker_count:
            return self._start_workers(first_batch, worker_count, import_main=True)
        if worker_count is None and (
            process_count := get_default_worker_count(len(self._sharding.mesh.local_devices))
        ):
            try:
                _check_sendable(self._dataset, first_batch, _MAX_COPIED_BYTES // process_count)
                return self._start_workers(first_batch, process_count, import_main=False)
            except Exception as error:  # if the dataset itself raised it, the thread raises it again
                self._close_iterators()
                logger.warning("building batches in a thread, since worker processes failed: %s", error)
        self._iterators = [iter(self._dataset.to_iter_dataset(grain.ReadOptions(1, _WORKER_BUFFER_SIZE)))]
        return self._iterators[0]

    def _start_workers(self, first_batch: Any, process_count: int, import_main: bool) -> Iterator[Any]:
        """Uses one Grain iterator per worker, because a single iterator stops its workers sequentially."""
        batch_bytes = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(first_batch))
        has_shared_memory = _check_shared_memory(process_count * _BATCHES_PER_WORKER * batch_bytes)
        options = grain.experimental.DatasetOptions(
            min_shm_size=_MIN_SHARED_ARRAY_BYTES if has_shared_memory else sys.maxsize
        )
        for index in range(process_count):
            shard = self._dataset[index::process_count].to_iter_dataset(grain.ReadOptions(0, 0))
            prefetched = grain.experimental.WithOptionsIterDataset(shard, options).mp_prefetch(
                grain.MultiprocessingOptions(1, _WORKER_BUFFER_SIZE), worker_init_fn=_initialize_worker
            )
            self._iterators.append(iter(prefetched))
        with (
            nullcontext() if import_main else _skip_main_import(),
            ThreadPoolExecutor(process_count) as executor,
        ):
            first_batches = deque(executor.map(next, self._iterators))
        return chain(
            (first_batches.popleft() for _ in range(process_count)), map(next, cycle(self._iterators))
        )

    def _close_iterators(self) -> None:
        with ThreadPoolExecutor(len(self._iterators) or 1) as executor:
            list(executor.map(lambda iterator: iterator.close(), self._iterators))
        self._iterators = []


def get_default_worker_count(local_device_count: int) -> int:
    """Returns 0 (a thread) under the CPU policy, where the step needs the cores."""
    if get_policy().is_cpu:
        return 0
    spare_cores = joblib.cpu_count() - _RESERVED_CORES  # it honors CPU affinity and cgroup quotas
    return min(spare_cores, _MAX_WORKERS_PER_DEVICE * local_device_count) if spare_cores > 1 else 0


def _get_global_spec(local_array: Any) -> jax.ShapeDtypeStruct:
    row_count, *other_dimensions = local_array.shape
    dtype = jax.dtypes.canonicalize_dtype(local_array.dtype)
    return jax.ShapeDtypeStruct((row_count * jax.process_count(), *other_dimensions), dtype)


def _remap_shared_memory(array: Any) -> Any:
    """Returns a second mapping of a worker's array, so that the first can be freed and its name unlinked.

    Grain unlinks shared memory in a background thread, once the array is freed. A device array may keep it
    alive until that thread has exited, and Python would then warn of leaked shared memory objects.
    """
    return SharedMemoryArray.from_metadata(array.metadata) if isinstance(array, SharedMemoryArray) else array


class _SizeLimitedSink:
    """A binary file that discards its content, and raises once that exceeds `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._size = max_bytes, 0

    def write(self, content: bytes) -> None:
        self._size += memoryview(content).nbytes
        if self._size > self._max_bytes:
            raise ValueError(
                f"each worker would copy over {self._max_bytes >> 20} MiB; set trainer.workers to allow it"
            )


def _check_sendable(dataset: grain.MapDataset, batch: Any, max_bytes: int) -> None:
    """Raises unless a worker that does not import `__main__` can receive `dataset` and send back `batch`."""
    cloudpickle.dump(dataset, _SizeLimitedSink(max_bytes))
    # A batch that a worker cannot pickle is dropped by its queue, and the trainer would wait forever.
    if b"__main__" in pickle.dumps(jax.tree.map(lambda _: None, batch)):
        raise ValueError("the batch's class is defined in __main__")


def _check_shared_memory(required_bytes: int) -> bool:
    """Returns whether the shared memory suffices. A worker that exhausts it is killed by SIGBUS."""
    if (
        not _SHARED_MEMORY_DIRECTORY.is_dir()
        or shutil.disk_usage(_SHARED_MEMORY_DIRECTORY).free > required_bytes
    ):
        return True
    logger.warning(
        "%s has less than %d MiB free, so batches are sent through pipes, which is slower",
        *(_SHARED_MEMORY_DIRECTORY, required_bytes >> 20),
    )
    return False


@contextmanager
def _skip_main_import() -> Iterator[None]:
    """Keeps spawned processes from running the main script, which may have no `__main__` guard.

    `multiprocessing` does not import a main module whose spec is named `__main__`.
    """
    main_module = sys.modules["__main__"]
    original_spec = getattr(main_module, "__spec__", None)
    main_module.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main_module.__spec__ = original_spec


def _initialize_worker(*_: int) -> None:
    """Hides the accelerators from a worker, and makes it exit only when the trainer process does."""
    os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    jax.config.update("jax_platforms", "cpu")
    for signal_number in signal.SIGINT, signal.SIGTERM:  # terminals and Slurm signal every process
        signal.signal(signal_number, signal.SIG_IGN)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
