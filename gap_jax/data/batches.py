"""Converts samples to the padded arrays of a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from gap_jax.data.augment import AugmentConfig, augment_batch
from gap_jax.data.image_transform import ImageTransform
from gap_jax.data.sample_batch import SampleBatch, concatenate_samples, expand_counts, take_rows
from gap_jax.data.samples import WORDS, Sample
from gap_jax.data.sharded_rng import ShardedRng
from gap_jax.data.truncate import MAX_HEIGHT_RATIO, truncate_rows
from gap_jax.model import grammar
from gap_jax.model.geometry import Inputs
from gap_jax.model.objective import Labels
from gap_jax.model.text_features import TEXT_FEATURE_COUNT
from gap_jax.preprocessing import BucketShape, PaddedBatch, build_padded_batch, pad_boxes, paste_crop

_LINE_START_MARGIN = 0.25  # text heights between the start of a row or column and its first box center


class Batch(NamedTuple):
    inputs: Inputs
    labels: Labels


class TrainingBatch(NamedTuple):
    """A batch whose `inputs` must still be passed through `transform_images`."""

    inputs: Inputs
    labels: Labels
    transform: ImageTransform


def create_training_batch(
    samples: Sequence[Sample], shape: BucketShape, config: AugmentConfig, rng: ShardedRng
) -> TrainingBatch:
    """Augments and pads samples.

    Args:
        samples: one for each example of the batch.
        shape: the bucket to pad to. The images also fit it after their transform.
        config: augmentation probabilities.
        rng: generators for `samples`.

    Returns:
        NumPy arrays with the shapes of `create_batch_spec(shape, len(samples))`.
    """
    batch, (scale, contrast) = augment_batch(concatenate_samples(samples), shape, config, rng)
    padded = _pad_batch(batch, shape)
    size, limit = padded.crop_end - padded.crop_start, np.array([[shape.width, shape.height]])
    scale = np.minimum(size * scale, limit) / np.minimum(size, limit)  # `paste_crop` resizes to `limit`
    transform = ImageTransform(scale.astype(np.float32), contrast.astype(np.float32))
    return TrainingBatch(padded.inputs, _create_labels(batch, padded, shape), transform)


def create_word_batch(samples: Sequence[Sample], shape: BucketShape) -> Batch:
    """Pads the phrase boxes of samples, without augmentation.

    Args:
        samples: one for each example of the batch.
        shape: the bucket to pad to. A larger table is truncated to its first rows.

    Returns:
        Inputs and labels with the shapes of `create_batch_spec(shape, len(samples))`.
    """
    batch = concatenate_samples(samples)
    batch = truncate_rows(batch.filter_boxes(batch.boxes.granularity == WORDS), shape)
    padded = _pad_batch(batch, shape)
    return Batch(padded.inputs, _create_labels(batch, padded, shape))


def _pad_batch(batch: SampleBatch, shape: BucketShape) -> PaddedBatch:
    boxes = batch.boxes
    padded = build_padded_batch(
        boxes.bounds,
        boxes.text_features,
        boxes.table_index,
        batch.aspect_ratio,
        batch.image_size[:, ::-1],
        shape,
    )
    crops = np.hstack([padded.crop_start, padded.crop_end]).tolist()
    for image, (row_warp, column_warp), (left, top, right, bottom), canvas in zip(
        batch.images, batch.warps.tolist(), crops, padded.inputs.image, strict=True
    ):
        crop = image[top:bottom] if row_warp is None else _warp_image(image, 0, row_warp, top, bottom)
        crop = crop[:, left:right] if column_warp is None else _warp_image(crop, 1, column_warp, left, right)
        paste_crop(crop, canvas)
    return padded


def _warp_image(image: np.ndarray, axis: int, knots: np.ndarray, start: int, stop: int) -> np.ndarray:
    sources = np.interp(np.arange(start + 0.5, stop), knots[0], knots[1])
    return image.take(sources.astype(np.intp), axis, mode="clip")


def _create_labels(batch: SampleBatch, padded: PaddedBatch, shape: BucketShape) -> Labels:
    batch = batch._replace(boxes=take_rows(batch.boxes, padded.order))
    boxes, cells, box_mask = batch.boxes, batch.cells, padded.inputs.box_mask
    bounds = padded.inputs.bounds.reshape(-1, 4).take(box_mask.ravel().nonzero()[0], axis=0)
    slots = np.empty((len(bounds), 2), np.int32)
    for axis in range(2):
        centers = (bounds[:, 1 - axis] + bounds[:, 3 - axis]) / 2
        low, high = batch.compute_line_extents(axis, centers, centers)
        # A line without boxes starts where the next line starts.
        low = np.minimum.accumulate(low[:, ::-1], axis=1)[:, ::-1][:, 1:]
        high = np.maximum.accumulate(high, axis=1)[:, :-1]
        line_starts = np.maximum(
            low - _LINE_START_MARGIN, (np.minimum(low, 1e6) + np.maximum(high, -1e6)) / 2
        )
        line_starts = np.maximum.accumulate(line_starts, axis=1)
        slots[:, axis] = _search_rows(line_starts, boxes.table_index, centers)

    strides = batch.grid_size[:, 1] + 1  # a row's marker, then its slots
    rows, columns = np.divmod(np.arange(shape.tag_count)[None], strides[:, None])
    markers = np.where(rows < batch.header_rows[:, None], grammar.HEAD, grammar.BODY)
    tags = np.where(rows < batch.grid_size[:, :1], np.where(columns, grammar.C, markers), grammar.END)
    cell_tags, spans = (
        cells.first[:, 0] * strides[cells.table_index] + cells.first[:, 1] + 1,
        cells.last - cells.first + 1,
    )
    cell_indices, offsets = expand_counts(spans[:, 0] * spans[:, 1])
    (row_offsets, column_offsets), table_indices = (
        np.divmod(offsets, spans[cell_indices, 1]),
        cells.table_index[cell_indices],
    )
    tags[table_indices, cell_tags[cell_indices] + row_offsets * strides[table_indices] + column_offsets] += (
        grammar.L * (column_offsets > 0) + grammar.U * (row_offsets > 0)
    )
    pointers = np.append(cell_tags, -1)[boxes.cell_index].astype(np.int32)
    return Labels(
        tags.astype(np.int32),
        pad_boxes(pointers, box_mask, -1),
        pad_boxes(slots, box_mask),
        batch.grid_size.astype(np.int32),
    )


def _search_rows(sorted_rows: np.ndarray, row_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns `searchsorted(sorted_rows[row_indices[i]], values[i])` for each i."""
    keys = np.empty(sorted_rows.shape, np.complex64)  # complex numbers sort by real part, then by imaginary
    keys.real, keys.imag = np.arange(len(keys))[:, None], sorted_rows
    queries = np.empty(len(values), np.complex64)
    queries.real, queries.imag = row_indices, values
    return keys.ravel().searchsorted(queries) - row_indices * sorted_rows.shape[1]


def assign_shapes(
    sizes: Int[np.ndarray, "table 3"], shapes: Sequence[BucketShape]
) -> Int[np.ndarray, " table"]:
    """Assigns each table to a bucket.

    Args:
        sizes: `[table, 3]` results of `measure_sample`.
        shapes: the buckets, in order of preference.

    Returns:
        `[table]` indices of the first bucket that fits. A table that fits none gets the last bucket, where it
            is truncated to its first rows.
    """
    limits = np.array(
        [(shape.box_count, shape.tag_count, MAX_HEIGHT_RATIO * shape.height) for shape in shapes]
    )
    fits = np.asarray((sizes[:, None] <= limits[None]).all(axis=2))
    return np.where(fits.any(axis=1), fits.argmax(axis=1), len(shapes) - 1)


def create_batch_spec(shape: BucketShape, batch_size: int) -> TrainingBatch:
    """Returns the `jax.ShapeDtypeStruct`s of a training batch of `batch_size` tables."""

    def create_spec(dtype: type, *dimensions: int) -> Any:
        return jax.ShapeDtypeStruct((batch_size, *dimensions), dtype)

    inputs = Inputs(
        image=create_spec(np.int8, shape.height, shape.width),
        image_scale=create_spec(np.float32, 2),
        bounds=create_spec(np.float32, shape.box_count, 4),
        text_features=create_spec(np.uint8, shape.box_count, TEXT_FEATURE_COUNT),
        box_mask=create_spec(np.bool_, shape.box_count),
    )
    labels = Labels(
        tags=create_spec(np.int32, shape.tag_count),
        pointers=create_spec(np.int32, shape.box_count),
        slots=create_spec(np.int32, shape.box_count, 2),
        size=create_spec(np.int32, 2),
    )
    return TrainingBatch(inputs, labels, ImageTransform(create_spec(np.float32, 2), create_spec(np.float32)))
