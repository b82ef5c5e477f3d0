"""Records which command wrote a file, to distinguish its unedited output from any other file.

The record is a checksum of the command, the file name and the content. It is stored in an extended attribute
of the file or, where those are unavailable, in the user's cache. A missing record means "not an output".
"""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

from core_jax.io import disk_cache
from core_jax.io.storage import is_remote

_ATTRIBUTE_NAME = "user.ngi-jax.checksum"


def compute_checksum(command: str, path: Path, content_path: Path) -> bytes:
    """Returns the record for `command` writing the content of `content_path` to `path`."""
    digest = hashlib.sha256(os.fsencode(f"{command}\0{path.name}\0"))
    with content_path.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest().encode()


def record_checksum(path: Path, checksum: bytes) -> None:
    """Stores the result of `compute_checksum` for `path`, unless no storage is writable."""
    if sys.platform == "linux" and not is_remote(path):
        with suppress(OSError):
            return os.setxattr(path, _ATTRIBUTE_NAME, checksum)
    with suppress(OSError):
        if record_path := _get_record_path(path):
            record_path.write_bytes(checksum)


def is_unedited_output(command: str, path: Path) -> bool:
    """Returns whether `command` wrote `path`, and its content has not changed since."""
    return (checksum := _load_checksum(path)) is not None and checksum == compute_checksum(
        command, path, path
    )


def _load_checksum(path: Path) -> bytes | None:
    if sys.platform == "linux" and not is_remote(path):
        with suppress(OSError):
            return os.getxattr(path, _ATTRIBUTE_NAME)
    with suppress(OSError):
        if record_path := _get_record_path(path):
            return record_path.read_bytes()
    return None


def _get_record_path(path: Path) -> Path | None:
    key = hashlib.sha256(os.fsencode(path if is_remote(path) else path.resolve())).hexdigest()
    return directory / key if (directory := disk_cache.get_directory("outputs")) else None
