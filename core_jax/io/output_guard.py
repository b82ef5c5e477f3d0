"""The check that every output path of every command passes before it is written."""

import mimetypes
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from core_jax.io import provenance
from core_jax.io.atomic_write import write_atomically
from core_jax.io.storage import describe_remote_errors, is_remote, parse_path

type InputPaths = Iterable[str | os.PathLike[str] | None]

# `mimetypes` lacks the listed formats in some or all supported Python versions.
_FORMAT_SUFFIXES = {
    *mimetypes.types_map,
    *mimetypes.encodings_map,
    *mimetypes.suffix_map,
    *(".7z", ".alto", ".arpa", ".binary", ".db", ".docx", ".feather", ".hocr", ".jsonl", ".klm", ".markdown"),
    *(".md", ".ndjson", ".npy", ".npz", ".ods", ".odt", ".page", ".parquet", ".pkl", ".pptx", ".rtf"),
    *(".safetensors", ".sqlite", ".webp", ".xhtml", ".xlsm", ".xlsx", ".yaml", ".yml", ".zst"),
}


@dataclass(frozen=True)
class OutputGuard:
    """Checks and writes the output files of one command.

    Attributes:
        command: the command's name. A command replaces only the files that it wrote itself.
        overwrite: whether to also replace other files, except for inputs and write-protected files.
        is_unedited_output: replaces the lookup in `provenance`, for outputs that store their own checksums.
    """

    command: str
    overwrite: bool = False
    is_unedited_output: Callable[[Path], bool] | None = None

    def check_paths(
        self,
        output_paths: Iterable[Path | None],
        input_paths: InputPaths = (),
        suffixes: Collection[str] = (),
        suffix_remedy: str = "",
    ) -> None:
        """Checks that the command may write all of `output_paths`. Call it before any slow work.

        Args:
            output_paths: the files that the command will write; None is ignored.
            input_paths: the files that it reads; None is ignored. For an archive member such as
                `crops.tar/a.png`, the archive is checked. They are iterated only if an output exists.
            suffixes: the lowercase suffixes of the format that will be written; by default, any. A suffix
                that names no file format is always accepted.
            suffix_remedy: an alternative to changing the suffix, for the error message.

        Raises:
            ValueError: an output is an input under any name, has the suffix of another format, is a directory
                or write-protected, or, without `overwrite`, is not the command's unedited output.
        """
        paths = [parse_path(path) for path in output_paths if path]
        _check_not_inputs(paths, input_paths)
        for path in paths:
            suffix = path.suffix.lower()
            if suffixes and suffix not in suffixes and suffix in _FORMAT_SUFFIXES:
                raise ValueError(
                    f"{path}: this output cannot be written as {suffix}; "
                    f"use the suffix {' or '.join(suffixes)}"
                    + (f", or {suffix_remedy}" if suffix_remedy else "")
                )
            self._check_replaceable(path)

    @contextmanager
    def write_file(self, path: Path) -> Iterator[Path]:
        """Like `write_atomically`, but checks `path` again before replacing it, and records its checksum."""
        path, checksum = parse_path(path), None
        with write_atomically(path) as temporary_path:
            yield temporary_path
            if temporary_path != path:  # otherwise it is a pipe or a device
                self._check_replaceable(path)  # it may have been edited while the command was running
                checksum = provenance.compute_checksum(self.command, path, temporary_path)
        if checksum and not self.is_unedited_output:
            provenance.record_checksum(path, checksum)

    def write_bytes(self, path: Path, content: bytes) -> None:
        """Writes `content` with `write_file`."""
        with self.write_file(path) as temporary_path:
            temporary_path.write_bytes(content)

    def _check_replaceable(self, path: Path) -> None:
        if is_remote(path):
            with describe_remote_errors(path):
                is_replaceable = not path.exists() or self._may_replace_content(path)
        elif path.is_dir():
            raise ValueError(f"{path} is a directory; expected a file path")
        elif not path.is_file():
            return
        elif not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):  # root passes `os.access`
            raise ValueError(f"{path} is write-protected; choose another output path, or make it writable")
        else:
            is_replaceable = not path.stat().st_size or self._may_replace_content(path)  # `mktemp` is empty
        if not is_replaceable:
            raise ValueError(
                f"{path} was not written by `{self.command}`, or has been edited since; "
                "choose another output path, or pass --overwrite to replace it"
            )

    def _may_replace_content(self, path: Path) -> bool:
        if self.overwrite:
            return True
        if self.is_unedited_output:
            return self.is_unedited_output(path)
        return provenance.is_unedited_output(self.command, path)


def _check_not_inputs(output_paths: Iterable[Path], input_paths: InputPaths) -> None:
    outputs_by_id = {
        _get_file_id(path): path for path in output_paths if not is_remote(path) and path.is_file()
    }
    for path in filter(None, input_paths) if outputs_by_id else ():
        if output_path := outputs_by_id.get(_get_file_id(Path(path))):
            raise ValueError(f"{output_path} is also an input; choose another output path")


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Returns the device and inode numbers, which all links to a file share, or None if it is missing."""
    try:
        status = path.stat()
    except NotADirectoryError:
        return _get_file_id(path.parent)
    except OSError:
        return None
    return status.st_dev, status.st_ino
