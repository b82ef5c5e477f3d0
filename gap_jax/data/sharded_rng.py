"""Per-shard random numbers, so that a table's augmentation is independent of its host's other shards."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int


class ShardedRng:
    """One generator for each group of `shard_size` consecutive tables.

    Each method returns one value per table. If `tables` gives the sorted table indices of some items, it
    returns one value per item.
    """

    def __init__(self, generators: Sequence[np.random.Generator], shard_size: int) -> None:
        self._generators, self._shard_size = generators, shard_size

    def draw_uniform(
        self, low: float = 0, high: float = 1, tables: np.ndarray | None = None
    ) -> Float[np.ndarray, " item"]:
        return low + (high - low) * self._draw(np.random.Generator.random, tables)

    def draw_normal(self, scale: float = 1, tables: np.ndarray | None = None) -> Float[np.ndarray, " item"]:
        return scale * self._draw(np.random.Generator.standard_normal, tables)

    def draw_bernoulli(
        self, probability: float | np.ndarray, tables: np.ndarray | None = None
    ) -> Bool[np.ndarray, " item"]:
        return self._draw(np.random.Generator.random, tables) < probability

    def draw_integers(self, limit: int | np.ndarray) -> Int[np.ndarray, " table"]:
        """Returns integers from 0 to `limit` - 1."""
        return (self._draw(np.random.Generator.random, None) * limit).astype(np.intp)

    def _draw(
        self, method: Callable[[np.random.Generator, int], np.ndarray], tables: np.ndarray | None
    ) -> np.ndarray:
        counts = [self._shard_size] * len(self._generators)
        if tables is not None:
            counts = np.diff(tables.searchsorted(self._shard_size * np.arange(len(counts) + 1))).tolist()
        return np.concatenate(list(map(method, self._generators, counts)))
