"""Datasets with separate files per table, in directories or tar files.

Each table has a label file (NAME.html or NAME.xml), an image and NAME_words.json.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from core_jax.io import delimited
from core_jax.io.image_locator import list_tar_members
from core_jax.io.images import IMAGE_SUFFIXES, EncodedImage, load_grayscale
from core_jax.splits import normalize_split_name
from gap_jax.data import pubtables
from gap_jax.data.align import with_boxes
from gap_jax.data.labelled import LabelledTable
from gap_jax.data.lazy_dataset import Partition, TableReference
from gap_jax.errors import prefix_source_errors
from gap_jax.formats.html import from_html
from gap_jax.formats.words import load_words
from gap_jax.registration.correction import register_boxes

_SPLITS = ("train", "valid", "test")
_FILE_KINDS = {"_words.json": "words", "_words.tsv": "words", ".html": "html", ".htm": "html", ".xml": "xml"}
_FILE_KINDS |= dict.fromkeys(IMAGE_SUFFIXES, "image")
_SHARD_SUFFIX = re.compile(r"([-_ ]?\d+)?(\.tar)?$", re.IGNORECASE)


class _FileEntry(NamedTuple):
    directories: tuple[str, ...]  # path components below the dataset root, including any tar file
    stem: str
    file: EncodedImage


class _Example(NamedTuple):
    """A label file with its candidate image files and word files."""

    name: str
    labels: EncodedImage
    images: list[EncodedImage]
    words: list[EncodedImage]


def find_partitions(path: Path) -> list[Partition]:
    """Groups the tables under `path` by label format and split.

    The split is inferred from the name of a directory or tar file that contains the label file.
    """
    path = path.absolute()
    if pubtables_partitions := _find_pubtables_partitions(path):
        return pubtables_partitions
    entries_by_kind: dict[str, dict[str, list[_FileEntry]]] = defaultdict(lambda: defaultdict(list))
    for directories, name, file in _list_files(path):
        suffix = next((suffix for suffix in _FILE_KINDS if name.lower().endswith(suffix)), None)
        if suffix and not any(part.startswith(".") for part in (*directories, name)):
            stem = unicodedata.normalize("NFC", name[: -len(suffix)])
            entries_by_kind[_FILE_KINDS[suffix]][stem.casefold()].append(_FileEntry(directories, stem, file))

    examples: dict[tuple[str, str], list[_Example]] = defaultdict(list)
    for kind in ("html", "xml"):
        for key, same_stem_labels in entries_by_kind[kind].items():
            # Skip unrelated XML files, and XML labels that duplicate HTML labels.
            if kind == "xml" and (key in entries_by_kind["html"] or key not in entries_by_kind["words"]):
                continue
            for labels in same_stem_labels:
                name = (
                    "/".join([*labels.directories, labels.stem]) if len(same_stem_labels) > 1 else labels.stem
                )
                images, words = (
                    _find_nearest_files(labels, same_stem_labels, entries_by_kind[file_kind][key])
                    for file_kind in ("image", "words")
                )
                examples[kind, _infer_split(labels.directories)].append(
                    _Example(name, labels.file, images, words)
                )
    return [
        Partition(
            split,
            keys,
            partial(_locate_example, _load_html_example if kind == "html" else _load_xml_example),
            needs_validation=kind == "html",
        )
        for (kind, split), keys in examples.items()
    ]


def _find_pubtables_partitions(root: Path) -> list[Partition]:
    """Finds PubTables-1M in its official layout. Of its three million files, lists only the XML files."""
    if not ((root / "images").is_dir() and (root / "words").is_dir()):
        return []
    partitions = []
    for directory in sorted(root.iterdir()):
        if directory.is_dir() and (split := _infer_split((directory.name,))):
            names = sorted(os.listdir(directory))  # noqa: PTH208 (a million Paths are slow and large)
            if stems := [name[:-4] for name in names if name.endswith(".xml") and name[0] != "."]:
                partitions.append(Partition(split, stems, partial(_locate_pubtables_example, directory)))
    return partitions


def _list_files(path: Path) -> Iterator[tuple[tuple[str, ...], str, EncodedImage]]:
    root = path if path.is_dir() else path.parent
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        components = file.relative_to(root).parts
        if file.suffix.lower() != ".tar" or file.name.startswith(".") or file.is_dir():
            yield components[:-1], file.name, file
            continue
        for member in list_tar_members(file):
            *directories, name = PurePosixPath(member.name).parts
            yield (*components, *directories), name, member


def _infer_split(directories: tuple[str, ...]) -> str:
    names = (normalize_split_name(_SHARD_SUFFIX.sub("", directory)) for directory in reversed(directories))
    return next((name for name in names if name in _SPLITS), "")


def _find_nearest_files(
    labels: _FileEntry, same_stem_labels: list[_FileEntry], candidates: list[_FileEntry]
) -> list[EncodedImage]:
    """Returns the `candidates` that have the most directories in common with `labels`.

    A candidate that is at least as close to another file in `same_stem_labels` is excluded.
    """

    def compute_proximity(entry: _FileEntry, other: _FileEntry) -> tuple[bool, int]:
        return entry.directories == other.directories, len(set(entry.directories) & set(other.directories))

    other_labels = [other for other in same_stem_labels if other is not labels]
    eligible = [
        entry
        for entry in candidates
        if all(compute_proximity(entry, labels) > compute_proximity(entry, other) for other in other_labels)
    ]
    max_proximity = max((compute_proximity(entry, labels) for entry in eligible), default=None)
    return [entry.file for entry in eligible if compute_proximity(entry, labels) == max_proximity]


def _get_single_file(files: list[EncodedImage], description: str) -> EncodedImage:
    if len(files) > 1:
        raise ValueError(f"the {description} is ambiguous: it could be {files[0]} or {files[1]}")
    if not files:
        raise ValueError(f"no {description} with the same name was found")
    return files[0]


def _locate_example(
    load: Callable[[str, _Example], LabelledTable], split: str, example: _Example
) -> TableReference:
    contents: tuple[EncodedImage | bytes, ...] = example.labels, *example.images, b"words", *example.words
    return TableReference(example.name, partial(load, split, example), contents)


def _load_html_example(split: str, example: _Example) -> LabelledTable:
    with prefix_source_errors(example.labels):
        table = from_html(delimited.decode_text(example.labels.read_bytes()))
        if not any(cell.text for cell in table.cells):
            raise ValueError("the table contains no text")
        labelled = LabelledTable.without_boxes(
            example.name, split, _get_single_file(example.images, "image"), table
        )
        if not example.words:
            return labelled
        image = load_grayscale(labelled.image)
        boxes = load_words(_get_single_file(example.words, "words file"), image.size)
        upright_image, boxes = register_boxes(image, boxes)
        if upright_image is not image:
            labelled = replace(labelled, image=upright_image, region=(0, 0, *upright_image.size))
        return with_boxes(labelled, boxes)


def _load_xml_example(split: str, example: _Example) -> LabelledTable:
    with prefix_source_errors(example.labels):
        image, words = (
            _get_single_file(example.images, "image"),
            _get_single_file(example.words, "words file"),
        )
    return pubtables.read_table(example.name, split, image, example.labels, words)


def _locate_pubtables_example(split_directory: Path, split: str, stem: str) -> TableReference:
    image, words = (
        split_directory.parent / "images" / f"{stem}.jpg",
        split_directory.parent / "words" / f"{stem}_words.json",
    )
    return _locate_example(
        _load_xml_example, split, _Example(stem, split_directory / f"{stem}.xml", [image], [words])
    )
