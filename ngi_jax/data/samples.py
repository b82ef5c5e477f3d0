"""Samples whose images are in the record cache: labeled crops, stitched lines, rendered text and blanks.

In a multi-host run every host must call the `load_` functions. Each receives the metadata of all samples,
and prepares the images of its own shards.
"""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from jaxtyping import Int, UInt8

from core_jax.distributed.collectives import propagate_errors
from core_jax.distributed.host_shards import HostShards, cache_sharded_records
from core_jax.io.record_cache import CachedRecords
from core_jax.io.record_source import RecordSource
from ngi_jax.data import preparers
from ngi_jax.data.dataset import Row
from ngi_jax.data.preparers import Metadata, StitchedLine, SyntheticPreparer
from ngi_jax.data.record_format import decode_image

REAL_CORPUS = "real"
_STITCHED_WORD_COUNTS = (1, 2, 2, 3, 3, 4, 5)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Sample:
    width: int  # in stored pixels
    text: str
    writer: str  # for rendered text, the index of its vocabulary in the corpus
    corpus: str = REAL_CORPUS  # samples of one corpus share a language, and so a set of n-grams
    is_stitched: bool = False
    weight: float = 1.0  # the relative sampling frequency of a real sample

    @property
    def is_real(self) -> bool:
        return self.corpus == REAL_CORPUS and not self.is_stitched


@dataclass(frozen=True)
class SampleSet:
    """Samples and their cached images.

    Attributes:
        samples: the samples of all hosts.
        shards: each sample's shard.
        source: each sample's record, for the samples of this host's shards.
        height: the height of the stored images.
    """

    samples: Sequence[Sample]
    shards: Int[np.ndarray, " sample"]
    source: RecordSource
    height: int

    def __len__(self) -> int:
        return len(self.samples)

    @classmethod
    def concatenate(cls, sets: Sequence["SampleSet"]) -> Self:
        return cls(
            [sample for sample_set in sets for sample in sample_set.samples],
            np.concatenate([sample_set.shards for sample_set in sets]),
            RecordSource.concatenate(sample_set.source for sample_set in sets),
            sets[0].height,
        )

    def read_image(self, index: int) -> UInt8[np.ndarray, "height width"]:
        return decode_image(self.source[index], self.height, self.samples[index].width)


def load_real_samples(rows: Sequence[Row], height: int, description: str) -> tuple[SampleSet, list[Row]]:
    """Preprocesses the images that the cache lacks.

    Args:
        rows: labeled images. A row that is unreadable, blank or without text is skipped and logged.
        height: the height of the stored images, in pixels.
        description: what progress messages call these images.

    Returns:
        The samples, and the corresponding usable rows.
    """
    records = cache_sharded_records(
        rows,
        preparers.get_row_content,
        partial(preparers.prepare_row, height),
        recipe=preparers.build_preprocessing_recipe(height),
        description=description,
    )
    for index, reason in records.skipped.items():
        logger.warning("skipped %s: %s", rows[index].image, reason)
    usable_rows = [row for row, metadata in zip(rows, records.metadata, strict=True) if metadata]
    if len(usable_rows) < len(rows):
        logger.warning("skipped %d of %d rows", len(rows) - len(usable_rows), len(rows))

    def create_sample(index: int, metadata: Metadata) -> Sample:
        row = rows[index]
        return Sample(metadata.width, row.text, row.writer or f"row {index}", weight=row.weight)

    return _collect_samples(records, height, create_sample), usable_rows


def load_rendered_samples(preparer: SyntheticPreparer, count: int) -> SampleSet:
    """Renders `count` images or loads them from the cache. Blank and very wide images are omitted."""
    with propagate_errors():
        recipe = preparer.build_recipe("rendered", uses_fonts=count > 0)
    records = cache_sharded_records(
        range(count),
        preparers.get_index_content,
        preparer.render_text,
        recipe=recipe,
        description="rendered images",
    )
    return _collect_samples(records, preparer.height, lambda _, metadata: Sample(*metadata))


def load_stitched_samples(
    preparer: SyntheticPreparer, rows: Sequence[Row], lines_per_word: float
) -> SampleSet:
    """Returns short lines that each join single words of one writer, `lines_per_word` for each word."""
    lines = list(_plan_lines(rows, lines_per_word, preparer.seed))
    with propagate_errors():
        recipe = preparer.build_recipe("stitched", uses_fonts=bool(lines and preparer.clutter))
    records = cache_sharded_records(
        lines, preparers.get_line_content, preparer.stitch_line, recipe=recipe, description="stitched lines"
    )

    def create_sample(index: int, metadata: Metadata) -> Sample:
        return Sample(metadata.width, lines[index].text, lines[index].words[0].writer, is_stitched=True)

    return _collect_samples(records, preparer.height, create_sample)


def load_blank_samples(preparer: SyntheticPreparer, count: int) -> SampleSet:
    """Returns empty fields, so that the model learns to emit no text for them."""
    records = cache_sharded_records(
        range(count),
        preparers.get_index_content,
        preparer.draw_blank,
        recipe=preparer.build_recipe("blank", uses_fonts=False),
        description="blank images",
    )
    return _collect_samples(
        records, preparer.height, lambda _, metadata: Sample(metadata.width, "", "", is_stitched=True)
    )


def select_by_length(lengths: Sequence[int], max_total: int) -> list[int]:
    """Returns the ascending indices of a fixed random subset whose `lengths` just reach `max_total`."""
    order = np.random.default_rng(0).permutation(len(lengths))
    count = np.searchsorted(np.cumsum(np.asarray(lengths)[order]), max_total) + 1
    return np.sort(order[:count]).tolist()


def repeat_by_weight(weights: Sequence[float]) -> Int[np.ndarray, " draw"]:
    """Returns the sample indices of one epoch, in proportion to `weights`, and each at least once."""
    totals = np.rint(np.cumsum(np.divide(weights, min(1, min(weights))))).astype(int)
    return np.repeat(np.arange(len(weights), dtype=np.int32), np.diff(totals, prepend=0))


def _collect_samples(
    records: CachedRecords, height: int, create_sample: Callable[[int, Metadata], Sample]
) -> SampleSet:
    indices, samples = [], []
    for index, metadata in enumerate(map(preparers.parse_metadata, records.metadata)):
        if metadata:
            indices.append(index)
            samples.append(create_sample(index, metadata))
    shards = HostShards.for_this_process().assign_shards(len(records.metadata))
    return SampleSet(samples, shards[indices], records.source.select(indices), height)


def _plan_lines(rows: Sequence[Row], lines_per_word: float, seed: int) -> Iterator[StitchedLine]:
    """Yields the words of each stitched line, grouped by writer.

    A writer's lines depend only on that writer's words, so other writers' lines stay cached after an edit.
    They are consecutive because a writer may be a page, and only one decoded page is kept in memory.
    """
    words_by_writer = defaultdict(list)
    for row in rows:
        if " " not in row.text:
            words_by_writer[row.writer].append(row)
    for writer, words in words_by_writer.items():
        rng = random.Random(f"{seed} {writer}")
        for index in range(int(lines_per_word * len(words) + rng.random())):
            yield StitchedLine(
                f"{seed} {writer} {index}", rng.choices(words, k=rng.choice(_STITCHED_WORD_COUNTS))
            )
