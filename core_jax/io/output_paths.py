"""Output paths for a command that writes one file per input, and input paths as an output refers to them."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path


def assign_output_paths(
    inputs: Sequence[Path], output_directory: Path, suffix: str, reserved_paths: Iterable[Path] = ()
) -> list[Path]:
    """Assigns a unique output path to each input, keeping the subdirectories below their common parent.

    Paths are compared case-insensitively. Collisions are numbered: `a.xlsx`, `a-2.xlsx`, `a-3.xlsx`.

    Args:
        inputs: the input files.
        output_directory: the root of the outputs.
        suffix: the outputs' file name suffix, such as ".xlsx".
        reserved_paths: paths that must not be assigned.

    Returns:
        One path per input, in order.
    """
    inputs = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100 (does not resolve symlinks)
    common_parent = os.path.commonpath([path.parent for path in inputs])
    used_keys = set(map(_get_comparison_key, reserved_paths))
    paths = []
    for source in inputs:
        base_path = output_directory / source.relative_to(common_parent).with_suffix(suffix)
        candidates = (base_path.with_stem(f"{base_path.stem}-{n}") if n > 1 else base_path for n in count(1))
        paths.append(next(path for path in candidates if _get_comparison_key(path) not in used_keys))
        used_keys.add(_get_comparison_key(paths[-1]))
    return paths


def rebase_path(path: str, directory: Path) -> str:
    """Returns `path`, which is absolute or relative to the current directory, as seen from `directory`.

    Args:
        path: a file, or a member of an archive. An absolute path is returned unchanged.
        directory: an absolute path without symlinks.
    """
    if (source := Path(path)).is_absolute():
        return path
    if ".." in source.parts:  # `relpath` would collapse `symlink/..` incorrectly
        source = source.parent.resolve() / source.name
    try:
        return Path(os.path.relpath(source, directory)).as_posix()
    except ValueError:  # on another Windows drive
        return str(source.absolute())


def _get_comparison_key(path: Path) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold()
