"""Canonical split names, and the default validation split for a dataset that defines none."""

import unicodedata
import zlib
from collections.abc import Sequence

VALIDATION_GROUP_STRIDE = 10  # one in this many groups is used for validation
_SPLIT_ALIASES = {
    "training": "train",
    "val": "valid",
    "validation": "valid",
    "dev": "valid",
    "testing": "test",
}


def normalize_split_name(name: str) -> str:
    """Returns `name` case-folded, with aliases such as "dev" mapped to "train", "valid" or "test"."""
    name = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    return _SPLIT_ALIASES.get(name, name)


def select_validation_groups(groups: Sequence[str]) -> list[bool]:
    """Deterministically selects a tenth of the distinct groups, rounded up, for validation.

    Args:
        groups: each sample's group, such as its writer or its document.

    Returns:
        For each sample, whether its group is selected.
    """
    selected_groups = set(
        sorted(set(groups), key=lambda group: (zlib.crc32(group.encode()), group))[::VALIDATION_GROUP_STRIDE]
    )
    return [group in selected_groups for group in groups]
