"""Training samples, streamed from the record cache. Each host prepares and reads only its own shards."""

from functools import partial
from typing import NamedTuple

import grain
import numpy as np
from jaxtyping import Bool, Int

from core_jax.distributed.host_shards import cache_sharded_records
from core_jax.io.record_cache import Record
from gap_jax.data.lazy_dataset import TableDataset, TableReference
from gap_jax.data.records import VERSION, ReferenceSequence, decode_sample, encode_sample, read_content
from gap_jax.data.samples import create_sample, measure_sample


class Source(NamedTuple):
    """A weighted source of training samples.

    Attributes:
        samples: indexed by table. Only the usable tables of this host's shards can be read.
        sizes: `[table, 3]` results of `measure_sample` for all hosts; zeros for a table with no box in a
            cell.
        weight: the relative sampling frequency of this source.
    """

    samples: grain.MapDataset
    sizes: Int[np.ndarray, "table 3"]
    weight: float = 1.0

    @property
    def usable_mask(self) -> Bool[np.ndarray, " table"]:
        return self.sizes[:, 0] > 0


def create_source(
    tables: TableDataset, density: tuple[float, float], *, store_samples: bool, description: str
) -> Source:
    """Prepares the tables that the cache lacks. Every host must call it with the same arguments.

    Args:
        tables: must be picklable.
        density: horizontal and vertical pixels per text height.
        store_samples: if false, only the sizes are cached, and a table is prepared each time it is read.
        description: a plural noun for progress messages.

    Returns:
        A source with weight 1.
    """
    records = cache_sharded_records(
        ReferenceSequence(tables),
        read_content,
        partial(_prepare_record, density, store_samples),
        recipe=f"table samples {VERSION} {tuple(map(float, density))} {store_samples}",
        description=description,
    )
    sizes = np.frombuffer(b"".join(filter(None, records.metadata)), np.int32).reshape(len(tables), 3)
    if store_samples:
        return Source(grain.MapDataset.source(records.source).map(decode_sample), sizes)
    return Source(grain.MapDataset.source(tables).map(partial(create_sample, density=density)), sizes)


def _prepare_record(density: tuple[float, float], store_sample: bool, reference: TableReference) -> Record:
    table = reference.load()
    if not (table.cell_of >= 0).any():
        return Record(b"", np.zeros(3, np.int32).tobytes())
    sample = create_sample(table, density)
    return Record(
        encode_sample(sample) if store_sample else b"", np.array(measure_sample(sample), np.int32).tobytes()
    )
