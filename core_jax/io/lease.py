"""A lock for Cloud Storage, which has no file locks: an object that its holder keeps renewing."""

import json
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from filelock import Timeout

from core_jax.io.storage import describe_remote_errors

_RENEWAL_INTERVAL_SECONDS = 10.0
_DURATION_SECONDS = 45.0
_POLL_INTERVAL_SECONDS = 2.0

logger = logging.getLogger(__name__)


@contextmanager
def hold_lease(path: Path) -> Iterator[None]:
    """Holds the lease at the `gs://` path. It waits for the lease of a killed process to expire.

    Raises:
        filelock.Timeout: another process holds the lease.
    """
    with describe_remote_errors(path.parent):
        lease = _Lease(path)
        is_acquired = lease.acquire()
    if not is_acquired:
        raise Timeout(str(path))
    released = threading.Event()

    def renew_until_released() -> None:
        while not released.wait(_RENEWAL_INTERVAL_SECONDS):
            with suppress(Exception):  # the next renewal retries, and a lasting outage fails a checkpoint
                if not lease.is_owned():
                    logger.warning("%s: the lease has expired, and another run may be writing there", path)
                    return
                lease.write(mode="overwrite")

    (renewer := threading.Thread(target=renew_until_released, daemon=True)).start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(Exception):  # a lease that is not deleted expires
            if lease.is_owned():
                lease.delete()


class _Lease:
    """Uses fsspec directly, because `epath` has no exclusive creation and reads through a listing cache."""

    def __init__(self, path: Path) -> None:
        self._file_system, self._url, self._owner = fsspec.filesystem("gs"), str(path), uuid.uuid4().hex

    def acquire(self) -> bool:
        if previous := self._read():
            remaining_seconds = min(previous["expiry_time"] - time.time(), _DURATION_SECONDS)
            deadline = time.monotonic() + remaining_seconds
            if remaining_seconds > 0:
                logger.warning(
                    "%s: waiting up to %.0f s for this lease to expire", self._url, remaining_seconds
                )
            while (current := self._read()) == previous and time.monotonic() < deadline:
                time.sleep(_POLL_INTERVAL_SECONDS)
            if current == previous:
                self.delete()
        try:
            self.write(mode="create")  # `ifGenerationMatch=0`: it fails if the object exists
        except FileExistsError:
            return False
        return True

    def is_owned(self) -> bool:
        return self._read().get("owner") == self._owner

    def write(self, mode: str) -> None:
        content = json.dumps({"owner": self._owner, "expiry_time": time.time() + _DURATION_SECONDS})
        self._file_system.pipe_file(self._url, content.encode(), mode=mode)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._file_system.rm_file(self._url)

    def _read(self) -> dict[str, Any]:
        """Returns {} if there is no lease. A directory copied from a disk has an empty lock file instead."""
        try:
            return json.loads(self._file_system.cat_file(self._url) or '{"expiry_time": 0}')
        except FileNotFoundError:
            return {}
