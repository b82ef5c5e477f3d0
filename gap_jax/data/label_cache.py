"""Caches label validation results and summaries, so that a restarted run parses no labels."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from core_jax.distributed.collectives import gather_arrays
from core_jax.distributed.host_shards import HostShards, cache_sharded_records
from core_jax.io.record_cache import CachedRecords, Record, Skipped
from gap_jax.data.lazy_dataset import Partition, TableDataset, TableReference
from gap_jax.data.records import VERSION, ReferenceSequence, read_content


@dataclass(frozen=True, repr=False)
class LabelSummary:
    """The label information that training needs at startup.

    Attributes:
        text: `repr((name, cells))` of the table. It is also this object's `repr`, which the run's label
            checksum hashes.
        has_boxes: whether any text box is assigned to a cell.
    """

    text: str
    has_boxes: bool

    def __repr__(self) -> str:
        return self.text


def drop_invalid_tables(partitions: Iterable[Partition]) -> TableDataset:
    """Filters like `load_valid_tables`, but keeps no table in memory and does not validate the test split.

    Every host must call it.

    Args:
        partitions: the partitions of a dataset.

    Returns:
        The valid tables. `skipped` has the error messages of all hosts.
    """
    valid_partitions, reasons = [], []
    for partition in partitions:
        if partition.needs_validation and partition.split != "test":
            records = _cache_labels(TableDataset([partition]), skip_errors=True)
            keys = [
                key for key, flag in zip(partition.keys, records.metadata, strict=True) if flag is not None
            ]
            reasons += _gather_texts(records.skipped)
            partition = partition._replace(keys=keys)
        valid_partitions.append(partition)
    return TableDataset(valid_partitions, reasons)


def summarize_labels(tables: TableDataset) -> list[LabelSummary]:
    """Returns a summary of each table on every host. Every host must call it."""
    records = _cache_labels(tables, skip_errors=False)
    indices = HostShards.for_this_process().get_local_indices(len(tables)).tolist()
    texts = _gather_texts({index: records.source[index].decode() for index in indices})
    return [LabelSummary(text, flag == b"\1") for text, flag in zip(texts, records.metadata, strict=True)]


def _cache_labels(tables: TableDataset, skip_errors: bool) -> CachedRecords:
    prepare = partial(_prepare_labels, skip_errors)
    recipe = f"table labels {VERSION}"
    return cache_sharded_records(
        ReferenceSequence(tables), _read_key, prepare, recipe=recipe, description="table labels"
    )


def _read_key(reference: TableReference) -> bytes:
    return ascii(reference.name).encode() + read_content(reference)


def _prepare_labels(skip_errors: bool, reference: TableReference) -> Record | Skipped:
    try:
        table = reference.load()
    except (ValueError, OSError) as error:
        if not skip_errors:
            raise
        return Skipped(str(error))
    return Record(repr((table.name, table.table.cells)).encode(), (table.cell_of >= 0).any().tobytes())


def _gather_texts(texts: dict[int, str]) -> list[str]:
    """Returns the `texts` of all hosts, in the order of their indices."""
    arrays = gather_arrays(np.frombuffer(json.dumps(list(texts.items())).encode(), np.uint8))
    return [text for _, text in sorted(pair for array in arrays for pair in json.loads(array.tobytes()))]
