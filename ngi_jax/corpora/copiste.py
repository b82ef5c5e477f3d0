"""The open corpus "Copiste d'un jour" (BAnQ, CC BY 4.0), as its Git repository distributes it.

The repository has page images and ALTO files with one transcription for each line. It has no word
boundaries, writer ids or partition, so this module derives them.
"""

import glob
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from core_jax.splits import select_validation_groups
from ngi_jax.corpora.download import CorpusDownload, CorpusEntry, IncompleteDownloadError
from ngi_jax.data.dataset import find_labels_tables
from ngi_jax.pages.discovery import find_pages
from ngi_jax.pages.page import LineImage, Page

CLONE_COMMAND = "git clone --depth 1 https://github.com/banq-dcn/Copiste-d-un-jour data/Copiste-d-un-jour"
DOWNLOAD_INSTRUCTIONS = dict.fromkeys(("words", "lines"), f"run `{CLONE_COMMAND}`")

_PAGE_SUFFIX = re.compile(r"_\d{1,2}$")  # wikitexte_0016_2 is page 2 of the sheet wikitexte_0016
_SHEET_REFERENCE = re.compile(r"wiki\W?texte", re.IGNORECASE)
_CONSENT_START = re.compile(r"lu les conditions|conditions de participation", re.IGNORECASE)
_CONSENT_END = re.compile(r"commercial", re.IGNORECASE)
_MAX_CONSENT_LINES = 10
_DELETION_MARKUP = re.compile(r"[<>]")  # `>text<` is struck-out text, and `><` is illegible
_MIN_WRITER_COUNT = 3  # one each for train, valid and test

logger = logging.getLogger(__name__)


def is_other_dataset(path: Path) -> bool:
    """Returns whether `path`, which may be a glob pattern, matches data other than a Copiste download."""
    if not path.is_dir():
        return path.exists() or bool(glob.glob(str(path)))  # noqa: PTH207
    if find_labels_tables(path):
        return True
    return not CorpusDownload(path).find_matching_files(r".*wikitexte.*\.xml")


def read_entries(download: CorpusDownload, unit: str) -> Iterator[CorpusEntry]:
    """Yields the lines or words of every page, without decoding any image.

    Each volunteer copied one sheet, so the writer is the page name without its page number.

    Args:
        download: a clone of the repository.
        unit: "lines", or "words", which omits the lines with struck-out or illegible text.

    Raises:
        IncompleteDownloadError: there is no usable page.
        ValueError: there are too few writers to split.
    """
    pages = _open_pages(download)
    lines_by_page = {name: _select_body_lines(page) for name, page in pages.items()}
    writer_by_page = {name: _PAGE_SUFFIX.sub("", name) for name, lines in lines_by_page.items() if lines}
    split_by_writer = _assign_splits(sorted(set(writer_by_page.values())))
    for page_name, writer in writer_by_page.items():
        source_paths = Path(str(pages[page_name].file)), Path(str(pages[page_name].image))
        for line in lines_by_page[page_name]:
            line_name, split = f"{page_name}-{line.index:02}", split_by_writer[writer]
            if unit == "lines":
                yield CorpusEntry(f"{line_name}.png", line, line.text, split, writer, None, source_paths)
            elif not _DELETION_MARKUP.search(line.text):
                from ngi_jax.corpora.word_segmentation import WordImage  # imports JAX, which is slow

                for index, word in enumerate(line.text.split()):
                    name, image = f"{line_name}-{index:02}.png", WordImage(line, line.text, index)
                    yield CorpusEntry(name, image, word, split, writer, None, source_paths)


def _open_pages(download: CorpusDownload) -> dict[str, Page]:
    """Returns the pages by file stem."""
    pages, errors = find_pages(download.find_matching_files(r"[^.].*\.xml"), "alto")
    for message in errors:
        logger.warning("skipped %s", message)
    if not pages:
        raise IncompleteDownloadError("ALTO file with its page image")
    pages_by_name: dict[str, Page] = {}
    for page in pages:
        if (first_page := pages_by_name.setdefault(Path(page.file.name).stem, page)) is not page:
            logger.warning("skipped %s: it has the same name as %s", page.file, first_page.file)
    return pages_by_name


def _select_body_lines(page: Page) -> list[LineImage]:
    """Omits the sheet reference and the consent statement, whose text repeats across writers and splits."""
    lines = [line for line in page.select_transcribed_lines() if not _SHEET_REFERENCE.search(line.text)]
    start = next((index for index, line in enumerate(lines) if _CONSENT_START.search(line.text)), len(lines))
    for end, line in enumerate(lines[start : start + _MAX_CONSENT_LINES], start + 1):
        if _CONSENT_END.search(line.text):
            return lines[:start] + lines[end:]
    return lines


def _assign_splits(writers: Sequence[str]) -> dict[str, str]:
    """Assigns about 10% of `writers` to test, 10% of the rest to valid, and the others to train."""
    if len(writers) < _MIN_WRITER_COUNT:
        raise ValueError(
            f"the train, valid and test splits need at least {_MIN_WRITER_COUNT} writers, and the Copiste "
            f"download has {len(writers)}; get all of it with `{CLONE_COMMAND}`"
        )
    split_by_writer = dict.fromkeys(writers, "train")
    for split in ("test", "valid"):
        candidates = [writer for writer in writers if split_by_writer[writer] == "train"]
        for writer, is_held_out in zip(candidates, select_validation_groups(candidates), strict=True):
            if is_held_out:
                split_by_writer[writer] = split
    return split_by_writer
