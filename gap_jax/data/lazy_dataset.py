"""Lazy sequences of tables, each parsed on access."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, overload

from core_jax.io.images import EncodedImage
from gap_jax.data.labelled import LabelledTable


class TableReference(NamedTuple):
    """A table that is located but not parsed. It is small, so it can be sent to a worker process.

    Attributes:
        name: determines the table's name.
        load: parses the table.
        contents: the files and values that determine the rest of the table, or None if they are unknown.
    """

    name: str
    load: Callable[[], LabelledTable]
    contents: tuple[EncodedImage | bytes, ...] | None


class Partition(NamedTuple):
    """The tables of one split from one source.

    Attributes:
        split: `train`, `valid`, `test`, or empty.
        keys: a small picklable key for each table.
        locate: maps `(split, key)` to a reference.
        needs_validation: whether the labels are user-provided and must be validated before use.
    """

    split: str
    keys: Sequence[Any]
    locate: Callable[[str, Any], TableReference]
    needs_validation: bool = False


class TableDataset(Sequence[LabelledTable]):
    """A concatenation of partitions. It is picklable for worker processes, and its slices are lazy.

    Attributes:
        skipped: the file name and error message of each omitted table.
    """

    def __init__(self, partitions: Iterable[Partition], skipped: Iterable[str] = ()) -> None:
        self.skipped = list(skipped)
        self.partitions = tuple(partition for partition in partitions if len(partition.keys))
        self._starts = [0, *accumulate(len(partition.keys) for partition in self.partitions)]

    @property
    def splits(self) -> set[str]:
        return {partition.split for partition in self.partitions}

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[LabelledTable]:
        return (
            partition.locate(partition.split, key).load()
            for partition in self.partitions
            for key in partition.keys
        )

    @overload
    def __getitem__(self, index: int) -> LabelledTable: ...

    @overload
    def __getitem__(self, index: slice) -> "TableDataset": ...

    def __getitem__(self, index: int | slice) -> "LabelledTable | TableDataset":
        if isinstance(index, slice):
            return self.take(range(len(self))[index])
        return self.get_reference(index).load()

    def get_reference(self, index: int) -> TableReference:
        partition, key = self._find_key(index)
        return partition.locate(partition.split, key)

    def filter_split(self, split: str) -> "TableDataset":
        return TableDataset(partition for partition in self.partitions if partition.split == split)

    def take(self, indices: Iterable[int]) -> "TableDataset":
        """Returns the tables at `indices`, without parsing them."""
        runs: list[tuple[Partition, list[Any]]] = []
        for partition, key in map(self._find_key, indices):
            if not runs or runs[-1][0] is not partition:
                runs.append((partition, []))
            runs[-1][1].append(key)
        return TableDataset(partition._replace(keys=keys) for partition, keys in runs)

    def _find_key(self, index: int) -> tuple[Partition, Any]:
        index = range(len(self))[index]
        partition_index = bisect_right(self._starts, index) - 1
        return self.partitions[partition_index], self.partitions[partition_index].keys[
            index - self._starts[partition_index]
        ]


def load_valid_tables(partitions: Iterable[Partition]) -> TableDataset:
    """Eagerly loads the partitions that need validation, and omits the tables that fail to load."""
    valid_partitions, skipped = [], []
    for partition in partitions:
        if partition.needs_validation:
            tables = []
            for key in partition.keys:
                try:
                    tables.append(partition.locate(partition.split, key).load())
                except (ValueError, OSError) as error:
                    skipped.append(str(error))
            partition = Partition(partition.split, tables, _locate_loaded)
        valid_partitions.append(partition)
    return TableDataset(valid_partitions, skipped)


def _locate_loaded(split: str, table: LabelledTable) -> TableReference:
    return TableReference(table.name, lambda: table, None)
