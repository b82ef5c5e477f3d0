"""Graceful shutdown: stops all processes of a run at one step, which can then be checkpointed."""

import json
import signal
import threading
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax.experimental import multihost_utils


class PreemptionHandler:
    """Records SIGINT and SIGTERM for the trainer to poll. A second SIGINT raises `KeyboardInterrupt`.

    In a multi-process run JAX's preemption service catches SIGTERM, on any process, and agrees on one step
    for all. SIGINT is forwarded to that service.
    """

    def __init__(self) -> None:
        self.signal = 0  # the signal that stops the run, the same on every process
        self._received_signal = 0
        self._is_multi_process = jax.process_count() > 1
        self._previous_handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (
                [signal.SIGINT] if self._is_multi_process else [signal.SIGINT, signal.SIGTERM]
            ):
                # None is a handler installed outside Python, which could not be restored.
                if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                    self._previous_handlers[signal_number] = signal.signal(signal_number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def should_stop(self, step: int) -> bool:
        """Every process must call this at every step. It communicates only once a signal has arrived."""
        if not self._is_multi_process:
            self.signal = self._received_signal
        elif multihost_utils.reached_preemption_sync_point(step):
            is_interrupted = multihost_utils.process_allgather(np.int32(self._received_signal)).any()
            self.signal = signal.SIGINT if is_interrupted else signal.SIGTERM
        return bool(self.signal)

    def _handle_signal(self, signal_number: int, _: object) -> None:
        if self._received_signal and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self._received_signal = signal_number
        if self._is_multi_process:
            signal.raise_signal(signal.SIGTERM)


def run_on_first_process(action: Callable[[], None]) -> None:
    """Calls `action` on process 0. If it raises, the other processes exit instead of deadlocking."""
    has_failed = jax.process_index() == 0
    try:
        if jax.process_index() == 0:
            action()
        has_failed = False
    finally:
        if jax.process_count() > 1:
            has_failed = bool(multihost_utils.broadcast_one_to_all(np.int32(has_failed)))
    if has_failed:
        raise SystemExit(1)


def broadcast_from_first_process(function: Callable[[], Any]) -> Any:
    """Calls `function` on process 0 and returns its JSON-serializable result on every process."""
    if jax.process_count() == 1:
        return function()
    encoded = bytearray()
    run_on_first_process(lambda: encoded.extend(json.dumps(function()).encode()))
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(encoded))))
    received = multihost_utils.broadcast_one_to_all(np.frombuffer(encoded.ljust(size), np.uint8))
    return json.loads(received.astype(np.uint8).tobytes())
