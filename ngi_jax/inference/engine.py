"""Runs the compiled search over a stream of preprocessed images, in batches, on all local devices."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from core_jax.backend.ordered_executor import Chunk, map_chunks_ordered
from core_jax.backend.policy import get_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.nn.decoding import NEG_INF, DecodedSequences
from lm import NgramTable
from lm.compact import CompactTable
from ngi_jax.bundle import ModelBundle
from ngi_jax.confidence import Calibration, get_calibration_key
from ngi_jax.inference.batch_runner import BatchRunner, EncodedBatch
from ngi_jax.inference.batching import Batch, Batcher
from ngi_jax.inference.detokenizer import Detokenizer, add_alternatives, apply_respelling
from ngi_jax.model.lm_interpolation import DEFAULT_LM_INDEX, NO_LM_INDEX, LanguageModels, TokenClasses
from ngi_jax.model.search import SearchConfig
from ngi_jax.prediction import Reading

type DeviceTable = Any  # a table on the devices, which callers only pass back to the engine

_BATCHES_PER_CHUNK = 16  # results are returned chunk by chunk, which bounds the memory of a long job
# A decoding step is too small to parallelize, so batches run concurrently: as many as one preprocessing
# thread can supply, plus one that is being padded or detokenized. On an accelerator, compilation dominates
# a job, and the workers compile concurrently.
_CPU_WORKER_COUNT, _ACCELERATOR_WORKER_COUNT = min(os.cpu_count() or 1, 4) + 1, 8


class LmSelection(NamedTuple):
    """The n-gram for one image.

    Attributes:
        kind: "own" for the default LM, "list" for a user LM, or "none". Calibration keys store these values.
        lm_index: the index in the table of user LMs.
        respell: converts a predicted text to the user LM's spelling.
    """

    kind: str
    lm_index: int
    respell: Callable[[str], str] | None = None


DEFAULT_LM, NO_LM = LmSelection("own", DEFAULT_LM_INDEX), LmSelection("none", NO_LM_INDEX)


class EncodedImageSet(NamedTuple):
    """The result of `Engine.encode`."""

    batches: list[EncodedBatch[int]]
    orientation_counts: list[int]  # of each image


@dataclass(frozen=True)
class _Job:
    lms: LanguageModels
    device_config: SearchConfig
    n_best: int


class Engine:
    """Holds a model's parameters on the local devices, and runs batched inference.

    Args:
        model: the model to run.
        precision: "float32", "bfloat16", "int8" or "auto".
        use_coarse_buckets: pads more and compiles less, which suits a model that is used only a few times.
    """

    def __init__(self, model: ModelBundle, precision: str = "auto", use_coarse_buckets: bool = False) -> None:
        self.model, self._use_coarse_buckets = model, use_coarse_buckets
        self._sharding = DataParallel.from_devices(jax.local_devices())
        self._runner = BatchRunner(model, precision, self._sharding)
        self._prepared_searches: set[object] = set()
        self._detokenizer = Detokenizer(model.alphabet)
        self._token_classes = self._sharding.replicate(TokenClasses.from_alphabet(model.alphabet))
        self._empty_user_lm_table, _ = self.put_user_lms_on_device([])

    def put_on_device(self, table: CompactTable | NgramTable) -> DeviceTable:
        """Replicates `table` on the local devices."""
        return self._sharding.replicate(CompactTable.pack(table))

    def put_user_lms_on_device(
        self, tables: Sequence[CompactTable | NgramTable]
    ) -> tuple[DeviceTable, list[int]]:
        """Concatenates `tables` on the devices, and returns the result and each table's `lm_index`."""
        concatenated = CompactTable.concatenate(
            [*map(CompactTable.pack, tables)], len(self.model.alphabet) + 1
        )
        return self.put_on_device(concatenated), list(range(len(tables)))

    def read(
        self,
        images: Iterable[np.ndarray],
        table: DeviceTable,
        config: SearchConfig,
        user_lm_table: DeviceTable | None = None,
        lm_selections: Iterable[LmSelection] = repeat(DEFAULT_LM),
        n_best: int = 1,
    ) -> Iterator[Reading]:
        """Runs inference. Batches run while later images are still being preprocessed.

        Args:
            images: preprocessed uint8 arrays, [height, width]. An image of width 0 yields an empty text. A
                stack of orientations, [orientation, height, width], yields its most confident reading.
            table: the default LM, from `put_on_device`.
            config: the search settings.
            user_lm_table: from `put_user_lms_on_device`.
            lm_selections: the n-gram for each image.
            n_best: above 1, the maximum number of alternatives per reading.

        Returns:
            One reading per image, in order.
        """
        height, device_count = self.model.architecture.height, self._sharding.mesh.size
        batcher: Batcher[tuple[int, LmSelection]] = self._create_batcher()
        job, orientation_counts = self._create_job(table, config, user_lm_table, n_best), deque[int]()
        pairs = _unstack_orientations(zip(lm_selections, images, strict=False), orientation_counts.append)

        def run_batch(batch: Batch[tuple[int, LmSelection]]) -> dict[int, Reading]:
            return self._search_batch(self._runner.encode(batch), job)

        def submit_batch(pool: Executor, batch: Batch[tuple[int, LmSelection]]) -> Future[dict[int, Reading]]:
            if (key := (batch.shape, config.beam, n_best > 1)) not in self._prepared_searches:
                self._prepared_searches.add(key)
                # The batch's own search raises any error of this one.
                pool.submit(self._search_batch, self._runner.create_placeholder(batch), job)
            return pool.submit(run_batch, batch)

        def start_chunk(pool: Executor) -> Chunk[Reading]:
            futures, image_count = [], 0
            remaining_width = _BATCHES_PER_CHUNK * batcher.batch_budget * device_count * height
            for selection, image in pairs:
                if width := image.shape[1]:
                    for batch in batcher.add((image_count, selection), image):
                        futures.append(submit_batch(pool, batch))
                image_count, remaining_width = image_count + 1, remaining_width - max(width, height)
                if remaining_width <= 0:
                    break
            futures += [submit_batch(pool, batch) for batch in batcher.flush()]
            return _create_empty_readings(image_count, n_best), futures

        return _select_orientations(map_chunks_ordered(start_chunk, _get_worker_count()), orientation_counts)

    def encode(self, images: Iterable[np.ndarray]) -> EncodedImageSet:
        """Runs the encoder once for several calls of `search`. The frames of all images stay in memory."""
        batcher: Batcher[int] = self._create_batcher()
        orientation_counts: list[int] = []
        pairs = _unstack_orientations(zip(repeat(DEFAULT_LM), images), orientation_counts.append)
        batches = [
            batch
            for index, (_, image) in enumerate(pairs)
            if image.size
            for batch in batcher.add(index, image)
        ]
        with ThreadPoolExecutor(_get_worker_count()) as pool:
            encoded = list(pool.map(self._runner.encode, [*batches, *batcher.flush()]))
        return EncodedImageSet(encoded, orientation_counts)

    def search(
        self,
        images: EncodedImageSet,
        table: DeviceTable,
        config: SearchConfig,
        user_lm_table: DeviceTable | None = None,
        lm_selections: Iterable[LmSelection] = repeat(DEFAULT_LM),
    ) -> list[Reading]:
        """Returns what `read` yields, for the result of `encode`."""
        job = self._create_job(table, config, user_lm_table, n_best=1)
        pairs = zip(lm_selections, images.orientation_counts, strict=False)
        selections = [selection for selection, count in pairs for _ in range(count)]

        def search_batch(batch: EncodedBatch[Any]) -> dict[int, Reading]:
            return self._search_batch(batch._replace(items=[(i, selections[i]) for i in batch.items]), job)

        readings = _create_empty_readings(len(selections), n_best=1)
        with ThreadPoolExecutor(_get_worker_count()) as pool:
            for batch_readings in pool.map(search_batch, images.batches):
                readings |= batch_readings
        return list(_select_orientations(iter(readings.values()), deque(images.orientation_counts)))

    def _create_batcher(self) -> Batcher[Any]:
        device_count = self._sharding.mesh.size
        return Batcher(self.model.architecture, device_count, get_policy().is_cpu, self._use_coarse_buckets)

    def _create_job(
        self, table: DeviceTable, config: SearchConfig, user_lm_table: DeviceTable | None, n_best: int
    ) -> _Job:
        lms = LanguageModels(table, user_lm_table or self._empty_user_lm_table, self._token_classes, None)
        return _Job(lms, self._sharding.replicate(jax.tree.map(np.float32, config)), n_best)

    def _search_batch(self, batch: EncodedBatch[tuple[int, LmSelection]], job: _Job) -> dict[int, Reading]:
        indices, selections = zip(*batch.items, strict=True)
        lms = job.lms._replace(indices=np.array([selection.lm_index for selection in selections]))
        decoded = self._runner.search(batch, job.device_config, lms, return_all_beams=job.n_best > 1)

        readings: dict[int, Reading] = {}
        for kind in {selection.kind for selection in selections}:
            rows = [row for row, selection in enumerate(selections) if selection.kind == kind]
            calibration = self.model.calibration.get(
                get_calibration_key(job.device_config.beam, kind), Calibration()
            )
            subset = DecodedSequences(*(array[rows] for array in decoded))
            subset_readings = self._build_readings(
                subset, calibration, [selections[row] for row in rows], job.n_best
            )
            readings |= dict(zip((indices[row] for row in rows), subset_readings, strict=True))
        return readings

    def _build_readings(
        self, decoded: DecodedSequences, calibration: Calibration, selections: list[LmSelection], n_best: int
    ) -> Iterator[Reading]:
        tokens, log_probs, scores, score_margins = map(np.asarray, decoded)
        best = (tokens[:, 0], log_probs[:, 0]) if n_best > 1 else (tokens, log_probs)
        for row, reading in enumerate(self._detokenizer.build_readings(*best, score_margins, calibration)):
            if respell := selections[row].respell:
                reading = apply_respelling(reading, respell)
            if n_best > 1:
                is_valid = scores[row] > NEG_INF / 2
                texts = list(map(respell or str, self._detokenizer.decode_texts(tokens[row, is_valid])))
                reading = add_alternatives(reading, texts, scores[row, is_valid].tolist(), n_best)
            yield reading


def _unstack_orientations(
    pairs: Iterable[tuple[LmSelection, np.ndarray]], report_count: Callable[[int], object]
) -> Iterator[tuple[LmSelection, np.ndarray]]:
    for selection, image in pairs:
        orientations = image if image.ndim == 3 else [image]
        report_count(len(orientations))
        yield from zip(repeat(selection), orientations)


def _select_orientations(readings: Iterator[Reading], counts: deque[int]) -> Iterator[Reading]:
    """Yields each image's most confident reading. `counts` has each image's number of readings."""
    return (
        max([first, *islice(readings, counts.popleft() - 1)], key=attrgetter("confidence"))
        for first in readings
    )


def _create_empty_readings(count: int, n_best: int) -> dict[int, Reading]:
    return dict.fromkeys(range(count), Reading("", 1.0, (("", 1.0),) if n_best > 1 else ()))


def _get_worker_count() -> int:
    return _CPU_WORKER_COUNT if get_policy().is_cpu else _ACCELERATOR_WORKER_COUNT
