"""Worker processes: requests with a timeout, and suspension of all but the ones that are being timed."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# Held while workers are timed. The driver also holds it for CPU work that would disturb a timing.
TIMING_LOCK = threading.RLock()

_POLL_SECONDS = 0.25
_LOG_TAIL_LENGTH = 4000  # characters
_workers: set["WorkerProcess"] = set()
_interrupted = threading.Event()


class WorkerError(RuntimeError):
    """A worker exited or timed out. The exception's note is the end of its log."""

    def __init__(self, message: str, log_tail: str, timed_out: bool) -> None:
        super().__init__(message)
        self.add_note(log_tail)
        self.timed_out = timed_out

    def print_log(self) -> None:
        print(*self.__notes__, self, sep="\n", file=sys.stderr)


class WorkerProcess:
    """A `benchmarks.throughput.worker`, in a process group with every process that it starts.

    Attributes:
        busy_seconds: the duration of all requests so far, excluding the time for which it was suspended.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        directory: Path,
        environment: Mapping[str, str],
        timeout: float,
        niceness: int,
    ) -> None:
        self.busy_seconds = 0.0
        self._name, self._timeout, self._is_suspended = name, timeout, False
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (`close` closes it)
        with TIMING_LOCK:
            if _interrupted.is_set():
                raise KeyboardInterrupt
            self._process = subprocess.Popen(
                ["nice", f"-n{niceness}", *command],
                cwd=directory,
                env={**os.environ, **environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
                process_group=0,
            )
            _workers.add(self)

    def request(self, arguments: Mapping[str, Any]) -> tuple[Any, int]:
        """Returns the worker's output for `arguments` and its peak memory in bytes.

        Raises:
            WorkerError: it exited, or sent no response within `timeout` seconds and was killed.
        """
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        with suppress(BrokenPipeError):
            print(json.dumps(arguments, default=str), file=stdin, flush=True)
        deadline, is_ready = self.busy_seconds + self._timeout, False
        while not is_ready:
            if self.busy_seconds > deadline:
                raise self._kill_with_error(timed_out=True)
            start = time.monotonic()
            is_ready = bool(select.select([stdout], [], [], _POLL_SECONDS)[0])
            self.busy_seconds += 0 if self._is_suspended else time.monotonic() - start
        if not (response := stdout.readline()):
            raise self._kill_with_error(timed_out=False)
        output, peak_bytes = json.loads(response)
        return output, peak_bytes

    def set_suspended(self, is_suspended: bool) -> None:
        self._is_suspended = is_suspended
        self.send_signal(signal.SIGSTOP if is_suspended else signal.SIGCONT)

    def send_signal(self, signal_number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal_number)

    def close(self) -> None:
        self._kill()
        for stream in (self._process.stdin, self._process.stdout, self._log):
            with suppress(BrokenPipeError):
                assert stream
                stream.close()

    def _kill(self) -> None:
        with TIMING_LOCK:  # the GPU driver's cleanup would disturb a timing
            if self in _workers:
                self.send_signal(signal.SIGKILL)
                _workers.remove(self)
                self._process.wait()

    def _kill_with_error(self, timed_out: bool) -> WorkerError:
        if not timed_out:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=5)  # stdout closes just before the exit status is set
        self._kill()
        self._log.seek(0)
        log_tail = self._log.read()[-_LOG_TAIL_LENGTH:].strip()
        last_line = log_tail.rpartition("\n")[2][:200]
        reason = f"exited with status {self._process.returncode}: {last_line}"
        if timed_out:
            reason = f"exceeded the timeout of {self._timeout:g} s"
        return WorkerError(f"{self._name} {reason}", log_tail, timed_out)


@contextmanager
def run_exclusively(workers: Collection[WorkerProcess]) -> Iterator[None]:
    """Suspends every worker that is not in `workers`, and starts no new one, until the block ends."""
    with TIMING_LOCK:
        others = _workers.difference(workers)
        for worker in others:
            worker.set_suspended(True)
        try:
            yield
        finally:
            for worker in others:
                worker.set_suspended(False)


@contextmanager
def create_thread_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yields threads that drive workers. Neither receives SIGINT, so on Ctrl-C this kills all workers."""
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield pool
    except KeyboardInterrupt:
        _interrupted.set()
        for worker in _workers.copy():
            worker.send_signal(signal.SIGKILL)
        raise
    finally:
        pool.shutdown(cancel_futures=True)
