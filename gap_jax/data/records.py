"""The cache keys and record format of prepared tables."""

import struct
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import numpy as np

from gap_jax import preprocessing
from gap_jax.data.lazy_dataset import TableDataset, TableReference
from gap_jax.data.samples import Sample
from gap_jax.model.text_features import TEXT_FEATURE_COUNT

# Increment the first number when a label parser, `create_sample` or the record format changes its output.
VERSION = 4, preprocessing.VERSION
# Aspect ratio, row count, column count, header row count, and the arguments of `_get_array_specs`.
_HEADER = struct.Struct("<d7i")


def encode_sample(sample: Sample) -> bytes:
    """Returns a header and the raw arrays, the 4-byte dtypes first so that all are aligned."""
    scaled_table = sample.scaled_table
    sizes = len(scaled_table.bounds), len(sample.cells), *scaled_table.image.shape
    arrays = (
        scaled_table.bounds,
        sample.cell_indices,
        sample.cells,
        scaled_table.text_features,
        sample.granularity,
        sample.extenders,
        scaled_table.image,
    )
    parts = [
        np.asarray(array, dtype).tobytes()
        for array, (_, dtype) in zip(arrays, _get_array_specs(*sizes), strict=True)
    ]
    return b"".join(
        [_HEADER.pack(scaled_table.aspect_ratio, *sample.grid_size, sample.header_rows, *sizes), *parts]
    )


def decode_sample(record: bytes) -> Sample:
    """Inverts `encode_sample`. The arrays are read-only views of `record`."""
    aspect_ratio, row_count, column_count, header_rows, *sizes = _HEADER.unpack_from(record)
    arrays, offset = list[np.ndarray](), _HEADER.size
    for shape, dtype in _get_array_specs(*sizes):
        arrays.append(np.ndarray(shape, dtype, record, offset))
        offset += arrays[-1].nbytes
    bounds, cell_indices, cells, text_features, granularity, extenders, image = arrays
    scaled_table = preprocessing.ScaledTable(image, bounds, text_features, aspect_ratio)
    return Sample(
        scaled_table, cell_indices, granularity, extenders, cells, (row_count, column_count), header_rows
    )


def _get_array_specs(
    box_count: int, cell_count: int, height: int, width: int
) -> list[tuple[tuple[int, ...], type]]:
    return [
        ((box_count, 4), np.float32),
        ((box_count,), np.int32),
        ((cell_count, 4), np.int32),
        ((box_count, TEXT_FEATURE_COUNT), np.uint8),
        ((box_count,), np.int8),
        ((box_count, 2), np.bool_),
        ((height, width), np.int8),
    ]


def read_content(reference: TableReference) -> bytes:
    """Returns the bytes that determine a table, without parsing them.

    Unknown or unreadable content gives a unique value, so the table misses the cache and is loaded.
    """
    if reference.contents is not None:
        with suppress(OSError):
            contents = [item if isinstance(item, bytes) else item.read_bytes() for item in reference.contents]
            return b"".join(part for content in contents for part in (len(content).to_bytes(8), content))
    return uuid.uuid4().bytes


class ReferenceSequence(Sequence[TableReference]):
    """The references of `tables`, located on access. An error from `locate` is deferred to `load`."""

    def __init__(self, tables: TableDataset) -> None:
        self._tables = tables

    def __len__(self) -> int:
        return len(self._tables)

    def __getitem__(self, index: Any) -> Any:
        try:
            return self._tables.get_reference(index)
        except (ValueError, OSError) as error:
            return TableReference("", partial(_raise_error, str(error)), None)


def _raise_error(message: str) -> NoReturn:
    raise ValueError(message)
