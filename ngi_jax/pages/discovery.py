"""Finds the pages of an eScriptorium or Transkribus export, and the image of each page."""

import logging
import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple, cast
from urllib.parse import unquote

from core_jax.io.archives import FilePath, ZipPath, get_absolute_path
from core_jax.io.images import IMAGE_SUFFIXES, format_file_error
from ngi_jax.pages.document import FORMATS, Document, UnsupportedXmlError
from ngi_jax.pages.page import Page

MAX_XML_BYTES = 100_000_000  # about 10 times the size of a newspaper page with glyph-level annotations

logger = logging.getLogger(__name__)


class DiscoveredPages(NamedTuple):
    pages: list[Page]
    errors: list[str]  # one message per file that could not be opened


def find_pages(
    files: Iterable[FilePath], preferred_format: str = "page", explicit_paths: Collection[str] = ()
) -> DiscoveredPages:
    """Opens the ALTO and PAGE files among `files`.

    Args:
        files: XML files.
        preferred_format: "alto" or "page", the format to use for an image that has both. The default is PAGE,
            because it is the native format of Transkribus, whose ALTO export has no polygons.
        explicit_paths: paths that the user listed explicitly. XML that is neither ALTO nor PAGE is an error
            if it is one of these, and is otherwise ignored.

    Returns:
        The pages in the order of `files`, and an error message for each file that could not be opened.
    """
    finder, pages, errors = PageFinder(), [], []
    for file in files:
        try:
            pages.append(finder.open_page(file))
        except (ValueError, OSError) as error:
            if not isinstance(error, UnsupportedXmlError) or str(file) in explicit_paths:
                errors.append(format_file_error(file, error))
    preferred_images = {get_absolute_path(page.image) for page in pages if page.format == preferred_format}

    def is_duplicate(page: Page) -> bool:
        return page.format != preferred_format and get_absolute_path(page.image) in preferred_images

    if duplicates := [page for page in pages if is_duplicate(page)]:
        logger.warning(
            "skipped %s%s: the same page also exists in %s format",
            duplicates[0].file,
            f" and {len(duplicates) - 1:,} more" if len(duplicates) > 1 else "",
            FORMATS[preferred_format].NAME,
        )
    unique_pages = [page for page in pages if not is_duplicate(page)]
    for page in unique_pages:
        if not page.lines:
            logger.warning("%s has no lines; `ngi-jax read` detects them if it is given the image", page.file)
        elif region_ids := page.unsegmented_region_ids:
            logger.warning(
                "skipped %s of %s: the region has text but no lines; segment it before export",
                ", ".join(region_ids),
                page.file,
            )
    return DiscoveredPages(unique_pages, errors)


class _DirectoryListing(NamedTuple):
    images: dict[str, list[FilePath]]  # indexed by normalized name and by normalized stem
    subdirectories: list[FilePath]
    has_xml: bool


class PageFinder:
    """Opens layout files and locates their images. Directory listings are cached."""

    def __init__(self) -> None:
        self._listings: dict[str, _DirectoryListing] = {}

    def open_page(self, file: FilePath) -> Page:
        """Parses an ALTO or PAGE file and locates its image, without decoding it.

        Raises:
            ValueError: if `file` is invalid or exceeds `MAX_XML_BYTES`, or its image is missing or ambiguous.
            OSError: if `file` cannot be read.
        """
        if (size := file.size if isinstance(file, ZipPath) else file.stat().st_size) > MAX_XML_BYTES:
            raise ValueError(f"the file has {size:,} bytes, over the limit of {MAX_XML_BYTES:,} bytes")
        document = Document.parse(file.read_bytes())
        return Page(file, document, self._find_image(file, document.layout.image))

    def _find_image(self, file: FilePath, declared_path: str) -> FilePath:
        """Tries `declared_path`, then searches for its name, its stem, and the stem of `file`."""
        path = PurePosixPath(declared_path.replace("\\", "/"))
        directory = cast(FilePath, file.parent)
        if len(path.parts) > 1 and not path.is_absolute():
            for base_directory in (directory, _get_parent(directory)):
                if (image := cast(FilePath, base_directory / str(path))).is_file():
                    return image
        for name in filter(None, (path.name, unquote(path.name), path.stem, file.stem)):
            for search_directories in self._iter_search_directories(directory):
                matches = [
                    image
                    for listing in map(self._list_directory, search_directories)
                    for image in listing.images.get(_normalize_name(name), [])
                ]
                matches = [image for image in matches if image.name == name] or matches
                if len(matches) > 1:
                    raise ValueError(
                        f"its image is ambiguous: {matches[0]} or {matches[1]}; move one of them"
                    )
                if matches:
                    return matches[0]
        raise ValueError(
            f"its image {path.name or file.stem} is not in the same directory, the parent directory, or a "
            "subdirectory of either; include the images in the export"
        )

    def _iter_search_directories(self, directory: FilePath) -> Iterator[list[FilePath]]:
        """Yields groups of directories, nearest first.

        A subdirectory that contains XML is skipped: it is another document, whose filenames may be the same.
        """
        yield [directory]
        yield [parent := _get_parent(directory)]
        for base_directory in (directory, parent):
            subdirectories = self._list_directory(base_directory).subdirectories
            yield [path for path in subdirectories if not self._list_directory(path).has_xml]

    def _list_directory(self, directory: FilePath) -> _DirectoryListing:
        if (key := str(directory)) not in self._listings:
            try:
                entries: list[FilePath] = [
                    entry for entry in directory.iterdir() if not entry.name.startswith(".")
                ]
            except OSError:
                entries = []
            images: dict[str, list[FilePath]] = {}
            other_entries = []
            for entry in entries:
                if entry.suffix.lower() in IMAGE_SUFFIXES:
                    for name in (entry.name, entry.stem):
                        images.setdefault(_normalize_name(name), []).append(entry)
                else:
                    other_entries.append(entry)
            subdirectories = [entry for entry in other_entries if _is_directory(entry)]
            has_xml = any(entry.suffix.lower() == ".xml" for entry in other_entries)
            self._listings[key] = _DirectoryListing(images, subdirectories, has_xml)
        return self._listings[key]


def _is_directory(entry: FilePath) -> bool:
    return entry.is_dir() if isinstance(entry, ZipPath) else os.path.isdir(entry)  # noqa: PTH112 (never raises)


def _get_parent(directory: FilePath) -> FilePath:
    if isinstance(directory, Path):
        return Path(os.path.normpath(directory / ".."))
    return cast(FilePath, directory.parent)


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
