"""RIMES, as distributed for ICDAR 2011. It has no writer ids, so each document counts as one writer."""

import html
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from lxml import etree

from core_jax.io.image_locator import list_path_suffixes
from ngi_jax.corpora.download import CorpusDownload, CorpusEntry, parse_rows

_SOURCE = "ask the owners of RIMES (see https://zenodo.org/records/10812725) for the ICDAR 2011"
DOWNLOAD_INSTRUCTIONS = {
    "words": f"{_SOURCE} word task: its three ground-truth files, and the image directories training_WR, "
    "testdataset_ICDAR and data_test. Unpack them in that directory",
    "lines": f"{_SOURCE} line task: training_2011.xml, eval_2011_annotated.xml, training_2011_gray.tar and "
    "eval_2011_gray.tar. Unpack them in that directory",
}
# For each split, the keyword in its ground-truth filename, and its image directory.
_WORD_TASK_FILES = {
    "train": ("training", "training_WR"),
    "valid": ("validation", "testdataset_ICDAR"),
    "test": ("test", "data_test"),
}
_VALIDATION_DIVISOR = 15  # by convention, the last 100 of 1,500 training pages are for validation


def read_entries(download: CorpusDownload, unit: str) -> Iterator[CorpusEntry]:
    return _read_words(download) if unit == "words" else _read_lines(download)


def _read_words(download: CorpusDownload) -> Iterator[CorpusEntry]:
    for split, (table_keyword, image_directory) in _WORD_TASK_FILES.items():
        table = download.find_file(
            f"groundtruth_{table_keyword}_icdar2011.txt", rf"groun[dt]_?truth_{table_keyword}.*\.txt"
        )
        for file, text in parse_rows(table, r"(\S+\.\w+)(?: (.*))?", "image label"):
            name = PurePosixPath(image_directory, list_path_suffixes(file)[0])
            yield CorpusEntry(str(name), download.find_image(str(name)), text, split, name.parent.name)


def _read_lines(download: CorpusDownload) -> Iterator[CorpusEntry]:
    training_table, test_table = (
        download.find_file("training_2011.xml"),
        download.find_file("eval_2011_annotated.xml"),
    )
    pages = _parse_pages(training_table)
    train_page_count = len(pages) - max(1, len(pages) // _VALIDATION_DIVISOR)
    for split, table, split_pages in (
        ("train", training_table, pages[:train_page_count]),
        ("valid", training_table, pages[train_page_count:]),
        ("test", test_table, _parse_pages(test_table)),
    ):
        for file, page in split_pages:
            writer = PurePosixPath(file).stem
            for line_index, line in enumerate(page.iter("Line")):
                try:
                    left, top, right, bottom = (
                        int(line.attrib[side]) for side in ("Left", "Top", "Right", "Bottom")
                    )
                    text = html.unescape(str(line.attrib["Value"]))
                except (KeyError, ValueError) as error:
                    raise ValueError(
                        f"{table}: a Line of {file} lacks a Value, or an integer Left, Top, Right or Bottom"
                    ) from error
                name = f"{writer}-{line_index:02}.png"
                yield CorpusEntry(
                    name, download.find_image(file), text, split, writer, (left, top, right, bottom)
                )


def _parse_pages(table: Path) -> list[tuple[str, etree._Element]]:
    """Returns each page's filename and element, sorted by page number."""
    try:
        image_directory = etree.fromstring(table.read_bytes(), etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise ValueError(f"{table}: the XML is malformed ({error})") from error
    pages = [
        (list_path_suffixes(page.get("FileName", ""))[-1], page)
        for page in image_directory.iter("SinglePage")
    ]
    return sorted(pages, key=lambda page: (len(page[0]), page[0]))
