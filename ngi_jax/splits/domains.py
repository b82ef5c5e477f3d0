"""The six subsets of a split: train, valid and test, each in the source and the target domain."""

from collections.abc import Sequence
from dataclasses import replace

from ngi_jax.data.dataset import Row, compute_holdout_mask, select_split

# The target's training rows supply the text of its n-gram. Their images are not used.
TARGET_SUBSETS = {"train": "target-text", "valid": "target-valid", "test": "target-test"}
SUBSETS = (*TARGET_SUBSETS, *TARGET_SUBSETS.values())
UNUSED = "unused"
_SOURCE_SUBSETS = {target: source for source, target in TARGET_SUBSETS.items()}


def complete_partition(rows: Sequence[Row]) -> list[Row]:
    """Removes any earlier domain assignment, and holds a missing `test` or `valid` split out of `train`."""
    default_split = "" if any(row.split for row in rows) else "train"
    rows = [replace(row, split=_SOURCE_SUBSETS.get(row.split, row.split) or default_split) for row in rows]
    select_split(rows, "train")
    for split in ("test", "valid"):
        if all(row.split != split for row in rows):
            train_indices = [index for index, row in enumerate(rows) if row.split == "train"]
            for index, is_held_out in zip(
                train_indices, compute_holdout_mask([rows[index] for index in train_indices]), strict=True
            ):
                if is_held_out:
                    rows[index] = replace(rows[index], split=split)
    return rows


def assign_domain(row: Row, is_target: bool) -> Row:
    """Moves `row` to its target subset if `is_target`. A row outside train, valid and test is unchanged."""
    return replace(row, split=TARGET_SUBSETS.get(row.split, row.split)) if is_target else row
