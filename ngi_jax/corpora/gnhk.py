"""The handwritten words of GNHK. It has no writer ids, so each page counts as one writer."""

import re
from collections.abc import Iterator

from ngi_jax.corpora.download import CorpusDownload, CorpusEntry
from ngi_jax.pages.gnhk import parse_words

DOWNLOAD_INSTRUCTIONS = {
    "words": "get train_data.zip and test_data.zip from https://github.com/GoodNotes/GNHK-dataset, "
    "and unpack them in that directory"
}
_MARKER = re.compile(r"%(math|SC|NA)%")  # a formula, a scribble or an illegible word
_VALIDATION_INTERVAL = 10  # every tenth training page is for validation


def read_entries(download: CorpusDownload, unit: str) -> Iterator[CorpusEntry]:
    if unit != "words":
        raise ValueError(f"unit must be words for GNHK, got {unit!r}")
    paths = download.find_matching_files(r"eng_\w+\.json")
    for partition in ("train", "test"):
        for page_index, path in enumerate(path for path in paths if path.parent.name == partition):
            is_validation = partition == "train" and page_index % _VALIDATION_INTERVAL == 0
            image = download.find_image(f"{partition}/{path.stem}.jpg")
            try:
                words = parse_words(path.read_bytes())
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from error
            for index, word in enumerate(words):
                if word.text.strip() and not (word.is_printed or _MARKER.search(word.text)):
                    left, top, right, bottom = map(round, (*word.corners.min(0), *word.corners.max(0)))
                    yield CorpusEntry(
                        f"{path.stem}-{index:03}.png",
                        image,
                        word.text,
                        "valid" if is_validation else partition,
                        path.stem,
                        (left, top, right, bottom),
                    )
