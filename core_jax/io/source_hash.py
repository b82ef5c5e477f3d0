"""A hash of source code, for the keys of on-disk caches whose entries depend on that code."""

import hashlib
from importlib import import_module
from pathlib import Path


def hash_source_code(*package_names: str) -> str:
    """Returns the SHA-256 of the paths and contents of all Python files in the packages, at any depth.

    Call it at import time: later, the files may differ from the code that is running.
    """
    digest = hashlib.sha256()
    for package_name in sorted(package_names):
        root = Path(import_module(package_name).__path__[0])
        for path in sorted(root.rglob("[!.]*.py")):  # an editor's lock file may be a dangling symlink
            digest.update(f"{package_name}/{path.relative_to(root).as_posix()}\0".encode())
            digest.update(path.read_bytes() + b"\0")
    return digest.hexdigest()
