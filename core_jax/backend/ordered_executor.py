"""Runs batches concurrently, and yields their results in input order with bounded memory."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor

# A default result for each input index of a chunk, and the futures whose results override those defaults.
type Chunk[T] = tuple[dict[int, T], list[Future[dict[int, T]]]]


def map_chunks_ordered[T](submit_chunk: Callable[[Executor], Chunk[T]], worker_count: int) -> Iterator[T]:
    """Yields the results of successive chunks. Each chunk is submitted before the previous one is awaited.

    Args:
        submit_chunk: submits the next chunk's batches to the executor. An empty chunk ends the stream.
        worker_count: the number of threads.

    Yields:
        One result per input, in the order of each chunk's default results.
    """
    executor = ThreadPoolExecutor(worker_count)
    is_finalizing = sys.is_finalizing  # at exit, the generator is closed after module globals are cleared
    try:
        results, futures = submit_chunk(executor)
        while results:
            next_chunk = submit_chunk(executor)
            for future in futures:
                results |= future.result()
            yield from results.values()
            results, futures = next_chunk
    finally:
        if not is_finalizing():  # by then, `concurrent.futures` has joined its threads
            executor.shutdown(cancel_futures=True)
