"""Exchanges between hosts. Only numeric arrays are sent, and every host must make the same calls."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

_CHUNK_BYTES = 1 << 18  # per host and exchange: one fixed shape compiles once, and bounds device memory


def gather_arrays(array: np.ndarray) -> list[np.ndarray]:
    """Returns each host's numeric `array`. Their dtypes and all sizes but the first must agree."""
    if jax.process_count() == 1:
        return [array]
    sent = np.frombuffer(array.tobytes(), np.uint8)  # as bytes, since JAX would narrow 64-bit values
    sizes = process_allgather(np.frombuffer(np.int64(len(sent)).tobytes(), np.uint8)).view(np.int64)[:, 0]
    received = np.empty((len(sizes), -(-sizes.max() // _CHUNK_BYTES) * _CHUNK_BYTES), np.uint8)
    for start in range(0, sizes.max(), _CHUNK_BYTES):
        chunk = sent[start : start + _CHUNK_BYTES]
        received[:, start : start + _CHUNK_BYTES] = process_allgather(
            np.pad(chunk, (0, _CHUNK_BYTES - len(chunk)))
        )
    return [
        row[:size].view(array.dtype).reshape(-1, *array.shape[1:])
        for row, size in zip(received, sizes, strict=True)
    ]


def sum_over_hosts(array: np.ndarray) -> np.ndarray:
    """Returns the elementwise sum of each host's `array`, which is bitwise the same on all hosts."""
    return np.concatenate(gather_arrays(array[None])).sum(axis=0)


@contextmanager
def propagate_errors() -> Iterator[None]:
    """Raises on every host if the block raises on any, so that none waits at the next collective.

    The block itself must contain no collective.
    """
    _gather_messages("")  # connects the hosts now, as connecting has a short timeout
    try:
        yield
    except BaseException as error:
        _gather_messages(str(error) or type(error).__name__)
        raise
    for host, message in enumerate(_gather_messages("")):
        if message:
            raise ValueError(f"host {host} failed: {message}")


def _gather_messages(message: str) -> list[str]:
    message_bytes = np.frombuffer(message.encode(errors="replace"), np.uint8)
    return [array.tobytes().decode() for array in gather_arrays(message_bytes)]
