"""The interface of the writers of `ngi-jax read`, and the output paths that they have in common."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Protocol, Self

from core_jax.cli.output_options import is_directory_argument
from core_jax.io.archives import get_absolute_path
from core_jax.io.documents import list_pages
from core_jax.io.images import EncodedImage
from core_jax.io.output_guard import InputPaths, OutputGuard
from core_jax.io.output_paths import assign_output_paths
from core_jax.io.page_selection import PageSelection
from ngi_jax.data.inputs import InputItem
from ngi_jax.pages.results import PageReading

# For each page in input order: the index of its document in `ReadInputs.items`, and its reading. An
# unreadable page or document, which has been reported, is None. Every document has at least one item.
type PageResults = Iterator[tuple[int, PageReading | None]]


@dataclass(frozen=True)
class OutputOptions:
    """The options of `ngi-jax read` that writers depend on.

    Attributes:
        path: the file or directory of `--out`, or None for standard output.
        is_directory: whether `path` is an existing directory, or was given with a trailing slash.
    """

    path: Path | None
    is_directory: bool
    guard: OutputGuard
    n_best: int
    pages: PageSelection
    keep_text: bool

    @classmethod
    def parse(
        cls, out: str | None, guard: OutputGuard, n_best: int, pages: PageSelection, keep_text: bool
    ) -> Self:
        path, is_directory = Path(out) if out else None, bool(out and is_directory_argument(out))
        if path and is_directory and path.is_file():
            raise ValueError(f"-o must be a directory, because it ends with a slash, but {path} is a file")
        return cls(path, is_directory, guard, n_best, pages, keep_text)

    @property
    def suffix(self) -> str:
        """The lowercase suffix of an output file, or ""."""
        return self.path.suffix.lower() if self.path and not self.is_directory else ""


class Writer(Protocol):
    def check_paths(self, input_paths: InputPaths) -> None:
        """Raises ValueError unless all output files may be written. It is called before any page is read."""

    def write_pages(self, results: PageResults) -> None:
        """Consumes all of `results`. With `--out`, at least one of them is readable."""


def require_page(results: PageResults) -> PageResults | None:
    """Returns an iterator over all of `results`, or None if every page was unreadable."""
    unreadable: list[tuple[int, PageReading | None]] = []
    for result in results:
        if result[1]:
            return chain(unreadable, [result], results)
        unreadable.append(result)
    return None


def group_by_document(results: PageResults) -> Iterator[tuple[int, PageResults]]:
    """Yields the index and the results of each document that has a readable page."""
    for index, document_results in groupby(results, itemgetter(0)):
        if (readable := require_page(document_results)) is not None:
            yield index, readable


def derive_input_name(items: Sequence[InputItem]) -> str:
    """Returns the stem of the only input, or of the directory that contains all `items`."""
    return Path(os.path.commonpath([get_absolute_path(item.file) for item in items])).stem or "scans"


def assign_page_paths(
    items: Sequence[InputItem], pages: PageSelection, directory: Path, suffix: str
) -> dict[tuple[int, int], Path]:
    """Returns a path for each (document index, page number), such as `letters-0003.txt` or `scan.txt`."""
    names = {}
    for index, (source, file, _) in enumerate(items):
        numbers, page_count = list_pages(source, pages) if isinstance(source, EncodedImage) else ([1], 1)
        path = Path(file)
        for number in numbers:
            names[index, number] = path.with_stem(f"{path.stem}-{number:04}") if page_count > 1 else path
    return dict(zip(names, assign_output_paths(list(names.values()), directory, suffix), strict=True))
