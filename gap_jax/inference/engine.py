"""Runs the compiled decoder over a stream of tables, in batches, on all local devices."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from itertools import islice
from threading import Lock

import jax
import numpy as np
from PIL import Image

from core_jax.backend.ordered_executor import Chunk, map_chunks_ordered
from core_jax.backend.policy import get_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.nn.precision import cast_kernels
from gap_jax.boxes import Boxes
from gap_jax.bundle import ModelBundle
from gap_jax.inference.executable import get_executable
from gap_jax.model import grammar
from gap_jax.model.search import DecodedTable
from gap_jax.model.text_features import compute_text_features
from gap_jax.preprocessing import BucketShape, ScaledTable, pad_to_bucket, scale_table, stack_examples
from gap_jax.structure import TableStructure
from gap_jax.table import Table

# Box count, tag count, and the image's height and width in text heights.
_BUCKET_SIZES = (
    (128, 160, 48, 96),
    (320, 448, 96, 128),
    (1024, 1280, 192, 256),
    (2048, 2560, 320, 384),
    (3072, 4608, 384, 384),
)
MAX_BOXES, MAX_TAGS = _BUCKET_SIZES[-1][:2]
_LARGE_BOX_COUNT = 1024  # larger buckets need gigabytes of memory, so they run one at a time
_MAX_DOWNSCALE = 1.25  # an image that exceeds its bucket by a larger factor uses the next bucket
_CPU_BATCH_BOXES, _ACCELERATOR_BATCH_BOXES = 640, 4096  # padded boxes per device
_CHUNK_SIZE = 64  # tables whose results are yielded together; bounds memory use
_WORKER_COUNT = 2  # a decoding step is too small to parallelize, so batches run concurrently


_EMPTY_STRUCTURE = TableStructure(
    Table(), np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, np.float32)
)
type _Results = dict[int, TableStructure | ValueError]  # keyed by the table's index in its chunk


def validate_boxes(boxes: Boxes) -> None:
    """Raises `ValueError` if `boxes` are too many or malformed."""
    if len(boxes) > MAX_BOXES:
        raise ValueError(f"there are {len(boxes):,} text boxes; the limit is {MAX_BOXES:,}")
    is_ordered = boxes.bounds[:, :2] <= boxes.bounds[:, 2:]
    is_valid = np.isfinite(boxes.bounds).all(axis=1) & is_ordered.all(axis=1)
    if not is_valid.all():
        index = is_valid.argmin()
        raise ValueError(
            f"text box {index} must be four finite numbers with x0 <= x1 and y0 <= y1, "
            f"got {boxes.bounds[index].tolist()}"
        )


def validate_input(image: Image.Image, boxes: Boxes) -> None:
    """Raises `ValueError` if `boxes` fail `validate_boxes` or are mostly outside `image`."""
    validate_boxes(boxes)
    is_outside = ((boxes.centres < 0) | (boxes.centres > np.array([image.size]))).any(axis=1)
    if 2 * is_outside.sum() > len(boxes):
        raise ValueError(
            f"{is_outside.sum():,} of {len(boxes):,} text boxes lie outside the "
            f"{image.width} x {image.height} image; coordinates must be in image pixels"
        )


class Engine:
    """Groups tables into buckets of fixed shape, and decodes each bucket in batches."""

    def __init__(self, model: ModelBundle) -> None:
        self.model = model
        self._sharding = DataParallel.from_devices(jax.local_devices())
        is_cpu = get_policy().is_cpu
        self._params = self._sharding.replicate(
            cast_kernels(model.params, "float32" if is_cpu else "bfloat16")
        )
        self._device_batch_boxes = _CPU_BATCH_BOXES if is_cpu else _ACCELERATOR_BATCH_BOXES
        self._large_batch_lock = Lock()
        x_density, y_density = model.architecture.density
        self.shapes = [
            BucketShape(box_count, tag_count, round(height * y_density), round(width * x_density))
            for box_count, tag_count, height, width in _BUCKET_SIZES
        ]

    def predict_structures(
        self, tables: Iterable[tuple[Image.Image, Boxes]]
    ) -> Iterator[TableStructure | ValueError]:
        """Predicts the structure of each table.

        Args:
            tables: pairs of a grayscale image and its text boxes. The iterable is consumed lazily.

        Returns:
            One result per table, in input order. The result is a `ValueError` if `validate_input` rejects
            the table or its predicted grid needs more than `MAX_TAGS` tags.
        """
        tables = iter(tables)

        def submit_chunk(executor: Executor) -> Chunk[TableStructure | ValueError]:
            results: _Results = {}
            pending: dict[int, dict[int, ScaledTable]] = defaultdict(dict)
            futures = []
            for index, (image, boxes) in enumerate(islice(tables, _CHUNK_SIZE)):
                results[index] = _EMPTY_STRUCTURE
                try:
                    validate_input(image, boxes)
                except ValueError as error:
                    results[index] = error
                    continue
                if len(boxes):
                    table = scale_table(
                        image,
                        boxes.bounds,
                        compute_text_features(boxes.texts),
                        self.model.architecture.density,
                    )
                    bucket_index = self.select_bucket(table)
                    pending[bucket_index][index] = table
                    if len(pending[bucket_index]) == self.get_batch_size(bucket_index):
                        futures.append(
                            executor.submit(self._run_batch, pending.pop(bucket_index), bucket_index)
                        )
            return results, futures + [
                executor.submit(self._run_batch, batch, bucket_index)
                for bucket_index, batch in pending.items()
            ]

        return map_chunks_ordered(submit_chunk, _WORKER_COUNT)

    def select_bucket(self, table: ScaledTable, tag_count: int = 0) -> int:
        """Returns the index of the smallest bucket that fits the boxes and `tag_count` tags.

        If the image would be downscaled by more than `_MAX_DOWNSCALE`, the next bucket is used. A bucket's
        cost depends on its box count, so a large image with few boxes must not select the largest bucket.
        """
        bucket_index = next(
            index
            for index, shape in enumerate(self.shapes)
            if len(table.bounds) <= shape.box_count and tag_count <= shape.tag_count
        )
        shape = self.shapes[bucket_index]
        downscale = max(table.image.shape[0] / shape.height, table.image.shape[1] / shape.width)
        return bucket_index + (downscale > _MAX_DOWNSCALE and shape.box_count < _LARGE_BOX_COUNT)

    def get_batch_size(self, bucket_index: int) -> int:
        """Returns the number of tables in one batch of a bucket, over all local devices."""
        device_batch_size = max(1, self._device_batch_boxes // self.shapes[bucket_index].box_count)
        return self._sharding.mesh.size * device_batch_size

    def _run_batch(self, tables: dict[int, ScaledTable], bucket_index: int) -> _Results:
        shape = self.shapes[bucket_index]
        inputs, orders = zip(*(pad_to_bucket(table, shape) for table in tables.values()), strict=True)
        batch = self._sharding.shard(
            stack_examples([*inputs, *inputs[:1] * (self.get_batch_size(bucket_index) - len(inputs))])
        )
        executable = get_executable(self.model.architecture, shape.tag_count, self._sharding)
        with self._large_batch_lock if shape.box_count > _LARGE_BOX_COUNT else nullcontext():
            outputs = jax.device_get(executable(self._params, batch))
        results: _Results = {}
        for (index, table), order, *arrays in zip(tables.items(), orders, *outputs, strict=False):
            row_count, column_count = (decoded := DecodedTable(*arrays)).size.tolist()
            if (tag_count := grammar.count_tags(row_count, column_count)) <= shape.tag_count:
                results[index] = _build_structure(decoded, order)
            elif tag_count <= MAX_TAGS:
                results |= self._run_batch({index: table}, self.select_bucket(table, tag_count))
            else:
                results[index] = ValueError(
                    f"the boxes lie in {row_count:,} rows and {column_count:,} columns; "
                    f"the limit is {MAX_TAGS:,} for rows x (columns + 1)"
                )
        return results


def _build_structure(decoded: DecodedTable, order: Sequence[int]) -> TableStructure:
    table = grammar.build_table(decoded.tags, *decoded.size)
    inverse_order, is_cell_start = np.argsort(order), decoded.tags == grammar.C
    pointers, box_log_probs = decoded.pointers[inverse_order], decoded.box_log_probs[inverse_order]
    in_table_mask = pointers >= 0
    cell_indices = np.where(in_table_mask, np.cumsum(is_cell_start)[pointers] - 1, -1).astype(np.int32)

    log_probs = decoded.empty_log_probs[is_cell_start].copy()
    log_probs[cell_indices[in_table_mask]] = 0
    np.minimum.at(log_probs, cell_indices[in_table_mask], box_log_probs[in_table_mask])
    slot_log_probs = decoded.tag_log_probs[: grammar.count_tags(*decoded.size)].reshape(table.rows, -1)[:, 1:]
    log_probs += np.bincount(table.grid.ravel(), slot_log_probs.ravel())
    for axis, axis_size in enumerate(decoded.size):
        boundary_log_probs = np.zeros(axis_size + 1)
        np.minimum.at(
            boundary_log_probs,
            decoded.slots[inverse_order[in_table_mask], axis],
            decoded.count_log_probs[inverse_order[in_table_mask], axis],
        )
        starts = table.positions[:, axis]
        log_probs += np.minimum(boundary_log_probs[starts], boundary_log_probs[starts + table.spans[:, axis]])
    # If counting split a column, the decoder may merge its cells again, and the leftover column is removed.
    return TableStructure(
        table.collapse_redundant_lines(), cell_indices, np.exp(box_log_probs), np.exp(log_probs)
    )
