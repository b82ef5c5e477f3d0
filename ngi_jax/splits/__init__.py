"""Language-shift splits: a source domain for training, and a target domain known only by its text."""

from collections.abc import Sequence
from pathlib import Path

from ngi_jax.data.dataset import Row
from ngi_jax.splits import domains, external
from ngi_jax.splits.methods import METHODS

__all__ = ["METHODS", "split_rows"]


def split_rows(rows: Sequence[Row], by: str, seed: int = 0) -> list[Row]:
    """Assigns each row to the source or the target domain.

    Args:
        rows: a dataset. A missing `valid` or `test` split is held out of `train`.
        by: a key of `METHODS`, or the path of an external split.
        seed: the seed of the method, from 0 to 2**32 - 1.

    Returns:
        `rows` in the same order, each with its subset (see `domains.SUBSETS`) as `split`.

    Raises:
        FileNotFoundError: `by` is neither a method nor an existing path.
        ValueError: `seed` is out of range, the texts cannot be split, or the external split is malformed.
    """
    if by not in METHODS:
        if not Path(by).exists():
            raise FileNotFoundError(f"split must be {', '.join(METHODS)} or an existing path, got {by!r}")
        return external.apply_external_split(rows, Path(by))
    if not 0 <= seed < 2**32:
        raise ValueError(f"the split seed must be between 0 and {2**32 - 1}, got {seed}")
    rows = domains.complete_partition(rows)
    is_target = METHODS[by]([row.text for row in rows if row.split == "train" and row.text], seed)
    return list(map(domains.assign_domain, rows, is_target([row.text for row in rows])))
