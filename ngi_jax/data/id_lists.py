"""Lists of image ids with one file for each split, as published for IAM."""

from pathlib import Path

from core_jax.io import delimited

SUFFIXES = (".txt", ".lst", ".uttlist")
_STEMS_BY_SPLIT = {
    "train": ("train", "trainset", "tr"),
    "valid": ("valid", "val", "validation", "validationset", "validationset1", "validationset2", "va"),
    "test": ("test", "testset", "te"),
}
SPLIT_BY_STEM = {stem: split for split, stems in _STEMS_BY_SPLIT.items() for stem in stems}


def read_ids(path: Path) -> list[str]:
    try:
        return [line for _, line in read_numbered_lines(path)]
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error


def read_numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Returns the 1-based line number and the text of each line that is not blank or a comment."""
    lines = map(str.strip, delimited.decode_text(path.read_bytes()).split("\n"))
    return [
        (line_number, line) for line_number, line in enumerate(lines, 1) if line and not line.startswith("#")
    ]


def list_parent_ids(name: str) -> list[str]:
    """Returns the ids that contain `name`, innermost first.

    For the word `a01-000u-00-03`, they are the line `a01-000u-00`, the form `a01-000u` and `a01`.
    """
    return [name[:end] for end in reversed(range(len(name))) if name[end] == "-"]
