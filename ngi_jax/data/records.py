"""Images in the ArrayRecord files of a prepared corpus.

An index file lists each split's image names in record order. A labels table refers to an image as
`images.index/NAME`, so loading its rows reads no record and does not import tensorflow-datasets.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

INDEX_FILENAME = "images.index"


@dataclass(frozen=True, slots=True)
class ArrayRecordImage:
    index_path: Path
    name: str
    split: str
    record_index: int

    def __str__(self) -> str:
        return f"{self.index_path}/{self.name}"

    def read_bytes(self) -> bytes:
        try:
            return _open_data_sources(self.index_path.parent)[self.split][self.record_index]["image"]
        except ModuleNotFoundError:
            raise  # the `train` extra is missing, for which commands print the remedy
        except Exception as error:  # ArrayRecord and protobuf raise many exception types
            raise ValueError(
                f"its record cannot be read ({error}); delete {self.index_path.parent} and prepare it again"
            ) from error


def write_index(directory: Path, names: Mapping[str, Sequence[str]]) -> None:
    (directory / INDEX_FILENAME).write_text(json.dumps(names), "utf-8")


def read_index(index_path: Path) -> list[ArrayRecordImage]:
    try:
        names = json.loads(index_path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{index_path} is corrupt; delete its directory and prepare it again") from error
    return [
        ArrayRecordImage(index_path, name, split, record_index)
        for split in names
        for record_index, name in enumerate(names[split])
    ]


@cache
def _open_data_sources(directory: Path) -> Mapping[str, Sequence[Any]]:
    import tensorflow_datasets as tfds

    return tfds.builder_from_directory(directory).as_data_source(
        decoders={"image": tfds.decode.SkipDecoding()}
    )
