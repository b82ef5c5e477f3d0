"""Resolves the image paths in a labels table, and formats them for the tables that this package writes."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from core_jax.errors import prefix_errors
from core_jax.io import image_locator
from core_jax.io.archives import FilePath, is_zip, open_zip
from core_jax.io.images import EncodedImage
from ngi_jax.data import records
from ngi_jax.review.corrections import is_corrections_file, load_corrections
from ngi_jax.review.embedded_image import index_embedded_images

if TYPE_CHECKING:
    from ngi_jax.pages.discovery import PageFinder


class DatasetImageLocator(image_locator.ImageLocator):
    """Also resolves paths into a zip file, a corpus index, a corrections file or a page (`a.xml/line_3`)."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._lines_by_page: dict[str, dict[str, EncodedImage]] = {}

    def find(self, name: str) -> EncodedImage:
        name = name.replace("\\", "/")
        page, _, line_id = name.rpartition("/")
        if page.lower().endswith(".xml") and isinstance(file := self.find(page), FilePath) and file.is_file():
            if page not in self._lines_by_page:
                with prefix_errors(file):
                    self._lines_by_page[page] = {
                        page_line.id: page_line for page_line in self._page_finder.open_page(file).lines
                    }
            return self._lines_by_page[page].get(line_id, self._directory / name)
        if is_corrections_file(file := self._directory / page):
            if page not in self._lines_by_page:
                self._lines_by_page[page] = {**index_embedded_images(file, load_corrections(file))}
            return self._lines_by_page[page].get(line_id, self._directory / name)
        zip_match = re.fullmatch(r"(.*?\.zip)/(.+)", name, re.IGNORECASE)
        if zip_match and is_zip(archive := self._directory / zip_match[1]):
            return open_zip(archive, zip_match[2])
        return super().find(name)

    @cached_property
    def _page_finder(self) -> "PageFinder":
        from ngi_jax.pages.discovery import PageFinder

        return PageFinder()

    def _list_archive_images(self, archive: Path) -> Iterable[EncodedImage]:
        return (
            records.read_index(archive)
            if archive.name == records.INDEX_FILENAME
            else super()._list_archive_images(archive)
        )


def get_image_path(image: EncodedImage) -> str:
    """Returns the absolute path that `DatasetImageLocator` resolves to `image` from any directory."""
    path = Path(str(image)).absolute()
    return (_resolve_directory(path.parent) / path.name).as_posix()


@lru_cache(maxsize=64)
def _resolve_directory(directory: Path) -> Path:
    return directory.resolve() if ".." in directory.parts else directory
