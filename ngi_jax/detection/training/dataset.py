"""Finds labeled pages, and prepares them and rendered pages into the record cache."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from core_jax.io.archives import FilePath, is_zip, list_files_recursively
from core_jax.io.fonts import find_font_files
from core_jax.io.images import IMAGE_SUFFIXES, EncodedImage, format_file_error, load_grayscale
from core_jax.io.record_cache import Record, Skipped, cache_records
from core_jax.io.record_source import RecordSource
from ngi_jax.detection.line import DetectedLine
from ngi_jax.detection.training import gnhk
from ngi_jax.detection.training.records import RECIPE, encode_page
from ngi_jax.detection.training.rendering import render_page
from ngi_jax.detection.training.targets import compute_contours
from ngi_jax.pages.discovery import find_pages
from ngi_jax.pages.page import Page

logger = logging.getLogger(__name__)


class GnhkPage(NamedTuple):
    file: Path
    image: Path


type LabeledPage = Page | GnhkPage


def find_labeled_pages(path: Path) -> list[LabeledPage]:
    """Returns the pages with lines of an ALTO or PAGE export, or of a directory of GNHK's files.

    Raises:
        OSError: `path` does not exist.
        ValueError: `path` has no such page.
    """
    files = _list_files(path)
    layout_pages, errors = find_pages(file for file in files if file.suffix.lower() == ".xml")
    for error in errors:
        logger.warning("skipped %s", error)
    pages: list[LabeledPage] = [page for page in layout_pages if page.lines]
    pages = pages or [
        GnhkPage(file, image)
        for file in files
        if isinstance(file, Path) and file.suffix == ".json" and (image := file.with_suffix(".jpg")).is_file()
    ]
    if not pages:
        raise ValueError(f"{path} has no ALTO or PAGE file with text lines and a page image")
    return pages


def count_page_images(path: Path) -> int:
    """Estimates the page count of an export from its images, without parsing its layout files."""
    return sum(file.suffix.lower() in IMAGE_SUFFIXES for file in _list_files(path))


def _list_files(path: Path) -> Sequence[FilePath]:
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or directory")
    return list_files_recursively(path) if path.is_dir() or is_zip(path) else [path]


def load_labeled_page(page: LabeledPage) -> tuple[Image.Image, list[DetectedLine]]:
    """Returns the grayscale image, and the lines with valid geometry in reading order."""
    if isinstance(page, GnhkPage):
        return load_grayscale(page.image), gnhk.parse_lines(page.file.read_bytes())
    image, layout = page.load_image_and_layout()
    return image, [
        DetectedLine.from_annotation(line, region_index)
        for region_index, region in enumerate(layout.regions)
        for line in region.lines
        if not line.geometry_error
    ]


def cache_labeled_pages(pages: Sequence[LabeledPage], description: str) -> tuple[RecordSource, int]:
    """Returns the records of `pages` and their line count, and logs the pages that cannot be loaded.

    Raises:
        ValueError: no page can be loaded.
    """
    records = cache_records(pages, _read_content, _prepare_page, recipe=RECIPE, description=description)
    for reason in records.skipped.values():
        logger.warning("skipped %s", reason)
    if len(records.skipped) == len(pages):
        raise ValueError(f"none of the {len(pages)} {description} can be loaded")
    line_counts = {index: int(count) for index, count in enumerate(records.metadata) if count}
    return records.source.select(list(line_counts)), sum(line_counts.values())


def cache_rendered_pages(count: int, font_patterns: Sequence[str]) -> RecordSource:
    """Returns the records of `count` rendered pages."""
    font_paths = tuple(find_font_files(font_patterns))
    return cache_records(
        range(count),
        _encode_seed,
        partial(_prepare_rendered_page, font_paths),
        recipe=f"{RECIPE} rendered {font_paths}",
        description="rendered pages",
    ).source


def _read_content(page: LabeledPage) -> bytes:
    files: tuple[EncodedImage, ...] = page.file, page.image
    return b"".join(file.read_bytes() for file in files)


def _prepare_page(page: LabeledPage) -> Record | Skipped:
    try:
        image, lines = load_labeled_page(page)
    except (ValueError, OSError) as error:
        return Skipped(format_file_error(page.file, error))
    if not len(contours := compute_contours(lines)):
        return Skipped(f"{page.file}: no line has a valid polygon or baseline")
    return Record(encode_page(image, contours), str(len(contours)).encode())


def _encode_seed(seed: int) -> bytes:
    return str(seed).encode()


def _prepare_rendered_page(font_paths: Sequence[str], seed: int) -> Record:
    image, lines = render_page(seed, font_paths)
    return Record(encode_page(image, compute_contours(lines)), b"")
