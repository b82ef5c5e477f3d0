"""Writes ALTO or PAGE, with one file per page."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import click
from PIL import Image

from core_jax.io.documents import DocumentPage, is_pdf, iter_pages, list_pages
from core_jax.io.images import EncodedImage
from core_jax.io.output_guard import InputPaths
from core_jax.io.output_paths import rebase_path
from ngi_jax.commands.writers.base import OutputOptions, PageResults, assign_page_paths, group_by_document
from ngi_jax.data.inputs import InputItem, ReadInputs
from ngi_jax.pages.page import Page
from ngi_jax.pages.serialization import serialize_page

_JPEG_QUALITY = 90


class XmlWriter:
    """Writes one page to standard output or a file, or any number to a directory or zip file.

    A layout file refers to the image of one page. If the input is no such file, or the output is a zip file,
    the image is written next to the layout file.
    """

    def __init__(self, inputs: ReadInputs, options: OutputOptions, format_name: str) -> None:
        if options.keep_text:  # the copy would mark transcriptions as predictions
            raise ValueError(f"--format {format_name} does not support --keep-text; choose another --format")
        self._items, self._options, self._format_name = inputs.items, options, format_name
        out, self._is_zip = options.path, options.suffix == ".zip"
        is_directory = out is not None and options.suffix not in (".xml", ".zip")
        if out and is_directory and out.is_file():
            raise ValueError(f"-o must be a directory, to contain one file per page, but {out} is a file")
        directory = out if out and is_directory else Path()
        self._page_paths = assign_page_paths(inputs.items, options.pages, directory, ".xml")
        if not is_directory and not self._is_zip:
            if (page_count := len(self._page_paths)) > 1:
                raise ValueError(
                    f"-o must be a directory or a .zip file, because there are {page_count:,} pages"
                )
            self._page_paths = dict.fromkeys(self._page_paths, out or Path())
        self._image_suffixes = [self._select_image_suffix(item) if out else None for item in inputs.items]

    def check_paths(self, input_paths: InputPaths) -> None:
        if not (out := self._options.path):
            return
        guard, input_paths = self._options.guard, list(input_paths)
        paths = [out] if self._is_zip else list(self._page_paths.values())
        # Without a trailing slash, a new directory may not be named like a file of another format.
        paths = paths if self._options.is_directory else list(dict.fromkeys([out, *paths]))
        guard.check_paths(paths, input_paths, (".xml", ".zip"), "end a directory with a slash")
        if not self._is_zip:
            guard.check_paths(map(self._get_image_path, self._page_paths), input_paths)

    def write_pages(self, results: PageResults) -> None:
        files, guard = self._serialize_pages(results), self._options.guard
        if (out := self._options.path) is None:
            for _, content in files:
                click.echo(content, nl=False)
        elif self._is_zip:
            with (
                guard.write_file(out) as temporary_path,
                zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
            ):
                for path, content in files:
                    archive.writestr(path.as_posix(), content)
        else:
            for path, content in files:
                guard.write_bytes(path, content)

    def _select_image_suffix(self, item: InputItem) -> str | None:
        """Returns the suffix of the page images to write for `item`, or None if there are none."""
        if not isinstance(source := item.source, EncodedImage):
            return None
        if _needs_rendering(source):
            return ".jpg"
        return Path(item.file).suffix if self._is_zip or not isinstance(source, Path) else None

    def _get_image_path(self, key: tuple[int, int]) -> Path | None:
        suffix = self._image_suffixes[key[0]]
        return None if suffix is None else self._page_paths[key].with_suffix(suffix)

    def _serialize_pages(self, results: PageResults) -> Iterator[tuple[Path, bytes]]:
        for index, document_results in group_by_document(results):
            source = cast(EncodedImage, self._items[index].source)
            item = self._items[index]
            scan = item.source.image if isinstance(item.source, Page) else source
            rendered_pages = iter_pages(source, self._options.pages)  # lazy
            for page in filter(None, (page for _, page in document_results)):
                path, image_name = self._page_paths[index, page.number], str(scan)
                if image_path := self._get_image_path((index, page.number)):
                    is_rendered = page.is_pdf or page.page_count > 1
                    yield (
                        image_path,
                        _encode_page(rendered_pages, page.number) if is_rendered else source.read_bytes(),
                    )
                    image_name = image_path.name
                elif scan is not source and (self._is_zip or not isinstance(scan, Path)):
                    image_name = scan.name
                elif self._options.path:
                    image_name = rebase_path(image_name, path.parent.resolve())
                yield path, serialize_page(page, self._format_name, image_name)


def _needs_rendering(source: EncodedImage) -> bool:
    try:
        return is_pdf(source) or list_pages(source)[1] > 1
    except (ValueError, OSError):  # reading the document reports it
        return False


def encode_page_image(image: Image.Image) -> bytes:
    """Returns the JPEG file of a page that has no image file of its own."""
    image.save(buffer := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()


def _encode_page(pages: Iterator[object], number: int) -> bytes:
    """Advances `pages` to page `number`, and returns it as a JPEG file."""
    for page in pages:
        if isinstance(page, DocumentPage) and page.number == number:
            return encode_page_image(page.image)
    raise ValueError(f"page {number} is no longer readable: the document changed while in use")
