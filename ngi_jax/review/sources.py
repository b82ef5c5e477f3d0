"""Finds the input files of a review again, and verifies that they show the same scans."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from core_jax.io.archives import FilePath, is_zip, open_zip
from core_jax.io.images import EncodedImage, open_binary
from ngi_jax.pages.discovery import PageFinder
from ngi_jax.pages.page import Page
from ngi_jax.review.corrections import ReviewPage

logger = logging.getLogger(__name__)


class LayoutSource(NamedTuple):
    """A layout file as it is now. `page` is None if its image is missing."""

    file: FilePath
    page: Page | None


def hash_file(file: EncodedImage) -> str:
    """Returns the value of `ReviewPage.image_hash`."""
    with open_binary(file) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]


class SourceFinder:
    """Searches the recorded path of a page, and then each tail of that path below `directories`."""

    def __init__(self, directories: Iterable[Path]) -> None:
        self._directories, self._page_finder = list(directories), PageFinder()
        self._find_scan = cache(self._search_scan)

    def find_scan(self, page: ReviewPage) -> FilePath | None:
        """Returns the image, TIFF or PDF file of a page with detected lines. Logs a missing one once."""
        return self._find_scan(page.file, page.image_hash)

    def find_layout(self, page: ReviewPage) -> LayoutSource | None:
        """Returns the ALTO or PAGE file of an annotated page, or logs that no file describes its scan."""
        for file in self._iter_candidates(page.file):
            with suppress(ValueError, OSError):
                try:
                    source = self._page_finder.open_page(file)
                except ValueError:
                    # Without its image, only an unchanged file is known to describe the same scan.
                    if file.read_bytes() == page.decompress_layout():
                        return LayoutSource(file, None)
                else:
                    if hash_file(source.image) == page.image_hash:
                        return LayoutSource(file, source)
        logger.warning(
            "%s is missing or no longer refers to the same image; using its copy in the corrections file",
            page.file,
        )
        return None

    def _search_scan(self, recorded_path: str, image_hash: str) -> FilePath | None:
        for file in self._iter_candidates(recorded_path):
            with suppress(ValueError, OSError):
                if hash_file(file) == image_hash:
                    return file
        logger.warning(
            "%s is missing or has changed; to include its images, run the command in its directory",
            recorded_path,
        )
        return None

    def _iter_candidates(self, recorded_path: str) -> Iterator[FilePath]:
        parts = PurePosixPath(recorded_path).parts
        tails = [Path(*parts[start:]) for start in range(1, len(parts))]
        for path in [
            Path(recorded_path),
            *(directory / tail for tail in tails for directory in self._directories),
        ]:
            with suppress(ValueError, OSError, RuntimeError):  # `expanduser` raises the last
                archive = next(filter(is_zip, (path := path.expanduser()).parents), None)
                file = open_zip(archive, path.relative_to(archive).as_posix()) if archive else path
                if file.is_file():
                    yield file
