"""Checks that no other user can modify a path or redirect it.

The checks use POSIX owners and modes. Windows has neither, so every path passes there.
"""

import os
import stat
import sys
from functools import cache
from pathlib import Path

_ROOT_ID = 0


class UnsafePathError(PermissionError):
    """Another user can modify or redirect a path. The message names the path and the reason."""


def check_private(path: Path) -> None:
    """Raises `UnsafePathError` unless `path` belongs to this user, is no symlink and has no other writer."""
    if sys.platform == "win32":
        return
    status = path.lstat()
    if status.st_uid != os.geteuid():
        raise UnsafePathError(f"{path} belongs to another user (uid {status.st_uid})")
    if stat.S_ISLNK(status.st_mode):
        raise UnsafePathError(f"{path} is a symbolic link")
    _check_mode(path, status)


def create_private_directory(path: Path) -> Path:
    """Creates `path` and its missing parents with mode 700, and returns it with symlinks resolved.

    Raises:
        UnsafePathError: the directory fails `check_private`, or another user can replace one of its
            ancestors or a symlink that leads to it. The superuser is trusted.
        OSError: the directory cannot be created.
    """
    directory = _create_trusted_directory(path.absolute())
    check_private(directory)
    return directory


def _create_trusted_directory(path: Path) -> Path:
    """Resolves `path` from the root down, checking each component before anything is created in it."""
    if sys.platform == "win32":
        path.mkdir(parents=True, exist_ok=True)
        return path
    if path != path.parent:
        path = _create_trusted_directory(path.parent) / path.name
    if not os.path.lexists(path):
        path.mkdir(mode=0o700, exist_ok=True)
    status = path.lstat()
    if status.st_uid not in (os.geteuid(), _ROOT_ID):
        raise UnsafePathError(f"{path} belongs to another user (uid {status.st_uid})")
    if stat.S_ISLNK(status.st_mode):
        path.stat()  # raises for a dangling link or a loop
        return _create_trusted_directory(path.parent / path.readlink())
    if not status.st_mode & stat.S_ISVTX:  # in a sticky directory, only an entry's owner can replace it
        _check_mode(path, status)
    return path


def _check_mode(path: Path, status: os.stat_result) -> None:
    has_group_writers = status.st_mode & stat.S_IWGRP and (
        status.st_gid != _find_private_group_id() or _has_acl(path)
    )
    if has_group_writers or status.st_mode & stat.S_IWOTH:
        raise UnsafePathError(f"other users can write to {path} (mode {stat.S_IMODE(status.st_mode):o})")


@cache
def _find_private_group_id() -> int | None:
    """Returns the user private group, if any. Systems that have one set the umask to 002."""
    import grp
    import pwd

    try:
        user = pwd.getpwuid(os.geteuid())
        group = grp.getgrgid(user.pw_gid)
    except KeyError:
        return None
    is_private = group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}
    return group.gr_gid if is_private and group.gr_gid != _ROOT_ID else None  # services share group 0


def _has_acl(path: Path) -> bool:
    """Returns whether the group bits of the mode are the mask of an ACL, which may name other users."""
    return sys.platform == "linux" and "system.posix_acl_access" in os.listxattr(path)
