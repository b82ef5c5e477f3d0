"""Clean exits on SIGINT, SIGTERM and SIGHUP. Entry points import this first: it needs only the stdlib."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

_MESSAGES = {"SIGINT": "interrupted", "SIGTERM": "terminated", "SIGHUP": "hangup"}
_RETRY_SECONDS = 0.02
_DEFERRAL_TIMEOUT_SECONDS = 10


class _Terminated(BaseException):
    """Raised on SIGTERM and SIGHUP, whose default action would exit without deleting temporary files."""


class _SignalHandler:
    """Raises an exception for a signal, after any import in progress has finished.

    An exception during the import of an extension module becomes an `ImportError` or aborts the process.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self.retry_timer: threading.Timer | None = None
        self._deadline = 0.0

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        if self.signal_number and not self.retry_timer and signal.Signals(signal_number).name == "SIGHUP":
            return  # both the terminal and the shell send it, and the second would interrupt the cleanup
        self.signal_number = signal_number
        self._deadline = self._deadline or time.monotonic() + _DEFERRAL_TIMEOUT_SECONDS
        self.cancel_retry()
        if _is_uninterruptible(frame) and time.monotonic() < self._deadline:
            self.retry_timer = threading.Timer(_RETRY_SECONDS, signal.raise_signal, [signal_number])
            self.retry_timer.start()
        else:
            raise KeyboardInterrupt if signal_number == signal.SIGINT else _Terminated

    def cancel_retry(self) -> None:
        if self.retry_timer:
            self.retry_timer.cancel()
        self.retry_timer = None


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """On a signal, unwinds the block, prints one line and exits with 128 plus the signal's number.

    A signal that the process ignores, as under `nohup`, stays ignored.
    """
    handler = _SignalHandler()
    previous_handlers = {
        number: signal.signal(number, handler)
        for number in signal.Signals
        if number.name in _MESSAGES and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
        if handler.retry_timer:
            raise _Terminated
    except (KeyboardInterrupt, _Terminated):
        _exit_for_signal(signal.Signals(handler.signal_number or signal.SIGINT))
    finally:
        handler.cancel_retry()
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def _is_uninterruptible(frame: FrameType | None) -> bool:
    """Returns whether `frame` is in an import, or in JAX's GC callback, which would discard an exception."""
    while frame:
        if frame.f_code.co_name in ("_find_and_load", "_xla_gc_callback"):
            return True
        frame = frame.f_back
    return False


def _exit_for_signal(number: signal.Signals) -> NoReturn:
    with suppress(OSError):  # after SIGHUP, the terminal is closed
        print(f"error: {_MESSAGES[number.name]}", file=sys.stderr)
    sys.exit(128 + number)
