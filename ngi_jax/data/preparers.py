"""Converts each kind of sample to a cache record, and computes the record's cache key.

Worker processes import this module, so it must not import JAX.
"""

import hashlib
import json
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import PIL
from PIL import Image

from core_jax.io import images
from core_jax.io.fonts import find_font_files
from core_jax.io.images import EncodedImage, load_grayscale
from core_jax.io.record_cache import Record, Skipped
from ngi_jax.data import record_format
from ngi_jax.data.dataset import Row
from ngi_jax.pages import crop
from ngi_jax.pages.page import LineImage, Page
from ngi_jax.preprocessing import (
    arrays,
    background,
    baseline,
    foreground,
    line_isolation,
    normalization,
    rules,
)
from ngi_jax.synthetic import clutter, distortions, fonts, record_texts, render, stitch, texts
from ngi_jax.synthetic.render import RenderConfig

_VERSION = 1  # increment it when a change to this module alters a record
_MAX_SYNTHETIC_ASPECT = 14  # wider synthetic samples add no training signal, and need wider strips


class Metadata(NamedTuple):
    """The record metadata that every host receives. Only a rendered sample has the fields after `width`."""

    width: int
    text: str = ""
    writer: str = ""
    corpus: str = ""


class StitchedLine(NamedTuple):
    seed: str
    words: Sequence[Row]

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


def parse_metadata(encoded: bytes | None) -> Metadata | None:
    """Returns None for an item that gave no usable sample."""
    return Metadata(*json.loads(encoded)) if encoded else None


def build_preprocessing_recipe(height: int) -> str:
    """Returns the cache recipe of real images."""
    source = _hash_sources(
        images,
        arrays,
        background,
        baseline,
        foreground,
        line_isolation,
        normalization,
        rules,
        crop,
        record_format,
    )
    return f"handwriting {_VERSION} {normalization.VERSION} {source} {PIL.__version__} {height}"


def get_row_content(row: Row) -> bytes:
    try:
        return _hash_file(row.image) + row.text.encode(errors="surrogatepass")
    except (ValueError, OSError):
        return os.urandom(16)  # matches no record, and `prepare_row` reports the error


def prepare_row(height: int, row: Row) -> Record | Skipped:
    try:
        image = normalization.normalize_image(load_grayscale(row.image), height)
    except (ValueError, OSError) as error:
        return Skipped(getattr(error, "strerror", None) or str(error))
    if not image.size or not row.text:
        return Skipped("the image is blank" if row.text else "the row has no text")
    return _create_record(image, row.text)


def get_line_content(line: StitchedLine) -> bytes:
    return repr((line.seed, [get_row_content(word) for word in line.words])).encode()


def get_index_content(index: int) -> bytes:
    return str(index).encode()


@dataclass(frozen=True)
class SyntheticPreparer:
    """Each synthetic sample depends on `seed` and its item alone, whichever process prepares it."""

    config: RenderConfig
    clutter: float
    height: int
    seed: int

    def build_recipe(self, kind: str, uses_fonts: bool) -> str:
        """Returns the cache recipe of samples of `kind`. The sample count is not part of it."""
        source = _hash_sources(clutter, fonts, distortions, render, stitch, texts, record_texts)
        parts: list[object] = [build_preprocessing_recipe(self.height), source, kind, self.clutter, self.seed]
        if uses_fonts:
            patterns = self.config.fonts, self.config.block_fonts, self.config.print_fonts
            for paths in (*map(find_font_files, patterns), self.config.word_lists):
                parts.append([(Path(path).stem, _hash_file(Path(path))) for path in paths])
        return repr(parts)

    def render_text(self, index: int) -> Record:
        rng = random.Random(f"text {self.seed} {index}")
        image, text, vocabulary = render.render_random_text(self.config, self.seed, rng, self.clutter)
        return self._create_synthetic_record(
            image, text, text, str(vocabulary.partition_index), vocabulary.source
        )

    def stitch_line(self, line: StitchedLine) -> Record:
        rng = random.Random(f"line {line.seed}")
        image = stitch.stitch_words([load_grayscale(word.image) for word in line.words], rng)
        if self.clutter:
            image = distortions.distort_text_image(
                distortions.crop_to_foreground(image), rng, is_cursive=True
            )
            image = render.add_clutter(image, self.config, self.seed, rng, self.clutter, len(line.words) < 3)
        return self._create_synthetic_record(image, line.text)

    def draw_blank(self, index: int) -> Record:
        rng = random.Random(f"blank {self.seed} {index}")
        return _create_record(normalization.normalize_image(stitch.draw_blank_field(rng), self.height), "")

    def _create_synthetic_record(self, image: Image.Image, text: str, *metadata: str) -> Record:
        pixels = normalization.normalize_image(image, self.height)
        is_usable = 0 < pixels.shape[1] <= _MAX_SYNTHETIC_ASPECT * self.height
        return _create_record(pixels, text, *metadata) if is_usable else Record(b"")


def _create_record(image: np.ndarray, text: str, *metadata: str) -> Record:
    return Record(record_format.encode_record(image, text), json.dumps([image.shape[1], *metadata]).encode())


def _hash_file(image: EncodedImage) -> bytes:
    if isinstance(image, LineImage):  # hashing its pixels would require decoding the page
        return _hash_page(image.page) + image.index.to_bytes(4)
    if isinstance(image, Path):
        with image.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return hashlib.sha256(image.read_bytes()).digest()


@lru_cache(maxsize=1)
def _hash_page(page: Page) -> bytes:
    return _hash_file(page.file) + _hash_file(page.image)


def _hash_sources(*modules: ModuleType) -> str:
    """Hashes source files, so that an edit to preprocessing or rendering code invalidates cached records."""
    return hashlib.sha256(b"".join(Path(str(module.__file__)).read_bytes() for module in modules)).hexdigest()
