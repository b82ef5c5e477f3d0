"""An ordered map over all CPU cores, in bounded memory. Its worker processes do not import JAX."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import batched

import joblib
from joblib.externals.loky import ProcessPoolExecutor

_PROBE_SECONDS = 1.0  # items are timed in this process for this long
_MIN_PARALLEL_SECONDS = 4.0  # for less remaining work, starting worker processes is slower
_TASK_SECONDS, _MAX_TASK_SIZE = 0.25, 128
_IDLE_TIMEOUT_SECONDS = 30  # ends the workers of a parent that was killed
_WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def map_in_parallel[T, R](function: Callable[[T], R], items: Iterable[T], item_count: int) -> Iterator[R]:
    """Yields `function` of each item, in order. Short jobs run in this process.

    Args:
        function: must be picklable, as must the items and the results.
        items: consumed lazily, at most two tasks per core ahead of the results.
        item_count: the length of `items`.
    """
    remaining, worker_count, seconds = iter(items), joblib.cpu_count(), 0.0
    for done_count, item in enumerate(remaining, start=1):
        start = time.monotonic()
        result = function(item)
        seconds += time.monotonic() - start
        yield result
        remaining_seconds = seconds / done_count * (item_count - done_count)
        if worker_count > 1 and seconds >= _PROBE_SECONDS and remaining_seconds >= _MIN_PARALLEL_SECONDS:
            task_size = min(int(_TASK_SECONDS * done_count / seconds) + 1, _MAX_TASK_SIZE)
            yield from _map_tasks(function, batched(remaining, task_size), worker_count)


def _map_tasks[T, R](
    function: Callable[[T], R], tasks: Iterable[tuple[T, ...]], worker_count: int
) -> Iterator[R]:
    # `joblib.Parallel` keeps dispatching while its results wait, so it would not bound the memory.
    executor = ProcessPoolExecutor(worker_count, timeout=_IDLE_TIMEOUT_SECONDS, env=_WORKER_ENVIRONMENT)
    pending: deque[Future[list[R]]] = deque()
    try:
        for task in tasks:
            pending.append(executor.submit(_run_task, function, task))
            if len(pending) > 2 * worker_count:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        executor.shutdown()  # waits for the few pending tasks: `kill_workers` races with the manager thread


def _run_task[T, R](function: Callable[[T], R], items: tuple[T, ...]) -> list[R]:
    return list(map(function, items))
