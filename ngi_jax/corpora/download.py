"""Finds files in an unpacked corpus download at any depth, since distributions nest them differently."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from core_jax.io.image_locator import list_path_suffixes
from core_jax.io.images import EncodedImage
from ngi_jax.data import id_lists


@dataclass(frozen=True, slots=True)
class CorpusEntry:
    """A word or line of a corpus."""

    name: str
    image: EncodedImage | None  # None if the download lacks it
    text: str
    split: str
    writer: str
    box: tuple[int, int, int, int] | None = None  # left, top, right and bottom, where `image` is a page
    source_paths: tuple[Path, ...] = ()  # the files that `image` is computed from, if it is not a file


class IncompleteDownloadError(Exception):
    """The message names the file or data that the download lacks."""


class CorpusDownload:
    """An index of the files below a directory, excluding hidden directories."""

    def __init__(self, directory: Path) -> None:
        self._files: dict[str, list[Path]] = defaultdict(list)
        visited = {directory.resolve()}
        for parent, subdirectories, names in os.walk(directory, followlinks=True):
            resolved_names = {
                Path(parent, name).resolve(): name
                for name in sorted(subdirectories)
                if not name.startswith(".")
            }
            subdirectories[:] = [name for path, name in resolved_names.items() if path not in visited]
            visited.update(resolved_names)
            for name in names:
                self._files[name].append(Path(parent, name))

    def find_matching_files(self, pattern: str) -> list[Path]:
        is_match = re.compile(pattern, re.IGNORECASE).fullmatch
        return sorted(path for name, paths in self._files.items() if is_match(name) for path in paths)

    def find_file(self, name: str, pattern: str = "") -> Path:
        """Returns the file called `name`, or matching `pattern` if distributions spell it differently."""
        if not (candidates := self.find_matching_files(pattern or re.escape(name))):
            raise IncompleteDownloadError(name)
        if len({path.read_bytes() for path in candidates}) > 1:
            raise ValueError(
                f"there are different copies of {name} ({', '.join(map(str, candidates))}); keep one"
            )
        return candidates[0]

    def find_image(self, name: str) -> Path | None:
        """Returns the file whose path ends in `name`, or None."""
        suffixes = list_path_suffixes(name)
        candidates = self._files.get(suffixes[-1], [])
        return next((path for path in candidates if f"/{path.as_posix()}".endswith(f"/{suffixes[0]}")), None)


def parse_rows(path: Path, pattern: str, row_format: str) -> Iterator[tuple[str, ...]]:
    """Yields the groups of `pattern` for each line that is not blank or a comment.

    Raises:
        ValueError: a line does not match. The message quotes `row_format` as the expected format.
    """
    try:
        for line_number, line in id_lists.read_numbered_lines(path):
            if not (match := re.fullmatch(pattern, " ".join(line.split()))):
                raise ValueError(f"line {line_number} is not `{row_format}`")
            yield match.groups("")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
