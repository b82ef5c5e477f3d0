"""Expands the path arguments of `ngi-jax read` into images, PDF files and layout files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from core_jax.io.archives import TABLE_SUFFIXES, FilePath, get_absolute_path, is_zip, list_files_recursively
from core_jax.io.documents import DOCUMENT_SUFFIXES
from core_jax.io.images import EncodedImage
from core_jax.io.unread_files import create_no_inputs_error, log_unread_files

if TYPE_CHECKING:
    from ngi_jax.pages.page import Page

_INPUT_SUFFIXES = DOCUMENT_SUFFIXES | {".xml"}


class InputItem(NamedTuple):
    source: "EncodedImage | Page"  # an image, a TIFF or PDF file, or an ALTO or PAGE file with its image
    file: str
    lm: str = ""  # from a manifest


@dataclass
class ReadInputs:
    items: list[InputItem] = field(default_factory=list)
    pages: list["Page"] = field(default_factory=list)  # the ALTO and PAGE files among `items`
    errors: list[str] = field(default_factory=list)  # one for each layout file that failed to load
    files: list[str] = field(default_factory=list)  # all input paths, which no output may overwrite


def collect_inputs(paths: Sequence[Path], preferred_format: str) -> ReadInputs:
    """Lists the documents to read, without decoding them, and logs the files that are not read.

    Args:
        paths: images, PDF, ALTO or PAGE files, manifests, directories and zip files.
        preferred_format: "alto" or "page", for a page that exists in both formats.

    Returns:
        The items in input order. An image that an ALTO or PAGE file describes is not a separate item.

    Raises:
        ValueError: a directory or zip file has no inputs, or a manifest is malformed.
    """
    candidates: list[InputItem] = []
    explicit_paths: set[str] = set()
    other_files: list[str] = []
    for path in paths:
        if path.is_dir() or is_zip(path):
            files = list_files_recursively(path)
            if not (
                items := [
                    InputItem(file, str(file)) for file in files if file.suffix.lower() in _INPUT_SUFFIXES
                ]
            ):
                raise create_no_inputs_error(
                    f"{path} contains no images and no PDF, ALTO or PAGE files", files
                )
            candidates += items
            other_files += (str(file) for file in files if file.suffix.lower() not in _INPUT_SUFFIXES)
        else:
            candidates += (
                explicit_items := _read_manifest(path)
                if path.suffix.lower() in TABLE_SUFFIXES
                else [InputItem(path, str(path))]
            )
            explicit_paths.update(item.file for item in explicit_items)

    inputs = ReadInputs(files=[*map(str, paths), *(item.file for item in candidates)])
    layout_files = {
        name: file
        for file, name, *_ in candidates
        if name.lower().endswith(".xml") and isinstance(file, FilePath)
    }
    pages: dict[str, Page] = {}
    if layout_files:
        from ngi_jax.pages.discovery import find_pages

        parsed_pages, inputs.errors = find_pages(layout_files.values(), preferred_format, explicit_paths)
        pages = {str(page.file): page for page in parsed_pages}
        inputs.files += [str(page.image) for page in parsed_pages]
        other_files += _select_unsupported_xml(layout_files, pages, inputs.errors)
    page_image_paths = {get_absolute_path(page.image) for page in pages.values()}
    # Detecting lines in the image of a layout file that failed to load would hide that its lines are unused.
    failed_files = [Path(message.partition(": ")[0]) for message in inputs.errors]
    failed_stems = {(directory, file.stem) for file in failed_files for directory in file.parents[:2]}
    for item in candidates:
        if failed_stems and ((path := Path(item.file)).parent, path.stem) in failed_stems:
            continue
        if page := pages.pop(item.file, None):
            inputs.pages.append(page)
            inputs.items.append(item._replace(source=page))
        elif not layout_files or not (
            item.file in layout_files or get_absolute_path(item.file) in page_image_paths
        ):
            inputs.items.append(item)
    if other_files:
        used_paths = page_image_paths | {get_absolute_path(path) for path in (*paths, *explicit_paths)}
        log_unread_files(file for file in other_files if get_absolute_path(file) not in used_paths)
    return inputs


def _select_unsupported_xml(
    files: Iterable[str], page_files: Iterable[str], errors: Iterable[str]
) -> list[str]:
    """Returns the `files` that are not a page, a page's copy in the other format, or named in `errors`."""
    page_names = {Path(file).name for file in page_files}
    failed_files = {message.partition(": ")[0] for message in errors}
    return [file for file in files if Path(file).name not in page_names and file not in failed_files]


def _read_manifest(table: Path) -> list[InputItem]:
    from ngi_jax.data.dataset import read_table

    return [InputItem(row.image, str(row.image), lm=row.lm) for row in read_table(table, required=["file"])]
