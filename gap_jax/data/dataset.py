"""Loads table datasets in any supported format, and selects their splits."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from core_jax.splits import normalize_split_name, select_validation_groups
from gap_jax.data import file_dataset, pubtabnet
from gap_jax.data.lazy_dataset import Partition, TableDataset, load_valid_tables

StrPath = str | os.PathLike[str]


def load_tables(path: StrPath, split: str | None = None, images: StrPath | None = None) -> TableDataset:
    """Loads one split of a table dataset.

    Args:
        path: a directory, an uncompressed tar file, or a JSON or JSON Lines annotation file.
        split: `train`, `valid`, `test` or `all` (the default).
        images: the image directory of an annotation file. Defaults to the directory of that file.

    Returns:
        A sequence of `LabelledTable`s. Its `skipped` attribute lists the invalid tables that were omitted.

    Raises:
        FileNotFoundError: if `path` does not exist.
        ValueError: if the format is unsupported, or `split` has no valid table.
    """
    return _select_split(path, _find_partitions(Path(path), images), split or "all")


def open_tables(path: StrPath, validate: Callable[[Sequence[Partition]], TableDataset]) -> TableDataset:
    """Returns the tables of all splits, validated by `validate` instead of `load_valid_tables`."""
    return _select_split(path, _find_partitions(Path(path)), "all", validate)


def load_evaluation_tables(path: StrPath, split: str | None = None) -> TableDataset:
    """Loads `split` as `load_tables` does. The default is `test` if present, else `valid`, else `all`."""
    partitions = _find_partitions(Path(path))
    available_splits = {partition.split for partition in partitions}
    return _select_split(
        path,
        partitions,
        split or next((name for name in ("test", "valid") if name in available_splits), "all"),
    )


def split_train_validation(tables: TableDataset) -> tuple[TableDataset, TableDataset]:
    """Selects the training and validation tables.

    Args:
        tables: the tables of all splits.

    Returns:
        The `train` split (or else the tables without a split) and the `valid` split. Without a `valid` split,
            a tenth of the training tables is held out.

    Raises:
        ValueError: if there are no training tables, or too few to hold one out.
    """
    training = tables.filter_split("train") or tables.filter_split("")
    if not training:
        raise ValueError(
            f"there are no tables to train on; the splits are: {', '.join(sorted(tables.splits))}"
        )
    if validation := tables.filter_split("valid"):
        return training, validation
    if len(training) < 2:
        raise ValueError(
            f"holding out a validation table requires at least 2 training tables, got {len(training)}"
        )
    held_out_mask = select_validation_groups([str(index) for index in range(len(training))])
    return (
        training.take(index for index, is_held_out in enumerate(held_out_mask) if not is_held_out),
        training.take(index for index, is_held_out in enumerate(held_out_mask) if is_held_out),
    )


def _find_partitions(path: Path, images: StrPath | None = None) -> list[Partition]:
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such dataset")
    if path.is_dir() or path.suffix.lower() == ".tar":
        files = pubtabnet.find_annotation_files(path)
    elif path.suffix.lower() in (".json", *pubtabnet.SUFFIXES):
        files = [path]
    else:
        raise ValueError(f"{path}: expected a directory, an uncompressed .tar, a .jsonl or a .json file")
    partitions = [
        partition
        for file in files
        for partition in pubtabnet.find_partitions(file, Path(images or file.parent))
    ]
    if not (partitions := partitions if files else file_dataset.find_partitions(path)):
        raise ValueError(
            f"{path}: no labeled tables; put NAME.html beside each NAME.png, "
            "or pass a dataset in the format of PubTabNet or PubTables-1M"
        )
    return partitions


def _select_split(
    path: StrPath,
    partitions: Sequence[Partition],
    split: str,
    validate: Callable[[Sequence[Partition]], TableDataset] = load_valid_tables,
) -> TableDataset:
    selected = [
        partition for partition in partitions if normalize_split_name(split) in (partition.split, "all")
    ]
    if not selected:
        available_splits = ", ".join([*sorted({partition.split for partition in partitions} - {""}), "all"])
        raise ValueError(f"{path}: the dataset has no {split!r} tables; its splits are: {available_splits}")
    tables = validate(selected)
    if not tables:
        raise ValueError(f"{path}: none of the {len(tables.skipped):,} tables is valid; {tables.skipped[0]}")
    return tables
