"""Writes corpus entries as a tensorflow-datasets dataset in ArrayRecord files, with a labels table."""

import contextlib
import io
import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from PIL import Image

from core_jax.io.images import EncodedImage, UnreadableImage, load_grayscale
from lm.tokens import normalize_text
from ngi_jax.corpora.download import CorpusEntry
from ngi_jax.corpora.registry import CORPORA, UNITS
from ngi_jax.data import dataset, records
from ngi_jax.formats import tsv

logger = logging.getLogger(__name__)


def build_dataset(name: str, entries: Sequence[CorpusEntry], scratch_directory: Path) -> Path:
    """Writes the dataset below `scratch_directory` and returns its directory, which may be moved."""
    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    builder = HandwritingBuilder(name, entries, scratch_directory)
    with contextlib.redirect_stdout(io.StringIO()):  # suppresses a misleading download message
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))

    directory, written = Path(builder.data_dir), builder.written_entries
    records.write_index(directory, {split: [entry.name for entry in written[split]] for split in written})
    table = [
        (f"{records.INDEX_FILENAME}/{entry.name}", normalize_text(entry.text), split, entry.writer)
        for split in written
        for entry in written[split]
    ]
    (directory / dataset.LABELS_FILENAME).write_bytes(tsv.encode_table(dataset.LABELS_HEADER, table))
    return directory


class _OfflineInfo(tfds.core.DatasetInfo):  # type: ignore[misc]
    def initialize_from_bucket(self) -> None:
        """Does nothing. The base class would look the dataset up in Google's online catalog."""


class HandwritingBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[misc,call-arg]
    """Handwriting crops in 8-bit grayscale, with their text and writer."""

    name = "handwriting"
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(
        tfds.core.BuilderConfig(name=f"{corpus}_{unit}") for corpus in CORPORA for unit in UNITS
    )

    def __init__(self, name: str, entries: Sequence[CorpusEntry], data_dir: Path) -> None:
        self._entries = entries
        self.written_entries: dict[str, list[CorpusEntry]] = defaultdict(list)
        super().__init__(data_dir=data_dir, config=name, file_format="array_record")

    def _info(self) -> Any:
        image = tfds.features.Image(shape=(None, None, 1), encoding_format="png")
        texts = {key: tfds.features.Text() for key in ("name", "text", "writer")}
        return _OfflineInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict({"image": image, **texts}),
            supervised_keys=("image", "text"),
            disable_shuffling=True,  # the index relies on the order
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        splits = dict.fromkeys(entry.split for entry in self._entries)
        return {split: self._generate_examples(split) for split in splits}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        load_image = lru_cache(maxsize=1)(load_grayscale)  # the crops of one image are consecutive
        for index, entry in enumerate(entry for entry in self._entries if entry.split == split):
            try:
                image = _encode_png(entry, load_image)  # type: ignore[arg-type]
            except (ValueError, OSError) as error:
                logger.warning("skipped %s", UnreadableImage(entry.name, index, error))
                continue
            self.written_entries[split].append(entry)
            yield (
                index,
                {
                    "image": image,
                    "name": entry.name,
                    "text": normalize_text(entry.text),
                    "writer": entry.writer,
                },
            )
        if not self.written_entries[split]:
            raise ValueError(f"none of the {split} images can be read; unpack the download again")


def _encode_png(entry: CorpusEntry, load_image: Callable[[EncodedImage], Image.Image]) -> io.BytesIO:
    if entry.image is None:
        raise ValueError("the download has no such image")
    image = page = load_image(entry.image)
    if entry.box:
        left, top, right, bottom = entry.box
        left, top, right, bottom = max(left, 0), max(top, 0), min(right, page.width), min(bottom, page.height)
        if left >= right or top >= bottom:
            raise ValueError(f"its box {entry.box} is outside the page")
        image = page.crop((left, top, right, bottom))
    image.save(encoded := io.BytesIO(), "PNG", compress_level=1)
    encoded.seek(0)
    return encoded
