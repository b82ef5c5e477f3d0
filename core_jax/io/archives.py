"""Uniform access to the files in a directory or a zip archive, without extracting the archive."""

import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path

from core_jax.io.images import find_files, get_natural_sort_key

TABLE_SUFFIXES = (".tsv", ".csv", ".txt", ".xlsx")
MAX_ZIP_MEMBER_BYTES = 1 << 29  # fits an uncompressed 16-bit color scan of `images.MAX_PIXELS`


class ZipPath(zipfile.Path):
    """A picklable path to a zip archive or one of its members. Read errors are raised as `ValueError`."""

    def __reduce__(self) -> tuple[Callable[[Path, str], "ZipPath"], tuple[Path, str]]:
        return open_zip, (Path(str(self.root.filename)), self.at)

    @property
    def size(self) -> int:
        return self.root.getinfo(self.at).file_size

    def iterdir(self) -> Iterator["ZipPath"]:
        """Iterates over a cached index, whereas `zipfile` would scan the archive for each directory."""
        return (ZipPath(self.root, name) for name in _index_directories(self.root)[self.at.rstrip("/")])

    def read_bytes(self) -> bytes:
        if not self.is_file():
            raise ValueError("the zip file has no such member")
        if self.size > MAX_ZIP_MEMBER_BYTES:
            raise ValueError(
                f"the uncompressed size, {self.size:,} bytes, is over the limit of "
                f"{MAX_ZIP_MEMBER_BYTES:,} bytes"
            )
        try:
            with self.root.open(self.at) as file:
                return file.read(self.size)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ValueError(f"the file cannot be extracted ({error})") from error


FilePath = Path | ZipPath  # not a `type` statement, which `isinstance` rejects


def get_absolute_path(file: object) -> str:
    """Returns the normalized absolute path of `file`, for comparisons. Symbolic links are not resolved."""
    return os.path.abspath(str(file))  # noqa: PTH100 (unlike `resolve`, it makes no file system calls)


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def open_zip(path: Path, member: str = "") -> ZipPath:
    """Returns the path of `member` in the archive at `path`; by default, the archive's root."""
    return ZipPath(_open_archive(path, (path.absolute(), path.stat().st_mtime_ns, os.getpid())), member)


@lru_cache(maxsize=8)
def _open_archive(path: Path, cache_key: object) -> zipfile.ZipFile:
    """Opens an archive, which reads its entire index. `cache_key` includes the process id, because
    processes cannot share a file offset.
    """
    try:
        return zipfile.Path(path).root
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path}: the zip file is corrupt ({error})") from error


@lru_cache(maxsize=8)
def _index_directories(archive: zipfile.ZipFile) -> dict[str, list[str]]:
    members_by_directory = defaultdict(list)
    for name in archive.namelist():
        members_by_directory[name.rstrip("/").rpartition("/")[0]].append(name)
    return members_by_directory


def list_files_recursively(path: Path, suffixes: Collection[str] | None = None) -> list[FilePath]:
    """Lists the files in a directory or zip archive at any depth, excluding hidden ones.

    Args:
        path: the directory or zip archive.
        suffixes: the lowercase file name suffixes to include, such as ".xml". None includes every file.

    Returns:
        The files in natural sort order (`2.png` before `10.png`).
    """
    if not is_zip(path):
        return [*find_files(path, suffixes)]
    archive = open_zip(path).root
    members = (
        ZipPath(archive, name)
        for name in sorted(archive.namelist(), key=get_natural_sort_key)
        if not any(part.startswith(".") for part in name.split("/") if part != ".")
    )
    return [
        member
        for member in members
        if (suffixes is None or member.suffix.lower() in suffixes) and not member.is_dir()
    ]
