"""Ground truth without a labels table: exported pages, images with a `.gt.txt` file, and corrections."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from core_jax.io import delimited
from core_jax.io.archives import FilePath, get_absolute_path, is_zip, list_files_recursively
from core_jax.io.image_locator import list_path_suffixes
from core_jax.io.images import IMAGE_SUFFIXES, EncodedImage, format_file_error
from lm.tokens import normalize_text
from ngi_jax.review.corrections import combine_pages, load_corrections
from ngi_jax.review.embedded_image import EmbeddedImage, index_embedded_images

_TEXT_SUFFIX = ".gt.txt"
_MAX_TEXT_BYTES = 1 << 16  # the widest readable line has about 800 characters
_OCROPUS_SUFFIX = re.compile(r"\.(bin|nrm|raw)$")  # OCRopus pairs `a.bin.png` with `a.gt.txt`

logger = logging.getLogger(__name__)


class Transcription(NamedTuple):
    image: EncodedImage
    text: str
    page: str = ""


def find_transcriptions(data: Path) -> Iterator[Transcription]:
    """Yields the transcribed images in a directory, zip file or XML file, and logs why others are skipped."""
    is_container = data.is_dir() or is_zip(data)
    files = list_files_recursively(data, {*IMAGE_SUFFIXES, ".xml", ".txt"}) if is_container else [data]
    images = {get_absolute_path(file): file for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    text_files = [file for file in files if file.name.lower().endswith(_TEXT_SUFFIX)]
    has_pages = False
    if layout_files := [file for file in files if file.suffix.lower() == ".xml"]:
        from ngi_jax.pages.discovery import find_pages

        pages, errors = find_pages(layout_files, explicit_paths=() if is_container else [str(data)])
        for message in errors:
            logger.warning("skipped %s", message)
        layout_by_image: dict[str, object] = {}
        for page in pages:
            if (
                other_layout := layout_by_image.setdefault(get_absolute_path(page.image), page.file)
            ) is not page.file:
                raise ValueError(
                    f"{other_layout} and {page.file} describe the same image; pass the directory of one"
                )
            images.pop(get_absolute_path(page.image), None)
            name = Path(str(page.file)).relative_to(data if is_container else data.parent).as_posix()
            yield from (Transcription(line, line.text, name) for line in page.select_transcribed_lines())
        has_pages = bool(pages)
    if text_files or has_pages:
        yield from _pair_images_with_texts(list(images.values()), text_files)


def find_checked_lines(paths: Sequence[Path]) -> list[Transcription]:
    """Returns the checked, nonempty lines of corrections files, each with its latest text.

    Raises:
        ValueError: a file is not a corrections file, or there is no such line.
    """
    pages, images = [], dict[str, EmbeddedImage]()
    for path in paths:
        pages += (file_pages := load_corrections(path))
        images |= index_embedded_images(path, file_pages)
    lines = {line.key: (page, line) for page in combine_pages(pages) for line in page.lines}
    transcriptions = [
        Transcription(
            images[key], line.corrected_text, f"{page.file}/{page.number}" if page.kind != "crop" else ""
        )
        for key, (page, line) in lines.items()
        if line.is_checked and line.corrected_text
    ]
    name = ", ".join(map(str, paths))
    if not transcriptions:
        raise ValueError(
            f"{name}: no line with text is checked; press Enter on each correct line of the review page, "
            "and save again"
        )
    logger.info("%s: using the %d checked lines with text, of %d", name, len(transcriptions), len(lines))
    if count := sum(line.corrected_text is not None and not line.is_checked for _, line in lines.values()):
        logger.warning("%s: skipped the lines that are edited but not checked (%d)", name, count)
    return transcriptions


def _pair_images_with_texts(
    images: Sequence[FilePath], text_files: Sequence[FilePath]
) -> Iterator[Transcription]:
    unpaired_texts = {_get_pairing_key(text).removesuffix(_TEXT_SUFFIX): text for text in text_files}
    paired_texts: dict[str, FilePath] = {}
    for image in images:
        stem = _get_pairing_key(image).rpartition(".")[0]
        keys = (_get_pairing_key(image), stem, _OCROPUS_SUFFIX.sub("", stem))
        if (key := next((key for key in keys if key in unpaired_texts or key in paired_texts), None)) is None:
            logger.warning("skipped %s: it has no %s and no usable layout file", image, _TEXT_SUFFIX)
        elif key in paired_texts:
            logger.warning("skipped %s: %s is paired with another image", image, paired_texts[key].name)
        else:
            paired_texts[key] = file = unpaired_texts.pop(key)
            try:
                text = _read_transcription(file)
            except (ValueError, OSError) as error:
                logger.warning("skipped %s", format_file_error(file, error))
            else:
                yield Transcription(image, text)
    for file in unpaired_texts.values():
        logger.warning("skipped %s: no image has its name", file)


def _read_transcription(file: FilePath) -> str:
    if (size := file.stat().st_size if isinstance(file, Path) else file.size) > _MAX_TEXT_BYTES:
        raise ValueError(
            f"the size, {size:,} bytes, is over the limit of {_MAX_TEXT_BYTES:,} bytes for one line"
        )
    if not (text := normalize_text(delimited.decode_text(file.read_bytes()))):
        raise ValueError("the file has no text")
    return text


def _get_pairing_key(file: FilePath) -> str:
    """Returns the normalized path of `file`, with its suffixes in lowercase."""
    return re.sub(
        r"(\.gt)?\.\w+$",
        lambda suffix: suffix[0].lower(),
        list_path_suffixes(str(file))[0],
        flags=re.IGNORECASE,
    )
