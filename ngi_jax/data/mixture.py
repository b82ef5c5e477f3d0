"""Combines several data sets for training, with sampling weights and whole sets held out for validation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from ngi_jax.data.dataset import Row, load_matching_datasets

_VALID_SUFFIX = ":valid"


def load_mixture(
    patterns: Iterable[str], weights: Sequence[tuple[str, float]], held_out: Sequence[str]
) -> list[Row]:
    """Loads the rows of several data sets.

    Args:
        patterns: the paths or glob patterns of the data sets.
        weights: pairs of a pattern of file or directory names and a sampling weight. The first match applies.
        held_out: patterns of the names of the data sets whose `train` and `valid` rows become the validation
            rows, or only the `valid` rows if the pattern ends in ":valid". Other `valid` rows are unused.

    Returns:
        The rows in the order of `patterns`, with their weights and splits.

    Raises:
        ValueError: a pattern in `weights` or `held_out` matches no data set.
    """
    datasets = [dataset for pattern in patterns for dataset in load_matching_datasets(pattern)]
    paths = [path for path, _ in datasets]
    for key, name_patterns in (("weights", dict(weights)), ("held_out", held_out)):
        for pattern in name_patterns:
            if not any(_matches_name(path, pattern.removesuffix(_VALID_SUFFIX)) for path in paths):
                names = ", ".join(path.name for path in paths) or "none"
                raise ValueError(f"data.{key}: {pattern!r} matches no data set; their names are: {names}")

    rows: list[Row] = []
    for path, dataset_rows in datasets:
        weight = next((value for pattern, value in weights if _matches_name(path, pattern)), 1.0)
        splits = {}
        if any(_matches_name(path, pattern) for pattern in held_out):
            splits = {"": "valid", "train": "valid"}
        elif held_out and not any(_matches_name(path, name.removesuffix(_VALID_SUFFIX)) for name in held_out):
            splits = {"": "train", "valid": "unused"}
        rows += (replace(row, weight=weight, split=splits.get(row.split, row.split)) for row in dataset_rows)
    return rows


def _matches_name(path: Path, pattern: str) -> bool:
    return path.name == pattern or fnmatchcase(path.name, pattern)
