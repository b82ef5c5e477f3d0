"""Atomic file writes: after a failure, the previous file is intact."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from core_jax.io.storage import describe_remote_errors, is_remote, parse_path

PARTIAL_PREFIX = ".partial-"  # marks a file that is being written, or whose writer was killed
DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` if the block exits without an error.

    Args:
        path: a local path, whose parent directories are created, or a `gs://` URL.

    Yields:
        A local path to write to, even for Cloud Storage, where the upload is atomic. For a pipe or a device,
        it is `path` itself.

    Raises:
        ValueError: `path` is a directory.
    """
    if is_remote(destination := parse_path(path)):
        with tempfile.TemporaryDirectory() as directory:
            yield (temporary_path := Path(directory, destination.name))
            content = temporary_path.read_bytes()
        with describe_remote_errors(destination):
            destination.write_bytes(content)
        return
    if Path(path).is_dir():
        raise ValueError(f"{path} is a directory; expected a file path")
    if Path(path).exists() and not Path(path).is_file():
        with attach_filename(path):
            yield Path(path)  # a pipe or a device cannot be renamed over
        return
    target_path = Path(path).resolve()
    target_path.parent.mkdir(parents=True, exist_ok=True)
    # Writers choose a format by the suffix, and the name may already have the maximum length.
    temporary_path = target_path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}.{target_path.name[-50:]}")
    try:
        with attach_filename(path, temporary_path):
            yield temporary_path
            if target_path.exists():
                with temporary_path.open("r+b") as file:
                    os.fsync(file)  # otherwise a power failure could lose both versions
                temporary_path.chmod(target_path.stat().st_mode)
            temporary_path.replace(target_path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def attach_filename(path: str | os.PathLike[str], temporary_path: Path | None = None) -> Iterator[None]:
    """Sets `path` as the file name of an `OSError` from the block that names `temporary_path`, or that
    reports a full disk and names no file.
    """
    try:
        yield
    except OSError as error:
        if (error.errno in DISK_FULL_ERRNOS and not error.filename) or (
            temporary_path and error.filename == str(temporary_path)
        ):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
