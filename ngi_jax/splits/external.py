"""External splits: a table of image names and subsets, or a directory with an id list for each subset."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from core_jax.io import delimited
from core_jax.io.image_locator import list_path_suffixes
from core_jax.splits import normalize_split_name
from ngi_jax.data import id_lists
from ngi_jax.data.dataset import Row
from ngi_jax.data.image_locator import get_image_path
from ngi_jax.splits import domains

SPLIT_FILENAME = "split.tsv"
_COLUMNS = {"file": ("file", "filename", "image", "path", "id"), "split": ("split",)}
_DOMAINS = ("source", "target")
_KNOWN_SUBSETS = (*domains.SUBSETS, *_DOMAINS, domains.UNUSED)

logger = logging.getLogger(__name__)


def apply_external_split(rows: Sequence[Row], path: Path) -> list[Row]:
    """Returns `rows` with the subsets that `path` lists.

    A row listed as `source` or `target` keeps its train, valid or test split. An unlisted row is `unused`.
    """
    path = path / SPLIT_FILENAME if (path / SPLIT_FILENAME).is_file() else path
    try:
        subsets = _match_rows(rows, list(_read_id_lists(path) if path.is_dir() else _read_split_table(path)))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if len(subsets) < len(rows):
        logger.warning(
            "%s: %d of %d rows are not listed, and are unused", path, len(rows) - len(subsets), len(rows)
        )
    if not set(_DOMAINS).isdisjoint(subsets.values()):
        rows = domains.complete_partition(rows)
    return [
        domains.assign_domain(row, subset == "target") if subset in _DOMAINS else replace(row, split=subset)
        for row, subset in ((row, subsets.get(index, domains.UNUSED)) for index, row in enumerate(rows))
    ]


def _parse_subset_name(name: str) -> str | None:
    """Maps `Source_Val` to `valid`, `target train` to `target-text`, and an unknown name to None."""
    *prefix, base_name = re.split(r"[-_ ]+", name.casefold())
    base_name = id_lists.SPLIT_BY_STEM.get(base_name, normalize_split_name(base_name))
    if prefix == ["target"]:
        return domains.TARGET_SUBSETS.get("train" if base_name == "text" else base_name)
    return base_name if prefix in ([], ["source"]) and base_name in _KNOWN_SUBSETS else None


def _read_split_table(path: Path) -> Iterator[tuple[str, str]]:
    text = delimited.decode_table(path.read_bytes(), _COLUMNS, ["file", "split"])
    if (records := delimited.parse_records(text, _COLUMNS, ["file", "split"])) is None:
        raise ValueError("no header line names the columns `file` (or `id`) and `split`")
    for line_number, cells in records:
        if (subset := _parse_subset_name(cells["split"] or domains.UNUSED)) is None:
            raise ValueError(
                f"line {line_number}: the split {cells['split']!r} is not one of {', '.join(_KNOWN_SUBSETS)}"
            )
        yield cells["file"], subset


def _read_id_lists(directory: Path) -> Iterator[tuple[str, str]]:
    files = [path for path in sorted(directory.iterdir()) if path.suffix.lower() in id_lists.SUFFIXES]
    subsets = {path: subset for path in files if (subset := _parse_subset_name(path.stem))}
    if not subsets:
        raise ValueError(
            f"the directory has no {SPLIT_FILENAME}, and no lists such as train.txt and target-test.txt"
        )
    for path in files:
        if path in subsets:
            yield from ((name, subsets[path]) for name in id_lists.read_ids(path))
        else:
            logger.warning("%s is not named after a subset, and is ignored", path)


def _match_rows(rows: Sequence[Row], entries: Sequence[tuple[str, str]]) -> dict[int, str]:
    """Returns the subset of each listed row, by row index."""
    indices_by_path, indices_by_parent = defaultdict(list), defaultdict(list)
    for index, row in enumerate(rows):
        image = PurePosixPath(get_image_path(row.image))
        for suffix in {*list_path_suffixes(str(image)), *list_path_suffixes(str(image.with_suffix("")))}:
            indices_by_path[suffix].append(index)
        for parent_id in id_lists.list_parent_ids(image.stem):
            indices_by_parent[parent_id].append(index)

    subsets: dict[int, str] = {}
    missing_names = []
    for name, subset in entries:
        key = list_path_suffixes(name)[0]
        if len(images := list(dict.fromkeys(str(rows[index].image) for index in indices_by_path[key]))) > 1:
            raise ValueError(f"{name} could be {images[0]} or {images[1]}; use a longer path")
        if not (indices := indices_by_path[key] or indices_by_parent[key]):
            missing_names.append(name)
        for index in indices:
            if subsets.setdefault(index, subset) != subset:
                raise ValueError(f"{rows[index].image.name} is listed in both {subsets[index]} and {subset}")
    if not subsets:
        raise ValueError("the split names no row of the dataset")
    if missing_names:
        logger.warning(
            "%d of the split's names, such as %s, are not in the dataset",
            len(missing_names),
            missing_names[0],
        )
    return subsets
